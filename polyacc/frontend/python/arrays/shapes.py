"""Functions that rearrange elements."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from polyacc.frontend.python import views
from polyacc.frontend.python.arrays import broadcasting, elementwise, indexing, options, sizes, storage
from polyacc.frontend.python.arrays.options import ONE_VALUE, ZERO_VALUE, Handlers
from polyacc.frontend.python.arrays.sizes import BACK, ONE, ZERO, Shape
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.kinds import Kind, promote
from polyacc.frontend.python.powers import is_natural
from polyacc.frontend.python.values import (
    NONE,
    Axis,
    Flat,
    Lazy,
    Refusal,
    Reshaping,
    Site,
    Slice,
    Value,
    View,
    as_number,
    integer,
)
from polyacc.ir import Expr, Op, Type, build


def along(site: Site, view: View, axis: int, part: Slice | None) -> View:
    return views.index(site, view, [*[views.WHOLE_AXIS] * axis, part])


def _permuted(view: View, order: Sequence[int]) -> View:
    return replace(view, axes=tuple(view.axes[axis] for axis in order))


def _transpose(cx: Context, site: Site, a: Value, axes: Value = NONE) -> Value:
    view = storage.materialise(cx, site, a)
    order = options.axes_of(axes, len(view.axes))
    if len(order) != len(view.axes):
        raise Refusal("the axes do not match the array's")
    return _permuted(view, order[::-1] if axes == NONE else order)


def _packed(items: tuple[Value, ...]) -> Value:
    """A method's `(2, 3)` or `2, 3`."""
    return items[0] if len(items) == 1 else items or NONE


def _transpose_method(cx: Context, site: Site, a: Value, *axes: Value) -> Value:
    return _transpose(cx, site, a, _packed(axes))


def _swap_axes(cx: Context, site: Site, a: Value, axis1: Value, axis2: Value) -> Value:
    view = storage.materialise(cx, site, a)
    first, second = (options.axis_of(axis, len(view.axes)) for axis in (axis1, axis2))
    return _permuted(view, [{first: second, second: first}.get(axis, axis) for axis in range(len(view.axes))])


def _flip(cx: Context, site: Site, m: Value, axis: Value = NONE) -> Value:
    view = storage.materialise(cx, site, m)
    for each in options.axes_of(axis, len(view.axes)):
        view = along(site, view, each, Slice(None, None, BACK))
    return view


def _expand_dims(cx: Context, site: Site, a: Value, axis: Value) -> Value:
    view = storage.materialise(cx, site, a)
    return along(site, view, options.axis_of(axis, len(view.axes) + 1), None)


def reshape(cx: Context, site: Site, a: Value, shape: Value) -> View:
    view = storage.materialise(cx, site, a)
    wanted = [options.whole_number(cx, site, item, "a dimension") for item in options.items_of(shape)]
    size = build.mul(*view.shape)
    given = [extent for extent in wanted if extent != BACK]
    if len(wanted) - len(given) > 1:
        raise Refusal("only one dimension can be -1")
    valid = [is_natural(site, extent) for extent in given]
    if BACK in wanted:
        valid.append(build.apply(Op.NE, build.mul(*given), 0))
        wanted[wanted.index(BACK)] = _quotient(view.shape, given)
    valid.append(sizes.equal(build.mul(*wanted), size))
    cx.check(site, build.all_of(valid), ValueError, "the array cannot be given this shape")
    long_axes = [axis for axis in view.axes if axis.extent != ONE]
    if [axis.extent for axis in long_axes] == [extent for extent in wanted if extent != ONE]:
        return replace(view, axes=tuple(views.NEW_AXIS if n == ONE else long_axes.pop(0) for n in wanted))
    return _through(
        cx, site, view, tuple(wanted), [build.mul(*wanted[cut:]) for cut in range(1, len(wanted) + 1)]
    )


def _quotient(factors: Shape, divisors: Sequence[Expr]) -> Expr:
    left, rest = list(factors), []
    for divisor in divisors:
        if divisor in left:
            left.remove(divisor)
        else:
            rest.append(divisor)
    return build.apply(Op.FLOOR_DIV, build.mul(*left), build.mul(*rest))


