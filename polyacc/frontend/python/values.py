"""What a Python expression stands for while a function is translated."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np

from polyacc.frontend.python.kinds import BOOL, FLOAT, INT, INTS, Kind, kind_of_class
from polyacc.ir import Array, Checked, Const, Expr, Fault, Position, Type, Var, build


class Refusal(Exception):
    """A construct cannot be compiled. Whoever catches this knows where it is."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


@dataclass(frozen=True, slots=True)
class Scalar:
    expr: Expr
    kind: Kind


@dataclass(frozen=True, slots=True)
class Case:
    """One of the kinds that a `Mixed` can have, and its value then."""

    value: Scalar
    #: The carrier has this value too, with nothing lost.
    held: bool


@dataclass(frozen=True, slots=True)
class Mixed:
    """A number whose kind depends on the path taken, as `s` after `s = 0` and a loop of `s += x[i]`.

    Most uses need only the carrier, and then no code is left of the tag and the cases.
    """

    #: The promoted kind.
    kind: Kind
    #: The value, converted to one type whatever its kind.
    carrier: Expr
    #: The rank of the kind that it has at run time.
    tag: Expr
    cases: tuple[Case, ...]

    @property
    def held(self) -> bool:
        return all(case.held for case in self.cases)


@dataclass(frozen=True, slots=True)
class Axis:
    """An axis of a view, which runs along axis `base` of the array."""

    base: int
    step: Expr
    extent: Expr


@dataclass(frozen=True, slots=True)
class View:
    """An array, or a part of it. Nothing that its expressions read changes while it is in use."""

    array: Array
    #: The array's indices of the view's first element.
    origin: tuple[Expr, ...]
    axes: tuple[Axis, ...]
    #: For a reshaped array, whose axes then stand in for those of `array`.
    through: Reshaping | None = None

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(axis.extent for axis in self.axes)

    @property
    def type(self) -> Type:
        return self.array.type


@dataclass(frozen=True, slots=True)
class Reshaping:
    """The elements of `source`, row by row, in another shape."""

    source: View
    shape: tuple[Expr, ...]
    #: Where this fails, NumPy makes a copy.
    is_view: Expr
    #: As for `ravel`: only elements without gaps give a view.
    is_packed: bool = False
    #: Instead, the one axis runs along both of `source`.
    is_diagonal: bool = False


@dataclass(frozen=True, slots=True)
class Flat:
    """`array.flat`. It is an iterator with a state, so no name may hold it."""

    view: View


@dataclass(frozen=True, slots=True, eq=False)
class Lazy:
    """A new array whose elements are not worked out yet. It lasts no longer than its statement."""

    shape: tuple[Expr, ...]
    type: Type
    #: Takes subscripts that are in range. It may emit statements, which write only variables of their own.
    element: Callable[[tuple[Expr, ...]], Expr]


@dataclass(frozen=True, slots=True, eq=False)
class Masked:
    """`values[mask]`, before the elements are counted. The mask has the first axes of `values`."""

    values: Lazy
    mask: Lazy

    @property
    def type(self) -> Type:
        return self.values.type


@dataclass(frozen=True, slots=True)
class Slice:
    start: Expr | None
    stop: Expr | None
    step: Expr


@dataclass(frozen=True, slots=True, eq=False)
class Static:
    """An object known at compile time: None, a string, a module, a function."""

    value: Any

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Static):
            return False
        return self.value is other.value or (type(self.value) is str and self.value == other.value)

    def __hash__(self) -> int:
        return hash(type(self.value))


@dataclass(frozen=True, slots=True)
class Record:
    """An object among the arguments. Its attributes become parameters as they are read."""

    name: str
    cls: type
    #: Gives None for one that it lacks.
    attribute: Callable[[str], Value | None] = field(compare=False)
    #: Whether the object itself has the attribute, whatever its class has.
    has_own: Callable[[str], bool] = field(compare=False)


class Items(tuple["Value", ...]):
    """A named tuple, or a list that is never changed."""

    maker: Any

    def __new__(cls, maker: type, items: Iterable[Value]) -> Self:
        made = super().__new__(cls, items)
        made.maker = maker
        return made


def is_list(value: Value) -> bool:
    return isinstance(value, Items) and value.maker is list


@dataclass(frozen=True, slots=True)
class Complex:
    """A complex number as two numbers, or an array of them as two arrays of one shape."""

    real: Value
    imag: Value


@dataclass(frozen=True, slots=True)
class Structured:
    """An array of records, or at rank 0 one record. A field has these axes, and then its own."""

    dtype: np.dtype[Any]
    rank: int
    fields: tuple[Value, ...]


@dataclass(frozen=True, slots=True)
class Bound:
    """A function with its first argument: a method."""

    function: Static
    owner: Value


@dataclass(frozen=True, slots=True)
class Closure:
    """A function that is defined within the one being translated."""

    node: ast.FunctionDef | ast.Lambda
    #: The label that the defining frame returns to.
    scope: str
    defaults: tuple[Value, ...] = ()


@dataclass(frozen=True, slots=True)
class Choice:
    """One of several things that no variable can hold. A statement that reads it has a version for each."""

    selector: Var
    options: tuple[Value, ...]


