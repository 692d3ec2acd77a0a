"""Sums whose bounds depend on the row or the column."""

import numpy as np
import pytest

from tests.contraction import kernels
from tests.contraction.support import matrices, notes_of, simulated, small_integers

TRIANGLES = {
    kernels.lower: lambda i, k, j: k <= i,
    kernels.upper: lambda i, k, j: k > i,
    kernels.both_lower: lambda i, k, j: (j <= k) & (k <= i),
}


@pytest.mark.parametrize(("arch", "dtype"), [("sm_90", np.float64), ("sm_75", np.float32)])
@pytest.mark.parametrize("function", TRIANGLES)
def test_an_infinity_reaches_only_the_results_that_read_it(function, arch, dtype):
    product = simulated(function, arch)
    for size in (72, 45):
        A, B, C = matrices(size, size, size, dtype)
        is_term = np.broadcast_to(TRIANGLES[function](*np.ogrid[:size, :size, :size]), (size,) * 3)
        A[~is_term.any(axis=2)], B[~is_term.any(axis=0)] = np.nan, np.nan
        B[21, 3], A[30, 25], A[25, 30] = np.inf, np.inf, -np.inf
        with np.errstate(invalid="ignore"):
            expected = C + np.where(is_term, A[:, :, None] * B, 0).sum(axis=1)
        product(A, B, C)
        np.testing.assert_array_equal(C, expected)
    assert "masked" in notes_of(product, A, B, C)


def test_a_split_triangular_sum():
    product, (A, B, C) = simulated(kernels.upper), matrices(20, 3, 70)
    expected = C + np.triu(A, 1) @ B
    product(A, B, C)
    np.testing.assert_array_equal(C, expected)
    assert "several blocks share" in notes_of(product, A, B, C)


def test_tiles_outside_a_triangle_are_skipped():
    arguments = matrices(128, 128, 128)
    whole, half, sixth = (
        simulated(function).profile(*arguments).to_dict()["global_sectors"]
        for function in (kernels.product, kernels.lower, kernels.both_lower)
    )
    assert half < 0.7 * whole
    assert sixth < 0.35 * whole


def test_a_mask_is_no_zero_in_another_semiring():
    A, B, C = matrices(22, 20, 22, np.float32)
    product = simulated(kernels.lower_max_plus)
    product.verify(A - 9, B - 9, C - 99)
    assert "masked" in notes_of(product, A, B, C)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_two_products_into_a_triangle(dtype):
    syr2k = simulated(kernels.syr2k)
    for size, terms in [(48, 40), (35, 19)]:
        A, B, C = small_integers((size, terms), (size, terms), (size, size), dtype=dtype)
        expected = np.where(np.tri(size), 2 * (A @ B.T + B @ A.T) + 3 * C, C)
        syr2k(2.0, A, B, 3.0, C)
        np.testing.assert_array_equal(C, expected)
    assert "each of its 2 products" in notes_of(syr2k, 2.0, A, B, 3.0, C)


def test_computed_operands_and_a_mirrored_result():
    X, mean, C = small_integers((32, 38), 38, (38, 38))
    covariance = simulated(kernels.covariance)
    covariance(X, mean, C)
    np.testing.assert_array_equal(C, (X - mean).T @ (X - mean) / 32)
    assert "tensor cores" in notes_of(covariance, X, mean, C)


def test_a_symmetric_operand_stored_as_one_triangle():
    A, B, C = matrices(36, 20, 36)
    expected = C + (np.tril(A) + np.tril(A, -1).T) @ B
    A[np.triu_indices(36, 1)] = np.nan
    product = simulated(kernels.symmetric)
    product(A, B, C)
    np.testing.assert_array_equal(C, expected)
    assert "tensor cores" in notes_of(product, A, B, C)


def test_a_padded_convolution():
    x, w, out = small_integers((2, 3, 5, 11), (10, 3, 3, 3), (2, 10, 5, 6))
    w[4, 1, 0, 0] = np.inf
    convolution = simulated(kernels.convolution)
    with np.errstate(invalid="ignore"):
        convolution.verify(x, w, 1, out)
    assert "f x (n, oy, ox) x (c, ky, kx)" in notes_of(convolution, x, w, 1, out)
