"""Loops of small steps: one kernel runs many steps, with a barrier where a launch would have been.

The order of the work is that of the tree, so the choice among the three forms is one of speed alone. The
costs are solved for the widest step at which each form wins, and the guards test that one number.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from polyacc.devices import device_of
from polyacc.ir import Call, Expr, Load, Op, Stmt, build, walk
from polyacc.ir.program import MAX_BLOCK_THREADS, WARP_SIZE
from polyacc.model.context import extremes, project, renew_budget
from polyacc.model.ranges import static_extent
from polyacc.model.statements import Statement
from polyacc.options import Options
from polyacc.schedule.group import Axis, Group
from polyacc.schedule.outline import Outline
from polyacc.schedule.tree import (
    ColumnPanel,
    Columns,
    Node,
    Parallel,
    Persistence,
    Rows,
    Sequential,
    Serial,
    Steps,
    Threads,
    children,
    holders,
    is_parallel,
    nodes,
    outside_kernels,
)

# In nanoseconds. The first three are typical of an H100, and the others are estimates.
_LAUNCH, _GRID_BARRIER, _BLOCK_BARRIER = 4000, 1100, 40
#: For a thread to get one instance's operands, and for a multiprocessor to move one element.
_ROUND, _ELEMENT = 300, 0.05
#: How long one launch should take at most, so that Ctrl-C is heard.
_LONGEST_LAUNCH = 2_000_000

_RESIDENT_THREADS = 2048
#: What a loop with bounds from the data is taken to do.
_UNKNOWN_TRIPS = 64
#: A row has one warp here, and a launch would give a longer one more.
_LONGEST_ROW = 512
#: A warp that goes down a column wastes most of each sector, which a launch of panels does not.
_LONGEST_COLUMN = 64
#: One block takes about as long over this many elements as a launch costs.
_LONGEST_VECTOR = 8192
#: A cooperative launch waits for the stream, which fewer steps do not repay.
_FEWEST_GRID_STEPS = 16
#: A launch can only end between the outermost loop's steps.
_MOST_INNER_STEPS = 1 << 16
#: Code with more expressions than each of these needs the registers of a block half the size.
_SIZES_OF_CODE = (150, 600)
#: How often a thread's own loops are unrolled.
_UNROLLED = 4


def with_persistent_loops(outline: Outline, options: Options) -> Outline:
    regions = {label: replace(r, tree=_persisting(r.tree, options)) for label, r in outline.regions.items()}
    return replace(outline, regions=regions)


def _persisting(node: Node, options: Options) -> Node:
    """Takes the outermost loops that gain."""
    match node:
        case Steps():
            return replace(node, children=tuple(_persisting(child, options) for child in node.children))
        case Sequential(tiles=None):
            is_plain = all(map(_can_be_a_step, outside_kernels(node))) and is_parallel(node)
            if is_plain and (persistence := _persistence(node, options)):
                return replace(node, persistence=persistence)
            return replace(node, child=_with_small_runs(_persisting(node.child, options), options))
    return node


def _with_small_runs(step: Node, options: Options) -> Node:
    """Between a step's large launches, neighbours that work on vectors share one, of one block."""
    if not isinstance(step, Steps) or any(len(holders(step, s)) > 1 for s in step.group.statements):
        return step

    def is_small(node: Node) -> bool:
        is_map = isinstance(node, Parallel) and isinstance(node.mapping, Threads)
        return (is_map or isinstance(node, Serial)) and max(map(node.group.depth, node.group.statements)) <= 1

    witness = step.group.region.scope.witness
    result: list[Node] = []
    for are_small, neighbours in itertools.groupby(step.children, is_small):
        run = tuple(neighbours)
        launches = len(run) + sum(isinstance(node, Parallel) and bool(node.band.totals) for node in run)
        if are_small and launches > 1 and witness.choose("steps.runs", 1, (0,)):
            together = Steps(step.group.only({s for node in run for s in node.group.statements}), run)
            width = _greatest([each for node in run for each in _instances(node)])
            if witness.assume(build.apply(Op.LE, width, _LONGEST_VECTOR), "a step's vectors suit one block"):
                threads = options.block_threads if options.tiny_tiles else _most_threads(together)
                run = (replace(together, persistence=Persistence(1, threads, width, build.const(1))),)
        result += run
    return replace(step, children=tuple(result))


