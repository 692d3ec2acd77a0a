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
    Expr,
    For,
    If,
    Op,
    Stmt,
    Var,
    While,
    build,
    walk,
)


def fill_edges(body: Body, moves: Mapping[str, Body]) -> Body:
    return walk.rewrite_statements(
        body, lambda stmt: moves.get(stmt.label, [stmt]) if isinstance(stmt, Block) else [stmt]
    )


def drop_idle_exits(body: Body) -> Body:
    """Removes each exit that stands at the end of its block, and the blocks that nothing leaves."""

    def rule(stmt: Stmt) -> Iterable[Stmt]:
        if not isinstance(stmt, Block):
            return [stmt]
        inner = _without_last_exit(stmt.body, stmt.label)
        return [replace(stmt, body=inner)] if Exit(stmt.label) in walk.statements(inner) else inner

    return walk.rewrite_statements(body, rule)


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


def free_loops_of_tags(body: Body, tags: Set[Var]) -> Body:
    """Keeps tags from tying a loop's iterations together.

    A loop that sets a tag to one constant does so before it starts, if that cannot depend on the data.
    Otherwise, where the constant is the tag's largest, setting it becomes a reduction with `max`.
    """
    assigned: defaultdict[Var, list[Expr]] = defaultdict(list)
    for stmt in walk.statements(body):
        if isinstance(stmt, Assign) and isinstance(stmt.target, Var) and stmt.target in tags:
            assigned[stmt.target].append(stmt.value)
    if not assigned:
        return body
    largest = {
        tag: max(values, key=lambda value: getattr(value, "value", 0))
        for tag, values in assigned.items()
        if all(isinstance(value, Const) for value in values)
    }
    body = walk.rewrite_statements(body, lambda stmt: _hoist(stmt, tags) if isinstance(stmt, For) else [stmt])

    def as_reductions(stmt: Stmt) -> Iterable[Stmt]:
        if not isinstance(stmt, For | While):
            return [stmt]
        constants = _set_to_one_constant(stmt.body, tags)

        def rule(inner: Stmt) -> Iterable[Stmt]:
            match inner:
                case Assign(Var() as tag, value) if tag in constants and largest.get(tag) == value:
                    return [replace(inner, value=build.apply(Op.MAX, tag, value))]
            return [inner]

        return [replace(stmt, body=walk.rewrite_statements(stmt.body, rule))]

    return (
        *(Assign(tag, build.const(0, tag.type)) for tag in largest),
        *walk.rewrite_statements(body, as_reductions),
    )


def _set_to_one_constant(body: Body, tags: Set[Var]) -> dict[Var, Expr]:
    values: defaultdict[Var, set[Expr]] = defaultdict(set)
    for stmt in walk.statements(body):
        if isinstance(stmt, Assign) and isinstance(stmt.target, Var) and stmt.target in tags:
            values[stmt.target].add(stmt.value)
    return {tag: one for tag, (one, *others) in values.items() if not others and isinstance(one, Const)}


def _hoist(loop: For, tags: Set[Var]) -> list[Stmt]:
    steady = _set_to_one_constant(loop.body, tags)
    if not steady or any(isinstance(stmt, Exit) for stmt in walk.statements(loop.body)):
        return [loop]
    movable = steady.keys() - walk.read_by([loop])
    varying = {loop.counter, *walk.written_by(loop.body)}

    def can_move(stmt: Stmt) -> bool:
        match stmt:
            case If(condition, then, ()):
                return not (walk.can_fault(condition) or walk.read_by([If(condition, ())]) & varying) and all(
                    map(can_move, then)
                )
        return isinstance(stmt, Assign) and isinstance(stmt.target, Var) and stmt.target in movable

    moved = tuple(filter(can_move, loop.body))
    if not moved:
        return [loop]
    rest = replace(loop, body=tuple(stmt for stmt in loop.body if not can_move(stmt)))
    runs = build.select(
        build.apply(Op.GT, loop.step, 0),
        build.apply(Op.LT, loop.start, loop.stop),
        build.apply(Op.GT, loop.start, loop.stop),
    )
    return [*moved, rest] if runs == build.TRUE else [If(runs, moved, position=loop.position), rest]
