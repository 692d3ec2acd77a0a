"""Subscripts of arrays: integers, slices, new axes, masks and arrays of integers."""

from __future__ import annotations

from collections.abc import Sequence

from polyacc.frontend.python import views
from polyacc.frontend.python.arrays import broadcasting, elementwise, sizes, storage
from polyacc.frontend.python.arrays.sizes import Shape
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import as_index, cast, stored
from polyacc.frontend.python.kinds import Kind
from polyacc.frontend.python.values import (
    ELLIPSIS,
    NONE,
    ArrayValue,
    Lazy,
    Masked,
    Mixed,
    Refusal,
    Scalar,
    Site,
    Slice,
    Static,
    Value,
    View,
    as_number,
    describe,
    is_list,
)
from polyacc.ir import Expr, Load, Type, build


def read(cx: Context, site: Site, owner: ArrayValue, key: Value) -> Value:
    keys = _keys(cx, site, key)
    if mask := _leading_mask(keys):
        values = storage.for_some_elements(cx, site, owner)
        return Masked(values, _fitted(cx, site, mask, values.shape))
    view = owner if isinstance(owner, View) else storage.materialise(cx, site, owner)
    if elementwise.has_array(keys):
        return storage.result(_gathered(cx, site, view, keys))
    part = _basic(cx, site, view, keys)
    return part if part.axes else views.element(site, part)


def write(cx: Context, site: Site, view: View, key: Value, value: Value) -> None:
    if view.through and view.through.is_diagonal:
        raise Refusal("a diagonal is read-only", "use np.fill_diagonal, or copy it")
    keys = _keys(cx, site, key)
    if mask := _leading_mask(keys):
        view = storage.steady_view(cx, site, view)
        selected = Masked(storage.as_array(cx, site, view), _fitted(cx, site, mask, view.shape))
        if elementwise.goes_with(cx, selected, value):
            return _store_where(
                cx, site, view, selected.mask, value.values if isinstance(value, Masked) else value
            )
    if elementwise.has_array(keys):
        places = elements(cx, site, view, keys)
        source = storage.assignable(cx, site, value, view.type, places.shape)
        source = storage.apart_from(cx, site, source, view, in_step=False)
        with storage.loops(cx, site, places.shape) as at:
            storage.emit(cx, site, place_in(places, at), cast(source.element(at), view.type))
        return None
    part = _basic(cx, site, view, keys)
    if part.axes or not isinstance(value, Scalar | Mixed):
        return storage.store(cx, site, part, value if part.axes else _only_number(value))
    return storage.emit(cx, site, views.place(site, part), stored(site, value, part.type))


def _only_number(value: Value) -> Value:
    if isinstance(value, ArrayValue | tuple) and not (isinstance(value, View | Lazy) and not value.shape):
        raise Refusal(f"an element cannot be assigned {describe(value)}", "assign to a slice")
    return value


def elements(cx: Context, site: Site, view: View, key: Value) -> Lazy:
    """The places that a key selects, to be written: no store to them changes which they are."""
    keys = [
        storage.apart_from(cx, site, storage.as_array(cx, site, item), view, in_step=False)
        if isinstance(item, ArrayValue) and item.type is not Type.BOOL
        else item
        for item in _keys(cx, site, key)
    ]
    if elementwise.has_array(keys):
        return _gathered(cx, site, view, keys)
    return storage.as_array(cx, site, _basic(cx, site, view, keys))


def by_axis(key: Value) -> tuple[Value, ...]:
    return key if isinstance(key, tuple) and not is_list(key) else (key,)


def is_basic(key: Value) -> bool:
    """Whether it selects a view."""
    return not any(isinstance(item, ArrayValue | tuple) for item in by_axis(key))


def basic_view(cx: Context, site: Site, view: View, key: Value) -> View:
    """It has no axes where the key selects an element."""
    return _basic(cx, site, view, _keys(cx, site, key))


def place_in(places: Lazy, at: Shape) -> Load:
    place = places.element(at)
    assert isinstance(place, Load)
    return place


def _keys(cx: Context, site: Site, key: Value) -> tuple[Value, ...]:
    items = by_axis(key)
    return tuple(storage.materialise(cx, site, item) if isinstance(item, tuple) else item for item in items)


def _is_mask(item: Value) -> bool:
    return isinstance(item, ArrayValue) and item.type is Type.BOOL


def _leading_mask(keys: Sequence[Value]) -> Value | None:
    is_alone = all(item in (views.WHOLE_AXIS, ELLIPSIS) for item in keys[1:])
    return keys[0] if keys and _is_mask(keys[0]) and is_alone else None


