"""Objects from outside the function, and the attributes of values."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from polyacc.frontend.python import views
from polyacc.frontend.python.arrays import shapes, storage, table
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.elements import is_array, is_named_tuple, parameters_for
from polyacc.frontend.python.kinds import dtype_of, kind_of_parts
from polyacc.frontend.python.surroundings import MISSING, unbound
from polyacc.frontend.python.values import (
    ArrayValue,
    Bound,
    Complex,
    Items,
    Lazy,
    Masked,
    Mixed,
    Refusal,
    Scalar,
    Site,
    Static,
    Value,
    View,
    constant,
    describe,
    integer,
)
from polyacc.frontend.python.variables import discard

_LONGEST_SEQUENCE = 4096
_DEEPEST_SEQUENCE = 8


def adopt(cx: Context, thing: Any, name: str, depth: int = 0) -> Value:
    """The value of an object that the function finds in its surroundings."""
    if number := constant(thing.value if isinstance(thing, enum.IntEnum) else thing):
        return number
    if is_array(thing):
        return _capture(cx, thing, name)
    if kind_of_parts(type(thing)):
        return Complex(adopt(cx, thing.real, name), adopt(cx, thing.imag, name))
    if method := unbound(thing):
        return Bound(Static(method[0]), adopt(cx, method[1], name, depth + 1))
    if type(thing) in (tuple, list) or is_named_tuple(type(thing)):
        if len(thing) > _LONGEST_SEQUENCE or depth >= _DEEPEST_SEQUENCE:
            raise Refusal(f"`{name}` is too long or too deeply nested", "make it a NumPy array")
        items = cx.surroundings.items(thing) if isinstance(thing, list) else thing
        values = tuple(adopt(cx, item, f"{name}[{number}]", depth + 1) for number, item in enumerate(items))
        return values if type(thing) is tuple else Items(type(thing), values)
    return Static(thing)


def _capture(cx: Context, array: Any, name: str) -> Value:
    if id(array) not in cx.captured:
        dtype, rank = (cx.surroundings.attribute(array, fact) for fact in ("dtype", "ndim"))
        found = parameters_for(cx.names.fresh(name), dtype, rank)
        if found is None:
            raise Refusal(f"`{name}` has elements of type {dtype}, which is not supported")
        cx.captured[id(array)] = found[0], array
        for parameter, part in found[1]:
            if part:
                cx.surroundings.attribute(array, "shape")
            cx.captured_parts[parameter] = part(array) if part else array
            cx.fix_shape(parameter)
    return cx.captured[id(array)][0]


def attribute(cx: Context, site: Site, owner: Value, name: str) -> Value:
    match owner, name:
        case View() | Lazy() | Masked(), _:
            return _of_array(cx, site, owner, name)
        case Scalar(_, kind) | Mixed(kind), "astype" if not kind.weak:
            return Bound(Static(np.ndarray.astype), owner)
        case Scalar(_, kind) | Mixed(kind), "item" if not kind.weak:
            return Bound(Static(type(kind.make(1).item())), owner)
        case Static(np.ufunc() as ufunc), _ if table.find(getattr(ufunc, name, None)):
            return Static(getattr(ufunc, name))  # a new object at each reading, so it cannot be watched
        case Static(thing), _:
            found = cx.surroundings.attribute(thing, name)
            if found is MISSING:
                raise Refusal(f"{describe(owner)} has no attribute `{name}`")
            return adopt(cx, found, name)
    raise Refusal(f"`.{name}` of {describe(owner)} is not supported")


def _of_array(cx: Context, site: Site, array: ArrayValue, name: str) -> Value:
    match name:
        case "T":
            return views.transposed(storage.materialise(cx, site, array))
        case "flat":
            return shapes.flat(cx, site, array)
        case "shape" | "size" | "ndim":
            return shapes.fact(name, cx, site, array)
        case "dtype" | "itemsize":
            discard(cx, site, array)
            return Static(dtype_of(array.type)) if name == "dtype" else integer(array.type.size)
    if table.find(method := getattr(np.ndarray, name, None)):
        return Bound(Static(method), array)
    raise Refusal(
        f"`.{name}` of an array is not supported", "write it with loops, or use it outside the function"
    )
