"""Calls: the user's functions are inlined, and the rest are looked up."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from polyacc.frontend.python import (
    arithmetic,
    branches,
    elements,
    functions,
    inlining,
    instances,
    objects,
    vectorized,
    views,
)
from polyacc.frontend.python.arrays import elementwise, storage, table
from polyacc.frontend.python.compound import functions as compound
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.kinds import quietly
from polyacc.frontend.python.operators import bounded
from polyacc.frontend.python.values import (
    INVALID,
    ArrayValue,
    Bound,
    Closure,
    Items,
    Refusal,
    Site,
    Static,
    Value,
    View,
    as_number,
    constant,
    describe,
    integer,
)
from polyacc.frontend.python.variables import discard, leaves, settle, view_or_copy
from polyacc.ir import Op, build

_HINTS = {
    **dict.fromkeys(("range", "reversed", "enumerate", "zip", "ndindex"), "use it directly in a `for`"),
    "print": "store the values in an array and print them after the call",
}


_TAKING_DATA = (np.array, np.asarray, np.sum, np.prod, np.mean, np.std, np.var, np.min, np.max, np.argmin,
    np.argmax, np.any, np.all, np.cumsum, np.dot)  # fmt: skip


def _special(thing: object) -> Callable[[Context, Site, Sequence[Value]], Value | None] | None:
    return next((handler for function, handler in _SPECIAL if function is thing), None)


def takes_data(callee: Value) -> bool:
    """Whether it is a function of NumPy's that makes arrays of all the lists that it is given."""
    if not isinstance(callee, Static):
        return False
    return isinstance(callee.value, np.ufunc) or any(callee.value is one for one in _TAKING_DATA)


def require_supported(cx: Context, callee: Value, spelling: str) -> None:
    if isinstance(callee, Bound | Closure):
        return
    if not isinstance(callee, Static):
        raise Refusal(f"{describe(callee)} cannot be called")
    thing = callee.value
    if not (
        functions.find(thing)
        or table.find(thing)
        or _special(thing)
        or type(thing) is functools.partial
        or inlining.user_function(cx, thing)
        or elements.is_named_tuple(thing)
        or elements.is_vectorized(thing)
        or compound.is_known(thing)
    ):
        hint = _HINTS.get(
            spelling.rpartition(".")[2], "call it before the function, or write it as a plain Python helper"
        )
        raise Refusal(f"`{spelling}` is not supported", hint)


def call(
    cx: Context,
    site: Site,
    callee: Value,
    spelling: str,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
) -> Value:
    if isinstance(callee, Closure):
        return inlining.inline_closure(cx, site, callee, arguments, keywords)
    if isinstance(callee, Bound):
        require_supported(cx, callee.function, spelling)
        return call(cx, site, callee.function, spelling, [callee.owner, *arguments], keywords)
    assert isinstance(callee, Static)
    if type(callee.value) is functools.partial:
        function, first, named = _partial(cx, callee.value, spelling)
        require_supported(cx, function, spelling)
        return call(cx, site, function, spelling, [*first, *arguments], {**named, **keywords})
    if helper := inlining.user_function(cx, callee.value):
        return inlining.inline(cx, site, helper, arguments, keywords)
    if elements.is_named_tuple(callee.value):
        return instances.construct(cx, callee.value, arguments, dict(keywords))
    if elements.is_vectorized(callee.value) and not keywords:
        return vectorized.call(cx, site, callee.value, arguments)
    translate = functools.partial(_known_function, cx, site, callee.value, spelling)
    return _with_views_decided(cx, site, translate, arguments, keywords)


def _known_function(
    cx: Context,
    site: Site,
    function: Any,
    spelling: str,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
) -> Value:
    if (result := compound.call(cx, site, function, spelling, arguments, keywords)) is not None:
        return result
    if handler := table.handler_for(function, arguments, keywords):
        return table.call(cx, site, handler, spelling, arguments, keywords)
    if keywords:
        raise Refusal(f"`{spelling}` with keyword arguments is not supported")
    special = _special(function)
    result = special(cx, site, arguments) if special else None
    if result is not None:
        return result
    if function in (min, max) and len(arguments) == 1 and isinstance(arguments[0], tuple):
        arguments = arguments[0]
    if function in (min, max) and arguments and all(isinstance(one, tuple) for one in arguments):
        return functools.reduce(functools.partial(_extreme_tuple, cx, site, function is min), arguments)
    builtin = functions.find(function)
    numbers = [as_number(argument) for argument in arguments] if builtin else []
    if builtin is None or len(numbers) not in builtin.arities:
        raise Refusal(f"`{spelling}` with these {len(arguments)} argument(s) is not supported")
    return builtin.translate(site, *numbers)


