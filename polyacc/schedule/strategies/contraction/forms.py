"""How a band is mapped as a contraction."""

from __future__ import annotations

import math
from dataclasses import dataclass

import islpy as isl

from polyacc.ir import Apply, Array, Expr, Load, Op, Update, Var, build, walk
from polyacc.ir.layout import PACK_BYTES, shared_layout
from polyacc.ir.matrices import MatrixShape
from polyacc.ir.program import WARP_SIZE
from polyacc.model.statements import Statement
from polyacc.schedule.group import Axis


@dataclass(frozen=True, eq=False)
class Operand:
    """A part of a contraction's term that either the rows or the columns do not change."""

    #: Stands for it in the term.
    variable: Var
    value: Expr
    #: 0 if it goes with the rows, 1 with the columns.
    side: int
    #: Whether its memory is contiguous along the sum, rather than along its own side.
    along_sum: bool
    #: Whether it is along either.
    is_contiguous: bool


@dataclass(frozen=True, eq=False)
class Term:
    #: In the operands' variables.
    value: Expr
    operands: tuple[Operand, ...]


@dataclass(frozen=True, eq=False)
class Sum:
    """What a contraction's update adds up. Each term has a pass of its own over the summed loops."""

    terms: tuple[Term, ...]
    #: Stands for the finished sum in `result`, which applies the factors that were moved out of it.
    variable: Var
    result: Expr
    #: Whether terms are added, and each is an operand of the rows times one of the columns.
    is_of_products: bool

    @property
    def operands(self) -> list[Operand]:
        return [operand for term in self.terms for operand in term.operands]


@dataclass(frozen=True)
class Tile:
    """A block's `rows` x `columns` results, which take `depth` terms a trip."""

    rows: int
    columns: int
    depth: int
    #: The rows and columns of one thread, or with an instruction, of one warp.
    own: tuple[int, int]
    #: The trips whose operands shared memory holds. With more than two, copies are asynchronous.
    stages: int = 2
    min_blocks: int = 1
    instruction: MatrixShape | None = None

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}x{self.depth}"

    @property
    def sizes(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def owners(self) -> tuple[int, int]:
        """The threads or warps, down and across."""
        return self.rows // self.own[0], self.columns // self.own[1]

    @property
    def threads(self) -> int:
        return math.prod(self.owners) * (WARP_SIZE if self.instruction else 1)

    def lies_along_sum(self, operand: Operand) -> bool:
        """In shared memory. Tensor cores take an operand as it lies, but bytes only along the sum."""
        return self.instruction is not None and (operand.along_sum or operand.value.type.size == 1)

    def can_copy(self, operand: Operand) -> bool:
        """Whether an operand can go to shared memory without passing through registers."""
        is_raw = isinstance(operand.value, Load) and operand.is_contiguous
        return self.stages > 2 and is_raw and self.lies_along_sum(operand) == operand.along_sum

    def buffers(self, total: Sum) -> dict[Operand, Array]:
        """Each operand's shared array, which later terms reuse. Padding spreads its lines over the banks."""
        arrays = {}
        for term in total.terms:
            for number, operand in enumerate(term.operands):
                type, shape = operand.value.type, (self.depth, self.sizes[operand.side])
                lines, length = shape[::-1] if self.lies_along_sum(operand) else shape
                name = f"tile#c{number}.{type}.{lines}x{length}"
                padding = max(4, PACK_BYTES // type.size)
                arrays[operand] = build.dense_array(name, type, [self.stages, lines, length + padding])
        return arrays

    def shared_bytes(self, total: Sum) -> int:
        return shared_layout(set(self.buffers(total).values())).size


@dataclass(frozen=True, eq=False)
class Contraction:
    """A block for each tile of the rows and columns, with the operands staged in shared memory."""

    core: Statement
    #: All that the core does.
    update: Update
    sum: Sum
    #: The axes that are folded into the rows, and into the columns. Here and in `summed`, the fastest first.
    sides: tuple[tuple[Axis, ...], tuple[Axis, ...]]
    batch: tuple[Axis, ...]
    #: The core's own counters.
    summed: tuple[Axis, ...]
    #: For each side: where its operands are read, unless that is throughout the limits of the axes.
    masks: tuple[isl.Set | None, ...]
    tile: Tile
    #: Whether several blocks share each tile's sum, and a second kernel finishes it.
    is_split: bool = False

    @property
    def is_masked(self) -> bool:
        return any(mask is not None for mask in self.masks)

    @property
    def is_plain(self) -> bool:
        """Whether it is a product of matrices, or a batch of them."""
        return not self.is_masked and all(len(axes) == 1 for axes in (*self.sides, self.summed))

    @property
    def redoes_non_finite(self) -> bool:
        """Whether a NaN or an infinity may come of a padding zero, or of a factor that was moved."""
        total = self.sum
        is_scaled = any(
            isinstance(part, Apply) and part.op is not Op.NEG for part in walk.subexpressions(total.result)
        )
        return total.is_of_products and total.variable.type.is_float and (self.is_masked or is_scaled)


@dataclass(frozen=True, eq=False, kw_only=True)
class PackedContraction(Contraction):
    """On the CPU: a task for each tile of up to `tile`'s size, with `tile.own` sums in vector registers."""

    lanes: int
