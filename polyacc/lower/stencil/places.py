"""Where a thread's cell is, and cheap tests of whether it lies in a set."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import islpy as isl

from polyacc.ir import Assign, Body, Const, Expr, Names, Op, Select, Type, Var, build, walk
from polyacc.lower.site import Site
from polyacc.model.context import between, eliminate, extremes, renew_budget, tuple_of
from polyacc.schedule.stencils import Stencil

#: A block streams through fewer rows than this, so it can count them in 32 bits.
MOST_ROWS = 1 << 30


class Prologue:
    """Values that a thread works out once, before its loop."""

    def __init__(self, names: Names, tick: Var) -> None:
        self._names, self._tick = names, tick
        self._named: dict[Expr, Var] = {}

    def named(self, name: str, value: Expr) -> Expr:
        """What the loop changes is left as it is."""
        if isinstance(value, Const | Var) or self._tick in walk.variables(value):
            return value
        if value not in self._named:
            self._named[value] = self._names.variable(name, value.type)
        return self._named[value]

    @property
    def body(self) -> Body:
        return tuple(Assign(variable, value) for value, variable in self._named.items())


@dataclass(frozen=True)
class Row:
    """The row that is `lag` behind the block's `tick`-th, which counts from the row `base`."""

    prologue: Prologue
    base: Expr
    tick: Expr
    lag: int

    @property
    def index(self) -> Expr:
        return build.add(self.base, build.sub(self.tick, self.lag))

    def is_between(self, low: Expr, high: Expr) -> Expr:
        """One comparison for each row. It fails for rows before the base, which no result depends on."""
        start, stop = (
            self.prologue.named(
                "row", build.minimum(build.maximum(build.sub(limit, self.base), 0), MOST_ROWS)
            )
            for limit in (low, build.add(high, 1))
        )
        length = self.prologue.named("rows", build.maximum(build.sub(stop, start), 0))
        tick, start, length = (build.cast(value, Type.U32) for value in (self.tick, start, length))
        return build.apply(Op.LT, build.sub(build.sub(tick, start), self.lag), length)


@dataclass(frozen=True)
class Place:
    stencil: Stencil
    prologue: Prologue
    #: None unless the block streams.
    row: Row | None
    across: tuple[Expr, ...]
    time: Expr

    @property
    def cell(self) -> tuple[Expr, ...]:
        return (self.row.index, *self.across) if self.row else self.across

    @functools.cached_property
    def values(self) -> Mapping[Var, Expr]:
        """For the stencil's variables."""
        variables = (self.stencil.time.variable, *(axis.variable for axis in self.stencil.axes))
        return dict(zip(variables, (self.time, *self.cell), strict=True))


class Membership:
    """Tests a place against a set of times and cells.

    Most sets meet each column in one run of rows. All but the test of that run is then worked out before the
    block starts to stream, and takes few registers.
    """

    def __init__(self, members: isl.Set, stencil: Stencil, site: Site, known: isl.Set | None = None) -> None:
        renew_budget()
        context = site.context if known is None else site.context.intersect(known)
        self._run: tuple[Expr, Expr] | None = None
        if stencil.streams and not members.is_empty():
            row = stencil.axes[0].name
            low, high = extremes(members.unbind_params(tuple_of("", [row])))
            if between(row, low, high).is_subset(members):
                self._run = site.value(low), site.value(high)
                members = eliminate(members, [row]).coalesce()
        self._condition = without_branches(site.symbols.condition(members, context))

    def at(self, place: Place) -> Expr:
        holds = place.prologue.named("inside", build.substitute(self._condition, place.values))
        if self._run is None or place.row is None:
            return holds
        low, high = (build.substitute(limit, place.values) for limit in self._run)
        return build.apply(Op.AND, holds, place.row.is_between(low, high))


def without_branches(condition: Expr) -> Expr:
    """Evaluates all of a condition on indices, so that the parts which no loop changes can be hoisted."""

    def rule(expr: Expr) -> Expr:
        match expr:
            case Select(left, right, build.FALSE):
                return build.apply(Op.AND, left, right)
            case Select(left, build.TRUE, right):
                return build.apply(Op.OR, left, right)
        return expr

    return walk.rewrite(condition, rule)
