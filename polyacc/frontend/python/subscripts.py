"""Reading and writing through `[...]`."""

from __future__ import annotations

from polyacc.frontend.python import branches, objects, views
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import as_index, stored
from polyacc.frontend.python.surroundings import MISSING
from polyacc.frontend.python.values import (
    NONE,
    Choice,
    Refusal,
    Site,
    Slice,
    Static,
    Value,
    View,
    as_number,
    describe,
    known,
)
from polyacc.frontend.python.variables import discard
from polyacc.ir import Assign, Const, Expr, Load

_ELLIPSIS = Static(...)


def read(cx: Context, site: Site, owner: Value, key: Value) -> Value:
    match owner:
        case Choice():
            return branches.for_each_option(cx, site, owner, lambda option: read(cx, site, option, key))
        case View():
            part = _locate(site, owner, key)
            return part if part.axes else views.element(site, part)
        case tuple():
            discard(cx, site, owner)
            return _from_tuple(cx, site, owner, key)
        case Static(table) if type(table) is dict and (isinstance(key, Static) or known(key) is not None):
            name = key.value if isinstance(key, Static) and isinstance(key.value, str) else known(key)
            found = cx.surroundings.item(table, name)
            if found is MISSING:
                raise Refusal(f"the dict has no key {name!r}")
            return objects.adopt(cx, found, str(name))
    raise Refusal(f"{describe(owner)} cannot be subscripted here", "use an array")


def write(cx: Context, site: Site, owner: Value, key: Value, value: Value) -> Value:
    if isinstance(owner, Choice):
        return branches.for_each_option(cx, site, owner, lambda option: write(cx, site, option, key, value))
    if not isinstance(owner, View):
        raise Refusal(f"an item of {describe(owner)} cannot be assigned", "use an array")
    part = _locate(site, owner, key)
    if part.axes:
        raise Refusal("assigning to a slice or a row is not supported", "loop over its elements")
    place = Load(part.array, part.origin, site.position)
    cx.code.append(Assign(place, stored(site, as_number(value), place.type), position=site.position))
    return NONE


def _locate(site: Site, view: View, key: Value) -> View:
    keys = key if isinstance(key, tuple) else (key,)
    items: list[Expr | Slice] = []
    for item in keys:
        if item == _ELLIPSIS and keys.count(item) == 1 and len(keys) <= len(view.axes):
            items.extend([views.WHOLE_AXIS] * (len(view.axes) - len(keys) + 1))
        elif isinstance(item, Slice):
            items.append(item)
        elif isinstance(item, View | Static | tuple):
            raise Refusal(f"{describe(item)} as a subscript is not supported", "use integers and slices")
        else:
            items.append(as_index(site, as_number(item), "a subscript", IndexError))
    return views.index(site, view, items)


def _from_tuple(cx: Context, site: Site, items: tuple[Value, ...], key: Value) -> Value:
    if isinstance(key, Slice):
        bounds = key.start, key.stop, key.step
        if not all(bound is None or isinstance(bound, Const) for bound in bounds):
            raise Refusal("a slice of a tuple needs constant bounds")
        return items[slice(*(int(bound.value) if isinstance(bound, Const) else None for bound in bounds))]
    index = as_index(site, as_number(key), "a tuple's subscript")
    if isinstance(index, Const) and -len(items) <= index.value < len(items):
        return items[int(index.value)]
    return branches.pick(cx, site, items, index)
