"""A Python function as a source of loop IR."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from polyacc.frontend.protocol import FIRST_GUESS, BoundCall
from polyacc.frontend.python.arguments import (
    Getter,
    Slot,
    declared_type,
    describe_argument,
    getter,
    signature_of,
)
from polyacc.frontend.python.calls import plain_signature
from polyacc.frontend.python.translate import Translation, translate

#: Translations kept for one signature, so that a global that alternates between values costs nothing.
_KEPT = 8
#: Strings and functions as arguments could otherwise fill the memory.
_SIGNATURES_KEPT = 256


@dataclass(frozen=True, slots=True)
class _Entry:
    translation: Translation
    #: By parameter name: what takes it from the arguments and, for a scalar, what converts it.
    scalars: tuple[tuple[str, Getter, Callable[[Any], int | float]], ...]
    arrays: tuple[tuple[str, Getter], ...]
    sizes: dict[str, int]


class PythonSource:
    def __init__(self, function: Callable[..., Any], exact: bool) -> None:
        if not isinstance(function, FunctionType):
            raise TypeError(
                f"expected a function written with `def` or `lambda`, not {type(function).__name__}"
            )
        self._function = function
        self._exact = exact
        self._entries: dict[object, tuple[_Entry, ...]] = {}
        self._lock = threading.RLock()

    @property
    def name(self) -> str:
        return self._function.__name__

    @property
    def reference(self) -> Callable[..., Any]:
        return self._function

    def argument_names(self) -> Sequence[str]:
        code = self._function.__code__
        return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]

    def in_order(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        code = self._function.__code__
        if kwargs or len(args) != code.co_argcount or code.co_kwonlyargcount:
            return self._completed(args, kwargs)
        return args

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> BoundCall:
        code, args = self._function.__code__, self.in_order(args, kwargs)
        # This runs at every call, so the commonest argument takes no call of its own.
        key = tuple(
            [(one.dtype, one.ndim) if type(one) is np.ndarray else signature_of(one, code) for one in args]
        )
        entry = self._find(key) or self._translate(key, args)
        translation = entry.translation
        scalars: dict[str, int | float] = {**entry.sizes}
        arrays = translation.captured.copy()
        for name, get, convert in entry.scalars:
            scalars[name] = convert(get(args))
        for name, get in entry.arrays:
            arrays[name] = get(args)
        unchanged = translation.surroundings.unchanged
        return BoundCall(translation.function, scalars, arrays, translation.objects, entry.sizes, unchanged)

    def _completed(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """An argument for each parameter. `inspect` is slow, so it only words the errors."""
        function = self._function
        code = function.__code__
        count, defaults = code.co_argcount, function.__defaults__ or ()
        names = self.argument_names()
        fallback = dict(zip(reversed(names[:count]), reversed(defaults), strict=False)) | (
            function.__kwdefaults__ or {}
        )
        given = fallback | dict(kwargs)
        rest = names[min(len(args), count) :]
        by_keyword = names[max(min(len(args), count), code.co_posonlyargcount) :]
        if len(args) > count or not (kwargs.keys() <= set(by_keyword) and given.keys() >= set(rest)):
            try:
                plain_signature(function).bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{self.name}(): {error}") from None
        return (*args[:count], *(given[name] for name in rest))

    def _find(self, key: object) -> _Entry | None:
        for entry in self._entries.get(key, ()):
            if entry.translation.surroundings.unchanged():
                return entry
        return None

    def _translate(self, key: object, args: Sequence[Any]) -> _Entry:
        with self._lock:
            if entry := self._find(key):
                return entry
            function = self._function
            slots: list[Slot] = []
            values = {
                name: describe_argument(
                    name,
                    argument,
                    declared_type(function, name),
                    function.__code__,
                    (number,),
                    slots,
                )
                for number, (name, argument) in enumerate(
                    zip(function.__code__.co_varnames, args, strict=False)
                )
            }
            translation = translate(function, tuple(slot.parameter for slot in slots), values, self._exact)
            found = [(slot, slot.parameter.name, getter(slot.path)) for slot in slots]
            entry = _Entry(
                translation,
                tuple((name, get, slot.convert) for slot, name, get in found if slot.convert),
                tuple((name, get) for slot, name, get in found if not slot.convert),
                {size.name: FIRST_GUESS for size in translation.function.sizes},
            )
            self._entries[key] = (entry, *self._entries.get(key, ()))[:_KEPT]
            if len(self._entries) > _SIGNATURES_KEPT:
                del self._entries[next(iter(self._entries))]
            return entry
