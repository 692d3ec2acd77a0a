"""Conversions between scalar types, with the errors that CPython and NumPy raise on the way."""

from __future__ import annotations

import math
from collections.abc import Sequence

from polyacc.frontend.python.kinds import INT, Kind, is_lossless, rounded
from polyacc.frontend.python.values import Mixed, Number, Refusal, Scalar, Site
from polyacc.ir import INDEX, Apply, Call, Cast, Const, Expr, Op, Select, Type, build

TAG = INDEX


def cast(expr: Expr, type: Type) -> Expr:
    """NumPy's `astype`: no checks."""
    match expr:
        case _ if expr.type is type:
            return expr
        case Const(value) if type.is_float:
            return Const(rounded(value, type), type)
        case Const(value) if type is Type.BOOL or math.isfinite(value):
            return build.const(value, type)
        case Cast(value, middle) if is_lossless(value.type, middle) and (
            type.is_float or value.type.is_float
        ):
            return cast(value, type)
        case Select(condition, Const() as then, Const() as otherwise):
            return build.select(condition, cast(then, type), cast(otherwise, type))
    if type is Type.BF16 and not is_lossless(expr.type, Type.F32):
        expr = Cast(expr, Type.F32)  # ml_dtypes rounds twice
    return build.cast(expr, type)


def has_kind(value: Number, kind: Kind) -> Expr:
    if isinstance(value, Scalar):
        return build.const(value.kind == kind, Type.BOOL)
    match value.tag:
        case Select(condition, Const(then), Const(otherwise)) if kind.rank in (then, otherwise):
            return condition if then == kind.rank else build.negate(condition)
    return build.apply(Op.EQ, value.tag, kind.rank)


def first_of(options: Sequence[tuple[Expr, Expr]]) -> Expr:
    """The value beside the first condition that holds. The last condition is not looked at."""
    chosen = options[-1][1]
    for condition, value in reversed(options[:-1]):
        chosen = chosen if value == chosen else build.select(condition, value, chosen)
    return chosen


def convert(value: Number, type: Type) -> Expr:
    if isinstance(value, Scalar):
        return cast(value.expr, type)
    if value.carrier.type is type:
        return value.carrier
    apart = [case.value for case in value.cases if not case.held]
    options = [(has_kind(value, scalar.kind), cast(scalar.expr, type)) for scalar in apart]
    if len(apart) < len(value.cases):
        options.append((build.TRUE, cast(value.carrier, type)))
    return first_of(options)


def truth(value: Number) -> Expr:
    return convert(value, Type.BOOL)


def narrowest(expr: Expr) -> Expr:
    """`expr` without the conversions that only widen it."""
    while isinstance(expr, Cast) and is_lossless(expr.value.type, expr.type):
        expr = expr.value
    return expr


def fits(expr: Expr, type: Type) -> Expr:
    """Whether an integer lies in the range of `type`."""
    source = narrowest(expr).type
    source = expr.type if source.is_float else source
    return build.all_of(
        build.apply(op, expr, bound)
        for op, bound, needed in (
            (Op.GE, type.min, source.min < type.min),
            (Op.LE, type.max, source.max > type.max),
        )
        if needed
    )


def in_range(site: Site, expr: Expr, type: Type) -> Expr:
    message = f"integer out of bounds for {type}"
    return cast(site.checked(expr, fits(expr, type), OverflowError, message), type)


def operand(site: Site, value: Scalar, kind: Kind) -> Expr:
    """An operand of an operation done in `kind`. NumPy refuses a Python int that does not fit."""
    if value.kind.weak and value.kind.type.is_integer and kind.type.is_integer and not kind.weak:
        return in_range(site, value.expr, kind.type)
    return cast(value.expr, kind.type)


def is_nan(expr: Expr) -> Expr:
    return (
        build.const(math.isnan(expr.value), Type.BOOL)
        if isinstance(expr, Const)
        else build.apply(Op.IS_NAN, expr)
    )


