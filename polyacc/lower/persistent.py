"""A loop of small steps in one kernel, of one block or of a cooperative grid.

    host:    for each run of steps:  launch
    kernel:  for each of those steps:  piece;  barrier;  piece;  barrier

A block is a stack of warps. A map's points go to all threads in turn, a row goes to a warp, and serial
code to the first thread, which also finishes the totals.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from polyacc.ir import (
    Allocate,
    Array,
    Assign,
    Barrier,
    Body,
    Expr,
    For,
    Geometry,
    GridBarrier,
    If,
    Load,
    Stmt,
    Type,
    build,
    walk,
)
from polyacc.ir.program import WARP_SIZE
from polyacc.lower.homes import LANE, LANES, TEAM
from polyacc.lower.launch import ONE, Design, HostCode, Launcher, unfold
from polyacc.lower.loops import is_zero, only_if
from polyacc.lower.rows import strided_loop
from polyacc.lower.site import Site
from polyacc.lower.teams import TEAM_IN_GRID, Team
from polyacc.lower.totals import WHOLE_WARP, Totals
from polyacc.schedule.tree import Node, Parallel, Persistence, Rows, Sequential, Serial, Steps, Threads

_WARP = build.const(WARP_SIZE)
_BLOCK, _BLOCKS, _WARPS = Geometry("block", 0), Geometry("blocks", 0), Geometry("threads", 1)
_THREAD_IN_GRID = build.add(build.mul(TEAM_IN_GRID, _WARP), LANE)


def lower_persistent(loop: Sequential, form: Persistence, site: Site, launcher: Launcher) -> Body:
    names, axis = site.names, loop.axis
    kernel = _Kernel(form, site)
    first, last = names.variable("first"), names.variable("last")
    step = kernel.step(loop.child, site.within([axis]))
    body = kernel.with_known_geometry((For(axis.variable, first, last, ONE, step, keep_rolled=True),))

    host = HostCode(names)
    width = host.let("width", build.maximum(form.width, 1))
    design = kernel.design(body, width, host)
    wanted = build.minimum(build.ceil_div(width, form.threads), form.blocks)
    grid = launcher.grid(host, site, design, [wanted], few=False)
    steps, stop = host.let("steps", form.steps), host.let("stop", site.stop(axis))
    run = (
        Assign(last, build.minimum(build.add(first, steps), stop)),
        *kernel.before_launch,
        *launcher.launch(site, loop, design, grid),
    )
    return (*host.body, *map(Allocate, kernel.in_memory), For(first, site.start(axis), stop, steps, run))


def lower_small_run(run: Steps, form: Persistence, site: Site, launcher: Launcher) -> Body:
    kernel, host = _Kernel(form, site), HostCode(site.names)
    body = kernel.with_known_geometry(kernel.step(run, site))
    design = kernel.design(body, build.maximum(form.width, 1), host)
    return (*host.body, *launcher.launch(site, run, design))


@dataclass(frozen=True)
class _Piece:
    body: Body
    #: Whether only the grid's first thread touches the program's own arrays in it.
    is_alone: bool = False

    def must_follow(self, earlier: _Piece) -> bool:
        """Whether a barrier must lie between them. Scalars that pieces share are arrays by now."""
        a, b = self.body, earlier.body
        both = (walk.written_by(a) & (walk.read_by(b) | walk.written_by(b))) | (
            walk.written_by(b) & walk.read_by(a)
        )
        return not (self.is_alone and earlier.is_alone) and any(isinstance(item, Array) for item in both)


class _Kernel:
    def __init__(self, form: Persistence, site: Site) -> None:
        self._form, self._names = form, site.names
        self.shared: list[Array] = []
        self.in_memory: list[Array] = []
        self.before_launch: Body = ()
        self._wait: Stmt = Barrier(ends_on_fault=True)
        if form.spans_grid:
            self.in_memory.append(build.dense_array(site.names.fresh("arrivals"), Type.U32, []))
            arrivals = Load(self.in_memory[0], ())
            self._wait, self.before_launch = (
                GridBarrier(arrivals),
                (Assign(arrivals, build.const(0, Type.U32)),),
            )

    def design(self, body: Body, width: Expr, host: HostCode) -> Design:
        threads = self._form.threads
        warps = host.let("warps", build.minimum(build.ceil_div(width, WARP_SIZE), threads // WARP_SIZE))
        return Design("persistent", body, (_WARP, warps, ONE), threads, tuple(self.shared), min_blocks=1)

    def with_known_geometry(self, body: Body) -> Body:
        known: dict[Expr, Expr] = {LANES: _WARP}
        if not self._form.spans_grid:
            known |= {_BLOCK: build.const(0), _BLOCKS: ONE}
        return walk.rewrite_expressions(
            body, lambda expr: known.get(expr, expr) if isinstance(expr, Geometry) else build.fold(expr)
        )

    def step(self, node: Node, site: Site) -> Body:
        """Every thread meets every barrier: the conditions on the pieces lie between them."""
        body: list[Stmt] = []
        running: list[_Piece] = []
        for piece in self._pieces(node, site):
            if any(map(piece.must_follow, running)):
                body.append(self._wait)
                running.clear()
            body += piece.body
            running.append(piece)
        return (*body, self._wait)

    def _pieces(self, node: Node, site: Site) -> Iterator[_Piece]:
        match node:
            case Serial(group):
                yield _Piece(only_if(is_zero(_THREAD_IN_GRID), site.run(group.domains)), is_alone=True)
            case Steps():
                for child in node.children:
                    yield from self._pieces(child, site)
            case Sequential():
                yield _Piece(site.loop(node, lambda inside: self.step(node.child, inside)))
            case Parallel():
                occurs = site.condition(node.group.occurs)
                for piece in self._parallel(node, site.knowing(node.group.occurs)):
                    yield replace(piece, body=only_if(occurs, piece.body))

    def _parallel(self, node: Parallel, site: Site) -> Iterator[_Piece]:
        totals = Totals.of(node.band, site)
        work = self._points(node, site, totals.site)
        if (
            node.band.has_inner_loops
        ):  # few points may be all the work, and then one block must not get them all
            dealt = build.add(build.mul(TEAM, _BLOCKS), _BLOCK)
            work = walk.rewrite_expressions(work, lambda expr: dealt if expr == TEAM_IN_GRID else expr)
        if not totals:
            yield _Piece(work)
            return
        of_warps = self._slots("warps", totals, self._form.threads // WARP_SIZE)
        self.shared += of_warps
        work = (*totals.start(), *work, *_across_warp(totals, _publish(totals, of_warps, TEAM)))
        parts, count = of_warps, _WARPS
        if self._form.spans_grid:
            parts, count = self._slots("parts", totals, self._form.blocks), _BLOCKS
            self.in_memory += parts
            of_block = self._gather(totals, of_warps, _WARPS, _publish(totals, parts, _BLOCK))
            work = (*work, Barrier(), If(is_zero(TEAM), of_block))
        yield _Piece(work)
        finish = self._gather(totals, parts, count, totals.commit())
        yield _Piece((If(is_zero(TEAM_IN_GRID), finish),), is_alone=True)

    def _points(self, node: Parallel, site: Site, deferring: Site) -> Body:
        mapping, number = node.mapping, self._names.variable("point")
        assert isinstance(mapping, Threads | Rows)
        axes, inside = mapping.axes, deferring.within(mapping.axes)
        if isinstance(mapping, Rows):
            team = Team(self._names.variable("mask", Type.U32), WARP_SIZE, strided_loop)
            work = team.over_points(axes, number, site, team.code(mapping.team, inside))
            self.shared += team.shared
            return work
        extents = list(map(site.extent, axes))
        point = unfold(number, [axis.variable for axis in axes], list(map(site.start, axes)), extents)
        work = (*point, *inside.run(node.band.point.domains))
        threads = build.mul(_BLOCKS, _WARPS, _WARP)
        return (For(number, _THREAD_IN_GRID, build.mul(*extents), threads, work, keep_rolled=True),)

    def _slots(self, name: str, totals: Totals, count: int) -> list[Array]:
        return [
            build.dense_array(self._names.fresh(name), each.type, [count]) for each in totals.accumulators
        ]

    def _gather(self, totals: Totals, parts: Iterable[Array], count: Expr, in_first_lane: Body) -> Body:
        """One warp combines published results."""
        part = self._names.variable("part")
        own = For(part, LANE, count, _WARP, totals.absorb(Load(a, (part,)) for a in parts), keep_rolled=True)
        return (*totals.start(), own, *_across_warp(totals, in_first_lane))


def _publish(totals: Totals, parts: Iterable[Array], place: Expr) -> Body:
    return tuple(Assign(Load(a, (place,)), each) for a, each in zip(parts, totals.accumulators, strict=True))


def _across_warp(totals: Totals, in_first_lane: Body) -> Body:
    combined, _ = totals.combine(LANE, _WARP, WHOLE_WARP, WARP_SIZE)
    return (*combined, *only_if(is_zero(LANE), in_first_lane))
