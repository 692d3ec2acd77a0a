"""A compiled function pickles as a plain one does: by name where that finds it, and else as a copy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from polyacc.dispatch.function import JitFunction
from polyacc.frontend.protocol import Source
from polyacc.frontend.python import PythonSource
from polyacc.frontend.python.luggage import Luggage, goes_by_name, is_found_by_name, luggage_of
from polyacc.settings import Settings, for_a_copy

_Reduced = tuple[Callable[..., JitFunction], tuple[Any, ...]]


@dataclass(frozen=True, slots=True)
class _Parcel:
    """Unpickles as a copy of the function."""

    function: JitFunction

    def __reduce__(self) -> _Reduced:
        function, plain = self.function, self.function.py_func
        settings = function._dispatcher.settings
        if isinstance(plain, FunctionType):
            return _python_copy, (plain, luggage_of(plain), settings)
        return _copy, (function.source, settings)


def reduced(function: JitFunction) -> str | _Reduced:
    if function.py_func is None or not is_found_by_name(function):
        return _Parcel(function).__reduce__()
    if goes_by_name(function):
        return function.__qualname__
    return _received, (function._courier,)


def courier_of(function: JitFunction) -> Callable[[], object]:
    """A plain function that holds this one, and whose name leads through this one's.

    Of a function in `__main__`, `pickle` sends the name and cloudpickle a copy. Neither says which of them is
    asking, but each treats the courier in its own way.
    """
    parcel = _Parcel(function)

    def courier() -> object:
        return parcel

    courier.__module__, courier.__qualname__ = function.__module__, f"{function.__qualname__}._courier"
    return courier


def _received(courier: Callable[[], Any]) -> JitFunction:
    held: JitFunction | _Parcel = courier()
    return held.function if isinstance(held, _Parcel) else held


def _python_copy(plain: FunctionType, luggage: Luggage, settings: Settings) -> JitFunction:
    luggage.unpack(plain)
    return _copy(PythonSource(plain, settings.exact), settings)


def _copy(source: Source, settings: Settings) -> JitFunction:
    return JitFunction(source, for_a_copy(settings))
