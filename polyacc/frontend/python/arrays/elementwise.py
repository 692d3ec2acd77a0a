"""Operators and functions of numbers, applied to each element of broadcast arrays."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from polyacc.frontend.python import arithmetic, functions
from polyacc.frontend.python.arrays import broadcasting, options, storage
from polyacc.frontend.python.arrays.options import ZERO_VALUE, Handlers
from polyacc.frontend.python.arrays.sizes import Shape
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import cast, convert, truth
from polyacc.frontend.python.kinds import FLOAT, INT, Kind, dtype_of, result_kind
from polyacc.frontend.python.values import (
    NONE,
    ArrayValue,
    Lazy,
    Masked,
    Mixed,
    Number,
    Refusal,
    Scalar,
    Site,
    Value,
    View,
    as_number,
    describe,
    known,
)
from polyacc.ir import Expr, Load, Op, Type, build, walk
from polyacc.ir.operations import COMPARISONS

#: A formula with more operations goes into a variable: a square repeats its operand, so sizes can explode.
_LARGEST_FORMULA = 80
#: Larger powers of ten are not exact as floats.
_MOST_DECIMALS = 22
#: NumPy takes these powers of an array by other functions, which differ at infinities, zeros and bools.
_SPECIAL_POWERS = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}


def has_array(values: Sequence[Value]) -> bool:
    return any(isinstance(value, ArrayValue) for value in values)


def broadcast(cx: Context, site: Site, function: Callable[..., Number], operands: Sequence[Value]) -> Value:
    """`function` takes a scalar for each operand. It is called each time that an element's code is needed."""
    if all(isinstance(operand, Scalar | Mixed) for operand in operands):
        return function(*operands)
    if mask := common_mask(cx, operands):
        inner = [operand.values if isinstance(operand, Masked) else operand for operand in operands]
        values = broadcast(cx, site, function, inner)
        assert isinstance(values, Lazy)
        if not storage.may_raise(cx, values):  # or an element that is left out might
            return Masked(values, mask)
    parts = [
        storage.operand(cx, site, one) if isinstance(one, Scalar | Mixed) else storage.as_array(cx, site, one)
        for one in operands
    ]
    shape = broadcasting.common_shape(cx, site, [part.shape for part in parts if isinstance(part, Lazy)])
    problem = broadcasting.MISMATCH
    parts = [storage.stretched(cx, site, p, shape, problem) if isinstance(p, Lazy) else p for p in parts]

    def element(at: Shape) -> Expr:
        number = function(*(Scalar(p.element(at), Kind(p.type)) if isinstance(p, Lazy) else p for p in parts))
        expr = convert(number, number.kind.type)
        is_large = next(itertools.islice(_operations(expr), _LARGEST_FORMULA, None), None) is not None
        return cx.evaluate_now(site, expr) if is_large else expr

    return storage.result(storage.lazy(cx, shape, element))


def _operations(expr: Expr) -> Iterator[Expr]:
    yield expr
    for operand in () if isinstance(expr, Load) else walk.operands(expr):
        yield from _operations(operand)


def is_same_mask(cx: Context, a: Lazy, b: Lazy) -> bool:
    first, second = (storage.sample(cx, len(mask.shape), mask.element) for mask in (a, b))
    return a.shape == b.shape and first == second


def common_mask(cx: Context, operands: Sequence[Value]) -> Lazy | None:
    """The mask, if the operation can be done in place of the elements that it selects."""
    first = next((operand for operand in operands if isinstance(operand, Masked)), None)
    if first is None:
        return None
    return first.mask if all(goes_with(cx, first, operand) for operand in operands) else None


def goes_with(cx: Context, selected: Masked, value: Value) -> bool:
    """Whether `value` can be lined up with all the elements, without counting those that are selected."""
    rank = len(selected.values.shape)
    match value:
        case Masked(values, mask):
            return len(values.shape) == rank and is_same_mask(cx, mask, selected.mask)
        case View() | Lazy():
            return len(value.shape) <= rank - len(selected.mask.shape)
    return isinstance(value, Scalar | Mixed)


def operate(cx: Context, site: Site, op: Op, *operands: Value) -> Value:
    """One of Python's operators."""
    base, exponent = operands[0], operands[-1]
    if op is Op.POW and isinstance(base, ArrayValue) and isinstance(exponent, Scalar) and exponent.kind.weak:
        special = _SPECIAL_POWERS.get(known(exponent))
        if special and (base.type.is_float or (special is np.square and exponent.kind == INT)):
            return apply(cx, site, special, base)
    function = arithmetic.compare if op in COMPARISONS else arithmetic.arithmetic
    return broadcast(cx, site, functools.partial(function, site, op), operands)


def apply(cx: Context, site: Site, function: object, *operands: Value) -> Value:
    """One of the functions that `functions` knows for numbers."""
    builtin = functions.find(function)
    assert builtin is not None
    return broadcast(cx, site, functools.partial(builtin.translate, site), operands)


def converted(cx: Context, site: Site, value: Value, type: Type) -> Value:
    """`value.astype(type)`."""
    return broadcast(cx, site, lambda number: Scalar(convert(number, type), Kind(type)), [value])


def type_of(value: Value) -> Type:
    return value.type if isinstance(value, ArrayValue) else as_number(value).kind.type


def require_same_kind(cx: Context, site: Site, source: Type, target: Type) -> None:
    """NumPy's rule for `out=` and for the operators that work in place."""
    allowed = bool(np.can_cast(dtype_of(source), dtype_of(target), "same_kind"))
    message = f"cannot cast the result from {source} to {target} with casting rule 'same_kind'"
    cx.check(site, build.const(allowed, Type.BOOL), TypeError, message)


