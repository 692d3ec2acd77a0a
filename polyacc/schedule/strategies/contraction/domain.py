"""Which terms a contraction has: a box, less what a mask on the rows and one on the columns leave out.

The sets here are of parameters: the band's axes, and the core's summed counters.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import islpy as isl

from polyacc.ir import Var, walk
from polyacc.model.context import eliminate, extremes, project, renew_budget, tuple_of
from polyacc.model.statements import Statement
from polyacc.schedule.bands import Band
from polyacc.schedule.group import Axis, loop_coordinate


def instances(band: Band, core: Statement, summed: Sequence[Axis]) -> isl.Set:
    in_order = sorted(summed, key=lambda axis: core.counters.index(axis.variable))
    terms = project(band.point.domains[core], [core.counters.index(axis.variable) for axis in in_order])
    return terms.bind(tuple_of("", [axis.name for axis in in_order]))


def without(values: isl.Set, *axes: Axis) -> isl.Set:
    return eliminate(values, [axis.name for axis in axes])


class Domain:
    def __init__(self, band: Band, core: Statement, summed: Sequence[Var]) -> None:
        renew_budget()
        self.summed = tuple(_summed_axis(band, core, counter, len(summed) > 1) for counter in summed)
        self._axes = band.axes
        self._instances = instances(band, core, self.summed)
        self._box = functools.reduce(isl.Set.intersect, (axis.span for axis in (*band.axes, *self.summed)))

    @functools.cached_property
    def allows_folding(self) -> bool:
        """A tile of folded axes has no bounds by which to skip the far side of a triangle."""
        if len(self.summed) > 1:
            return True
        axes = (*self._axes, *self.summed)
        ranges = (without(self._instances, *(other for other in axes if other is not axis)) for axis in axes)
        return bool(functools.reduce(isl.Set.intersect, ranges).is_subset(self._instances))

    def masks(self, rows: Sequence[Axis], columns: Sequence[Axis]) -> tuple[isl.Set | None, ...] | None:
        """Where the core reads each side's operands: None for a whole box. None if masks cannot tell."""
        renew_budget()
        read = [without(self._instances, *other) for other in (columns, rows)]
        multiplied = read[0].intersect(read[1]).intersect(without(self._instances, *self.summed))
        if not multiplied.is_subset(self._instances):
            return None
        around = self._box.intersect(without(self._instances, *rows, *columns, *self.summed))
        # Any context that holds of the box will do, and a convex one keeps isl quick.
        hull = around.remove_divs().simple_hull().to_set()
        return tuple(None if around.is_subset(each) else each.gist(hull).coalesce() for each in read)


def _summed_axis(band: Band, core: Statement, counter: Var, is_folded: bool) -> Axis:
    """Folded loops keep their own bounds: the extremes under a padding test have too many cases."""
    depth, scope = core.counters.index(counter), core.scope
    loop = core.loops[depth]
    start, stop = scope.form(loop.start), scope.form(loop.stop)
    if is_folded and start and stop and walk.variables(loop.start, loop.stop).isdisjoint(core.counters):
        low, high = start.value, stop.value.add_constant_val(-1)
    else:
        low, high = extremes(project(band.group.domains[core], [depth]).remove_divs())
    return Axis(loop_coordinate([core], depth), counter, scope.symbols.name(counter), low, high)
