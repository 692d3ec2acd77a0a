"""The row strategy: a team of lanes for each point. A team is part of a warp, a warp, or the block."""

from __future__ import annotations

from dataclasses import dataclass, field

from polyacc.ir import Array, Assign, Barrier, Body, Expr, For, Geometry, If, Op, Type, Var, build
from polyacc.ir.program import WARP_SIZE
from polyacc.lower.homes import LANE, LANES, TEAM
from polyacc.lower.launch import ONE, Design, HostCode, Launcher, power_of_two, unfold
from polyacc.lower.loops import is_zero, only_if
from polyacc.lower.site import Site
from polyacc.lower.totals import WHOLE_WARP, Totals
from polyacc.model.ranges import static_extremes
from polyacc.schedule.tree import Node, Parallel, Rows, Sequential, Serial, Steps, nodes

#: About as many blocks as a large GPU runs at once.
_BUSY_BLOCKS = 512


def lower_rows(node: Parallel, mapping: Rows, site: Site, launcher: Launcher) -> Body:
    totals = Totals(node.band, site)
    threads = launcher.block_threads
    team = _Team(site.names.variable("mask", Type.U32), threads)
    extents = [site.extent(axis) for axis in mapping.axes]
    number = site.names.variable("point")
    point = unfold(
        number, [axis.variable for axis in mapping.axes], [site.start(axis) for axis in mapping.axes], extents
    )
    work = team.code(mapping.team, totals.site.within(mapping.axes))
    teams = Geometry("threads", 1)
    first, step = (
        build.add(build.mul(Geometry("block", 0), teams), TEAM),
        build.mul(Geometry("blocks", 0), teams),
    )
    body = (
        Assign(team.mask, _own_lanes()),
        For(number, first, build.mul(*extents), step, point + work, keep_rolled=True),
    )

    host = HostCode(site.names)
    points = host.let("points", build.mul(*extents))
    lanes = _team_size(host, mapping, points, launcher)
    teams_a_block = host.let("teams", build.apply(Op.TRUNC_DIV, threads, lanes))
    design = Design("reduction", body, (lanes, teams_a_block, ONE), threads, tuple(team.shared))
    return totals.launch(launcher, host, node, design, [build.ceil_div(points, teams_a_block)])


def _team_size(host: HostCode, mapping: Rows, points: Expr, launcher: Launcher) -> Expr:
    """Enough lanes to fill the device and to coalesce, if the longest inner loop has work for them."""
    threads = launcher.block_threads
    scope = mapping.team.group.region.scope
    loops = (inner.band.axes[0] for inner in nodes(mapping.team) if isinstance(inner, Parallel))
    limits = (static_extremes(scope, axis.high.sub(axis.low)) for axis in loops)
    longest = host.let(
        "longest", build.maximum(*(build.add(each[1], 1) if each else 1 << 20 for each in limits))
    )
    busy = threads * (2 if launcher.options.tiny_tiles else _BUSY_BLOCKS)
    wanted = build.maximum(
        build.apply(Op.TRUNC_DIV, busy, points), WARP_SIZE if mapping.lanes_are_contiguous else 1
    )
    useful = host.let("lanes", build.minimum(wanted, longest))
    takes_block = build.apply(Op.GE, useful, threads // 2)
    return host.let("lanes", build.select(takes_block, threads, power_of_two(useful, WARP_SIZE)))


def _own_lanes() -> Expr:
    """The mask of this team's lanes in its warp."""
    first = build.cast(build.apply(Op.AND, build.mul(TEAM, LANES), WARP_SIZE - 1), Type.U32)
    return build.apply(
        Op.SHL, build.negate(build.apply(Op.SHL, WHOLE_WARP, build.cast(LANES, Type.U32))), first
    )


@dataclass
class _Team:
    mask: Var
    block_threads: int
    shared: list[Array] = field(default_factory=list)

    def code(self, node: Node, site: Site) -> Body:
        """All lanes take the same path, and wait for one another after each piece of work."""
        wait = If(build.apply(Op.GT, LANES, WARP_SIZE), (Barrier(),), (Barrier(self.mask),))
        match node:
            case Serial(group):
                return (*only_if(is_zero(LANE), site.run(group.domains)), wait)
            case Steps():
                return tuple(stmt for child in node.children for stmt in self.code(child, site))
            case Sequential():
                return site.loop(node, lambda inside: self.code(node.child, inside))
            case Parallel():
                return site.if_it_occurs(node.group, lambda inside: (*self._shared_loop(node, inside), wait))

    def _shared_loop(self, node: Parallel, site: Site) -> Body:
        totals = Totals(node.band, site)
        (axis,) = node.band.axes
        point = totals.site.within([axis]).run(node.band.point.domains)
        loop = For(
            axis.variable, build.add(site.start(axis), LANE), site.stop(axis), LANES, point, keep_rolled=True
        )
        combined, shared = totals.combine(LANE, LANES, self.mask, self.block_threads)
        self.shared += shared
        return (*totals.start(), loop, *combined, *only_if(is_zero(LANE), totals.commit()))
