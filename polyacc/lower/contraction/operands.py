"""Moves a tile of an operand from global to shared memory.

Beyond the edge of its own side the nearest element is moved again, for results that are never used.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from polyacc.ir import (
    Array,
    Assign,
    Body,
    CopyAsync,
    Expr,
    For,
    Geometry,
    Load,
    Op,
    Select,
    Stmt,
    StorePack,
    Var,
    build,
    walk,
)
from polyacc.ir.layout import PACK_BYTES
from polyacc.ir.program import WARP_SIZE
from polyacc.lower import packs
from polyacc.lower.contraction.frame import Frame
from polyacc.lower.launch import ONE
from polyacc.lower.loops import only_if
from polyacc.schedule.strategies.contraction.forms import Operand

THREAD = Geometry("thread", 0)
#: The most single elements that a thread holds while it multiplies. More go straight to shared memory.
_MOST_HELD = 16
#: How many of those are in flight together.
_TOGETHER = 4
_SMALLEST_COPY = 4


class Move(NamedTuple):
    """What comes before a trip's arithmetic, and what comes after."""

    start: Body
    finish: Body = ()


class StagedOperand:
    """A line of the tile runs the way in which the operand is contiguous. A place is (own, term) in it."""

    def __init__(self, frame: Frame, operand: Operand, shared: Array) -> None:
        self.operand, self._frame, self._shared = operand, frame, shared
        tile, side, mask = frame.tile, operand.side, frame.mapping.masks[operand.side]
        self._value = frame.placed(operand.value)
        self._mask = build.TRUE if mask is None else frame.site.condition(mask)
        self._own, self._origin, self._size = frame.sides[side], frame.origins[side], tile.sizes[side]
        self._moving = frame.summed if operand.along_sum else self._own
        self._lines, self._length = (
            (self._size, tile.depth) if operand.along_sum else (tile.depth, self._size)
        )
        self._each = self._lines * self._length // tile.threads
        self.lies_along_sum = tile.lies_along_sum(operand)
        self._transposes = self.lies_along_sum != operand.along_sum
        widest = PACK_BYTES // self._value.type.size
        self._run = min(widest, self._each, self._length, 4 if self._transposes else widest)
        is_wide = self._run * self._value.type.size >= _SMALLEST_COPY
        self.is_copied = tile.can_copy(operand) and is_wide and self._is_packed(self._value)

    def element(self, buffer: Expr, own: Expr, term: Expr) -> Load:
        """In the shared tile."""
        return Load(self._shared, (buffer, own, term) if self.lies_along_sum else (buffer, term, own))

    def _place(self, turn: Expr | int, run: int) -> tuple[Expr, Expr]:
        """Where the thread's n-th run starts. Few lanes share a transposed line, to spare the banks."""
        threads = self._frame.tile.threads
        lanes = min(self._length // run, 2 * self._run // run if self._transposes else WARP_SIZE, threads)
        rank, ranks = build.apply(Op.TRUNC_DIV, THREAD, lanes), threads // lanes
        if ranks <= self._lines:
            turns = self._lines // ranks
            line = build.add(rank, build.mul(build.apply(Op.AND, turn, turns - 1), ranks))
            stretch = build.apply(Op.TRUNC_DIV, turn, turns)
        else:
            line = build.apply(Op.AND, rank, self._lines - 1)
            stretch = build.add(
                build.apply(Op.TRUNC_DIV, rank, self._lines), build.mul(turn, ranks // self._lines)
            )
        along = build.mul(build.add(build.apply(Op.AND, THREAD, lanes - 1), build.mul(stretch, lanes)), run)
        return (line, along) if self.operand.along_sum else (along, line)

    # Whole tiles, in runs of neighbours

    def _is_packed(self, part: Expr) -> bool:
        """Whether it is contiguous along a line, and a constant step from one line to the next."""
        if not isinstance(part, Load) or not packs.is_contiguous(part, self._moving.fastest.variable):
            return False
        tiled = [span.variable for span in (*self._own.spans, *self._frame.summed.spans)]
        slopes = (packs.address_slope(part, variable) for variable in tiled)
        return all(slope is not None and walk.variables(slope).isdisjoint(tiled) for slope in slopes)

    def allows_runs(self) -> Expr:
        """The same for all threads of a block: whether every run of a whole tile is whole and aligned."""
        conditions = []
        if self._moving.is_folded:
            conditions.append(self._moving.has_whole_runs(self._run))
        elif not self.operand.along_sum:
            is_inner = self._own.has(build.add(self._origin, self._size - 1))
            conditions.append(build.any_of([is_inner, self._own.has_whole_runs(self._run)]))
        spans = (*self._own.spans, *self._frame.summed.spans)
        corner = {span.variable: span.start for span in spans}
        beside = [
            corner | {span.variable: build.add(span.start, build.minimum(build.sub(span.extent, 1), 1))}
            for span in spans
            if span is not self._moving.fastest
        ]
        for part in _loads(self._value):
            if isinstance(part, Load) and self._is_packed(part):
                conditions += [packs.is_aligned(packs.at(part, at), self._run) for at in (corner, *beside)]
        return build.all_of(conditions)

    def in_runs(self, buffer: Expr, first: Expr) -> Move:
        """For the tile whose terms begin at `first`. It is whole and unmasked, and `allows_runs` holds."""
        start: list[Stmt] = []
        finish: list[Stmt] = []
        for turn in range(self._each // self._run):
            own, term = self._place(turn, self._run)
            nearest = self._own.clamped(
                build.add(self._origin, own), 1 if self.operand.along_sum else self._run
            )
            there = (*self._own.go_to(nearest), *self._frame.summed.go_to(build.add(first, term)))
            start += there
            if self.is_copied and isinstance(self._value, Load):
                start.append(CopyAsync(self.element(buffer, own, term), self._value, self._run, build.TRUE))
                continue
            # Arithmetic on the elements waits until they are stored, so the loads overlap the multiplying.
            names = self._frame.names
            held = {
                part: [names.variable("next", part.type) for _ in range(self._run)]
                for part in _loads(self._value)
            }
            start += [stmt for part, targets in held.items() for stmt in self._fetch(part, targets)]
            values = [
                self._further(_replaced(self._value, {part: each[by] for part, each in held.items()}), by)
                for by in range(self._run)
            ]
            finish += [*there, *self._store(values, buffer, own, term)]
        return Move(tuple(start), tuple(finish))

    def _further(self, expr: Expr, by: int) -> Expr:
        along = self._moving.fastest.variable
        return build.substitute(expr, {along: build.add(along, by)})

    def _fetch(self, part: Expr, targets: list[Var]) -> Iterator[Stmt]:
        along = self._moving.fastest.variable
        if isinstance(part, Load) and self._is_packed(part):
            return packs.load_packs(targets, part, along, {along: along})
        return (Assign(target, self._further(part, by)) for by, target in enumerate(targets))

    def _store(self, values: list[Expr], buffer: Expr, own: Expr, term: Expr) -> Iterator[Stmt]:
        if not self._transposes:
            yield StorePack(self.element(buffer, own, term), tuple(values))
            return
        for by, value in enumerate(values):
            place = (own, build.add(term, by)) if self.operand.along_sum else (build.add(own, by), term)
            yield Assign(self.element(buffer, *place), value)

    # Any tile, element by element

    def one_by_one(self, buffer: Expr, first: Expr, is_wanted: Expr) -> Move:
        """Masked elements become zeros, and for the tensor cores so do those past the last term."""
        names, zero = self._frame.names, build.const(0, self._value.type)
        is_copied = self.is_copied and self._value.type.size >= _SMALLEST_COPY
        if not is_copied and self._each <= _MOST_HELD:
            start: list[Stmt] = []
            finish: list[Stmt] = []
            for number in range(self._each):
                there, is_read, target = self._single(number, buffer, first)
                held = names.variable("next", zero.type)
                start += [*there, Assign(held, build.select(is_read, self._value, zero))]
                finish.append(Assign(target, held))
            return Move(tuple(start), tuple(finish))
        turn, together, body = names.variable("turn"), min(self._each, _TOGETHER), []
        for number in range(together):
            there, is_read, target = self._single(build.add(build.mul(turn, together), number), buffer, first)
            if is_copied and isinstance(self._value, Load):
                body += [*there, CopyAsync(target, self._value, 1, is_read)]
            else:
                body += [*there, Assign(target, build.select(is_read, self._value, zero))]
        turns = For(
            turn, build.const(0), build.const(self._each // together), ONE, tuple(body), keep_rolled=True
        )
        return Move(only_if(is_wanted, (turns,)))

    def _single(self, turn: Expr | int, buffer: Expr, first: Expr) -> tuple[Body, Expr, Load]:
        """Code that goes to one of the thread's elements, whether it is read, and where it is put."""
        summed = self._frame.summed
        own, term = self._place(turn, 1)
        number = build.add(first, term)
        there = (
            *self._own.go_to(self._own.clamped(build.add(self._origin, own))),
            *summed.go_to(summed.clamped(number)),
        )
        exists = summed.has(number) if self._frame.tile.instruction else build.TRUE
        return there, build.all_of([exists, self._mask]), self.element(buffer, own, term)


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