def _partial(cx: Context, partial: Any, name: str) -> tuple[Value, list[Value], dict[str, Value]]:
    """The function, arguments and keywords of a `functools.partial`."""
    named = {
        key: objects.adopt(cx, thing, key) for key, thing in cx.surroundings.items(partial.keywords.items())
    }
    return (
        objects.adopt(cx, partial.func, name),
        [objects.adopt(cx, one, name) for one in partial.args],
        named,
    )


def _with_views_decided(
    cx: Context,
    site: Site,
    translate: Callable[[Sequence[Value], Mapping[str, Value]], Value],
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
) -> Value:
    """Whether a reshaped array is a view or a copy matters only to a function that writes."""

    def with_values(*values: Value) -> Value:
        return translate(values[: len(arguments)], dict(zip(keywords, values[len(arguments) :], strict=True)))

    given = (*arguments, *keywords.values())
    if any(isinstance(leaf, View) and views.is_view(leaf) != build.TRUE for leaf in leaves(given)):
        with cx.branch() as trial:
            with_values(*given)
        if storage.changes_older_array(trial):
            return branches.with_each_option(
                cx, site, [view_or_copy(cx, site, one) for one in given], with_values
            )
    return with_values(*given)


def _extreme_tuple(cx: Context, site: Site, is_least: bool, first: Value, second: Value) -> Value:
    first, second = settle(cx, site, first), settle(cx, site, second)
    assert isinstance(first, tuple) and isinstance(second, tuple)
    replaces = arithmetic.precedes(site, Op.LT if is_least else Op.GT, second, first)
    return branches.either(cx, site, replaces, lambda: second, lambda: first)


def _len(cx: Context, site: Site, arguments: Sequence[Value]) -> Value | None:
    def length(value: Value) -> Value:
        if isinstance(value, ArrayValue) and (shape := storage.shape_of(cx, site, value)):
            return integer(shape[0])
        discard(cx, site, value)
        match value:
            case tuple(items) | Static(str() as items):
                return integer(len(items))
        raise Refusal(f"{describe(value)} has no length")

    return branches.for_each_option(cx, site, arguments[0], length) if len(arguments) == 1 else None


def _sequence(cls: type, cx: Context, site: Site, arguments: Sequence[Value]) -> Value | None:
    match arguments:
        case [tuple() as items]:
            return Items(list, items) if cls is list else tuple(items)
    return INVALID if INVALID in arguments else None


def _total(op: Op, start: int, cx: Context, site: Site, arguments: Sequence[Value]) -> Value | None:
    """`sum` or `math.prod` of a tuple, whose items keep their own types."""

    def step(total: Value, item: Value) -> Value:
        if compound.has_compound([total, item]):
            return bounded(cx, site, compound.operate(cx, site, arithmetic.PYTHON_FUNCTIONS[op], total, item))
        return bounded(cx, site, elementwise.operate(cx, site, op, total, item))

    match arguments:
        case [tuple() as items] if not any(isinstance(item, tuple) for item in items):
            first: Value = integer(start)
            return functools.reduce(step, items, first)
    return None


def _divmod(cx: Context, site: Site, arguments: Sequence[Value]) -> Value | None:
    if len(arguments) != 2:
        return None
    return tuple(
        arithmetic.arithmetic(site, op, *map(as_number, arguments)) for op in (Op.FLOOR_DIV, Op.FLOOR_MOD)
    )


def _at_compile_time(
    function: Callable[[Any], Any],
) -> Callable[[Context, Site, Sequence[Value]], Value | None]:
    """For `float("inf")` and `np.finfo(a.dtype)`."""

    def handler(cx: Context, site: Site, arguments: Sequence[Value]) -> Value | None:
        match arguments:
            case [Static(str() | type() | np.dtype() as thing)]:
                result = quietly(function, thing)
                return None if result is None else constant(result) or Static(result)
        return None

    return handler


_SPECIAL: tuple[tuple[object, Callable[[Context, Site, Sequence[Value]], Value | None]], ...] = (
    (len, _len),
    *((cls, functools.partial(_sequence, cls)) for cls in (tuple, list)),
    (divmod, _divmod),
    (sum, functools.partial(_total, Op.ADD, 0)),
    (math.prod, functools.partial(_total, Op.MUL, 1)),
    *(
        (function, _at_compile_time(function))
        for function in (float, np.float32, np.float64, np.finfo, np.iinfo)
    ),
)
