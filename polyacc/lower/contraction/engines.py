"""The two ways to multiply shared tiles: each thread by itself, or each warp on the tensor cores."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from polyacc.ir import Assign, Expr, LoadMatrices, LoadPack, MatrixMultiply, Op, Stmt, Update, Var, build
from polyacc.ir.layout import PACK_BYTES
from polyacc.ir.matrices import LOADED_MATRICES, QUAD, SIDE, MatrixShape
from polyacc.ir.program import WARP_SIZE
from polyacc.lower.contraction.frame import Frame
from polyacc.lower.contraction.operands import THREAD, StagedOperand
from polyacc.lower.launch import unfold
from polyacc.schedule.strategies.contraction.forms import Term

#: A warp is 4 x 8 threads, so its reads of either tile are one conflict-free access.
_WARP_COLUMNS = 8


def _accumulators(frame: Frame, rows: int, columns: int) -> list[list[Var]]:
    type = frame.mapping.sum.variable.type
    return [[frame.names.variable("sum", type) for _ in range(columns)] for _ in range(rows)]


def _coordinates(variables: Sequence[Var], extents: Sequence[int]) -> Iterator[Stmt]:
    yield from unfold(THREAD, variables, [build.const(0)] * len(extents), list(map(build.const, extents)))


class ThreadEngine:
    """A thread's results lie in groups of one pack, so that a warp reads a tile without conflicts."""

    #: The terms of one step.
    depth = 1

    def __init__(self, frame: Frame) -> None:
        self._frame, self._tile = frame, frame.tile
        self.sums = _accumulators(frame, *frame.tile.own)
        #: How many of a thread's columns are neighbours.
        self.group = min(4, PACK_BYTES // max(each.value.type.size for each in frame.mapping.sum.operands))
        self._thread = (frame.names.variable("down"), frame.names.variable("across"))

    def enter(self) -> Iterator[Stmt]:
        down, across = self._tile.owners
        wide = min(across, _WARP_COLUMNS)
        high = min(down, WARP_SIZE // wide)
        column, row, warp_column, warp_row = parts = [self._frame.names.variable("lane") for _ in range(4)]
        yield from _coordinates(parts, (wide, high, across // wide, down // high))
        yield Assign(self._thread[0], build.add(row, build.mul(warp_row, high)))
        yield Assign(self._thread[1], build.add(column, build.mul(warp_column, wide)))

    def offset(self, side: int, number: Expr | int) -> Expr:
        """Where the thread's n-th row or column is in the tile."""
        group = build.mul(build.apply(Op.TRUNC_DIV, number, self.group), self._tile.owners[side])
        within = build.apply(Op.AND, number, self.group - 1)
        return build.add(build.mul(build.add(group, self._thread[side]), self.group), within)

    def step(self, term: Term, operands: Sequence[StagedOperand], buffer: Expr, at: Expr) -> Iterator[Stmt]:
        fragments = {}
        for staged in operands:
            variable, side = staged.operand.variable, staged.operand.side
            held = [Var(f"{variable.name}.{number}", variable.type) for number in range(self._tile.own[side])]
            fragments[staged.operand] = held
            for first in range(0, len(held), self.group):
                yield LoadPack(
                    tuple(held[first : first + self.group]),
                    staged.element(buffer, self.offset(side, first), at),
                )
        value, op = self._frame.placed(term.value), self._frame.mapping.update.op
        for place in itertools.product(*map(range, self._tile.own)):
            values: dict[Var, Expr] = {
                each.variable: held[place[each.side]] for each, held in fragments.items()
            }
            yield Update(self.sums[place[0]][place[1]], op, build.substitute(value, values))


class MatrixEngine:
    """A warp's part of the tile is a grid of instructions. Of every 8 x 8 results, a lane has two."""

    group = SIDE // QUAD

    def __init__(self, frame: Frame, shape: MatrixShape) -> None:
        self._names, self._tile, self._shape = frame.names, frame.tile, shape
        self.depth = shape.depth
        rows, columns = frame.tile.own
        self.sums = _accumulators(frame, rows // SIDE, columns // QUAD)
        self._quad, self._in_quad = frame.names.variable("quad"), frame.names.variable("lane")
        self._warp = (frame.names.variable("down"), frame.names.variable("across"))

    def enter(self) -> Iterator[Stmt]:
        down, across = self._tile.owners
        return _coordinates((self._in_quad, self._quad, *self._warp[::-1]), (QUAD, SIDE, across, down))

    def _first(self, side: int) -> Expr:
        return build.mul(self._warp[side], self._tile.own[side])

    def offset(self, side: int, number: Expr | int) -> Expr:
        """Where the thread's n-th row or column is in the tile."""
        if side == 0:
            return build.add(self._first(0), self._quad, build.mul(number, SIDE))
        instruction, within = (build.apply(op, number, self.group) for op in (Op.TRUNC_DIV, Op.TRUNC_MOD))
        return build.add(
            self._first(1), build.mul(self._in_quad, self.group), build.mul(instruction, SIDE), within
        )

    def step(self, term: Term, operands: Sequence[StagedOperand], buffer: Expr, at: Expr) -> Iterator[Stmt]:
        shape = self._shape
        fragments: dict[int, list[tuple[Var, ...]]] = {}
        for staged in operands:
            side = staged.operand.side
            size, places = ((shape.rows, shape.a_places), (SIDE, shape.b_places))[side]
            held = {
                self._names.variable("fragment", shape.register): (first + own, later)
                for first in range(0, self._tile.own[side], size)
                for own, later in places
            }
            yield from self._read(staged, held, buffer, at)
            fragments[side] = _in_groups(list(held), len(places))
        for (down, a), (across, b) in itertools.product(enumerate(fragments[0]), enumerate(fragments[1])):
            sums = (
                self.sums[(down * shape.rows + row) // SIDE][across * self.group + column]
                for row, column in shape.sum_places
            )
            yield MatrixMultiply(shape, tuple(sums), a, b)

    def _read(
        self, staged: StagedOperand, places: dict[Var, tuple[int, int]], buffer: Expr, at: Expr
    ) -> Iterator[Stmt]:
        """Fills each register, given the (own, term) that it has in the warp's first lane."""
        first = self._first(staged.operand.side)
        if self._shape.run == 1:
            for register, (own, term) in places.items():
                place = build.add(first, self._quad, own), build.add(at, self._in_quad, term)
                yield Assign(register, staged.element(buffer, *place))
            return
        # Eight lanes name the lines of one register's matrix, and two bits choose that.
        line = build.apply(Op.AND, THREAD, SIDE - 1)
        low, high = (build.apply(Op.AND, build.apply(Op.TRUNC_DIV, THREAD, SIDE * bit), 1) for bit in (1, 2))
        for registers in _in_groups(list(places), LOADED_MATRICES):
            own_at, term_at = (
                build.add(build.mul(low, second - base), build.mul(high, third - base), base)
                for base, second, third, _ in zip(*(places[register] for register in registers), strict=True)
            )
            own_line, term_line = (line, 0) if staged.lies_along_sum else (0, line)
            row = staged.element(
                buffer, build.add(first, own_line, own_at), build.add(at, term_line, term_at)
            )
            yield LoadMatrices(registers, row, transposed=not staged.lies_along_sum)


Engine: TypeAlias = ThreadEngine | MatrixEngine


def engine_for(frame: Frame) -> Engine:
    shape = frame.tile.instruction
    return MatrixEngine(frame, shape) if shape else ThreadEngine(frame)


def _in_groups(variables: list[Var], size: int) -> list[tuple[Var, ...]]:
    return [tuple(variables[first : first + size]) for first in range(0, len(variables), size)]
