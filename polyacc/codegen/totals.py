"""The totals of an independent loop, put in the form in which LLVM vectorises them."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

from polyacc import ir
from polyacc.ir import Op, Type, build, walk

_UNSEEN = {Op.MIN: math.inf, Op.MAX: -math.inf}


def float_totals(loop: ir.For) -> dict[ir.Var, Op]:
    """The float variables that the loop only updates, and always by the same associative operation."""
    statements = list(walk.statements(loop.body))
    uses = Counter(expr for expr in walk.expressions(loop.body) if isinstance(expr, ir.Var))
    totals = {}
    for variable in dict.fromkeys(place for stmt in statements for place in walk.targets(stmt)):
        if not isinstance(variable, ir.Var) or variable.type not in (Type.F32, Type.F64):
            continue
        writes = [stmt for stmt in statements if variable in walk.targets(stmt)]
        ops = {_regroupable_op(stmt) for stmt in writes}
        if len(ops) == 1 and (op := ops.pop()) and uses[variable] == len(writes):
            totals[variable] = op
    return totals


def _regroupable_op(stmt: ir.Stmt) -> Op | None:
    if not isinstance(stmt, ir.Update) or stmt.value.type is not stmt.target.type:
        return None
    if stmt.op in _UNSEEN:
        return stmt.op if not stmt.flipped or _nan_check(stmt.value) else None
    return stmt.op if stmt.op in (Op.ADD, Op.MUL) else None


def _nan_check(value: ir.Expr) -> ir.Checked | None:
    if isinstance(value, ir.Checked) and value.condition == build.negate(build.apply(Op.IS_NAN, value.value)):
        return value
    return None


def apart_from_nan(loop: ir.For, total: ir.Var, op: Op) -> tuple[ir.Body, ir.For, ir.Body, ir.Var]:
    """For a minimum or maximum: what goes before the loop, the loop, what follows, and the new total.

    LLVM regroups only one that never meets a NaN, and vectorises no loop that a check can leave.
    """
    part, is_clean = ir.Var(f"{total.name}#part", total.type), ir.Var(f"{total.name}#clean", Type.BOOL)
    unseen = build.const(_UNSEEN[op], total.type)
    faults: list[ir.Fault] = []

    def rule(stmt: ir.Stmt) -> list[ir.Stmt]:
        if not isinstance(stmt, ir.Update) or stmt.target != total:
            return [stmt]
        value, noted = stmt.value, []
        if check := _nan_check(value):
            faults.append(check.fault)
            value, noted = check.value, [ir.Update(is_clean, Op.AND, check.condition)]
        return [*noted, ir.Update(part, op, build.apply(op, unseen, value), position=stmt.position)]

    changed = replace(loop, body=walk.rewrite_statements(loop.body, rule))
    holds = build.all_of([is_clean, build.negate(build.apply(Op.IS_NAN, total))])
    after: ir.Body = (*(ir.Check(holds, fault) for fault in faults[:1]), ir.Update(total, op, part))
    return (ir.Assign(part, unseen), ir.Assign(is_clean, build.TRUE)), changed, after, part
