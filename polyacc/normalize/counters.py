"""Gives loops a step of 1, and closed forms to the variables that advance with them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from dataclasses import replace

from polyacc.ir import Apply, Assign, Body, Expr, For, Names, Op, Stmt, Var, build, walk
from polyacc.ir.evaluate import can_evaluate
from polyacc.normalize.exits import free_exits
from polyacc.normalize.witness import ROUTINE, Witness

#: Within these, working out a loop's trip count cannot overflow.
_LARGEST_STEP = 1 << 24
_LARGEST_BOUND = 1 << 61

ONE = build.const(1)


def is_steady(loop: For, *exprs: Expr) -> bool:
    """Whether these integer expressions have one value before, in and after the loop."""
    changing = walk.written_by(loop.body) | {loop.counter}
    return all(can_evaluate(expr) and changing.isdisjoint(walk.variables(expr)) for expr in exprs)


def over_box(counters: Sequence[Var], box: Sequence[tuple[Expr, Expr]], body: Body) -> Body:
    """Nested loops, each with its start and stop."""
    for counter, (start, stop) in reversed(list(zip(counters, box, strict=True))):
        body = (For(counter, start, stop, ONE, body),)
    return body


def unit_steps(body: Body, witness: Witness, names: Names) -> tuple[Body, dict[Var, Expr]]:
    """Gives each loop a counter of its own. Also returns the source's counter for each new one."""
    source_values: dict[Var, Expr] = {}

    def visit(stmts: Body, renamed: dict[Var, Expr]) -> Iterable[Stmt]:
        for stmt in stmts:
            stmt = walk.map_expressions(stmt, lambda expr: build.substitute(expr, renamed))
            inner = renamed
            if isinstance(stmt, For):
                counter = names.variable(stmt.counter.name)
                trips = _trip_count(stmt, witness, source_values.keys())
                value = counter if trips is None else build.add(stmt.start, build.mul(counter, stmt.step))
                source_values[counter] = value
                inner = renamed | {stmt.counter: value}
                stmt = replace(stmt, counter=counter)
                if trips is not None:
                    stmt = replace(stmt, start=build.const(0), stop=trips, step=ONE)
            yield walk.map_bodies(stmt, lambda nested: visit(nested, inner))  # noqa: B023 (called at once)

    return tuple(visit(body, {})), source_values


def _trip_count(loop: For, witness: Witness, counters: Set[Var]) -> Expr | None:
    """None where the step is 1 already, or cannot be made so."""
    if loop.step == ONE or not witness.is_static(loop.step) or not is_steady(loop, loop.start, loop.stop):
        return None
    if free_exits(loop.body) and not all(map(witness.is_static, (loop.start, loop.stop))):
        return None  # its end may be too far off to count to
    for bound in filter(witness.is_static, (loop.start, loop.stop)):
        if not witness.assume(build.between(bound, -_LARGEST_BOUND, _LARGEST_BOUND), ROUTINE):
            return None
    forwards = (loop.start, loop.stop, loop.step, "up")
    backwards = (loop.stop, loop.start, build.apply(Op.NEG, loop.step), "down")
    for low, high, stride, direction in (forwards, backwards):
        reason = f"the loop at line {loop.position.line} counts {direction}"
        if witness.assume(build.between(stride, 1, _LARGEST_STEP), reason):
            if not walk.variables(low, high) - witness.inputs <= counters:
                high = build.maximum(high, low)  # an empty range between sentinels must not wrap
            span = build.add(build.sub(high, low), build.sub(stride, 1))
            return build.apply(Op.FLOOR_DIV, span, stride)
    return None


def close_inductions(body: Body, names: Names) -> Body:
    """`for i in range(n): ...; k += 2` gets `k + 2 * i` for `k`, and `k += 2 * n` after it."""

    def rule(stmt: Stmt) -> Iterable[Stmt]:
        if not isinstance(stmt, For) or stmt.step != ONE or free_exits(stmt.body):
            return [stmt]
        increments = _increments(stmt)
        if not increments or not is_steady(stmt, stmt.start, stmt.stop):
            return [stmt]
        inside = {variable: names.variable(variable.name, variable.type) for variable in increments}
        done = build.sub(stmt.counter, stmt.start)
        trips = build.sub(build.apply(Op.MAX, stmt.stop, stmt.start), stmt.start)

        def after(count: Expr, variable: Var) -> Expr:
            return build.add(variable, build.mul(build.cast(count, variable.type), increments[variable]))

        renamed = walk.replace_expressions(stmt.body, inside)
        starts = [Assign(inside[v], after(done, v), position=stmt.position) for v in increments]
        ends = [Assign(v, after(trips, v), position=stmt.position) for v in increments]
        return [replace(stmt, body=(*starts, *renamed)), *ends]

    return walk.rewrite_statements(body, rule)


def _increments(loop: For) -> dict[Var, Expr]:
    """The integers that every iteration advances by one steady amount."""
    amounts: dict[Var, list[Expr]] = {}
    others: list[Stmt] = []
    for stmt in loop.body:
        match stmt:
            case Assign(Var() as variable, Apply(Op.ADD | Op.SUB as op, (left, amount))) if (
                left == variable and variable.type.is_integer and is_steady(loop, amount)
            ):
                amounts.setdefault(variable, []).append(
                    amount if op is Op.ADD else build.apply(Op.NEG, amount)
                )
            case _:
                others.append(stmt)
    overwritten = walk.written_by(others)
    return {variable: build.add(*terms) for variable, terms in amounts.items() if variable not in overwritten}
