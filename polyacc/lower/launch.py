"""Makes kernels of thread code, and the arithmetic of their launches."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from polyacc.errors import Unmodelled
from polyacc.ir import (
    NOWHERE,
    REDO_IN_ORDER,
    Allocate,
    Array,
    Assign,
    Body,
    Checked,
    Expr,
    Fault,
    For,
    Function,
    Geometry,
    IsAligned,
    Kernel,
    Launch,
    Load,
    Names,
    Op,
    Stmt,
    Var,
    build,
    walk,
)
from polyacc.ir.layout import constant_bytes
from polyacc.ir.program import MAX_GRID
from polyacc.lower.elements import with_loads_shared
from polyacc.lower.site import Site
from polyacc.options import Options
from polyacc.schedule.tree import Node

#: A larger private array goes to the target's memory. CUDA reserves local memory for every resident thread.
_LARGEST_PRIVATE_BYTES = 1024
#: The threads of a launch that has such arrays share about this much.
_SCRATCH_BYTES = 1 << 28
#: The limit for a launch of one block.
_MOST_SCRATCH_BYTES = 1 << 31
#: The most blocks of a launch whose blocks each need memory of their own.
_FEW_BLOCKS = 1024
#: Left to itself, ptxas would spill to fit a second block of more threads than this on a multiprocessor.
_ORDINARY_BLOCK = 256

ONE = build.const(1)
SINGLE = (ONE, ONE, ONE)


def _flat(position: Literal["thread", "block"], size: Literal["threads", "blocks"]) -> Expr:
    x, y, z = (Geometry(position, axis) for axis in range(3))
    return build.add(x, build.mul(Geometry(size, 0), build.add(y, build.mul(Geometry(size, 1), z))))


THREAD_IN_BLOCK = _flat("thread", "threads")
THREADS_IN_BLOCK = build.mul(*(Geometry("threads", axis) for axis in range(3)))
BLOCK_IN_GRID = _flat("block", "blocks")


def power_of_two(at_least: Expr, at_most: int) -> Expr:
    """The least power of two that reaches `at_least`, up to a limit that is one."""
    result: Expr = build.const(at_most)
    for bit in reversed(range(at_most.bit_length() - 1)):
        result = build.select(build.apply(Op.LE, at_least, 1 << bit), 1 << bit, result)
    return result


def unfold(number: Expr, variables: Sequence[Var], starts: Sequence[Expr], extents: Sequence[Expr]) -> Body:
    """Assigns the coordinates of the point with this number in a box. The first changes fastest."""
    body = []
    for at, (variable, start, extent) in enumerate(zip(variables, starts, extents, strict=True)):
        is_last = at == len(variables) - 1
        body.append(
            Assign(
                variable, build.add(start, number if is_last else build.apply(Op.TRUNC_MOD, number, extent))
            )
        )
        number = build.apply(Op.TRUNC_DIV, number, extent)
    return tuple(body)


@dataclass
class HostCode:
    """The host statements that lead up to a launch."""

    names: Names
    body: list[Stmt] = field(default_factory=list)

    def let(self, name: str, value: Expr) -> Var:
        variable = self.names.variable(name)
        self.body.append(Assign(variable, value))
        return variable


@dataclass(frozen=True)
class Design:
    """A kernel before it has a name and parameters."""

    strategy: str
    body: Body
    block: tuple[Expr, ...] = SINGLE
    threads: int = 1
    shared: tuple[Array, ...] = ()
    min_blocks: int = 0
    may_fuse: bool = True


class Launcher:
    """Collects a function's kernels."""

    def __init__(self, function: Function, options: Options) -> None:
        self._order = {item: at for at, item in enumerate((*function.parameters, *function.inputs)[::-1])}
        self._stem = "".join(c if c.isascii() and c.isalnum() else "_" for c in function.name)[:40]
        self.options = options
        self.block_threads = options.block_threads
        self.kernels: list[Kernel] = []
        #: The part of the schedule that each kernel runs, by name.
        self.nodes: dict[str, Node] = {}

    def grid(
        self,
        host: HostCode,
        site: Site,
        design: Design,
        wanted: Sequence[Expr],
        few: bool,
        most: Expr | None = None,
    ) -> tuple[Expr, ...]:
        """The blocks to launch, for a kernel whose loops wrap around its grid. `few` caps them, at `most`."""
        scratch = _scratch_bytes(design, site)
        left: Expr | None = None
        if few or self.options.tiny_tiles or scratch != build.const(0):
            left = build.const(3 if self.options.tiny_tiles else _FEW_BLOCKS)
            left = build.minimum(left, most) if most else left
            if scratch != build.const(0):
                affordable = build.apply(
                    Op.TRUNC_DIV, _SCRATCH_BYTES // design.threads, build.maximum(scratch, 1)
                )
                left = build.minimum(left, build.maximum(affordable, 1))
        grid = []
        for blocks, limit in zip(wanted, MAX_GRID, strict=False):
            grid.append(host.let("blocks", build.minimum(blocks, limit if left is None else left)))
            left = left and build.apply(Op.TRUNC_DIV, left, grid[-1])
        return (*grid, *SINGLE[len(grid) :])

    def launch(self, site: Site, node: Node, design: Design, grid: tuple[Expr, ...] = SINGLE) -> Body:
        room = _require_room(_scratch_bytes(design, site), design.threads, node, site.names)
        body, scratch = self._with_scratch(
            _declared(design.body, site), build.mul(*grid, design.threads), site
        )
        body = with_loads_shared(body, site.names)
        used = walk.read_by(body) | walk.written_by(body)
        shared = (*design.shared, *(array for array in site.homes.shared if array in used))
        name = f"k{len(self.kernels)}_{self._stem}"
        parameters = self._parameters(body, shared)
        min_blocks = design.min_blocks or int(design.threads > _ORDINARY_BLOCK)
        self.kernels.append(
            Kernel(
                name, design.strategy, parameters, body, design.threads, shared, min_blocks, design.may_fuse
            )
        )
        self.nodes[name] = node
        return (*room, *scratch, Launch(name, grid, design.block))

    def _with_scratch(self, body: Body, threads: Expr, site: Site) -> tuple[Body, Body]:
        """Moves large private arrays to the target's memory. Also returns the host's allocations."""
        arrays = _large_arrays(body)
        if not arrays:
            return body, ()
        counters = walk.counters(body)
        if walk.variables(*(extent for array in arrays for extent in array.shape)) & (
            walk.written_by(body) | counters
        ):
            raise Unmodelled("a local array inside a loop has a size that is not known before the loop")
        count = site.names.variable("threads")
        own = build.add(THREAD_IN_BLOCK, build.mul(BLOCK_IN_GRID, THREADS_IN_BLOCK))

        def placed(per_thread: Expr, rest: tuple[Expr, ...]) -> tuple[Expr, ...]:
            # Interleaved on a GPU, so that a warp's accesses coalesce.
            return (per_thread, *rest) if self.options.target == "cpu" else (*rest, per_thread)

        moved = {
            a: build.dense_array(site.names.fresh(a.name), a.type, placed(count, a.shape)) for a in arrays
        }

        def rule(expr: Expr) -> Expr:
            if isinstance(expr, Load) and expr.array in moved:
                return replace(expr, array=moved[expr.array], indices=placed(own, expr.indices))
            return expr

        kept = walk.rewrite_statements(
            body, lambda s: [] if isinstance(s, Allocate) and s.array in moved else [s]
        )
        return walk.rewrite_expressions(kept, rule), (Assign(count, threads), *map(Allocate, moved.values()))

    def _parameters(self, body: Body, shared: Iterable[Array]) -> tuple[Var | Array, ...]:
        """The source's parameters come first, in their order."""
        statements = list(walk.statements(body))
        written = walk.written_by(body)
        used = (
            walk.read_by(body)
            | written
            | {e.array for e in walk.expressions(body) if isinstance(e, IsAligned)}
        )
        arrays = {item for item in used if isinstance(item, Array) and item.contents is None}
        arrays -= {*shared, *(stmt.array for stmt in statements if isinstance(stmt, Allocate))}
        scalars = {item for item in used - written if isinstance(item, Var)}
        scalars -= {stmt.counter for stmt in statements if isinstance(stmt, For)}
        scalars |= walk.variables(*(stride for array in arrays for stride in array.strides))
        return tuple(sorted(arrays | scalars, key=lambda item: (-self._order.get(item, -1), item.name)))


