"""The schedule tree. At each leaf, the instances that are left run in the source's order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import islpy as isl

from polyacc.ir import Array, Body, Expr, For, Load, Place
from polyacc.model.accesses import Reference
from polyacc.model.statements import Statement
from polyacc.schedule.bands import Band
from polyacc.schedule.cpu.nest import Nest
from polyacc.schedule.group import Axis, Coordinate, Group
from polyacc.schedule.stencils import TimeTiles
from polyacc.schedule.strategies.contraction import Contraction as Contraction
from polyacc.schedule.transitions import Transition


@dataclass(frozen=True, eq=False)
class Serial:
    """One thread runs the group."""

    group: Group


@dataclass(frozen=True, eq=False)
class Steps:
    """Each child finishes before the next starts. Several may each have a part of one statement."""

    group: Group
    children: tuple[Node, ...]
    #: Whether the children are independent `Panels`, which share one launch.
    at_once: bool = False
    #: If the children are small, and one block runs them all in one launch.
    persistence: Persistence | None = None


@dataclass(frozen=True, eq=False)
class Persistence:
    """The most blocks and threads of a kernel that runs a loop's steps with barriers between them."""

    blocks: int
    threads: int
    #: The threads that a step has work for, and the steps of one launch, in terms of the call.
    width: Expr
    steps: Expr

    @property
    def spans_grid(self) -> bool:
        return self.blocks > 1


@dataclass(frozen=True, eq=False)
class Sequential:
    """A loop around parallel work."""

    group: Group
    axis: Axis
    child: Node
    #: Whether the axis is a sum of several loops' counters.
    is_wavefront: bool = False
    #: If the axis numbers blocks of an elimination's steps: how many steps each has.
    block_steps: int = field(default=0, kw_only=True)
    #: With these, one kernel runs the child for several steps at a time.
    tiles: TimeTiles | None = None
    persistence: Persistence | None = None


@dataclass(frozen=True, eq=False)
class Parallel:
    """A kernel, or within the lanes of a row, a loop shared among them."""

    band: Band
    mapping: Mapping

    @property
    def group(self) -> Group:
        return self.band.group


@dataclass(frozen=True, eq=False)
class SparseRow:
    """A statement that is a loop with bounds from the data, whose iterations may run in any order."""

    statement: Statement
    loop: For
    #: Sets the scalars that it reads.
    setup: Body
    #: All that it changes, but for the band's deferred updates. Each is of one place for the whole loop.
    totals: tuple[Reference, ...]
    #: An array that the rows share out among them.
    entries: Array


@dataclass(frozen=True, eq=False)
class Threads:
    """A thread for each point. Neighbouring threads differ in the first axis."""

    axes: tuple[Axis, ...]
    #: Whether some array is contiguous along the second axis instead, and goes through shared memory.
    transposes: bool = False
    #: In a launch of its own, a point has a team of lanes, which shares these.
    sparse_rows: tuple[SparseRow, ...] = ()


@dataclass(frozen=True, eq=False)
class ColumnPanel:
    """The teams go down a matrix's columns, side by side, and keep their elements in shared memory."""

    #: Of a block.
    threads: int
    #: The teams of a block that make up one sector, which is the least that a panel has.
    teams_a_sector: int


@dataclass(frozen=True, eq=False)
class Columns:
    """All loops of all rows lie within these limits, and each lane keeps `each` columns in registers."""

    low: isl.PwAff
    high: isl.PwAff
    each: int
    #: Whether a row is longer than a block's lanes hold, so that several blocks share it.
    is_split: bool = False
    panel: ColumnPanel | None = None


@dataclass(frozen=True, eq=False)
class Rows:
    """A team of lanes for each point. The launch picks the size of a team from the extents."""

    #: The fastest first.
    axes: tuple[Axis, ...]
    team: Node
    #: Whether neighbouring lanes, rather than neighbouring points, touch neighbouring memory.
    lanes_are_contiguous: bool
    columns: Columns | None = None


@dataclass(frozen=True, eq=False)
class Panels:
    """A block for each point, whose threads run `team` on a tile that they keep in shared memory."""

    team: Sequential


@dataclass(frozen=True, eq=False)
class Pivots:
    """Each step updates every point from that step's row and column. The band's axes are rows, columns.

    `steps` steps at a time, their rows and columns are saved, and then applied to the other points.
    """

    step: Axis
    steps: int
    #: The role of each element that a step reads or writes.
    lines: dict[Load, Line]


@dataclass(frozen=True, eq=False)
class Wavefront:
    """Dependences cross this band's axes, but never backwards. Diagonals of tiles run one after another."""

    #: A tile's, along each axis of the band.
    sides: tuple[int, ...]
    #: The updates of a point's inner loops. Each term is taken as soon as its operands are there.
    sums: tuple[Reference, ...] = ()


@dataclass(frozen=True, eq=False)
class Walk:
    """Neighbouring statements of a row, and the counter of their loop if they are in one."""

    statements: tuple[Statement, ...]
    columns: Coordinate | None


@dataclass(frozen=True, eq=False)
class Recurrences:
    """A thread for each point, whose loops take tiles of `rows` x `columns` through shared memory."""

    #: The rows of a tile differ in the first.
    axes: tuple[Axis, ...]
    walks: tuple[Walk, ...]
    rows: int
    columns: int


