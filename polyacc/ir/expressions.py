"""Expressions. They write nothing; only `Subscript` and `Checked` can raise.

Equality is structural, and ignores positions and faults.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from polyacc.ir.operations import Op
from polyacc.ir.source import NOWHERE, Fault, Position
from polyacc.ir.types import INDEX, Type


def source_name(name: str) -> str:
    """What the user calls a variable or array: `s#2` is one of several named `s`."""
    return name.partition("#")[0]


@dataclass(frozen=True, slots=True, eq=False)
class Const:
    #: Exactly representable in `type`.
    value: bool | int | float
    type: Type

    # By spelling, since 0.0 and -0.0 are different constants and NaN is the same one.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and self.type is other.type and repr(self.value) == repr(other.value)

    def __hash__(self) -> int:
        return hash(repr(self.value))


@dataclass(frozen=True, slots=True)
class Var:
    """A mutable scalar. Its name is any text, and unique among a function's variables and arrays."""

    name: str
    type: Type


@dataclass(frozen=True, slots=True)
class Array:
    """A parameter, a table of constants, a kernel's shared array, or the subject of an `Allocate`."""

    name: str
    type: Type
    #: Expressions of type INDEX, without loads, whose values hold for as long as the array lives.
    shape: tuple[Expr, ...] = field(compare=False)
    #: In elements. They may be negative or zero.
    strides: tuple[Expr, ...] = field(compare=False)
    #: The elements of a table of constants, dense and little-endian.
    contents: bytes | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Load:
    """An element of an array. The indices have type INDEX and are in range: see `Subscript`."""

    array: Array
    indices: tuple[Expr, ...]
    position: Position = field(default=NOWHERE, compare=False, repr=False)

    @property
    def type(self) -> Type:
        return self.array.type


@dataclass(frozen=True, slots=True)
class Apply:
    op: Op
    operands: tuple[Expr, ...]
    type: Type


@dataclass(frozen=True, slots=True)
class Call:
    """One of `MATH_FUNCTIONS`, on operands of the result's float type."""

    function: str
    operands: tuple[Expr, ...]
    type: Type


@dataclass(frozen=True, slots=True)
class Cast:
    """C's conversion. To bool is `!= 0`; a float outside an integer's range gives some value of it."""

    value: Expr
    type: Type


@dataclass(frozen=True, slots=True)
class Select:
    """Evaluates only the arm that it chooses, so it also spells a short-circuit `and` or `or`."""

    condition: Expr
    then: Expr
    otherwise: Expr
    #: It chooses between sizes, so a guard should settle it where one can.
    is_about_sizes: bool = field(default=False, compare=False, repr=False, kw_only=True)

    @property
    def type(self) -> Type:
        return self.then.type


@dataclass(frozen=True, slots=True)
class Subscript:
    """`index`, which must lie in [0, extent). With `from_end`, `extent` is first added to a negative one."""

    index: Expr
    extent: Expr
    from_end: bool
    #: Its message names the axis ("axis 0 of `a`"); the index and extent are added when it is raised.
    fault: Fault = field(compare=False, repr=False)

    @property
    def type(self) -> Type:
        return INDEX


@dataclass(frozen=True, slots=True)
class Checked:
    """`value`, after `condition` was found to hold."""

    value: Expr
    condition: Expr
    fault: Fault = field(compare=False, repr=False)

    @property
    def type(self) -> Type:
        return self.value.type


@dataclass(frozen=True, slots=True)
class Geometry:
    """In a kernel: CUDA's threadIdx, blockDim, blockIdx or gridDim along axis 0 (x), 1 or 2."""

    register: Literal["thread", "threads", "block", "blocks"]
    axis: int

    @property
    def type(self) -> Type:
        return INDEX


@dataclass(frozen=True, slots=True)
class IsAligned:
    """In a kernel: whether the address of an element, which is not read, is a multiple of `size` bytes."""

    array: Array
    indices: tuple[Expr, ...]
    size: int

    @property
    def type(self) -> Type:
        return Type.BOOL


Expr: TypeAlias = (
    Const | Var | Load | Apply | Call | Cast | Select | Subscript | Checked | Geometry | IsAligned
)
#: What a statement can write.
Place: TypeAlias = Var | Load
