"""Functions whose subscripts come from the data."""

from __future__ import annotations

import functools

import numpy as np

from polyacc.frontend.python import views
from polyacc.frontend.python.arrays import elementwise, indexing, options, reductions, shapes, sizes, storage
from polyacc.frontend.python.arrays.options import ONE_VALUE, ZERO_VALUE, Handlers
from polyacc.frontend.python.arrays.sizes import ZERO, Shape
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import cast, is_nan
from polyacc.frontend.python.kinds import Kind, promote
from polyacc.frontend.python.values import NONE, Lazy, Refusal, Scalar, Site, Static, Value, View, describe
from polyacc.ir import INDEX, Expr, Op, Type, While, build

_LEFT = Static("left")


def _at(ufunc: np.ufunc, cx: Context, site: Site, a: Value, indices: Value, b: Value) -> Value:
    """Unlike `a[indices] += b`, it counts a subscript as often as it occurs."""
    if not isinstance(a, View):
        raise Refusal(f"expected an array to update, not {describe(a)}")
    places = indexing.elements(cx, site, a, indices)
    problem = "could not broadcast the values to the shape of the subscripts"
    change = storage.stretched(cx, site, storage.as_array(cx, site, b), places.shape, problem)
    change = storage.apart_from(cx, site, change, a, in_step=False)
    with storage.loops(cx, site, places.shape) as at:
        place, term = indexing.place_in(places, at), change.element(at)
        new = elementwise.apply(cx, site, ufunc, *(Scalar(one, Kind(one.type)) for one in (place, term)))
        assert isinstance(new, Scalar)
        storage.emit(cx, site, place, cast(new.expr, a.type))
    return NONE


def _bincount(
    cx: Context, site: Site, x: Value, weights: Value = NONE, minlength: Value = ZERO_VALUE
) -> Value:
    bins = storage.as_array(cx, site, storage.materialise(cx, site, x))
    if len(bins.shape) != 1 or not INDEX.holds(bins.type):
        raise Refusal("`bincount` takes integers along one dimension")
    bins = elementwise.cast_to(bins, INDEX)
    if weights != NONE:
        weights = storage.as_array(cx, site, weights)
        same = sizes.equal(bins.shape[0], weights.shape[0]) if len(weights.shape) == 1 else build.FALSE
        cx.check(site, same, ValueError, "the weights and the bins differ in length")
    (least,) = options.shape_of(cx, site, minlength)
    lane = reductions.Lane(cx, site, bins)
    lowest, highest = (lane.fold(op, INDEX) for op in (Op.MIN, Op.MAX))
    cx.check(site, build.apply(Op.GE, lowest, 0), ValueError, "`bincount` takes no negative values")
    length = build.maximum(build.add(build.minimum(highest, INDEX.max - 1), 1), least)
    type = INDEX if weights == NONE else Type.F64
    counts = storage.allocate(cx, site, cx.name_of_result, type, (length,))
    storage.store(cx, site, counts, ZERO_VALUE)
    _at(np.add, cx, site, counts, bins, ONE_VALUE if weights == NONE else weights)
    return counts


def _bisect(cx: Context, site: Site, table: View, value: Expr, is_left: bool) -> Expr:
    """The number of sorted elements that come before the value, where NaN comes last."""
    low, high, middle = (cx.names.variable(name) for name in ("low", "high", "middle"))
    value = cx.evaluate_now(site, value)
    storage.emit(cx, site, low, ZERO)
    storage.emit(cx, site, high, table.shape[0])

    def precedes(a: Expr, b: Expr) -> Expr:
        is_to_nan = build.all_of([is_nan(b), build.negate(is_nan(a))]) if a.type.is_float else build.FALSE
        return build.any_of([build.apply(Op.LT, a, b), is_to_nan])

    with cx.branch() as body:
        storage.emit(cx, site, middle, build.apply(Op.SHR, build.add(low, high), 1))
        entry = cast(views.place(site, table, [middle]), value.type)
        goes_on = cx.evaluate_now(
            site, precedes(entry, value) if is_left else build.negate(precedes(value, entry))
        )
        storage.emit(cx, site, low, build.select(goes_on, build.add(middle, 1), low))
        storage.emit(cx, site, high, build.select(goes_on, high, middle))
    cx.code.append(While(build.apply(Op.LT, low, high), tuple(body), position=site.position))
    return low


