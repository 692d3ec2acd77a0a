"""Blocked factorisations and triangular solves."""

import math
from dataclasses import replace

import numpy as np
import pytest

import polyacc
from polyacc.codegen.ptxas import assemble, find_ptxas
from polyacc.model.context import budget
from polyacc.schedule.tree import Steps
from polyacc.schedule.validate import InvalidSchedule, validate
from tests.middle_end import facts, fates, floats, scheduled_region, strategies


def dominant(n, dtype=np.float64):
    """Symmetric and diagonally dominant, so that every elimination here is stable."""
    half = floats(n, n, dtype=dtype)
    return half + half.T + 2 * n * np.eye(n, dtype=dtype)


def lu_kij(A):
    n = len(A)
    for k in range(n):
        for i in range(k + 1, n):
            A[i, k] /= A[k, k]
            for j in range(k + 1, n):
                A[i, j] -= A[i, k] * A[k, j]


def lu_ikj(A):
    n = len(A)
    for i in range(n):
        for k in range(i):
            A[i, k] /= A[k, k]
            for j in range(k + 1, n):
                A[i, j] -= A[i, k] * A[k, j]


def lu_with_accumulator(A):
    n = len(A)
    for i in range(n):
        for j in range(i):
            w = A[i, j]
            for k in range(j):
                w -= A[i, k] * A[k, j]
            A[i, j] = w / A[j, j]
        for j in range(i, n):
            w = A[i, j]
            for k in range(i):
                w -= A[i, k] * A[k, j]
            A[i, j] = w


def crout(A, L, U):
    n = len(A)
    for j in range(n):
        for i in range(j, n):
            total = 0.0
            for k in range(j):
                total += L[i, k] * U[k, j]
            L[i, j] = A[i, j] - total
        for i in range(j + 1, n):
            total = 0.0
            for k in range(j):
                total += L[j, k] * U[k, i]
            U[j, i] = (A[j, i] - total) / L[j, j]


def gauss(A, b):
    n = len(A)
    for k in range(n - 1):
        for i in range(k + 1, n):
            factor = A[i, k] / A[k, k]
            for j in range(k + 1, n):
                A[i, j] -= factor * A[k, j]
            b[i] -= factor * b[k]


def cholesky_by_rows(A, L):
    for i in range(len(A)):
        for j in range(i + 1):
            s = 0.0
            for k in range(j):
                s += L[i, k] * L[j, k]
            if i == j:
                L[i, j] = math.sqrt(A[i, i] - s)
            else:
                L[i, j] = (A[i, j] - s) / L[j, j]


def cholesky_by_updates(A):
    n = len(A)
    for k in range(n):
        A[k, k] = math.sqrt(A[k, k])
        for i in range(k + 1, n):
            A[i, k] /= A[k, k]
        for j in range(k + 1, n):
            for i in range(j, n):
                A[i, j] -= A[i, k] * A[j, k]


def ldl(A, L, D):
    n = len(A)
    for j in range(n):
        s = A[j, j]
        for k in range(j):
            s -= L[j, k] * L[j, k] * D[k]
        D[j] = s
        for i in range(j + 1, n):
            s = A[i, j]
            for k in range(j):
                s -= L[i, k] * L[j, k] * D[k]
            L[i, j] = s / D[j]


def forward_by_columns(L, x):
    for j in range(len(x)):
        x[j] /= L[j, j]
        for i in range(j + 1, len(x)):
            x[i] -= L[i, j] * x[j]


def backward(U, x):
    for i in reversed(range(len(x))):
        for j in range(i + 1, len(x)):
            x[i] -= U[i, j] * x[j]
        x[i] /= U[i, i]


def many_sides(L, B, X):
    for c in range(B.shape[1]):
        for i in range(len(L)):
            X[i, c] = B[i, c]
            for k in range(i):
                X[i, c] -= L[i, k] * X[k, c]
            X[i, c] /= L[i, i]


def batch_of_lu(A):
    n = A.shape[1]
    for b in range(len(A)):
        for k in range(n):
            for i in range(k + 1, n):
                A[b, i, k] /= A[b, k, k]
                for j in range(k + 1, n):
                    A[b, i, j] -= A[b, i, k] * A[b, k, j]


ELIMINATIONS = {
    lu_ikj: lambda n: [dominant(n).T],
    crout: lambda n: [dominant(n), np.zeros((n, n)), np.zeros((n, n))],
    gauss: lambda n: [dominant(n), floats(n)],
    cholesky_by_rows: lambda n: [dominant(n), np.zeros((n, n))],
    cholesky_by_updates: lambda n: [dominant(n, np.float32)],
    ldl: lambda n: [dominant(n), np.zeros((n, n)), np.zeros(n)],
    forward_by_columns: lambda n: [dominant(n), floats(n)],
    backward: lambda n: [dominant(n), floats(n)],
    many_sides: lambda n: [dominant(n), floats(n, 5), np.zeros((n, 5))],
    batch_of_lu: lambda n: [np.stack([dominant(n), 2 * dominant(n)])],
}