def _through(
    cx: Context, site: Site, view: View, shape: Shape, cuts: Sequence[Expr], unit: Expr = ONE
) -> View:
    """NumPy makes a view if the elements lie `unit` apart, but for gaps after blocks of sizes in `cuts`."""
    conditions = [views.is_view(view)]
    block: Expr = ONE
    expected = unit
    for axis, extent in () if _is_dense(cx, view) else reversed(list(enumerate(view.shape))):
        stride, is_short = views.stride(site, view, axis), sizes.equal(extent, 1)
        ways = [is_short, sizes.equal(stride, expected), *(sizes.equal(block, cut) for cut in cuts)]
        conditions.append(build.TRUE if build.TRUE in ways else build.any_of(ways))
        expected = build.select(is_short, expected, build.mul(extent, stride))
        block = build.mul(extent, block)
    return views.spanning(
        view.array, shape, Reshaping(view, shape, build.all_of(conditions), is_packed=not cuts)
    )


def _is_dense(cx: Context, view: View) -> bool:
    if view.through and views.is_reshaped_whole(view):
        return _is_dense(cx, view.through.source)
    return view.array in cx.local_arrays and view == views.whole(view.array)


def _reshape_method(cx: Context, site: Site, a: Value, *shape: Value) -> Value:
    return reshape(cx, site, a, _packed(shape))


def without_gaps(is_flat: bool, unit: Expr, cx: Context, site: Site, a: Value) -> View:
    """`ravel` or `ascontiguousarray`. Without gaps, the elements lie `unit` apart."""
    view = storage.materialise(cx, site, a)
    shape = (build.mul(*view.shape),) if is_flat else view.shape or (ONE,)
    return _through(cx, site, view, shape, (), unit)


ravel = functools.partial(without_gaps, True, ONE)


def flat(cx: Context, site: Site, a: Value) -> Flat:
    view = storage.materialise(cx, site, a)
    shape = (build.mul(*view.shape),)
    return Flat(views.spanning(view.array, shape, Reshaping(view, shape, views.is_view(view))))


def _flatten(cx: Context, site: Site, a: Value) -> Value:
    return storage.as_array(cx, site, ravel(cx, site, a))


def diagonal(cx: Context, site: Site, a: Value, offset: Value = ZERO_VALUE) -> View | Lazy:
    array = (
        storage.steady_view(cx, site, a) if isinstance(a, View) else storage.for_some_elements(cx, site, a)
    )
    shift = options.whole_number(cx, site, offset, "an offset")
    if len(array.shape) != 2:
        raise Refusal("a diagonal needs two dimensions")
    row, column = build.maximum(build.sub(0, shift), 0), build.maximum(shift, 0)
    height, width = (
        sizes.range_length(site, *pair, ONE) for pair in zip((row, column), array.shape, strict=True)
    )
    count = broadcasting.kept(cx, site, sizes.usually(build.apply(Op.LE, height, width), height, width))
    if isinstance(array, View):
        corner = replace(views.moved(array, (row, column)), axes=array.axes)
        through = Reshaping(corner, (count,), views.is_view(array), is_diagonal=True)
        return views.spanning(array.array, (count,), through)
    return Lazy(
        (count,), array.type, lambda at: array.element((build.add(at[0], row), build.add(at[0], column)))
    )


def _diag(cx: Context, site: Site, v: Value) -> Value:
    array = storage.as_array(cx, site, v)
    if len(array.shape) != 1:
        return diagonal(cx, site, v if isinstance(v, View) else array)
    return Lazy(
        array.shape * 2, array.type, lambda at: build.select(sizes.equal(*at), array.element(at[:1]), 0)
    )


def _fill_diagonal(cx: Context, site: Site, a: Value, val: Value) -> Value:
    view = storage.materialise(cx, site, a)
    places = storage.as_array(cx, site, diagonal(cx, site, view))
    source = storage.assignable(cx, site, as_number(val), view.type, places.shape)
    with storage.loops(cx, site, places.shape) as at:
        storage.emit(cx, site, indexing.place_in(places, at), source.element(at))
    return NONE


def _take(cx: Context, site: Site, a: Value, indices: Value, axis: Value = NONE) -> Value:
    view = ravel(cx, site, a) if axis == NONE else storage.materialise(cx, site, a)
    before = [views.WHOLE_AXIS] * (0 if axis == NONE else options.axis_of(axis, len(view.axes)))
    where = storage.as_array(cx, site, indices)
    where = elementwise.cast_to(where, ZERO.type) if where.type is Type.BOOL else where
    return storage.result(indexing.elements(cx, site, view, (*before, where)))


