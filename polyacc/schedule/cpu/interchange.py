"""Ways to swap a loop with the one in its body. The caller checks them against the dependences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import islpy as isl

from polyacc.ir import Expr, For
from polyacc.model.statements import Statement
from polyacc.schedule.cpu.nest import Loop
from polyacc.schedule.group import on_instances


def interchanges(outer: Loop) -> Iterator[Loop]:
    """Statements beside the inner loop join one of its iterations: the first, or one past the last.

    for j:                              for k:
        before(j)                           before(j) for each j whose loop starts at k
        for k in range(start, stop):  ->    after(j) for each j whose loop stops at k
            inside(j, k)                    inside(j, k) for each j whose loop has k
        after(j)
    """
    loops = [item for item in outer.body if isinstance(item, Loop)]
    if len(loops) != 1 or not (source := _source_loop(inner := loops[0])):
        return
    beside = [item for item in outer.body if isinstance(item, Statement)]
    before = outer.body.index(inner)
    for at_start in dict.fromkeys([before, 0]):
        bounds = {s: _value(source.start if at < at_start else source.stop, s) for at, s in enumerate(beside)}
        joined = {statement: value for statement, value in bounds.items() if value is not None}
        if len(joined) == len(beside):
            parts = [_around(outer, [statement], (statement,)) for statement in beside]
            last = _around(outer, list(inner.coordinate), inner.body)
            yield Loop({**inner.coordinate, **joined}, (*parts, last), inner.steps)


def _source_loop(loop: Loop) -> For | None:
    for statement, step in loop.steps.items():
        return next((each for each in statement.loops if {each.counter} == set(step)), None)
    return None


def _value(bound: Expr, statement: Statement) -> isl.Aff | None:
    value = on_instances(statement, bound)
    pieces = [] if value is None else value.get_pieces()
    return pieces[0][1] if len(pieces) == 1 else None


def _around(loop: Loop, statements: Sequence[Statement], body: tuple[Loop | Statement, ...]) -> Loop:
    coordinate = {statement: loop.coordinate[statement] for statement in statements}
    steps = {statement: step for statement, step in loop.steps.items() if statement in statements}
    return replace(loop, coordinate=coordinate, body=body, steps=steps)
