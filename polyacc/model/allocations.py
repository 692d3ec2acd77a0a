"""Arrays that are allocated in loops: how large they are, and whether every iteration needs its own."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import replace

import islpy as isl

from polyacc.errors import Unmodelled
from polyacc.ir import (
    NOWHERE,
    Allocate,
    Apply,
    Array,
    Assign,
    Body,
    Call,
    Exit,
    Expr,
    For,
    Load,
    Names,
    Stmt,
    Var,
    While,
    build,
    walk,
)
from polyacc.model.context import extremes
from polyacc.model.region import region_scope
from polyacc.model.scope import Scope
from polyacc.model.temporaries import inside
from polyacc.normalize.privatize import local_arrays
from polyacc.normalize.slices import fresh_copy, leading_to, outside_inputs


def with_steady_sizes(body: Body, scope: Scope) -> Body:
    """Gives an array that is allocated in a `for` the largest size that it has in any iteration."""
    names = Names("s")

    def visit(stmts: Body, known: dict[Var, Expr]) -> Iterator[Stmt]:
        for stmt in stmts:
            known = _known_after(stmt, scope, known)
            if isinstance(stmt, For):
                yield from _with_largest(stmt, region_scope((stmt,), scope), known, names)
            else:
                yield walk.map_bodies(stmt, functools.partial(visit, known=known))

    return tuple(visit(body, {})) if local_arrays(body) else body


def _known_after(stmt: Stmt, scope: Scope, known: dict[Var, Expr]) -> dict[Var, Expr]:
    written = walk.written_by([stmt])
    known = {variable: value for variable, value in known.items() if variable not in written}
    if isinstance(stmt, Assign) and isinstance(stmt.target, Var) and scope.knows(stmt.value):
        known[stmt.target] = stmt.value
    return known


def _with_largest(nest: For, around: Scope, known: dict[Var, Expr], names: Names) -> Body:
    largest: dict[Array, Array] = {}
    measures: list[Stmt] = []

    def limit(extent: Expr, allocation: Allocate, scope: Scope, known: dict[Var, Expr]) -> Expr:
        if (found := _largest(build.substitute(extent, known), scope)) is None:
            found = names.variable("largest")
            measures.extend(_measured(nest, allocation, extent, found, names))
        return found

    def visit(stmts: Body, scope: Scope, known: dict[Var, Expr]) -> None:
        for stmt in stmts:
            if isinstance(stmt, Allocate) and not all(map(scope.witness.is_static, stmt.array.shape)):
                shape = [limit(extent, stmt, scope, known) for extent in stmt.array.shape]
                largest[stmt.array] = build.dense_array(stmt.array.name, stmt.array.type, shape)
            known = _known_after(stmt, scope, known)
            for inner in walk.bodies(stmt):
                visit(inner, inside(stmt, scope, True)[0], known)

    if local_arrays([nest]):
        visit((nest,), around, known)
    if not largest:
        return (nest,)
    return (*measures, *walk.rewrite_statements((nest,), lambda stmt: [walk.replace_arrays(stmt, largest)]))


def _largest(extent: Expr, scope: Scope) -> Expr | None:
    if scope.knows(extent) and walk.variables(extent).isdisjoint(scope.counters):
        return build.maximum(extent, 0)
    if (form := scope.form(extent)) is None:
        return None
    values = scope.at_the_call(isl.Set.from_pw_aff(form.value).intersect_params(scope.domain))
    if not values.is_bounded():
        return None
    exists, high = scope.symbols.condition(values.params()), extremes(values.remove_divs())[1]
    return build.select(exists, build.maximum(scope.symbols.value(high), 0), 0)


def _measured(nest: For, allocation: Allocate, extent: Expr, largest: Var, names: Names) -> Body:
    """A pass over the nest that only finds the largest value of an extent that the data decides."""
    note = Assign(largest, build.maximum(largest, extent))
    marked = walk.rewrite_statements((nest,), lambda stmt: [note, stmt] if stmt is allocation else [stmt])
    code = leading_to(marked, lambda stmt: stmt is note)
    is_plain = not any(isinstance(stmt, While | Exit | Allocate) for stmt in walk.statements(code))
    # Arithmetic on floats need not round alike in both passes.
    rounds = any(isinstance(e, Apply | Call) and e.type.is_float for e in walk.expressions(code))
    if rounds or not is_plain or not outside_inputs(code).isdisjoint(walk.written_by([nest])):
        raise Unmodelled(f"the size of the local array at line {allocation.position.line} varies")
    unlisted = walk.rewrite_statements(code, lambda stmt: [replace(stmt, position=NOWHERE)])
    return (Assign(largest, build.const(0)), *fresh_copy(unlisted, names, {}, {largest}))


def outside_time_loops(body: Body) -> Body:
    """The steps of a loop that must run in order share their arrays, as hand-written buffers would be shared.

    The arrays' sizes are steady.
    """

    def rule(loop: Stmt) -> Iterable[Stmt]:
        if not isinstance(loop, For):
            return [loop]
        allocations = [stmt for stmt in loop.body if isinstance(stmt, Allocate)]
        if not allocations or not _passes_an_array_on(loop):
            return [loop]
        return [*allocations, replace(loop, body=tuple(s for s in loop.body if not isinstance(s, Allocate)))]

    return walk.rewrite_statements(body, rule)


def _passes_an_array_on(loop: For) -> bool:
    """Whether each iteration copies from an array first, and later overwrites the same part of it."""
    own = {stmt.array for stmt in walk.statements(loop.body) if isinstance(stmt, Allocate)}
    varying = {loop.counter, *walk.written_by(loop.body)}
    written: set[Var | Array] = set()
    copied: set[Var | Array] = set()
    for stmt in walk.statements(loop.body):
        if isinstance(stmt, Assign) and isinstance(stmt.target, Load):
            if stmt.target.array in own:
                copied |= walk.storages(stmt.value) - written
            elif stmt.target.array in copied and varying.isdisjoint(walk.storages(*stmt.target.indices)):
                return True
            written |= {stmt.target.array} - walk.storages(stmt.value)
    return False
