"""Launches a kernel that has a block for each tile."""

from __future__ import annotations

from dataclasses import replace

from polyacc.ir import Allocate, Assign, Body, Expr, For, Geometry, Op, Var, build, walk
from polyacc.lower.launch import ONE, Design, HostCode, Launcher, private_arrays
from polyacc.lower.loops import only_if
from polyacc.lower.totals import Totals
from polyacc.schedule.tree import Parallel

#: Leaves a thread 128 registers. Without such a limit, ptxas picks a lower one and spills.
_RESIDENT_THREADS = 512


def launch_tiles(
    launcher: Launcher, totals: Totals, node: Parallel, design: Design, number: Var, count: Expr
) -> Body:
    """Runs the design's body for each `number` below `count`.

    A loop around the body makes LLVM keep in registers all that tiles have in common. So there is one only
    where local arrays limit the number of blocks.
    """
    site, block = totals.site, Geometry("block", 0)
    host = HostCode(site.names)
    grid: tuple[Expr, ...] = (count, ONE, ONE)
    body: Body = (Assign(number, block), *design.body)
    if private_arrays(body, site) or any(isinstance(stmt, Allocate) for stmt in walk.statements(body)):
        body = (For(number, block, count, Geometry("blocks", 0), design.body, keep_rolled=True),)
        grid = launcher.grid(host, site, design, [count], few=False)
    design = replace(design, body=body, min_blocks=max(_RESIDENT_THREADS // design.threads, 1))
    return only_if(build.apply(Op.GT, count, 0), totals.launch_on(grid, launcher, host, node, design))
