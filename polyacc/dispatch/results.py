"""Turns what native code gives back into the caller's value or exception."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from polyacc.errors import Diagnostic
from polyacc.ir import Function, Returned, ReturnForm, Type
from polyacc.ir.evaluate import Values
from polyacc.runtime.outcome import Raised


def returned_value(function: Function, results: Values) -> Any:
    forms = function.returns
    return _assemble(forms[int(results[function.results[0].name]) if len(forms) > 1 else 0], results)


def _assemble(form: ReturnForm, results: Values) -> Any:
    if form is None:
        return None
    if isinstance(form, Returned):
        return _scalar(results[form.variable.name], form.variable.type, form.as_python)
    return tuple(_assemble(part, results) for part in form)


def _scalar(value: float, type: Type, as_python: bool) -> Any:
    if as_python or type.bits > 64:
        return float(value) if type.is_float else int(value) if type.is_integer else bool(value)
    if type is Type.BF16:
        import ml_dtypes

        return ml_dtypes.bfloat16(value)
    return np.dtype(type.value).type(value)


def exception_for(raised: Raised) -> BaseException:
    fault = raised.fault
    message = fault.message
    if raised.subscript:
        index, extent = raised.subscript
        message = f"index {index} is out of bounds for {message} with size {extent}"
    kind: type[BaseException] = getattr(builtins, fault.kind)
    return kind(str(Diagnostic(fault.position, message or fault.kind)))