def cast_to(array: Lazy, type: Type) -> Lazy:
    return Lazy(array.shape, type, lambda at: cast(array.element(at), type))


def store_result(cx: Context, site: Site, out: Value, value: Value) -> Value:
    """Puts a function's result in its argument `out`, if that is given."""
    if out == NONE:
        return value
    if isinstance(out, tuple) and len(out) == 1:
        (out,) = out
    if not isinstance(out, ArrayValue):
        raise Refusal(f"`out` must be an array, not {describe(out)}")
    target = storage.materialise(cx, site, out)
    if not (isinstance(value, Scalar | Mixed) and value.kind.weak and not value.kind.type.is_float):
        value = storage.as_array(cx, site, value)
        require_same_kind(cx, site, value.type, target.type)
        fits = build.const(len(value.shape) <= len(target.shape), Type.BOOL)
        cx.check(site, fits, ValueError, "the result has more dimensions than the array that is to take it")
    storage.store(cx, site, target, value)
    return target


def update(
    cx: Context, site: Site, operation: Callable[[Value, Value], Value], old: ArrayValue, change: Value
) -> Value:
    """What an operator that works in place stores."""
    if isinstance(change, View | Lazy) and not isinstance(old, Masked):
        problem = "could not broadcast the operand to the shape of the array that it updates"
        fits = build.const(len(change.shape) <= len(old.shape), Type.BOOL)
        cx.check(site, fits, ValueError, problem)
        old = storage.as_array(cx, site, old)
        change = storage.stretched(cx, site, storage.as_array(cx, site, change), old.shape, problem)
    new = operation(old, change)
    if isinstance(new, ArrayValue):
        require_same_kind(cx, site, new.type, old.type)
    return new


def call(
    function: object, cx: Context, site: Site, *operands: Value, out: Value = NONE, dtype: Value = NONE
) -> Value:
    """A function of numbers, called as a ufunc is."""
    builtin = functions.find(function)
    assert builtin is not None
    if isinstance(function, np.ufunc) and len(operands) == function.nin + 1 and out == NONE:
        operands, out = operands[:-1], operands[-1]
    if len(operands) not in builtin.arities:
        raise Refusal(f"this function does not take {len(operands)} argument(s)")
    if isinstance(operands[0], View) and function is dtype_of(operands[0].type).type:
        return operands[0]  # `np.float64(x)` is `np.asarray(x, np.float64)`
    if dtype != NONE:
        type = options.type_of(dtype, Type.F64)
        for operand in operands:
            if isinstance(operand, ArrayValue):
                require_same_kind(cx, site, operand.type, type)
        operands = tuple(converted(cx, site, operand, type) for operand in operands)
    return store_result(cx, site, out, apply(cx, site, function, *operands))


def _where(cx: Context, site: Site, condition: Value, x: Value = NONE, y: Value = NONE) -> Value:
    if x == NONE and y == NONE:
        return storage.nonzero(cx, site, condition)

    def choose(holds: Number, then: Number, otherwise: Number) -> Scalar:
        kind = result_kind(_where_of_scalars, then.kind, otherwise.kind)
        if kind is None:
            raise Refusal(f"{then.kind} and {otherwise.kind} have no common type")
        return Scalar(
            build.select(truth(holds), convert(then, kind.type), convert(otherwise, kind.type)), kind
        )

    # Both sides are worked out everywhere, as far as errors can tell.
    arms = [storage.for_some_elements(cx, site, arm) if isinstance(arm, Lazy) else arm for arm in (x, y)]
    arms = [storage.operand(cx, site, arm) if isinstance(arm, Scalar | Mixed) else arm for arm in arms]
    return broadcast(cx, site, choose, [condition, *arms])


def _where_of_scalars(then: Any, otherwise: Any) -> Any:
    return np.where(True, then, otherwise)[()]


def _clip(
    cx: Context,
    site: Site,
    a: Value,
    a_min: Value = NONE,
    a_max: Value = NONE,
    out: Value = NONE,
    *,
    min: Value = NONE,
    max: Value = NONE,
) -> Value:
    low, high = (keyword if given == NONE else given for given, keyword in ((a_min, min), (a_max, max)))
    type = type_of(a)
    if type.is_integer and any(isinstance(one, Scalar) and one.kind == INT for one in (low, high)):
        # Unlike `minimum` and `maximum`, `clip` takes a Python int beyond the type's range.
        least, most = (Scalar(build.const(end, type), Kind(type)) for end in (type.min, type.max))
        low, high = least if low == NONE else low, most if high == NONE else high
    limits = [(one, limit) for one, limit in ((np.maximum, low), (np.minimum, high)) if limit != NONE]
    function = np.clip if len(limits) == 2 else limits[0][0] if limits else np.positive
    return call(function, cx, site, a, *(limit for _, limit in limits), out=out)


def _round(cx: Context, site: Site, a: Value, decimals: Value = ZERO_VALUE, out: Value = NONE) -> Value:
    places = options.small_integer(decimals, "`decimals`")
    if places == 0 or (places > 0 and not type_of(a).is_float):
        return call(np.round, cx, site, a, out=out)
    if not type_of(a).is_float or abs(places) > _MOST_DECIMALS:
        raise Refusal(f"rounding {type_of(a)} to {places} decimals is not supported")
    scale = Scalar(build.const(10.0 ** abs(places), Type.F64), FLOAT)
    there, back = (np.multiply, np.divide) if places > 0 else (np.divide, np.multiply)
    return call(back, cx, site, apply(cx, site, np.rint, apply(cx, site, there, a, scale)), scale, out=out)


FUNCTIONS: Handlers = {
    np.where: _where,
    np.clip: _clip,
    np.ndarray.clip: _clip,
    np.round: _round,
    np.around: _round,
    np.ndarray.round: _round,
}
