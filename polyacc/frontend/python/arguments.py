"""A call's arguments: what about them selects a translation, and how they reach its parameters."""

from __future__ import annotations

import builtins
import functools
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from polyacc.frontend.python import elements
from polyacc.frontend.python.conversions import cast
from polyacc.frontend.python.elements import Getter, is_array
from polyacc.frontend.python.kinds import FLOAT, INT, INTS, Kind, kind_of_class, kind_of_parts, rounded
from polyacc.frontend.python.surroundings import MISSING, unbound
from polyacc.frontend.python.values import (
    Bound,
    Complex,
    Items,
    Record,
    Scalar,
    Static,
    Structured,
    Value,
    View,
    constant,
)
from polyacc.ir import Array, Type, Var

#: Arguments of these classes are compile-time constants.
_CONSTANTS = frozenset(
    {type(None), bool, str, type, FunctionType, BuiltinFunctionType, ModuleType, np.ufunc, functools.partial}
)
#: Of tuples within each other.
_DEEPEST = 4
_LONGEST_LIST = 32


def signature_of(argument: Any, depth: int = 0) -> object:
    """Equal for arguments that one translation serves, provided that its `Arguments.guards` hold."""
    cls = type(argument)
    if cls is float or cls is int:
        return cls
    if isinstance(argument, np.generic):
        return argument.dtype if isinstance(argument, np.void) else cls
    if method := unbound(argument):
        return MethodType, method[0], signature_of(method[1], depth + 1)
    if _is_constant(argument):
        return cls, argument
    if is_array(argument):
        return argument.dtype, argument.ndim
    if _has_items(argument, depth):
        return cls, tuple([signature_of(item, depth + 1) for item in argument])
    return cls


def _is_constant(argument: object) -> bool:
    if isinstance(argument, Enum | np.dtype):
        return not isinstance(argument, IntEnum)
    return type(argument) in _CONSTANTS or (callable(argument) and elements.is_compiled(argument))


def _has_items(argument: Any, depth: int) -> bool:
    cls = type(argument)
    is_short_list = cls is list and depth > 0 and len(argument) <= _LONGEST_LIST
    return depth < _DEEPEST and (cls is tuple or elements.is_named_tuple(cls) or is_short_list)


def _then(first: Getter, second: Getter) -> Getter:
    return lambda arguments: second(first(arguments))


@dataclass(frozen=True, slots=True)
class Slot:
    """A parameter of the translation, and what takes its value from the arguments."""

    parameter: Var | Array
    get: Getter
    #: For a scalar: gives a Python number in the parameter's range.
    convert: Callable[[Any], int | float] | None = None


