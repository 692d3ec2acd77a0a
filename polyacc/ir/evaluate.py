"""Integer and boolean expressions evaluated in Python: for guards, reports and constant folding."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping

from polyacc.ir.expressions import Apply, Cast, Const, Expr, Select, Var
from polyacc.ir.operations import Op
from polyacc.ir.types import Type
from polyacc.ir.walk import subexpressions

Values = Mapping[str, int | float]


def _truncating_quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


_INTEGER_OPS: dict[Op, Callable[..., int]] = {
    Op.NEG: operator.neg,
    Op.ABS: abs,
    Op.NOT: lambda a: ~int(a),
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.TRUNC_DIV: _truncating_quotient,
    Op.TRUNC_MOD: lambda a, b: a - _truncating_quotient(a, b) * b if b else 0,
    Op.FLOOR_DIV: lambda a, b: a // b if b else 0,
    Op.FLOOR_MOD: lambda a, b: a % b if b else 0,
    Op.POW: lambda a, b: pow(a, max(b, 0), 1 << 128),
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.SHL: lambda a, b: a << (b if 0 <= b < 128 else 128),
    Op.SHR: lambda a, b: a >> (b if 0 <= b < 128 else 128),
    Op.MIN: min,
    Op.MAX: max,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.GT: operator.gt,
    Op.GE: operator.ge,
}


def can_evaluate(expr: Expr) -> bool:
    """Whether `expr` has no floats, loads or checks."""
    return all(
        isinstance(part, Const | Var | Apply | Cast | Select) and not part.type.is_float
        for part in subexpressions(expr)
    )


def evaluate(expr: Expr, values: Values) -> int:
    """The value that generated code gives for `expr`, which must pass `can_evaluate`."""
    match expr:
        case Const(value):
            return int(value)
        case Var(name):
            return int(values[name])
        case Apply(op, operands, type):
            return type.wrap(_INTEGER_OPS[op](*[evaluate(operand, values) for operand in operands]))
        case Cast(value, Type.BOOL):
            return int(evaluate(value, values) != 0)
        case Cast(value, type):
            return type.wrap(evaluate(value, values))
        case Select(condition, then, otherwise):
            return evaluate(then if evaluate(condition, values) else otherwise, values)
    raise TypeError(f"cannot evaluate {expr}")
