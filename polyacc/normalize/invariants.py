"""Works out a float that no iteration changes, such as `dt / dx**2`, before a loop around nests.

Left inside, it would be a statement of each step, and hide that the loop is a stencil.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from polyacc.ir import Array, Assign, Body, Const, For, If, Op, Stmt, Var, build, walk
from polyacc.normalize.counters import ONE
from polyacc.normalize.exits import free_exits
from polyacc.normalize.witness import Witness


def hoist_invariants(body: Body, witness: Witness) -> Body:
    def rule(loop: Stmt) -> Iterable[Stmt]:
        if not (isinstance(loop, For) and loop.step == ONE and walk.has_loop(loop.body)):
            return [loop]
        runs = build.apply(Op.LT, loop.start, loop.stop)
        moved = _invariants(loop) if witness.is_static(runs) else []
        if not moved:
            return [loop]
        rest = replace(loop, body=tuple(stmt for stmt in loop.body if stmt not in moved))
        return [If(runs, tuple(moved), position=loop.position), rest]

    return walk.rewrite_statements(body, rule)


def _invariants(loop: For) -> list[Stmt]:
    """Among the statements that every iteration gets to."""
    writes = Counter(
        walk.storage(place) for stmt in walk.statements(loop.body) for place in walk.targets(stmt)
    )
    varying = {loop.counter, *writes}
    read_so_far: set[Var | Array] = set()
    moved: list[Stmt] = []
    for stmt in itertools.takewhile(lambda stmt: not free_exits([stmt]), loop.body):
        written = walk.written_by([stmt])
        is_new = written.isdisjoint(read_so_far) and all(writes[item] == 1 for item in written)
        if is_new and _is_steady(stmt, varying):
            moved.append(stmt)
            varying -= written
        read_so_far |= walk.read_by([stmt])
    return moved


def _is_steady(stmt: Stmt, varying: set[Var | Array]) -> bool:
    match stmt:
        case Assign(Var(type=type), value) if type.is_float and not isinstance(value, Const | Var):
            return all(isinstance(item, Var) and item not in varying for item in walk.storages(value))
        case If(condition, (_, *_) as then, ()) if varying.isdisjoint(walk.storages(condition)):
            # What came out of an inner loop.
            return all(_is_steady(step, varying - walk.written_by(then[:at])) for at, step in enumerate(then))
    return False
