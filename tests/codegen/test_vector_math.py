"""The vector library's functions, against libm's in a wider type."""

import math
from dataclasses import replace

import numpy as np
import pytest

from polyacc import ir
from polyacc.ir import Type, build
from polyacc.ir.operations import MATH_FUNCTIONS
from polyacc.processors import this_processor
from tests.codegen.programs import INDEX_I, N, at, call, compiled, loop, put, vector
from tests.codegen.test_vectors import in_one_thread, optimised

FUNCTIONS = this_processor().vector_math
pytestmark = pytest.mark.skipif(not FUNCTIONS, reason="this machine has no vector math library")
ULPS = 4


def applying(functions, type):
    """Each function fills one row by an independent loop, and another by a loop in order."""
    x, y = vector("x", type), vector("y", type)
    out = build.dense_array("out", type, [len(functions), 2, N])
    loops = []
    for number, function in enumerate(functions):
        value = ir.Call(function, (at(x, INDEX_I), at(y, INDEX_I))[: MATH_FUNCTIONS[function]], type)
        loops.append(loop(INDEX_I, N, put(at(out, number, 0, INDEX_I), value), independent=True))
        backwards = put(at(out, number, 1, INDEX_I), value)
        loops.append(loop(INDEX_I, -1, backwards, start=build.sub(N, 1), step=-1, keep_rolled=True))
    return in_one_thread([x, y, out, N], *loops)


def results(executable, x, y):
    out = np.empty((len(FUNCTIONS), 2, len(x)), x.dtype)
    call(executable, {"x": x, "y": y, "out": out, "n": len(x)})
    return dict(zip(FUNCTIONS, out, strict=True))


def operands(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    edges = [0, 1, 2, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal, np.pi, 88.7, 745.1]
    edges = np.array([*edges, *np.negative(edges)], dtype)
    bits = rng.integers(0, 256, (2, 4001 * limits.bits // 8), np.uint8).view(dtype)
    ordinary = [rng.uniform(-size, size, (2, 2000)) for size in (1, 10, 800)]
    pairs = np.reshape(np.meshgrid(edges, edges), (2, -1))
    with np.errstate(invalid="ignore"):
        both = np.concatenate([pairs, bits, *ordinary], axis=1).astype(dtype)
    return np.ascontiguousarray(rng.permutation(both, axis=1))


def reference(function, *values):
    if function.startswith("erf"):
        return np.vectorize(getattr(math, function))(*values)
    return getattr(np, function)(*(each.astype(np.longdouble) for each in values))


@pytest.mark.parametrize("type", [Type.F32, Type.F64])
def test_bounds_special_values_and_equal_bits(type):
    executable, (x, y) = compiled(applying(FUNCTIONS, type)), operands(type.value)
    for function, (found, one_by_one) in results(executable, x, y).items():
        with np.errstate(all="ignore"):
            expected = reference(function, *(x, y)[: MATH_FUNCTIONS[function]]).astype(x.dtype)
            is_near = np.abs(found - expected) <= ULPS * np.spacing(np.abs(expected))
        is_right = is_near | (found == expected) | (np.isnan(found) & np.isnan(expected))
        assert is_right.all(), (function, x[~is_right][:3], found[~is_right][:3], expected[~is_right][:3])
        zeros = (expected == 0) & (x == 0)
        np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]), function)
        np.testing.assert_array_equal(found, one_by_one, function)

    whole = np.arange(15, dtype=x.dtype)
    found = results(executable, 2**whole, np.full_like(whole, 3))
    assert (found["log2"] == whole).all()
    assert (found["pow"] == 8**whole).all()


def test_loops_call_whole_vectors_unless_exact_or_without_the_library():
    program = applying(["exp"], Type.F64)
    assert "call <4 x double> @_ZGVdN4v_exp" in optimised(program).partition("@kernel.0(")[2]
    assert "_ZGV" not in optimised(program, exact=True)
    assert "_ZGV" not in optimised(program, processor=replace(this_processor(), vector_math=()))
