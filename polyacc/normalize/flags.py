"""Makes a reduction of a flag that a loop only ever sets to one constant."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from polyacc.ir import (
    NOWHERE,
    Allocate,
    Assign,
    Body,
    Const,
    For,
    If,
    Names,
    Op,
    Place,
    Stmt,
    Type,
    Update,
    Var,
    build,
    walk,
)
from polyacc.normalize.exits import free_exits


def defer_flags(body: Body, names: Names) -> Body:
    """`for ...: if c: found = 1` notes whether any iteration got there, and assigns after the loop.

    No arrays may overlap.
    """

    def visit(stmts: Body) -> Iterator[Stmt]:
        for stmt in stmts:
            flags = _flags(stmt) if isinstance(stmt, For) and not free_exits(stmt.body) else []
            seen = {flag.target: names.variable(walk.storage(flag.target).name, Type.BOOL) for flag in flags}
            yield from (Assign(variable, build.FALSE) for variable in seen.values())
            yield walk.map_bodies(_noting(stmt, seen) if seen else stmt, visit)
            yield from (If(seen[flag.target], (replace(flag, position=NOWHERE),)) for flag in flags)

    return tuple(visit(body))


def _flags(loop: For) -> list[Assign]:
    """One assignment for each scalar, or fixed element, that the loop neither reads nor sets otherwise."""
    writers: dict[object, list[Stmt]] = defaultdict(list)
    for stmt in walk.statements(loop.body):
        for place in walk.targets(stmt):
            writers[walk.storage(place)].append(stmt)
    read = walk.read_by(loop.body) | {s.array for s in walk.statements(loop.body) if isinstance(s, Allocate)}
    return [
        first
        for storage, (first, *others) in writers.items()
        if storage not in read
        and isinstance(first, Assign)
        and all(isinstance(part, Const) for part in (first.value, *walk.operands(first.target)))
        and all(other == first for other in others)
    ]


def _noting(loop: Stmt, seen: Mapping[Place, Var]) -> Stmt:
    def rule(stmt: Stmt) -> Body:
        if isinstance(stmt, Assign) and stmt.target in seen:
            return (Update(seen[stmt.target], Op.OR, build.TRUE, position=stmt.position),)
        return (stmt,)

    return walk.rewrite_statements((loop,), rule)[0]
