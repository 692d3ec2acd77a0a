"""The decorator, its options, and the values and errors that a call gives."""

import inspect
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import polyacc
from tests.api.kernels import gather, scale


@polyacc.jit(target="cpu")
def fill(out, value: float = 3.0):
    """Sets every element."""
    for i in range(len(out)):
        out[i] = value


class Grid:
    @polyacc.jit(target="cpu")
    def clear(self, out):
        for i in range(len(out)):
            out[i] = 0

    @staticmethod
    @polyacc.jit(target="cpu")
    def count(out):
        for i in range(len(out)):
            out[i] = i


def test_looks_like_the_function_it_wraps():
    assert (fill.__name__, fill.__doc__, fill.__module__) == ("fill", "Sets every element.", __name__)
    assert inspect.signature(fill) == inspect.signature(fill.py_func)
    assert pickle.loads(pickle.dumps(fill)) is fill
    assert polyacc.jit(fill, target="sim").py_func is fill.py_func


def test_takes_keywords_and_defaults():
    out = np.zeros(5)
    fill(out)
    assert (out == 3).all()
    fill(value=4.0, out=out)
    assert (out == 4).all()


def test_works_as_a_method():
    out = np.ones(40)
    Grid().clear(out)
    assert not out.any()
    Grid().count(out)
    assert Grid().clear.verify(out)
    assert (out == np.arange(40)).all()
    assert pickle.loads(pickle.dumps(Grid().clear)).profile(out).target == "cpu"


def test_bad_options_are_named():
    with pytest.raises(ValueError, match="target must be one of auto, cuda, sim, cpu, not 'gpu'"):
        polyacc.jit(target="gpu")
    with pytest.raises(TypeError, match="unknown option 'forceobj'"):
        polyacc.jit(forceobj=True)
    with pytest.raises(TypeError, match=r"expected a function.*not str"):
        polyacc.jit("cuda")


def test_the_environment_chooses_only_where_the_code_does_not(monkeypatch):
    args = 2.0, np.ones(64), np.ones(64)
    monkeypatch.setenv("POLYACC_TARGET", "sim")
    assert polyacc.jit(scale).profile(*args).target == "sim"
    assert polyacc.jit(scale, target="cpu").profile(*args).target == "cpu"
    monkeypatch.setenv("POLYACC_TARGET", "tpu")
    with pytest.raises(ValueError, match="POLYACC_TARGET must be one of"):
        polyacc.jit(scale)


def test_options_reach_the_compiler(compiles, monkeypatch):
    monkeypatch.setenv("POLYACC_TINY_TILES", "1")
    polyacc.jit(scale, target="sim", exact=True, ftz=True).explain(2.0, np.ones(64), np.ones(64))
    assert [(o.target, o.exact, o.ftz, o.tiny_tiles) for o in compiles] == [("sim", True, True, True)]


def test_disabled_it_is_plain_python(monkeypatch, compiles):
    monkeypatch.setenv("POLYACC_DISABLE", "1")

    @polyacc.jit(target="cuda")
    def describe(a, *, label):
        a[0] = 7
        return {label: type(a)}

    array = polyacc.to_device(np.zeros(2))
    assert describe(array, label="a") == {"a": np.ndarray}
    assert array.numpy()[0] == 7
    assert compiles == []


def test_importing_loads_no_compiler():
    script = "import sys, polyacc; print(*{'clang', 'cuda', 'islpy', 'llvmlite', 'sympy'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b""
    )


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint64, np.float16, ml_dtypes.bfloat16, np.float32])
def test_results_have_the_types_that_python_gives(dtype):
    def mixed(a):
        return a[0], (len(a), len(a) / 2, len(a) > 1)

    a = np.array([-1, 0, 0]).astype(dtype)
    assert repr(polyacc.jit(mixed, target="cpu")(a)) == repr(mixed(a))


def test_an_index_error_names_the_index_the_array_and_the_line(target):
    indices = np.arange(100)
    indices[60] = -101
    with pytest.raises(IndexError) as caught:
        polyacc.jit(gather, target=target)(np.ones(100), indices, np.zeros(100))
    first, quoted, _ = str(caught.value).splitlines()
    assert f"kernels.py:{gather.__code__.co_firstlineno + 2}:" in first
    assert first.endswith("index -101 is out of bounds for axis 0 of `values` with size 100")
    assert quoted.strip() == "out[i] = values[indices[i]]"


@pytest.mark.parametrize("place", [np.array, polyacc.to_device], ids=["host", "device"])
@pytest.mark.filterwarnings("ignore::polyacc.PerformanceWarning")
def test_an_error_of_size_writes_nothing(target, place):
    function, out = polyacc.jit(scale, target=target), place(np.zeros(100))
    with pytest.raises(IndexError):
        function(2.0, np.ones(99), out)
    assert not np.asarray(out).any()
    function(2.0, np.ones(100), out)
    assert (np.asarray(out) == 2).all()


def test_new_sizes_and_values_need_no_new_compile(target, compiles):
    function = polyacc.jit(scale, target=target)
    for size in (100, 101, 4000, 100):
        out = np.zeros(size)
        function(float(size), np.ones(size), out)
        assert (out == size).all()
    assert len(compiles) == 1
