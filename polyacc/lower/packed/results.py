"""What becomes of a row of finished sums."""

from __future__ import annotations

from dataclasses import replace

from polyacc.ir import Assign, Body, Expr, For, If, Load, Op, Stmt, Type, Update, build, walk
from polyacc.lower.contraction.frame import Frame
from polyacc.lower.contraction.results import at_a_point, finished, is_finite, point_code
from polyacc.lower.packed.stretches import Stretch, points
from polyacc.model.context import extremes, tuple_of
from polyacc.schedule.strategies.contraction.domain import without


def finished_row(frame: Frame, row: Expr, columns: Stretch, first_sum: Load) -> Body:
    """A row whose points all have terms and finite sums takes a loop without tests, which is vectorised."""
    mapping, site = frame.mapping, at_a_point(frame)
    wanted, skipped = Stretch(site, "column"), frame.names.variable("skipped")
    total, is_ordinary = mapping.sum, frame.names.variable("ordinary", Type.BOOL)
    has_terms = without(frame.instances, *mapping.summed)

    def sum_at(offset: Expr) -> Expr:
        return replace(first_sum, indices=(first_sum.indices[0], build.add(skipped, offset)))

    def result_at(offset: Expr) -> Expr:
        return build.substitute(total.result, {total.variable: sum_at(offset)})

    def look(offset: Expr) -> Body:
        tests = [site.condition(has_terms)]
        if mapping.redoes_non_finite:
            tests.append(is_finite(frame.placed(result_at(offset))))
        return (Update(is_ordinary, Op.AND, build.all_of(tests)),)

    def plainly(offset: Expr) -> Body:
        commit = replace(mapping.update, value=result_at(offset))
        return point_code(frame, site.knowing(has_terms), (commit,))

    dimension = frame.sides[1]
    plain = wanted.each(dimension, plainly)
    careful = wanted.each(dimension, lambda offset: finished(frame, sum_at(offset)))
    first, end = _columns_of_the_row(frame, columns)
    return (
        *frame.sides[0].go_to(row),
        Assign(wanted.first, first),
        Assign(wanted.end, end),
        Assign(skipped, build.sub(wanted.first, columns.first)),
        Assign(is_ordinary, build.TRUE),
        wanted.each(dimension, look),
        # The points take turns with a private array.
        If(is_ordinary, (_in_order(plain) if site.homes.private else plain,), (_in_order(careful),)),
    )


def _columns_of_the_row(frame: Frame, columns: Stretch) -> tuple[Expr, Expr]:
    """Those of a tile, less what lies beyond the edge of a triangle."""
    axis, *others = frame.mapping.sides[1]
    if others:
        return columns.first, columns.end
    site, used = frame.site.within(frame.mapping.sides[0]), points(frame).remove_divs()
    low, high = extremes(used.unbind_params(tuple_of("", [axis.name])))
    first, last = (site.value(limit.sub(axis.low)) for limit in (low, high))
    end = build.select(site.condition(without(used, axis)), build.add(last, 1), 0)
    return build.maximum(columns.first, first), build.minimum(columns.end, end)


def _in_order(stmt: Stmt) -> Stmt:
    stmt = walk.map_bodies(stmt, lambda body: map(_in_order, body))
    return replace(stmt, independent=False, keep_rolled=True) if isinstance(stmt, For) else stmt
