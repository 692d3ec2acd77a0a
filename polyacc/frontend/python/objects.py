"""Objects from outside the function, and the attributes of values."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from polyacc.frontend.python import views
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.kinds import dtype_of, kind_of_class
from polyacc.frontend.python.surroundings import MISSING
from polyacc.frontend.python.values import (
    Mixed,
    Record,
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
from polyacc.ir import Type, build

_PLAIN_ARRAYS = (np.ndarray, np.memmap)
_LONGEST_SEQUENCE = 4096
_DEEPEST_SEQUENCE = 8


def is_array(thing: object) -> bool:
    """Whether subscripts mean for `thing` what they mean for NumPy's arrays."""
    if isinstance(thing, np.ndarray):
        cls = type(thing)
        same_subscripts = (
            cls.__getitem__ is np.ndarray.__getitem__ and cls.__setitem__ is np.ndarray.__setitem__
        )
        return cls in _PLAIN_ARRAYS or same_subscripts
    return hasattr(type(thing), "__polyacc_device_array__")


def element_type(dtype: np.dtype[Any]) -> Type | None:
    kind = kind_of_class(dtype.type)
    return kind.type if kind else None


def adopt(cx: Context, thing: Any, name: str, depth: int = 0) -> Value:
    """The value of an object that the function finds in its surroundings."""
    if number := constant(thing.value if isinstance(thing, enum.IntEnum) else thing):
        return number
    if is_array(thing):
        return _capture(cx, thing, name)
    if type(thing) in (tuple, list):
        if len(thing) > _LONGEST_SEQUENCE or depth >= _DEEPEST_SEQUENCE:
            raise Refusal(f"`{name}` is too long or too deeply nested", "make it a NumPy array")
        items = cx.surroundings.items(thing) if isinstance(thing, list) else thing
        return tuple(adopt(cx, item, f"{name}[{number}]", depth + 1) for number, item in enumerate(items))
    return Static(thing)


def _capture(cx: Context, array: Any, name: str) -> View:
    if id(array) not in cx.captured:
        type = element_type(cx.surroundings.attribute(array, "dtype"))
        if type is None:
            raise Refusal(f"`{name}` has elements of type {array.dtype}, which is not supported")
        parameter = build.strided_array(cx.names.fresh(name), type, cx.surroundings.attribute(array, "ndim"))
        cx.captured[id(array)] = parameter, array
        cx.fix_shape(parameter)
    return views.whole(cx.captured[id(array)][0])


def attribute(cx: Context, site: Site, owner: Value, name: str) -> Value:
    match owner, name:
        case View(), "T":
            return views.transposed(owner)
        case View(array, _, axes), "shape" | "size" | "ndim" | "dtype" | "itemsize":
            discard(cx, site, owner)
            extents = [axis.extent for axis in axes]
            facts: dict[str, Value] = {
                "shape": tuple(map(integer, extents)),
                "size": integer(build.mul(*extents)),
                "ndim": integer(len(axes)),
                "dtype": Static(dtype_of(array.type)),
                "itemsize": integer(array.type.size),
            }
            return facts[name]
        case View(), _:
            raise Refusal(f"`.{name}` of an array is not supported", "loop over the elements")
        case Scalar() | Mixed(), "real":
            return owner
        case Record(fields), _:
            if name not in fields:
                hint = "only numbers, arrays and tuples that the compiled function itself names can be read"
                raise Refusal(f"the attribute `{name}` of this argument cannot be used", hint)
            return fields[name]
        case Static(thing), _:
            found = cx.surroundings.attribute(thing, name)
            if found is MISSING:
                raise Refusal(f"{describe(owner)} has no attribute `{name}`")
            return adopt(cx, found, name)
    raise Refusal(f"`.{name}` of {describe(owner)} is not supported")
