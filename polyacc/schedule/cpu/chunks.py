"""A parallel band on the CPU: threads share out boxes of its points."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from polyacc.ir import Expr, Load, Op, Var, build, walk
from polyacc.model.statements import Statement
from polyacc.options import Options
from polyacc.schedule.bands import Band
from polyacc.schedule.cpu import costs
from polyacc.schedule.cpu.bins import affords_bins
from polyacc.schedule.cpu.nest import Loop, Nest, innermost, loops_around
from polyacc.schedule.cpu.ordering import is_long, order_loops
from polyacc.schedule.group import Axis, Group, coefficients, crosses
from polyacc.schedule.strides import fastest_first
from polyacc.schedule.tree import Chunks, Parallel

_MOST_CUT_AXES = 3
#: What a task should have of the innermost loop, and of the loop that reuses a strip.
_LONG_RUN, _ROWS_AROUND_STRIP = 1024, 64
_NARROWEST_STRIP = 32


def map_to_chunks(band: Band, options: Options) -> Parallel | None:
    """None where private bins would cost more than the threads gain."""
    band = _without_needless_bins(band)
    leading = _leading_axes(band)
    long = [axis for axis in leading if is_long(axis)]
    band = replace(band, axes=tuple(long[:_MOST_CUT_AXES] or leading[:1]))
    if not affords_bins(band):
        return None
    nest = order_loops(band.group, leading, options)
    statement = band.group.deepest[0]
    loops = dict(zip(leading, loops_around(nest, statement), strict=False))
    widths = [_width(loops[axis], nest, statement) for axis in band.axes]
    strip = _strip(band, [loops[axis] for axis in band.axes], options) if len(band.axes) > 1 else None
    if strip is not None:
        widths[-2] = max(widths[-2], _ROWS_AROUND_STRIP)
    if options.tiny_tiles:
        widths, strip = [loops[axis].lanes for axis in band.axes], strip and build.const(2)
    return Parallel(band, Chunks(nest, tuple(widths), strip))


def _leading_axes(band: Band) -> list[Axis]:
    """The slowest first. Statements on the edge of an inner axis are left beside its loop, not put in it."""
    axes = fastest_first(band.group, band.axes)[::-1]
    while len(axes) > 1 and not all(any(coefficients(axes[-1].coordinate, s)) for s in band.group.statements):
        axes.pop()
    return axes


def _without_needless_bins(band: Band) -> Band:
    """A histogram for each row needs none, if threads share out the rows alone."""
    scattered = [d for d in band.group.dependences if d.source in band.atomics]
    apart = tuple(axis for axis in band.axes if not any(crosses(d, axis.coordinate) for d in scattered))
    return replace(band, axes=apart, atomics=()) if any(is_long(axis) for axis in apart) else band


def _width(loop: Loop, nest: Nest, statement: Statement) -> int:
    is_innermost = loop is innermost(nest, statement) and not walk.has_loop(statement.body)
    return _LONG_RUN if is_innermost and loop.lanes == 1 else loop.lanes


def _strip(band: Band, loops: Sequence[Loop], options: Options) -> Expr | None:
    """How much of the last axis to take at a time, so that the axis before it finds that in a cache."""
    statement, (outer, inner) = band.group.deepest[0], loops[-2:]
    if statement not in outer.steps or statement not in inner.steps:
        return None
    across, along = outer.steps[statement], inner.steps[statement]
    witness, processor = band.group.region.scope.witness, options.processor
    if deeper := {c for loop in loops_around(inner.body, statement) for c in loop.steps.get(statement, ())}:
        reused = (
            each
            for each in costs.elements(statement)
            if costs.moves(each, along) and not costs.moves(each, across)
        )
        sizes = [
            _swept_bytes(band.group, statement, each, deeper) for each in reused if costs.moves(each, deeper)
        ]
        strips = build.apply(Op.TRUNC_DIV, processor.l2_bytes // 2 // _NARROWEST_STRIP, build.add(*sizes))
        return build.mul(build.maximum(strips, 1), _NARROWEST_STRIP) if sizes else None
    if costs.transposes(statement, along, across):
        lines = processor.l1_bytes // processor.line_bytes
        return build.const(witness.choose("strip", lines // 2, (32, 64, 1024)))
    return None


def _swept_bytes(group: Group, statement: Statement, element: Load, counters: Collection[Var]) -> Expr:
    """What an access touches while the loops with these counters run."""
    swept = walk.variables(element).intersection(counters)
    depths = (depth for depth, counter in enumerate(statement.counters) if counter in swept)
    return build.mul(*(costs.most_trips(group, statement, depth) for depth in depths), element.type.size)
