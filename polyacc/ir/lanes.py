"""What a loop whose iterations run in lock step may compute, so that all of it has a form on vectors."""

from __future__ import annotations

from collections.abc import Collection, Set

from polyacc.ir import walk
from polyacc.ir.expressions import Apply, Array, Cast, Expr, Load, Select, Var
from polyacc.ir.operations import COMPARISONS, Op
from polyacc.ir.statements import Assign, Body, For, If, Stmt, Update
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


def can_run(body: Body, counter: Var, own: Collection[Array]) -> bool:
    """For a body that has its counter only as the last subscript of every element of the `own` arrays."""
    written = walk.written_by(body)
    varying = {counter, *(item for item in written if isinstance(item, Var))}

    def is_fit(stmt: Stmt) -> bool:
        inputs = walk.inputs(stmt)
        if walk.can_fault(*inputs):
            return False
        if isinstance(stmt, For | If):
            return varying.isdisjoint(walk.variables(*inputs))
        if not isinstance(stmt, Assign | Update) or stmt.target.type is not stmt.value.type:
            return False
        value = stmt.value
        if isinstance(stmt, Update):
            value = Apply(stmt.op, (stmt.target, value), value.type)
        parts = list(walk.subexpressions(stmt.target, value))
        subscripts = (index for part in parts if isinstance(part, Load) for index in part.indices)
        # An element stands for a variable of its type. A choice may guard one that is out of range.
        stand_ins = {p: Var("", p.type) for p in parts if isinstance(p, Load) and p.array in own}
        return (
            all(index == counter or varying.isdisjoint(walk.variables(index)) for index in subscripts)
            and not any(isinstance(part, Select) for part in parts)
            and can_widen(
                walk.rewrite(
                    value, lambda part: stand_ins.get(part, part) if isinstance(part, Load) else part
                ),
                varying | set(stand_ins.values()),
            )
        )

    return all(item in own for item in written - varying) and all(map(is_fit, walk.statements(body)))
