"""Matrix instructions, against the fragment layouts as the PTX manual gives them."""

import numpy as np
import pytest

from polyacc import ir
from polyacc.ir import Type, build
from polyacc.ir.matrices import F64_M8K4, F64_M16K4, F64_M16K8, NARROW_SHAPES
from polyacc.ir.printer import format_program
from polyacc.ir.verify import InvalidIR, verify_program
from polyacc.runtime.outcome import KernelError
from tests.codegen.programs import THREAD, aligned, assembled, at, dtype, launched, less, put, run

#: The PTX spelling, then the elements of `a` and of `b` that a lane holds, and how many share a register.
SHAPES = {
    F64_M8K4: ("m8n8k4.row.col.f64.f64.f64.f64", 1, 1, 1),
    F64_M16K4: ("m16n8k4.row.col.f64.f64.f64.f64", 2, 1, 1),
    F64_M16K8: ("m16n8k8.row.col.f64.f64.f64.f64", 4, 2, 1),
    NARROW_SHAPES[Type.F16]: ("m16n8k16.row.col.f32.f16.f16.f32", 8, 4, 2),
    NARROW_SHAPES[Type.BF16]: ("m16n8k16.row.col.f32.bf16.bf16.f32", 8, 4, 2),
    NARROW_SHAPES[Type.I8]: ("m16n8k32.row.col.s32.s8.s8.s32", 16, 8, 4),
}
G, T = np.divmod(np.arange(32)[:, None], 4)


def twice_multiplied(shape):
    _, in_a, in_b, packed = SHAPES[shape]
    a = build.dense_array("a", shape.register, [32, in_a // packed])
    b = build.dense_array("b", shape.register, [32, in_b // packed])
    c = build.dense_array("c", shape.accumulator, [32, shape.rows // 4])
    sums = tuple(ir.Var(f"sum{place}", c.type) for place in range(shape.rows // 4))
    parts = (tuple(at(each, THREAD, place) for place in range(each.shape[1].value)) for each in (a, b))
    multiply = ir.MatrixMultiply(shape, sums, *parts)
    loads = [put(each, at(c, THREAD, place)) for place, each in enumerate(sums)]
    stores = [put(load.value, load.target) for load in loads]
    return launched([a, b, c], *loads, multiply, multiply, *stores, block=32)


@pytest.mark.parametrize("target", ["sim", "checked"])
@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: f"{shape}-{shape.element}")
def test_products_follow_the_documented_layout(shape, target):
    _, in_a, in_b, p = SHAPES[shape]
    rng = np.random.default_rng(0)
    a, b, c = (
        rng.integers(-9, 9, size) for size in [(shape.rows, shape.depth), (shape.depth, 8), (shape.rows, 8)]
    )
    r, s = np.divmod(np.arange(in_a), p)
    held_a = aligned(a[G + 8 * (r % 2), p * T + s + 4 * p * (r // 2)].copy("C"), shape.element)
    r, s = np.divmod(np.arange(in_b), p)
    held_b = aligned(b[p * T + s + 4 * p * r, G].copy("C"), shape.element)
    i = np.arange(shape.rows // 4)
    places = G + 8 * (i // 2), 2 * T + i % 2
    sums = aligned(c[places], shape.accumulator)
    words = dtype(shape.register)
    run(twice_multiplied(shape), target, a=held_a.view(words), b=held_b.view(words), c=sums)
    assert sums.tolist() == (c + 2 * a @ b)[places].tolist()


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: f"{shape}-{shape.element}")
def test_products_assemble(shape):
    program = twice_multiplied(shape)
    assert f"mma.sync.aligned.{SHAPES[shape][0]}" in assembled(program)
    assert f"+= {shape}_{shape.element}(" in format_program(program)


@pytest.mark.parametrize(("shape", "arch"), [(F64_M16K4, "sm_80"), (F64_M8K4, "sm_75")])
def test_an_instruction_that_the_chip_lacks_is_refused(shape, arch):
    with pytest.raises(InvalidIR, match=f"needs more than {arch}"):
        assembled(twice_multiplied(shape), arch)


def test_the_verifier_counts_registers():
    value = ir.Var("x", Type.F64)
    with pytest.raises(InvalidIR, match="wrong types"):
        verify_program(launched([], ir.MatrixMultiply(F64_M16K4, (value,), (value,), (value,))))


def loading(transposed, width=8, lanes=32):
    rows, out = build.dense_array("rows", Type.U16, [32, 8]), build.dense_array("out", Type.U32, [32, 4])
    tile = build.dense_array("tile", Type.U16, [32, width])
    words = tuple(ir.Var(f"word{place}", Type.U32) for place in range(4))
    body = (
        ir.CopyAsync(at(tile, THREAD, 0), at(rows, THREAD, 0), 8, build.TRUE),
        ir.CommitCopies(),
        ir.AwaitCopies(0),
        ir.If(less(THREAD, lanes), (ir.LoadMatrices(words, at(tile, THREAD, 0), transposed),)),
        ir.StorePack(at(out, THREAD, 0), words),
    )
    values = {
        "rows": aligned(np.arange(256).reshape(32, 8), Type.U16),
        "out": aligned(np.zeros((32, 4)), Type.U32),
    }
    return launched([rows, out], *body, block=32, shared=[tile]), values


@pytest.mark.parametrize("transposed", [False, True])
def test_loaded_matrices_follow_the_documented_layout(transposed):
    program, values = loading(transposed)
    run(program, "checked", **values)
    r, s = np.divmod(np.arange(8), 2)
    matrices = values["rows"].reshape(4, 8, 8)
    expected = matrices[r, 2 * T + s, G] if transposed else matrices[r, G, 2 * T + s]
    assert values["out"].view(np.uint16).tolist() == expected.tolist()
    assert f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * transposed}.shared.b16" in assembled(program, "sm_80")


@pytest.mark.parametrize(("width", "conflicts"), [(64, 2 * 4 * 7), (72, 0)])
def test_the_rows_of_a_matrix_conflict_unless_they_are_padded(width, conflicts):
    program, values = loading(False, width)
    assert run(program, "checked", **values).counters.bank_conflicts == conflicts


def test_all_lanes_must_take_part():
    program, values = loading(False, lanes=31)
    with pytest.raises(KernelError, match="divergent matrix instruction"):
        run(program, "checked", **values)
