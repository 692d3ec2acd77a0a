"""Reading and writing through `[...]`."""

from __future__ import annotations

import functools

from polyacc.frontend.python import branches, objects
from polyacc.frontend.python.arrays import indexing, storage
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import as_index
from polyacc.frontend.python.surroundings import MISSING
from polyacc.frontend.python.values import (
    NONE,
    ArrayValue,
    Choice,
    Flat,
    Items,
    Lazy,
    Masked,
    Refusal,
    Site,
    Slice,
    Static,
    Value,
    View,
    as_number,
    describe,
    is_list,
    known,
)
from polyacc.frontend.python.variables import discard, selectors_in, view_or_copy
from polyacc.ir import Const

_USE_AN_ARRAY = "use a NumPy array; one of another library must be an argument"


def read(cx: Context, site: Site, owner: Value, key: Value) -> Value:
    if isinstance(owner, Choice) or selectors_in([key]):
        return branches.with_each_option(cx, site, [owner, key], functools.partial(read, cx, site))
    match owner:
        case View() | Lazy() | Masked():
            return indexing.read(cx, site, owner, key)
        case Flat(view):
            found = indexing.read(cx, site, view, key)
            return storage.as_array(cx, site, found) if isinstance(found, View) else found  # a copy
        case tuple():
            discard(cx, site, owner)
            return _from_tuple(cx, site, owner, key)
        case Static(table) if type(table) is dict and (isinstance(key, Static) or known(key) is not None):
            name = key.value if isinstance(key, Static) and isinstance(key.value, str) else known(key)
            found = cx.surroundings.item(table, name)
            if found is MISSING:
                raise Refusal(f"the dict has no key {name!r}")
            return objects.adopt(cx, found, str(name))
    raise Refusal(f"{describe(owner)} cannot be subscripted here", _USE_AN_ARRAY)


def write(cx: Context, site: Site, owner: Value, key: Value, value: Value) -> Value:
    if selectors_in([owner, key, value]):
        return branches.with_each_option(cx, site, [owner, key, value], functools.partial(write, cx, site))
    owner = owner.view if isinstance(owner, Flat) else owner
    if not isinstance(owner, ArrayValue):
        raise Refusal(f"an item of {describe(owner)} cannot be assigned", _USE_AN_ARRAY)
    view = view_or_copy(cx, site, owner if isinstance(owner, View) else storage.materialise(cx, site, owner))
    if not isinstance(view, View):
        return write(cx, site, view, key, value)
    indexing.write(cx, site, view, key, value)
    return NONE


def _from_tuple(cx: Context, site: Site, items: tuple[Value, ...], key: Value) -> Value:
    if isinstance(key, Slice):
        bounds = key.start, key.stop, key.step
        if not all(bound is None or isinstance(bound, Const) for bound in bounds):
            raise Refusal("a slice of a tuple needs constant bounds")
        part = items[slice(*(int(bound.value) if isinstance(bound, Const) else None for bound in bounds))]
        return Items(list, part) if is_list(items) else part
    index = as_index(site, as_number(key), "a tuple's subscript")
    if isinstance(index, Const) and -len(items) <= index.value < len(items):
        return items[int(index.value)]
    return branches.pick(cx, site, items, index)
