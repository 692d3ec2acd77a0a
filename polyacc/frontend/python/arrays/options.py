"""The arguments of NumPy's functions that are no data: axes, types, flags and shapes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from polyacc.frontend.python.arrays import storage
from polyacc.frontend.python.arrays.sizes import Shape
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import as_index
from polyacc.frontend.python.kinds import kind_of_class, quietly
from polyacc.frontend.python.powers import is_natural
from polyacc.frontend.python.values import (
    NONE,
    Refusal,
    Site,
    Static,
    Value,
    as_number,
    describe,
    integer,
    known,
)
from polyacc.ir import Expr, Type, build

#: Takes the context, the site and the arguments of a call, under NumPy's names for them.
Handler: TypeAlias = Callable[..., Value]
Handlers: TypeAlias = dict[Any, Handler]

ZERO_VALUE, ONE_VALUE, LAST_AXIS = map(integer, (0, 1, -1))


def literal(value: Value, what: str) -> Any:
    """The number, string or None that is known at compile time."""
    found = value.value if isinstance(value, Static) else known(value)
    if found is None and value != NONE:
        raise Refusal(f"{what} must be a constant", "write it in the call, or make it a global")
    return found


def small_integer(value: Value, what: str) -> int:
    number = literal(value, what)
    if not isinstance(number, int | np.integer):
        raise Refusal(f"{what} must be an integer")
    return int(number)


def axis_of(value: Value, rank: int) -> int:
    axis = small_integer(value, "an axis")
    if not -rank <= axis < rank:
        raise Refusal(f"an array of {rank} dimension(s) has no axis {axis}")
    return axis % rank


def axes_of(value: Value, rank: int) -> tuple[int, ...]:
    """None stands for all."""
    if value == NONE:
        return tuple(range(rank))
    axes = tuple(axis_of(item, rank) for item in items_of(value))
    if len(set(axes)) < len(axes):
        raise Refusal("an axis is named twice")
    return axes


def items_of(value: Value) -> tuple[Value, ...]:
    return value if isinstance(value, tuple) else (value,)


def type_of(dtype: Value, default: Type) -> Type:
    if dtype == NONE:
        return default
    found = quietly(np.dtype, dtype.value) if isinstance(dtype, Static) else None
    kind = kind_of_class(found.type) if found is not None else None
    if kind is None:
        raise Refusal(f"{describe(dtype) if found is None else found} as a dtype is not supported")
    return kind.type


def whole_number(cx: Context, site: Site, value: Value, what: str) -> Expr:
    return storage.steady(cx, site, as_index(site, as_number(value), what))


def shape_of(cx: Context, site: Site, value: Value) -> Shape:
    shape = tuple(whole_number(cx, site, item, "a dimension") for item in items_of(value))
    allowed = build.all_of(is_natural(site, extent) for extent in shape)
    cx.check(site, allowed, ValueError, "negative dimensions are not allowed")
    return shape
