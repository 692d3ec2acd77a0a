"""Makes a `for` of a `while` that counts: `while i < n and x[i] < limit: i += 1`."""

from __future__ import annotations

from polyacc.ir import (
    INDEX,
    Apply,
    Array,
    Assign,
    Block,
    Body,
    Const,
    Exit,
    Expr,
    For,
    If,
    Names,
    Op,
    Stmt,
    Var,
    While,
    build,
    walk,
)
from polyacc.normalize.witness import ROUTINE, Witness

#: For each test of a counter on its left: the direction in which it counts, and whether it reaches the limit.
_TESTS = {Op.LT: (1, False), Op.LE: (1, True), Op.GT: (-1, False), Op.GE: (-1, True)}


def count_whiles(body: Body, witness: Witness, names: Names) -> Body:
    def rule(stmt: Stmt) -> Body:
        return (isinstance(stmt, While) and _counted(stmt, witness, names)) or (stmt,)

    return walk.rewrite_statements(body, rule)


def _counted(loop: While, witness: Witness, names: Names) -> Body | None:
    test, *others = build.conjuncts(loop.condition)
    # With a second test around other loops, it waits for them to converge, and the count is only a cap.
    if not isinstance(test, Apply) or test.op not in _TESTS or (others and walk.has_loop(loop.body)):
        return None
    direction, is_inclusive = _TESTS[test.op]
    for (variable, limit), sign in ((test.operands, direction), (test.operands[::-1], -direction)):
        if not isinstance(variable, Var) or (step := _step(variable, loop.body)) * sign <= 0:
            continue
        if not _stays(limit, loop.body) or (is_inclusive and not _can_be_passed(limit, witness)):
            continue
        start, counter = names.variable(variable.name), names.variable(variable.name)
        label, at = names.fresh("while"), loop.position
        leave = If(build.negate(build.all_of(others)), (Exit(label, position=at),), position=at)
        body = (Assign(variable, counter, position=at), *[leave] * bool(others), *loop.body)
        stop = build.add(limit, sign * is_inclusive)
        counted = For(counter, start, stop, build.const(step), body, position=at)
        return Assign(start, variable), Block(label, (counted,), position=at) if others else counted
    return None


def _step(variable: Var, body: Body) -> int:
    """What every whole iteration adds, or 0 if they differ."""
    match walk.writers(body, variable):
        case [Assign(_, Apply(Op.ADD | Op.SUB as op, (old, Const(step)))) as only] if old == variable:
            if variable.type is INDEX and only in body:
                return int(step if op is Op.ADD else -step)
    return 0


def _stays(limit: Expr, body: Body) -> bool:
    """Arrays may still overlap here."""
    read, written = walk.storages(limit), walk.written_by(body)
    uses_memory = (any(isinstance(item, Array) for item in items) for items in (read, written))
    return read.isdisjoint(written) and not all(uses_memory)


def _can_be_passed(limit: Expr, witness: Witness) -> bool:
    has_room = build.between(limit, INDEX.min + 1, INDEX.max - 1)
    return witness.is_static(limit) and witness.assume(has_room, ROUTINE)
