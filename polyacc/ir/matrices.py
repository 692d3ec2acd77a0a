"""The tensor cores' instructions, and how a warp's registers hold their matrices."""

from __future__ import annotations

from dataclasses import dataclass

from polyacc.ir.types import Type

#: The lanes that share a row of `a`, a column of `b` or a row of the sums.
QUAD = 4
#: The columns of every instruction, and the rows of the matrices that `LoadMatrices` reads.
SIDE = 8
#: The matrices that one `LoadMatrices` reads.
LOADED_MATRICES = 4


@dataclass(frozen=True, slots=True)
class MatrixShape:
    """`sums[rows, SIDE] += a[rows, depth] @ b[depth, SIDE]`.

    The places below are those of lane 0. Lane `QUAD * g + t` has the elements that lie `g` further along
    the rows of `a`, the columns of `b` and the rows of the sums. Along the other axis they lie `t` runs
    further, where a run is a register's elements of `a` and `b`, or two sums.
    """

    rows: int
    depth: int
    element: Type
    accumulator: Type

    @property
    def register(self) -> Type:
        """Narrow elements are packed into words, from the low bits up."""
        return self.element if self.element is self.accumulator else Type.U32

    @property
    def run(self) -> int:
        return self.register.size // self.element.size

    @property
    def a_places(self) -> list[tuple[int, int]]:
        """The (row, term) of the first element in each register."""
        return [(row, term) for _, term in self.b_places for row in range(0, self.rows, SIDE)]

    @property
    def b_places(self) -> list[tuple[int, int]]:
        """The (column, term) of the first element in each register."""
        return [(0, term) for term in range(0, self.depth, QUAD * self.run)]

    @property
    def sum_places(self) -> list[tuple[int, int]]:
        """The (row, column) of each sum."""
        return [(row, column) for row in range(0, self.rows, SIDE) for column in range(2)]

    def __str__(self) -> str:
        return f"m{self.rows}n{SIDE}k{self.depth}"


F64_M8K4 = MatrixShape(8, 4, Type.F64, Type.F64)
F64_M16K4 = MatrixShape(16, 4, Type.F64, Type.F64)
F64_M16K8 = MatrixShape(16, 8, Type.F64, Type.F64)
NARROW_SHAPES = {
    Type.F16: MatrixShape(16, 16, Type.F16, Type.F32),
    Type.BF16: MatrixShape(16, 16, Type.BF16, Type.F32),
    Type.I8: MatrixShape(16, 32, Type.I8, Type.I32),
}
#: The oldest architecture that has each, as the number in its name.
INTRODUCED = {F64_M8K4: 80, F64_M16K4: 90, F64_M16K8: 90, **dict.fromkeys(NARROW_SHAPES.values(), 80)}
