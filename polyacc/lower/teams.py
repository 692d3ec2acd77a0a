"""A team of lanes: part of a warp, a warp, or a whole block. It runs one point's schedule tree."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from polyacc.ir import Array, Assign, Barrier, Body, Expr, For, Geometry, If, Op, Stmt, Type, Var, build, walk
from polyacc.ir.program import WARP_SIZE
from polyacc.lower.homes import LANE, LANES, TEAM
from polyacc.lower.launch import ONE, HostCode, unfold
from polyacc.lower.loops import is_zero, only_if
from polyacc.lower.site import Site
from polyacc.lower.totals import WHOLE_WARP, Totals
from polyacc.schedule.group import Axis
from polyacc.schedule.tree import Node, Parallel, Sequential, Serial, Steps

TEAMS_A_BLOCK = Geometry("threads", 1)
TEAM_IN_GRID = build.add(build.mul(Geometry("block", 0), TEAMS_A_BLOCK), TEAM)


@dataclass
class Team:
    mask: Var
    block_threads: int
    #: The code with which the lanes share one parallel loop, and finish its totals.
    share: Callable[[Team, Parallel, Site], Body]
    shared: list[Array] = field(default_factory=list)
    #: Where teams wait for one another, one may have to go through the motions without a point.
    has_point: Expr = build.TRUE

    def block(self, host: HostCode, lanes: Expr) -> tuple[Expr, Expr, Expr]:
        """A team larger than a warp has a block to itself, since it waits at the block's barrier."""
        teams = build.select(
            build.apply(Op.GT, lanes, WARP_SIZE), 1, build.apply(Op.TRUNC_DIV, self.block_threads, lanes)
        )
        return lanes, host.let("teams", teams), ONE

    def over_points(self, axes: tuple[Axis, ...], number: Var, site: Site, body: Body) -> Body:
        """The teams take the points in turn. `number` counts them, the first axis fastest."""
        extents = [site.extent(axis) for axis in axes]
        point = unfold(number, [axis.variable for axis in axes], [site.start(axis) for axis in axes], extents)
        step = build.mul(Geometry("blocks", 0), TEAMS_A_BLOCK)
        first_lane = build.cast(build.apply(Op.AND, build.mul(TEAM, LANES), WARP_SIZE - 1), Type.U32)
        lanes = build.negate(build.apply(Op.SHL, WHOLE_WARP, build.cast(LANES, Type.U32)))
        return (
            Assign(self.mask, build.apply(Op.SHL, lanes, first_lane)),
            For(number, TEAM_IN_GRID, build.mul(*extents), step, point + body, keep_rolled=True),
        )

    @property
    def wait(self) -> Stmt:
        return self.barrier(ends_on_fault=False)

    def barrier(self, ends_on_fault: bool) -> Stmt:
        block, lanes = (Barrier(mask, ends_on_fault) for mask in (None, self.mask))
        return If(build.apply(Op.GT, LANES, WARP_SIZE), (block,), (lanes,))

    def code(self, node: Node, site: Site) -> Body:
        """All lanes take the same path, and wait for one another after each piece of work."""
        match node:
            case Serial(group):
                body = site.run(group.domains)
                # The others must not use an index that the first lane refused.
                may_fault = walk.can_fault(*(e for stmt in walk.statements(body) for e in walk.inputs(stmt)))
                return (
                    *only_if(build.all_of([is_zero(LANE), self.has_point]), body),
                    self.barrier(may_fault),
                )
            case Steps():
                return tuple(stmt for child in node.children for stmt in self.code(child, site))
            case Sequential():
                return site.loop(node, lambda inside: self.code(node.child, inside))
            case Parallel():
                return (*self.share(self, node, site), self.wait)

    def finish(self, totals: Totals, in_first_lane: Body) -> Body:
        combined, shared = totals.combine(LANE, LANES, self.mask, self.block_threads)
        self.shared += shared
        return (*combined, *only_if(is_zero(LANE), in_first_lane))
