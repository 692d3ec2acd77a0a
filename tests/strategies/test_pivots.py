"""Floyd-Warshall and its kin: saved rows and columns, and loops split around one iteration."""

from dataclasses import replace

import numpy as np
import pytest

import polyacc
from polyacc.codegen.ptxas import assemble, find_ptxas
from polyacc.model.context import budget
from polyacc.schedule.validate import InvalidSchedule, validate
from tests.middle_end import facts, fates, scheduled_region, strategies

pytestmark = pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning", "ignore:invalid:RuntimeWarning")


def lengths(rows, columns=None, dtype=np.int32):
    """With negative cycles, so that a step changes its own row and column, and integers wrap."""
    values = np.random.default_rng(rows).integers(-3, 40, (rows, rows if columns is None else columns))
    return values.astype(dtype)


def with_gaps(n):
    values = lengths(n, dtype=np.float64)
    values[values > 36] = np.nan
    values[values > 30] = np.inf
    return values


def shortest(D):
    for k in range(D.shape[0]):
        for i in range(D.shape[0]):
            for j in range(D.shape[1]):
                D[i, j] = min(D[i, j], D[i, k] + D[k, j])


def shortest_by_columns(D):
    n = len(D)
    for k in range(n):
        for j in range(n):
            for i in range(n):
                through = D[i, k] + D[k, j]
                D[i, j] = D[i, j] if D[i, j] < through else through


def with_routes(D, P):
    n = len(D)
    for k in range(n):
        for i in range(n):
            for j in range(n):
                if i != j and D[i, k] + D[k, j] < D[i, j]:
                    D[i, j] = D[i, k] + D[k, j]
                    P[i, j] = P[k, j] + k


def closure(R):
    n = len(R)
    for k in range(n):
        for i in range(n):
            for j in range(n):
                R[i, j] = R[i, j] or (R[i, k] and R[k, j])


def scrambled(D):
    """Any stale or early value changes the result."""
    n = len(D)
    for k in range(2, n - 1):
        for i in range(1, n):
            for j in range(n):
                D[i, j] = 3 * D[i, j] + 5 * D[i, k] + D[k, j] + 1
                D[i, j] ^= D[k, j] >> 3


def hoisted(D):
    n = len(D)
    for k in range(n):
        for i in range(n):
            first = D[i, k]
            if first < 30:
                for j in range(n):
                    D[i, j] = min(D[i, j], first + D[k, j])


def gauss_jordan(A):
    n = len(A)
    for k in range(n):
        for i in range(n):
            for j in range(n):
                A[i, j] -= A[i, k] * A[k, j] + A[k, k]


def by_one_element(x, p):
    for i in range(len(x)):
        x[i] += x[p]


PIVOTED = {
    shortest: lambda n: [lengths(n, n + 3, np.int8)],
    shortest_by_columns: lambda n: [with_gaps(n)],
    with_routes: lambda n: [lengths(n, dtype=np.int64), lengths(n)],
    closure: lambda n: [lengths(n) < 1],
    scrambled: lambda n: [lengths(n).T],
}


def assert_identical(compiled, arguments):
    copies = [np.copy(each) if isinstance(each, np.ndarray) else each for each in arguments]
    compiled(*arguments)
    compiled.py_func(*copies)
    for got, want in zip(arguments, copies, strict=True):
        np.testing.assert_array_equal(got, want)


def checked(function, **options):
    return polyacc.jit(function, target="sim", _checked=True, **options)


@pytest.mark.parametrize("function", PIVOTED, ids=lambda function: function.__name__)
@pytest.mark.parametrize(("target", "launches"), [("sim", 3), ("cpu", 2)])
def test_several_steps_a_trip_give_the_very_same_values(function, target, launches):
    is_checked = function is with_routes and target == "sim"
    compiled = polyacc.jit(function, target=target, _tiny_tiles=True, _checked=is_checked)
    arguments = PIVOTED[function]
    assert strategies(compiled, *arguments(15)) == ["blocked"] * launches
    for n in (15, 8, 4, 1, 0):
        assert_identical(compiled, arguments(n))


def test_a_block_of_steps_narrower_than_a_warp():
    compiled = polyacc.jit(shortest, target="sim", pin={"pivots.steps": 8})
    assert_identical(compiled, [lengths(37, 41)])
    assert fates(compiled, lengths(37, 41)) == ["serial", "split", "split"]


@pytest.mark.parametrize("function", [hoisted, gauss_jordan])
def test_other_forms_are_split_around_the_step(function):
    compiled = checked(function, _tiny_tiles=True)
    for n in (9, 1, 0):
        assert_identical(compiled, [lengths(n)])
    assert facts(compiled, lengths(9))["statements"][-1]["parallel_dims"] == 2


def test_one_loop_is_split_around_a_parameter():
    compiled = checked(by_one_element)
    for p in (3, 0, 8):
        assert_identical(compiled, [np.arange(1.0, 10), p])
    assert fates(compiled, np.arange(9.0), 3) == ["split"]


def test_a_trip_to_memory_serves_many_steps():
    n = 128
    got, want = lengths(n) + 3, lengths(n) + 3
    counters = polyacc.jit(shortest, target="sim").profile(got).to_dict()
    polyacc.jit(shortest, target="cpu", _ordered=True)(want)
    np.testing.assert_array_equal(got, want)
    assert counters["launches"] == 3 * n // 32
    assert 5 * counters["global_sectors"] < n * 2 * lengths(n).nbytes // 32


@pytest.mark.skipif(not find_ptxas(), reason="needs ptxas")
def test_no_kernel_spills():
    ptx = polyacc.jit(shortest).compile(lengths(9), arch="sm_90").ptx
    assert not any(each.spill_bytes for each in assemble(ptx, "sm_90").values())


def test_the_validator_refuses_lines_that_are_mixed_up():
    scheduled = scheduled_region(shortest, lengths(9))
    mapping, opposite = scheduled.tree.mapping, {"own": "own", "row": "column", "column": "row"}
    lines = {place: opposite[line] for place, line in mapping.lines.items()}
    with budget(), pytest.raises(InvalidSchedule):
        validate(scheduled.region, replace(scheduled.tree, mapping=replace(mapping, lines=lines)))
