"""Tiles a wavefront: a permutable band none of whose members is parallel."""

from __future__ import annotations

import math
from collections.abc import Sequence

from polyacc.ir import Array, Load, walk
from polyacc.ir.program import MAX_STATIC_SHARED_BYTES
from polyacc.model.accesses import Mode, Reference
from polyacc.model.context import number
from polyacc.model.dependences import Kind
from polyacc.options import Options
from polyacc.schedule.bands import Band, free_updates, has_one_target
from polyacc.schedule.fusion import Cluster
from polyacc.schedule.group import Group, coefficients, combination
from polyacc.schedule.planner import Planner
from polyacc.schedule.pluto import permutable_coordinates
from polyacc.schedule.strides import fastest_first
from polyacc.schedule.tree import Parallel, Sequential, Wavefront

#: By the number of axes, the largest first. The last side is the one that each thread walks.
_SIDES = {
    2: ((64, 64), (32, 32), (16, 16)),
    3: ((16, 16, 128), (16, 16, 64), (8, 16, 64), (8, 16, 32), (4, 32, 64), (16, 16, 16)),
    4: ((4, 8, 8, 32), (4, 4, 8, 16)),
}
#: With a thread for each point.
_SIDES_WITH_SUMS = ((32, 32), (16, 16))
_TINY_SIDES = (2, 3, 4, 5)
#: The nodes of the largest code that is left to the 64 registers of a thread in a full block.
_SMALL_CODE = 150
_UNTILED = "off"


def tile_wavefront(untiled: Sequential, options: Options) -> Parallel | None:
    group = untiled.group
    members = permutable_coordinates(group)
    if len(members) not in _SIDES:
        return None
    diagonal = combination([(number(1), member) for member in members])
    if any(coefficients(diagonal, s) != coefficients(untiled.axis.coordinate, s) for s in group.statements):
        return None
    band = Band(group, group.axes(members, "at"), (), ())
    sums = _sums(band)
    if sums is None or (sums and len(members) > 2):
        return None
    candidates = _SIDES_WITH_SUMS if sums else _SIDES[len(members)]
    default = _TINY_SIDES[-len(members) :] if options.tiny_tiles else _default(group, candidates, bool(sums))
    named = {"x".join(map(str, sides)): sides for sides in (default, *candidates)}
    name = group.region.scope.witness.choose("wavefront.tile", next(iter(named)), (*named, _UNTILED))
    if name == _UNTILED:
        return None
    axes = fastest_first(group, band.axes)[::-1] if sums else band.axes
    return Parallel(Band(group, tuple(axes), (), ()), Wavefront(named[name], sums))


def wavefront_with_totals(cluster: Cluster, planner: Planner) -> Parallel | None:
    """A best score or a residual orders all points, unless each thread keeps a partial result."""
    group = cluster.group
    if cluster.band or max(map(len, group.free_loops.values())) < 2:
        return None
    free = free_updates(group)
    totals = tuple(each for each in group.references if each in free and has_one_target(group, each))
    relaxed = group.without(totals)
    if len(relaxed.dependences) == len(group.dependences):
        return None
    match planner.plan(relaxed, repeated=True):
        case Parallel(band, Wavefront(sums=()) as mapping):
            return Parallel(Band(group, band.axes, totals, ()), mapping)
    return None


def _sums(band: Band) -> tuple[Reference, ...] | None:
    """The updates that a point's inner loops make. None if those loops do anything else."""
    looping = [statement for statement in band.group.statements if band.inner_depth(statement)]
    if not looping:
        return ()
    point = band.point
    sums = tuple(
        each for each in point.references if each.statement in looping and each.mode is not Mode.READ
    )
    if not all(each.mode is Mode.UPDATE and has_one_target(point, each) for each in sums):
        return None
    if sorted(each.statement.number for each in sums) != [statement.number for statement in looping]:
        return None
    ordered = [d for d in point.dependences if d.kind is not Kind.REDUCTION]
    ends = {d.ends for d in ordered}
    for d in (d for d in ordered if d.sink.statement in looping):
        sees_a_partial_sum = d.source.statement in looping or d.ends[::-1] in ends
        if sees_a_partial_sum or d.sink.mode is Mode.READ:
            return None
    return None if any(walk.has_loop(statement.body) for statement in looping) else sums


def _default(group: Group, candidates: Sequence[tuple[int, ...]], has_sums: bool) -> tuple[int, ...]:
    """The largest tile whose footprints are likely to fit in shared memory."""
    if has_sums:
        size = sum(1 for statement in group.statements for _ in walk.expressions(statement.body))
        return candidates[size > _SMALL_CODE]

    tables = _tables(group)

    def fits(sides: tuple[int, ...]) -> bool:
        # Where the arrays have fewer dimensions than the band, its first axis is time, and skews the others.
        is_skewed = 2 <= max(tables.values(), default=0) < len(sides)
        extents = [side + sides[0] for side in (*sides[1:-1], sum(sides[1:]))] if is_skewed else sides
        return math.prod(extent + 2 for extent in extents) * bytes_per_point(group) <= MAX_STATIC_SHARED_BYTES

    return next(filter(fits, candidates), min(candidates, key=sum))


def bytes_per_point(group: Group) -> int:
    return sum(array.type.size for array in _tables(group))


def _tables(group: Group) -> dict[Array, int]:
    """The arrays that two or more counters subscript, and how many do."""
    found = {}
    for statement in group.statements:
        counters = set(statement.counters)
        written = (place for stmt in walk.statements(statement.body) for place in walk.targets(stmt))
        for place in (*walk.expressions(statement.body), *written):
            if isinstance(place, Load) and (count := len(walk.variables(place) & counters)) > 1:
                found[place.array] = count
    return found
