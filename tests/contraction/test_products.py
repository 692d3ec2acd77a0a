"""Products of whole matrices, on the checked simulator."""

import ml_dtypes
import numpy as np
import pytest

from tests.contraction import kernels
from tests.contraction.support import (
    assert_multiplies,
    kernels_of,
    matrices,
    notes_of,
    simulated,
    small_integers,
)


def shifted(array):
    """The same values, one element past an aligned address, in rows that stay aligned with one another."""
    wider = np.zeros((array.shape[0], array.shape[1] + 16), array.dtype)
    wider[:, 1:-15] = array
    return wider[:, 1:-15]


@pytest.mark.parametrize(
    ("arch", "dtype", "how"),
    [
        ("sm_75", np.float64, "registers"),
        ("sm_80", np.float64, "m8n8k4"),
        ("sm_90", np.float64, "m16n8k4"),
        ("sm_90", np.float32, "registers"),
        ("sm_90", np.int32, "registers"),
    ],
)
def test_ragged_and_misaligned_shapes(arch, dtype, how):
    product = simulated(kernels.product, arch)
    for shape in [(64, 32, 48), (37, 20, 44), (33, 19, 29), (40, 24, 3), (150, 2, 8)]:
        assert_multiplies(product, *matrices(*shape, dtype))
    A, B, C = matrices(40, 24, 32, dtype)
    assert_multiplies(product, shifted(A), B, shifted(C))
    assert_multiplies(product, A, shifted(B), C)
    assert how in notes_of(product, A, B, C)


@pytest.mark.parametrize(("dtype", "how"), [(np.float64, "m16n8k8"), (np.float32, "asynchronously")])
def test_the_tiles_for_a_medium_size(dtype, how):
    product = simulated(kernels.product)
    for shape in [(12, 8, 80), (9, 11, 37), (20, 4, 1)]:
        assert_multiplies(product, *matrices(*shape, dtype))
    assert how in notes_of(product, *matrices(12, 8, 80, dtype))


@pytest.mark.parametrize("shape", [(0, 5, 5), (5, 0, 5), (5, 5, 0), (1, 1, 1)])
def test_empty_shapes(shape):
    A, B, C = matrices(*shape)
    expected = 2 * A @ B + 3 * C
    simulated(kernels.gemm)(2.0, A, B, 3.0, C)
    np.testing.assert_array_equal(C, expected)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_transposed_and_strided_operands(dtype):
    product = simulated(kernels.product)
    for shape in [(36, 24, 40), (35, 18, 21)]:
        A, B, C = matrices(*shape, dtype)
        assert_multiplies(product, np.asfortranarray(A), np.asfortranarray(B), C)
        assert_multiplies(product, A.repeat(2, 1)[::-1, ::2], B, np.asfortranarray(C))


@pytest.mark.parametrize(
    ("function", "dtype", "result", "order", "how"),
    [
        (kernels.widened_floats, np.float16, np.float32, "C", "m16n8k16, float16"),
        (kernels.widened_floats, ml_dtypes.bfloat16, np.float32, "F", "m16n8k16, bfloat16"),
        (kernels.widened_bytes, np.int8, np.int32, "C", "m16n8k32, int8"),
        (kernels.python_integers, np.int8, np.int64, "F", "m16n8k32, int8"),
    ],
)
def test_widened_inputs_use_tensor_cores(function, dtype, result, order, how):
    product = simulated(function, "sm_80")
    for shape in [(48, 32, 272), (35, 19, 75)]:
        A, B, C = matrices(*shape, dtype, result)
        A, B = A.copy(order), B.copy(order)
        assert_multiplies(product, A, B, C, accumulates=function is kernels.widened_bytes)
    assert how in notes_of(product, A, B, C)


