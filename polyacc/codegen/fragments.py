"""The simulator's matrix instructions.

Each lane puts its registers in its record, and the warp meets. A lane then gathers what it needs from the
others' records, at offsets from a table that is made of the instruction's layout. A record has two areas,
used in turn, because the first lane to go on may reach the next instruction before the last has gathered.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable

from polyacc.codegen import abi
from polyacc.codegen.emitter import Module
from polyacc.codegen.scalars import Scalars
from polyacc.codegen.text import Builder
from polyacc.ir import Op
from polyacc.ir.matrices import LOADED_MATRICES, QUAD, SIDE, MatrixShape
from polyacc.ir.program import WARP_SIZE

_RECORD_BYTES = len(abi.THREAD) * abi.WORD_BYTES
_HALF_WORD_BYTES = 2


def product_function(module: Module, shape: MatrixShape) -> str:
    """`(ptr area, i64 lane, ptr results)`, where the area has the registers of `a`, then of `b`."""
    name = f"@product.{shape}.{shape.element}"
    in_a = _holders(shape, shape.a_places, 0)
    in_b = _holders(shape, shape.b_places, len(shape.a_places))

    def offsets(g: int, t: int) -> Iterable[int]:
        for (row, column), term in itertools.product(shape.sum_places, range(shape.depth)):
            yield from (in_a[row + g, term], in_b[column + 2 * t, term])

    builder = Builder()
    scalars = Scalars(builder, module.options, in_kernel=False)
    wide, narrow = scalars.type(shape.accumulator), scalars.type(shape.element)
    gather = _gatherer(module, builder, name, offsets)
    with builder.count(0, len(shape.sum_places) * shape.depth) as number:
        first = builder.value(f"shl i64 {number}, 1")
        factors = [
            scalars.cast(gather(place, narrow), shape.element, shape.accumulator)
            for place in (first, builder.value(f"or i64 {first}, 1"))
        ]
        slot = builder.value(
            f"getelementptr {wide}, ptr %results, i64 {builder.value(f'udiv i64 {number}, {shape.depth}')}"
        )
        terms = [builder.value(f"load {wide}, ptr {slot}"), scalars.apply(Op.MUL, shape.accumulator, factors)]
        builder.do(f"store {wide} {scalars.apply(Op.ADD, shape.accumulator, terms)}, ptr {slot}")
    return _define(module, builder, name)


def loading_function(module: Module, transposed: bool) -> str:
    """`(ptr area, i64 lane, ptr results)`, where the area has the row that a lane has read."""
    name = f"@matrices.{'transposed' if transposed else 'plain'}"

    def offsets(g: int, t: int) -> Iterable[int]:
        for matrix, half in itertools.product(range(LOADED_MATRICES), range(2)):
            row, column = (2 * t + half, g) if transposed else (g, 2 * t + half)
            yield (SIDE * matrix + row) * _RECORD_BYTES + column * _HALF_WORD_BYTES

    builder = Builder()
    gather = _gatherer(module, builder, name, offsets)
    with builder.count(0, 2 * LOADED_MATRICES) as number:
        slot = builder.value(f"getelementptr i16, ptr %results, i64 {number}")
        builder.do(f"store i16 {gather(number, 'i16')}, ptr {slot}")
    return _define(module, builder, name)


def _holders(shape: MatrixShape, places: list[tuple[int, int]], first: int) -> dict[tuple[int, int], int]:
    """The offset of each element of a matrix from lane 0's area."""
    return {
        (own + lane // QUAD, term + lane % QUAD * shape.run + part): (
            lane * _RECORD_BYTES + register * shape.register.size + part * shape.element.size
        )
        for register, (own, term) in enumerate(places, first)
        for lane in range(WARP_SIZE)
        for part in range(shape.run)
    }


def _gatherer(
    module: Module, builder: Builder, name: str, offsets: Callable[[int, int], Iterable[int]]
) -> Callable[[str, str], str]:
    """Gives a function that loads this lane's n-th element, of some type."""
    rows = [
        [offset - lane * _RECORD_BYTES for offset in offsets(*divmod(lane, QUAD))]
        for lane in range(WARP_SIZE)
    ]
    row_type, entries = f"[{len(rows[0])} x i32]", list(itertools.chain(*rows))
    listed = ", ".join(f"i32 {entry}" for entry in entries)
    module.include(f"{name}.offsets = private constant [{len(entries)} x i32] [{listed}]")

    def gather(number: str, type: str) -> str:
        entry = builder.value(f"getelementptr {row_type}, ptr {name}.offsets, i64 %lane, i64 {number}")
        source = builder.value(f"getelementptr i8, ptr %area, i32 {builder.value(f'load i32, ptr {entry}')}")
        return builder.value(f"load {type}, ptr {source}")

    return gather


def _define(module: Module, builder: Builder, name: str) -> str:
    builder.do("ret void")
    module.include(
        builder.define(f"internal void {name}(ptr %area, i64 %lane, ptr %results) noinline nounwind")
    )
    return name
