"""Partial results of many cells, and the kernel that adds them up in a fixed order."""

from __future__ import annotations

from collections.abc import Sequence

from polyacc.ir import Assign, Barrier, Body, Expr, For, Geometry, If, Load, Op, build
from polyacc.lower.launch import ONE, Design, HostCode, Launcher, unfold
from polyacc.lower.loops import is_zero
from polyacc.lower.site import Site
from polyacc.lower.totals import Totals
from polyacc.schedule.group import Axis
from polyacc.schedule.tree import Node

#: A block takes this many cells, which is a sector or more of each part.
_CELLS_A_BLOCK = 8


class Partials:
    """A cell is a point of the box of some axes, which determine the element that each total updates."""

    def __init__(self, totals: Totals, axes: Sequence[Axis], parts: Expr, site: Site) -> None:
        self._totals, self._axes, self._parts, self._site = totals, axes, parts, site
        self.starts = [site.start(axis) for axis in axes]
        self._extents = [site.extent(axis) for axis in axes]
        self.cells = build.select(site.condition(axes[0].low.domain().params()), build.mul(*self._extents), 0)
        self.arrays = [
            build.dense_array(site.names.fresh("parts"), each.type, [parts, self.cells])
            for each in totals.accumulators
        ]

    def publish(self, part: Expr, cell: Expr) -> Body:
        pairs = zip(self.arrays, self._totals.accumulators, strict=True)
        return tuple(Assign(Load(array, (part, cell)), accumulator) for array, accumulator in pairs)

    def fold(self, launcher: Launcher, node: Node) -> Body:
        """Threads along y share out the parts, and the first of them finishes."""
        site, totals = self._site, self._totals
        across, down = Geometry("thread", 0), Geometry("thread", 1)
        lanes = launcher.block_threads // _CELLS_A_BLOCK
        first, cell, part, lane = (site.names.variable(name) for name in ("first", "cell", "part", "lane"))
        slots = [
            build.dense_array(site.names.fresh("lanes"), each.type, [lanes, _CELLS_A_BLOCK])
            for each in totals.accumulators
        ]
        own_parts = For(
            part,
            down,
            self._parts,
            build.const(lanes),
            totals.absorb(Load(a, (part, cell)) for a in self.arrays),
        )
        other_lanes = For(
            lane, ONE, build.const(lanes), ONE, totals.absorb(Load(a, (lane, across)) for a in slots)
        )
        locate = unfold(cell, [axis.variable for axis in self._axes], self.starts, self._extents)
        exists = build.apply(Op.LT, cell, self.cells)
        body = (
            Assign(cell, build.add(first, across)),
            *totals.start(),
            If(exists, (own_parts,)),
            *(
                Assign(Load(slot, (down, across)), each)
                for slot, each in zip(slots, totals.accumulators, strict=True)
            ),
            Barrier(),
            If(build.all_of([is_zero(down), exists]), (other_lanes, *locate, *totals.commit(self._axes))),
            Barrier(),
        )
        start, step = (build.mul(Geometry(register, 0), _CELLS_A_BLOCK) for register in ("block", "blocks"))
        block = (build.const(_CELLS_A_BLOCK), build.const(lanes), ONE)
        loop = For(first, start, self.cells, step, body, keep_rolled=True)
        design = Design("combine", (loop,), block, launcher.block_threads, tuple(slots))
        host = HostCode(site.names)
        grid = launcher.grid(
            host, site, design, [build.maximum(build.ceil_div(self.cells, _CELLS_A_BLOCK), 1)], few=False
        )
        return (*host.body, *launcher.launch(site, node, design, grid))
