"""The part of an iteration that leads up to some of its statements, to be run again elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

from polyacc.ir import Allocate, Array, Block, Body, Exit, Expr, For, Names, Stmt, Var, build, walk
from polyacc.normalize.exits import free_exits
from polyacc.normalize.liveness import live_before
from polyacc.normalize.privatize import distinct_local_arrays, local_arrays


def leading_to(body: Body, is_wanted: Callable[[Stmt], bool]) -> Body:
    """The wanted statements, the control around them, and what sets their scalars and local arrays."""
    local = local_arrays(body)
    needed: set[Var | Array] = set()

    def kept(stmts: Body) -> Iterator[Stmt]:
        for stmt in stmts:
            if is_wanted(stmt) or isinstance(stmt, Exit):
                yield stmt
            elif isinstance(stmt, Allocate):
                yield from [stmt] * (stmt.array in needed)
            elif not walk.bodies(stmt):
                yield from [stmt] * (not needed.isdisjoint(walk.written_by([stmt])))
            elif _matters(inner := walk.map_bodies(stmt, kept)):
                yield inner

    while True:
        result = tuple(kept(body))
        reads = {item for item in walk.read_by(result) if isinstance(item, Var) or item in local}
        if reads <= needed:
            return result
        needed |= reads


def _matters(control: Stmt) -> bool:
    if isinstance(control, Block):
        return bool(walk.written_by([control]) or free_exits([control]))
    return any(walk.bodies(control))


def outside_inputs(code: Body) -> set[Var | Array]:
    """The scalars and arrays whose values it may take from the code before it."""
    arrays = {item for item in walk.read_by(code) if isinstance(item, Array)}
    return (arrays - local_arrays(code)) | live_before(code, frozenset(), {})


def fresh_copy(code: Body, names: Names, values: Mapping[Var, Expr], shared: Collection[Var | Array]) -> Body:
    """With counters, local arrays and scalars of its own, other than the `shared` ones."""
    counters = [stmt.counter for stmt in walk.statements(code) if isinstance(stmt, For)]
    own = sorted(
        (item for item in walk.written_by(code) if isinstance(item, Var) and item not in shared),
        key=lambda variable: variable.name,
    )
    renamed = {variable: names.variable(variable.name, variable.type) for variable in (*counters, *own)}
    new: dict[Var, Expr] = {**values, **renamed}

    def rule(stmt: Stmt) -> Body:
        stmt = walk.map_expressions(stmt, lambda expr: build.substitute(expr, new))
        return (replace(stmt, counter=renamed[stmt.counter]) if isinstance(stmt, For) else stmt,)

    return distinct_local_arrays(walk.rewrite_statements(code, rule), names)
