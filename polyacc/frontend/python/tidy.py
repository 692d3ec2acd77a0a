"""Takes out of freshly translated code what only the translation needed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import replace

from polyacc.ir import (
    Assign,
    Block,
    Body,
    Check,
    Const,
    Exit,
    For,
    If,
    Op,
    Stmt,
    Var,
    build,
    walk,
)


def fill_edges(body: Body, moves: Mapping[str, Body]) -> Body:
    def rule(stmt: Stmt) -> Iterable[Stmt]:
        if isinstance(stmt, Block) and stmt.label in moves:
            return fill_edges(moves[stmt.label], moves)
        return [stmt]

    return walk.rewrite_statements(body, rule)


def drop_idle_exits(body: Body) -> Body:
    """Removes each exit that stands at the end of its block, and the blocks that nothing leaves."""

    def rule(stmt: Stmt) -> Iterable[Stmt]:
        if isinstance(stmt, For):
            return [_first_iteration(stmt) or stmt]
        if not isinstance(stmt, Block):
            return [stmt]
        inner = _without_last_exit(stmt.body, stmt.label)
        return [replace(stmt, body=inner)] if Exit(stmt.label) in walk.statements(inner) else inner

    return walk.rewrite_statements(body, rule)


def _first_iteration(loop: For) -> Stmt | None:
    """For a loop that always ends in it."""
    if not (loop.body and isinstance(loop.body[-1], Exit) and isinstance(loop.step, Const)):
        return None
    runs = build.apply(Op.LT if loop.step.value > 0 else Op.GT, loop.start, loop.stop)
    return If(
        runs, (Assign(loop.counter, loop.start, position=loop.position), *loop.body), position=loop.position
    )


def _without_last_exit(body: Body, label: str) -> Body:
    if body and isinstance(body[-1], If):
        return (*body[:-1], walk.map_bodies(body[-1], lambda arm: _without_last_exit(arm, label)))
    return body[:-1] if body[-1:] == (Exit(label),) else body


def flatten_ifs(body: Body, selectors: Set[Var]) -> Body:
    """An `if` that only raises becomes a check, and one that only sets a selector an expression."""

    def rule(stmt: Stmt) -> Iterable[Stmt]:
        match stmt:
            case If(condition, (Check(Const(False)) as check,), otherwise):
                return [replace(check, condition=build.negate(condition)), *otherwise]
            case If(condition, (Assign(Var() as one, then),), (Assign(other, otherwise),)):
                if one == other and one in selectors:
                    return [Assign(one, build.select(condition, then, otherwise), position=stmt.position)]
        return [stmt]

    return walk.rewrite_statements(body, rule)


def drop_unread(body: Body, results: Iterable[Var]) -> Body:
    """Removes assignments to variables that reach no array, result, condition or error."""
    sources: defaultdict[Var, set[Var]] = defaultdict(set)
    pending = set(results)
    for stmt in walk.statements(body):
        read = walk.variables(*walk.inputs(stmt))
        if isinstance(stmt, Assign) and isinstance(stmt.target, Var) and not walk.can_fault(stmt.value):
            sources[stmt.target] |= read
        else:
            pending |= read
    needed: set[Var] = set()
    while pending:
        needed |= pending
        pending = set().union(*(sources[variable] for variable in pending)) - needed

    def rule(stmt: Stmt) -> Iterable[Stmt]:
        match stmt:
            case Assign(Var() as target, value) if target not in needed and not walk.can_fault(value):
                return []
            case If(condition, (), ()) if not walk.can_fault(condition):
                return []
            case If(condition, (), (_, *_) as otherwise):
                return [replace(stmt, condition=build.negate(condition), then=otherwise, otherwise=())]
        return [stmt]

    return walk.rewrite_statements(body, rule)
