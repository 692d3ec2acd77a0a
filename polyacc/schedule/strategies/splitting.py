"""Splits a loop whose dependences all start or end at one iteration.

In `for i: x[i] /= x[p]`, only iteration p writes what others read. The iterations before it are parallel,
and so are those after it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import islpy as isl

from polyacc.model.context import project, renew_budget
from polyacc.model.dependences import Dependence, first_difference_at
from polyacc.model.statements import Statement, common_depth
from polyacc.schedule.fusion import Cluster
from polyacc.schedule.group import Group, loop_coordinate
from polyacc.schedule.planner import Planner
from polyacc.schedule.tree import Node, Steps, is_parallel


def split_loop(cluster: Cluster, planner: Planner) -> Node | None:
    """A band of several axes has threads enough, and is spared the launches."""
    band = cluster.band
    if (band and (len(band.axes) > 1 or not band.has_inner_loops)) or not (parts := _parts(cluster.group)):
        return None
    node = _planned(cluster.group, parts, planner)
    return node if is_parallel(node) else None


def _planned(group: Group, parts: Sequence[Group], planner: Planner) -> Node:
    """The loops inside may need a split of their own, even once the outer one is parallel."""
    children = (
        _planned(part, inner, planner) if (inner := _parts(part)) else planner.plan(part, repeated=True)
        for part in parts
    )
    return Steps(group, tuple(children))


def _parts(group: Group) -> list[Group] | None:
    """Before, at and after the one iteration of the outermost loop that carries any dependence."""
    depths = sorted({depth for free in group.free_loops.values() for depth in free})
    for depth in depths:
        if carried := _carried(group, depth):
            statements = [s for s in group.statements if depth in group.free_loops[s]]
            if any(
                s.is_short(depth) or s.counters[depth] != statements[0].counters[depth] for s in statements
            ):
                return None
            splits = (_split(group, depth, at, carried) for at in _candidates(*carried[0], depth))
            return next(filter(None, splits), None)
    return None


def _carried(group: Group, depth: int) -> list[tuple[Dependence, isl.Map]]:
    renew_budget()
    shared = (d for d in group.dependences if common_depth(d.ends) > depth)
    found = ((d, d.relation.intersect(first_difference_at(*d.ends, depth))) for d in shared)
    return [(d, pairs) for d, pairs in found if not pairs.is_empty()]


def _candidates(dependence: Dependence, pairs: isl.Map, depth: int) -> Iterator[isl.PwAff]:
    """The iteration, in terms of parameters, at which all the pairs start, or all end."""
    for ends in (pairs.domain(), pairs.range()):
        values = project(ends, [depth]).affine_hull().to_set()
        if values.is_singleton() and len(pieces := values.dim_min(0).get_pieces()) == 1:
            yield pieces[0][1].to_pw_aff()


def _split(
    group: Group, depth: int, at: isl.PwAff, carried: Sequence[tuple[Dependence, isl.Map]]
) -> list[Group] | None:
    """A statement outside the loop goes with the first part if it comes before the loop, else the last."""
    loop = carried[0][0].ends[0].counters[depth]
    inside = [statement for statement in group.statements if loop in statement.counters]
    counter = loop_coordinate(inside, depth)

    def instances(statement: Statement, side: int) -> isl.Set:
        domain = group.domains[statement]
        if statement not in counter:
            is_here = side == (0 if statement.number < inside[0].number else 2)
            return domain if is_here else domain.subtract(domain)
        compare = (isl.PwAff.lt_set, isl.PwAff.eq_set, isl.PwAff.gt_set)[side]
        return domain.intersect(compare(counter[statement].to_pw_aff(), at.insert_domain(domain.get_space())))

    sides = [{statement: instances(statement, side) for statement in group.statements} for side in range(3)]

    def links(d: Dependence, pairs: isl.Map, source: int, sink: int) -> bool:
        renew_budget()
        return (
            not pairs.intersect_domain(sides[source][d.ends[0]])
            .intersect_range(sides[sink][d.ends[1]])
            .is_empty()
        )

    if any(links(*each, side, side) for each in carried for side in (0, 2)) or any(
        links(d, d.relation, source, sink)
        for d in group.dependences
        for source, sink in ((1, 0), (2, 0), (2, 1))
    ):
        return None
    return [part for part in map(group.restricted, sides) if part.domains]
