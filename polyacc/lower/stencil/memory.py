"""A field's loads and stores. A launch never writes an element that it reads, so its blocks share nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import islpy as isl

from polyacc.ir import Assign, Body, Expr, If, Load, Op, Var, build
from polyacc.lower.site import Site
from polyacc.lower.stencil.places import Membership, Place
from polyacc.model.context import between, constant, eliminate, symbol
from polyacc.schedule.group import Group
from polyacc.schedule.stencils import Field, TimeTiles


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
class Box:
    """Around the cells that some launch stores."""

    lows: Sequence[Expr]
    extents: Sequence[Expr]


class FieldMemory:
    def __init__(
        self, field: Field, tiles: TimeTiles, group: Group, site: Site, trip: Trip, box: Box
    ) -> None:
        self._field, self._trip, self._box = field, trip, box
        self._access = next(each for each in group.references if each.storage == field.array).accesses[0]
        life, stencil = tiles.lifetimes[field], tiles.stencil

        def test(cells: isl.Set) -> Membership:
            return Membership(cells.coalesce(), stencil, site)

        self._is_touched = test(life.touched)
        self._is_written = self._is_stored = test(life.written)
        is_partly_unset = life.is_carried and not life.written.is_subset(life.initial)
        self._is_initial = test(life.initial) if is_partly_unset else None
        #: The second copy of the touched cells, if a launch needs values from the launch before.
        self.copy = None
        if life.is_carried:
            self.copy = build.dense_array(site.names.fresh(field.array.name), field.array.type, box.extents)
        else:
            # No launch reads the cells that change, so only the last to write one need store it.
            time, start = stencil.time.name, symbol(trip.name)
            end = start.add(constant(tiles.steps - 1))
            now, later = (
                eliminate(life.writes.intersect(times), [time])
                for times in (between(time, start, end), symbol(time).gt_set(end))
            )
            self._is_stored = test(now.subtract(later))

    def load(self, cells: Sequence[tuple[Place, Var]]) -> Body:
        from_source = (If(self._is_needed(at), (Assign(to, self._element(at)),)) for at, to in cells)
        body: Body = tuple(from_source)
        if self.copy:
            from_copy = (If(self._is_touched.at(at), (Assign(to, self._copied(at)),)) for at, to in cells)
            body = (If(self._trip.is_returning, tuple(from_copy), body),)
        return (*(Assign(to, build.const(0, to.type)) for _, to in cells), *body)

    def store(self, cells: Sequence[tuple[Place, Var, Expr]]) -> Body:
        """Each cell comes with its value, and with whether the block owns it."""

        def stores(test: Membership, element: Callable[[Place], Load]) -> Body:
            return tuple(
                If(build.apply(Op.AND, is_owned, test.at(at)), (Assign(element(at), value),))
                for at, value, is_owned in cells
            )

        to_source = stores(self._is_stored, self._element)
        if self.copy:
            return (If(self._trip.is_returning, to_source, stores(self._is_touched, self._copied)),)
        return to_source

    def _is_needed(self, place: Place) -> Expr:
        """From the source's array. Before the first launch, a cell that is only written may have no value."""
        is_touched = self._is_touched.at(place)
        if self.copy is None:
            return build.apply(Op.AND, is_touched, build.negate(self._is_written.at(place)))
        if self._is_initial is None:
            return is_touched
        is_set = build.apply(Op.OR, self._is_initial.at(place), build.negate(self._trip.is_first))
        return build.apply(Op.AND, is_touched, is_set)

    def _element(self, place: Place) -> Load:
        along = dict(zip(self._field.parts, place.cell, strict=True))
        parts = [along[at] if n is None else build.const(n) for at, n in enumerate(self._field.plane)]
        return Load(self._field.array, self._access.subscripts(parts), self._access.position)

    def _copied(self, place: Place) -> Load:
        assert self.copy is not None
        return Load(self.copy, tuple(map(build.sub, place.cell, self._box.lows)))
