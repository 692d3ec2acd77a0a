"""Finds a band's one looping statement, and sorts the band's axes into rows, columns and batch."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from polyacc.ir import Load, Update, Var, walk
from polyacc.model.accesses import Mode
from polyacc.model.context import project
from polyacc.model.ranges import static_extent
from polyacc.model.statements import Statement
from polyacc.schedule.bands import Band
from polyacc.schedule.group import Axis, coefficients
from polyacc.schedule.strategies.contraction.domain import Domain
from polyacc.schedule.strategies.contraction.forms import Contraction
from polyacc.schedule.strategies.contraction.terms import Splitter, as_one_update, with_masks
from polyacc.schedule.strategies.contraction.tiles import GENERAL_TILE, has_general_tile
from polyacc.schedule.strides import byte_step, step_cost

#: The step along a counter that no subscript names. It selects a copy of a private array, if anything.
_FAR = 1 << 62


def find_contraction(band: Band) -> Contraction | None:
    """Its tile suits any call and device: see `tiled_for_the_call`."""
    if len(band.axes) < 2 or band.deferred or not band.has_inner_loops:
        return None
    core, *others = [statement for statement in band.group.statements if band.point.depth(statement)]
    if others or (update := as_one_update(core.body)) is None:
        return None
    counters = {axis: counter for axis in band.axes if (counter := _counter_of(axis, core))}
    if not _are_all_counters(band, core, list(counters.values())) or not _is_self_contained(band, core):
        return None

    def step(counter: Var) -> int:
        loads = (part for part in walk.subexpressions(update.value) if isinstance(part, Load))
        return min((size for load in loads if (size := byte_step(core, load, {counter: 1}))), default=_FAR)

    summed = sorted((core.counters[depth] for depth in band.point.free_loops[core][::-1]), key=step)
    copies = {each.storage: each.copies for each in band.group.references}

    def splitter(*sides: Sequence[Axis]) -> Splitter:
        return Splitter(core, copies, [[counters[axis] for axis in side] for side in sides], summed)

    result_steps = _result_steps(band, core, update, counters)
    for row, column in _pairs(band, core, counters, result_steps):
        if splitter([row], [column]).sum_of(update) is None:
            continue
        domain = Domain(band, core, summed)
        sides, batch = ([row], [column]), list[Axis]()
        for axis in (axis for axis in band.axes if axis not in (row, column)):
            side = splitter(*sides).side_for(update, counters[axis]) if domain.allows_folding else None
            (batch if side is None else sides[side]).append(axis)
        # Of axes that move as far, the inner one is the faster.
        inner_first = [[axis for axis in reversed(band.axes) if axis in side] for side in sides]
        rows = tuple(sorted(inner_first[0], key=lambda axis: step(counters[axis])))
        columns = tuple(sorted(inner_first[1], key=lambda axis: result_steps[axis]))
        total, masks = splitter(rows, columns).sum_of(update), domain.masks(rows, columns)
        if total is None or masks is None:
            continue
        total = with_masks(total, update.op, [mask is not None for mask in masks])
        if has_general_tile(total):
            return Contraction(
                core, update, total, (rows, columns), tuple(batch), domain.summed, masks, GENERAL_TILE
            )
    return None


def _counter_of(axis: Axis, core: Statement) -> Var | None:
    """The counter that an axis is, give or take a shift."""
    factors = coefficients(axis.coordinate, core)
    if sorted(factors) != [0] * (len(factors) - 1) + [1] or axis.coordinate[core].involves_locals():
        return None
    return core.counters[factors.index(1)]


def _are_all_counters(band: Band, core: Statement, of_axes: Sequence[Var]) -> bool:
    """Whether each counter is one axis, is summed over, or has one value in the whole kernel."""
    summed = band.point.free_loops[core]
    depths = {*map(core.counters.index, of_axes), *summed}
    others = [depth for depth in range(len(core.loops)) if depth not in depths]
    return (
        len(depths) == len(band.axes) + len(summed)
        and project(band.group.domains[core], others).is_singleton()
    )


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


def _result_steps(
    band: Band, core: Statement, update: Update, counters: Mapping[Axis, Var]
) -> dict[Axis, int]:
    """How far the result moves in memory along each axis. That of a scalar is where the epilogue puts it."""
    if isinstance(target := update.target, Load):
        return {axis: byte_step(core, target, {each: 1}) or _FAR for axis, each in counters.items()}
    others = band.group.only(set(band.group.statements) - {core})
    return {axis: step_cost(others, axis, band.axes) if others.domains else 0 for axis in band.axes}


def _pairs(
    band: Band, core: Statement, counters: Mapping[Axis, Var], steps: Mapping[Axis, int]
) -> list[tuple[Axis, ...]]:
    """Choices of a row and a column: the largest tile first, with the result contiguous along the columns."""
    scope = band.group.region.scope
    extents = {
        axis: min(scope.witness.peek(static_extent(scope, axis.low, axis.high)), 128)
        for axis, counter in counters.items()
        if not core.is_short(core.counters.index(counter))
    }
    pairs = itertools.permutations(extents, 2)
    return sorted(pairs, key=lambda pair: (-extents[pair[0]] * extents[pair[1]], steps[pair[1]]))
