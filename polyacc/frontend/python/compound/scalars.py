"""Operators and functions of complex numbers, by the rules of CPython and NumPy 2."""

from __future__ import annotations

import cmath
import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from polyacc.frontend.python import inlining
from polyacc.frontend.python.compound import formulas
from polyacc.frontend.python.compound.pairs import Pair, kind_of, pair_of
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import cast, convert, is_finite, is_inf, is_nan
from polyacc.frontend.python.kinds import COMPLEX_CLASSES, FLOAT, Kind, kind_of_class, kind_of_parts, quietly
from polyacc.frontend.python.powers import with_math_errors
from polyacc.frontend.python.values import (
    Complex,
    Refusal,
    Scalar,
    Site,
    Value,
    as_number,
    constant,
    describe,
    known,
)
from polyacc.ir import Call, Const, Expr, Op, Type, build

#: A real result, or the parts of a complex one.
Result = Expr | Pair

conjugate = operator.methodcaller("conjugate")


@dataclass(frozen=True, slots=True)
class _Setting:
    cx: Context
    site: Site
    #: Whether the operation is CPython's own, which raises where NumPy's gives infinity or NaN.
    is_python: bool

    def formula(self, function: Callable[..., Any], *parts: Expr) -> Pair:
        assert isinstance(function, FunctionType)
        result = inlining.inline(
            self.cx, self.site, function, [Scalar(part, Kind(part.type)) for part in parts], {}
        )
        assert isinstance(result, tuple)
        real, imag = (convert(as_number(part), parts[0].type) for part in result)
        return real, imag

    def with_errors(self, result: Pair, operands: Sequence[Expr], on_infinity: type[Exception]) -> Pair:
        if not (self.is_python and self.site.exact):
            return result
        real, imag = (with_math_errors(self.site, part, operands, on_infinity) for part in result)
        return real, imag


def find(function: object) -> Callable[..., Result] | None:
    return next((rule for one, rule in _RULES if one is function), None)


def takes_reals(function: object) -> bool:
    """Whether it belongs here even if no operand is complex."""
    return (
        function is np.angle
        or getattr(function, "__module__", None) == "cmath"
        or function in COMPLEX_CLASSES.values()
    )


def apply(cx: Context, site: Site, function: Callable[..., Any], *operands: Value) -> Value:
    """`function` is one that `find` knows."""
    rule = find(function)
    example = quietly(function, *map(_example, operands))
    if rule is None or example is None or quietly(inspect.signature(rule).bind, site, *operands) is None:
        kinds = " and ".join(map(describe, operands))
        raise Refusal(
            f"`{getattr(function, '__name__', 'conjugate')}` is not defined for {kinds or 'no arguments'}"
        )
    values = [_known(operand) for operand in operands]
    if None not in values and (folded := _constant(quietly(function, *values))):
        return folded
    kind = kind_of_parts(type(example)) or kind_of_class(type(example))
    assert kind is not None
    working = (
        kind.type
        if kind.type.is_float
        else (kind_of_parts(type(sum(map(_example, operands)) + 0j)) or FLOAT).type
    )
    setting = _Setting(cx, site, kind.weak and not isinstance(function, np.ufunc))
    result = rule(setting, *(pair_of(operand, working) for operand in operands))
    if isinstance(result, tuple):
        return Complex(Scalar(result[0], kind), Scalar(result[1], kind))
    return Scalar(result, kind)


def _example(value: Value) -> Any:
    if isinstance(value, Complex):
        return COMPLEX_CLASSES[kind_of(value)](0.5 + 0.5j)
    return as_number(value).kind.make(2)


def _known(value: Value) -> Any:
    if not isinstance(value, Complex):
        return known(value)
    real, imag = known(value.real), known(value.imag)
    return None if real is None or imag is None else COMPLEX_CLASSES[kind_of(value)](complex(real, imag))


def _constant(number: Any) -> Value | None:
    if kind_of_parts(type(number)) and (real := constant(number.real)) and (imag := constant(number.imag)):
        return Complex(real, imag)
    return constant(number)


def _by_parts(op: Op, at: _Setting, *operands: Pair) -> Pair:
    real, imag = (build.apply(op, *parts) for parts in zip(*operands, strict=True))
    return real, imag


def _multiply(at: _Setting, left: Pair, right: Pair) -> Pair:
    # As one expression, a sum of products can be seen as a contraction.
    (a, b), (c, d) = left, right
    return build.sub(build.mul(a, c), build.mul(b, d)), build.add(build.mul(a, d), build.mul(b, c))


def _is_nonzero(z: Pair) -> Expr:
    return build.any_of(cast(part, Type.BOOL) for part in z)


def _divide(at: _Setting, left: Pair, right: Pair) -> Pair:
    if not at.is_python:
        return at.formula(formulas.divide, *left, *right)
    at.cx.check(at.site, _is_nonzero(right), ZeroDivisionError, "complex division by zero")
    return at.formula(formulas.python_divide, *left, *right)


def _one(like: Pair) -> Pair:
    return build.const(1, like[0].type), build.const(0, like[0].type)


