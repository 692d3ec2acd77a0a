"""Neighbouring rows, columns or terms of a contraction, and what the model knows of them."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import islpy as isl

from polyacc.ir import Assign, Body, Expr, For, Op, Stmt, build
from polyacc.lower.contraction.dimensions import Dimension
from polyacc.lower.contraction.frame import Frame
from polyacc.lower.launch import ONE
from polyacc.lower.site import Site
from polyacc.model.context import between, symbol, tuple_of
from polyacc.schedule.strategies.contraction.domain import without

ZERO = build.const(0)


class Stretch:
    """Those with the numbers from `first` up to `end`. Both are variables, and parameters for isl."""

    def __init__(self, site: Site, name: str) -> None:
        (self._first, self.first), (self._end, self.end) = (site.symbols.fresh(name) for _ in range(2))
        self.count = build.sub(self.end, self.first)
        self._names = site.names

    def set(self, first: Expr, size: Expr | int, limit: Expr) -> Body:
        return Assign(self.first, first), Assign(self.end, build.minimum(build.add(self.first, size), limit))

    def restrict(self, values: isl.Set, frame: Frame, side: int) -> isl.Set:
        """To this stretch of a side, unless that is folded."""
        axis, *others = frame.mapping.sides[side]
        first, end = (axis.low.add(symbol(name)) for name in (self._first, self._end))
        return values if others else values.intersect(between(axis.name, first, end.add_constant_val(-1)))

    def each(self, dimension: Dimension, code: Callable[[Expr], Body]) -> Stmt:
        """Independent loops over it, along the fastest axis. `code` gets the distance from `first`."""
        fastest, at = dimension.fastest, self._names.variable("at")

        def along(before: Expr, start: Expr, stop: Expr) -> Stmt:
            there = Assign(fastest.variable, build.add(fastest.start, at))
            body = (there, *code(build.sub(build.add(before, at), self.first)))
            return For(at, start, stop, ONE, body, independent=True)

        if not dimension.is_folded:
            return along(ZERO, self.first, self.end)
        line, length = self._names.variable("line"), fastest.extent
        before = build.mul(line, length)
        start, stop = build.sub(self.first, before), build.sub(self.end, before)
        body = (
            *Dimension(dimension.spans[1:]).go_to(line),
            along(before, build.maximum(start, 0), build.minimum(stop, length)),
        )
        lines = build.apply(Op.TRUNC_DIV, self.first, length), build.ceil_div(self.end, length)
        return For(line, *lines, ONE, body, keep_rolled=True)


def points(frame: Frame) -> isl.Set:
    """The values of the band's axes, as parameters, at which any statement runs."""
    axes = frame.band.axes
    every = frame.band.group.points([axis.coordinate for axis in axes])
    return every.bind(tuple_of("", [axis.name for axis in axes]))


def _somewhere(values: isl.Set, frame: Frame, rows: Stretch, columns: Stretch) -> isl.Set:
    values = columns.restrict(rows.restrict(values, frame, 0), frame, 1)
    return without(values, *itertools.chain(*frame.mapping.sides))


def has_points(frame: Frame, rows: Stretch, columns: Stretch) -> Expr:
    """False for a tile on the far side of a triangle."""
    return frame.site.condition(_somewhere(points(frame).remove_divs(), frame, rows, columns))


def terms_of(frame: Frame, rows: Stretch, columns: Stretch) -> tuple[Expr, Expr]:
    """The numbers of the first term that some of these results need, and of the one after the last."""
    terms = _somewhere(frame.instances, frame, rows, columns)
    exist = frame.site.condition(without(terms, *frame.mapping.summed))
    first, end = (ZERO, frame.summed.extent) if frame.summed.is_folded else frame.numbers(terms.remove_divs())
    return build.select(exist, build.maximum(first, 0), 0), build.select(
        exist, build.minimum(end, frame.summed.extent), 0
    )