def _scratch_bytes(design: Design, site: Site) -> Expr:
    """Of each thread."""
    return build.add(*(build.mul(*a.shape, a.type.size) for a in _large_arrays(_declared(design.body, site))))


def _require_room(scratch: Expr, threads: int, node: Node, names: Names) -> Body:
    """Ordered code takes a call whose local arrays are too large for a block of threads."""
    witness, reason = node.group.region.scope.witness, "its local arrays are too large for a block's threads"
    fits = build.apply(Op.LE, scratch, _MOST_SCRATCH_BYTES // threads) if threads > 1 else build.TRUE
    if not witness.is_static(fits):
        return (
            Assign(names.variable("bytes"), Checked(scratch, fits, Fault(REDO_IN_ORDER, reason, NOWHERE))),
        )
    if not witness.assume(fits, "a block's local arrays fit in memory"):
        raise Unmodelled(reason)
    return ()


def _declared(body: Body, site: Site) -> Body:
    return (*private_arrays(body, site), *body)


def private_arrays(body: Body, site: Site) -> Body:
    """Allocates the local arrays that this code has to itself."""
    used = walk.read_by(body) | walk.written_by(body)
    return tuple(Allocate(array) for array in site.homes.private if array in used)


def _large_arrays(body: Body) -> list[Array]:
    arrays = dict.fromkeys(stmt.array for stmt in walk.statements(body) if isinstance(stmt, Allocate))
    return [a for a in arrays if (size := constant_bytes(a)) is None or size > _LARGEST_PRIVATE_BYTES]
