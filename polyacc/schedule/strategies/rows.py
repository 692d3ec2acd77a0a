"""Teams of lanes for bands whose points have parallel work of their own: a row's sum, a softmax."""

from __future__ import annotations

from polyacc.schedule.bands import Band, narrowed
from polyacc.schedule.planner import Planner
from polyacc.schedule.strides import fastest_first, step_cost
from polyacc.schedule.tree import Parallel, Rows, Threads, nodes, path_to


def find_rows(band: Band) -> Rows | None:
    if not band.has_inner_loops:
        return None

    def share_among_lanes(inner: Band) -> Parallel:
        fastest = fastest_first(inner.group, inner.axes, band.axes)[0]
        return Parallel(narrowed(inner, fastest), Threads((fastest,)))

    planner = Planner(share_among_lanes, allow_atomics=False, allow_skewing=False, allow_few_points=False)
    team = planner.plan(band.point, repeated=True)
    deepest = band.point.deepest
    if not all(isinstance(path_to(team, statement)[-1], Parallel) for statement in deepest):
        return None
    axes = fastest_first(band.group, band.axes)
    loops = [node.band for node in nodes(team) if isinstance(node, Parallel)]
    heavy = [loop for loop in loops if any(statement in loop.group.domains for statement in deepest)]
    along_lanes = sum(step_cost(loop.group, loop.axes[0], band.axes) for loop in heavy)
    along_points = sum(step_cost(loop.group, axes[0], [*band.axes, *loop.axes]) for loop in heavy)
    lanes_are_contiguous = 2 * along_lanes < along_points
    # A band of one axis may have too few points to fill the device, whatever the strides.
    return Rows(tuple(axes), team, lanes_are_contiguous) if lanes_are_contiguous or len(axes) == 1 else None
