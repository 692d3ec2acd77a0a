"""One quick look at a call's arguments, which parts what decides its course from what may differ freely."""

from __future__ import annotations

from collections.abc import Iterable
from types import BuiltinFunctionType, FunctionType
from typing import Any, TypeAlias

import numpy as np

from polyacc.ir.layout import PACK_BYTES
from polyacc.runtime.arrays import DeviceArray
from polyacc.runtime.foreign import Loan, borrow, is_foreign
from polyacc.runtime.views import address_of, reach

#: The key holds the types and layouts. For each argument, the values hold its number, or the address of
#: its element 0, or else None. The loans keep other libraries' memory alive.
Survey: TypeAlias = tuple[tuple[object, ...], list[Any], list[Loan]]

_CONSTANTS = frozenset({type(None), bool, np.bool_, str, type, FunctionType, BuiltinFunctionType, np.ufunc})
_FLOATS = frozenset({np.float32, np.float64})


def survey(arguments: Iterable[Any]) -> Survey | None:
    """None if one of them takes a longer look."""
    key: list[object] = []
    values: list[Any] = []
    loans = []
    for argument in arguments:
        cls = type(argument)
        if cls is np.ndarray:
            value = address_of(argument)
            key += argument.shape, argument.strides, argument.dtype, argument.flags.num, value % PACK_BYTES
        elif cls is float or cls is int:
            value = argument
            key.append(cls)
        elif cls is DeviceArray:
            if argument.storage.loans:
                return None
            value, view = argument.address, argument.geometry
            key += view.shape, view.strides, view.dtype, argument.storage.gpu, value % PACK_BYTES
            key.append(view.flags.num)
        elif cls in _CONSTANTS:
            value = None
            key += cls, argument
        elif is_foreign(argument):
            try:
                loan = borrow(argument)
            except Exception:  # The longer look words the error.
                return None
            loans.append(loan)
            value = loan.address
            key += cls, loan.shape, loan.strides, loan.dtype, loan.is_writable, loan.device
            key.append(value % PACK_BYTES if value else None)
        elif cls in _FLOATS or (isinstance(argument, np.integer) and cls is not np.timedelta64):
            value = argument.item()
            key.append(cls)
        else:
            return None
        values.append(value)
    return tuple(key), values, loans


def spans_of(arguments: Iterable[Any], loans: Iterable[Loan]) -> dict[int, tuple[int, int]]:
    """For each array that was surveyed, by its place: where its bytes start and end, from element 0."""
    spans, remaining = {}, iter(loans)
    for at, argument in enumerate(arguments):
        if isinstance(argument, np.ndarray | DeviceArray):
            low, high = reach(argument.shape, argument.strides)
            spans[at] = low, high + argument.itemsize
        elif is_foreign(argument):
            loan = next(remaining)
            spans[at] = loan.bounds[0] - loan.address, loan.bounds[1] - loan.address
    return spans
