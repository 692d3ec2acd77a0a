"""Blocked factorisations and solves on the CPU."""

import numpy as np
import pytest

import polyacc
from tests.middle_end import facts, floats
from tests.strategies import test_blocked as forms
from tests.strategies.test_blocked import ELIMINATIONS, dominant


def on_cpu(function, **options):
    return polyacc.jit(function, target="cpu", **{"_tiny_tiles": True} | options)


def in_lockstep(compiled, *arguments):
    """For each panel's kernel."""
    kernels = (each for each in facts(compiled, *arguments)["kernels"] if each["strategy"] == "blocked")
    return ["lanes of vectors" in " ".join(each["notes"]) for each in kernels]


@pytest.mark.parametrize("function", [forms.cholesky_by_rows, forms.many_sides, forms.batch_of_lu])
def test_panels_run_as_vectors(function):
    compiled, arguments = on_cpu(function), ELIMINATIONS[function]
    for n in (14, 8, 5):
        compiled.verify(*arguments(n))
    assert set(in_lockstep(compiled, *arguments(14))) == {True}


def test_real_blocks_with_a_packed_trailing_update():
    compiled, A = on_cpu(forms.lu_kij, _tiny_tiles=False), dominant(203)
    factors = A.copy()
    compiled(factors)
    np.testing.assert_allclose((np.tril(factors, -1) + np.eye(203)) @ np.triu(factors), A, atol=1e-11)
    assert [each["strategy"] for each in facts(compiled, A)["kernels"]] == [
        "blocked",
        "blocked",
        "contraction",
    ]


def test_exact_keeps_every_rounding():
    got, want = dominant(13), dominant(13)
    compiled = on_cpu(forms.lu_with_accumulator, exact=True)
    compiled(got)
    forms.lu_with_accumulator(want)
    np.testing.assert_array_equal(got, want)
    assert in_lockstep(compiled, got)


def rounded_solve(L, X):
    for i in range(len(L)):
        for c in range(X.shape[1]):
            for k in range(i):
                X[i, c] -= L[i, k] * X[k, c]
            X[i, c] = np.floor(X[i, c])


def test_lines_without_a_vector_form_run_one_by_one():
    compiled, L, X = on_cpu(rounded_solve), np.tri(11), 9 * floats(11, 6)
    compiled.verify(L, X)
    assert in_lockstep(compiled, L, X) == [False]
