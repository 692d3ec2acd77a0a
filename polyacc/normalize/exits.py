"""Turns each exit that leaves no loop (continue, a helper's return) into plain conditions."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from polyacc.ir import Assign, Block, Body, Exit, If, Names, Op, Stmt, Type, Var, build, walk


def remove_exits(body: Body, names: Names) -> Body:
    def rule(stmt: Stmt) -> Iterable[Stmt]:
        if not isinstance(stmt, Block) or not _leaves_only_ifs(stmt.body, stmt.label):
            return [stmt]
        left = names.variable("left", Type.BOOL)
        return [Assign(left, build.FALSE), *_without_exits(stmt.body, stmt.label, left)]

    return walk.rewrite_statements(body, rule)


def with_exits_after(stmt: Stmt, names: Names) -> tuple[Block, Body]:
    """A block that notes which exit the statement took, and the code that then takes it."""
    label, taken = names.fresh("leaving"), names.variable("exit")
    numbers = {each: number for number, each in enumerate(sorted(free_exits([stmt])), 1)}

    def rule(inner: Stmt) -> Body:
        if isinstance(inner, Exit) and inner.label in numbers:
            return Assign(taken, build.const(numbers[inner.label])), replace(inner, label=label)
        return (inner,)

    block = Block(label, (Assign(taken, build.const(0)), *walk.rewrite_statements((stmt,), rule)))
    return block, tuple(If(build.apply(Op.EQ, taken, n), (Exit(each),)) for each, n in numbers.items())


def free_exits(body: Iterable[Stmt]) -> set[str]:
    """The labels of the blocks around `body` that it may leave."""
    labels = set()
    for stmt in body:
        inner = {label for nested in walk.bodies(stmt) for label in free_exits(nested)}
        if isinstance(stmt, Exit):
            inner.add(stmt.label)
        elif isinstance(stmt, Block):
            inner.discard(stmt.label)
        labels |= inner
    return labels


def _leaves_only_ifs(body: Body, label: str) -> bool:
    return all(
        _leaves_only_ifs(stmt.then + stmt.otherwise, label)
        if isinstance(stmt, If)
        else isinstance(stmt, Exit) or label not in free_exits([stmt])
        for stmt in body
    )


def _always_exits(body: Body) -> bool:
    return any(
        isinstance(stmt, Exit)
        or (isinstance(stmt, If) and _always_exits(stmt.then) and _always_exits(stmt.otherwise))
        for stmt in body
    )


def _without_exits(body: Body, label: str, left: Var) -> Body:
    for at, stmt in enumerate(body):
        if label not in free_exits([stmt]):
            continue
        if not isinstance(stmt, If):
            return (*body[:at], Assign(left, build.TRUE))
        then, otherwise, rest = stmt.then, stmt.otherwise, body[at + 1 :]
        if _always_exits(then):
            otherwise, rest = otherwise + rest, ()
        elif _always_exits(otherwise):
            then, rest = then + rest, ()
        then, otherwise, rest = (_without_exits(part, label, left) for part in (then, otherwise, rest))
        branch = If(stmt.condition, then, otherwise, position=stmt.position)
        return (*body[:at], branch, If(build.negate(left), rest, position=stmt.position))
    return body
