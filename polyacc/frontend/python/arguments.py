"""A call's arguments: what about them selects a translation, and how they reach its parameters."""

from __future__ import annotations

import builtins
import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any

import numpy as np

from polyacc.frontend.python import views
from polyacc.frontend.python.conversions import cast
from polyacc.frontend.python.kinds import FLOAT, INT, INTS, Kind, kind_of_class, rounded
from polyacc.frontend.python.objects import element_type, is_array
from polyacc.frontend.python.values import Record, Scalar, Static, Value, constant
from polyacc.ir import Array, Type, Var, build

#: Arguments of these classes are compile-time constants.
_CONSTANTS = frozenset({type(None), bool, str, type, FunctionType, BuiltinFunctionType, np.ufunc})
#: Of tuples and objects within each other.
_DEEPEST = 4

#: The argument's number, then its place within tuples and objects.
Path = tuple[int | str, ...]
Getter = Callable[[Any], Any]


def signature_of(argument: Any, code: CodeType, depth: int = 0) -> object:
    """Equal for arguments that one translation serves."""
    cls = type(argument)
    if cls is float or cls is int or isinstance(argument, np.generic):
        return cls
    if _is_constant(argument):
        return cls, argument
    if is_array(argument):
        return argument.dtype, argument.ndim
    parts = _parts(argument, code) if depth < _DEEPEST else None
    return cls, parts and tuple((key, signature_of(part, code, depth + 1)) for key, part in parts)


def _is_constant(argument: object) -> bool:
    return type(argument) in _CONSTANTS or (callable(argument) and hasattr(argument, "py_func"))


def _parts(argument: Any, code: CodeType) -> tuple[tuple[int | str, Any], ...] | None:
    """The items of a tuple, or the attributes that `code` names of an object that is no container."""
    cls = type(argument)
    if cls is tuple:
        return tuple(enumerate(argument))
    is_plain = not any(hasattr(cls, name) for name in ("__getitem__", "__iter__", "__add__"))
    if is_plain or hasattr(cls, "_fields"):
        return tuple((name, getattr(argument, name)) for name in code.co_names if hasattr(argument, name))
    return None


def getter(path: Path) -> Getter:
    return operator.itemgetter(path[0]) if len(path) == 1 else functools.partial(_fetch, path)


def _fetch(path: Path, arguments: Sequence[Any]) -> Any:
    found: Any = arguments
    for key in path:
        found = found[key] if type(key) is int else getattr(found, str(key))
    return found


@dataclass(frozen=True, slots=True)
class Slot:
    """A parameter of the translation, and the argument that feeds it."""

    parameter: Var | Array
    path: Path
    #: For a scalar: gives a Python number in the parameter's range.
    convert: Callable[[Any], int | float] | None = None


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


def describe_argument(
    name: str, argument: Any, declared: Type | None, code: CodeType, path: Path, slots: list[Slot]
) -> Value:
    """The argument's value within the function. The parameters that it needs are added to `slots`."""
    cls = type(argument)
    if is_array(argument):
        element = element_type(argument.dtype)
        if element is None:
            raise TypeError(
                f"argument `{name}` has elements of type {argument.dtype}, which is not supported"
            )
        array = build.strided_array(name, element, argument.ndim)
        slots.append(Slot(array, path))
        return views.whole(array)
    kind = kind_of_class(int if isinstance(argument, IntEnum) else cls)
    if kind and (declared or cls is not bool):
        return _scalar(name, kind, declared or kind.type, path, slots)
    if _is_constant(argument):
        return constant(argument) or Static(argument)
    parts = _parts(argument, code) if len(path) <= _DEEPEST else None
    if parts is None:
        advice = "pass a NumPy array, a number or a tuple of them"
        if isinstance(argument, np.ndarray):
            advice = "its subscripts do not mean what a plain array's do; pass np.asarray() of it if they may"
        raise TypeError(f"argument `{name}` is of type {cls.__name__}, which is not supported: {advice}")
    if cls is tuple:
        return tuple(
            describe_argument(f"{name}[{at}]", item, None, code, (*path, at), slots) for at, item in parts
        )
    fields = {}
    for key, part in parts:
        # The code may mention the name for another purpose, so only reading it is an error.
        with contextlib.suppress(TypeError):
            fields[str(key)] = describe_argument(f"{name}.{key}", part, None, code, (*path, key), slots)
    return Record(fields)


def _scalar(name: str, kind: Kind, type: Type, path: Path, slots: list[Slot]) -> Scalar:
    """The parameter has the declared type, and arithmetic on it still follows the argument's kind."""
    if kind.type.is_float and not type.is_float:
        raise TypeError(f"argument `{name}` is declared as {type}, but is of type {kind}")
    if type.is_float and not kind.type.is_float:
        kind = FLOAT if kind.weak else Kind(type)
    if kind == INT:
        kind = next(wide for wide in INTS if wide.type.holds(type))
    parameter = Var(name, type)
    slots.append(Slot(parameter, path, _converter(name, type)))
    return Scalar(cast(parameter, kind.type), kind)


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
