"""Calls: the user's functions are inlined, and the rest are looked up."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from polyacc.frontend.python import arithmetic, branches, functions, library, objects
from polyacc.frontend.python.context import Bindings, Context, Frame
from polyacc.frontend.python.kinds import quietly
from polyacc.frontend.python.liveness import Liveness
from polyacc.frontend.python.syntax import find_definition
from polyacc.frontend.python.values import (
    NONE,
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
from polyacc.frontend.python.variables import assign, discard, meet
from polyacc.ir import Block, Op

#: The name under which a returned value travels along its edge.
RESULT = "return"

_LIBRARIES = frozenset({"numpy", "scipy", "random", "statistics", "ml_dtypes"})
_ALLOCATE_OUTSIDE = "make the array before the call and pass it in"
_COUNT_WITH_RANGE = "loop over range(len(...)) and use subscripts"
_HINTS = {
    **dict.fromkeys(("zeros", "ones", "empty", "full", "array", "arange", "copy"), _ALLOCATE_OUTSIDE),
    **dict.fromkeys(("zeros_like", "ones_like", "empty_like", "full_like"), _ALLOCATE_OUTSIDE),
    **dict.fromkeys(("enumerate", "zip"), _COUNT_WITH_RANGE),
    **dict.fromkeys(("sum", "prod", "dot", "mean", "any", "all", "min", "max"), "write it as a loop"),
    **dict.fromkeys(("range", "reversed"), "use it directly in a `for`"),
    "print": "store the values in an array and print them after the call",
    "complex": "keep the real and imaginary parts apart",
}


def user_function(cx: Context, thing: object) -> FunctionType | None:
    """The plain Python behind a helper, which may have a decorator that compiles it."""
    thing = library.stand_in(thing)
    if not isinstance(thing, FunctionType) and callable(thing) and hasattr(thing, "py_func"):
        thing = cx.surroundings.attribute(thing, "py_func")
    if isinstance(thing, FunctionType) and str(thing.__module__).partition(".")[0] not in _LIBRARIES:
        return thing
    return None


def _special(thing: object) -> Callable[[Context, Site, Sequence[Value]], Value | None] | None:
    return next((handler for function, handler in _SPECIAL if function is thing), None)


def require_supported(cx: Context, callee: Value, spelling: str) -> None:
    if not isinstance(callee, Static):
        raise Refusal(f"{describe(callee)} cannot be called")
    thing = callee.value
    if not (functions.find(thing) or _special(thing) or user_function(cx, thing)):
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
    assert isinstance(callee, Static)
    if helper := user_function(cx, callee.value):
        return _inline(cx, site, helper, arguments, keywords)
    if keywords:
        raise Refusal(f"`{spelling}` with keyword arguments is not supported")
    special = _special(callee.value)
    result = special(cx, site, arguments) if special else None
    if result is not None:
        return result
    if callee.value in (min, max) and len(arguments) == 1 and isinstance(arguments[0], tuple):
        arguments = arguments[0]
    builtin = functions.find(callee.value)
    numbers = [as_number(argument) for argument in arguments] if builtin else []
    if builtin is None or len(numbers) not in builtin.arities:
        raise Refusal(f"`{spelling}` with these {len(arguments)} argument(s) is not supported")
    return builtin.translate(site, *numbers)


def _len(cx: Context, site: Site, arguments: Sequence[Value]) -> Value | None:
    def length(value: Value) -> Value:
        discard(cx, site, value)
        match value:
            case View(_, _, (axis, *_)):
                return integer(axis.extent)
            case tuple(items) | Static(str() as items):
                return integer(len(items))
        raise Refusal(f"{describe(value)} has no length")

    return branches.for_each_option(cx, site, arguments[0], length) if len(arguments) == 1 else None


def _divmod(cx: Context, site: Site, arguments: Sequence[Value]) -> Value | None:
    if len(arguments) != 2:
        return None
    return tuple(
        arithmetic.arithmetic(site, op, *map(as_number, arguments)) for op in (Op.FLOOR_DIV, Op.FLOOR_MOD)
    )


def _array_attribute(name: str) -> Callable[[Context, Site, Sequence[Value]], Value | None]:
    def handler(cx: Context, site: Site, arguments: Sequence[Value]) -> Value | None:
        is_array = len(arguments) == 1 and isinstance(arguments[0], View)
        return objects.attribute(cx, site, arguments[0], name) if is_array else None

    return handler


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


_SPECIAL = (
    (len, _len),
    (divmod, _divmod),
    *((getattr(np, name), _array_attribute(name)) for name in ("shape", "size", "ndim")),
    (np.transpose, _array_attribute("T")),
    *(
        (function, _at_compile_time(function))
        for function in (float, np.float32, np.float64, np.finfo, np.iinfo)
    ),
)


def open_frame(cx: Context, function: FunctionType) -> Frame:
    code = cx.surroundings.attribute(function, "__code__")
    if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        raise Refusal(
            f"`{code.co_name}` takes *args or **kwargs, which is not supported", "name each parameter"
        )
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise Refusal(
            f"`{code.co_name}` is a generator or a coroutine, which is not supported",
            "store the values in an array",
        )
    if code not in cx.definitions:
        definition = find_definition(code, function.__globals__)
        cx.definitions[code] = definition, Liveness(definition.body)
    return Frame(function, *cx.definitions[code], cx.target(code.co_name))


def run_frame(cx: Context, frame: Frame, site: Site, arguments: Mapping[str, Value]) -> None:
    """Emits the function's body. Its returned values wait on the edges of `frame.returns`."""
    cx.frames.append(frame)
    try:
        with cx.branch({}) as code:
            for name, value in arguments.items():
                assign(cx, site, name, value)
            cx.translate_block(cx, frame.definition.body)
            cx.jump(site, frame.returns, {RESULT: NONE})
    finally:
        cx.frames.pop()
    cx.code.append(Block(frame.returns.label, tuple(code), position=site.position))


def _inline(
    cx: Context, site: Site, function: FunctionType, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    if any(frame.function is function for frame in cx.frames):
        raise Refusal(
            f"`{function.__name__}` calls itself, and recursion is not supported", "write it as a loop"
        )
    frame = open_frame(cx, function)
    if function.__module__ == library.__name__:
        frame.stands_at = site.position
    run_frame(cx, frame, site, _match_arguments(cx, function, arguments, keywords))
    # The frame lends its variables, so that two calls in one expression have different ones.
    cx.frames.append(frame)
    try:
        return branches.usable(meet(cx, site, frame.returns.edges, [RESULT])[RESULT], "the returned value")
    finally:
        cx.frames.pop()


def _match_arguments(
    cx: Context, function: FunctionType, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Bindings:
    for name in ("__defaults__", "__kwdefaults__"):
        cx.surroundings.attribute(function, name)
    signature = plain_signature(function)
    try:
        given = signature.bind(*arguments, **keywords).arguments
    except TypeError as error:
        raise Refusal(f"`{function.__name__}` is called wrongly: {error}") from None
    for name, parameter in signature.parameters.items():
        if name not in given:
            if function.__kwdefaults__ and name in function.__kwdefaults__:
                cx.surroundings.item(function.__kwdefaults__, name)
            given[name] = objects.adopt(cx, parameter.default, name)
    return dict(given)


def plain_signature(function: FunctionType) -> inspect.Signature:
    """That of the function's own code, whatever a decorator has attached to it."""
    bare = FunctionType(function.__code__, {}, function.__name__, function.__defaults__, function.__closure__)
    bare.__kwdefaults__ = function.__kwdefaults__
    return inspect.signature(bare)
