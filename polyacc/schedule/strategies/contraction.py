"""Recognises a contraction: a reduction whose operands are each reused along a parallel axis.

    parallel (batch..., row, column)
        anything without loops              the prologue
        for summed...: t op= f(a(row, summed), b(column, summed))
        anything without loops              the epilogue

Only the model is consulted, so the source's loop order and layout do not matter.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from polyacc.ir import Expr, Load, Op, Select, Update, Var, build, walk
from polyacc.ir.program import MAX_STATIC_SHARED_BYTES
from polyacc.model.accesses import Mode
from polyacc.model.context import bounding_box, project
from polyacc.model.ranges import static_extremes
from polyacc.model.statements import Statement
from polyacc.schedule.bands import Band
from polyacc.schedule.group import Axis, coefficients
from polyacc.schedule.strides import byte_step
from polyacc.schedule.tree import Contraction, Operand, Tile

#: Shapes that assemble without spills, the fastest first.
_WIDE_TILE = Tile(side=16, rows=8, columns=8, depth=8, min_blocks=2)
_TILES = (Tile(16, 4, 4, depth=16, min_blocks=1), Tile(16, 4, 4, depth=8, min_blocks=1))
TINY_TILE = Tile(side=2, rows=4, columns=4, depth=4, min_blocks=1)
#: Elements after each row of a shared tile, so that a transposing store spreads over the banks.
PADDING = 4

_MOST_OPERANDS = 4
_LARGEST_TERM = 12


def find_contraction(band: Band) -> Contraction | None:
    if len(band.axes) < 2 or band.deferred or not band.has_inner_loops:
        return None
    looping = [statement for statement in band.group.statements if band.point.depth(statement)]
    match looping, looping[0].body if looping else ():
        case [core], (Update(flipped=False) as update,) if not walk.can_fault(update.target, update.value):
            pass
        case _:
            return None
    counters = {axis: _counter_of(axis, core) for axis in band.axes}
    summed = band.point.free_loops[core]
    if (
        not _are_all_counters(band, core, counters, summed)
        or not _is_self_contained(band, core)
        or not _sum_is_a_box(band, core, summed)
    ):
        return None
    summed = tuple(sorted(summed, key=lambda depth: _extent_hint(core, core.counters[depth])))
    long = {
        axis: counter
        for axis, counter in counters.items()
        if counter and not core.is_short(core.counters.index(counter))
    }
    for rows, columns in _pairs(core, update, long):
        split = _Split(band, core, long[rows], long[columns], core.counters[summed[-1]])
        term = split.term(update.value)
        if term is None or not split.has_reuse or not _operands_fill_boxes(band, core, rows, columns):
            continue
        if (tile := _tile_for(term, split.operands.values())) is not None:
            batch = tuple(axis for axis in band.axes if axis not in (rows, columns))
            operands = tuple(split.operands.values())
            return Contraction(
                core, replace(update, value=term), operands, (rows, columns), batch, summed, tile
            )
    return None


def is_worth_tiling(band: Band, contraction: Contraction) -> bool:
    """Not a large stack of small matrices, nor a long thin result: most of each tile would be padding."""
    scope = band.group.region.scope
    extents = {}
    for axis in band.axes:
        if (limits := static_extremes(scope, axis.high.sub(axis.low))) is None:
            return True
        extents[axis] = build.add(limits[1], 1)
    rows, columns = (extents[axis] for axis in contraction.tiled)
    side = contraction.tile.side * contraction.tile.rows
    padded = build.mul(*(build.mul(build.ceil_div(extent, side), side) for extent in (rows, columns)))
    is_sparse = build.apply(Op.LT, build.mul(rows, columns, 12), padded)
    is_large = build.apply(
        Op.GT, build.mul(padded, *(extents[axis] for axis in contraction.batch)), 32 * side**2
    )
    wasteful = build.all_of([is_sparse, is_large])
    return scope.witness.assume(build.negate(wasteful), "the result fills a fair part of its tiles")


def _counter_of(axis: Axis, core: Statement) -> Var | None:
    """The counter that an axis is, give or take a shift."""
    factors = coefficients(axis.coordinate, core)
    if sorted(factors) != [0] * (len(factors) - 1) + [1] or axis.coordinate[core].involves_locals():
        return None
    return core.counters[factors.index(1)]


def _are_all_counters(
    band: Band, core: Statement, axes: Mapping[Axis, Var | None], summed: Sequence[int]
) -> bool:
    """Whether each counter is one axis, is summed over, or has one value in the whole kernel."""
    depths = {*(core.counters.index(counter) for counter in axes.values() if counter), *summed}
    others = [depth for depth in range(len(core.loops)) if depth not in depths]
    return len(depths) == len(axes) + len(summed) and project(band.group.domains[core], others).is_singleton()


def _is_self_contained(band: Band, core: Statement) -> bool:
    """Whether the operands are ready before the kernel starts, and nothing sees a partial sum."""
    group = band.group
    updates = [each for each in group.references if each.statement is core and each.mode is not Mode.READ]
    if [each.mode for each in updates] != [Mode.UPDATE]:
        return False
    if not band.point.domains[core].apply(updates[0].relation).is_singleton():
        return False
    ends = [end for d in group.dependences for end in (d.source, d.sink)]
    edges = {d.ends for d in group.dependences}
    return not any(end.statement is core and end.mode is Mode.READ for end in ends) and not any(
        (other, core) in edges and (core, other) in edges for other in group.statements if other is not core
    )


def _sum_is_a_box(band: Band, core: Statement, summed: Sequence[int]) -> bool:
    """Whether every point sums over the same box."""
    at_point, anywhere = (project(group.domains[core], summed) for group in (band.point, band.group))
    return anywhere.intersect_params(at_point.params()).is_subset(at_point) and anywhere.is_equal(
        bounding_box(anywhere)
    )


def _operands_fill_boxes(band: Band, core: Statement, rows: Axis, columns: Axis) -> bool:
    """Whether an index clamped to the core's limits always names an element that the core reads."""
    own = band.group.only({core})
    for skipped in (rows, columns):
        points = own.points([axis.coordinate for axis in band.axes if axis is not skipped])
        if not points.is_equal(bounding_box(points)):
            return False
    return True


