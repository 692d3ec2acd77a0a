"""Keeps a loop in order where a thread for each iteration would need a large local array of its own."""

from __future__ import annotations

from polyacc.ir import Array, Op, build
from polyacc.model.ranges import static_extent
from polyacc.options import Options
from polyacc.schedule.fusion import Cluster, can_store
from polyacc.schedule.planner import Planner
from polyacc.schedule.tree import Node, loops_in_order

#: A loop over fewer elements gains little from a launch of its own.
_LARGE_ARRAY, _TINY_LARGE_ARRAY = 1 << 14, 100


def around_large_arrays(options: Options, cluster: Cluster, planner: Planner) -> Node | None:
    """If an array has more elements than the band has points, the loops over it are the better band."""
    band, scope = cluster.band, cluster.group.region.scope
    if band is None or not band.has_inner_loops:
        return None
    sizes = [
        build.mul(*each.storage.shape)
        for each in band.group.references
        if each.copies and isinstance(each.storage, Array)
        if band.spreads(each.statement, len(each.copies) - 1) and not can_store(band.group, each)
    ]
    if not sizes or not all(map(scope.witness.is_static, sizes)):
        return None
    points = build.mul(*(static_extent(scope, axis.low, axis.high) for axis in band.axes))
    least = build.maximum(points, _TINY_LARGE_ARRAY if options.tiny_tiles else _LARGE_ARRAY)
    are_small = build.apply(Op.LT, build.maximum(*dict.fromkeys(sizes)), least)
    if scope.witness.assume(are_small, "an iteration's local arrays are small enough for one thread"):
        return None
    looped = planner.looped(band.group, band.axes[0].coordinate)
    return looped if loops_in_order(looped) <= len(band.axes) else None
