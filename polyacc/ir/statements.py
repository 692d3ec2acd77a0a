"""Statements: those of the loop IR, then those that only kernels and host programs have."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

from polyacc.ir.expressions import Array, Expr, Load, Place, Var
from polyacc.ir.matrices import MatrixShape
from polyacc.ir.operations import Op
from polyacc.ir.source import NOWHERE, Fault, Position


@dataclass(frozen=True, slots=True)
class _Located:
    position: Position = field(default=NOWHERE, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class Assign(_Located):
    """`target = value`, of one type. A variable needs no declaration, and is assigned before it is read."""

    target: Place
    value: Expr


@dataclass(frozen=True, slots=True)
class Update(_Located):
    """`target = target op value`, done in `value`'s type and converted back. The model makes these."""

    target: Place
    op: Op
    value: Expr
    #: `value op target` instead, which differs for MIN and MAX once there is a NaN.
    flipped: bool = False
    #: In a kernel: indivisible, among all its threads.
    atomic: bool = False


@dataclass(frozen=True, slots=True)
class If(_Located):
    condition: Expr
    then: Body
    otherwise: Body = ()


@dataclass(frozen=True, slots=True)
class Replay:
    """A host loop that ignores its counter and only makes the same launches again: a graph may stand in."""

    #: A graph has whole trips, with at least so many launches, and is built only to run at least so often.
    launches: int
    times: int


@dataclass(frozen=True, slots=True)
class For(_Located):
    """Python's loop over `range(start, stop, step)`: the three are evaluated once, and `step` is not 0.

    All have type INDEX. Nothing assigns the counter, and it has no value after the loop.
    """

    counter: Var
    start: Expr
    stop: Expr
    step: Expr
    body: Body
    #: In a kernel: unrolling would only cost registers and compile time.
    keep_rolled: bool = False
    replay: Replay | None = field(default=None, kw_only=True)
    #: On the CPU, a promise that lets it be vectorised: no iteration touches an element that another writes,
    #: in arrays that it does not allocate. Variables are exempt. Unless the options are exact, those that it
    #: only changes by `Update` are totals, which may be regrouped.
    independent: bool = False
    #: In a CPU kernel: an independent loop from 0 to a constant that runs as the lanes of one vector. Its
    #: control is the same in every lane, its counter occurs only as a term of contiguous subscripts, its
    #: variables are its own, and `ir.lanes` allows its arithmetic.
    in_lockstep: bool = False


@dataclass(frozen=True, slots=True)
class While(_Located):
    condition: Expr
    body: Body


@dataclass(frozen=True, slots=True)
class Block(_Located):
    """A body that `Exit` can leave. It spells break, continue, return and a forward goto."""

    label: str
    body: Body


@dataclass(frozen=True, slots=True)
class Exit(_Located):
    """Goes to the end of the nearest enclosing block with this label."""

    label: str


@dataclass(frozen=True, slots=True)
class Check(_Located):
    """Raises unless the condition holds. In a kernel that records the fault and ends the thread."""

    condition: Expr
    fault: Fault


@dataclass(frozen=True, slots=True)
class Allocate(_Located):
    """Makes a dense array, of unspecified contents, that lives to the end of the enclosing body.

    In a host program it is in the target's memory. In a kernel it is private, and its shape is constant.
    """

    array: Array
    #: The first nest that stores to it writes every element.
    is_written_whole: bool = field(default=False, compare=False)


@dataclass(frozen=True, slots=True)
class LoadPack(_Located):
    """Reads neighbours in memory, from `first` on, in one access of at most 16 bytes aligned to its size."""

    targets: tuple[Var, ...]
    first: Load


@dataclass(frozen=True, slots=True)
class StorePack(_Located):
    """The counterpart of `LoadPack`."""

    first: Load
    values: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Barrier(_Located):
    """Waits for the block's threads, or for the lanes of this warp in a uint32 mask, and orders memory."""

    lanes: Expr | None = None
    #: Afterwards the thread ends if any has faulted, since what that one was to write is missing.
    ends_on_fault: bool = False


@dataclass(frozen=True, slots=True)
class GridBarrier(_Located):
    """Waits for all threads of a grid that lies along x, and orders memory. Ends them after a fault.

    Shared memory is undefined afterwards. The launch may have fewer blocks than it asks for.
    """

    #: A uint32 in global memory that is 0 at the launch, and that only these barriers use.
    arrivals: Load


@dataclass(frozen=True, slots=True)
class Shuffle(_Located):
    """`target` gets the `value`, of any type, of lane `own lane ^ distance`. All of `lanes` take part."""

    target: Var
    value: Expr
    distance: Expr
    lanes: Expr


@dataclass(frozen=True, slots=True)
class CopyAsync(_Located):
    """Starts to copy `count` neighbours, 4, 8 or 16 aligned bytes, from a global array to a shared one.

    Unless `condition` holds it reads nothing and writes zeros. The target is undefined until it is awaited.
    """

    target: Load
    source: Load
    count: int
    condition: Expr


@dataclass(frozen=True, slots=True)
class CommitCopies(_Located):
    """Makes a group, which may be empty, of the copies that this thread has started since the last."""


@dataclass(frozen=True, slots=True)
class AwaitCopies(_Located):
    """Waits for this thread's groups of copies, but for the latest `spared`."""

    spared: int


@dataclass(frozen=True, slots=True)
class LoadMatrices(_Located):
    """A whole warp reads four matrices of 8 x 8 half words from a shared array, one into each uint32.

    Lane `8 * m + r` names row `r` of matrix `m`: 16 aligned bytes. Lane `4 * g + t` gets the half words
    `2 * t` and `2 * t + 1` of each matrix's row `g`, or with `transposed` of its column `g`.
    """

    targets: tuple[Var, ...]
    row: Load
    transposed: bool


@dataclass(frozen=True, slots=True)
class MatrixMultiply(_Located):
    """A whole warp adds the product of two matrices to a third. Each lane gives the parts that it holds."""

    shape: MatrixShape
    sums: tuple[Var, ...]
    a: tuple[Expr, ...]
    b: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Launch(_Located):
    """Runs a kernel on the host's variables and arrays that have its parameters' names.

    `grid` and `block` are (x, y, z), each at least 1 and within CUDA's limits.
    """

    kernel: str
    grid: tuple[Expr, ...]
    block: tuple[Expr, ...]


Stmt: TypeAlias = (
    Assign
    | Update
    | If
    | For
    | While
    | Block
    | Exit
    | Check
    | Allocate
    | LoadPack
    | StorePack
    | Barrier
    | GridBarrier
    | Shuffle
    | CopyAsync
    | CommitCopies
    | AwaitCopies
    | LoadMatrices
    | MatrixMultiply
    | Launch
)
Body: TypeAlias = tuple[Stmt, ...]