@dataclass(frozen=True, eq=False)
class Scan:
    """One value crosses the band's first axis, in steps that compose. Its other axes are rows."""

    #: Where an iteration finds the value, and where it leaves it: one place, or the next one's `read`.
    read: Place
    written: Place
    transition: Transition
    #: The iterations of a tile that each thread takes.
    each: int


@dataclass(frozen=True, eq=False)
class Chunks:
    """On the CPU: a task for each box of the band's points, which runs them one by one.

    Each task has bins of its own for the band's atomics and column sums.
    """

    nest: Nest
    #: For each axis, the shortest stretch that runs at full speed.
    widths: tuple[int, ...]
    #: How much of the last axis a task takes through the others at a time. None for all that it has.
    strip: Expr | None


@dataclass(frozen=True, eq=False)
class Waves:
    """On the CPU: a launch for each diagonal of tiles. No dependence goes back along any of the axes."""

    #: A tile's, along each axis of the band.
    sides: tuple[int, ...]
    nest: Nest


@dataclass(frozen=True, eq=False)
class Strips:
    """On the CPU: a task for each few values of the first axis, which run as the lanes of vectors."""


#: Where an element lies: at the point itself, or level with it in the step's row or column.
Line: TypeAlias = Literal["own", "row", "column"]
Mapping: TypeAlias = (
    Threads | Rows | Wavefront | Recurrences | Panels | Pivots | Scan | Contraction | Chunks | Strips | Waves
)
Node: TypeAlias = Serial | Steps | Sequential | Parallel


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Steps():
            return node.children
        case Sequential():
            return (node.child,)
        case Parallel(_, Rows(team=team) | Panels(team=team)):
            return (team,)
    return ()


def nodes(root: Node) -> Iterator[Node]:
    yield root
    for child in children(root):
        yield from nodes(child)


def outside_kernels(root: Node) -> Iterator[Node]:
    """The nodes that the host runs, and the kernels that it launches."""
    yield root
    for child in () if isinstance(root, Parallel) else children(root):
        yield from outside_kernels(child)


def path_to(root: Node, statement: Statement) -> list[Node]:
    """Where the statement is split, to the part with the most loops left, or the last such."""
    below = holders(root, statement)[::-1]
    if len(below) > 1:
        below = [max(below, key=lambda child: child.group.depth(statement))]
    return [root, *(node for child in below for node in path_to(child, statement))]


def holders(node: Node, statement: Statement) -> list[Node]:
    """The children that have instances of the statement."""
    return [child for child in children(node) if statement in child.group.domains]


def sparse_rows(root: Node) -> Iterator[SparseRow]:
    """Those that lanes share. In a persistent kernel a row has one thread."""
    if isinstance(root, Parallel) and isinstance(root.mapping, Threads):
        yield from root.mapping.sparse_rows
    elif isinstance(root, Steps | Sequential) and not root.persistence:
        yield from (row for child in children(root) for row in sparse_rows(child))


def is_parallel(root: Node) -> bool:
    return any(isinstance(node, Parallel) for node in nodes(root))


def loops_in_order(node: Node) -> int:
    """How many nested loops run in order outside any kernel, or in a single thread."""
    if isinstance(node, Parallel):
        return int(isinstance(node.mapping, Wavefront | Waves))
    if isinstance(node, Serial):
        return max(map(node.group.depth, node.group.statements))
    return isinstance(node, Sequential) + max(map(loops_in_order, children(node)))


def sequential_work(roots: Sequence[Node]) -> tuple[int, int]:
    """Less is better: first the loops around kernels, then the most loops that one point of a kernel has."""
    kernels = (node for root in roots for node in outside_kernels(root) if isinstance(node, Parallel))
    inner = (node.band.inner_depth(statement) for node in kernels for statement in node.group.statements)
    return max(map(loops_in_order, roots), default=0), max(inner, default=0)


def format_tree(node: Node) -> str:
    def spelled(*axes: Axis) -> list[str]:
        return [f"  {axis.name} = {'; '.join(map(str, axis.coordinate.values()))}" for axis in axes]

    names = " ".join(statement.name for statement in node.group.statements)
    match node:
        case Serial() | Steps():
            lines = [f"{type(node).__name__.lower()} {names}"]
        case Sequential():
            lines = [f"{'wavefront' if node.is_wavefront else 'sequential'} {names}", *spelled(node.axis)]
            if tiles := node.tiles:
                lines += [f"  time tiles of {tiles.steps} steps, blocks of {tiles.block}, halo {tiles.halo}"]
            if form := node.persistence:
                lines += [f"  persistent in {'a grid' if form.spans_grid else 'one block'}"]
        case Parallel(band, mapping):
            lines = [f"parallel {names} as {type(mapping).__name__.lower()}", *spelled(*band.axes)]
            lines += [f"  total of {each.storage.name}" for each in band.totals]
            lines += [f"  column sums of {each.storage.name}" for each in band.column_sums]
            lines += [f"  atomic on {each.storage.name}" for each in band.atomics]
    return "\n".join(
        lines + [f"    {line}" for child in children(node) for line in format_tree(child).splitlines()]
    )