def _can_be_a_step(node: Node) -> bool:
    if isinstance(node, Parallel):
        return isinstance(node.mapping, Threads | Rows) and not node.band.column_sums
    return not (isinstance(node, Sequential) and node.tiles)


def _has_panels(node: Node) -> bool:
    match node:
        case Parallel(_, Rows(columns=Columns(panel=ColumnPanel()))):
            return True
    return False


@dataclass(frozen=True)
class _Work:
    """What one launch of each step does."""

    #: Its instances are the widest launch's, to this power.
    share: float
    elements: int
    has_totals: bool

    def time(self, width: int, multiprocessors: int, threads: int) -> float:
        instances = width**self.share
        rounds = math.ceil(instances / (multiprocessors * threads))
        return float(rounds * _ROUND + instances * self.elements * _ELEMENT / multiprocessors)


@dataclass(frozen=True)
class _Costs:
    """The time of one step in each form, by the instances of its widest launch."""

    step: Sequence[_Work]
    multiprocessors: int
    threads: int

    def in_a_block(self, width: int) -> float:
        return self._with_barriers(_BLOCK_BARRIER, width, 1)

    def in_a_grid(self, width: int) -> float:
        return self._with_barriers(_GRID_BARRIER, width, self.multiprocessors)

    def _with_barriers(self, barrier: int, width: int, blocks: int) -> float:
        return sum(barrier * (1 + w.has_totals) + w.time(width, blocks, self.threads) for w in self.step)

    def as_launches(self, width: int) -> float:
        """The host queues a launch while the one before it runs, which hides some of its cost."""
        times = (work.time(width, self.multiprocessors, _RESIDENT_THREADS) for work in self.step)
        combining = _LAUNCH * sum(work.has_totals for work in self.step)
        return combining + sum(max(_LAUNCH, _GRID_BARRIER + time) for time in times)


def _widest(time: Callable[[int], float], rival: Callable[[int], float]) -> int:
    """The greatest power of two up to which a form is the faster."""
    width = WARP_SIZE
    while time(2 * width) < rival(2 * width):
        width *= 2
    return width


def _persistence(loop: Sequential, options: Options) -> Persistence | None:
    witness = loop.group.region.scope.witness
    asked = witness.choose("steps", "auto", ("block", "grid", "launches"))
    if asked == "launches":
        return None
    leaves = [node for node in outside_kernels(loop) if isinstance(node, Serial | Parallel)]
    threads = options.block_threads if options.tiny_tiles else _most_threads(loop)
    threads = witness.choose("steps.threads", threads, (each for each in (256, 512, 1024) if each < threads))
    costs = _Costs(list(_work(leaves)), device_of(options.arch).multiprocessors, threads)
    width = _greatest([each for leaf in leaves for each in _instances(leaf)])
    inner_steps = _inner_steps(loop.child)

    def at_most(value: Expr, limit: int, reason: str) -> bool:
        return witness.assume(build.apply(Op.LE, value, limit), reason)

    for_block, for_grid = (
        (48, 400)
        if options.tiny_tiles
        else (_widest(costs.in_a_block, costs.in_a_grid), _widest(costs.in_a_grid, costs.as_launches))
    )
    spans_grid = asked == "grid"
    if asked == "auto":
        rows = [length for leaf in leaves for length in _row_lengths(leaf)]
        if not at_most(inner_steps, _MOST_INNER_STEPS, "a step has few steps of its own"):
            return None
        longest = _LONGEST_COLUMN if any(map(_has_panels, leaves)) else _LONGEST_ROW
        if rows and not at_most(_greatest(rows), longest, "a step's rows are short enough for a warp"):
            return None
        if spans_grid := not at_most(width, for_block, "one block is enough for a step"):
            steps = build.mul(_extent(loop.group, loop.axis), inner_steps)
            many = build.apply(Op.GE, steps, 2 if options.tiny_tiles else _FEWEST_GRID_STEPS)
            is_small = at_most(width, for_grid, "a step is too small for launches of its own")
            if not (is_small and witness.assume(many, "there are enough steps for a cooperative launch")):
                return None
    time, widest = (costs.in_a_grid, for_grid) if spans_grid else (costs.in_a_block, for_block)
    steps = build.const(5) if options.tiny_tiles else _steps_a_launch(time, widest, width, inner_steps)
    return Persistence(costs.multiprocessors if spans_grid else 1, threads, width, steps)


