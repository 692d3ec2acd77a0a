"""isl's scheduler, asked for one thing: the outermost permutable band of a group."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import islpy as isl

from polyacc.model.context import CONTEXT, EVERYTHING, renew_budget
from polyacc.schedule.group import Coordinate, Group

# One band for the whole group or none: the caller decides what to fuse.
CONTEXT.set_schedule_whole_component(1)
CONTEXT.set_schedule_separate_components(0)
CONTEXT.set_schedule_outer_coincidence(0)
CONTEXT.set_schedule_max_coefficient(8)
CONTEXT.set_schedule_max_constant_term(64)

_NodeType: Any = isl.schedule_node_type


@dataclass(frozen=True)
class PermutableBand:
    """Any member, and any sum of members, is a valid outer loop."""

    members: tuple[Coordinate, ...] = ()
    #: The members that no dependence crosses.
    parallel: tuple[Coordinate, ...] = ()


def outer_band(group: Group) -> PermutableBand:
    """Interchanges, shifts and skews as need be. Without members if there is none, or at the budget's end."""
    renew_budget()
    domain = functools.reduce(isl.UnionSet.union, (each.to_union_set() for each in group.domains.values()))
    order = isl.UnionMap.empty(EVERYTHING.get_space())
    for dependence in group.dependences:
        order = order.union(dependence.relation.to_union_map())
    try:
        order = order.coalesce()
        constraints = isl.ScheduleConstraints.on_domain(domain).set_validity(order).set_coincidence(order)
        node = constraints.set_proximity(order).compute_schedule().get_root().child(0)
    except isl.Error:
        return PermutableBand()
    finally:
        renew_budget()
    if node.get_type() != _NodeType.band:
        return PermutableBand()
    members, parallel = [], []
    schedule = node.band_get_partial_schedule()
    for at in range(node.band_n_member()):
        if (member := _coordinate(group, schedule.get_at(at))) is None:
            continue
        members.append(member)
        if node.band_member_get_coincident(at):
            parallel.append(member)
    return PermutableBand(tuple(members), tuple(parallel))


def _coordinate(group: Group, member: isl.UnionPwAff) -> Coordinate | None:
    coordinate = {}
    for function in (member.get_pw_aff_list().get_at(at) for at in range(member.n_pw_aff())):
        pieces = function.get_pieces()
        if len(pieces) == 1:
            coordinate[function.domain().get_tuple_name()] = pieces[0][1]
    if len(coordinate) < len(group.statements):
        return None
    return {statement: coordinate[statement.name] for statement in group.statements}
