"""Gives each iteration of a loop its own copy of the scalars that carry nothing between iterations."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from polyacc.ir import Allocate, Array, Assign, Body, For, If, Names, Op, Stmt, Var, build, walk
from polyacc.normalize.counters import ONE, is_steady
from polyacc.normalize.exits import free_exits
from polyacc.normalize.liveness import Live, LiveAtExits, live_before, live_inside


def local_arrays(body: Iterable[Stmt]) -> set[Array]:
    return {stmt.array for stmt in walk.statements(body) if isinstance(stmt, Allocate)}


def distinct_local_arrays(body: Body, names: Names) -> Body:
    """Gives each `Allocate` an array of its own: a front end may repeat one in both arms of a branch."""
    current: dict[Array, Array] = {}

    def rule(stmt: Stmt) -> Iterable[Stmt]:
        if isinstance(stmt, Allocate):
            current[stmt.array] = replace(stmt.array, name=names.fresh(stmt.array.name))
        return [walk.replace_arrays(stmt, current)]

    return walk.rewrite_statements(body, rule)


def privatize(
    body: Body, results: Iterable[Var], exits: LiveAtExits, names: Names
) -> tuple[Body, dict[Var, Var]]:
    """Also returns, for each private scalar, the counter of the loop in whose iterations it lives."""
    owners: dict[Var, Var] = {}

    def visit(stmts: Body, live: Live, exits: LiveAtExits) -> Body:
        result: list[Stmt] = []
        for stmt in reversed(stmts):
            if isinstance(stmt, For):
                stmt = _with_private_scalars(stmt, live, exits, names, owners)
            inside = live_inside(stmt, live, exits)
            result.append(walk.map_bodies(stmt, lambda inner: visit(inner, *inside)))  # noqa: B023 (called at once)
            live = live_before([stmt], live, exits)
        return tuple(reversed(result))

    return visit(body, frozenset(results), exits), owners


def _with_private_scalars(
    loop: For, after: Live, exits: LiveAtExits, names: Names, owners: dict[Var, Var]
) -> For:
    leaves = free_exits(loop.body)
    shared = live_before(loop.body, frozenset(), exits).union(*(exits[label] for label in leaves))
    if leaves or loop.step != ONE or not is_steady(loop, loop.stop):
        shared |= after
    else:
        # What some path leaves unassigned keeps an earlier iteration's value.
        shared |= live_before(loop.body, after, exits)
    written = (item for item in walk.written_by(loop.body) if isinstance(item, Var) and item not in shared)
    private = {item: names.variable(item.name, item.type) for item in sorted(written, key=lambda v: v.name)}
    owners.update(dict.fromkeys(private.values(), loop.counter))
    body = walk.replace_expressions(loop.body, private)
    last_values = tuple(
        Assign(item, own, position=loop.position) for item, own in private.items() if item in after
    )
    if last_values:
        is_last = build.apply(Op.EQ, loop.counter, build.sub(loop.stop, 1))
        body += (If(is_last, last_values, position=loop.position),)
    return replace(loop, body=body)
