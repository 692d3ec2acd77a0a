"""Finds the dimensions along which a group's instances can run at the same time."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import islpy as isl

from polyacc.ir import walk
from polyacc.model.accesses import Mode, Reference
from polyacc.model.context import DIM, number, project, renew_budget
from polyacc.model.dependences import Kind
from polyacc.model.statements import Statement, common_depth
from polyacc.schedule.group import (
    Axis,
    Coordinate,
    Group,
    coefficients,
    combination,
    crosses,
    loop_coordinate,
)
from polyacc.schedule.pluto import parallel_coordinates


@dataclass(frozen=True, eq=False)
class Band:
    """Axes that no dependence crosses, other than those among the deferred updates."""

    group: Group
    axes: tuple[Axis, ...]
    #: Updates of one element by all points. Threads keep partial results, combined in a fixed order.
    totals: tuple[Reference, ...]
    #: Updates of elements that several points may hit.
    atomics: tuple[Reference, ...]
    #: Updates of one vector by all points. Teams keep partial vectors, combined in a fixed order.
    column_sums: tuple[Reference, ...] = ()

    @property
    def deferred(self) -> set[Reference]:
        return {*self.totals, *self.atomics, *self.column_sums}

    @functools.cached_property
    def point(self) -> Group:
        """What one point runs."""
        return self.group.without(self.deferred).at(self.axes)

    @functools.cached_property
    def _inside(self) -> Group:
        """`point` without its dependences, which cost more to restrict."""
        return Group(self.group.region, self.group.domains_at(self.axes), ())

    @property
    def spread(self) -> Mapping[Statement, int]:
        """How many dimensions of each statement's instances lie across points."""
        inside = self._inside.free_loops
        return {
            statement: len(free) - len(inside[statement]) for statement, free in self.group.free_loops.items()
        }

    def spreads(self, statement: Statement, depth: int) -> bool:
        """Whether a loop's iterations lie across points. In a wavefront one axis may spread several loops."""
        everywhere, at_point = (project(g.domains[statement], [depth]) for g in (self.group, self._inside))
        is_named = any(coefficients(axis.coordinate, statement)[depth] for axis in self.axes)
        return is_named or (at_point.is_singleton() and not everywhere.is_singleton())

    def inner_depth(self, statement: Statement) -> int:
        """How many of its long loops one point runs."""
        return self._inside.depth(statement)

    @property
    def has_inner_loops(self) -> bool:
        return any(map(self.inner_depth, self.group.statements))


def parallel_band(group: Group, allow_atomics: bool, reorder: bool = True) -> Band | None:
    """Without `reorder`, only loops that the statements share in the source are tried."""
    renew_budget()
    free = free_updates(group)
    totals = {reference for reference in free if has_one_target(group, reference)}
    scattered = {
        reference for reference in free if not all(access.is_affine for access in reference.accesses)
    }
    # Atomics are slow and reorder floats from run to run, so regular updates get them as a last resort.
    attempts = (
        [free_updates(group, totals | scattered), free] if allow_atomics else [free_updates(group, totals)]
    )
    for at, relaxed in enumerate(attempts):
        if at and relaxed == attempts[0]:
            break
        coordinates = _coordinates(group.without(relaxed), reorder)
        axes = group.axes(_straightened(group, coordinates), "at") if coordinates else ()
        if axes := tuple(axis for axis in axes if axis.constant_extent != 1):
            crossing = (d for d in group.dependences if d.source in relaxed and d.sink in relaxed)
            shared = {d.source.storage for d in crossing if any(crosses(d, axis.coordinate) for axis in axes)}
            deferred = [each for each in group.references if each in relaxed and each.storage in shared]
            atomics = tuple(each for each in deferred if each not in totals)
            if allow_atomics or not atomics:
                return Band(group, axes, tuple(each for each in deferred if each in totals), atomics)
    return None


def free_updates(group: Group, among: Collection[Reference] | None = None) -> set[Reference]:
    """The updates whose elements nothing else in the group touches before they are complete."""
    free = {each for each in (group.references if among is None else among) if each.mode is Mode.UPDATE}
    while True:
        blocked = {
            end
            for d in group.dependences
            if d.kind is not Kind.REDUCTION or d.source not in free or d.sink not in free
            for end in (d.source, d.sink)
        }
        if free.isdisjoint(blocked):
            return free
        free -= blocked


def has_one_target(group: Group, reference: Reference) -> bool:
    statement = reference.statement
    indices = walk.operands(reference.accesses[0].place)
    return (
        all(map(statement.scope.knows, indices))
        and all(access.is_affine for access in reference.accesses)
        and group.domains[statement].apply(reference.relation).is_singleton()
    )


def _coordinates(group: Group, reorder: bool) -> Sequence[Coordinate]:
    shared = common_depth(group.statements)
    free = {depth for depths in group.free_loops.values() for depth in depths}
    loops = (loop_coordinate(group.statements, depth) for depth in sorted(free) if depth < shared)
    found = [loop for loop in loops if not any(crosses(d, loop) for d in group.dependences)]
    most = max(map(len, group.free_loops.values()))
    # The source's own loops make the plainest code, so isl is asked only where it may find more.
    may_find_more = len(found) < most and (max(free) >= shared or (not found and most > 1))
    if reorder and may_find_more and len(better := parallel_coordinates(group)) > len(found):
        return better
    return found


def _straightened(group: Group, coordinates: Sequence[Coordinate]) -> list[Coordinate]:
    """Shears a slanted strip, such as `i - w <= j <= i + w`, so that it fills its bounding box."""
    result = list(coordinates)
    for at in range(1, len(result)):
        hull = group.points(result[: at + 1]).remove_divs().simple_hull()
        slopes: dict[int, list[list[isl.Val]]] = {1: [], -1: []}
        for constraint in hull.get_constraints():
            *outer, own = (constraint.get_coefficient_val(DIM, k) for k in range(at + 1))
            if own.abs().is_one() and not all(factor.is_zero() for factor in outer):
                for side in slopes if constraint.is_equality() else [own.to_python()]:
                    slopes[side].append([factor.mul(own) for factor in outer])
        if slope := next((slope for slope in slopes[1] if slope in slopes[-1]), None):
            result[at] = combination([*zip(slope, result, strict=False), (number(1), result[at])])
    return result


def narrowed(band: Band, axis: Axis) -> Band:
    """The band with one of its axes. The others become loops within a point."""
    return Band(band.group, (axis,), band.totals, band.atomics)