@dataclass(frozen=True, slots=True)
class MaybeBound:
    """A variable that has been assigned only if `flag` is not 0."""

    value: Scalar | Mixed
    flag: Expr


@dataclass(frozen=True, slots=True)
class Unbound:
    """A variable that has not been assigned."""


@dataclass(frozen=True, slots=True)
class Invalid:
    """The value of refused code. Reading it reports `reason`, unless the fault was reported already."""

    reason: str = ""


Number: TypeAlias = Scalar | Mixed
ArrayValue: TypeAlias = View | Lazy | Masked
Value: TypeAlias = (
    Number
    | ArrayValue
    | Flat
    | Slice
    | Static
    | Record
    | Complex
    | Structured
    | Bound
    | Closure
    | Choice
    | MaybeBound
    | Unbound
    | Invalid
    | tuple["Value", ...]
)

NONE = Static(None)
ELLIPSIS = Static(...)
UNBOUND = Unbound()
INVALID = Invalid()


@dataclass(frozen=True, slots=True)
class Site:
    """Where an operation stands, and the rules in force there."""

    position: Position
    exact: bool
    #: Variables that are never negative.
    naturals: Set[Var] = frozenset()

    def fault(self, error: type[BaseException], message: str) -> Fault:
        return Fault(error.__name__, message, self.position)

    def checked(self, value: Expr, condition: Expr, error: type[BaseException], message: str) -> Expr:
        return build.fold(Checked(value, condition, self.fault(error, message)))


def parts_of(value: Value) -> tuple[Value, ...] | None:
    """For a value that variables hold part by part."""
    match value:
        case Complex(real, imag):
            return real, imag
        case Bound(_, owner):
            return (owner,)
        case tuple(parts) | Structured(fields=parts):
            return parts
    return None


def with_parts(value: Value, parts: Iterable[Value]) -> Value:
    match value:
        case Complex():
            return Complex(*parts)
        case Bound(function):
            return Bound(function, *parts)
        case Structured():
            return replace(value, fields=tuple(parts))
        case Items():
            return Items(value.maker, parts)
    return tuple(parts)


def map_leaves(value: Value, change: Callable[[Value], Value]) -> Value:
    parts = parts_of(value)
    return change(value) if parts is None else with_parts(value, [map_leaves(part, change) for part in parts])


def alike(values: Sequence[Value]) -> list[Value] | None:
    """The values, if all have parts and are of one sort. Real numbers among complex ones become complex."""
    if any(isinstance(value, Complex) for value in values):
        zero = Scalar(build.const(0, FLOAT.type), FLOAT)
        values = [Complex(value, zero) if isinstance(value, Scalar | Mixed) else value for value in values]
    sorts = [
        parts is not None and (getattr(value, "maker", None), with_parts(value, [NONE] * len(parts)))
        for value, parts in zip(values, map(parts_of, values), strict=True)
    ]
    return list(values) if all(sort and sort == sorts[0] for sort in sorts) else None


def constant(value: object) -> Scalar | None:
    """A Python or NumPy number as a scalar, or None for anything else."""
    kind = kind_of_class(type(value))
    number: Any = value
    if kind == INT:
        kind = next((wide for wide in INTS if wide.type.min <= number <= wide.type.max), None)
    return None if kind is None else Scalar(build.const(number, kind.type), kind)


def known(value: Value) -> Any:
    """The number that CPython would hold for a constant scalar, or None."""
    if isinstance(value, Scalar) and isinstance(value.expr, Const):
        return value.kind.make(value.expr.value)
    return None


def integer(expr: Expr | int) -> Scalar:
    return Scalar(build.as_expr(expr), INT)


def boolean(holds: Expr | bool) -> Scalar:
    return Scalar(build.const(holds, BOOL.type) if isinstance(holds, bool) else holds, BOOL)


def describe(value: Value) -> str:
    match value:
        case Scalar(_, kind) | Mixed(kind):
            return f"a value of type {kind}"
        case View() | Lazy() | Masked():
            return "an array"
        case Items() if is_list(value):
            return "a list"
        case tuple():
            return "a tuple"
        case Complex(real):
            return "a complex number" if isinstance(real, Scalar | Mixed) else "a complex array"
        case Structured(_, rank):
            return "a structured array" if rank else "a record"
        case Flat():
            return "`.flat`"
        case Bound() | Closure():
            return "a function"
        case Record(name, cls):
            return f"`{name}`, of type {cls.__name__}"
        case Static(None):
            return "None"
        case Static(int()):
            return "an integer of more than 128 bits"
        case Static(thing):
            return f"an object of type {type(thing).__name__}"
    return "a value that is chosen at run time"


def as_number(value: Value) -> Number:
    match value:
        case Scalar() | Mixed():
            return value
        case View() | Lazy() | Masked():
            raise Refusal(
                "expected a number, not an array", "take an element, or use .any(), .all() or .sum()"
            )
    hint = "assign it to a name first" if isinstance(value, Choice) else ""
    raise Refusal(f"expected a number, not {describe(value)}", hint)
