"""What a function reads from outside itself, remembered so that a change is noticed."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Iterable
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from polyacc.frontend.python.kinds import kind_of_class, kind_of_parts

MISSING: Any = object()


class Surroundings:
    def __init__(self) -> None:
        self._seen: dict[tuple[int, object], tuple[Callable[[], Any], Any]] = {}

    def unchanged(self) -> bool:
        for read, old in self._seen.values():
            new = read()
            if new is not old and not _is_same(new, old):
                return False
        return True

    def name(self, function: FunctionType, name: str) -> Any:
        """What a name that is not local means in `function`, or MISSING."""
        if name in function.__code__.co_freevars and function.__closure__:
            cell = function.__closure__[function.__code__.co_freevars.index(name)]
            return self._watch(cell, None, functools.partial(cell_contents, cell))
        value = self.item(function.__globals__, name)
        return self.item(vars(builtins), name) if value is MISSING else value

    def item(self, mapping: dict[Any, Any], key: object) -> Any:
        return self._watch(mapping, (key,), functools.partial(mapping.get, key, MISSING))

    def attribute(self, owner: object, name: str) -> Any:
        if isinstance(owner, ModuleType) and name in vars(owner):
            return self.item(vars(owner), name)
        return self._watch(owner, name, functools.partial(getattr, owner, name, MISSING))

    def member(self, cls: type, name: str) -> Any:
        """What the class or one of its bases defines, as it was written, or MISSING."""
        found = (
            self._watch(base, (name,), functools.partial(vars(base).get, name, MISSING))
            for base in cls.__mro__
        )
        return next((one for one in found if one is not MISSING), MISSING)

    def items(self, sequence: Iterable[Any]) -> tuple[Any, ...]:
        return tuple(self._watch(sequence, None, functools.partial(tuple, sequence)))

    def _watch(self, owner: object, key: object, read: Callable[[], Any]) -> Any:
        # `read` keeps the owner alive, so its id stays its own.
        return self._seen.setdefault((id(owner), key), (read, read()))[1]


def unbound(thing: Any) -> tuple[Any, Any] | None:
    """The function and the object of a method, plain or jitted."""
    if type(thing) is MethodType:
        return thing.__func__, thing.__self__
    if callable(thing) and hasattr(thing, "py_func") and (bound := getattr(thing, "_bound", None)):
        return thing.py_func, bound[0]
    return None


def cell_contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _is_same(new: Any, old: Any) -> bool:
    if type(new) is not type(old):
        return False
    if isinstance(old, tuple):
        return len(new) == len(old) and all(a is b or _is_same(a, b) for a, b in zip(new, old, strict=True))
    if method := unbound(old):
        return _is_same(unbound(new), method)
    if kind_of_parts(type(old)):
        return repr(new) == repr(old)
    if kind_of_class(type(old)):
        return bool(new == old) and (old != 0 or repr(new) == repr(old))
    return isinstance(old, str) and new == old
