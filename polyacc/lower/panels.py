"""A block of threads for each tile. It stages the tile, takes the steps in order, and writes it back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import islpy as isl

from polyacc.devices import device_of
from polyacc.ir import Barrier, Body, Expr, For, Geometry, Op, build, walk
from polyacc.ir.program import WARP_SIZE
from polyacc.lower.buffers import Tile, allot_buffers
from polyacc.lower.launch import ONE, Design, HostCode, Launcher, unfold
from polyacc.lower.loops import is_zero, only_if
from polyacc.lower.site import Site
from polyacc.lower.staging import THREAD, Stage
from polyacc.model.statements import Statement
from polyacc.schedule.group import Axis, Group
from polyacc.schedule.tree import Node, Panels, Parallel, Sequential, Serial, Steps, Threads, nodes


@dataclass(frozen=True)
class _Block:
    #: The threads along a loop over two axes, and across it.
    width: int
    height: int
    #: Each statement with its scalars at their homes. Those are arrays, and so can be staged like any other.
    housed: Mapping[Statement, Statement]

    @property
    def threads(self) -> int:
        return self.width * self.height

    def instances(self, group: Group) -> dict[Statement, isl.Set]:
        return {self.housed[statement]: domain for statement, domain in group.domains.items()}

    def tile(self, team: Sequential) -> Tile:
        """With the lanes of the widest loop."""
        loops = (node.mapping for node in nodes(team) if isinstance(node, Parallel))
        axes = max((loop.axes for loop in loops if isinstance(loop, Threads)), key=len, default=())
        moving, *fixed = (
            {self.housed[s]: axis.coordinate.get(s, team.axis.coordinate[s]) for s in team.group.statements}
            for axis in (*axes, team.axis)
        )
        return Tile(self.instances(team.group), moving, fixed, is_also_crossed=True)

    def code(self, node: Node, site: Site) -> Body:
        """The threads wait for one another after each piece of work."""
        match node:
            case Serial(group):
                return (*only_if(is_zero(THREAD), site.run(self.instances(group))), Barrier())
            case Steps():
                return tuple(stmt for child in node.children for stmt in self.code(child, site))
            case Sequential():
                return site.loop(node, lambda inside: self.code(node.child, inside))
            case Parallel(band, mapping):
                assert isinstance(mapping, Threads)
                loops = site.if_it_occurs(band.group, lambda at: self._loops(mapping.axes, band.point, at))
                return (*loops, Barrier())

    def _loops(self, axes: Sequence[Axis], point: Group, site: Site) -> Body:
        shares: list[tuple[Expr | int, int]] = [(THREAD, self.threads)]
        if len(axes) > 1:
            along, across = (build.apply(op, THREAD, self.width) for op in (Op.TRUNC_MOD, Op.TRUNC_DIV))
            shares = [(along, self.width), (across, self.height), *[(0, 1)] * (len(axes) - 2)]
        body = site.within(axes).run(self.instances(point))
        for axis, (first, step) in zip(axes, shares, strict=True):
            start = build.add(site.start(axis), first)
            body = (For(axis.variable, start, site.stop(axis), build.const(step), body, keep_rolled=True),)
        return body


def lower_panels(node: Node, parts: Sequence[Node], site: Site, launcher: Launcher) -> Body:
    """The parts share one launch, each in its own row of the grid."""
    options = launcher.options
    panels = {
        part: part.mapping.team
        for part in parts
        if isinstance(part, Parallel) and isinstance(part.mapping, Panels)
    }
    housed = {
        s: replace(s, body=walk.rewrite_expressions(s.body, site.homes.place)) for s in node.group.statements
    }
    warps = node.group.region.scope.witness.choose("blocked.warps", 16, (4, 8))
    block = _Block(2, 3, housed) if options.tiny_tiles else _Block(WARP_SIZE, warps, housed)
    sites = [site.knowing(part.group.occurs) for part in panels]
    tiles = [block.tile(team) for team in panels.values()]
    buffers = allot_buffers(tiles, 1, device_of(options.arch).shared_bytes, site)
    shared = tuple(dict.fromkeys(buffer.array for each in buffers for buffer in each))
    stages = [
        Stage(own, inside.within(part.band.axes), block.threads, options)
        for part, inside, own in zip(panels, sites, buffers, strict=True)
    ]

    body: Body = ()
    counts = []
    for row, ((part, team), inside, staged) in enumerate(zip(panels.items(), sites, stages, strict=True)):
        occurs = site.condition(part.group.occurs)
        counts.append(build.select(occurs, build.mul(*map(inside.extent, part.band.axes)), 0))
        is_chosen = build.apply(Op.EQ, Geometry("block", 1), row) if len(parts) > 1 else build.TRUE
        work = _over_tiles(part.band.axes, staged, block.code(team, staged.site), inside)
        body += only_if(build.all_of([is_chosen, occurs]), work)
    host = HostCode(site.names)
    design = Design("blocked", body, (build.const(block.threads), ONE, ONE), block.threads, shared)
    blocks, _, _ = launcher.grid(host, site, design, [build.maximum(1, *counts)], few=False)
    return (*host.body, *launcher.launch(site, node, design, (blocks, build.const(len(parts)), ONE)))


def _over_tiles(axes: Sequence[Axis], staged: Stage, work: Body, site: Site) -> Body:
    number = site.names.variable("tile")
    extents = [site.extent(axis) for axis in axes]
    tile = unfold(number, [axis.variable for axis in axes], [site.start(axis) for axis in axes], extents)
    body = (*tile, *staged.load(), Barrier(), *work, *staged.store(), Barrier())
    return (
        For(number, Geometry("block", 0), build.mul(*extents), Geometry("blocks", 0), body, keep_rolled=True),
    )
