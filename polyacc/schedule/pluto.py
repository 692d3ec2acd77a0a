"""isl's scheduler, asked about the outermost band of a group. It interchanges, shifts and skews."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import islpy as isl

from polyacc.model.context import CONTEXT, EVERYTHING, renew_budget
from polyacc.schedule.group import Coordinate, Group

# One band for the whole group or none: the caller decides what to fuse.
CONTEXT.set_schedule_whole_component(1)
CONTEXT.set_schedule_outer_coincidence(0)
CONTEXT.set_schedule_max_coefficient(8)
CONTEXT.set_schedule_max_constant_term(64)

_NodeType: Any = isl.schedule_node_type


def parallel_coordinates(group: Group) -> list[Coordinate]:
    """Independent coordinates that no dependence crosses.

    That is an equality, which holds on a relation exactly if it holds on its affine hull. The hulls make a
    far smaller problem than the relations do.
    """
    level = _union(dependence.relation.affine_hull().to_map() for dependence in group.dependences)
    members = _outer_band(group, _constraints(group).set_coincidence(level))
    return [member for member, is_parallel in members if is_parallel]


def permutable_coordinates(group: Group) -> list[Coordinate]:
    """Independent coordinates along which no dependence goes back: any sum of them is a valid outer loop."""
    order = _union(dependence.relation for dependence in group.dependences)
    members = _outer_band(group, _constraints(group).set_validity(order).set_proximity(order))
    if len(members) == 1:  # isl ends a band where it can no longer keep the dependences short
        members = max(members, _outer_band(group, _constraints(group).set_validity(order)), key=len)
    return [member for member, _ in members]


def _union(relations: Iterable[isl.Map]) -> isl.UnionMap:
    renew_budget()
    empty = isl.UnionMap.empty(EVERYTHING.get_space())
    return functools.reduce(
        isl.UnionMap.union, (relation.to_union_map() for relation in relations), empty
    ).coalesce()


def _constraints(group: Group) -> isl.ScheduleConstraints:
    domains = (domain.to_union_set() for domain in group.domains.values())
    return isl.ScheduleConstraints.on_domain(functools.reduce(isl.UnionSet.union, domains))


def _outer_band(group: Group, constraints: isl.ScheduleConstraints) -> list[tuple[Coordinate, bool]]:
    """Its members, and whether each is parallel. None of them if isl finds no band within its budget."""
    try:
        node = constraints.compute_schedule().get_root().child(0)
    except isl.Error:
        return []
    finally:
        renew_budget()
    if node.get_type() != _NodeType.band:
        return []
    schedule = node.band_get_partial_schedule()
    members = ((_coordinate(group, schedule.get_at(at)), at) for at in range(node.band_n_member()))
    return [(member, node.band_member_get_coincident(at)) for member, at in members if member is not None]


def _coordinate(group: Group, member: isl.UnionPwAff) -> Coordinate | None:
    functions = member.get_pw_aff_list()
    by_name = {}
    for function in (functions.get_at(at) for at in range(member.n_pw_aff())):
        if len(pieces := function.get_pieces()) == 1:
            by_name[function.domain().get_tuple_name()] = pieces[0][1]
    if len(by_name) < len(group.statements):
        return None
    return {statement: by_name[statement.name] for statement in group.statements}
