"""Collects IR statements, and turns C's jumps into blocks and exits."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

from polyacc.frontend.c import limits
from polyacc.frontend.c.syntax import Unsupported
from polyacc.ir import (
    NOWHERE,
    Allocate,
    Array,
    Assign,
    Block,
    Body,
    Const,
    Exit,
    Expr,
    If,
    Names,
    Place,
    Stmt,
    Var,
    walk,
)
from polyacc.ir.layout import constant_bytes


class Emitter:
    def __init__(self, names: Names) -> None:
        self.names = names
        self.body: list[Stmt] = []
        #: Of the C statement that is being translated.
        self.position = NOWHERE
        #: The arrays whose `Allocate` is out of scope.
        self.expired: set[Array] = set()
        self.loop_depth = 0
        #: Counts the places where paths of control part or meet.
        self.junctions = 0
        self._depth = 0

    def emit(self, *statements: Stmt) -> None:
        self.body += [
            s if s.position is not NOWHERE else replace(s, position=self.position) for s in statements
        ]

    def assign(self, target: Place, value: Expr) -> None:
        self.emit(Assign(target, value))

    def snapshot(self, value: Expr, name: str = "value") -> Expr:
        """The value as it is now, whatever is assigned later."""
        if isinstance(value, Const):
            return value
        variable = self.names.variable(name, value.type)
        self.assign(variable, value)
        return variable

    def branch(self, condition: Expr, then: Iterable[Stmt], otherwise: Iterable[Stmt] = ()) -> None:
        then, otherwise = tuple(then), tuple(otherwise)
        if isinstance(condition, Const):
            self.emit(*(then if condition.value else otherwise))
        elif then or otherwise or walk.can_fault(condition):
            self.emit(If(condition, then, otherwise))

    @contextlib.contextmanager
    def deeper(self) -> Iterator[None]:
        if self._depth >= limits.STATEMENT_DEPTH:
            raise Unsupported(
                f"loops, branches and calls nest more than {limits.STATEMENT_DEPTH} levels deep"
            )
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    @contextlib.contextmanager
    def nested(self) -> Iterator[list[Stmt]]:
        """Collects a body of its own."""
        outer, self.body = self.body, []
        self.junctions += 1
        try:
            with self.deeper():
                yield self.body
        finally:
            self._expire(self.body)
            self.body = outer
            self.junctions += 1

    def land(self, label: str, since: int = 0) -> None:
        """Makes this the place that the exits to `label`, from the statement numbered `since` on, go to."""
        if Exit(label) not in exits(self.body[since:]):
            return
        self.junctions += 1
        tail = _drop_final_exits(tuple(self.body[since:]), label)
        first = next((at for at, stmt in enumerate(tail) if Exit(label) in exits([stmt])), len(tail))
        self.body[since:] = tail[:first]
        hoisted = [s for s in tail[first:] if isinstance(s, Allocate) and constant_bytes(s.array) is not None]
        if inside := tuple(stmt for stmt in tail[first:] if stmt not in hoisted):
            self._expire(inside)
            self.emit(*hoisted, Block(label, inside))

    def _expire(self, body: Iterable[Stmt]) -> None:
        self.expired |= {stmt.array for stmt in body if isinstance(stmt, Allocate)}


def exits(body: Iterable[Stmt]) -> list[Exit]:
    """Those that leave `body`."""
    inside = list(walk.statements(body))
    labels = {stmt.label for stmt in inside if isinstance(stmt, Block)}
    return [stmt for stmt in inside if isinstance(stmt, Exit) and stmt.label not in labels]


def _drop_final_exits(body: Body, label: str) -> Body:
    match body:
        case (*rest, Exit() as last) if last.label == label:
            return _drop_final_exits(tuple(rest), label)
        case (*rest, If() | Block() as last):
            return (*rest, walk.map_bodies(last, lambda inner: _drop_final_exits(inner, label)))
    return body


def assigned_variables(body: Iterable[Stmt]) -> set[Var]:
    return {item for item in walk.written_by(body) if isinstance(item, Var)}
