"""What must travel with a function to a process that lacks its source file."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import FunctionType, MethodType, ModuleType
from typing import Any

from polyacc.frontend.python import syntax
from polyacc.frontend.python.surroundings import cell_contents
from polyacc.frontend.python.values import Refusal


@dataclass(frozen=True, slots=True)
class Luggage:
    #: The name and text of the file of each function that is copied, by `syntax.identity`.
    files: dict[str, tuple[str, str]]
    #: The globals that only the annotations name, which a pickle of the function leaves out.
    annotated: dict[str, Any]

    def unpack(self, function: FunctionType) -> None:
        for identity, (_, text) in self.files.items():
            syntax.supply_text(identity, text)
        for each in _copied_with(function):  # cloudpickle may have dropped the names, which messages need.
            code = each.__code__
            name, _ = self.files.get(syntax.identity(code), (code.co_filename, ""))
            if name != code.co_filename:
                each.__code__ = code.replace(co_filename=name)
        for name, value in self.annotated.items():
            function.__globals__.setdefault(name, value)


def luggage_of(function: FunctionType) -> Luggage:
    files = {}
    for each in _copied_with(function):
        with contextlib.suppress(Refusal):  # The other process reports it, if it needs that function.
            text = "\n".join(syntax.find_definition(each.__code__, each.__globals__).lines)
            files[syntax.identity(each.__code__)] = each.__code__.co_filename, sys.intern(text)
    spelled = (each for each in function.__annotations__.values() if isinstance(each, str))
    names = (each.strip("'\"").partition(".")[0] for each in spelled)
    found = ((name, function.__globals__.get(name)) for name in names)
    return Luggage(files, {name: value for name, value in found if _may_name_a_type(value)})


def goes_by_name(thing: Any) -> bool:
    """Whether other processes import this function or class, and so get no copy from cloudpickle."""
    module = str(getattr(thing, "__module__", None))
    cloudpickle = sys.modules.get("cloudpickle")
    copied = {"__main__", *(cloudpickle.list_registry_pickle_by_value() if cloudpickle else ())}
    return is_found_by_name(thing) and not any(f"{module}.".startswith(f"{each}.") for each in copied)


def is_found_by_name(thing: Any) -> bool:
    module = sys.modules.get(str(getattr(thing, "__module__", None)))
    path = thing.__qualname__.split(".")
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path, module) is thing


def _may_name_a_type(value: object) -> bool:
    return isinstance(value, ModuleType) or (isinstance(value, type) and value.__module__ == "numpy")


def _copied_with(function: FunctionType) -> Iterator[FunctionType]:
    pending: list[Any] = [function]
    seen: dict[int, object] = {}
    while pending:
        thing = pending.pop()
        if id(thing) in seen or (isinstance(thing, FunctionType | type) and goes_by_name(thing)):
            continue
        seen[id(thing)] = thing
        if isinstance(thing, FunctionType):
            yield thing
        pending += _held_by(thing)


def _held_by(thing: Any) -> Iterable[Any]:
    match thing:
        case FunctionType():
            codes = (thing.__code__, *syntax.nested(thing.__code__))
            named = [thing.__globals__.get(name) for code in codes for name in code.co_names]
            cells = map(cell_contents, thing.__closure__ or ())
            return *named, *cells, thing.__defaults__, thing.__kwdefaults__
        case tuple() | list():
            return type(thing), *thing
        case dict():
            return thing.values()
        case type():
            return *vars(thing).values(), *thing.__bases__
        case MethodType():
            return thing.__func__, thing.__self__
        case staticmethod() | classmethod():
            return [thing.__func__]
        case property():
            return [thing.fget]
        case functools.partial():
            return thing.func, thing.args, thing.keywords
        case ModuleType():
            return ()
    if callable(thing) and hasattr(thing, "py_func"):
        return [] if hasattr(thing, "__qualname__") and goes_by_name(thing) else [thing.py_func]
    return type(thing), getattr(thing, "__dict__", None)