def checked(function, **options):
    return polyacc.jit(function, target="sim", _checked=True, **options)


@pytest.mark.parametrize("function", ELIMINATIONS, ids=lambda function: function.__name__)
@pytest.mark.sampled(2)
def test_any_spelling_is_blocked(function):
    # The checker costs much compile time, so it watches only the forms that stage in unusual ways.
    is_checked = function in (gauss, cholesky_by_rows, backward, many_sides)
    compiled = polyacc.jit(function, target="sim", _tiny_tiles=True, _checked=is_checked)
    arguments = ELIMINATIONS[function]
    assert "blocked" in strategies(compiled, *arguments(14))
    for n in (14, 8, 5):
        compiled.verify(*arguments(n))


@pytest.mark.parametrize("function", [lu_ikj, gauss, cholesky_by_rows, many_sides])
def test_the_trailing_part_is_a_contraction(function):
    assert "contraction" in strategies(function, *ELIMINATIONS[function](300))


def test_full_tiles_and_empty_sizes_share_one_variant():
    compiled = checked(lu_kij)
    for n in (70, 64, 1, 0):
        compiled.verify(dominant(n))
    assert strategies(compiled, dominant(70)) == ["blocked", "blocked", "contraction"]
    assert fates(compiled, dominant(70)) == ["blocked", "parallel", "parallel"]


def test_flat_arrays_in_c_are_staged(tmp_path):
    path = tmp_path / "lu.c"
    path.write_text("""
        void lu(int n, double *a) {
            for (int k = 0; k < n; k++)
                for (int i = k + 1; i < n; i++) {
                    a[i * n + k] /= a[k * n + k];
                    for (int j = k + 1; j < n; j++) a[i * n + j] -= a[i * n + k] * a[k * n + j];
                }
        }""")
    compiled = polyacc.load(path, target="sim", _checked=True, _tiny_tiles=True).lu
    compiled.verify(11, dominant(11).ravel())
    kernels = facts(compiled, 11, dominant(11).ravel())["kernels"]
    assert [each["shared_bytes"] > 0 for each in kernels if each["strategy"] == "blocked"] == [True, True]


def test_exact_keeps_every_rounding():
    got, want = dominant(13), dominant(13)
    compiled = checked(lu_with_accumulator, _tiny_tiles=True, exact=True)
    compiled(got)
    lu_with_accumulator(want)
    assert "blocked" in strategies(compiled, got)
    np.testing.assert_array_equal(got, want)


@pytest.mark.filterwarnings("ignore::polyacc.PerformanceWarning")
def test_exact_does_not_turn_a_sum_around():
    assert "blocked" not in strategies(backward, dominant(9), floats(9), exact=True)


def test_an_operand_that_is_not_finished_prevents_it():
    def reads_ahead(A):
        n = len(A)
        for k in range(n):
            for i in range(k + 1, n):
                for j in range(k + 1, n - 1):
                    A[i, j] -= A[i, k] * A[k, j] + A[i, j + 1] / 64

    assert "blocked" not in strategies(reads_ahead, dominant(9))


def test_small_independent_problems_are_left_to_threads():
    assert "blocked" not in strategies(batch_of_lu, np.stack([dominant(6)] * 50))


def test_lu_touches_a_fifth_of_the_sectors():
    blocked, plain = (
        polyacc.jit(lu_kij, target="sim", pin=pin).profile(dominant(96)).to_dict()
        for pin in ({}, {"blocked.steps": 0, "steps": "launches"})
    )
    assert blocked["launches"] == 3 + 1
    assert 5 * blocked["global_sectors"] < plain["global_sectors"]


@pytest.mark.skipif(not find_ptxas(), reason="needs ptxas")
def test_no_kernel_spills():
    ptx = polyacc.jit(lu_kij).compile(dominant(9), arch="sm_90").ptx
    assert not any(each.spill_bytes for each in assemble(ptx, "sm_90").values())


@pytest.mark.parametrize(
    "spoil",
    [lambda parts: parts[::-1], lambda parts: parts[:-1], lambda parts: (*parts, parts[0])],
    ids=["reversed", "incomplete", "repeated"],
)
def test_the_validator_refuses_wrong_parts(spoil):
    scheduled = scheduled_region(lu_kij, dominant(9))
    parts = scheduled.tree.child
    with budget(), pytest.raises(InvalidSchedule):
        validate(scheduled.region, replace(scheduled.tree, child=Steps(parts.group, spoil(parts.children))))
