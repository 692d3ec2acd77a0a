"""A call's arguments: what about them selects a translation, and how they reach its parameters."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from polyacc.frontend.python import views
from polyacc.frontend.python.conversions import cast
from polyacc.frontend.python.kinds import FLOAT, INT, INTS, Kind, kind_of_class, rounded
from polyacc.frontend.python.objects import element_type, is_array
from polyacc.frontend.python.values import Scalar, Static, Value, constant
from polyacc.ir import Array, Type, Var, build

#: Arguments of these classes are compile-time constants.
_CONSTANTS = frozenset({type(None), bool, str, type, FunctionType, BuiltinFunctionType, np.ufunc})
_DEEPEST_TUPLE = 4


def signature_of(argument: Any, depth: int = 0) -> Hashable:
    """Equal for arguments that one translation serves."""
    cls = type(argument)
    if cls is np.ndarray:
        return argument.dtype, argument.ndim
    if cls is float or cls is int:
        return cls
    if cls in _CONSTANTS or hasattr(cls, "py_func"):
        return cls, argument
    if cls is tuple and depth < _DEEPEST_TUPLE:
        return cls, *(signature_of(item, depth + 1) for item in argument)
    return (argument.dtype, argument.ndim) if is_array(argument) else cls


@dataclass(frozen=True, slots=True)
class Slot:
    """A parameter of the translation, and the argument that feeds it."""

    parameter: Var | Array
    #: The argument's number, then its place within tuples.
    path: tuple[int, ...]
    #: For a scalar: gives a Python number in the parameter's range.
    convert: Callable[[Any], int | float] = float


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
    name: str, argument: Any, declared: Type | None, path: tuple[int, ...], slots: list[Slot]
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
    kind = kind_of_class(cls) or (
        INT if isinstance(argument, int) else FLOAT if isinstance(argument, float) else None
    )
    if kind and (declared or cls is not bool):
        return _scalar(name, kind, declared or kind.type, path, slots)
    if cls in _CONSTANTS or hasattr(cls, "py_func"):
        return constant(argument) or Static(argument)
    if cls is tuple and len(path) <= _DEEPEST_TUPLE:
        return tuple(
            describe_argument(f"{name}[{at}]", item, None, (*path, at), slots)
            for at, item in enumerate(argument)
        )
    if isinstance(argument, np.ndarray):
        advice = (
            "its subscripts do not mean what a plain array's do; pass np.asarray() of it if that is meant"
        )
    else:
        advice = "pass a NumPy array, a number or a tuple of them"
    raise TypeError(f"argument `{name}` is of type {cls.__name__}, which is not supported: {advice}")


def _scalar(name: str, kind: Kind, type: Type, path: tuple[int, ...], slots: list[Slot]) -> Scalar:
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
