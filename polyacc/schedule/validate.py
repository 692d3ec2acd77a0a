"""Checks a finished schedule against the model, without trusting whatever made it."""

from __future__ import annotations

from collections.abc import Iterable

import islpy as isl

from polyacc.model.accesses import Mode
from polyacc.model.context import renew_budget
from polyacc.model.dependences import Dependence, Kind
from polyacc.model.region import Region
from polyacc.schedule.group import Axis, level_pairs
from polyacc.schedule.tree import Contraction, Node, Parallel, Sequential, Serial, Steps, children, nodes


class InvalidSchedule(AssertionError):
    pass


def validate(region: Region, root: Node) -> None:
    """Every statement must run once, and every source before its sink."""
    leaves = (node for node in nodes(root) if not children(node))
    scheduled = sorted(statement.number for leaf in leaves for statement in leaf.group.statements)
    if scheduled != [statement.number for statement in region.statements]:
        raise InvalidSchedule("a statement is missing or repeated")
    for dependence in region.dependences:
        renew_budget()
        if not _is_respected(root, dependence, dependence.relation):
            name = dependence.source.storage.name
            raise InvalidSchedule(
                f"the {dependence.kind.value} dependence on {name} is broken: {dependence.relation}"
            )


def _is_respected(node: Node, dependence: Dependence, pairs: isl.Map) -> bool:
    """`pairs` has the instances that the tree above `node` has not put in order."""
    if pairs.is_empty():
        return True
    match node:
        case Serial():
            return True
        case Steps():
            source, sink = (
                next(at for at, child in enumerate(node.children) if end in child.group.domains)
                for end in dependence.ends
            )
            return source < sink or (source == sink and _is_respected(node.children[sink], dependence, pairs))
        case Sequential(_, axis, child):
            before, after = (isl.Map.from_aff(axis.coordinate[end]) for end in dependence.ends)
            level = _at(pairs.intersect(level_pairs(dependence, axis.coordinate)), dependence, [axis])
            return pairs.is_subset(before.lex_le_map(after)) and _is_respected(child, dependence, level)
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


def _at(pairs: isl.Map, dependence: Dependence, axes: Iterable[Axis]) -> isl.Map:
    """Gives the axes' parameters their values, which the coordinates further down may name."""
    for axis in axes:
        pairs = pairs.intersect_domain(axis.instances(dependence.source.statement))
    return pairs
