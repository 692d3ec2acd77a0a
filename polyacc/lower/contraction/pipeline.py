"""A block's trips over the tiles of the sum. The operands of later trips arrive while it multiplies.

    fill the stages, and for each ragged tile:   barrier, fetch element by element, multiply (rolled)
    for each whole tile ahead:                   barrier, fetch in runs,            multiply (unrolled)
    for the stages that are still full:          barrier,                           multiply (rolled)

A tile is whole if it is aligned, unmasked and within the terms. The order of a sum is free, so those come
last, when the registers that the ragged ones need are free again.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import islpy as isl

from polyacc.ir import (
    INDEX,
    Assign,
    AwaitCopies,
    Barrier,
    Body,
    CommitCopies,
    Expr,
    For,
    Geometry,
    If,
    Op,
    Stmt,
    Type,
    Var,
    build,
)
from polyacc.lower.contraction.engines import Engine
from polyacc.lower.contraction.frame import Frame
from polyacc.lower.contraction.operands import Move, StagedOperand
from polyacc.lower.launch import ONE, HostCode
from polyacc.lower.loops import only_if
from polyacc.model.context import between, symbol
from polyacc.normalize.updates import identity
from polyacc.schedule.strategies.contraction.domain import without
from polyacc.schedule.strategies.contraction.forms import Term

#: In a split sum: which of the parts this block has, and how many there are.
PART, PARTS = Geometry("block", 1), Geometry("blocks", 1)
_ZERO = build.const(0)


@dataclass(frozen=True)
class _Stretch:
    """Tiles of the sum, by number."""

    first: Expr
    end: Expr


def sums(frame: Frame, engine: Engine) -> Iterator[Stmt]:
    """Leaves the block's sums in the engine's accumulators."""
    mapping, tile = frame.mapping, frame.tile
    for accumulator in itertools.chain(*engine.sums):
        yield Assign(accumulator, identity(mapping.update.op, accumulator.type))
    terms = _terms_of_the_tile(frame)
    code = HostCode(frame.names)
    wanted = _Stretch(_ZERO, build.ceil_div(frame.summed.extent, tile.depth))
    if mapping.is_split:
        share = build.ceil_div(wanted.end, PARTS)
        wanted = _overlap(wanted, _Stretch(build.mul(PART, share), build.mul(build.add(PART, 1), share)))
    if mapping.is_masked and not frame.summed.is_folded:
        first, end = frame.numbers(terms.remove_divs())
        wanted = _overlap(
            wanted, _Stretch(build.apply(Op.TRUNC_DIV, first, tile.depth), build.ceil_div(end, tile.depth))
        )
    wanted = _Stretch(code.let("first", wanted.first), code.let("end", wanted.end))
    whole, buffers = _whole_tiles(frame), tile.buffers(mapping.sum)
    passes: list[Stmt] = []
    for term in mapping.sum.terms:
        operands = [StagedOperand(frame, operand, buffers[operand]) for operand in term.operands]
        passes += _Pass(frame, engine, term, operands).code(wanted, whole and _overlap(wanted, whole))
    code.body.append(If(build.apply(Op.LT, wanted.first, wanted.end), tuple(passes)))
    # A tile on the far side of a triangle has nothing to sum.
    yield from only_if(frame.site.condition(without(terms, *mapping.summed)), tuple(code.body))


def _overlap(a: _Stretch, b: _Stretch) -> _Stretch:
    return _Stretch(build.maximum(a.first, b.first), build.minimum(a.end, b.end))


def _terms_of_the_tile(frame: Frame) -> isl.Set:
    """The values of the summed counters that some result of the tile needs, and possibly more."""
    terms = frame.instances
    for side, axes in enumerate(frame.mapping.sides):
        if len(axes) == 1:
            terms = terms.intersect(between(axes[0].name, *frame.limits(side)))
    return without(terms, *itertools.chain(*frame.mapping.sides))


def _whole_tiles(frame: Frame) -> _Stretch | None:
    """Those in which no element is masked or past the last term. None if the masks are too intricate."""
    mapping, depth = frame.mapping, frame.tile.depth
    if not mapping.is_masked:
        return _Stretch(_ZERO, build.apply(Op.TRUNC_DIV, frame.summed.extent, depth))
    if frame.summed.is_folded:
        return None
    unmasked = [mapping.summed[0].span]
    for side, mask in enumerate(mapping.masks):
        if mask is not None:
            if mask.n_basic_set() > 1 or mask.involves_locals():
                return None
            unmasked.append(_throughout(frame, side, mask))
    terms = functools.reduce(isl.Set.intersect, unmasked)
    if terms.is_empty():
        return None
    first, end = frame.numbers(terms)
    exist = frame.site.condition(without(terms, *mapping.summed))
    return _Stretch(
        build.ceil_div(first, depth), build.select(exist, build.apply(Op.TRUNC_DIV, end, depth), 0)
    )


def _throughout(frame: Frame, side: int, mask: isl.Set) -> isl.Set:
    """Where a convex mask holds for all of the tile's rows or columns, since it does at their extremes."""
    axes = frame.mapping.sides[side]
    for axis in axes:
        low, high = frame.limits(side) if len(axes) == 1 else (axis.low, axis.high)
        edges = low, high.min(axis.high)
        first, last = (without(mask.intersect(symbol(axis.name).eq_set(edge)), axis) for edge in edges)
        mask = first.intersect(last).coalesce()
    return mask