def _fitted(cx: Context, site: Site, value: Value, shape: Shape) -> Lazy:
    """A mask for the first axes of this shape."""
    mask = storage.as_array(cx, site, value)
    if not 1 <= len(mask.shape) <= len(shape):
        raise Refusal(f"a mask of {len(mask.shape)} dimension(s) does not fit an array of {len(shape)}")
    same = build.all_of(map(sizes.equal, mask.shape, shape))
    cx.check(site, same, IndexError, "the mask's shape does not match the array's")
    return mask


def _store_where(cx: Context, site: Site, view: View, mask: Lazy, value: Value) -> None:
    rank = len(mask.shape)
    mask = storage.apart_from(cx, site, mask, view, in_step=rank == len(view.shape))
    source = storage.assignable(cx, site, value, view.type, view.shape)
    source = storage.apart_from(cx, site, source, view, in_step=True)
    with (
        storage.loops(cx, site, mask.shape) as at,
        storage.only_if(cx, site, mask.element(at)),
        storage.loops(cx, site, view.shape[rank:]) as rest,
    ):
        storage.emit(cx, site, views.place(site, view, at + rest), cast(source.element(at + rest), view.type))


def rank_of(item: Value) -> int:
    """The number of an array's axes that a subscript uses up."""
    if isinstance(item, View | Lazy) and _is_mask(item):
        return len(item.shape)
    return 0 if isinstance(item, Static) else 1


def _without_ellipsis(view: View, keys: Sequence[Value]) -> list[Value]:
    if keys.count(ELLIPSIS) > 1:
        raise Refusal("a subscript can have only one `...`")
    spare = [views.WHOLE_AXIS] * (len(view.axes) - sum(map(rank_of, keys)))
    return [one for item in keys for one in (spare if item == ELLIPSIS else [item])]


def _basic(cx: Context, site: Site, view: View, keys: Sequence[Value]) -> View:
    items: list[Expr | Slice | None] = []
    for item in _without_ellipsis(view, keys):
        if isinstance(item, Slice):
            start, stop = (bound and storage.steady(cx, site, bound) for bound in (item.start, item.stop))
            items.append(Slice(start, stop, storage.steady(cx, site, item.step)))
        elif item == NONE:
            items.append(None)
        elif isinstance(item, Static):
            raise Refusal(f"{describe(item)} as a subscript is not supported", "use integers and slices")
        else:
            items.append(as_index(site, as_number(item), "a subscript", IndexError))
    return views.index(site, view, items)


def _gathered(cx: Context, site: Site, view: View, keys: Sequence[Value]) -> Lazy:
    """NumPy's advanced indexing. Each element is a load."""
    chosen = [number for number, item in enumerate(keys) if not isinstance(item, Slice | Static)]
    are_adjacent = chosen[-1] - chosen[0] < len(chosen)
    keys = [storage.materialise(cx, site, item) if isinstance(item, Masked) else item for item in keys]
    plain: list[Value] = []
    indices: dict[int, Lazy] = {}
    for item in _without_ellipsis(view, keys):
        if isinstance(item, Slice | Static):
            plain.append(item)
            continue
        if _is_mask(item):
            mask = _fitted(cx, site, item, view.shape[sum(map(rank_of, plain)) :])
        for part in storage.nonzero(cx, site, mask) if _is_mask(item) else [item]:
            indices[len(plain)] = storage.as_array(cx, site, part)
            plain.append(views.WHOLE_AXIS)
    base = storage.steady_view(cx, site, _basic(cx, site, view, plain))
    common = broadcasting.common_shape(cx, site, [index.shape for index in indices.values()])
    problem = "the arrays of subscripts could not be broadcast together"
    indices = {
        axis: storage.stretched(cx, site, one, common, problem, IndexError) for axis, one in indices.items()
    }
    first = min(indices) if are_adjacent else 0
    others = tuple(extent for axis, extent in enumerate(base.shape) if axis not in indices)

    def element(at: Shape) -> Expr:
        inner, rest = at[first : first + len(common)], iter(at[:first] + at[first + len(common) :])

        def subscript(axis: int) -> Expr:
            number = Scalar(indices[axis].element(inner), Kind(indices[axis].type))
            index = as_index(site, number, "a subscript", IndexError)
            return views.checked_index(site, base, base.axes[axis], index)

        return views.place(
            site, base, [subscript(n) if n in indices else next(rest) for n in range(len(base.axes))]
        )

    return storage.lazy(cx, (*others[:first], *common, *others[first:]), element)
