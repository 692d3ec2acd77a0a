"""Subscripts and slices of arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from polyacc.frontend.python.kinds import Kind
from polyacc.frontend.python.powers import is_natural
from polyacc.frontend.python.values import Axis, Refusal, Scalar, Site, Slice, View
from polyacc.ir import Array, Const, Expr, Load, Op, Subscript, build, source_name

BACK, ZERO, ONE = map(build.const, (-1, 0, 1))


WHOLE_AXIS = Slice(None, None, ONE)


def whole(array: Array) -> View:
    axes = tuple(Axis(base, ONE, extent) for base, extent in enumerate(array.shape))
    return View(array, (ZERO,) * len(axes), axes)


def transposed(view: View) -> View:
    return View(view.array, view.origin, view.axes[::-1])


def map_view(view: View, change: Callable[[Expr], Expr]) -> View:
    axes = tuple(Axis(axis.base, change(axis.step), change(axis.extent)) for axis in view.axes)
    return View(view.array, tuple(map(change, view.origin)), axes)


def element(site: Site, view: View) -> Scalar:
    """The one element of a view without axes."""
    return Scalar(Load(view.array, view.origin, site.position), Kind(view.array.type))


def index(site: Site, view: View, items: Sequence[Expr | Slice]) -> View:
    name = source_name(view.array.name)
    if len(items) > len(view.axes):
        raise Refusal(f"too many subscripts: {len(items)} where `{name}` has {len(view.axes)} left")
    origin, axes = list(view.origin), []
    for item, axis in zip(items, view.axes, strict=False):
        if isinstance(item, Slice):
            first, count = _resolve(site, item, axis.extent)
            axes.append(Axis(axis.base, build.mul(axis.step, item.step), count))
        else:
            is_whole = axis.extent == view.array.shape[axis.base]
            what = f"axis {axis.base} of {'' if is_whole else 'a slice of '}`{name}`"
            first = build.fold(Subscript(item, axis.extent, True, site.fault(IndexError, what)))
        origin[axis.base] = build.add(origin[axis.base], build.mul(axis.step, first))
    return View(view.array, tuple(origin), (*axes, *view.axes[len(items) :]))


def trip_count(start: Expr, stop: Expr, step: Expr) -> Expr:
    """`len(range(start, stop, step))`."""
    if step in (ONE, BACK):
        return build.apply(Op.MAX, build.sub(stop, start) if step == ONE else build.sub(start, stop), 0)
    # Rounds up by way of rounding down the negative, for a step of either sign.
    return build.apply(Op.MAX, build.sub(0, build.apply(Op.FLOOR_DIV, build.sub(start, stop), step)), 0)


def _resolve(site: Site, item: Slice, extent: Expr) -> tuple[Expr, Expr]:
    """The first index and the length. Where the length is 0, the first index may be anything."""
    if item == WHOLE_AXIS:
        return ZERO, extent
    if item == Slice(None, None, BACK):
        return build.sub(extent, 1), extent

    def clamped(bound: Expr | None, default: Expr, low: int, high: Expr) -> Expr:
        if bound is None:
            return default
        from_end = build.apply(Op.MAX, build.add(extent, bound), low)
        return build.select(is_natural(site, bound), build.apply(Op.MIN, bound, high), from_end)

    last = build.sub(extent, 1)
    rising = build.apply(Op.GT, item.step, 0)
    start = build.select(rising, clamped(item.start, ZERO, 0, extent), clamped(item.start, last, -1, last))
    stop = build.select(rising, clamped(item.stop, extent, 0, extent), clamped(item.stop, BACK, -1, last))
    is_plain = rising == build.TRUE and isinstance(item.start, Const) and item.start.value >= 0
    return item.start if is_plain and item.start else start, trip_count(start, stop, item.step)


def item(site: Site, view: View, at: Expr) -> Scalar | View:
    """What iteration gives. `at` is in range."""
    axis, *axes = view.axes
    origin = list(view.origin)
    origin[axis.base] = build.add(origin[axis.base], build.mul(axis.step, at))
    part = View(view.array, tuple(origin), tuple(axes))
    return part if axes else element(site, part)
