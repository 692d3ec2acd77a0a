"""Makes the arrays that a call returns, and turns what native code gives back into a value or exception."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from polyacc.errors import Diagnostic
from polyacc.frontend.protocol import FIRST_GUESS, BoundCall
from polyacc.ir import Made, Named, Returned, ReturnedView, ReturnForm, Type, Var
from polyacc.ir.evaluate import Values, evaluate
from polyacc.runtime.arrays import DeviceArray
from polyacc.runtime.outcome import Raised
from polyacc.runtime.views import numpy_type


def input_values(bound: BoundCall) -> dict[str, int | float]:
    """The scalars, and the extents of the arrays that are no outputs."""
    function, values = bound.function, dict(bound.scalars)
    for array in function.arrays:
        if array not in function.outputs:
            extents = zip(array.shape, bound.arrays[array.name].shape, strict=True)
            values |= {entry.name: extent for entry, extent in extents if isinstance(entry, Var)}
    return values


def with_outputs(
    bound: BoundCall, allocate: Callable[[tuple[int, ...], np.dtype[Any]], Any] = np.empty
) -> BoundCall:
    """The call with a new array for each output. `allocate` gives a NumPy or a device array, in C order."""
    function = bound.function
    if not function.outputs:
        return bound
    arrays, values = dict(bound.arrays), input_values(bound)
    for array in function.outputs:
        shape = tuple(evaluate(extent, values) for extent in array.shape)
        arrays[array.name] = allocate(shape, numpy_type(array.type))
    return replace(bound, arrays=arrays)


def resized(bound: BoundCall, raised: Raised, found: dict[str, int]) -> BoundCall:
    """The call to make after `WRONG_SIZE`. `found` collects the sizes that its runs have asked for.

    The other guesses are dropped, since together with these they might not fit in memory.
    """
    assert raised.subscript
    name = raised.fault.message
    found[name] = int(bound.scalars[name]) + raised.subscript[0]
    guesses = {size: min(guess, FIRST_GUESS) for size, guess in bound.sizes.items()}
    return replace(bound, scalars={**bound.scalars, **guesses, **found})


def returned_value(bound: BoundCall, results: Values) -> Any:
    """`bound` has the outputs. Its sizes were right, and become the next call's guesses."""
    function = bound.function
    for size in function.sizes:
        bound.sizes[size.name] = int(bound.scalars[size.name])
    form = function.returns[int(results[function.results[0].name]) if len(function.returns) > 1 else 0]
    return _assemble(form, bound, results, {})


def _assemble(form: ReturnForm, bound: BoundCall, results: Values, made: dict[ReturnForm, Any]) -> Any:
    match form:
        case None:
            return None
        case Returned(variable, as_python):
            return _scalar(results[variable.name], variable.type, as_python)
        case Named(name):
            return bound.objects[name] if name in bound.objects else bound.arrays[name]
        case tuple():
            return tuple(_assemble(part, bound, results, made) for part in form)
        case ReturnedView(array) if form not in made:
            made[form] = _view(_assemble(Named(array), bound, results, made), form, results)
        case Made(maker, parts) if form not in made:
            made[form] = bound.objects[maker](*_assemble(parts, bound, results, made))
    return made[form]


def _view(array: Any, form: ReturnedView, results: Values) -> Any:
    if isinstance(array, DeviceArray):
        return DeviceArray(array.storage, _view(array.geometry, form, results))
    shape = [evaluate(extent, results) for extent in form.shape]
    strides = [
        sum(evaluate(step, results) * stride for step, stride in zip(steps, array.strides, strict=True))
        for steps in form.steps
    ]
    # An empty view's origin may lie anywhere.
    origin = [slice(evaluate(index, results) if all(shape) else 0, None) for index in form.origin]
    return np.lib.stride_tricks.as_strided(array[(*origin, ...)], shape, strides, subok=True)


def _scalar(value: float, type: Type, as_python: bool) -> Any:
    if as_python or type.bits > 64:
        return float(value) if type.is_float else int(value) if type.is_integer else bool(value)
    return numpy_type(type).type(value)


def exception_for(raised: Raised) -> BaseException:
    fault = raised.fault
    message = fault.message
    if raised.subscript:
        index, extent = raised.subscript
        message = f"index {index} is out of bounds for {message} with size {extent}"
    kind: type[BaseException] = getattr(builtins, fault.kind)
    return kind(str(Diagnostic(fault.position, message or fault.kind)))
