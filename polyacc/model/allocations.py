"""Arrays that are allocated in loops: how large they are, and whether every iteration needs its own."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import islpy as isl

from polyacc.errors import Unmodelled
from polyacc.ir import Allocate, Array, Assign, Body, Expr, For, Load, Stmt, Var, build, walk
from polyacc.model.context import extremes
from polyacc.model.region import region_scope
from polyacc.model.scope import Scope
from polyacc.model.temporaries import inside


def with_steady_sizes(body: Body, scope: Scope) -> Body:
    """Gives an array that is allocated in a `for` the largest size that it has in any iteration."""
    largest: dict[Array, Array] = {}

    def visit(stmts: Body, scope: Scope, in_loop: bool, known: dict[Var, Expr]) -> None:
        for stmt in stmts:
            if (
                isinstance(stmt, Allocate)
                and in_loop
                and not all(map(scope.witness.is_static, stmt.array.shape))
            ):
                shape = [
                    _largest(build.substitute(extent, known), scope, stmt) for extent in stmt.array.shape
                ]
                largest[stmt.array] = build.dense_array(stmt.array.name, stmt.array.type, shape)
            written = walk.written_by([stmt])
            known = {variable: value for variable, value in known.items() if variable not in written}
            if isinstance(stmt, Assign) and isinstance(stmt.target, Var) and scope.knows(stmt.value):
                known[stmt.target] = stmt.value
            starts_nest = isinstance(stmt, For) and not in_loop
            within = inside(stmt, region_scope((stmt,), scope) if starts_nest else scope, in_loop)[0]
            for inner in walk.bodies(stmt):
                visit(inner, within, in_loop or starts_nest, known)

    if any(isinstance(stmt, Allocate) for stmt in walk.statements(body)):
        visit(body, scope, False, {})
    return (
        walk.rewrite_statements(body, lambda stmt: [walk.replace_arrays(stmt, largest)]) if largest else body
    )


def _largest(extent: Expr, scope: Scope, allocation: Allocate) -> Expr:
    if scope.knows(extent) and walk.variables(extent).isdisjoint(scope.counters):
        return build.maximum(extent, 0)
    form = scope.form(extent)
    if form is not None:
        values = scope.at_the_call(isl.Set.from_pw_aff(form.value).intersect_params(scope.domain))
        if values.is_bounded():
            exists, high = scope.symbols.condition(values.params()), extremes(values.remove_divs())[1]
            return build.select(exists, build.maximum(scope.symbols.value(high), 0), 0)
    raise Unmodelled(f"the size of the local array at line {allocation.position.line} varies")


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
            written.add(stmt.target.array)
    return False
