"""Time tiling: several steps of a stencil for each trip to memory.

    sequential t, with time tiles
        steps
            parallel sweep, parallel sweep, ...

The tree says in which order the values arise. The tiles say how a launch computes many steps of it.
"""

from __future__ import annotations

from polyacc.model.ranges import static_extent
from polyacc.options import Options
from polyacc.schedule.bands import Band
from polyacc.schedule.fusion import Cluster
from polyacc.schedule.group import Group, loop_coordinate
from polyacc.schedule.planner import Planner
from polyacc.schedule.stencils import stored_box
from polyacc.schedule.strategies.stencil.lifetimes import lifetimes
from polyacc.schedule.strategies.stencil.recognition import find_stencil
from polyacc.schedule.strategies.stencil.tiles import choose_tiles
from polyacc.schedule.tree import Node, Parallel, Sequential, Serial, Steps, Threads


def tile_in_time(options: Options, cluster: Cluster, planner: Planner) -> Node | None:
    group, scope = cluster.group, cluster.group.region.scope
    if cluster.band is not None or (found := find_stencil(group)) is None:
        return None
    stencil, step = found
    if not any(sweep.is_wide for sweep in stencil.sweeps):
        return None
    lives = lifetimes(stencil, group)
    limits = [(stencil.time.low, stencil.time.high), *stored_box(stencil, lives)]
    extents = [static_extent(scope, low, high) for low, high in limits]
    if (tiles := choose_tiles(stencil, lives, extents, scope.witness, options)) is None:
        return None
    sweeps = tuple(_sweep(step.only([statement])) for statement in step.statements)
    return Sequential(group, stencil.time, Steps(step, sweeps), tiles=tiles)


def _sweep(group: Group) -> Node:
    (depths,) = group.free_loops.values()
    axes = group.axes([loop_coordinate(group.statements, depth) for depth in depths], "at")
    return Parallel(Band(group, axes, (), ()), Threads(axes[::-1])) if axes else Serial(group)
