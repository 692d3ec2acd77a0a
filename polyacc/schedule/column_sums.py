"""Bands that sweep a matrix row by row even though some statement sums its columns.

`y[j] += A[i, j] * x[i]` is parallel in j. Taking i as the parallel axis instead, with a partial `y` for
each team of lanes, reads A along its rows, so that it fuses with all else that does.
"""

from __future__ import annotations

from polyacc.ir import Load, Op, build, walk
from polyacc.model.accesses import Reference
from polyacc.model.context import extremes, project, renew_budget
from polyacc.model.ranges import static_extent
from polyacc.model.statements import Statement
from polyacc.schedule.bands import Band, free_updates, has_one_target
from polyacc.schedule.group import Coordinate, Group, as_map, crosses, loop_coordinate
from polyacc.schedule.strides import SECTOR_BYTES, byte_step

#: With fewer rows and more columns than these, a thread for each column does better.
_FEW_ROWS = 32
_MANY_COLUMNS = 1 << 15


def sweeping_band(group: Group) -> Band | None:
    renew_budget()
    free = free_updates(group)
    columns = {statement: _column_loop(group, statement) for statement in group.statements}
    sums = [
        each
        for each in group.references
        if each in free and _sums_columns(group, each, columns[each.statement])
    ]
    if not sums or not group.region.scope.witness.choose("column_sums", 1, (0,)):
        return None
    count = len(group.free_loops[sums[0].statement]) - 1
    rows = {
        statement: [depth for depth in depths if len(depths) == count or depth != columns[statement]]
        for statement, depths in group.free_loops.items()
    }
    if any(len(depths) != count for depths in rows.values()):
        return None
    coordinates: list[Coordinate] = [
        {statement: loop_coordinate([statement], depths[at])[statement] for statement, depths in rows.items()}
        for at in range(count)
    ]
    totals = [each for each in group.references if each in free and has_one_target(group, each)]
    deferred = {*totals, *sums}
    for d in group.without(deferred).dependences:
        if d.source in deferred or d.sink in deferred or any(crosses(d, each) for each in coordinates):
            return None
    band = Band(group, group.axes(coordinates, "row"), tuple(totals), (), tuple(sums))
    return None if _is_wide_and_flat(band, sums[0].statement, columns[sums[0].statement]) else band


def _column_loop(group: Group, statement: Statement) -> int | None:
    """The loop that walks along the rows of a matrix which the statement reads whole."""
    depths = group.free_loops[statement]
    counters = {statement.counters[depth] for depth in depths}
    for load in (expr for expr in walk.expressions(statement.body) if isinstance(expr, Load)):
        if len(depths) > 1 and counters <= walk.variables(*load.indices):
            steps = {depth: byte_step(statement, load, {statement.counters[depth]: 1}) for depth in depths}
            near = [depth for depth, step in steps.items() if step < SECTOR_BYTES]
            if len(near) == 1:
                return near[0]
    return None


def _sums_columns(group: Group, reference: Reference, column: int | None) -> bool:
    statement = reference.statement
    if (
        column is None
        or statement.is_short(column)
        or group.depth(statement) < 2
        or walk.has_loop(statement.body)
    ):
        return False
    indices = walk.operands(reference.accesses[0].place)
    if not all(map(statement.scope.knows, indices)) or not all(each.is_affine for each in reference.accesses):
        return False
    touched = reference.relation.intersect_domain(group.domains[statement])
    by_column = touched.apply_domain(as_map([loop_coordinate([statement], column)], statement))
    return by_column.is_single_valued() and by_column.is_injective()


def _is_wide_and_flat(band: Band, statement: Statement, column: int | None) -> bool:
    scope = band.group.region.scope
    rows = [static_extent(scope, axis.low, axis.high) for axis in band.axes]
    columns = static_extent(scope, *extremes(project(band.group.domains[statement], [column or 0])))
    is_flat = build.all_of(
        [build.apply(Op.LT, build.mul(*rows), _FEW_ROWS), build.apply(Op.GT, columns, _MANY_COLUMNS)]
    )
    return not scope.witness.assume(build.negate(is_flat), "the matrix is not a few very long rows")
