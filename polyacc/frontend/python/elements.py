"""What sort of object Python holds, and the arrays of real numbers that stand for an array of any elements.

A complex array is one of reals with a last axis of 2. A structured array is an array for each field.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from polyacc.frontend.python import views
from polyacc.frontend.python.kinds import kind_of_class, kind_of_parts
from polyacc.frontend.python.values import Complex, Static, Structured, Value, View
from polyacc.ir import Array, Expr, Type, build

Getter = Callable[[Any], Any]
#: The fields that lead to a part of an element. None stands for the two parts of a complex number.
Route = tuple[str | None, ...]

_PLAIN_ARRAYS = (np.ndarray, np.memmap, np.recarray)


def is_array(thing: object) -> bool:
    """Whether subscripts mean for `thing` what they mean for NumPy's arrays."""
    if isinstance(thing, np.ndarray):
        cls = type(thing)
        same_subscripts = (
            cls.__getitem__ is np.ndarray.__getitem__ and cls.__setitem__ is np.ndarray.__setitem__
        )
        return cls in _PLAIN_ARRAYS or same_subscripts
    return hasattr(type(thing), "__polyacc_device_array__")


def is_named_tuple(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")


def is_from_numba(thing: object) -> bool:
    return str(getattr(thing if isinstance(thing, type) else type(thing), "__module__", "")).startswith(
        "numba."
    )


def is_compiled(thing: object) -> bool:
    """Whether it is a Python function under a decorator of polyacc's or Numba's."""
    return hasattr(thing, "py_func") or is_vectorized(thing)


def is_vectorized(thing: object) -> bool:
    return is_from_numba(thing) and type(thing).__name__ == "DUFunc"


def array_of(
    dtype: np.dtype[Any], rank: int, make: Callable[[Route, Type, tuple[int, ...]], View]
) -> Value | None:
    """None for elements that are not supported.

    `make` gives each array of reals, which has `rank` axes and then those of the constant extents.
    """

    def part(dtype: np.dtype[Any], route: Route, inner: tuple[int, ...]) -> Value | None:
        dtype, inner = dtype.base, (*inner, *dtype.shape)
        if dtype.names:
            fields = tuple(part(dtype[name], (*route, name), inner) for name in dtype.names)
            known = tuple(
                Static(dtype[name]) if one is None else one
                for name, one in zip(dtype.names, fields, strict=True)
            )
            return Structured(dtype, rank + len(inner), known)
        if kind := kind_of_parts(dtype.type):
            pairs = make((*route, None), kind.type, (*inner, 2))
            origins = ((*pairs.origin[:-1], at) for at in (views.ZERO, views.ONE))
            return Complex(*(View(pairs.array, origin, pairs.axes[:-1]) for origin in origins))
        kind = kind_of_class(dtype.type)
        return make(route, kind.type, inner) if kind else None

    return part(dtype, (), ())


def parameters_for(
    name: str, dtype: np.dtype[Any], rank: int
) -> tuple[Value, list[tuple[Array, Getter | None]]] | None:
    """An array's value, and its parameters with what takes each from the array, if it is not the whole."""
    parameters: list[tuple[Array, Getter | None]] = []
    shape = build.strided_array(name, Type.BOOL, rank).shape

    def make(route: Route, type: Type, inner: tuple[int, ...]) -> View:
        label = ".".join([name, *filter(None, route)])
        strides: tuple[Expr, ...] = build.strided_array(label, type, rank + len(inner)).strides
        if route[-1:] == (None,):
            strides = (*strides[:-1], views.ONE)
        array = Array(label, type, (*shape, *map(build.const, inner)), strides)
        parameters.append((array, functools.partial(_follow, route) if route else None))
        return views.whole(array)

    value = array_of(dtype, rank, make)
    return None if value is None else (value, parameters)


def _follow(route: Route, array: Any) -> Any:
    for field in route:
        if field is None:
            array = array.reshape(*array.shape, 1).view(np.empty(0, array.dtype).real.dtype)
        else:
            array = array[field]
    return array