def _steps_a_launch(time: Callable[[int], float], widest: int, width: Expr, inner_steps: Expr) -> Expr:
    """Takes a step's time as linear in its width."""
    a_nanosecond = math.ceil(widest / max(time(widest) - time(1), 1))
    step = build.add(math.ceil(time(1)), build.apply(Op.TRUNC_DIV, width, a_nanosecond))
    return build.maximum(build.apply(Op.TRUNC_DIV, _LONGEST_LAUNCH, build.mul(step, inner_steps)), 1)


def _code(group: Group) -> list[Stmt]:
    return [stmt for statement in group.statements for stmt in statement.body]


def _most_threads(loop: Node) -> int:
    expressions = list(walk.expressions(_code(loop.group)))
    size = len(expressions) + _SIZES_OF_CODE[0] * any(isinstance(expr, Call) for expr in expressions)
    maps = (n for n in outside_kernels(loop) if isinstance(n, Parallel) and isinstance(n.mapping, Threads))
    size *= _UNROLLED if any(each.band.has_inner_loops for each in maps) else 1
    return MAX_BLOCK_THREADS >> sum(size > limit for limit in _SIZES_OF_CODE)


def _work(leaves: Sequence[Node]) -> Iterator[_Work]:
    depths = [max(map(leaf.group.depth, leaf.group.statements)) for leaf in leaves]
    for leaf, depth in zip(leaves, depths, strict=True):
        loads = {expr for expr in walk.expressions(_code(leaf.group)) if isinstance(expr, Load)}
        has_totals = isinstance(leaf, Parallel) and bool(leaf.band.totals)
        yield _Work(depth / max(*depths, 1) if any(depths) else 1, len(loads) + 1, has_totals)


def _greatest(values: Sequence[Expr]) -> Expr:
    return build.maximum(*dict.fromkeys(value for value in values if value != build.const(1)) or [1])


def _extent(group: Group, axis: Axis) -> Expr:
    renew_budget()
    return static_extent(group.region.scope, axis.low, axis.high)


def _instances(leaf: Node) -> list[Expr]:
    """Limits on the work of one launch, in terms of the call. A row takes a whole warp."""
    if rows := _row_lengths(leaf):
        assert isinstance(leaf, Parallel)
        points = (_extent(leaf.group, axis) for axis in leaf.band.axes)
        return [build.mul(*points, build.maximum(_greatest(rows), WARP_SIZE))]
    return [_box(leaf.group, statement) for statement in leaf.group.deepest]


def _box(group: Group, statement: Statement) -> Expr:
    renew_budget()
    values = (
        project(group.domains[statement], [depth]).remove_divs() for depth in group.free_loops[statement]
    )
    extents = (static_extent(group.region.scope, *extremes(each)) for each in values)
    return build.mul(*extents, _UNKNOWN_TRIPS if walk.has_loop(statement.body) else 1)


def _row_lengths(leaf: Node) -> list[Expr]:
    loops = (node for team in children(leaf) for node in nodes(team) if isinstance(node, Parallel))
    return [_extent(loop.group, loop.band.axes[0]) for loop in loops]


def _inner_steps(node: Node) -> Expr:
    below = _greatest([_inner_steps(child) for child in children(node)])
    return build.mul(_extent(node.group, node.axis), below) if isinstance(node, Sequential) else below
