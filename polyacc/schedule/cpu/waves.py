"""Tiles for loops that carry dependences: time stencils, Gauss-Seidel sweeps and dynamic programs.

isl skews the loops until no dependence goes back along any of them. Then each tile needs only those before
it on every axis, and the tiles on one diagonal can run at the same time.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import islpy as isl

from polyacc.ir import Const, build, walk
from polyacc.model.accesses import Mode
from polyacc.model.context import DIM, number, renew_budget
from polyacc.model.dependences import Dependence
from polyacc.model.statements import Statement
from polyacc.options import Options
from polyacc.schedule.bands import Band, free_updates, has_one_target
from polyacc.schedule.cpu import costs
from polyacc.schedule.cpu.ordering import is_long, order_loops
from polyacc.schedule.fusion import Cluster
from polyacc.schedule.group import Axis, Coordinate, Group, as_map, combination
from polyacc.schedule.planner import Planner
from polyacc.schedule.pluto import permutable_coordinates
from polyacc.schedule.strides import fastest_first
from polyacc.schedule.tree import Parallel, Waves

_TINY_SIDES = (3, 4, 5)
_STEEPEST = 16
#: Elements along the contiguous axis: a tile's where it is cut, and a guess where it is not.
_CUT_ROW, _WHOLE_ROW = 512, 128
#: Of a tile whose points touch elements of their own, and of one whose points have loops.
_ROWS_AND_RUN, _ROWS_AND_RUN_WITH_LOOPS = (64, 256), (32, 128)
_STEPS = 16
_SCALES = {"half": 0.5, "usual": 1.0, "double": 2.0}
_UNTILED = "off"


def tile_in_waves(options: Options, cluster: Cluster, planner: Planner) -> Parallel | None:
    group = cluster.group
    if cluster.band or max(map(group.depth, group.statements)) < 2 or _steps_mix_all_rows(group):
        return None
    free = free_updates(group)
    totals = tuple(each for each in group.references if each in free and has_one_target(group, each))
    relaxed = _with_whole_lives(group.without(totals))
    axes = group.axes(_permutable(relaxed), "at")
    axes = tuple(itertools.takewhile(is_long, axes))
    if len(axes) < 2 or Band(group, axes, (), ()).spread[group.deepest[0]] < len(axes):
        return None
    scale = group.region.scope.witness.choose("waves", "usual", (*_SCALES, _UNTILED))
    if scale == _UNTILED:
        return None
    mirror = _mirrored(relaxed, axes[0].coordinate, axes[1].coordinate)
    sides = _sides(group, axes, is_diamond=mirror is not None, options=options)
    sides = [max(int(side * _SCALES[scale]), 2) for side in sides]
    axes = axes[: len(sides)]
    if mirror:
        axes = (*group.axes([mirror], "at"), *axes[1:])
    return Parallel(Band(group, axes, totals, ()), Waves(tuple(sides), order_loops(group, (), options)))


def _steps_mix_all_rows(group: Group) -> bool:
    """Whether each step rewrites an array of which every row may read any part, as the bodies of n-body do.

    No skew makes tiles of that, and isl would take long to find it out.
    """
    statement = group.deepest[0]
    if len(loops := [statement.loops[depth] for depth in group.free_loops[statement]]) < 2:
        return False
    time, rows = loops[:2]
    written = [element for each in group.statements for element in costs.written_elements(each)]
    if isinstance(build.sub(rows.stop, rows.start), Const) or time.counter in walk.variables(*written):
        return False
    arrays = {element.array for element in written}
    return any(
        not access.is_affine or not costs.moves(access.place, [time.counter, rows.counter])
        for each in group.references
        if rows.counter in each.statement.counters
        if each.mode is Mode.READ and each.storage in arrays and not each.copies
        for access in each.accesses
    )


def _with_whole_lives(group: Group) -> Group:
    """Ties the users of a private value together, so that it can stay in a register."""
    back = (Dependence(d.sink, d.source, d.relation.reverse()) for d in group.dependences if d.source.copies)
    return replace(group, dependences=(*group.dependences, *back))


def _permutable(group: Group) -> list[Coordinate]:
    """isl is far quicker without the bounds of a grid, which a stencil does not need."""
    renew_budget()
    unbounded = (
        replace(
            d, relation=d.relation.gist_domain(group.domains[d.ends[0]]).gist_range(group.domains[d.ends[1]])
        )
        for d in group.dependences
    )
    found = permutable_coordinates(replace(group, dependences=tuple(unbounded)))
    is_complete = len(found) == max(map(len, group.free_loops.values()))
    return found if is_complete else permutable_coordinates(group)


def _mirrored(group: Group, time: Coordinate, leaning: Coordinate) -> Coordinate | None:
    """`slope * time - leaning`, shifted for each statement, if no dependence goes back along that.

    Where a step reads only a few neighbours, there is such a slope. The two coordinates then cut time and
    space into diamonds, and the first wave already spans that axis.
    """
    distances = []
    for dependence in group.dependences:
        renew_budget()
        source, sink = (as_map([time, leaning], end) for end in dependence.ends)
        distances.append(
            (dependence.ends, dependence.relation.apply_domain(source).apply_range(sink).deltas())
        )

    def mirror(slope: int) -> Coordinate | None:
        renew_budget()
        gaps = [(ends, _least(values, slope)) for ends, values in distances]
        if any(gap == -math.inf for _, gap in gaps) or (shifts := _shifts(group.statements, gaps)) is None:
            return None
        unshifted = combination([(number(slope), time), (number(-1), leaning)])
        return {s: value.add_constant_val(number(shifts[s])) for s, value in unshifted.items()}

    return mirror(_STEEPEST) and next(filter(None, map(mirror, range(1, _STEEPEST + 1))))


def _least(distances: isl.Set, slope: int) -> float:
    space = isl.LocalSpace.from_space(distances.get_space())
    time, leaning = (isl.Aff.var_on_domain(space, DIM, at) for at in range(2))
    least = distances.min_val(time.scale_val(number(slope)).sub(leaning))
    return least.to_python() if least.is_int() else -math.inf


def _shifts(
    statements: Sequence[Statement], gaps: Sequence[tuple[tuple[Statement, Statement], float]]
) -> dict[Statement, int] | None:
    """The least shifts that leave no gap from a source to its sink negative, by Bellman and Ford."""
    shifts = dict.fromkeys(statements, 0)
    for _ in range(len(statements) + 1):
        before = dict(shifts)
        for (source, sink), gap in gaps:
            shifts[sink] = max(shifts[sink], shifts[source] - int(gap))
        if shifts == before:
            return shifts
    return None


def _sides(group: Group, axes: Sequence[Axis], is_diamond: bool, options: Options) -> list[int]:
    """For the first two or three axes. What one step of a tile touches should stay in a core's caches."""
    if options.tiny_tiles:
        return list(_TINY_SIDES[: len(axes)])
    statement, processor = group.deepest[0], options.processor
    arrays = {element.array for each in group.deepest for element in costs.elements(each)}
    point_bytes = max(sum(array.type.size for array in arrays), 1)
    has_loops = group.depth(statement) > len(axes)
    if len(axes) == 2 and is_diamond and not has_loops:
        return [max(processor.l1_bytes // point_bytes // 2, _CUT_ROW)] * 2
    if len(axes) == 2:
        sides = _ROWS_AND_RUN_WITH_LOOPS if has_loops else _ROWS_AND_RUN
        return [sides[0]] * 2 if is_diamond else list(sides[:: 1 if _is_last_fastest(group, axes) else -1])
    points = processor.l2_bytes // 2 // point_bytes
    if len(axes) == 3 and not has_loops:
        rows, run = max(points // _CUT_ROW, _STEPS), _CUT_ROW
        rows, run = (rows, run) if _is_last_fastest(group, axes[1:]) else (run, rows)
    else:
        rows = run = max(math.isqrt(points // _WHOLE_ROW), _STEPS)
    # On average a diamond is half as wide as its sides.
    return [2 * rows, 2 * rows, run] if is_diamond else [_STEPS, rows, run]


def _is_last_fastest(group: Group, axes: Sequence[Axis]) -> bool:
    return fastest_first(group, axes)[0] is axes[-1]
