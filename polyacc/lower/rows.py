"""Rows of any length: a team for each, whose lanes stride through its loops."""

from __future__ import annotations

from polyacc.ir import Body, Expr, For, Op, Type, build
from polyacc.ir.program import WARP_SIZE
from polyacc.lower.homes import LANE, LANES
from polyacc.lower.launch import Design, HostCode, Launcher, power_of_two
from polyacc.lower.site import Site
from polyacc.lower.teams import Team
from polyacc.lower.totals import Totals
from polyacc.model.ranges import static_extent
from polyacc.schedule.tree import Parallel, Rows, nodes

#: About as many blocks as a large GPU runs at once.
BUSY_BLOCKS = 512


def lower_rows(node: Parallel, mapping: Rows, site: Site, launcher: Launcher) -> Body:
    totals = Totals.of(node.band, site)
    team = Team(site.names.variable("mask", Type.U32), launcher.block_threads, strided_loop)
    work = team.code(mapping.team, totals.site.within(mapping.axes))
    body = team.over_points(mapping.axes, site.names.variable("point"), site, work)

    host = HostCode(site.names)
    points = host.let("points", build.mul(*map(site.extent, mapping.axes)))
    scope = node.group.region.scope
    loops = (inner.band.axes[0] for inner in nodes(mapping.team) if isinstance(inner, Parallel))
    longest = build.maximum(*(static_extent(scope, axis.low, axis.high) for axis in loops))
    block = team.block(host, team_size(host, longest, mapping.lanes_are_contiguous, points, launcher))
    design = Design("reduction", body, block, launcher.block_threads, tuple(team.shared))
    return totals.launch(launcher, host, node, design, [build.ceil_div(points, block[1])])


def team_size(host: HostCode, useful: Expr, are_contiguous: bool, points: Expr, launcher: Launcher) -> Expr:
    """Enough lanes to fill the device and to coalesce, of those that have work."""
    threads = launcher.block_threads
    busy = threads * (2 if launcher.options.tiny_tiles else BUSY_BLOCKS)
    wanted = build.maximum(build.apply(Op.TRUNC_DIV, busy, points), WARP_SIZE if are_contiguous else 1)
    return host.let("lanes", power_of_two(host.let("lanes", build.minimum(wanted, useful)), threads))


def strided_loop(team: Team, node: Parallel, outside: Site) -> Body:
    def code(site: Site) -> Body:
        totals = Totals.of(node.band, site)
        (axis,) = node.band.axes
        point = totals.site.within([axis]).run(node.band.point.domains)
        loop = For(
            axis.variable, build.add(site.start(axis), LANE), site.stop(axis), LANES, point, keep_rolled=True
        )
        return (*totals.start(), loop, *team.finish(totals, totals.commit()))

    return outside.if_it_occurs(node.group, code)