def test_older_chips_widen_in_their_threads():
    product, arguments = (
        simulated(kernels.widened_floats, "sm_75"),
        matrices(20, 12, 24, np.float16, np.float32),
    )
    assert_multiplies(product, *arguments, accumulates=False)
    assert "tensor cores" not in notes_of(product, *arguments)


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.float32])
def test_no_other_type_is_substituted(dtype):
    assert "tensor cores" not in notes_of(simulated(kernels.product), *matrices(20, 12, 24, dtype))


def test_a_sum_that_32_bits_may_not_hold_stays_wide():
    product = simulated(kernels.python_integers)
    A, C = np.full((2, 1 << 17), -128, np.int8), np.zeros((2, 2), np.int64)
    assert "tensor cores" not in notes_of(product, A, A.T, C)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_long_sum_is_split_among_blocks(dtype):
    product = simulated(kernels.product)
    for shape in [(4, 8, 200), (7, 5, 53), (34, 1, 35)]:
        assert_multiplies(product, *matrices(*shape, dtype))
    strategies = [kernel["strategy"] for kernel in kernels_of(product, *matrices(4, 8, 200, dtype))]
    assert strategies == ["contraction", "combine"]


def test_a_product_into_a_reused_scratch_row():
    transform = simulated(kernels.through_a_scratch_row)
    for length in (32, 37):
        arguments = small_integers((5, 7, 32), (32, 32), length)
        transform.verify(*arguments)
    assert "(a, b) x j x k" in notes_of(transform, *arguments)


def test_batches():
    A, B, C = small_integers((3, 34, 20), (3, 20, 18), (3, 34, 18))
    batched = simulated(kernels.batched)
    assert_multiplies(batched, A, B, C)
    assert "a grid of tiles for each b" in notes_of(batched, A, B, C)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_prologue_a_factor_and_an_epilogue_are_fused(dtype):
    X, W, bias, scale, Y = arguments = small_integers((3, 13, 40), (20, 40), 20, 20, (3, 13, 20), dtype=dtype)
    layer = simulated(kernels.dense_layer)
    layer(*arguments)
    np.testing.assert_array_equal(Y, np.maximum(X @ W.T * scale + bias, 0))
    assert len(kernels_of(layer, *arguments)) == 1
    assert "(b, t) x j x k" in notes_of(layer, *arguments)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_several_axes_fold_into_each_dimension(dtype):
    contract = simulated(kernels.two_of_each)
    for i, a, j, b, k, c in [(5, 8, 3, 8, 5, 8), (5, 7, 3, 7, 3, 5)]:
        A, B, C = small_integers((i, a, k, c), (k, c, j, b), (i, a, j, b), dtype=dtype)
        expected = C - np.tensordot(A, B)
        contract(A, B, C)
        np.testing.assert_array_equal(C, expected)
    assert "(i, a) x (j, b) x (k, c)" in notes_of(contract, A, B, C)


@pytest.mark.parametrize("alpha", [np.inf, np.nan, 0.0, 1e-300])
def test_moving_a_factor_changes_no_infinity(alpha):
    A, B, C = matrices(14, 12, 9)
    A[3], B[:, 2] = 1e200, 1e200
    with np.errstate(all="ignore"):
        simulated(kernels.gemm).verify(alpha, A, B, 1.0, C)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_other_semirings(dtype):
    A, B, C = matrices(21, 20, 18, dtype)
    expected = np.minimum(C + 9, (A[:, :, None] + B).min(axis=1))
    C += 9
    for function in (kernels.min_plus, kernels.squared_distances):
        compiled = simulated(function)
        compiled(A, B, C)
        np.testing.assert_array_equal(C, expected)
        assert notes_of(compiled, A, B, C)
        expected = C + ((A[:, :, None] - B) ** 2).sum(axis=1)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_updates_within_one_array_under_a_host_loop(arch):
    (A,) = small_integers((46, 46))
    update = simulated(kernels.trailing_updates, arch)
    update.verify(A)
    assert "launched for each block" in notes_of(update, A)
