"""Keeps tags, which tell a variable's kind or whether it is bound, from making loops serial."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from dataclasses import replace

from polyacc.ir import (
    Apply,
    Assign,
    Body,
    Const,
    Exit,
    Expr,
    For,
    If,
    Names,
    Op,
    Select,
    Stmt,
    Var,
    While,
    build,
    source_name,
    walk,
)
from polyacc.ir.operations import COMPARISONS


def free_loops_of_tags(body: Body, tags: Set[Var], names: Names) -> Body:
    """A loop that sets a tag to one constant does so before it starts, if that cannot depend on the data.

    Otherwise, where the constant is the tag's largest, setting it becomes a reduction with `max`.
    """
    body = walk.rewrite_statements(body, lambda stmt: _apart_from_extremes(stmt, tags, names))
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


def _apart_from_extremes(loop: Stmt, tags: Set[Var], names: Names) -> list[Stmt]:
    """A running maximum changes its kind when an element first beats it, and so beats its start value.

    if x > m: m = x; tag = k        becomes        if x > start: tag = k
                                                   if x > m: m = x
    """
    if not isinstance(loop, For | While) or tags.isdisjoint(walk.written_by(loop.body)):
        return [loop]
    assignments = [stmt for stmt in walk.statements(loop.body) if isinstance(stmt, Assign)]
    written = Counter(stmt.target for stmt in assignments if isinstance(stmt.target, Var))
    owners = {tag: source_name(tag.name).removesuffix(".kind") for tag in tags}
    starts: dict[Var, Var] = {}

    def from_start(test: Expr, tag: Expr, steps: Body) -> Expr | None:
        """The comparison with the start value, if `steps` hold the loop's only assignment to the extreme."""
        if not (isinstance(tag, Var) and isinstance(test, Apply) and test.op in COMPARISONS):
            return None
        if written[tag] != 1 or tag in walk.read_by([If(test, steps)]):
            return None
        for extreme, other in (test.operands, test.operands[::-1]):
            if not (isinstance(extreme, Var) and owners.get(tag) == source_name(extreme.name)):
                continue
            if written[extreme] == 1 and extreme in walk.written_by(steps) - walk.variables(other):
                starts[extreme] = names.variable(extreme.name, extreme.type)
                return build.substitute(test, {extreme: starts[extreme]})
        return None

    def rewritten(body: Body) -> Iterable[Stmt]:
        for stmt, following in zip(body, (*body[1:], None), strict=False):
            match stmt, following:
                case If(test, (*_, Assign(tag, Const()) as note) as then, ()), _:
                    is_straight = all(isinstance(step, Assign) for step in then)
                    if is_straight and (beats := from_start(test, tag, then[:-1])):
                        yield If(beats, (note,), position=stmt.position)
                        stmt = If(test, then[:-1], position=stmt.position)
                case Assign(tag, Select(test, a, b)), Assign(_, Apply(Op.MIN | Op.MAX, pair)) as step:
                    kind = b if a == tag else a
                    is_step = tag in (a, b) and isinstance(kind, Const) and {*walk.operands(test)} == {*pair}
                    if is_step and (beats := from_start(test, tag, (step,))):
                        note = Assign(tag, kind, position=stmt.position)
                        stmt = If(build.negate(beats) if a == tag else beats, (note,), position=stmt.position)
            yield walk.map_bodies(stmt, rewritten)

    changed = walk.map_bodies(loop, rewritten)
    return [*(Assign(start, extreme, position=loop.position) for extreme, start in starts.items()), changed]
