"""Subscripts and slices of arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from polyacc.frontend.python.arrays import sizes
from polyacc.frontend.python.arrays.sizes import Shape, resolve
from polyacc.frontend.python.kinds import Kind
from polyacc.frontend.python.values import Axis, Refusal, Reshaping, Scalar, Site, Slice, View
from polyacc.ir import Array, Expr, Load, Op, Subscript, build, source_name

ZERO, ONE = sizes.ZERO, sizes.ONE

WHOLE_AXIS = Slice(None, None, ONE)
NEW_AXIS = Axis(0, ZERO, ONE)


def spanning(array: Array, shape: Shape, through: Reshaping | None = None) -> View:
    axes = tuple(Axis(base, ONE, extent) for base, extent in enumerate(shape))
    return View(array, (ZERO,) * len(axes), axes, through)


def whole(array: Array) -> View:
    return spanning(array, array.shape)


def transposed(view: View) -> View:
    return replace(view, axes=view.axes[::-1])


def map_view(view: View, change: Callable[[Expr], Expr]) -> View:
    axes = tuple(Axis(axis.base, change(axis.step), change(axis.extent)) for axis in view.axes)
    if through := view.through:
        source, shape = map_view(through.source, change), tuple(map(change, through.shape))
        through = replace(through, source=source, shape=shape, is_view=change(through.is_view))
    return View(view.array, tuple(map(change, view.origin)), axes, through)


def moved(view: View, at: Sequence[Expr]) -> View:
    """What is left after subscripts for the first axes, which are in range."""
    origin = list(view.origin)
    for axis, index in zip(view.axes, at, strict=False):
        if origin:  # an array of no dimensions has only new axes
            origin[axis.base] = build.add(build.mul(axis.step, index), origin[axis.base])
    return replace(view, origin=tuple(origin), axes=view.axes[len(at) :])


def flat_index(at: Sequence[Expr], shape: Shape) -> Expr:
    flat: Expr = ZERO
    for index, extent in zip(at, shape, strict=True):
        flat = build.add(build.mul(flat, extent), index)
    return flat


def reshaped_indices(at: Sequence[Expr], shape: Shape, old: Shape) -> Shape:
    """Where an element of an array of `shape` was when it had the shape `old`."""
    if len(shape) > 1 and len(old) > 1 and shape[0] == old[0]:
        return (at[0], *reshaped_indices(at[1:], shape[1:], old[1:]))
    if len(shape) > 1 and len(old) > 1 and shape[-1] == old[-1]:
        return (*reshaped_indices(at[:-1], shape[:-1], old[:-1]), at[-1])
    flat, indices = flat_index(at, shape), []
    for extent in old[:0:-1]:
        indices.append(ZERO if extent == ONE else build.apply(Op.FLOOR_MOD, flat, extent))
        flat = build.apply(Op.FLOOR_DIV, flat, extent)
    return (flat, *reversed(indices))[: len(old)]


def place(site: Site, view: View, at: Sequence[Expr] = ()) -> Load:
    """The element at these subscripts, one for each axis and in range."""
    indices = moved(view, at).origin
    if view.through is None:
        return Load(view.array, indices, site.position)
    source = view.through.source
    if view.through.is_diagonal:
        return place(site, source, indices * 2)
    return place(site, source, reshaped_indices(indices, view.through.shape, source.shape))


def stride(site: Site, view: View, axis: int) -> Expr:
    """The distance in memory between neighbours along an axis that has some."""
    if view.through is None:
        return build.mul(view.axes[axis].step, view.array.strides[view.axes[axis].base])
    steps = [ONE if number == axis else ZERO for number in range(len(view.axes))]
    first, second = (place(site, view, at).indices for at in ([ZERO] * len(steps), steps))
    return build.add(*map(build.mul, map(sizes.difference, second, first), view.array.strides))


def is_reshaped_whole(view: View) -> bool:
    """Whether it is all of another view, in another shape."""
    if view.through is None or view.through.is_diagonal:
        return False
    return view == spanning(view.array, view.through.shape, view.through)


def is_view(view: View) -> Expr:
    """Fails in the calls where NumPy has made a copy on the way to it."""
    return view.through.is_view if view.through else build.TRUE


def element(site: Site, view: View, at: Sequence[Expr] = ()) -> Scalar:
    return Scalar(place(site, view, at), Kind(view.array.type))


def checked_index(site: Site, view: View, axis: Axis, at: Expr) -> Expr:
    is_whole = view.through is None and view.array.shape[axis.base : axis.base + 1] == (axis.extent,)
    what = f"axis {axis.base} of {'' if is_whole else 'a slice of '}`{source_name(view.array.name)}`"
    return build.fold(Subscript(at, axis.extent, True, site.fault(IndexError, what)))


def index(site: Site, view: View, items: Sequence[Expr | Slice | None]) -> View:
    """None makes a new axis."""
    used = sum(item is not None for item in items)
    if used > len(view.axes):
        name = source_name(view.array.name)
        raise Refusal(f"too many subscripts: {used} where `{name}` has {len(view.axes)} left")
    remaining = iter(view.axes)
    firsts, axes = [], []
    for item in items:
        if item is None:
            axes.append(NEW_AXIS)
        elif isinstance(item, Slice):
            axis = next(remaining)
            first, count = resolve(site, item, axis.extent)
            firsts.append(first)
            axes.append(Axis(axis.base, build.mul(axis.step, item.step), count))
        else:
            firsts.append(checked_index(site, view, next(remaining), item))
    return replace(moved(view, firsts), axes=(*axes, *remaining))


def item(site: Site, view: View, at: Expr) -> Scalar | View:
    """What iteration gives. `at` is in range."""
    part = moved(view, [at])
    return part if part.axes else element(site, part)
