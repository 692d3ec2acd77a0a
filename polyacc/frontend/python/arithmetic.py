"""Python's operators on numbers, by the rules of CPython and NumPy 2."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from polyacc.frontend.python import powers
from polyacc.frontend.python.conversions import cast, convert, narrowest, operand, truth
from polyacc.frontend.python.kinds import BOOL, FLOAT, INTS, Kind, promote, quietly, result_kind
from polyacc.frontend.python.mixed import Use, carrier_of, cases_of, choose, lift, survives
from polyacc.frontend.python.values import Number, Refusal, Scalar, Site, Value, as_number, constant, known
from polyacc.ir import Call, Const, Expr, Op, Type, build

Function = Callable[..., Any]

OPERATORS: dict[type[ast.AST], tuple[Op, Function]] = {
    ast.Add: (Op.ADD, operator.add),
    ast.Sub: (Op.SUB, operator.sub),
    ast.Mult: (Op.MUL, operator.mul),
    ast.Div: (Op.DIV, operator.truediv),
    ast.FloorDiv: (Op.FLOOR_DIV, operator.floordiv),
    ast.Mod: (Op.FLOOR_MOD, operator.mod),
    ast.Pow: (Op.POW, operator.pow),
    ast.BitAnd: (Op.AND, operator.and_),
    ast.BitOr: (Op.OR, operator.or_),
    ast.BitXor: (Op.XOR, operator.xor),
    ast.LShift: (Op.SHL, operator.lshift),
    ast.RShift: (Op.SHR, operator.rshift),
    ast.USub: (Op.NEG, operator.neg),
    ast.Invert: (Op.NOT, operator.invert),
    ast.Eq: (Op.EQ, operator.eq),
    ast.NotEq: (Op.NE, operator.ne),
    ast.Lt: (Op.LT, operator.lt),
    ast.LtE: (Op.LE, operator.le),
    ast.Gt: (Op.GT, operator.gt),
    ast.GtE: (Op.GE, operator.ge),
}
PYTHON_FUNCTIONS: dict[Op, Function] = {**dict(OPERATORS.values()), Op.ABS: abs}

_ON_BOOLS = {
    Op.ADD: Op.OR,
    Op.MUL: Op.AND,
    Op.MIN: Op.AND,
    Op.MAX: Op.OR,
    Op.MINIMUM: Op.AND,
    Op.MAXIMUM: Op.OR,
    Op.FMIN: Op.AND,
    Op.FMAX: Op.OR,
}
_ON_INTEGERS = {Op.MINIMUM: Op.MIN, Op.MAXIMUM: Op.MAX, Op.FMIN: Op.MIN, Op.FMAX: Op.MAX}
#: Every integer below this is a Python float.
_EXACT_INTEGERS = 2**53


def folded(function: Function, *operands: Scalar) -> Scalar | None:
    """The result for constant operands, unless it is an error or no supported number."""
    values = [known(value) for value in operands]
    return None if any(value is None for value in values) else constant(quietly(function, *values))


def kind_after(function: Function, spelling: str, *operands: Scalar) -> Kind:
    kind = result_kind(function, *(value.kind for value in operands))
    if kind is None:
        kinds = " and ".join(str(value.kind) for value in operands)
        raise Refusal(f"`{spelling}` is not defined for {kinds}", "convert with int() or float()")
    return kind


def apply(site: Site, op: Op, function: Function, *operands: Scalar) -> Number:
    """`op`, with the types that `function` (an operator or a ufunc) gives."""
    kind = kind_after(function, op.value, *operands)
    if kind in INTS and _is_too_large(op, function, *map(known, operands)):
        raise Refusal("this constant has more than 128 bits", "write it as a float")
    if result := folded(function, *operands):
        return Scalar(cast(result.expr, kind.type), kind) if result.kind.rank < kind.rank else result
    exprs = [operand(site, value, kind) for value in operands]
    if op is Op.POW:
        return powers.power(site, kind, exprs[0], exprs[1], operands[1])
    if kind.type is Type.BOOL and op is Op.ABS:
        return Scalar(exprs[0], kind)
    expr = build.apply(on_type(op, kind.type), *exprs)
    if site.exact and kind.weak and op is Op.DIV and all(value.kind != FLOAT for value in operands):
        expr = _integer_quotient(expr, *(value.expr for value in operands))
    if kind.weak and op in (Op.DIV, Op.FLOOR_DIV, Op.FLOOR_MOD):
        expr = site.checked(expr, _is_nonzero(operands[1].expr), ZeroDivisionError, "division by zero")
    if kind.weak and op in (Op.SHL, Op.SHR):
        expr = site.checked(expr, powers.is_natural(site, exprs[1]), ValueError, "negative shift count")
    return Scalar(expr, kind)


def on_type(op: Op, type: Type) -> Op:
    """The operation that does for this type what `op` does for floats."""
    return op if type.is_float else (_ON_BOOLS if type is Type.BOOL else _ON_INTEGERS).get(op, op)


def _is_too_large(op: Op, function: Function, *values: int | None) -> bool:
    if None in values:
        return False
    # A larger exponent changes nothing about the answer, and could take all the memory.
    capped = (values[0], min(values[1] or 0, Type.U128.bits)) if op in (Op.POW, Op.SHL) else values
    result = quietly(function, *capped)
    return isinstance(result, int) and constant(result) is None


def _is_exact_as_float(expr: Expr) -> bool:
    return survives(narrowest(expr), Type.F64, exact=True)


def _integer_quotient(plain: Expr, a: Expr, b: Expr) -> Expr:
    """CPython rounds a quotient of ints once. `plain` rounds the ints first, which matters past 2**53."""
    large = [one for one in (a, b) if not _is_exact_as_float(one)]
    if not large or max(a.type.bits, b.type.bits) > 64:
        return plain
    top, bottom = (cast(build.apply(Op.ABS, cast(one, Type.I128)), Type.U128) for one in (a, b))
    # Enough for the quotient to have more bits than a float, of which the last notes any remainder.
    width = cast(Call("log2", (cast(build.apply(Op.MAX, top, 1), Type.F64),), Type.F64), Type.U128)
    scale = build.apply(Op.SHL, 1, build.sub(125, width))
    scaled = build.mul(top, scale)
    inexact = cast(build.apply(Op.NE, build.apply(Op.TRUNC_MOD, scaled, bottom), 0), Type.U128)
    digits = build.apply(Op.OR, build.apply(Op.TRUNC_DIV, scaled, bottom), inexact)
    size = build.apply(Op.DIV, cast(digits, Type.F64), cast(scale, Type.F64))
    small = build.all_of(
        build.apply(Op.LT, build.apply(Op.ABS, cast(one, Type.F64)), _EXACT_INTEGERS) for one in large
    )
    return build.select(small, plain, Call("copysign", (size, plain), Type.F64))


def _is_nonzero(expr: Expr) -> Expr:
    if isinstance(expr, Const):
        return cast(expr, Type.BOOL)
    return build.apply(Op.NE, expr, 0)


def arithmetic(site: Site, op: Op, *operands: Number, use: Use = Use.ARITHMETIC) -> Number:
    return lift(site, functools.partial(apply, site, op, PYTHON_FUNCTIONS[op]), operands, use)


def compare(site: Site, op: Op, left: Number, right: Number) -> Number:
    whole = not any(case.value.kind.type.is_float for value in (left, right) for case in cases_of(value))
    return lift(
        site, functools.partial(_compare, op), (left, right), Use.BY_VALUE if whole else Use.ARITHMETIC
    )


def _compare(op: Op, left: Scalar, right: Scalar) -> Scalar:
    if result := folded(PYTHON_FUNCTIONS[op], left, right):
        return result
    kind = Kind(Type.BOOL, left.kind.weak and right.kind.weak)
    if not (left.kind.type.is_float or right.kind.type.is_float):
        return Scalar(_compare_integers(op, left.expr, right.expr), kind)
    type = promote((left.kind, right.kind)).type
    a, b = cast(left.expr, type), cast(right.expr, type)
    narrow = narrowest(a).type
    if narrow.is_float and narrow is narrowest(b).type:
        a, b = narrowest(a), narrowest(b)
    result_expr = build.apply(op, a, b)
    if kind.weak and not all(_is_exact_as_float(one.expr) for one in (left, right)):
        # CPython compares an int with a float without rounding it, which matters only in a tie.
        tied = _compare_integers(
            op, *(cast(one.expr, Type.I128) if one.kind == FLOAT else one.expr for one in (left, right))
        )
        is_large_tie = build.all_of(
            [build.apply(Op.EQ, a, b), build.apply(Op.GE, build.apply(Op.ABS, a), _EXACT_INTEGERS)]
        )
        result_expr = build.select(is_large_tie, tied, result_expr)
    return Scalar(result_expr, kind)


def common_integer(*exprs: Expr) -> Type | None:
    """A type that holds all these integers, one of their own if possible."""
    candidates = (
        *(expr.type for expr in exprs if not isinstance(expr, Const)),
        Type.I64,
        Type.I128,
        Type.U128,
    )
    return next(
        (type for type in candidates if all(survives(expr, type, exact=True) for expr in exprs)), None
    )


def _compare_integers(op: Op, left: Expr, right: Expr) -> Expr:
    type = common_integer(left, right)
    if type is not None:
        return build.apply(op, cast(left, type), cast(right, type))
    signed = left if left.type.is_signed else right
    if_negative = PYTHON_FUNCTIONS[op](*((0, 1) if signed is left else (1, 0)))
    otherwise = build.apply(op, cast(left, Type.U128), cast(right, Type.U128))
    return build.select(build.apply(Op.LT, signed, 0), build.const(if_negative, Type.BOOL), otherwise)


def precedes(site: Site, op: Op, left: Sequence[Value], right: Sequence[Value]) -> Expr:
    """An ordering of two tuples of numbers: that of the first pair that differs."""
    holds: Expr = build.const(PYTHON_FUNCTIONS[op](len(left), len(right)), Type.BOOL)
    for pair in reversed(list(zip(left, right, strict=False))):
        equal, ordered = (truth(compare(site, one, *map(as_number, pair))) for one in (Op.EQ, op))
        holds = build.select(equal, holds, ordered)
    return holds


def logical_not(value: Number) -> Scalar:
    return Scalar(build.negate(truth(value)), BOOL)


def extreme(site: Site, op: Op, first: Number, second: Number) -> Number:
    """Python's min or max, which gives one of its operands, kind and all."""
    replaces = truth(compare(site, Op.LT if op is Op.MIN else Op.GT, second, first))
    if isinstance(replaces, Const):
        return second if replaces.value else first
    type: Type | None = promote((first.kind, second.kind)).type
    scalars = [case.value for value in (first, second) for case in cases_of(value)]
    if not any(scalar.kind.type.is_float for scalar in scalars):
        assert type is not None
        if not all(survives(scalar.expr, type, exact=True) for scalar in scalars) or type.is_float:
            type = common_integer(*(scalar.expr for scalar in scalars))
    carrier = None
    if type is Type.BOOL:
        carrier = build.apply(Op.AND if op is Op.MIN else Op.OR, carrier_of(first), carrier_of(second))
    elif type is not None:
        carrier = build.apply(op, convert(first, type), convert(second, type))
    return choose([(replaces, second), (build.TRUE, first)], site.exact, carrier)
