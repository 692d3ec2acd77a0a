"""The scalar types. A type's width and range are stated here and nowhere else."""

from __future__ import annotations

from enum import Enum


class Type(Enum):
    """A scalar type. Its value is NumPy's name for it."""

    BOOL = "bool"
    I8 = "int8"
    I16 = "int16"
    I32 = "int32"
    I64 = "int64"
    I128 = "int128"
    U8 = "uint8"
    U16 = "uint16"
    U32 = "uint32"
    U64 = "uint64"
    U128 = "uint128"
    F16 = "float16"
    BF16 = "bfloat16"
    F32 = "float32"
    F64 = "float64"

    def __init__(self, spelling: str) -> None:
        self.is_float = "float" in spelling
        self.is_integer = "int" in spelling
        self.is_signed = spelling.startswith("int")
        self.bits = int("".join(filter(str.isdigit, spelling)) or 1)
        #: Bytes in memory, and also the natural alignment.
        self.size = max(1, self.bits // 8)

    @property
    def min(self) -> int:
        """The least value of an integer type or bool."""
        return -(1 << self.bits - 1) if self.is_signed else 0

    @property
    def max(self) -> int:
        """The greatest value of an integer type or bool."""
        return self.min + (1 << self.bits) - 1

    def wrap(self, value: int) -> int:
        """The value of this integer type that is congruent to `value`."""
        return (value - self.min) % (1 << self.bits) + self.min

    def holds(self, other: Type) -> bool:
        """Whether both are integer types or bool, and every value of `other` is one of this type."""
        return not (self.is_float or other.is_float) and self.min <= other.min and other.max <= self.max

    def __str__(self) -> str:
        return self.value

    def __repr__(self) -> str:
        return self.name


#: The type of subscripts, extents, strides and loop counters.
INDEX = Type.I64
