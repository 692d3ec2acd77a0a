"""Under `exact=True`, sums of arrays have the very bits of NumPy's."""

import numpy as np
import pytest

import polyacc
from tests.frontend_python.helpers import define, ordered


def assert_same_bits(compiled, function, *args):
    for got, want in zip(compiled(*args), function(*args), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.usefixtures("unoptimised")
def test_sums_are_grouped_as_numpy_groups_them():
    function = define(
        """
        def kernel(A):
            x = A[0]
            return x[::-1].sum(), x[x > 0].mean(), sum(x), A.std(), A.var(axis=1, ddof=1), A.mean(axis=0)
        """
    )
    compiled, rng = ordered(function, exact=True), np.random.default_rng(0)
    for length in 5, 8, 127, 128, 129, 263, 1500:
        assert_same_bits(compiled, function, rng.normal(1, 1, (5, length)).astype(np.float32))


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_rows_are_still_summed_in_parallel(target):
    function = define("def kernel(A): return (A.sum(axis=1),)")
    compiled, A = polyacc.jit(function, target=target, exact=True), np.random.default_rng(0).random((70, 300))
    assert_same_bits(compiled, function, A)
    assert compiled.explain(A).to_dict()["loops"][0]["fate"] == "parallel"
