"""Each function in cases/ gives what gcc makes of it, bit for bit."""

import ctypes
import functools
import re
from pathlib import Path

import numpy as np
import pytest

import polyacc
from polyacc.ir.verify import verify_function
from tests.frontend_c.support import build_with_gcc, uncounted_loops

FILES = sorted((Path(__file__).parent / "cases").glob("*.c"))
CASES = {name: path for path in FILES for name in re.findall(r"^CASE\((\w+)\)", path.read_text(), re.M)}
SIZES = [(13, 5), (0, 0), (1, 2), (4, 13), (12, 3), (7, 7)]


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    return build_with_gcc(tmp_path_factory.mktemp("gcc"), *FILES)


@functools.cache
def loaded(path, is_ordered):
    return polyacc.load(path, target="cpu" if is_ordered else "sim", exact=True, _ordered=is_ordered)


def arrays(seed):
    rng = np.random.default_rng(seed)
    return [*rng.integers(0, 20, (2, 512), np.int32), *rng.uniform(1, 2, (2, 512))]


def compare(native, name, function, sizes):
    reference = native[name]
    reference.restype = ctypes.c_long
    for seed, size in enumerate(sizes):
        got, want = arrays(seed), arrays(seed)
        assert function(*size, *got) == reference(*size, *(ctypes.c_void_p(x.ctypes.data) for x in want)), (
            size
        )
        for mine, theirs in zip(got, want, strict=True):
            np.testing.assert_array_equal(mine, theirs, err_msg=str(size))
            np.testing.assert_array_equal(np.signbit(mine), np.signbit(theirs))


@pytest.mark.parametrize("name", CASES)
def test_ordered_code_agrees(native, name):
    compare(native, name, getattr(loaded(CASES[name], True), name), SIZES)


@pytest.mark.filterwarnings("ignore::polyacc.PerformanceWarning")
@pytest.mark.parametrize("name", CASES)
@pytest.mark.sampled(2)
def test_parallel_code_agrees(native, name):
    compare(native, name, getattr(loaded(CASES[name], False), name), SIZES[:2])


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("counted")])
def test_counted_loops_are_found(name):
    function = getattr(loaded(CASES[name], True), name).source.function
    verify_function(function)
    assert not list(uncounted_loops(function.body))
