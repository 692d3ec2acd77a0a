"""The `**` operator, and the errors of Python's float functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from polyacc.frontend.python.conversions import cast, is_finite, is_inf, is_nan, narrowest
from polyacc.frontend.python.kinds import FLOAT, Kind
from polyacc.frontend.python.mixed import choose
from polyacc.frontend.python.values import Number, Scalar, Site
from polyacc.ir import Apply, Call, Const, Expr, Op, Type, Var, build

#: Up to this exponent a product stays within the error that is stated for powers.
_LONGEST_PRODUCT = 4


def is_natural(site: Site, expr: Expr) -> Expr:
    """Whether an integer is at least 0: a constant where its form shows that."""
    return build.TRUE if _is_plainly_natural(site, expr) else build.apply(Op.GE, expr, 0)


def _is_plainly_natural(site: Site, expr: Expr) -> bool:
    match narrowest(expr):
        case Const(value):
            return value >= 0
        case Var() as variable if variable in site.naturals:
            return True
        case Apply(Op.ADD, (Var() as variable, Const(value))) if variable in site.naturals:
            return 0 <= value <= Type.I32.max
        case narrow:
            return not narrow.type.is_signed


def power(site: Site, kind: Kind, base: Expr, exponent: Expr, given: Scalar) -> Number:
    """`base ** exponent`, both of `kind` already. `given` is the exponent before its conversion."""
    if kind.type.is_float:
        return Scalar(_float_power(site, base, exponent, raises=kind.weak), kind)
    natural = is_natural(site, given.expr) if given.kind.type.is_integer else build.TRUE
    if isinstance(exponent, Const) and 1 <= exponent.value <= _LONGEST_PRODUCT:
        whole = build.mul(*[base] * int(exponent.value))
    else:
        whole = build.apply(Op.POW, base, exponent)
    if not kind.weak:
        message = "integers to negative integer powers are not allowed"
        return Scalar(site.checked(whole, natural, ValueError, message), kind)
    if natural == build.TRUE:
        return Scalar(whole, kind)
    fraction = Scalar(_float_power(site, cast(base, Type.F64), cast(exponent, Type.F64), raises=True), FLOAT)
    if natural == build.FALSE:
        return fraction
    return choose([(natural, Scalar(whole, kind)), (build.TRUE, fraction)], site.exact)


def _float_power(site: Site, base: Expr, exponent: Expr, raises: bool) -> Expr:
    result = _cheap_power(base, exponent.value, site.exact) if isinstance(exponent, Const) else None
    result = result or Call("pow", (base, exponent), base.type)
    if not (raises and site.exact):
        return result
    is_defined = build.negate(is_pole(base, exponent))
    result = site.checked(result, is_defined, ZeroDivisionError, "zero to a negative power")
    return with_math_errors(site, result, (base, exponent), OverflowError)


def is_pole(base: Expr, exponent: Expr) -> Expr:
    return build.all_of([build.apply(Op.EQ, base, 0), build.apply(Op.LT, exponent, 0), is_finite(exponent)])


def _cheap_power(base: Expr, exponent: float, exact: bool) -> Expr | None:
    """A form without `pow` that treats NaN, infinities and zeros as `pow` does."""
    type = base.type
    one, infinity = build.const(1, type), build.const(math.inf, type)
    if exponent == 1:
        return base
    if exact:
        return None
    if exponent in (2, -1):
        return build.apply(Op.MUL, base, base) if exponent == 2 else build.apply(Op.DIV, one, base)
    if type.bits < 32:  # each step would round to a few bits
        return None
    if 2 < exponent <= _LONGEST_PRODUCT and float(exponent).is_integer():
        return functools.reduce(functools.partial(build.apply, Op.MUL), [base] * int(exponent))
    if exponent == -2:
        return build.apply(Op.DIV, build.apply(Op.DIV, one, base), base)
    if exponent not in (0.5, -0.5, 1.5, -1.5):
        return None
    # `pow` takes -inf as inf and -0 as 0, where `sqrt` gives NaN and -0.
    root: Expr = build.apply(Op.ABS, Call("sqrt", (base,), type))
    root = build.select(is_inf(base), infinity, root)
    result = root if exponent > 0 else build.apply(Op.DIV, one, root)
    if abs(exponent) == 0.5:
        return result
    return build.apply(Op.MUL if exponent > 0 else Op.DIV, result, build.apply(Op.ABS, base))


def with_math_errors(
    site: Site, result: Expr, operands: Sequence[Expr], on_infinity: type[Exception]
) -> Expr:
    """Raises as CPython does for a NaN made from numbers, or an infinity made from finite ones."""
    in_domain = build.any_of([*map(is_nan, operands), build.negate(is_nan(result))])
    bounded = build.any_of(
        [*(build.negate(is_finite(one)) for one in operands), build.negate(is_inf(result))]
    )
    result = site.checked(result, in_domain, ValueError, "math domain error")
    message = "math domain error" if on_infinity is ValueError else "math range error"
    return site.checked(result, bounded, on_infinity, message)
