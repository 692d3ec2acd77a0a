"""Recognises independent rows, each walked by loops that carry a value from column to column."""

from __future__ import annotations

import itertools

from polyacc.ir import Op, build, walk
from polyacc.model.context import renew_budget
from polyacc.model.dependences import Kind, runs_before
from polyacc.model.ranges import static_extent
from polyacc.model.statements import Statement
from polyacc.options import Options
from polyacc.schedule.bands import Band
from polyacc.schedule.group import Group, as_map, crosses, loop_coordinate
from polyacc.schedule.strategies.wavefront import bytes_per_point
from polyacc.schedule.strides import SECTOR_BYTES, element_steps
from polyacc.schedule.tree import Recurrences, Threads, Walk

_SHAPES = ((32, 64), (32, 32), (32, 16), (64, 32), (128, 16))
_TINY_SHAPE = (4, 3)
#: A block has two tiles at a time, and several blocks should fit on a multiprocessor.
_TILE_BYTES = 28 * 1024
#: A tile is mostly empty if an extent is below the first, which matters once the work is beyond the second.
_THIN, _MUCH = 8, 1 << 14
#: So few threads cannot hide the time that a load takes, even where it is coalesced.
_FEW_ROWS, _LONG_ROW = 1 << 14, 512
_UNSTAGED = "off"


def find_recurrences(band: Band, threads: Threads, options: Options) -> Recurrences | None:
    if band.deferred or max(map(band.inner_depth, band.group.statements)) != 1:
        return None
    if any(walk.has_loop(statement.body) for statement in band.group.statements):
        return None
    point = band.point
    walks = _walks(point)
    loops = [point.only(each.statements) for each in walks if each.columns]
    if not _carries_a_value(point, walks) or not _keep_source_order(point, walks):
        return None
    if not _pays(band, threads, walks):
        return None
    widest = max(map(bytes_per_point, loops))
    fitting = (shape for shape in _SHAPES[:2] if (shape[0] + 2) * (shape[1] + 2) * widest <= _TILE_BYTES)
    default = _TINY_SHAPE if options.tiny_tiles else next(fitting, _SHAPES[2])
    named = {f"{rows}x{columns}": (rows, columns) for rows, columns in (default, *_SHAPES)}
    name = point.region.scope.witness.choose("recurrence.tile", next(iter(named)), (*named, _UNSTAGED))
    return None if name == _UNSTAGED else Recurrences(threads.axes, walks, *named[name])


def _walks(point: Group) -> tuple[Walk, ...]:
    """Runs of statements in one long loop, or in none."""
    long = {s.counters[at] for s in point.statements for at in point.free_loops[s] if not s.is_short(at)}

    def loop_of(statement: Statement) -> tuple[int, object] | None:
        return next((each for each in enumerate(statement.counters) if each[1] in long), None)

    walks = []
    for loop, run in itertools.groupby(point.statements, loop_of):
        statements = tuple(run)
        walks.append(Walk(statements, loop and loop_coordinate(statements, loop[0])))
    return tuple(walks)


def _carries_a_value(point: Group, walks: tuple[Walk, ...]) -> bool:
    return any(
        d.kind is Kind.FLOW and crosses(d, each.columns)
        for each in walks
        if each.columns
        for d in point.only(each.statements).dependences
    )


def _keep_source_order(point: Group, walks: tuple[Walk, ...]) -> bool:
    """Scalars stay in registers only if their copies' lives follow one another as they do in the source."""
    for first, second in itertools.combinations_with_replacement(walks, 2):
        renew_budget()
        for a, b in itertools.product(first.statements, second.statements):
            pairs = runs_before(b, a).intersect_domain(point.domains[b]).intersect_range(point.domains[a])
            if first is second and first.columns:
                pairs = pairs.intersect(as_map([first.columns], b).lex_gt_map(as_map([first.columns], a)))
            if (first is not second or first.columns) and not pairs.is_empty():
                return False
    return True


def _pays(band: Band, threads: Threads, walks: tuple[Walk, ...]) -> bool:
    scope = band.group.region.scope
    is_strided, lengths = False, []
    for each in walks:
        if each.columns:
            loop = band.group.only(each.statements)
            (columns,) = loop.axes([each.columns], "column")
            lengths.append(static_extent(scope, columns.low, columns.high))
            across = element_steps(loop, threads.axes[0], [*band.axes, columns])
            along = element_steps(loop, columns, band.axes)
            is_strided |= any(
                step >= SECTOR_BYTES > along.get(key, SECTOR_BYTES) > 0 for key, step in across.items()
            )
    extents = [static_extent(scope, axis.low, axis.high) for axis in threads.axes]
    rows, length = build.mul(*extents), build.maximum(*lengths)
    is_thin = build.all_of(
        [build.apply(Op.LT, build.minimum(extents[0], length), _THIN), build.apply(Op.GT, rows, _MUCH)]
    )
    if is_strided:
        return scope.witness.assume(build.negate(is_thin), "the rows of a recurrence fill their tiles")
    are_few = build.all_of([build.apply(Op.LE, rows, _FEW_ROWS), build.apply(Op.GE, length, _LONG_ROW)])
    return scope.witness.assume(are_few, "a recurrence has few long rows")
