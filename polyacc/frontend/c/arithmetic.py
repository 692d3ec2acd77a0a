"""C's operators and conversions on numbers, as IR expressions.

Arithmetic on `_Float16` and `__bf16` has excess precision, as in gcc's `-fexcess-precision=standard`: its
result stays a float until a cast, an assignment, a call or a return rounds it.
"""

from __future__ import annotations

import itertools

import numpy as np

from polyacc.frontend.c.syntax import Unsupported
from polyacc.ir import (
    INDEX,
    Apply,
    Cast,
    Checked,
    Const,
    Expr,
    Fault,
    Load,
    Op,
    Position,
    Select,
    Type,
    build,
    walk,
)
from polyacc.ir.operations import COMPARISONS

_OPS = {op.value: op for op in (*COMPARISONS, Op.ADD, Op.SUB, Op.MUL, Op.AND, Op.OR, Op.XOR, Op.SHL, Op.SHR)}
_INTEGER_DIVISIONS = {"/": Op.TRUNC_DIV, "%": Op.TRUNC_MOD}
_WIDENED = frozenset({Op.NEG, Op.ABS, Op.ADD, Op.SUB, Op.MUL, Op.TRUNC_DIV, Op.TRUNC_MOD, Op.MIN, Op.MAX})
_EXACT_IN_DOUBLE = 1 << 53


def is_half(type: Type) -> bool:
    return type in (Type.F16, Type.BF16)


def evaluation_type(type: Type) -> Type:
    """The type that arithmetic on such operands is done in."""
    return Type.F32 if is_half(type) else Type.I32 if type.bits < 32 else type


def common_type(a: Type, b: Type) -> Type:
    """C's usual arithmetic conversions."""
    return max(map(evaluation_type, (a, b)), key=lambda type: (type.is_float, type.bits, not type.is_signed))


def convert(value: Expr, type: Type) -> Expr:
    if type is Type.BOOL:
        return truth(value)
    match value:
        case Const(number, source) if type in (Type.F32, Type.F64):
            if source.is_float or abs(number) <= _EXACT_IN_DOUBLE:
                with np.errstate(over="ignore"):
                    return build.const(float(np.dtype(type.value).type(number)), type)
        case Const(number, source) if source.is_float and type.is_integer and type.min <= number <= type.max:
            return build.const(number, type)
    if value.type.is_float and type.is_integer and type.bits <= 32 and type is not Type.I32:
        # Out of range it is undefined, but x86-64 goes through a signed register, and programs rely on that.
        value = build.cast(value, Type.I64 if type is Type.U32 else Type.I32)
    return build.cast(value, type)


def truth(value: Expr) -> Expr:
    match value:
        case _ if value.type is Type.BOOL:
            return value
        case Const(number):
            return build.const(number != 0, Type.BOOL)
        case Cast(inner, type) if type.holds(inner.type):
            return truth(inner)
        case Apply(Op.AND | Op.OR | Op.XOR as op, (Cast(a), Cast(b))) if a.type is b.type is Type.BOOL:
            return build.apply(op, a, b)
    return build.apply(Op.NE, value, 0)


def negative(value: Expr) -> Expr:
    if isinstance(value, Const):
        return build.const(-value.value, value.type)
    return build.apply(Op.NEG, value)


def binary(operator: str, left: Expr, right: Expr, position: Position) -> Expr:
    """A comparison gives a bool."""
    if operator in ("<<", ">>"):
        left = convert(left, evaluation_type(left.type))
        # A count out of range is undefined. x86-64 takes its low bits.
        return build.apply(
            _OPS[operator], left, build.apply(Op.AND, convert(right, left.type), left.type.bits - 1)
        )
    type = common_type(left.type, right.type)
    left, right = convert(left, type), convert(right, type)
    if operator == "/" and type.is_float:
        return build.apply(Op.DIV, left, right)
    if operator in _INTEGER_DIVISIONS:
        fault = Fault("ZeroDivisionError", "integer division by zero", position)
        return build.apply(
            _INTEGER_DIVISIONS[operator], left, build.fold(Checked(right, truth(right), fault))
        )
    if operator not in _OPS:
        raise Unsupported(f"the operator `{operator}` is not supported", position=position)
    return build.apply(_OPS[operator], left, right)


def choose(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    """`?:`. It names a minimum or maximum as such, where that has the same value for NaN and zeros too."""
    if isinstance(condition, Apply) and condition.op in COMPARISONS - {Op.EQ, Op.NE}:
        keeps_less = condition.op in (Op.LT, Op.LE)
        if condition.op in (Op.LT, Op.GT) or then.type.is_integer:
            if condition.operands == (then, otherwise):
                return build.apply(Op.MIN if keeps_less else Op.MAX, otherwise, then)
            if condition.operands == (otherwise, then):
                return build.apply(Op.MAX if keeps_less else Op.MIN, otherwise, then)
    return build.select(condition, then, otherwise)


def widen(value: Expr) -> Expr:
    """An integer as an index. Signed overflow is undefined, so `int` arithmetic may be done in 64 bits."""
    match value:
        case Apply(op, operands, Type.I32 | Type.I64) if op in _WIDENED:
            return build.apply(op, *map(widen, operands))
        case Apply(Op.SHL, (operand, Const(count)), Type.I32):
            return build.mul(widen(operand), 1 << int(count))
        case Apply(Op.SHR, (operand, Const(count)), Type.I32):
            return build.apply(Op.FLOOR_DIV, widen(operand), 1 << int(count))
        case Apply(op, operands, Type.U64) if op in (Op.NEG, Op.ADD, Op.SUB, Op.MUL):
            return build.apply(op, *map(widen, operands))  # the same bits, whatever wraps
        case Cast(inner, type) if type.holds(inner.type) or (type.bits >= 64 and inner.type.is_integer):
            return widen(inner)
        case Select(condition, then, otherwise) if not value.type.is_float:
            return build.select(condition, widen(then), widen(otherwise))
        case Checked(inner, condition, fault):
            return Checked(widen(inner), condition, fault)
    return build.cast(value, INDEX)


def is_pure(value: Expr) -> bool:
    """Whether it depends on variables alone, and cannot raise."""
    return not walk.can_fault(value) and not any(
        isinstance(part, Load) for part in walk.subexpressions(value)
    )


def is_small(value: Expr, most_nodes: int = 100) -> bool:
    """Whether it may be copied into its uses. Doing so without a bound could double its size each time."""
    return next(itertools.islice(walk.subexpressions(value), most_nodes, None), None) is None