def _parts(cx: Context, site: Site, arrays: Value) -> list[View]:
    if not isinstance(arrays, tuple) or not arrays:
        raise Refusal("expected a tuple or a list of arrays")
    return [storage.materialise(cx, site, item) for item in arrays]


def _joined(cx: Context, site: Site, parts: Sequence[View], axis: int) -> View:
    shape = parts[0].shape
    for part in parts:
        if len(part.shape) != len(shape):
            raise Refusal("the arrays differ in their numbers of dimensions")
        same = [
            sizes.equal(a, b) for n, (a, b) in enumerate(zip(shape, part.shape, strict=True)) if n != axis
        ]
        cx.check(site, build.all_of(same), ValueError, "the arrays' other dimensions must match")
    length = build.add(*(part.shape[axis] for part in parts))
    type = promote(Kind(part.type) for part in parts).type
    whole = storage.allocate(cx, site, cx.name_of_result, type, (*shape[:axis], length, *shape[axis + 1 :]))
    start: Expr = ZERO
    for part in parts:
        axes = tuple(Axis(base, ONE, extent) for base, extent in enumerate(part.shape))
        origin = tuple(start if base == axis else ZERO for base in range(len(shape)))
        storage.write(cx, site, View(whole.array, origin, axes), storage.as_array(cx, site, part))
        start = build.add(start, part.shape[axis])
    return whole


def _concatenate(cx: Context, site: Site, arrays: Value, axis: Value = ZERO_VALUE) -> Value:
    parts = _parts(cx, site, arrays)
    return _joined(cx, site, parts, options.axis_of(axis, len(parts[0].axes)))


def stack(cx: Context, site: Site, arrays: Value, axis: Value = ZERO_VALUE) -> Value:
    parts = tuple(_expand_dims(cx, site, part, axis) for part in _parts(cx, site, arrays))
    return _concatenate(cx, site, parts, axis)


def _stack_along(axis: int, rank: int, new_axis: int, cx: Context, site: Site, tup: Value) -> Value:
    """Parts of less than `rank` dimensions get new ones, at `new_axis` where they have one already."""
    parts = _parts(cx, site, tup)
    for number, part in enumerate(parts):
        while len(part.axes) < rank:
            part = parts[number] = along(site, part, min(new_axis, len(part.axes)), None)
    return _joined(cx, site, parts, min(axis, len(parts[0].axes) - 1))


def fact(name: str, cx: Context, site: Site, a: Value) -> Value:
    """The attribute `shape`, `size` or `ndim`."""
    shape = storage.shape_of(cx, site, a)
    return (
        tuple(map(integer, shape))
        if name == "shape"
        else integer(build.mul(*shape) if name == "size" else len(shape))
    )


FUNCTIONS: Handlers = {
    **{getattr(np, name): functools.partial(fact, name) for name in ("shape", "size", "ndim")},
    np.transpose: _transpose,
    np.swapaxes: _swap_axes,
    np.flip: _flip,
    np.flipud: functools.partial(_flip, axis=ZERO_VALUE),
    np.fliplr: functools.partial(_flip, axis=ONE_VALUE),
    np.expand_dims: _expand_dims,
    np.reshape: reshape,
    np.ravel: ravel,
    np.ascontiguousarray: functools.partial(without_gaps, False, ONE),
    np.diag: _diag,
    np.diagonal: diagonal,
    np.fill_diagonal: _fill_diagonal,
    np.take: _take,
    np.concatenate: _concatenate,
    np.stack: stack,
    np.hstack: functools.partial(_stack_along, 1, 1, 0),
    np.vstack: functools.partial(_stack_along, 0, 2, 0),
    np.column_stack: functools.partial(_stack_along, 1, 2, 1),
    np.ndarray.transpose: _transpose_method,
    np.ndarray.swapaxes: _swap_axes,
    np.ndarray.reshape: _reshape_method,
    np.ndarray.ravel: ravel,
    np.ndarray.flatten: _flatten,
    np.ndarray.diagonal: diagonal,
    np.ndarray.take: _take,
}
