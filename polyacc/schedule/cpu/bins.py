"""Updates of an array by many points, such as a histogram's: each task gets bins of its own."""

from __future__ import annotations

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
#: Of all the tasks of a launch together.
MOST_BINS = 1 << 25


def affords_bins(band: Band) -> bool:
    """Whether all its scatters and column sums can have bins, which are few beside the work."""
    group, witness = band.group, band.group.region.scope.witness
    references = binned(band)
    if not references or any(each.update is None or each.update.flipped for each in references):
        return not references
    counts = [_most_bins(group, reference) for reference in references]
    affordable = build.maximum(build.apply(Op.TRUNC_DIV, most_work(group), BIN_COST), _FEW_BINS)
    are_few = build.apply(Op.LE, build.add(*counts), build.minimum(affordable, MOST_BINS // 2))
    reason = f"a copy of `{source_name(references[0].storage.name)}` for each task is small beside the work"
    return witness.is_static(are_few) and witness.assume(are_few, reason)


def binned(band: Band) -> tuple[Reference, ...]:
    return (*band.atomics, *band.column_sums)


def _most_bins(group: Group, reference: Reference) -> Expr:
    """The copies of a private value count as further axes."""
    place = reference.accesses[0].place
    axes = list(zip(place.indices, place.array.shape, strict=True)) if isinstance(place, Load) else []
    extents = []
    for index, whole in (*((counter, counter) for counter in reference.copies), *axes):
        limits = subscript_limits(group, reference, index)
        extents.append(static_extent(group.region.scope, *limits) if limits else whole)
    return build.mul(*extents)


def subscript_limits(group: Group, reference: Reference, index: Expr) -> tuple[isl.PwAff, isl.PwAff] | None:
    """Its least and greatest value. None where the data decides."""
    statement = reference.statement
    renew_budget()
    subscript = None if walk.can_fault(index) else on_instances(statement, index)
    if subscript is None:
        return None
    return extremes(group.domains[statement].apply(isl.Map.from_pw_aff(subscript)).remove_divs())
