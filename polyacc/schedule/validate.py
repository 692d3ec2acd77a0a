"""Checks a finished schedule against the model, without trusting whatever made it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

import islpy as isl

from polyacc.ir import Load
from polyacc.model.accesses import Mode
from polyacc.model.context import DIM, number, renew_budget, union
from polyacc.model.dependences import Dependence, Kind, runs_before
from polyacc.model.region import Region
from polyacc.schedule.cpu.checks import nest_respects
from polyacc.schedule.group import Axis, as_map, level_pairs, never_goes_back
from polyacc.schedule.halos import halo_suffices
from polyacc.schedule.tree import (
    Chunks,
    Contraction,
    Node,
    Parallel,
    Pivots,
    Recurrences,
    Scan,
    Sequential,
    Serial,
    Steps,
    Threads,
    Wavefront,
    Waves,
    children,
    holders,
    nodes,
)


class InvalidSchedule(AssertionError):
    pass


def validate(region: Region, root: Node) -> None:
    """Every statement must run once, and every source before its sink."""
    leaves = (node for node in nodes(root) if not children(node))
    scheduled = {statement for leaf in leaves for statement in leaf.group.statements}
    divisions = (node for node in nodes(root) if isinstance(node, Steps))
    if scheduled != set(region.statements) or not all(map(_divides_its_instances, divisions)):
        raise InvalidSchedule("a statement is missing or repeated")
    for node in nodes(root):
        if isinstance(node, Sequential) and node.tiles and not halo_suffices(node.group, node.tiles):
            raise InvalidSchedule("a time tile depends on cells beyond its halo")
    if not all(map(_only_feeds_totals, nodes(root))):
        raise InvalidSchedule("lanes share a loop whose iterations depend on one another")
    for dependence in region.dependences:
        renew_budget()
        if not _is_respected(root, dependence, dependence.relation):
            name = dependence.source.storage.name
            raise InvalidSchedule(
                f"the {dependence.kind.value} dependence on {name} is broken: {dependence.relation}"
            )


def _only_feeds_totals(node: Node) -> bool:
    """The model leaves an update as such only where nothing else in its instance touches the element."""
    if not isinstance(node, Parallel) or not isinstance(node.mapping, Threads):
        return True
    return all(
        each.mode is Mode.READ or (each.mode is Mode.UPDATE and each in {*row.totals, *node.band.deferred})
        for row in node.mapping.sparse_rows
        for each in node.group.only({row.statement}).references
    )


def _divides_its_instances(node: Steps) -> bool:
    for statement, whole in node.group.domains.items():
        parts = [child.group.domains[statement] for child in holders(node, statement)]
        if len(parts) != 1 or parts[0] is not whole:
            renew_budget()
            if not (union(parts).is_equal(whole) if parts else whole.is_empty()):
                return False
            if not all(first.is_disjoint(second) for first, second in itertools.combinations(parts, 2)):
                return False
    return True


def _steps_respect(node: Steps, dependence: Dependence, pairs: isl.Map) -> bool:
    sources, sinks = (holders(node, end) for end in dependence.ends)
    for source, sink in itertools.product(sources, sinks):
        if not node.at_once and node.children.index(source) < node.children.index(sink):
            continue
        between = pairs
        if len(sources) > 1 or len(sinks) > 1:
            renew_budget()
            between = between.intersect_domain(source.group.domains[dependence.ends[0]])
            between = between.intersect_range(sink.group.domains[dependence.ends[1]])
        if not (_is_respected(sink, dependence, between) if source is sink else between.is_empty()):
            return False
    return True


def _is_respected(node: Node, dependence: Dependence, pairs: isl.Map) -> bool:
    """`pairs` has the instances that the tree above `node` has not put in order."""
    if pairs.is_empty():
        return True
    match node:
        case Serial():
            return True
        case Steps():
            return _steps_respect(node, dependence, pairs)
        case Sequential(_, axis, child):
            level = _at(pairs.intersect(level_pairs(dependence, axis.coordinate)), dependence, [axis])
            is_in_order = dependence.is_sum or never_goes_back(axis.coordinate, dependence, pairs)
            return is_in_order and _is_respected(child, dependence, level)
        case Parallel(band, Chunks(nest=nest) | Waves(nest=nest)) if not nest_respects(
            nest, dependence, pairs, band.deferred.issuperset([dependence.source, dependence.sink])
        ):
            return False
        case Parallel(band, Waves()) if band.deferred.isdisjoint([dependence.source, dependence.sink]):
            return all(never_goes_back(axis.coordinate, dependence, pairs) for axis in band.axes)
        case Parallel(band, Wavefront() as mapping) if band.deferred.isdisjoint(
            [dependence.source, dependence.sink]
        ):
            return _waves_respect(band.axes, mapping, dependence, pairs)
        case Parallel(_, Recurrences() as mapping) if not _walks_respect(mapping, dependence, pairs):
            return False
        case Parallel(band, Pivots() as mapping):
            return _lines_respect(band.axes, mapping, dependence, pairs)
        case Parallel(band, Scan() as mapping):
            return _scan_respects(band.axes, mapping, dependence, pairs)
        case Parallel(band, mapping):
            ends = (dependence.source, dependence.sink)
            if deferred := [end for end in ends if end in band.deferred]:
                return len(deferred) == 2 and dependence.kind is Kind.REDUCTION
            staged = mapping.core if isinstance(mapping, Contraction) else None
            if any(end.statement is staged and end.mode is Mode.READ for end in ends):
                return False  # operands are read before any point runs
            in_one_point = all(
                pairs.is_subset(level_pairs(dependence, axis.coordinate)) for axis in band.axes
            )
            return in_one_point and all(
                _is_respected(team, dependence, _at(pairs, dependence, band.axes)) for team in children(node)
            )


def _waves_respect(axes: Sequence[Axis], mapping: Wavefront, dependence: Dependence, pairs: isl.Map) -> bool:
    """A sink that is behind on no axis is in a later wave, a later step of its tile, or the same point."""
    in_one_point = pairs
    for axis in axes:
        if not never_goes_back(axis.coordinate, dependence, pairs):
            return False
        in_one_point = in_one_point.intersect(level_pairs(dependence, axis.coordinate))
    summing = {each.statement for each in mapping.sums}
    source, sink = dependence.ends
    for end in (dependence.source, dependence.sink):
        if end.statement in summing and end.mode is not Mode.READ and end not in mapping.sums:
            return False
    if dependence.kind is Kind.REDUCTION or in_one_point.is_empty():
        return True
    # Terms are taken before their point runs, and their sum is applied all at once.
    if sink in summing:
        return dependence.sink in mapping.sums and source not in summing
    if dependence.source not in mapping.sums:
        return True
    more_terms = runs_before(sink, source).intersect_domain(in_one_point.range()).reverse()
    for axis in axes:
        more_terms = more_terms.intersect(level_pairs(dependence, axis.coordinate))
    return more_terms.intersect_domain(source.domain).is_empty()


def _walks_respect(mapping: Recurrences, dependence: Dependence, pairs: isl.Map) -> bool:
    source, sink = (
        next(at for at, each in enumerate(mapping.walks) if end in each.statements) for end in dependence.ends
    )
    columns = mapping.walks[sink].columns
    return source < sink or (source == sink and (not columns or never_goes_back(columns, dependence, pairs)))


def _lines_respect(axes: Sequence[Axis], mapping: Pivots, dependence: Dependence, pairs: isl.Map) -> bool:
    """A point takes its steps in order, and another sees it only through the line that it is said to read."""
    write, other = dependence.source, dependence.sink
    if write.mode is Mode.READ:
        write, other, pairs = other, write, pairs.reverse()
    rows, columns = (axis.coordinate for axis in axes)
    step = mapping.step.coordinate
    points = {"own": [rows, columns], "row": [step, columns], "column": [rows, step]}
    written = as_map(points["own"], write.statement)
    for access in other.accesses:
        line = mapping.lines.get(access.place) if isinstance(access.place, Load) else None
        if line is None or (other.mode is not Mode.READ and line != "own"):
            return False
        meeting = pairs.intersect(write.relation.apply_range(access.relation(other.statement).reverse()))
        if not meeting.is_subset(written.apply_range(as_map(points[line], other.statement).reverse())):
            return False
    return True


def _scan_respects(axes: Sequence[Axis], mapping: Scan, dependence: Dependence, pairs: isl.Map) -> bool:
    """Only the carried value may cross the first axis: in its one place, or to the next iteration."""
    along, *rows = (axis.coordinate for axis in axes)
    if not all(pairs.is_subset(level_pairs(dependence, row)) for row in rows):
        return False
    crossing = pairs.subtract(level_pairs(dependence, along))
    places = {access.place for end in (dependence.source, dependence.sink) for access in end.accesses}
    if crossing.is_empty() or places == {mapping.read} == {mapping.written}:
        return True
    is_forwarded = dependence.kind is Kind.FLOW and places == {mapping.read, mapping.written}
    source, sink = (isl.Map.from_aff(along[end]) for end in dependence.ends)
    distances = crossing.apply_domain(source).apply_range(sink).deltas()
    return is_forwarded and distances.is_subset(distances.fix_val(DIM, 0, number(1)))


def _at(pairs: isl.Map, dependence: Dependence, axes: Iterable[Axis]) -> isl.Map:
    """Gives the axes' parameters their values, which the coordinates further down may name."""
    for axis in axes:
        pairs = pairs.intersect_domain(axis.instances(dependence.source.statement))
    return pairs
