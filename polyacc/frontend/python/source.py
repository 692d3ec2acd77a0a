"""A Python function as a source of loop IR."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from polyacc.frontend.protocol import FIRST_GUESS, BoundCall
from polyacc.frontend.python.arguments import Arguments, signature_of
from polyacc.frontend.python.elements import Getter, is_from_numba
from polyacc.frontend.python.inlining import plain_signature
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
    guards: tuple[tuple[Getter, object], ...]


def _takes_rest(code: CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_VARARGS)


class PythonSource:
    def __init__(self, function: Callable[..., Any], exact: bool) -> None:
        if not isinstance(function, FunctionType):
            is_signature = (isinstance(function, str | list) and "(" in str(function)) or is_from_numba(
                function
            )
            raise TypeError(
                f"expected a function written with `def` or `lambda`, not {type(function).__name__}"
                + ": leave out Numba's signature, since the types come from each call" * is_signature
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
        return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + _takes_rest(code)]

    def in_order(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        code = self._function.__code__
        if kwargs or len(args) != code.co_argcount or code.co_kwonlyargcount or _takes_rest(code):
            return self._completed(args, kwargs)
        return args

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> BoundCall:
        args = self.in_order(args, kwargs)
        # This runs at every call, so the commonest argument takes no call of its own.
        key = tuple([(one.dtype, one.ndim) if type(one) is np.ndarray else signature_of(one) for one in args])
        entry = self._find(key, args) or self._translate(key, args)
        translation = entry.translation
        scalars: dict[str, int | float] = {**entry.sizes}
        arrays = translation.captured.copy()
        for name, get, convert in entry.scalars:
            scalars[name] = convert(get(args))
        for name, get in entry.arrays:
            arrays[name] = get(args)
        unchanged = translation.surroundings.unchanged
        objects = translation.objects
        if translation.returned_arguments:
            objects = objects | {name: get(args) for name, get in translation.returned_arguments.items()}
        return BoundCall(translation.function, scalars, arrays, objects, entry.sizes, unchanged)

    def _completed(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """An argument for each parameter. `inspect` is slow, so it only words the errors."""
        function = self._function
        code = function.__code__
        count, defaults = code.co_argcount, function.__defaults__ or ()
        names = code.co_varnames[: count + code.co_kwonlyargcount]
        fallback = dict(zip(reversed(names[:count]), reversed(defaults), strict=False)) | (
            function.__kwdefaults__ or {}
        )
        given = fallback | dict(kwargs)
        rest = names[min(len(args), count) :]
        by_keyword = names[max(min(len(args), count), code.co_posonlyargcount) :]
        extra = [tuple(args[count:])] if _takes_rest(code) else []
        if (len(args) > count and not extra) or not (
            kwargs.keys() <= set(by_keyword) and given.keys() >= set(rest)
        ):
            try:
                plain_signature(function).bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{self.name}(): {error}") from None
        return (*args[:count], *(given[name] for name in rest), *extra)

    def _find(self, key: object, args: Sequence[Any]) -> _Entry | None:
        for entry in self._entries.get(key, ()):
            if entry.translation.surroundings.unchanged() and all(
                get(args) == old for get, old in entry.guards
            ):
                return entry
        return None

    def _translate(self, key: object, args: Sequence[Any]) -> _Entry:
        with self._lock:
            if entry := self._find(key, args):
                return entry
            arguments = Arguments(self._function, self.argument_names(), args)
            translation = translate(self._function, arguments, self._exact)
            found = [(slot, slot.parameter.name, slot.get) for slot in arguments.slots]
            entry = _Entry(
                translation,
                tuple((name, get, slot.convert) for slot, name, get in found if slot.convert),
                tuple((name, get) for slot, name, get in found if not slot.convert),
                {size.name: FIRST_GUESS for size in translation.function.sizes},
                tuple(arguments.guards),
            )
            self._entries[key] = (entry, *self._entries.get(key, ()))[:_KEPT]
            if len(self._entries) > _SIGNATURES_KEPT:
                del self._entries[next(iter(self._entries))]
            return entry
