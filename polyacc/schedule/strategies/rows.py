"""Teams of lanes for bands whose points have parallel work of their own: a row's sum, a softmax."""

from __future__ import annotations

from dataclasses import replace

import islpy as isl

from polyacc.ir import Array, Load, Op, build, walk
from polyacc.model.context import extremes, parameter_names, union
from polyacc.model.ranges import static_extent
from polyacc.options import Options
from polyacc.schedule.bands import Band, narrowed
from polyacc.schedule.fusion import can_store
from polyacc.schedule.group import as_map
from polyacc.schedule.planner import Planner
from polyacc.schedule.strides import fastest_first, step_cost
from polyacc.schedule.tree import (
    Columns,
    Node,
    Parallel,
    Rows,
    Sequential,
    Serial,
    Steps,
    Threads,
    holders,
    nodes,
    path_to,
)

#: The columns that one lane keeps in registers.
_COLUMNS_A_LANE = 16
#: Nodes in the largest code for one column that is worth unrolling.
_LARGEST_COLUMN = 250
#: Fewer long rows than this leave much of a large GPU idle, unless each is split across blocks.
_FEW_ROWS = 1024
#: With a thread each, these keep a large GPU fairly busy.
_MANY_POINTS = 1 << 14


def find_rows(band: Band) -> Rows | None:
    if not band.has_inner_loops:
        return None

    # Lanes would share a local array through the target's memory, with a copy for every point.
    if any(isinstance(r.storage, Array) and not can_store(band.group, r) for r in band.group.references):
        return None

    def share_among_lanes(inner: Band) -> Parallel:
        fastest = fastest_first(inner.group, inner.axes, band.axes)[0]
        return Parallel(narrowed(inner, fastest), Threads((fastest,)))

    planner = Planner(share_among_lanes, allow_atomics=False, allow_skewing=False, allow_few_points=False)
    team = planner.plan(band.point, repeated=True)
    deepest = band.point.deepest
    if not all(isinstance(path_to(team, statement)[-1], Parallel) for statement in deepest):
        return None
    if _stores_a_scalar_for_each_lane(band, team) and _has_many_points(band):
        return None
    axes = fastest_first(band.group, band.axes)
    loops = [node.band for node in nodes(team) if isinstance(node, Parallel)]
    heavy = [loop for loop in loops if any(statement in loop.group.domains for statement in deepest)]
    along_lanes = sum(step_cost(loop.group, loop.axes[0], band.axes) for loop in heavy)
    along_points = sum(step_cost(loop.group, axes[0], [*band.axes, *loop.axes]) for loop in heavy)
    lanes_are_contiguous = bool(band.column_sums) or 4 * along_lanes <= 3 * along_points
    # A band of one axis may have too few points to fill the device, whatever the strides.
    return Rows(tuple(axes), team, lanes_are_contiguous) if lanes_are_contiguous or len(axes) == 1 else None


def _stores_a_scalar_for_each_lane(band: Band, team: Node) -> bool:
    """Whether lanes would fill in a value for each iteration, with more copies than any array has."""
    for node in nodes(team):
        for d in node.group.dependences if isinstance(node, Steps) else ():
            source, sink = d.ends
            is_repeated = any(depth < len(d.source.copies) for depth in node.group.free_loops[source])
            if (
                is_repeated
                and holders(node, source) != holders(node, sink)
                and not can_store(band.group, d.source)
            ):
                return True
    return False


def _has_many_points(band: Band) -> bool:
    scope = band.group.region.scope
    count = build.mul(*(static_extent(scope, axis.low, axis.high) for axis in band.axes))
    return scope.witness.assume(build.apply(Op.GE, count, _MANY_POINTS), "there are points for many threads")


def with_rows_in_registers(band: Band, rows: Rows, options: Options, insist: bool) -> Rows | None:
    """Gives each lane the same few columns in every loop, where the loops allow that.

    A row too long for one block is split across blocks, provided that its loops need nothing from one
    another. With `insist`, None where a split is called for and they do.
    """
    scope = band.group.region.scope
    columns = columns_of(band, rows) if rows.lanes_are_contiguous else None
    default = 2 if options.tiny_tiles else _COLUMNS_A_LANE
    each = scope.witness.choose("rows.columns", default, (8, 4, 0)) if columns else 0
    if columns is None or not each:
        return None if band.column_sums else rows
    columns = replace(columns, each=each)
    length = static_extent(scope, columns.low, columns.high)
    body = [stmt for statement in band.group.statements for stmt in statement.body]
    is_narrow = all(expr.type.size <= 4 for expr in walk.expressions(body) if isinstance(expr, Load))
    for each in (
        (columns.each, 2 * columns.each) if is_narrow and not can_split(band, rows) else (columns.each,)
    ):
        fits = build.apply(Op.LE, length, each * options.block_threads)
        if scope.witness.assume(fits, f"a row fits in one block's registers, at {each} columns a lane"):
            return replace(rows, columns=replace(columns, each=each))
    if can_split(band, rows):
        return replace(rows, columns=replace(columns, is_split=True))
    count = build.mul(*(static_extent(scope, axis.low, axis.high) for axis in band.axes))
    enough = build.apply(Op.GE, count, 4 if options.tiny_tiles else _FEW_ROWS)
    if band.column_sums or (insist and not scope.witness.assume(enough, "there are many rows")):
        return None
    return rows


def can_split(band: Band, rows: Rows) -> bool:
    """Whether a row's loops are independent, so that any block can take any of its columns."""
    leaves = {statement: path_to(rows.team, statement)[-1] for statement in band.group.statements}
    return not any(isinstance(node, Serial | Sequential) for node in nodes(rows.team)) and all(
        leaves[d.ends[0]] is leaves[d.ends[1]] for d in band.point.dependences
    )


def columns_of(band: Band, rows: Rows) -> Columns | None:
    """None unless each lane can have the same columns in all loops of a row."""
    if any(isinstance(node, Sequential) for node in nodes(rows.team)):
        return None
    loops = [node.band for node in nodes(rows.team) if isinstance(node, Parallel)]
    body = [stmt for loop in loops for statement in loop.group.statements for stmt in statement.body]
    if sum(1 for _ in walk.expressions(body)) > _LARGEST_COLUMN or walk.has_loop(body):
        return None
    points = {axis.name for axis in band.axes}
    taken = []
    for loop in loops:
        (axis,) = loop.axes
        # The columns of a slanted strip would mostly lie outside any one row.
        slides = all(_varies(limit, points) for limit in (axis.low, axis.high))
        shifts = any(_varies(each.to_pw_aff(), points) for each in axis.coordinate.values())
        if slides or shifts or any(loop.point.free_loops.values()):
            return None
        taken.append(band.group.only(loop.group.domains).points([axis.coordinate]))
        for reference in (each for each in band.column_sums if each.statement in loop.group.domains):
            statement = reference.statement
            touched = reference.relation.intersect_domain(band.group.domains[statement])
            if not touched.apply_domain(as_map([axis.coordinate], statement)).is_bijective():
                return None
    in_loops = {statement for loop in loops for statement in loop.group.statements}
    if any(reference.statement not in in_loops for reference in band.column_sums):
        return None
    return Columns(*extremes(union(taken).remove_divs()), _COLUMNS_A_LANE)


def _varies(limit: isl.PwAff, names: set[str]) -> bool:
    values = (value for _, value in limit.get_pieces())
    return any(
        not names.isdisjoint(parameter_names(value.to_pw_aff().drop_unused_params())) for value in values
    )
