"""The real tiles: which a call gets, how they touch memory, and that they fit in registers."""

import re

import numpy as np
import pytest

import polyacc
from polyacc.codegen.ptxas import assemble
from polyacc.codegen.toolkit import find_ptxas
from tests.contraction import kernels
from tests.contraction.support import assert_multiplies, kernels_of, matrices, notes_of, simulated


def untouched(rows, columns, terms, dtype=np.float32, orders="CC", result=None):
    A, B = np.empty((rows, terms), dtype, orders[0]), np.empty((terms, columns), dtype, orders[1])
    return A, B, np.empty((rows, columns), result or dtype)


@pytest.mark.parametrize(
    ("arch", "dtype", "shape", "expected"),
    [
        ("sm_90", np.float32, (1000, 1000, 1000), "64 x 64 x 16"),
        ("sm_90", np.float32, (2000, 2300, 2600), "128 x 64 x 16"),
        ("sm_90", np.float32, (4096, 4096, 4096), "128 x 128 x 8 .* 8 x 8 results"),
        ("sm_90", np.float64, (2000, 2300, 2600), "128 x 64 x 16 .* 64 x 32 .*m16n8k8"),
        ("sm_90", np.float64, (4096, 4096, 4096), "128 x 128 x 16 .* 64 x 32 .*m16n8k4"),
        ("sm_90", np.float64, (64, 100, 100_000), "several blocks share"),
        ("sm_90", np.float16, (4096, 4096, 4096), "64 x 64 x 8 "),
        ("sm_80", np.float64, (4096, 4096, 4096), "m8n8k4"),
        ("sm_86", np.float64, (4096, 4096, 4096), "each thread's registers"),
    ],
)
def test_the_tile_follows_the_size_and_the_device(arch, dtype, shape, expected):
    product = polyacc.jit(kernels.product, target="sim", _arch=arch)
    assert re.search(expected, notes_of(product, *untouched(*shape, dtype)))


def test_ordinary_sizes_share_one_variant():
    product = polyacc.jit(kernels.product, target="sim")
    shapes = [(2, 2, 2), (1000, 1000, 1000), (1000, 3, 17), (5, 5, 1000), (2, 1000, 2), (333, 77, 515)]
    assert len({id(product.compile(*untouched(*shape)).variant) for shape in shapes}) == 1
    assert "shared tiles" in notes_of(product, *untouched(2, 2, 2))


def test_a_stack_of_small_matrices_is_not_tiled():
    stacks = [np.empty((5000, 4, 4)) for _ in range(3)]
    strategies = [
        each["strategy"] for each in kernels_of(polyacc.jit(kernels.batched, target="sim"), *stacks)
    ]
    assert "contraction" not in strategies


@pytest.mark.parametrize(
    ("dtype", "tile", "orders"),
    [
        (np.float32, "64x64x16", "CC"),
        (np.float32, "128x64x16", "CC"),
        (np.float32, "128x128x8", "CC"),
        (np.float64, "64x64x16", "FF"),
        (np.float64, "128x64x16", "FF"),
        (np.float64, "128x128x16", "CC"),
        (np.float16, "128x128x64", "CC"),
        (np.int8, "128x128x128", "CF"),
    ],
)
@pytest.mark.sampled(2)
def test_no_bank_conflicts_and_no_sector_twice_for_a_tile(dtype, tile, orders):
    widening = {np.float16: (kernels.widened_floats, np.float32), np.int8: (kernels.widened_bytes, np.int32)}
    function, result = widening.get(dtype, (kernels.product, dtype))
    rows, columns, depth = map(int, tile.split("x"))
    A, B, C = matrices(rows, columns, 4 * depth, dtype, result)
    A, B = A.copy(orders[0]), B.copy(orders[1])
    product, accumulates = simulated(function, tile=tile), function is not kernels.widened_floats
    counted = product.profile(A, B, C).to_dict()
    assert counted["bank_conflicts"] == 0
    assert counted["global_sectors"] == (A.nbytes + B.nbytes + (1 + accumulates) * C.nbytes) // 32
    A, B, C = matrices(rows + 3, 21, 2 * depth + 5, dtype, result)
    assert_multiplies(product, A.copy(orders[0]), B.copy(orders[1]), C, accumulates)


@pytest.mark.skipif(not find_ptxas(), reason="needs ptxas")
@pytest.mark.parametrize(
    ("dtype", "size", "orders", "arch"),
    [
        (np.float32, 4096, "CC", "sm_90"),
        (np.float32, 4096, "FC", "sm_80"),
        (np.float32, 4096, "CF", "sm_80"),
        (np.float32, 2048, "FF", "sm_90"),
        (np.float64, 4096, "CC", "sm_80"),
        (np.float64, 4096, "FF", "sm_90"),
        (np.float64, 2048, "CC", "sm_90"),
    ],
)
def test_nothing_spills(dtype, size, orders, arch):
    A, B, C = untouched(size, size, size, dtype, orders)
    ptx = polyacc.jit(kernels.gemm).compile(1.5, A, B, 0.5, C, arch=arch).ptx
    assert [each.spill_bytes for each in assemble(ptx, arch).values()] == [0]
