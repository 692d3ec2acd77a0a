"""A parallel band on the CPU: threads share out boxes of its points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from polyacc.ir import Expr, Op, build, walk
from polyacc.model.statements import Statement
from polyacc.options import Options
from polyacc.schedule.bands import Band
from polyacc.schedule.cpu import costs
from polyacc.schedule.cpu.bins import affords_bins
from polyacc.schedule.cpu.nest import Loop, Nest, innermost, loops_around
from polyacc.schedule.cpu.ordering import is_long, order_loops
from polyacc.schedule.group import Axis, coefficients, crosses
from polyacc.schedule.strides import fastest_first
from polyacc.schedule.tree import Chunks, Parallel

_MOST_CUT_AXES = 3
#: A stretch of the innermost loop should be this long, and one around a strip this long.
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
    deeper = {
        counter for loop in loops_around(inner.body, statement) for counter in loop.steps.get(statement, ())
    }
    witness, processor = band.group.region.scope.witness, options.processor
    moving = [element for element in costs.elements(statement) if costs.moves(element, along)]
    if not deeper:
        if not costs.transposes(statement, along, across):
            return None
        return build.const(
            witness.choose("strip", processor.l1_bytes // processor.line_bytes // 2, (32, 64, 1024))
        )
    sizes = []
    for element in moving:
        swept = [
            at for at, c in enumerate(statement.counters) if c in deeper and costs.moves(element, {c: 1})
        ]
        if swept and not costs.moves(element, across):
            trips = (costs.most_trips(band.group, statement, depth) for depth in swept)
            sizes.append(build.mul(*trips, element.type.size))
    if not sizes:
        return None
    strips = build.apply(Op.TRUNC_DIV, processor.l2_bytes // 2 // _NARROWEST_STRIP, build.add(*sizes))
    return build.mul(build.maximum(strips, 1), _NARROWEST_STRIP)
