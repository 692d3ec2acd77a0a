"""Takes out of freshly translated code what only the translation needed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import replace

from polyacc.ir import (
    Assign,
    Block,
    Body,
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

#: Turning exits into `else` nests the rest of a body, which must not go on without end.
_DEEPEST_ELSE = 16


def fill_edges(body: Body, moves: Mapping[str, Body]) -> Body:
    return walk.rewrite_statements(
        body, lambda stmt: moves.get(stmt.label, [stmt]) if isinstance(stmt, Block) else [stmt]
    )


def structure_exits(body: Body) -> Body:
    """Rewrites `if c: exit; rest` as `if not c: rest`, and drops the blocks that nothing leaves then."""

    def rule(stmt: Stmt) -> Iterable[Stmt]:
        if not isinstance(stmt, Block):
            return [stmt]
        inner = _without_last_exits(stmt.body, stmt.label, _DEEPEST_ELSE)
        return [replace(stmt, body=inner)] if Exit(stmt.label) in walk.statements(inner) else inner

    return walk.rewrite_statements(body, rule)


def _always_exits(body: Body, label: str) -> bool:
    match body[-1:]:
        case (If(_, then, otherwise),):
            return _always_exits(then, label) and _always_exits(otherwise, label)
    return body[-1:] == (Exit(label),)


def _without_last_exits(body: Body, label: str, room: int) -> Body:
    """`body` is followed by the end of the block."""
    for number, stmt in enumerate(body):
        if stmt == Exit(label):
            return body[:number]
        if not isinstance(stmt, If):
            continue
        rest = body[number + 1 :]
        leaves = [_always_exits(arm, label) for arm in (stmt.then, stmt.otherwise)]
        if rest in ((), (Exit(label),)) or (room and any(leaves)):
            then, otherwise = (
                _without_last_exits(arm if exits else (*arm, *rest), label, room - bool(rest and room))
                for arm, exits in zip((stmt.then, stmt.otherwise), leaves, strict=True)
            )
            return (*body[:number], replace(stmt, then=then, otherwise=otherwise))
    return body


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
        steady = {
            Assign(tag, value)
            for tag, value in _set_to_one_constant(stmt.body, tags).items()
            if largest.get(tag) == value
        }

        def rule(inner: Stmt) -> Iterable[Stmt]:
            is_steady = isinstance(inner, Assign) and inner.target in largest and inner in steady
            return [
                replace(inner, value=build.apply(Op.MAX, inner.target, inner.value)) if is_steady else inner
            ]  # type: ignore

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
