"""Remainders that wrap at most once, such as `(i + 1) % n`, as a comparison and a subtraction.

The model leaves a read at such a subscript unknown, because the cases of several would multiply isl's work.
So reads are rewritten only once the schedule is fixed.
"""

from __future__ import annotations

from polyacc.ir import INDEX, Apply, Const, Expr, Op, build, walk
from polyacc.model.ranges import within
from polyacc.model.scope import Scope


def without_division(expr: Expr, scope: Scope) -> Expr:
    """Where an offset comes from the data, the division is kept for the values that need it."""

    def rule(node: Expr) -> Expr:
        if (
            not isinstance(node, Apply)
            or node.op not in (Op.FLOOR_MOD, Op.TRUNC_MOD)
            or node.type is not INDEX
        ):
            return node
        value, period = node.operands
        if isinstance(period, Const) or not _is_shifted_counter(value, scope) or not scope.form(period):
            return node
        low = build.apply(Op.NEG, period) if node.op is Op.FLOOR_MOD else build.const(0)
        high, cheap = build.sub(build.mul(period, 2), 1), _wrapped_once(node, scope)
        if scope.form(value) and within(scope, value, low, high, "a periodic subscript wraps at most once"):
            return cheap
        return node if scope.knows(value) else build.select(build.between(value, low, high), cheap, node)

    return walk.rewrite(expr, rule)


def _is_shifted_counter(value: Expr, scope: Scope) -> bool:
    if isinstance(value, Apply) and value.op in (Op.ADD, Op.SUB):
        return any(_is_shifted_counter(each, scope) for each in value.operands)
    return value in scope.counters


def _wrapped_once(remainder: Apply, scope: Scope) -> Expr:
    value, period = remainder.operands
    cases = [(build.apply(Op.GE, value, period), build.sub(value, period))]
    if remainder.op is Op.FLOOR_MOD:
        cases.append((build.apply(Op.LT, value, 0), build.add(value, period)))
    result = value
    for condition, wrapped in cases:
        if not scope.branches(condition)[0].domain.is_empty():
            result = build.select(condition, wrapped, result)
    return result
