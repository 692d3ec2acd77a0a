"""The types of Python's and NumPy's scalars. NumPy itself is asked what an operation on them gives."""

from __future__ import annotations

import functools
import importlib
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyacc.ir import Type

_SIGNIFICANT_BITS = {Type.F16: 11, Type.BF16: 8, Type.F32: 24, Type.F64: 53}


@dataclass(frozen=True, slots=True)
class Kind:
    type: Type
    #: A Python scalar, which adapts to a NumPy operand.
    weak: bool = False

    @property
    def rank(self) -> int:
        """A number of its own, which grows as kinds are promoted."""
        return _RANKS[self]

    def make(self, value: float) -> Any:
        """The scalar that CPython would hold."""
        if not self.weak:
            return dtype_of(self.type).type(value)
        return float(value) if self.type.is_float else int(value) if self.type.is_integer else bool(value)

    def __str__(self) -> str:
        return type(self.make(1)).__name__ if self.weak else f"np.{self.type}"


BOOL = Kind(Type.BOOL, weak=True)
INT = Kind(Type.I64, weak=True)
FLOAT = Kind(Type.F64, weak=True)
#: Python ints by width. The wide ones are large literals and parameters annotated so.
INTS = (INT, Kind(Type.I128, weak=True), Kind(Type.U128, weak=True))

_NUMPY_KINDS = sorted(
    (Kind(type) for type in Type if type.bits <= 64), key=lambda kind: (kind.type.is_float, kind.type.bits)
)
_RANKS = {kind: rank for rank, kind in enumerate((BOOL, *INTS, FLOAT, *_NUMPY_KINDS))}
_BY_CLASS: dict[Any, Kind] = {
    bool: BOOL,
    int: INT,
    float: FLOAT,
    **{np.dtype(code).type: Kind(Type(np.dtype(code).name)) for code in "?bBhHiIlLqQefd"},
}
#: By the kind of their parts.
COMPLEX_CLASSES: dict[Kind, type] = {
    FLOAT: complex,
    Kind(Type.F32): np.complex64,
    Kind(Type.F64): np.complex128,
}


def kind_of_class(cls: type) -> Kind | None:
    is_bfloat16 = cls.__name__ == Type.BF16.value and issubclass(cls, np.generic)
    return Kind(Type.BF16) if is_bfloat16 else _BY_CLASS.get(cls)


def kind_of_parts(cls: type) -> Kind | None:
    """That of the real and the imaginary part, for a class of complex numbers."""
    return next((kind for kind, known in COMPLEX_CLASSES.items() if known is cls), None)


@functools.cache
def dtype_of(type: Type) -> np.dtype[Any]:
    if type is Type.BF16:
        importlib.import_module("ml_dtypes")  # it teaches NumPy the name, but is slow and seldom needed
    dtype: np.dtype[Any] = np.dtype(type.value)
    return dtype


def quietly(function: Callable[..., Any], *operands: Any) -> Any:
    """The result, without NumPy's warnings, or None where the call raises."""
    try:
        with np.errstate(all="ignore"):
            return function(*operands)
    except (ArithmeticError, TypeError, ValueError):
        return None


@functools.cache
def result_kind(function: Callable[..., Any], *kinds: Kind) -> Kind | None:
    """What `function` gives for scalars of these kinds, or None where it refuses them."""
    kind = kind_of_class(type(quietly(function, *(kind.make(1) for kind in kinds))))
    if kind == INT:
        return max((INT, *(kind for kind in kinds if kind in INTS)), key=INTS.index)
    return kind


def promote(kinds: Iterable[Kind]) -> Kind:
    return functools.reduce(
        lambda a, b: a if a == b else result_kind(operator.add, a, b) or Kind(Type.F64), kinds
    )


def is_lossless(source: Type, target: Type) -> bool:
    """Whether every value of `source` is one of `target`."""
    if not target.is_float:
        return target.holds(source)
    if source.is_float:
        return source is target or source.bits < target.bits
    return source.bits <= _SIGNIFICANT_BITS[target]


def rounded(value: float, type: Type) -> float:
    """The nearest value of a float type."""
    return float(quietly(dtype_of(type).type, float(value)))