def _extent_hint(core: Statement, counter: Var) -> int:
    form = core.scope.form(counter)
    limits = form and static_extremes(core.scope, form.value)
    return core.scope.witness.peek(build.sub(limits[1], limits[0])) if limits else 0


def _pairs(core: Statement, update: Update, counters: Mapping[Axis, Var]) -> list[tuple[Axis, Axis]]:
    """Choices of rows and columns: the largest tile first, with the result contiguous along the columns."""
    extents = {axis: min(_extent_hint(core, counter) + 1, 128) for axis, counter in counters.items()}
    target = update.target
    steps = {
        axis: byte_step(core, target, {counter: 1}) if isinstance(target, Load) else 0
        for axis, counter in counters.items()
    }
    pairs = itertools.permutations(counters, 2)
    return sorted(pairs, key=lambda pair: (-extents[pair[0]] * extents[pair[1]], steps[pair[1]]))


def _tile_for(term: Expr, operands: Iterable[Operand]) -> Tile | None:
    sizes = [operand.value.type.size for operand in operands]
    nodes = sum(1 for _ in walk.subexpressions(term))
    if len(sizes) > _MOST_OPERANDS or nodes > _LARGEST_TERM or max(*sizes, term.type.size) > 8:
        return None
    if len(sizes) == 2 and max(*sizes, term.type.size) <= 4 and nodes <= 4:
        return _WIDE_TILE
    fitting = (
        t for t in _TILES if 2 * t.depth * (t.side * t.rows + PADDING) * sum(sizes) <= MAX_STATIC_SHARED_BYTES
    )
    return next(fitting, None)


class _Split:
    """Divides a term into operands that go with the rows or with the columns, and what combines them."""

    def __init__(self, band: Band, core: Statement, row: Var, column: Var, summed: Var) -> None:
        self._core = core
        self._sides = (row, column)
        self._summed = summed
        self._copies = {each.storage: each.copies for each in band.group.references}
        self.operands: dict[Expr, Operand] = {}

    @property
    def has_reuse(self) -> bool:
        reused = {
            operand.side
            for operand in self.operands.values()
            for part in walk.subexpressions(operand.value)
            if isinstance(part, Load) and {self._sides[operand.side], self._summed} <= self._varies_with(part)
        }
        return reused == {0, 1}

    def _varies_with(self, expr: Expr) -> set[Var]:
        places = (part for part in walk.subexpressions(expr) if isinstance(part, Var | Load))
        hidden = {counter for place in places for counter in self._copies.get(walk.storage(place), ())}
        return walk.variables(expr) | hidden

    def term(self, expr: Expr) -> Expr | None:
        varying = self._varies_with(expr)
        sides = [side for side, counter in enumerate(self._sides) if counter in varying]
        if not sides and self._summed not in varying:
            return expr
        if len(sides) < 2:
            return self._operand(expr, sides[0] if sides else 0)
        # A choice could hide a load that is out of range when it is not chosen.
        if isinstance(expr, Var | Load | Select):
            return None
        parts = [part for operand in walk.operands(expr) if (part := self.term(operand)) is not None]
        return walk.with_operands(expr, tuple(parts)) if len(parts) == len(walk.operands(expr)) else None

    def _operand(self, expr: Expr, side: int) -> Var:
        if expr not in self.operands:
            loads = [part for part in walk.subexpressions(expr) if isinstance(part, Load)]
            along_sum, along_side = (
                sum(byte_step(self._core, load, {counter: 1}) == load.type.size for load in loads)
                for counter in (self._summed, self._sides[side])
            )
            variable = Var(f"operand#c{len(self.operands)}", expr.type)
            self.operands[expr] = Operand(variable, expr, side, along_sum > along_side)
        return self.operands[expr].variable
