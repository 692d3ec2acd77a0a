"""The schedule tree. At each leaf, the instances that are left run in the source's order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import islpy as isl

from polyacc.ir import Expr, Update, Var
from polyacc.model.statements import Statement
from polyacc.schedule.bands import Band
from polyacc.schedule.group import Axis, Group


@dataclass(frozen=True, eq=False)
class Serial:
    """One thread runs the group."""

    group: Group


@dataclass(frozen=True, eq=False)
class Steps:
    """Each child finishes before the next starts."""

    group: Group
    children: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Sequential:
    """A loop around parallel work."""

    group: Group
    axis: Axis
    child: Node
    #: Whether the axis is a sum of several loops' counters.
    is_wavefront: bool = False


@dataclass(frozen=True, eq=False)
class Parallel:
    """A kernel, or within the lanes of a row, a loop shared among them."""

    band: Band
    mapping: Mapping

    @property
    def group(self) -> Group:
        return self.band.group


@dataclass(frozen=True, eq=False)
class Threads:
    """A thread for each point. Neighbouring threads differ in the first axis."""

    axes: tuple[Axis, ...]
    #: Whether some array is contiguous along the second axis instead, and goes through shared memory.
    transposes: bool = False


@dataclass(frozen=True, eq=False)
class Columns:
    """All loops of all rows lie within these limits, and each lane keeps `each` columns in registers."""

    low: isl.PwAff
    high: isl.PwAff
    each: int
    #: Whether a row is longer than a block's lanes hold, so that several blocks share it.
    is_split: bool = False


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
class Tile:
    """`side` x `side` threads, each with `rows` x `columns` results, take `depth` terms a trip."""

    side: int
    rows: int
    columns: int
    depth: int
    min_blocks: int


@dataclass(frozen=True, eq=False)
class Operand:
    """A part of a contraction's term that one of the two tiled axes does not change."""

    #: Stands for it in the term.
    variable: Var
    value: Expr
    #: 0 if it goes with the rows, 1 with the columns.
    side: int
    #: Whether its memory is contiguous along the sum, rather than along its own axis.
    along_sum: bool


@dataclass(frozen=True, eq=False)
class Contraction:
    """A block for each tile of two axes, with the operands staged in shared memory."""

    core: Statement
    #: The core's update, its value in terms of the operands' variables.
    update: Update
    operands: tuple[Operand, ...]
    #: The rows, then the columns.
    tiled: tuple[Axis, Axis]
    batch: tuple[Axis, ...]
    #: The depths of the core's loops that are summed over. The last is tiled.
    summed: tuple[int, ...]
    tile: Tile


@dataclass(frozen=True, eq=False)
class Chunks:
    """On the CPU: a task for each stretch of the band's one axis."""


Mapping: TypeAlias = Threads | Rows | Contraction | Chunks
Node: TypeAlias = Serial | Steps | Sequential | Parallel


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Steps():
            return node.children
        case Sequential():
            return (node.child,)
        case Parallel(_, Rows(team=team)):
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
    below = [child for child in children(root) if statement in child.group.domains]
    return [root, *(node for child in below for node in path_to(child, statement))]


def is_parallel(root: Node) -> bool:
    return any(isinstance(node, Parallel) for node in nodes(root))


def loops_in_order(node: Node) -> int:
    """How many nested loops run in order outside any kernel, or in a single thread."""
    if isinstance(node, Parallel):
        return 0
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
        case Parallel(band, mapping):
            lines = [f"parallel {names} as {type(mapping).__name__.lower()}", *spelled(*band.axes)]
            lines += [f"  total of {each.storage.name}" for each in band.totals]
            lines += [f"  column sums of {each.storage.name}" for each in band.column_sums]
            lines += [f"  atomic on {each.storage.name}" for each in band.atomics]
    return "\n".join(
        lines + [f"    {line}" for child in children(node) for line in format_tree(child).splitlines()]
    )
