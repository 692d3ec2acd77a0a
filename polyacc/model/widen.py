"""Rewrites narrow and unsigned index arithmetic in the type INDEX, where it provably does not wrap."""

from __future__ import annotations

from polyacc.ir import INDEX, Apply, Cast, Const, Expr, Op, Select, Type, Var, build, source_name
from polyacc.ir.printer import format_expr
from polyacc.model.ranges import within
from polyacc.model.scope import Scope
from polyacc.normalize.witness import ROUTINE

_RING = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.NEG})
#: These need their operands' very values, not just congruent ones.
_OF_VALUES = frozenset(
    {Op.TRUNC_DIV, Op.TRUNC_MOD, Op.FLOOR_DIV, Op.FLOOR_MOD, Op.MIN, Op.MAX, Op.ABS, Op.AND}
)


def widened(scope: Scope, expr: Expr) -> Expr | None:
    """An INDEX with the value of an integer expression. None if an INDEX may not hold it."""
    type = expr.type
    if isinstance(expr, Const):
        return build.const(expr.value) if abs(expr.value) <= INDEX.max else None
    if type.bits > INDEX.bits:
        return None
    congruent = _congruent(scope, expr)
    if type is INDEX or (congruent == build.cast(expr, INDEX) and type is not Type.U64):
        return congruent
    high = None if type is Type.U64 else build.const(type.max)
    plain = isinstance(expr, Var | Cast)
    reason = ROUTINE if plain else f"{format_expr(expr, source_name)} does not wrap"
    if within(scope, congruent, build.const(type.min), high, reason):
        return congruent
    return None if type is Type.U64 else build.cast(expr, INDEX)


def _congruent(scope: Scope, expr: Expr) -> Expr:
    """An INDEX that agrees with `expr` in the bits of its type."""
    match expr:
        case Const(value, type) if type.is_integer:
            return build.const(value - (1 << type.bits) if value >= 1 << type.bits - 1 else value)
        case Cast(value, type) if type.is_integer and value.type.is_integer and value.type.bits <= INDEX.bits:
            inner = _congruent(scope, value) if value.type.bits >= type.bits else widened(scope, value)
            return build.cast(expr, INDEX) if inner is None else inner
        case Select(condition, then, otherwise) if expr.type.is_integer:
            holds, fails = scope.branches(condition)
            return build.select(condition, _congruent(holds, then), _congruent(fails, otherwise))
        case Apply(op, operands) if op in _RING:
            return build.apply(op, *(_congruent(scope, operand) for operand in operands))
        case Apply(Op.SHL, (value, Const(count)), type) if 0 <= count < type.bits:
            return build.mul(_congruent(scope, value), 1 << int(count))
        case Apply(op, operands, type) if type.is_integer and (op in _OF_VALUES or op is Op.SHR):
            values = [wide for operand in operands if (wide := widened(scope, operand)) is not None]
            if len(values) == len(operands):
                return build.apply(op, *values)
    return build.cast(expr, INDEX)
