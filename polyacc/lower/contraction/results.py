"""What becomes of finished sums: the prologue, the update by the whole sum, and the epilogue."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from polyacc.ir import Assign, Body, Expr, For, If, LoadPack, Op, Stmt, Var, build, walk
from polyacc.lower.contraction.engines import Engine
from polyacc.lower.contraction.frame import Frame
from polyacc.lower.launch import ONE
from polyacc.lower.loops import substituted
from polyacc.lower.packs import find_packing
from polyacc.lower.site import Site
from polyacc.normalize.updates import identity
from polyacc.schedule.strategies.contraction.domain import without

_ZERO = build.const(0)


def results(frame: Frame, engine: Engine) -> Stmt:
    """Rolled loops, so that the epilogue is compiled once. Each trip moves the next sums to the front."""
    row, column = frame.names.variable("row"), frame.names.variable("column")
    front = engine.sums[0]
    one = at_index(frame, 1, engine.offset(1, column), finished(frame, front[0]))
    body: Body = (
        For(column, _ZERO, build.const(len(front)), ONE, (*one, *_shifted(front, 1)), keep_rolled=True),
    )
    if packed := _packed_row(frame, engine):
        body = (If(*packed, body),)
    body = (
        *at_index(frame, 0, engine.offset(0, row), body),
        *_shifted(list(itertools.chain(*engine.sums)), len(front)),
    )
    return For(row, _ZERO, build.const(len(engine.sums)), ONE, body, keep_rolled=True)


def at_index(frame: Frame, side: int, offset: Expr, body: Body) -> Body:
    """Runs the body at one of the tile's rows or columns, unless that is past the end."""
    dimension, index = frame.sides[side], build.add(frame.origins[side], offset)
    return (If(dimension.has(index), (*dimension.go_to(index), *body)),)


def finished(frame: Frame, total: Expr) -> Body:
    """One point's code, given its sum."""
    mapping, site = frame.mapping, at_a_point(frame)
    core, update = mapping.core, mapping.update
    result = frame.names.variable("result", update.value.type)
    body: Body = (Assign(result, build.substitute(mapping.sum.result, {mapping.sum.variable: total})),)
    if mapping.redoes_non_finite:
        in_order = site.run({core: frame.band.point.domains[core]}, {core: (replace(update, target=result),)})
        again = (Assign(result, identity(update.op, result.type)), *map(_rolled, in_order))
        body += (If(build.negate(is_finite(result)), again),)
    return point_code(frame, site, (*body, replace(update, value=result)))


def at_a_point(frame: Frame) -> Site:
    return frame.site.within(itertools.chain(*frame.mapping.sides))


def point_code(frame: Frame, site: Site, commit: Body) -> Body:
    """The whole sum takes the place of the core's first instance."""
    core, domains = frame.mapping.core, frame.band.point.domains
    return site.run({**domains, core: domains[core].lexmin()}, {core: commit})


def _packed_row(frame: Frame, engine: Engine) -> tuple[Expr, Body] | None:
    """When a thread's whole row can move in packs, and the code for that, with all its loads first."""
    mapping, columns, group = frame.mapping, frame.sides[1], engine.group
    total, along = mapping.sum, columns.fastest.variable
    site, has_terms = at_a_point(frame), without(frame.instances, *mapping.summed)
    point = point_code(frame, site.knowing(has_terms), (replace(mapping.update, value=total.result),))
    if (packing := find_packing(point, along)) is None:
        return None
    is_ordinary = site.condition(has_terms)
    if mapping.redoes_non_finite:
        is_ordinary = build.all_of([is_ordinary, is_finite(frame.placed(total.result))])
    conditions, body = [], list[Stmt]()
    for number in range(0, len(engine.sums[0]), group):
        index = build.add(frame.origins[1], engine.offset(1, number))
        others = columns.at(index)
        first = others.pop(along)
        each: list[dict[Var, Expr]] = [
            {total.variable: own} for own in engine.sums[0][number : number + group]
        ]
        room = build.sub(build.add(columns.fastest.start, columns.fastest.extent), first)
        wanted = [
            columns.has(index),
            build.apply(Op.GE, room, group),
            packing.is_aligned(first, group),
            *(
                build.substitute(is_ordinary, own | {along: build.add(first, by)})
                for by, own in enumerate(each)
            ),
        ]
        conditions.append(build.substitute(build.all_of(wanted), others))
        body += substituted(packing.code(first, each, frame.names), others)
    return build.all_of(conditions), tuple(sorted(body, key=lambda stmt: not isinstance(stmt, LoadPack)))


def is_finite(value: Expr) -> Expr:
    return build.apply(Op.LT, build.apply(Op.ABS, value), build.const(math.inf, value.type))


def _rolled(stmt: Stmt) -> Stmt:
    stmt = walk.map_bodies(stmt, lambda body: map(_rolled, body))
    return replace(stmt, keep_rolled=True) if isinstance(stmt, For) else stmt


def _shifted(variables: Sequence[Var], by: int) -> Iterator[Stmt]:
    return map(Assign, variables, variables[by:])
