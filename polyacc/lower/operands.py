"""Moves a contraction's operands from global memory, through registers, into double-buffered shared tiles."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from polyacc.ir import Array, Assign, Expr, Geometry, Load, Names, Op, Select, Stmt, Var, build, walk
from polyacc.lower import packs
from polyacc.schedule.strategies.contraction import PADDING
from polyacc.schedule.tree import Operand, Tile

THREAD = Geometry("thread", 0)


@dataclass(frozen=True)
class Span:
    """A counter of the core, and the values that it takes."""

    counter: Var
    low: Expr
    high: Expr


class StagedOperand:
    """Each thread moves runs of neighbours along the axis on which the operand is contiguous.

    Beyond an edge it moves the nearest element again. Such results and terms are never used, so no
    padding value can reach a result.
    """

    def __init__(
        self, operand: Operand, value: Expr, own: Span, origin: Expr, summed: Span, tile: Tile, names: Names
    ) -> None:
        self.operand = operand
        self._value, self._own, self._origin, self._summed = value, own, origin, summed
        self._size = tile.side * (tile.rows, tile.columns)[operand.side]
        self.shared: Array = build.dense_array(
            names.fresh("tile"), value.type, [2, tile.depth, self._size + PADDING]
        )
        each = self._size * tile.depth // tile.side**2
        self._run = min(each, 4)
        self._moving, self._other = (summed, own) if operand.along_sum else (own, summed)
        runs_a_line = (tile.depth if operand.along_sum else self._size) // self._run
        #: Where each of this thread's runs starts in the tile: along the operand's own axis, and the sum.
        self._runs: list[tuple[Expr, Expr]] = []
        for turn in range(each // self._run):
            number = build.add(THREAD, turn * tile.side**2)
            along = build.mul(build.apply(Op.TRUNC_MOD, number, runs_a_line), self._run)
            across = build.apply(Op.TRUNC_DIV, number, runs_a_line)
            self._runs.append((across, along) if operand.along_sum else (along, across))
        # Arithmetic on the elements waits until they are stored, so that the loads overlap the multiplying.
        self._registers = {
            part: [[names.variable("next", part.type) for _ in range(self._run)] for _ in self._runs]
            for part in _loads(value)
        }

    def _is_packed(self, part: Expr) -> bool:
        return (
            isinstance(part, Load)
            and packs.is_contiguous(part, self._moving.counter)
            and packs.address_slope(part, self._other.counter) is not None
        )

    def allows_packs(self) -> Expr:
        """The same for all threads of a block: whether every run is whole and aligned."""
        own = self._own
        conditions = [build.apply(Op.GE, self._origin, own.low)]
        if not self.operand.along_sum:
            left = build.add(build.sub(own.high, self._origin), 1)
            whole_runs = build.apply(Op.EQ, build.apply(Op.AND, left, self._run - 1), 0)
            conditions.append(build.any_of([build.apply(Op.GE, left, self._size), whole_runs]))
        corner = {own.counter: self._origin, self._summed.counter: self._summed.low}
        beside = corner | {
            self._other.counter: build.minimum(build.add(corner[self._other.counter], 1), self._other.high)
        }
        for part in filter(self._is_packed, self._registers):
            assert isinstance(part, Load)
            conditions += [packs.is_aligned(packs.at(part, place), self._run) for place in (corner, beside)]
        return build.all_of(conditions)

    def _counters(self, run: tuple[Expr, Expr], offset: int, start: Expr, packed: bool) -> dict[Var, Expr]:
        """The counters' values at one element of a run, in the tile of the sum that begins at `start`."""
        own, term = build.add(self._origin, run[0]), build.add(start, run[1])
        own_offset, term_offset = (0, offset) if self.operand.along_sum else (offset, 0)
        term = build.add(term, term_offset)
        if packed:
            last_run = build.sub(self._own.high, 0 if self.operand.along_sum else self._run - 1)
            own = build.add(build.minimum(own, last_run), own_offset)
        else:
            own = build.maximum(build.minimum(build.add(own, own_offset), self._own.high), self._own.low)
            term = build.minimum(term, self._summed.high)
        return {self._own.counter: own, self._summed.counter: term}

    def fetch(self, start: Expr, packed: bool) -> Iterator[Stmt]:
        """With `packed`, the tile of the sum is whole and `allows_packs` holds."""
        for part, registers in self._registers.items():
            for run, targets in zip(self._runs, registers, strict=True):
                if packed and isinstance(part, Load) and self._is_packed(part):
                    yield from packs.load_packs(
                        targets, part, self._moving.counter, self._counters(run, 0, start, packed)
                    )
                    continue
                for offset, target in enumerate(targets):
                    yield Assign(target, build.substitute(part, self._counters(run, offset, start, packed)))

    def store(self, buffer: Expr, start: Expr, packed: bool) -> Iterator[Stmt]:
        """Stores what `fetch` got with the same arguments."""
        for number, run in enumerate(self._runs):
            values = []
            for offset in range(self._run):
                held: dict[Expr, Expr] = {
                    part: each[number][offset] for part, each in self._registers.items()
                }
                values.append(
                    build.substitute(_replaced(self._value, held), self._counters(run, offset, start, packed))
                )
            own, term = run
            if self.operand.along_sum:
                for offset, value in enumerate(values):
                    yield Assign(Load(self.shared, (buffer, build.add(term, offset), own)), value)
            else:
                line = Load(self.shared, (buffer, term, self._own.counter))
                yield from packs.store_packs(line, values, self._own.counter, {self._own.counter: own})

    def read(self, targets: list[Var], buffer: Expr, term: Expr, first: Expr) -> Iterator[Stmt]:
        """Reads neighbours along the operand's own axis from the shared tile."""
        line = Load(self.shared, (buffer, term, self._own.counter))
        return packs.load_packs(targets, line, self._own.counter, {self._own.counter: first})


def _loads(expr: Expr) -> Iterator[Expr]:
    """The outermost parts that read memory. A choice stays whole, since it may guard a load."""
    if isinstance(expr, Load | Select):
        yield expr
    else:
        for operand in walk.operands(expr):
            yield from _loads(operand)


def _replaced(expr: Expr, parts: dict[Expr, Expr]) -> Expr:
    if expr in parts:
        return parts[expr]
    return walk.with_operands(expr, tuple(_replaced(operand, parts) for operand in walk.operands(expr)))
