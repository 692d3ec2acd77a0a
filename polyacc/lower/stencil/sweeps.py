"""A sweep's statement at one cell, with registers and shared memory in place of the fields."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from polyacc.ir import Assign, Body, Call, Expr, Load, Select, Var, build, walk
from polyacc.lower.loops import only_if, substituted
from polyacc.lower.site import Site
from polyacc.lower.stencil.places import Membership, Place
from polyacc.model.context import project
from polyacc.schedule.stencils import Field, Stencil, Sweep, Tap, in_phase, may_raise


class SweepCode:
    def __init__(self, stencil: Stencil, sweep: Sweep, site: Site) -> None:
        self._taps = {tap: site.names.variable("tap", tap.field.array.type) for tap in sweep.reads}
        self._own = {tap.field: tap for tap in sweep.reads if not any(tap.offset)}
        reached = sweep.instances.params()
        phase = in_phase(stencil.time.name, stencil.period, sweep.phase)
        self._has_instance = Membership(reached, stencil, site, phase)

        values: dict[Load, Expr] = {}
        unset = []
        for element, taps in sweep.taps.items():
            if not taps:  # in a branch that this phase never takes
                values[element] = unused = site.names.variable("unused", element.type)
                unset.append(Assign(unused, build.const(0, element.type)))
            for tap, there in taps.items():
                value: Expr = self._taps[tap]
                if element in values:
                    value = Select(site.symbols.condition(there, reached), value, values[element])
                values[element] = value
        body = walk.rewrite_expressions(
            walk.replace_expressions(sweep.statement.body, values), site.homes.place
        )
        counters = {
            counter: site.value(project(sweep.instances, [depth]).dim_min(0))
            for depth, counter in enumerate(sweep.statement.counters)
            if counter in walk.read_by(body)
        }
        self._body = (*unset, *substituted(body, counters))
        # Without a branch around it, a thread's stages and cells can overlap.
        is_cheap = not any(isinstance(expr, Load | Call) for expr in walk.expressions(self._body))
        self._runs_everywhere = sweep.is_wide and is_cheap and not may_raise(sweep.statement)

    def at(self, place: Place, read: Callable[[Tap], Expr], results: Mapping[Field, Var]) -> Body:
        """Each result gets the field's new value, which is the old one where the sweep has no instance."""
        has_instance = self._has_instance.at(place)
        taps = (Assign(variable, read(tap)) for tap, variable in self._taps.items())
        work = (*taps, *substituted(self._body, place.values))
        changes = [
            (to, self._taps[self._own[field]], read(self._own[field])) for field, to in results.items()
        ]
        if self._runs_everywhere:
            return (*work, *(Assign(to, build.select(has_instance, new, old)) for to, new, old in changes))
        return (
            *(Assign(to, old) for to, _, old in changes),
            *only_if(has_instance, (*work, *(Assign(to, new) for to, new, _ in changes))),
        )
