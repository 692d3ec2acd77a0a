"""Functions that extend an array, or take differences along its axes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from polyacc.frontend.python import views
from polyacc.frontend.python.arrays import elementwise, options, shapes, sizes, storage
from polyacc.frontend.python.arrays.options import LAST_AXIS, ONE_VALUE, ZERO_VALUE, Handlers
from polyacc.frontend.python.arrays.sizes import BACK, ONE, ZERO, Shape
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import cast, convert
from polyacc.frontend.python.values import NONE, Lazy, Refusal, Site, Slice, Static, Value, as_number, integer
from polyacc.ir import Expr, Op, Type, build

_HIGHEST_DIFFERENCE = 8
_CONSTANT = Static("constant")


def _mapped(array: Lazy, axis: int, extent: Expr, source: Callable[[Expr], Expr]) -> Lazy:
    """The array with this extent along an axis, where `source` tells which element each one is."""
    shape = (*array.shape[:axis], extent, *array.shape[axis + 1 :])
    return Lazy(shape, array.type, lambda at: array.element((*at[:axis], source(at[axis]), *at[axis + 1 :])))


def _wrapped(array: Lazy, axis: int, extent: Expr, shift: Expr) -> Lazy:
    period = array.shape[axis]
    return _mapped(array, axis, extent, lambda at: build.apply(Op.FLOOR_MOD, build.sub(at, shift), period))


def _roll(cx: Context, site: Site, a: Value, shift: Value, axis: Value = NONE) -> Value:
    array = storage.as_array(cx, site, a)
    if axis == NONE and len(array.shape) != 1:
        flat = _roll(cx, site, shapes.ravel(cx, site, array), shift)
        return shapes.reshape(cx, site, flat, tuple(map(integer, array.shape)))
    shifts, axes = options.items_of(shift), options.items_of(ZERO_VALUE if axis == NONE else axis)
    count = max(len(shifts), len(axes))
    if not count or not {len(shifts), len(axes)} <= {1, count}:
        raise Refusal("the shifts do not match the axes")
    for by, given in zip(shifts * (count // len(shifts)), axes * (count // len(axes)), strict=True):
        each = options.axis_of(given, len(array.shape))
        array = _wrapped(array, each, array.shape[each], options.whole_number(cx, site, by, "a shift"))
    return array


def _tile(cx: Context, site: Site, A: Value, reps: Value) -> Value:
    view, counts = storage.materialise(cx, site, A), options.shape_of(cx, site, reps)
    while len(view.axes) < len(counts):
        view = shapes.along(site, view, 0, None)
    array = storage.as_array(cx, site, view)
    for axis, count in enumerate(counts, len(view.axes) - len(counts)):
        if count != ONE:
            array = _wrapped(array, axis, build.mul(count, array.shape[axis]), ZERO)
    return array


def _repeat(cx: Context, site: Site, a: Value, repeats: Value, axis: Value = NONE) -> Value:
    array = storage.as_array(cx, site, shapes.ravel(cx, site, a) if axis == NONE else a)
    each = options.axis_of(ZERO_VALUE if axis == NONE else axis, len(array.shape))
    (count,) = options.shape_of(cx, site, as_number(repeats))
    return _mapped(
        array, each, build.mul(array.shape[each], count), lambda at: build.apply(Op.FLOOR_DIV, at, count)
    )


def _pad(
    cx: Context,
    site: Site,
    array: Value,
    pad_width: Value,
    mode: Value = _CONSTANT,
    *,
    constant_values: Value = ZERO_VALUE,
) -> Value:
    padded, style = (
        storage.as_array(cx, site, storage.materialise(cx, site, array)),
        options.literal(mode, "`mode`"),
    )
    if style not in ("constant", "edge", "wrap"):
        raise Refusal("the modes of `pad` that are supported are 'constant', 'edge' and 'wrap'")
    rank, widths = len(padded.shape), options.items_of(pad_width)
    pairs = widths if all(isinstance(width, tuple) for width in widths) else (widths,)
    if len(pairs) not in (1, rank) or not all(len(options.items_of(pair)) in (1, 2) for pair in pairs):
        raise Refusal("the widths do not match the array's axes")
    filler = storage.assignable(cx, site, as_number(constant_values), padded.type, ()).element(())
    for axis in range(rank):
        margins = options.shape_of(cx, site, pairs[axis % len(pairs)])
        if style != "constant":
            has_source = build.any_of(
                [sizes.equal(build.add(*margins), 0), build.apply(Op.GT, padded.shape[axis], 0)]
            )
            cx.check(site, has_source, ValueError, "an empty axis can only be padded with a constant")
        padded = _padded(padded, axis, margins[0], margins[-1], style, filler)
    return padded


def _padded(array: Lazy, axis: int, before: Expr, after: Expr, style: str, filler: Expr) -> Lazy:
    extent, last = build.add(array.shape[axis], before, after), build.sub(array.shape[axis], 1)
    if style == "wrap":
        return _wrapped(array, axis, extent, before)
    if style == "edge":
        return _mapped(
            array, axis, extent, lambda at: build.minimum(build.maximum(build.sub(at, before), 0), last)
        )
    inner = _mapped(array, axis, extent, lambda at: build.sub(at, before))

    def element(at: Shape) -> Expr:
        return build.select(build.between(build.sub(at[axis], before), 0, last), inner.element(at), filler)

    return Lazy(inner.shape, inner.type, element)


def _diff(cx: Context, site: Site, a: Value, n: Value = ONE_VALUE, axis: Value = LAST_AXIS) -> Value:
    order = options.small_integer(n, "`n`")
    if order not in range(_HIGHEST_DIFFERENCE + 1):
        raise Refusal(f"the order of a difference must be from 0 to {_HIGHEST_DIFFERENCE}")
    for _ in range(order):
        view = storage.materialise(cx, site, a)
        each = options.axis_of(axis, len(view.axes))
        parts = (
            shapes.along(site, view, each, part) for part in (Slice(ONE, None, ONE), Slice(None, BACK, ONE))
        )
        a = elementwise.operate(cx, site, Op.NE if view.type is Type.BOOL else Op.SUB, *parts)
    return a


def _gradient(cx: Context, site: Site, f: Value, *varargs: Value, axis: Value = NONE) -> Value:
    """For even spacings."""
    view = storage.materialise(cx, site, f)
    axes, type = options.axes_of(axis, len(view.axes)), view.type if view.type.is_float else Type.F64
    if len(varargs) not in (0, 1, len(axes)):
        raise Refusal("the spacings do not match the axes")
    spacings = [convert(storage.operand(cx, site, as_number(one)), type) for one in varargs or (ONE_VALUE,)]

    def slope(axis: int, spacing: Expr) -> Lazy:
        last = build.sub(view.shape[axis], 1)
        cx.check(
            site, build.apply(Op.GE, last, 1), ValueError, "a gradient needs two elements along its axis"
        )

        def element(at: Shape) -> Expr:
            ends = build.minimum(build.add(at[axis], 1), last), build.maximum(build.sub(at[axis], 1), 0)
            heights = (
                cast(views.place(site, view, (*at[:axis], end, *at[axis + 1 :])), type) for end in ends
            )
            return build.apply(Op.DIV, build.sub(*heights), build.mul(cast(build.sub(*ends), type), spacing))

        return Lazy(view.shape, type, element)

    slopes = tuple(slope(each, spacings[number % len(spacings)]) for number, each in enumerate(axes))
    return slopes[0] if len(slopes) == 1 else slopes


FUNCTIONS: Handlers = {
    np.roll: _roll,
    np.tile: _tile,
    np.repeat: _repeat,
    np.ndarray.repeat: _repeat,
    np.pad: _pad,
    np.diff: _diff,
    np.gradient: _gradient,
}
