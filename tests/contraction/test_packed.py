"""Contractions on the CPU."""

from dataclasses import replace

import numpy as np
import pytest

import polyacc
from polyacc import options
from polyacc.processors import this_processor
from tests.contraction import kernels
from tests.contraction.support import assert_multiplies, kernels_of, matrices, notes_of, small_integers
from tests.contraction.test_domains import TRIANGLES


def packed(function, **settings):
    return polyacc.jit(function, target="cpu", **{"_tiny_tiles": True} | settings)


def assert_agrees(function, *args):
    product = packed(function)
    with np.errstate(invalid="ignore"):
        product.verify(*args)
    assert "packed panels" in notes_of(product, *args)


def test_every_edge_of_real_tiles():
    product = packed(kernels.product, _tiny_tiles=False)
    for shape in [(401, 397, 431), (17, 19, 23), (8, 600, 9), (96, 8, 1000)]:
        assert_multiplies(product, *matrices(*shape))
    assert "packed panels" in notes_of(product, *matrices(17, 19, 23))


def test_small_and_skinny_products_are_not_packed():
    product = packed(kernels.product, _tiny_tiles=False)
    for shape in [(4, 4, 4), (300, 1, 300), (300, 300, 2)]:
        assert all(each["strategy"] != "contraction" for each in kernels_of(product, *matrices(*shape)))


def test_transposed_operands_scaling_and_empty_sums():
    gemm = packed(kernels.gemm)
    for rows, columns, terms in [(15, 21, 11), (7, 9, 0)]:
        A, B, C = matrices(rows, columns, terms, np.float32)
        expected = 2 * A @ B + 3 * C
        gemm(2.0, np.asfortranarray(A), np.asfortranarray(B), 3.0, C)
        np.testing.assert_array_equal(C, expected)


@pytest.mark.parametrize("function", TRIANGLES)
def test_an_infinity_reaches_only_the_results_that_read_it(function):
    A, B, C = matrices(19, 19, 19)
    is_term = np.broadcast_to(TRIANGLES[function](*np.ogrid[:19, :19, :19]), (19,) * 3)
    A[~is_term.any(axis=2)], B[~is_term.any(axis=0)] = np.nan, np.nan
    B[11, 3], A[14, 9], A[9, 14] = np.inf, np.inf, -np.inf
    assert_agrees(function, A, B, C)


def test_other_semirings_and_types():
    A, B, C = matrices(14, 13, 14, np.float32)
    A[3, 1] = np.nan
    assert_agrees(kernels.lower_max_plus, A - 9, B - 9, C - 99)
    assert_agrees(kernels.widened_bytes, *matrices(9, 13, 7, np.int8, np.int32))
    assert_agrees(reachable, *(each > 2 for each in matrices(9, 13, 7)))


def reachable(A, B, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(A.shape[1]):
                C[i, j] |= A[i, k] & B[k, j]


def in_place(L, B):
    for i in range(B.shape[0]):
        for j in range(B.shape[1]):
            for k in range(i + 1, B.shape[0]):
                B[i, j] += L[k, i] * B[k, j]


def test_a_product_in_place_reads_a_copy():
    assert_agrees(in_place, *small_integers((11, 11), (11, 9)))


def test_batches_triangular_results_and_folded_loops():
    assert_agrees(kernels.batched, *small_integers((3, 7, 5), (3, 5, 9), (3, 7, 9)))
    A, B, C = small_integers((17, 7), (17, 7), (17, 17))
    assert_agrees(kernels.syr2k, 2.0, A, B, 3.0, C)
    x, w, out = small_integers((2, 2, 4, 7), (7, 2, 3, 3), (2, 7, 4, 4))
    w[4, 1, 0, 0] = np.inf
    assert_agrees(kernels.convolution, x, w, 1, out)


@pytest.mark.parametrize(("vector_bytes", "tile"), [(64, "8 x 24"), (16, "8 x 6")])
def test_the_tile_follows_the_processor(vector_bytes, tile, monkeypatch):
    """LLVM splits or joins the vectors, so the code for AVX-512 and NEON runs anywhere."""
    other = replace(this_processor(), vector_bytes=vector_bytes, vector_registers=32)
    usual = options.Options.__init__
    monkeypatch.setattr(
        options.Options, "__init__", lambda *args, **kwargs: usual(*args, **kwargs | {"processor": other})
    )
    product = packed(kernels.product, _tiny_tiles=False)
    assert_multiplies(product, *matrices(50, 60, 400))
    assert f"{tile} results" in notes_of(product, *matrices(50, 60, 400))


def test_exact_keeps_the_order_of_each_sum():
    A, B, C = np.random.default_rng(0).random((3, 20, 20))
    expected = C.copy()
    kernels.product(A, B, expected)
    packed(kernels.product, _tiny_tiles=False, exact=True)(A, B, C)
    np.testing.assert_array_equal(C, expected)