class _Pass:
    """All trips for one term."""

    def __init__(self, frame: Frame, engine: Engine, term: Term, operands: list[StagedOperand]) -> None:
        self._frame, self._engine, self._term, self._operands = frame, engine, term, operands
        self._tile = frame.tile
        self._is_asynchronous = any(operand.is_copied for operand in operands)
        self._commit: Body = (CommitCopies(),) * self._is_asynchronous
        #: How many trips the operands are ahead of the arithmetic.
        self._lead = frame.tile.stages - 1
        self._stage = frame.names.variable("stage", Type.U32)
        self._buffer, self._free = (
            build.cast(each, INDEX) for each in (self._stage, self._after(self._lead))
        )

    def code(self, wanted: _Stretch, whole: _Stretch | None) -> Iterator[Stmt]:
        code, depth, lead = HostCode(self._frame.names), self._tile.depth, self._lead
        if whole is None:
            yield from self._ragged_trips(wanted, _Stretch(wanted.end, wanted.end))
            return
        usable = [
            build.apply(Op.LT, whole.first, whole.end),
            *(each.allows_runs() for each in self._operands),
        ]
        is_usable = self._frame.names.variable("usable", Type.BOOL)
        code.body.append(Assign(is_usable, build.all_of(usable)))
        first, end = (
            code.let("whole", build.select(is_usable, limit, wanted.end))
            for limit in (whole.first, whole.end)
        )
        yield from code.body
        yield from self._ragged_trips(wanted, _Stretch(first, end))
        ahead, trip = self._frame.names.variable("ahead"), self._frame.names.variable("trip")
        steps = [self._step(build.const(at)) for at in range(0, depth, self._engine.depth)]
        yield self._trips(ahead, build.add(first, lead), end, self._in_runs(ahead), steps)
        left = build.minimum(build.sub(end, first), lead)
        yield self._trips(trip, _ZERO, left, Move(()), [self._rolled(build.const(depth))])

    def _in_runs(self, number: Expr) -> Move:
        first = build.mul(number, self._tile.depth)
        return _together(operand.in_runs(self._free, first) for operand in self._operands)

    def _ragged_trips(self, wanted: _Stretch, whole: _Stretch) -> Iterator[Stmt]:
        """They begin after the whole tiles, and wrap around. Those before trip 0 only fill the stages."""
        names, depth = self._frame.names, self._tile.depth
        trip, ahead = names.variable("trip"), names.variable("ahead")
        count = build.sub(wanted.end, wanted.first)
        ragged = build.sub(count, build.sub(whole.end, whole.first))

        def tile_of(number: Expr) -> Expr:
            later = build.add(whole.end, number)
            return build.select(build.apply(Op.LT, later, wanted.end), later, build.sub(later, count))

        following = build.add(trip, self._lead)
        is_wanted = build.apply(Op.LT, following, count)
        move = _together(
            each.one_by_one(self._free, build.mul(ahead, depth), is_wanted) for each in self._operands
        )
        if self._is_asynchronous and whole.first != whole.end:
            is_whole = build.all_of([is_wanted, build.apply(Op.GE, following, ragged)])
            runs = self._in_runs(ahead)
            move = Move(
                (If(is_whole, (*runs.start, *runs.finish), move.start),),
                only_if(build.negate(is_whole), move.finish),
            )
        move = move._replace(start=(Assign(ahead, tile_of(following)), *move.start))
        terms = build.minimum(build.sub(self._frame.summed.extent, build.mul(tile_of(trip), depth)), depth)
        multiply = self._rolled(build.select(build.apply(Op.LT, trip, 0), 0, terms))
        yield Assign(self._stage, build.const(0, Type.U32))
        yield self._trips(trip, build.const(-self._lead), ragged, move, [multiply])

    def _rolled(self, terms: Expr) -> Body:
        at = self._frame.names.variable("term")
        return (For(at, _ZERO, terms, build.const(self._engine.depth), self._step(at), keep_rolled=True),)

    def _after(self, trips: int) -> Expr:
        """The stage that is so many trips after this one."""
        stages, later = self._tile.stages, build.add(self._stage, trips)
        if stages == 2:
            return build.apply(Op.XOR, self._stage, 1)
        return build.select(build.apply(Op.LT, later, stages), later, build.sub(later, stages))

    def _step(self, at: Expr) -> Body:
        return tuple(self._engine.step(self._term, self._operands, self._buffer, at))

    def _trips(self, counter: Var, first: Expr, end: Expr, move: Move, steps: list[Body]) -> Stmt:
        """The tensor cores get their first step before the copies are issued, which keeps them busy."""
        early = int(self._tile.instruction is not None and len(steps) > 1)
        body = (
            *(AwaitCopies(self._lead - 1),) * self._is_asynchronous,
            Barrier(),
            *itertools.chain(*steps[:early], move.start, self._commit, *steps[early:], move.finish),
            Assign(self._stage, self._after(1)),
        )
        return For(counter, first, end, ONE, body, keep_rolled=True)


def _together(moves: Iterable[Move]) -> Move:
    return Move(*(tuple(itertools.chain(*part)) for part in zip(*moves, strict=True)))
