"""Which names may still be read where paths meet. Only those need a value that serves every path."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import TypeAlias

Live: TypeAlias = frozenset[str]


def read_in(*nodes: ast.AST) -> Live:
    """The names that the code reads, at any depth."""
    names = set()
    for root in nodes:
        for node in ast.walk(root):
            match node:
                case ast.Name(name, ast.Load()) | ast.AugAssign(ast.Name(name)):
                    names.add(name)
    return frozenset(names)


def assigned_in(*nodes: ast.AST) -> Live:
    """The names that the code binds in its own scope."""
    names, pending = set(), list(nodes)
    while pending:
        match node := pending.pop():
            case ast.Name(name, ast.Store() | ast.Del()) | ast.FunctionDef(name) | ast.ClassDef(name):
                names.add(name)
            case ast.alias(name, alias):
                names.add(alias or name.partition(".")[0])
            case ast.Lambda() | ast.comprehension():
                pass
            case _:
                pending.extend(ast.iter_child_nodes(node))
    return frozenset(names)


def _read_later(body: Sequence[ast.stmt]) -> Live:
    """By the nested functions that may outlast their statement, which an argument of a call does not."""
    nodes = [node for stmt in body for node in ast.walk(stmt)]
    passed = {
        argument
        for call in nodes
        if isinstance(call, ast.Call)
        for argument in (*call.args, *(keyword.value for keyword in call.keywords))
    }
    return read_in(
        *(node for node in nodes if isinstance(node, ast.FunctionDef | ast.Lambda) and node not in passed)
    )


class Liveness:
    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.body = body
        #: What nested functions may read at any time.
        self.in_closures = _read_later(body)
        self.after: dict[ast.stmt, Live] = {}
        #: Where a loop decides whether to go on.
        self.at_head: dict[ast.stmt, Live] = {}
        self._before_block(body, frozenset(), frozenset(), frozenset())

    def _before_block(self, body: Sequence[ast.stmt], live: Live, on_break: Live, on_continue: Live) -> Live:
        for stmt in reversed(body):
            self.after[stmt] = live | self.in_closures
            live = self._before(stmt, live, on_break, on_continue)
        return live

    def _before(self, stmt: ast.stmt, live: Live, on_break: Live, on_continue: Live) -> Live:
        match stmt:
            case ast.If(test, then, otherwise):
                arms = [self._before_block(arm, live, on_break, on_continue) for arm in (then, otherwise)]
                return read_in(test).union(*arms)
            case ast.For(target, iterable):
                return read_in(iterable) | self._loop(stmt, target, live, on_break, on_continue)
            case ast.While(test):
                return self._loop(stmt, test, live, on_break, on_continue)
            case ast.Break():
                return on_break
            case ast.Continue():
                return on_continue
            case ast.Return() | ast.Raise():
                return read_in(stmt)
            case ast.Assign(targets):
                return read_in(stmt) | (live - assigned_in(*targets))
            case ast.AnnAssign(target, _, ast.expr() as value):
                return read_in(target, value) | (live - assigned_in(target))
        live |= read_in(stmt)
        for block in inner_blocks(stmt):
            self._before_block(block, live, on_break, on_continue)
        return live

    def _loop(
        self, loop: ast.For | ast.While, header: ast.expr, live: Live, on_break: Live, on_continue: Live
    ) -> Live:
        head = self._before_block(loop.orelse, live, on_break, on_continue) | read_in(header)
        head |= self.at_head.get(loop, frozenset())
        while True:
            wider = head | (self._before_block(loop.body, head, live, head) - assigned_in(header))
            if wider == head:
                self.at_head[loop] = head | self.in_closures
                return head
            head = wider


def inner_blocks(stmt: ast.stmt) -> list[list[ast.stmt]]:
    """The blocks of a statement that is refused as a whole, but may hold more to report."""
    match stmt:
        case ast.Try(body, handlers, otherwise, final):
            return [body, *(handler.body for handler in handlers), otherwise, final]
        case ast.With(_, body):
            return [body]
        case ast.Match(_, cases):
            return [case.body for case in cases]
    return []