def _line(cx: Context, site: Site, value: Value) -> View:
    view = storage.materialise(cx, site, value)
    if len(view.axes) != 1:
        raise Refusal(f"expected an array of one dimension, not of {len(view.axes)}")
    return view


def _for_each(cx: Context, site: Site, array: Lazy) -> Value:
    """An element that takes a loop is worked out once."""
    return storage.copied(cx, site, array, cx.name_of_result) if array.shape else storage.result(array)


def _search_sorted(cx: Context, site: Site, a: Value, v: Value, side: Value = _LEFT) -> Value:
    table, values, end = _line(cx, site, a), storage.as_array(cx, site, v), options.literal(side, "`side`")
    if end not in ("left", "right"):
        raise Refusal("`side` must be 'left' or 'right'")
    type = promote([Kind(table.type), Kind(values.type)]).type

    def element(at: Shape) -> Expr:
        return _bisect(cx, site, table, cast(values.element(at), type), end == "left")

    return _for_each(cx, site, Lazy(values.shape, INDEX, element))


def _interpolate(cx: Context, site: Site, x: Value, xp: Value, fp: Value) -> Value:
    values, knots, heights = storage.as_array(cx, site, x), _line(cx, site, xp), _line(cx, site, fp)
    (count,) = knots.shape
    usable = build.all_of([sizes.equal(count, heights.shape[0]), build.apply(Op.GT, count, 0)])
    cx.check(site, usable, ValueError, "`xp` and `fp` must have one length, which is not 0")

    def element(at: Shape) -> Expr:
        here = cx.evaluate_now(site, cast(values.element(at), Type.F64))
        after = _bisect(cx, site, knots, here, is_left=False)
        ends = build.maximum(build.sub(after, 1), 0), build.minimum(after, build.sub(count, 1))
        x0, x1, y0, y1 = (
            cx.evaluate_now(site, cast(views.place(site, view, [end]), Type.F64))
            for view in (knots, heights)
            for end in ends
        )
        slope = cx.evaluate_now(site, build.apply(Op.DIV, build.sub(y1, y0), build.sub(x1, x0)))
        ahead, back = (build.add(build.mul(slope, build.sub(here, u)), y) for u, y in ((x0, y0), (x1, y1)))
        # Next to an infinite height NumPy tries the other end, and then a level line.
        level = build.select(build.all_of([is_nan(back), sizes.equal(y0, y1)]), y0, back)
        on_knot = build.any_of([sizes.equal(*ends), sizes.equal(here, x0)])
        inside = build.select(on_knot, y0, build.select(is_nan(ahead), level, ahead))
        return build.select(build.all_of([is_nan(here), build.apply(Op.GT, count, 1)]), here, inside)

    return _for_each(cx, site, Lazy(values.shape, Type.F64, element))


def _flat_nonzero(cx: Context, site: Site, a: Value) -> Value:
    return storage.nonzero(cx, site, shapes.ravel(cx, site, a))[0]


FUNCTIONS: Handlers = {
    **{
        ufunc.at: functools.partial(_at, ufunc)
        for ufunc in (np.add, np.subtract, np.multiply, np.minimum, np.maximum)
    },
    np.bincount: _bincount,
    np.searchsorted: _search_sorted,
    np.ndarray.searchsorted: _search_sorted,
    np.interp: _interpolate,
    np.nonzero: storage.nonzero,
    np.ndarray.nonzero: storage.nonzero,
    np.flatnonzero: _flat_nonzero,
}