def is_inf(expr: Expr) -> Expr:
    return (
        build.const(math.isinf(expr.value), Type.BOOL)
        if isinstance(expr, Const)
        else build.apply(Op.IS_INF, expr)
    )


def is_finite(expr: Expr) -> Expr:
    return build.all_of([build.negate(is_nan(expr)), build.negate(is_inf(expr))])


def _convertible(site: Site, value: Expr, number: Expr) -> Expr:
    """`value`, once the float `number` was found to have an integer part."""
    value = site.checked(
        value, build.negate(is_nan(number)), ValueError, "cannot convert float NaN to integer"
    )
    message = "cannot convert float infinity to integer"
    return site.checked(value, build.negate(is_inf(number)), OverflowError, message)


def to_int(site: Site, value: Scalar, rounding: str | None = None) -> Scalar:
    """`int(value)`, after the C function `rounding`."""
    expr = value.expr
    if value.kind.type.is_float:
        whole = cast(Call(rounding, (expr,), expr.type) if rounding else expr, INT.type)
        return Scalar(_convertible(site, whole, expr), INT)
    if value.kind.weak and value.kind.type.is_integer:
        return value
    return Scalar(cast(expr, INT.type), INT)


def checked_cast(site: Site, value: Scalar, type: Type) -> Expr:
    """A conversion to an integer type that goes by way of a Python int."""
    if not value.kind.type.is_float:
        return in_range(site, value.expr, type)
    number = cast(value.expr, Type.F64)
    whole = Call("trunc", (number,), Type.F64)
    bounds = ((Op.GE, type.min), (Op.LT, type.max + 1))
    inside = build.all_of(Apply(op, (whole, build.const(bound, Type.F64)), Type.BOOL) for op, bound in bounds)
    valid = _convertible(site, inside, number)
    return site.checked(cast(number, type), valid, OverflowError, f"integer out of bounds for {type}")


def stored(site: Site, value: Number, type: Type) -> Expr:
    """What an element of `type` holds after `value` is assigned to it."""
    if not (site.exact and type.is_integer):
        return convert(value, type)
    if isinstance(value, Mixed):
        scalars = [case.value for case in value.cases]
        return first_of([(has_kind(value, one.kind), stored(site, one, type)) for one in scalars])
    # NumPy checks all that goes into a signed array, but only Python's scalars for an unsigned one.
    return checked_cast(site, value, type) if type.is_signed or value.kind.weak else cast(value.expr, type)


def as_index(site: Site, value: Number, what: str, error: type[Exception] = TypeError) -> Expr:
    """An integer as INDEX. One too large for that becomes the largest, which no axis has."""
    scalars = [value] if isinstance(value, Scalar) else [case.value for case in value.cases]
    # As a subscript, a bool is a mask.
    allows_bool = error is not IndexError
    whole = [
        one
        for one in scalars
        if one.kind.type.is_integer or (allows_bool and one.kind.weak and not one.kind.type.is_float)
    ]
    if not whole:
        hint = "use // to divide, or convert with int()" if value.kind.type.is_float else "convert with int()"
        raise Refusal(f"{what} must be an integer, not {value.kind}", hint)
    if len(whole) == len(scalars) and all(INDEX.holds(one.kind.type) for one in whole):
        return convert(value, INDEX)
    index = first_of([(has_kind(value, one.kind), _saturated(one.expr)) for one in whole])
    others = [one for one in scalars if one not in whole]
    is_whole = build.all_of(build.negate(has_kind(value, one.kind)) for one in others)
    return site.checked(index, is_whole, error, f"{what} must be an integer")


def _saturated(expr: Expr) -> Expr:
    expr = narrowest(expr)
    if expr.type.max > INDEX.max:
        expr = build.apply(Op.MIN, expr, INDEX.max)
    if expr.type.min < INDEX.min:
        expr = build.apply(Op.MAX, expr, INDEX.min)
    return cast(expr, INDEX)
