"""Helpers under `numba.vectorize`, which take arrays as a ufunc does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from polyacc.frontend.python import inlining
from polyacc.frontend.python.arrays import elementwise
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import convert
from polyacc.frontend.python.kinds import Kind, dtype_of, kind_of_class
from polyacc.frontend.python.values import Number, Refusal, Scalar, Site, Value, as_number


def call(cx: Context, site: Site, ufunc: Any, operands: Sequence[Value]) -> Value:
    def of_numbers(*numbers: Number) -> Number:
        *kinds, result = _declared(ufunc, numbers) or (*(Kind(one.kind.type) for one in numbers), None)
        converted = [
            Scalar(convert(one, kind.type), kind) for one, kind in zip(numbers, kinds, strict=True) if kind
        ]
        value = as_number(inlining.inline(cx, site, ufunc.__wrapped__, converted, {}))
        result = result or Kind(value.kind.type)
        return Scalar(convert(value, result.type), result)

    return elementwise.broadcast(cx, site, of_numbers, operands)


def _declared(ufunc: Any, numbers: Sequence[Number]) -> list[Kind | None] | None:
    """The kinds of the operands and the result, by the first signature that takes them, if it has any."""
    if not ufunc._frozen:
        return None
    given = [number.kind.make(1) if number.kind.weak else dtype_of(number.kind.type) for number in numbers]
    for signature in ufunc.types:
        *inputs, output = map(np.dtype, signature.replace("->", ""))
        takes = len(inputs) == len(given) and all(
            np.result_type(a, b) == b for a, b in zip(given, inputs, strict=True)
        )
        if takes and None not in (kinds := [kind_of_class(dtype.type) for dtype in (*inputs, output)]):
            return kinds
    raise Refusal(f"no signature of `{ufunc.__name__}` takes these arguments", "leave out the signatures")
