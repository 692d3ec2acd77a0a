"""Which of NumPy's functions and methods are known, and calls of them."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from polyacc.frontend.python import functions
from polyacc.frontend.python.arrays import (
    creation,
    elementwise,
    grids,
    products,
    reductions,
    searching,
    shapes,
    summaries,
)
from polyacc.frontend.python.arrays.options import Handler, Handlers
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.values import NONE, ArrayValue, Refusal, Site, Value

FUNCTIONS: Handlers = {
    function: handler
    for module in (creation, elementwise, grids, products, reductions, searching, shapes, summaries)
    for function, handler in module.FUNCTIONS.items()
}


def find(function: object) -> Handler | None:
    if not (isinstance(function, Hashable) and callable(function)):
        return None
    if function in FUNCTIONS:
        return FUNCTIONS[function]
    takes_arrays = isinstance(function, np.ufunc) or function in (abs, pow, operator.pos)
    if takes_arrays or (isinstance(function, type) and issubclass(function, np.generic)):
        return functools.partial(elementwise.call, function) if functions.find(function) else None
    return None


def handler_for(
    function: object, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Handler | None:
    """None for a call that is one on numbers."""
    builtin = functions.find(function)
    if function is sum:
        is_on_numbers = bool(arguments) and isinstance(arguments[0], tuple)
    elif function in (min, max):
        is_on_numbers = len(arguments) != 1 or isinstance(arguments[0], tuple)
    else:
        are_arrays = (isinstance(one, ArrayValue | tuple) or one == NONE for one in arguments)
        is_on_numbers = (
            builtin is not None and len(arguments) in builtin.arities and not (keywords or any(are_arrays))
        )
    return None if is_on_numbers else find(function)


def call(
    cx: Context,
    site: Site,
    handler: Handler,
    spelling: str,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
) -> Value:
    signature = inspect.signature(handler)
    try:
        signature.bind(cx, site, *arguments, **keywords)
    except TypeError:
        names = ", ".join(list(signature.parameters)[2:])
        raise Refusal(f"`{spelling}` with these arguments is not supported", f"it takes {names}") from None
    return handler(cx, site, *arguments, **keywords)
