"""Updates of an array by many points, such as a histogram's: each task gets bins of its own."""

from __future__ import annotations

from dataclasses import dataclass

import islpy as isl

from polyacc.ir import Expr, Load, Op, build, source_name, walk
from polyacc.model.accesses import Reference
from polyacc.model.context import extremes, renew_budget
from polyacc.model.ranges import static_extent
from polyacc.schedule.bands import Band
from polyacc.schedule.cpu.costs import most_work
from polyacc.schedule.group import Group, on_instances

#: Clearing a bin and adding it to the others costs about this many operations.
BIN_COST = 16
#: So few bins cost little whatever the work.
_FEW_BINS = 1 << 14


@dataclass(frozen=True, eq=False)
class Bins:
    reference: Reference
    #: The least and greatest subscript on each axis of the array. None where the data decides.
    limits: tuple[tuple[isl.PwAff, isl.PwAff] | None, ...]


def bins_for(band: Band) -> tuple[Bins, ...] | None:
    """None if some update cannot have any, or if they would be many beside the work."""
    group, witness = band.group, band.group.region.scope.witness
    found, counts = [], []
    for reference in (*band.atomics, *band.column_sums):
        update = reference.update
        if update is None or update.flipped or not isinstance(target := update.target, Load):
            return None
        if reference.copies:
            return None
        limits = tuple(_limits(group, reference, index) for index in target.indices)
        extents = (
            static_extent(group.region.scope, *pair) if pair else whole
            for pair, whole in zip(limits, target.array.shape, strict=True)
        )
        found.append(Bins(reference, limits))
        counts.append(build.mul(*extents))
    if not found:
        return ()
    affordable = build.maximum(build.apply(Op.TRUNC_DIV, most_work(group), BIN_COST), _FEW_BINS)
    are_few = build.apply(Op.LE, build.add(*counts), affordable)
    reason = (
        f"a copy of `{source_name(found[0].reference.storage.name)}` for each task is small beside the work"
    )
    return tuple(found) if witness.is_static(are_few) and witness.assume(are_few, reason) else None


def _limits(group: Group, reference: Reference, index: Expr) -> tuple[isl.PwAff, isl.PwAff] | None:
    statement = reference.statement
    renew_budget()
    subscript = None if walk.can_fault(index) else on_instances(statement, index)
    if subscript is None:
        return None
    return extremes(group.domains[statement].apply(isl.Map.from_pw_aff(subscript)).remove_divs())
