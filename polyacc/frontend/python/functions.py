"""The functions of `math`, NumPy and the built-ins that take and give numbers."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyacc.frontend.python import arithmetic
from polyacc.frontend.python.arithmetic import Function, folded, kind_after
from polyacc.frontend.python.conversions import (
    cast,
    checked_cast,
    convert,
    in_range,
    is_finite,
    is_inf,
    is_nan,
    operand,
    to_int,
    truth,
)
from polyacc.frontend.python.kinds import BOOL, FLOAT, Kind, is_lossless, kind_of_class
from polyacc.frontend.python.mixed import Use, lift
from polyacc.frontend.python.powers import is_pole, power, with_math_errors
from polyacc.frontend.python.values import Number, Refusal, Scalar, Site
from polyacc.ir import Call, Expr, Op, Type, build
from polyacc.ir.operations import COMPARISONS, MATH_FUNCTIONS


@dataclass(frozen=True, slots=True)
class Builtin:
    #: The numbers of arguments that it takes.
    arities: range
    #: Takes the site and the arguments.
    translate: Callable[..., Number]


_BUILTINS: dict[Any, Builtin] = {}
_MANY = 256
_NUMPY_BOOL = Kind(Type.BOOL)


def find(function: object) -> Builtin | None:
    if isinstance(function, type) and (kind := kind_of_class(function)) and not kind.weak:
        return _on_scalars(function, 1, functools.partial(_construct, kind))
    return _BUILTINS.get(function) if isinstance(function, Hashable) and callable(function) else None


def _on_scalars(
    function: Function, arity: int, translate: Callable[..., Number], use: Use = Use.ARITHMETIC
) -> Builtin:
    def on_numbers(site: Site, *operands: Number) -> Number:
        return lift(
            site, lambda *scalars: folded(function, *scalars) or translate(site, *scalars), operands, use
        )

    return Builtin(range(arity, arity + 1), on_numbers)


def _define(
    function: Function, arity: int, translate: Callable[..., Number], use: Use = Use.ARITHMETIC
) -> None:
    _BUILTINS[function] = _on_scalars(function, arity, translate, use)


def _call(name: str, *operands: Expr) -> Expr:
    return Call(name, operands, operands[0].type)


# Built-ins


def _extreme(op: Op, site: Site, *operands: Number) -> Number:
    return functools.reduce(functools.partial(arithmetic.extreme, site, op), operands)


def _rounding(name: str | None, site: Site, value: Scalar) -> Scalar:
    if name in ("floor", "ceil") and not value.kind.weak and not is_lossless(value.kind.type, Type.F64):
        value = Scalar(cast(value.expr, Type.F64), FLOAT)  # NumPy's integers go there by way of float
    return to_int(site, value, name)


def _construct(kind: Kind, site: Site, value: Scalar) -> Scalar:
    """`np.int32(value)` and the like. They check Python's scalars and wrap NumPy's."""
    if kind.type.is_integer and value.kind.weak and site.exact:
        return Scalar(checked_cast(site, value, kind.type), kind)
    if kind.type.is_integer and value.kind.weak and value.kind.type.is_integer:
        return Scalar(in_range(site, value.expr, kind.type), kind)
    return Scalar(cast(value.expr, kind.type), kind)


def _positive(site: Site, value: Scalar) -> Scalar:
    kind = kind_after(operator.pos, "+", value)
    return Scalar(cast(value.expr, kind.type), kind)


def _operator(op: Op, site: Site, *operands: Number) -> Number:
    return arithmetic.arithmetic(site, op, *operands)


_BUILTINS[min] = Builtin(range(2, _MANY), functools.partial(_extreme, Op.MIN))
_BUILTINS[max] = Builtin(range(2, _MANY), functools.partial(_extreme, Op.MAX))
_BUILTINS[abs] = Builtin(range(1, 2), functools.partial(_operator, Op.ABS))
_BUILTINS[pow] = Builtin(range(2, 3), functools.partial(_operator, Op.POW))
_BUILTINS[bool] = Builtin(range(1, 2), lambda site, value: Scalar(truth(value), BOOL))
_BUILTINS[float] = Builtin(range(1, 2), lambda site, value: Scalar(convert(value, Type.F64), FLOAT))
_define(operator.pos, 1, _positive)
_ROUNDINGS: dict[Function, str | None] = {int: None, math.trunc: None, round: "rint"}
_ROUNDINGS |= {math.floor: "floor", math.ceil: "ceil"}
for _function in _ROUNDINGS:
    _define(_function, 1, functools.partial(_rounding, _ROUNDINGS[_function]), Use.BY_VALUE)


# math

_OVERFLOWING = frozenset({"exp", "exp2", "expm1", "sinh", "cosh", "hypot", "pow", "tgamma", "lgamma"})
_TOTAL = frozenset({"cbrt", "atan", "atan2", "tanh", "asinh", "erf", "erfc", "copysign", "nextafter"})


def _on_floats(function: Function, translate: Callable[..., Expr], arities: range) -> None:
    """Defines a function that converts its arguments to Python floats."""

    def on_numbers(site: Site, *operands: Number) -> Number:
        exprs = [convert(value, Type.F64) for value in operands]
        if result := folded(function, *(Scalar(expr, FLOAT) for expr in exprs)):
            return result
        expr = translate(site, *exprs)
        return Scalar(expr, Kind(expr.type, weak=True))

    _BUILTINS[function] = Builtin(arities, on_numbers)


def _math(name: str, site: Site, *operands: Expr) -> Expr:
    result = _call(name, *operands)
    if not site.exact or name in _TOTAL:
        return result
    if name in ("pow", "tgamma", "lgamma"):
        at_pole = is_pole(*operands) if name == "pow" else _is_pole_of_gamma(*operands)
        result = site.checked(result, build.negate(at_pole), ValueError, "math domain error")
    return with_math_errors(site, result, operands, OverflowError if name in _OVERFLOWING else ValueError)


def _is_pole_of_gamma(x: Expr) -> Expr:
    return build.all_of([build.apply(Op.LE, x, 0), is_finite(x), build.apply(Op.EQ, x, _call("floor", x))])


def _math_pow(site: Site, base: Expr, exponent: Expr) -> Expr:
    if site.exact:
        return _math("pow", site, base, exponent)
    return convert(power(site, FLOAT, base, exponent, Scalar(exponent, FLOAT)), Type.F64)


def _log(site: Site, x: Expr, base: Expr | None = None) -> Expr:
    if base is None:
        return _math("log", site, x)
    logs = [Scalar(_math("log", site, one), FLOAT) for one in (x, base)]
    return convert(arithmetic.arithmetic(site, Op.DIV, *logs), Type.F64)


def _hypot(site: Site, *lengths: Expr) -> Expr:
    # Unlike C's, Python's gives infinity on overflow.
    return functools.reduce(functools.partial(_call, "hypot"), lengths)


def _scaled(factor: float, x: Expr) -> Expr:
    return build.apply(Op.MUL, x, cast(build.const(factor, Type.F64), x.type))


_C_NAMES = {"gamma": "tgamma"}
for _name in (*MATH_FUNCTIONS, *_C_NAMES):
    if hasattr(math, _name) and getattr(math, _name) not in _BUILTINS:
        _arity = MATH_FUNCTIONS[_C_NAMES.get(_name, _name)]
        _on_floats(
            getattr(math, _name),
            functools.partial(_math, _C_NAMES.get(_name, _name)),
            range(_arity, _arity + 1),
        )
_on_floats(math.pow, _math_pow, range(2, 3))
_on_floats(math.log, _log, range(1, 3))
_on_floats(math.hypot, _hypot, range(2, _MANY))
_UNARY_MATH: dict[Function, Callable[[Expr], Expr]] = {
    math.fabs: functools.partial(build.apply, Op.ABS),
    math.degrees: functools.partial(_scaled, 180 / math.pi),
    math.radians: functools.partial(_scaled, math.pi / 180),
    math.isnan: is_nan,
    math.isinf: is_inf,
    math.isfinite: is_finite,
}
for _function, _form in _UNARY_MATH.items():
    _on_floats(_function, lambda site, x, form=_form: form(x), range(1, 2))


# NumPy


def _ufunc(ufunc: Any, form: Callable[..., Expr], on_integers: Callable[..., Expr] | None = None) -> None:
    """Defines a ufunc whose operands are converted to the type of its result."""

    def translate(site: Site, *operands: Scalar) -> Scalar:
        kind = kind_after(ufunc, f"np.{ufunc.__name__}", *operands)
        exprs = [operand(site, value, kind) for value in operands]
        if not kind.type.is_float:
            if on_integers is None:
                raise Refusal(f"`np.{ufunc.__name__}` of an integer is not supported", "convert with float()")
            return Scalar(on_integers(*exprs), kind)
        if kind.type.bits >= 32 or ufunc is np.nextafter:
            return Scalar(form(*exprs), kind)
        return Scalar(cast(form(*(cast(expr, Type.F32) for expr in exprs)), kind.type), kind)

    _define(ufunc, getattr(ufunc, "nin", 1), translate)


def _predicate(ufunc: Any, form: Callable[[Expr], Expr]) -> None:
    def translate(site: Site, value: Scalar) -> Scalar:
        return Scalar(
            form(value.expr if value.kind.type.is_float else cast(value.expr, Type.F32)), _NUMPY_BOOL
        )

    _define(ufunc, 1, translate, Use.BY_VALUE)


def _sign(x: Expr) -> Expr:
    zero = build.select(is_nan(x), x, 0) if x.type.is_float else build.const(0, x.type)
    negative = build.select(build.apply(Op.LT, x, 0), build.const(-1, x.type), zero)
    return build.select(build.apply(Op.GT, x, 0), 1, negative)


def _log_add_exp(x: Expr, y: Expr) -> Expr:
    gap = build.apply(Op.NEG, build.apply(Op.ABS, build.sub(x, y)))
    general = build.add(build.apply(Op.MAXIMUM, x, y), _call("log1p", _call("exp", gap)))
    doubled = build.add(x, cast(build.const(math.log(2), Type.F64), x.type))
    return build.select(build.apply(Op.EQ, x, y), doubled, general)


def _numpy_operator(op: Op, ufunc: Function, site: Site, *operands: Scalar) -> Number:
    if op not in COMPARISONS:
        return arithmetic.apply(site, op, ufunc, *operands)
    if all(value.kind.weak for value in operands):
        operands = tuple(Scalar(value.expr, Kind(value.kind.type)) for value in operands)
    return Scalar(truth(arithmetic.compare(site, op, *operands)), _NUMPY_BOOL)


def _logical(op: Op, site: Site, *operands: Number) -> Scalar:
    return Scalar(build.apply(op, *map(truth, operands)), _NUMPY_BOOL)


def _clip(site: Site, value: Scalar, low: Scalar, high: Scalar) -> Scalar:
    kind = kind_after(np.clip, "np.clip", value, low, high)
    if kind.type.is_float:
        x, lower, upper = (cast(one.expr, kind.type) for one in (value, low, high))
        return Scalar(build.apply(Op.MINIMUM, build.apply(Op.MAXIMUM, x, lower), upper), kind)
    # A Python int beyond the type's range sets no limit.
    raised = arithmetic.extreme(site, Op.MAX, value, low)
    wide = Type.I128 if kind.type is Type.U64 else Type.I64
    raised = Scalar(in_range(site, convert(raised, wide), kind.type), kind)
    limited = arithmetic.extreme(site, Op.MIN, raised, high)
    return Scalar(in_range(site, convert(limited, wide), kind.type), kind)


def _identity(x: Expr) -> Expr:
    return x


_NUMPY_NAMES = {"pow": "float_power", **{name: f"arc{name[1:]}" for name in MATH_FUNCTIONS if name[0] == "a"}}
for _name in MATH_FUNCTIONS.keys() - {"remainder"}:
    if _found := getattr(np, _NUMPY_NAMES.get(_name, _name), None):
        _integer_form = functools.partial(build.apply, Op.TRUNC_MOD) if _name == "fmod" else _identity
        _ufunc(_found, functools.partial(_call, "rint" if _name == "round" else _name), _integer_form)
_ufunc(np.around, functools.partial(_call, "rint"), _identity)
_ufunc(np.fabs, functools.partial(build.apply, Op.ABS))
_ufunc(np.square, lambda x: build.mul(x, x), lambda x: build.mul(x, x))
_ufunc(np.reciprocal, lambda x: build.apply(Op.DIV, 1, x))
_ufunc(np.sign, _sign, _sign)
_ufunc(np.positive, _identity, _identity)
_ufunc(np.logaddexp, _log_add_exp)
for _function in (np.degrees, np.rad2deg):
    _ufunc(_function, _UNARY_MATH[math.degrees])
for _function in (np.radians, np.deg2rad):
    _ufunc(_function, _UNARY_MATH[math.radians])
_predicate(np.isnan, is_nan)
_predicate(np.isinf, is_inf)
_predicate(np.isfinite, is_finite)
_predicate(np.signbit, functools.partial(build.apply, Op.SIGN_BIT))
_define(np.clip, 3, _clip)

_NUMPY_OPERATORS: dict[np.ufunc, Op] = {
    np.add: Op.ADD,
    np.subtract: Op.SUB,
    np.multiply: Op.MUL,
    np.divide: Op.DIV,
    np.power: Op.POW,
    np.floor_divide: Op.FLOOR_DIV,
    np.mod: Op.FLOOR_MOD,
    np.negative: Op.NEG,
    np.absolute: Op.ABS,
    np.minimum: Op.MINIMUM,
    np.maximum: Op.MAXIMUM,
    np.fmin: Op.FMIN,
    np.fmax: Op.FMAX,
    np.bitwise_and: Op.AND,
    np.bitwise_or: Op.OR,
    np.bitwise_xor: Op.XOR,
    np.invert: Op.NOT,
    np.left_shift: Op.SHL,
    np.right_shift: Op.SHR,
    np.equal: Op.EQ,
    np.not_equal: Op.NE,
    np.less: Op.LT,
    np.less_equal: Op.LE,
    np.greater: Op.GT,
    np.greater_equal: Op.GE,
}
for _operation, _op in _NUMPY_OPERATORS.items():
    _define(_operation, _operation.nin, functools.partial(_numpy_operator, _op, _operation))
_LOGICAL: dict[np.ufunc, Op] = {
    np.logical_and: Op.AND,
    np.logical_or: Op.OR,
    np.logical_xor: Op.XOR,
    np.logical_not: Op.NOT,
}
for _operation, _op in _LOGICAL.items():
    _BUILTINS[_operation] = Builtin(
        range(_operation.nin, _operation.nin + 1), functools.partial(_logical, _op)
    )