def _power(at: _Setting, base: Pair, exponent: Pair) -> Pair:
    real, imag = exponent
    if at.is_python and at.site.exact:
        is_defined = build.all_of([build.negate(build.apply(Op.LT, real, 0)), build.apply(Op.EQ, imag, 0)])
        message = "zero to a negative or complex power"
        at.cx.check(at.site, build.any_of([_is_nonzero(base), is_defined]), ZeroDivisionError, message)
    if not (isinstance(real, Const) and isinstance(imag, Const)):
        result = at.formula(formulas.power, *base, *exponent)
    elif imag.value or not float(real.value).is_integer() or abs(real.value) > formulas.LONGEST_POWER:
        result = at.formula(formulas.polar_power, *base, *exponent)
    else:
        result = _whole_power(at, base, int(real.value))
    if at.is_python and at.site.exact:
        at.cx.check(at.site, build.negate(_is_inf(at, result)), OverflowError, "complex exponentiation")
    return result


def _whole_power(at: _Setting, base: Pair, exponent: int) -> Pair:
    if exponent <= 0:
        power = _one(base) if exponent == 0 else _whole_power(at, base, -exponent)
        return at.formula(formulas.python_divide if at.is_python else formulas.divide, *_one(base), *power)
    factors = []
    for digit in reversed(f"{exponent:b}"):
        base = at.cx.evaluate_now(at.site, base[0], "base"), at.cx.evaluate_now(at.site, base[1], "base")
        factors += [base] if digit == "1" else []
        base = _multiply(at, base, base)
    return functools.reduce(functools.partial(_multiply, at), factors)


def _absolute(at: _Setting, z: Pair) -> Expr:
    size = Call("hypot", z, z[0].type)
    return with_math_errors(at.site, size, z, OverflowError) if at.is_python and at.site.exact else size


def _phase(at: _Setting, z: Pair) -> Expr:
    return Call("atan2", z[::-1], z[0].type)


def _equal(at: _Setting, left: Pair, right: Pair) -> Expr:
    return build.all_of(_by_parts(Op.EQ, at, left, right))


def _is_inf(at: _Setting, z: Pair) -> Expr:
    return build.any_of(map(is_inf, z))


def _construct(at: _Setting, real: Pair, imag: Pair | None = None) -> Pair:
    """`real + imag * 1j`, where the imaginary part of a real number takes no part."""
    if imag is None:
        return real
    zero = _one(real)[1]
    return (
        real[0] if imag[1] == zero else build.sub(real[0], imag[1]),
        imag[0] if real[1] == zero else build.add(imag[0], real[1]),
    )


def _elementary(name: str, at: _Setting, z: Pair, base: Pair | None = None) -> Pair:
    on_infinity = ValueError if name.startswith(("log", "a")) else OverflowError
    result = at.with_errors(at.formula(getattr(formulas, name), *z), z, on_infinity)
    return (
        result if base is None else at.formula(formulas.python_divide, *result, *_elementary(name, at, base))
    )


_ELEMENTARY = ("exp", "log", "log2", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh")
_INVERSES = ("asin", "acos", "atan", "asinh", "acosh", "atanh")
_GROUPS: list[tuple[Sequence[object], Callable[..., Result]]] = [
    ((operator.add, np.add), functools.partial(_by_parts, Op.ADD)),
    ((operator.sub, np.subtract), functools.partial(_by_parts, Op.SUB)),
    ((operator.neg, np.negative), functools.partial(_by_parts, Op.NEG)),
    ((operator.pos, np.positive), lambda at, z: z),
    ((operator.mul, np.multiply), _multiply),
    ((np.square,), lambda at, z: _multiply(at, z, z)),
    ((operator.truediv, np.divide), _divide),
    ((np.reciprocal,), lambda at, z: at.formula(formulas.python_divide, *_one(z), *z)),
    ((operator.pow, pow, np.power), _power),
    ((abs, np.absolute), _absolute),
    ((cmath.phase, np.angle), _phase),
    ((conjugate, np.conjugate), lambda at, z: (z[0], build.apply(Op.NEG, z[1]))),
    ((operator.eq, np.equal), _equal),
    ((operator.ne, np.not_equal), lambda at, left, right: build.negate(_equal(at, left, right))),
    ((bool,), lambda at, z: _is_nonzero(z)),
    ((cmath.isnan, np.isnan), lambda at, z: build.any_of(map(is_nan, z))),
    ((cmath.isinf, np.isinf), _is_inf),
    ((cmath.isfinite, np.isfinite), lambda at, z: build.all_of(map(is_finite, z))),
    ((cmath.rect,), lambda at, length, angle: at.formula(formulas.rect, length[0], angle[0])),
    (tuple(COMPLEX_CLASSES.values()), _construct),
    *(
        ((getattr(cmath, name, None), getattr(np, name)), functools.partial(_elementary, name))
        for name in (*_ELEMENTARY, *_INVERSES)
    ),
]
_RULES = [(function, rule) for functions, rule in _GROUPS for function in functions if function is not None]
