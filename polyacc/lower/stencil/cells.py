"""What a thread does at one cell: a sweep's statement, and a field's loads and stores."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import islpy as isl

from polyacc.ir import Array, Assign, Body, Call, Expr, If, Load, Op, Select, Type, Var, build, walk
from polyacc.lower.loops import only_if, substituted
from polyacc.lower.site import Site
from polyacc.model.context import between, constant, eliminate, project, renew_budget, symbol
from polyacc.schedule.group import Group
from polyacc.schedule.stencils import Field, Stencil, Sweep, Tap, TimeTiles, in_phase


def zero(field: Field) -> Expr:
    return build.const(0, field.array.type)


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


class SweepCode:
    """A sweep, in terms of the stencil's time and cell, and of a variable for each tap."""

    def __init__(self, stencil: Stencil, sweep: Sweep, site: Site) -> None:
        self._stencil = stencil
        self._taps = {tap: site.names.variable("tap", tap.field.array.type) for tap in sweep.reads}
        self._own = {tap.field: self._taps[tap] for tap in sweep.reads if not any(tap.offset)}
        renew_budget()
        reached = sweep.instances.params()
        known = site.context.intersect(in_phase(stencil.time.name, stencil.period, sweep.phase))
        self._has_instance = without_branches(site.symbols.condition(reached, known))

        def chosen(place: Load, taps: Mapping[Tap, isl.Set]) -> Expr:
            if not taps:  # in a branch that this phase never takes
                return site.names.variable("unused", place.type)
            first, *others = taps
            value: Expr = self._taps[first]
            for tap in others:
                value = Select(site.symbols.condition(taps[tap], reached), self._taps[tap], value)
            return value

        places = {place: chosen(place, taps) for place, taps in sweep.taps.items()}
        unused = [Assign(v, build.const(0, v.type)) for p, v in places.items() if not sweep.taps[p]]  # type: ignore[arg-type]
        body = walk.replace_expressions(sweep.statement.body, places)
        counters = {
            counter: site.value(project(sweep.instances, [depth]).dim_min(0))
            for depth, counter in enumerate(sweep.statement.counters)
            if counter in walk.read_by(body)
        }
        self._body = (*unused, *substituted(walk.rewrite_expressions(body, site.homes.place), counters))
        # Without a branch, the stages and cells of a thread can overlap.
        self._runs_everywhere = sweep.is_wide and not any(
            isinstance(expr, Load | Call) for expr in walk.expressions(self._body)
        )

    def at(
        self, time: Expr, cell: Sequence[Expr], read: Callable[[Tap], Expr], results: Mapping[Field, Var]
    ) -> Body:
        stencil = self._stencil
        place = {stencil.time.variable: time, **cell_values(stencil, cell)}
        has_instance = build.substitute(self._has_instance, place)
        work = (*(Assign(v, read(tap)) for tap, v in self._taps.items()), *substituted(self._body, place))
        old = {field: read(Tap(field, (0,) * len(cell))) for field in results}
        new = {field: self._own[field] for field in results}
        if self._runs_everywhere:
            return (
                *work,
                *(Assign(v, build.select(has_instance, new[f], old[f])) for f, v in results.items()),
            )
        return (
            *(Assign(variable, old[field]) for field, variable in results.items()),
            *only_if(has_instance, (*work, *(Assign(v, new[field]) for field, v in results.items()))),
        )


def cell_values(stencil: Stencil, cell: Sequence[Expr]) -> dict[Var, Expr]:
    return dict(zip((axis.variable for axis in stencil.axes), cell, strict=True))


@dataclass(frozen=True)
class Trip:
    """What tells one launch from another."""

    #: Its first step, as an isl parameter and as a variable.
    name: str
    start: Var
    is_first: Var
    #: Whether it reads the second copies and writes the source's arrays, rather than the reverse.
    is_returning: Var


@dataclass(frozen=True)
class Memory:
    """A launch reads one copy of each carried field and writes the other, so its blocks share nothing."""

    tiles: TimeTiles
    group: Group
    site: Site
    trip: Trip
    #: They cover the cells from `corner` on.
    copies: Mapping[Field, Array]
    corner: tuple[Expr, ...]

    def load(self, field: Field, cell: Sequence[Expr], into: Var) -> Body:
        return substituted(self._loads[field], {**cell_values(self.tiles.stencil, cell), _value(field): into})

    def store(self, field: Field, cell: Sequence[Expr], value: Var) -> Body:
        return substituted(
            self._stores[field], {**cell_values(self.tiles.stencil, cell), _value(field): value}
        )

    @functools.cached_property
    def _loads(self) -> Mapping[Field, Body]:
        return {field: self._load(field) for field in self.tiles.lifetimes}

    @functools.cached_property
    def _stores(self) -> Mapping[Field, Body]:
        return {field: self._store(field) for field in self.tiles.lifetimes}

    def _load(self, field: Field) -> Body:
        life, into = self.tiles.lifetimes[field], _value(field)
        from_source = (Assign(into, self._element(field)),)
        changing: Body = ()
        if field in self.copies:
            unneeded = life.written.subtract(life.initial)
            is_set = build.TRUE
            if not unneeded.is_empty():
                is_set = build.any_of([build.negate(self.trip.is_first), self._holds(life.initial)])
            from_copy = (Assign(into, self._copy(field)),)
            changing = (If(self.trip.is_returning, from_copy, only_if(is_set, from_source)),)
        fixed = only_if(self._holds(life.initial), from_source)
        return Assign(into, zero(field)), If(self._holds(life.written), changing, fixed)

    def _store(self, field: Field) -> Body:
        life, value = self.tiles.lifetimes[field], _value(field)
        to_source = (Assign(self._element(field), value),)
        if field in self.copies:
            to_copy = (Assign(self._copy(field), value),)
            return only_if(self._holds(life.written), (If(self.trip.is_returning, to_source, to_copy),))
        # No launch reads these cells, so only the one that writes them last need store them.
        name, start = self.tiles.stencil.time.name, symbol(self.trip.name)
        end = start.add(constant(self.tiles.steps - 1))
        now, later = (
            eliminate(life.writes.intersect(times), [name])
            for times in (between(name, start, end), symbol(name).gt_set(end))
        )
        is_last = build.all_of([build.negate(self._holds(later)), self._holds(now)])
        return only_if(is_last, to_source)

    def _holds(self, cells: isl.Set) -> Expr:
        return without_branches(self.site.condition(cells))

    def _element(self, field: Field) -> Load:
        along = dict(zip(field.parts, self.tiles.stencil.axes, strict=True))
        parts = [along[at].variable if n is None else build.const(n) for at, n in enumerate(field.plane)]
        access = next(each for each in self.group.references if each.storage == field.array).accesses[0]
        return Load(field.array, access.subscripts(parts), access.position)

    def _copy(self, field: Field) -> Load:
        axes = zip(self.tiles.stencil.axes, self.corner, strict=True)
        return Load(self.copies[field], tuple(build.sub(axis.variable, low) for axis, low in axes))


def _value(field: Field) -> Var:
    """Stands for the register in a load or a store, until that is known."""
    return Var("#value", field.array.type)