class Arguments:
    """The values of one call's arguments. An object's attributes join them as the function reads them."""

    def __init__(self, function: FunctionType, names: Sequence[str], arguments: Sequence[Any]) -> None:
        self._arguments = arguments
        self._code = function.__code__
        self._attributes: dict[str, Value | None] = {}
        self.slots: list[Slot] = []
        #: Each must give what it gave for this call.
        self.guards: list[tuple[Getter, object]] = []
        #: The objects that are bound in parts, but must be returned as themselves.
        self.wholes: dict[Value, tuple[str, Getter]] = {}
        self.values = {
            name: self._argument(name, operator.itemgetter(number), declared_type(function, name))
            for number, name in enumerate(names)
        }

    def parameters(self) -> list[Var | Array]:
        """By argument, and attributes as the source first names them. Tuning records are named for that."""
        order = {name: at for at, name in enumerate(self._code.co_names)}

        def place(parameter: Var | Array) -> list[int]:
            argument, *steps = re.split(r"[.[]", parameter.name.replace("]", ""))
            inner = (int(step) if step.isdecimal() else order.get(step, len(order)) for step in steps)
            return [list(self.values).index(argument), *inner]

        return sorted((slot.parameter for slot in self.slots), key=place)

    def _argument(self, name: str, get: Getter, declared: Type | None) -> Value:
        argument = get(self._arguments)
        value = self._describe(name, get, declared)
        cls = type(argument)
        if isinstance(value, Record) and any(
            hasattr(cls, one) for one in ("__getitem__", "__iter__", "__add__")
        ):
            advice = "pass a NumPy array, a number or a tuple of them"
            if isinstance(argument, np.ndarray):
                advice = (
                    "its subscripts do not mean what a plain array's do; pass np.asarray() of it if they may"
                )
            raise TypeError(f"argument `{name}` is of type {cls.__name__}, which is not supported: {advice}")
        return value

    def _describe(self, name: str, get: Getter, declared: Type | None = None, depth: int = 0) -> Value:
        argument = get(self._arguments)
        cls = type(argument)
        if is_array(argument):
            return self._array(name, get, argument)
        kind = kind_of_class(int if isinstance(argument, IntEnum) else cls)
        if kind and (declared or cls is not bool):
            return self._scalar(name, kind, declared or kind.type, get)
        if kind := kind_of_parts(cls):
            real, imag = (
                self._scalar(f"{name}.{part}", kind, kind.type, _then(get, operator.attrgetter(part)))
                for part in ("real", "imag")
            )
            return Complex(real, imag)
        if isinstance(argument, np.void) and (fields := argument.dtype.names):
            parts = (self._describe(f"{name}.{key}", _then(get, operator.itemgetter(key))) for key in fields)
            return Structured(argument.dtype, 0, tuple(parts))
        if method := unbound(argument):
            owner = _then(get, lambda bound: (unbound(bound) or (None, None))[1])
            return Bound(Static(method[0]), self._describe(f"{name}.__self__", owner, depth=depth + 1))
        if _is_constant(argument):
            return constant(argument) or Static(argument)
        if _has_items(argument, depth):
            labels = [f".{key}" for key in getattr(cls, "_fields", ())] or [
                f"[{at}]" for at in range(len(argument))
            ]
            items = [
                self._describe(name + label, _then(get, operator.itemgetter(at)), depth=depth + 1)
                for at, label in enumerate(labels)
            ]
            return tuple(items) if cls is tuple else Items(cls, items)
        record = Record(
            name, cls, functools.partial(self._attribute, name, get), functools.partial(self._has, get)
        )
        self.wholes[record] = f"{name}.#whole", get
        return record

    def _array(self, name: str, get: Getter, array: Any) -> Value:
        found = elements.parameters_for(name, array.dtype, array.ndim)
        if found is None:
            raise TypeError(f"argument `{name}` has elements of type {array.dtype}, which is not supported")
        value, parameters = found
        self.slots += [Slot(parameter, _then(get, part) if part else get) for parameter, part in parameters]
        if not isinstance(value, View):
            self.wholes[value] = f"{name}.#whole", get
        return value

    def _attribute(self, owner: str, get_owner: Getter, name: str) -> Value | None:
        key = f"{owner}.{name}"
        if key not in self._attributes:
            get = _then(get_owner, lambda thing: getattr(thing, name, MISSING))
            self._guard(_then(get, lambda thing: thing is not MISSING and signature_of(thing, 1)))
            self._attributes[key] = (
                None if get(self._arguments) is MISSING else self._describe(key, get, depth=1)
            )
        return self._attributes[key]

    def _has(self, get_owner: Getter, name: str) -> bool:
        return bool(self._guard(_then(get_owner, lambda thing: name in getattr(thing, "__dict__", ()))))

    def _guard(self, get: Getter) -> object:
        self.guards.append((get, get(self._arguments)))
        return self.guards[-1][1]

    def _scalar(self, name: str, kind: Kind, type: Type, get: Getter) -> Scalar:
        """The parameter has the declared type, and arithmetic on it still follows the argument's kind."""
        if kind.type.is_float and not type.is_float:
            raise TypeError(f"argument `{name}` is declared as {type}, but is of type {kind}")
        if type.is_float and not kind.type.is_float:
            kind = FLOAT if kind.weak else Kind(type)
        if kind == INT:
            kind = next(wide for wide in INTS if wide.type.holds(type))
        parameter = Var(name, type)
        self.slots.append(Slot(parameter, get, _converter(name, type)))
        return Scalar(cast(parameter, kind.type), kind)


def declared_type(function: FunctionType, name: str) -> Type | None:
    """The width that an annotation such as `np.int32` or `"int128"` asks for."""
    annotation: Any = function.__annotations__.get(name)
    if isinstance(annotation, str):
        first, *rest = annotation.strip("'\"").split(".")
        if not rest and first in (kind.type.value for kind in INTS[1:]):
            return Type(first)
        found = function.__globals__.get(
            first, np if first in ("np", "numpy") else getattr(builtins, first, None)
        )
        annotation = functools.reduce(lambda owner, part: getattr(owner, part, None), rest, found)
    kind = kind_of_class(annotation) if isinstance(annotation, type) else None
    return kind.type if kind and not kind.weak else None


def _converter(name: str, type: Type) -> Callable[[Any], int | float]:
    if type.is_float:
        return float if type is Type.F64 else functools.partial(rounded, type=type)
    low, high = type.min, type.max

    def checked(argument: Any) -> int:
        number = int(argument)
        if not low <= number <= high:
            raise OverflowError(f"argument `{name}` does not fit in {type}")
        return number

    return checked
