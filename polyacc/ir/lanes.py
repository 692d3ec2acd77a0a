"""What a loop whose iterations run in lock step may compute, so that all of it has a form on vectors."""

from __future__ import annotations

from collections.abc import Set

from polyacc.ir import walk
from polyacc.ir.expressions import Apply, Cast, Expr, Select, Var
from polyacc.ir.operations import COMPARISONS, Op
from polyacc.ir.types import Type

_ON_ALL = COMPARISONS | {Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR}
_ON_FLOATS = _ON_ALL | {Op.ABS, Op.DIV, Op.MINIMUM, Op.MAXIMUM, Op.FMIN, Op.FMAX}


def has_vectors(type: Type) -> bool:
    return type.bits <= 64 and type not in (Type.F16, Type.BF16)


def can_widen(expr: Expr, varying: Set[Var]) -> bool:
    """`varying` has the variables that differ between lanes. Both arms of a choice will be evaluated."""
    if not has_vectors(expr.type):
        return False
    if varying.isdisjoint(walk.variables(expr)):
        return True
    match expr:
        case Apply(op, (first, *_)):
            is_known = op in (_ON_FLOATS if first.type.is_float else _ON_ALL)
        case Cast(value, type):
            is_known = type.is_float or (type is not Type.BOOL and not value.type.is_float)
        case _:
            is_known = isinstance(expr, Var | Select)
    return is_known and all(can_widen(operand, varying) for operand in walk.operands(expr))
