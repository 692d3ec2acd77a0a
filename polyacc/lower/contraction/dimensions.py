"""A contraction's rows, columns and terms, each numbered from 0 however many axes are folded into it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from polyacc.ir import INDEX, Assign, Body, Expr, Op, Type, Var, build
from polyacc.lower.site import Site
from polyacc.schedule.group import Axis


@dataclass(frozen=True)
class Span:
    variable: Var
    start: Expr
    extent: Expr


@dataclass(frozen=True)
class Dimension:
    #: The fastest first.
    spans: tuple[Span, ...]

    @staticmethod
    def of(axes: Iterable[Axis], site: Site) -> Dimension:
        return Dimension(tuple(Span(axis.variable, site.start(axis), site.extent(axis)) for axis in axes))

    @property
    def fastest(self) -> Span:
        return self.spans[0]

    @property
    def is_folded(self) -> bool:
        return len(self.spans) > 1

    @property
    def extent(self) -> Expr:
        return build.mul(*(span.extent for span in self.spans))

    def has(self, index: Expr) -> Expr:
        return build.apply(Op.LT, index, self.extent)

    def clamped(self, index: Expr, run: int = 1) -> Expr:
        return build.minimum(index, build.sub(self.extent, run))

    def at(self, index: Expr) -> dict[Var, Expr]:
        """The value of each axis. A guard keeps a folded dimension within 32 bits, which divide faster."""
        *inner, outermost = self.spans
        values, rest = {}, build.cast(index, Type.U32) if inner else index
        for span in inner:
            extent = build.maximum(build.cast(span.extent, Type.U32), 1)
            values[span.variable] = build.add(
                span.start, build.cast(build.apply(Op.TRUNC_MOD, rest, extent), INDEX)
            )
            rest = build.apply(Op.TRUNC_DIV, rest, extent)
        return values | {outermost.variable: build.add(outermost.start, build.cast(rest, INDEX))}

    def go_to(self, index: Expr) -> Body:
        return tuple(Assign(variable, value) for variable, value in self.at(index).items())

    def has_whole_runs(self, run: int) -> Expr:
        """Whether runs of neighbours, a power of two, divide the fastest axis."""
        return build.apply(Op.EQ, build.apply(Op.AND, self.fastest.extent, run - 1), 0)
