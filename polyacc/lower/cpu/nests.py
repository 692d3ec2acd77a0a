"""A thread's nest as loops: isl generates them, then lanes move inward and vector loops get their totals."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import islpy as isl

from polyacc.ir import Body, For, Stmt, Update, Var, walk
from polyacc.lower.cpu.interior import split_at_edges, with_interior
from polyacc.lower.cpu.lanes import side_by_side
from polyacc.lower.cpu.marks import MarkedFor, marked_for, marked_update, unmarked
from polyacc.lower.cpu.vectors import vectorised
from polyacc.lower.loops import Order
from polyacc.lower.site import Site
from polyacc.model.context import number
from polyacc.model.statements import Statement
from polyacc.schedule.cpu.nest import Loop, Nest, innermost, loops_around, loops_in, place_of
from polyacc.schedule.tree import Parallel


def run_nest(node: Parallel, nest: Nest, domains: Mapping[Statement, isl.Set], site: Site) -> Body:
    around = {statement: loops_around(nest, statement) for statement in domains}
    width = 2 * max(map(len, around.values())) + 1

    def prepare(statement: Statement, body: Body) -> Body:
        loop = innermost(nest, statement)
        return with_interior(statement, body, loop.steps[statement]) if loop and loop.is_vector else body

    def mark(stmt: For, statement: Statement, dimension: int) -> For:
        return marked_for(stmt, around[statement][dimension // 2]) if dimension % 2 else stmt

    def jam(stmt: Stmt) -> Body:
        if isinstance(stmt, MarkedFor) and stmt.loop.lanes > 1:
            return side_by_side(stmt, _private_variables(stmt.loop, site), site.names)
        return (stmt,)

    def split(stmt: Stmt) -> Body:
        return (
            split_at_edges(stmt, site.names)
            if isinstance(stmt, MarkedFor) and stmt.loop.is_vector
            else (stmt,)
        )

    def vectorise(stmt: Stmt) -> Body:
        return (
            vectorised(stmt, site.names) if isinstance(stmt, MarkedFor) and stmt.loop.is_vector else (stmt,)
        )

    times = {statement: _time(nest, statement, width) for statement in domains}
    body = _with_marked_sums(node, nest, site).run(domains, order=Order(times, prepare, mark))
    return unmarked(functools.reduce(walk.rewrite_statements, (jam, split, vectorise), body))


def _with_marked_sums(node: Parallel, nest: Nest, site: Site) -> Site:
    """The band's totals are in variables already."""
    marked = {}
    for reference in {each for loop in loops_in(nest) for each in loop.sums} - set(node.band.totals):
        for update in (access.update for access in reference.accesses if access.update):
            stmt = site.deferred.get(id(update), update)
            assert isinstance(stmt, Update)
            marked[id(update)] = marked_update(stmt, reference)
    return site.deferring(marked)


def _time(nest: Nest, statement: Statement, width: int) -> isl.Map:
    """Each loop's coordinate follows its place among its siblings."""
    zero = isl.Aff.zero_on_domain(isl.LocalSpace.from_space(statement.domain.get_space()))
    time = []
    for loop in loops_around(nest, statement):
        time += [zero.add_constant_val(number(place_of(nest, statement))), loop.coordinate[statement]]
        nest = loop.body
    time += [zero.add_constant_val(number(place_of(nest, statement))), *[zero] * (width - len(time) - 1)]
    return functools.reduce(isl.Map.flat_range_product, map(isl.Map.from_aff, time))


def _private_variables(loop: Loop, site: Site) -> set[Var]:
    code = (stmt for statement in loop.coordinate for stmt in walk.statements(statement.body))
    places = (place for stmt in code for place in walk.targets(stmt) if walk.storage(place) in loop.private)
    return {home for place in places if isinstance(home := site.homes.place(place), Var)}
