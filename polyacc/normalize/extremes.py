"""Separates `if x < low: low = x; elif x > high: high = x` into a minimum and a maximum.

Where the two start alike, `low` never exceeds `high`. No value then passes both tests, so `elif` may be `if`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from polyacc.ir import Apply, Assign, Body, Expr, For, If, Op, Stmt, Var, walk


def separate_extremes(body: Body) -> Body:
    def visit(stmts: Body) -> Iterator[Stmt]:
        for at, stmt in enumerate(stmts):
            yield walk.map_bodies(_separated(stmt, stmts[:at]) if isinstance(stmt, For) else stmt, visit)

    return tuple(visit(body))


def _separated(loop: For, before: Body) -> Stmt:
    def rule(stmt: Stmt) -> Body:
        match stmt:
            case If(_, _, (If(_, _, ()) as second,)) if (a := _record(stmt)) and (b := _record(second)):
                (one, key, is_least), (other, other_key, other_is_least) = a, b
                if (
                    (key, is_least) == (other_key, not other_is_least)
                    and all(len(walk.writers([loop], each)) == 1 for each in (one, other))
                    and _start_alike(one, other, before)
                ):
                    return replace(stmt, otherwise=()), second
        return (stmt,)

    return replace(loop, body=walk.rewrite_statements(loop.body, rule))


def _record(branch: If) -> tuple[Var, Expr, bool] | None:
    """The variable in which a branch keeps the best key, that key, and whether the best is the least."""
    if not isinstance(test := branch.condition, Apply) or test.op not in (Op.LT, Op.GT):
        return None
    for (key, best), lower in ((test.operands, Op.LT), (test.operands[::-1], Op.GT)):
        key_stays = walk.written_by(branch.then).isdisjoint(walk.storages(key))
        if isinstance(best, Var) and Assign(best, key) in branch.then and key_stays:
            return best, key, test.op is lower
    return None


def _start_alike(one: Var, other: Var, before: Body) -> bool:
    changed: set[object] = set()
    last: Assign | None = None
    for stmt in reversed(before):
        written = walk.written_by([stmt])
        if written.isdisjoint((one, other)):
            changed |= written if last else set()
        elif not isinstance(stmt, Assign) or (last and stmt.target == last.target):
            return False
        elif last is None:
            last = stmt
        else:
            is_same = stmt.value == last.value and (changed | written).isdisjoint(walk.storages(stmt.value))
            return is_same or last.value == stmt.target
    return False
