"""Checks a thread's loops against a dependence, without trusting whatever ordered them."""

from __future__ import annotations

from collections.abc import Sequence

import islpy as isl

from polyacc.model.context import renew_budget
from polyacc.model.dependences import Dependence, Kind
from polyacc.model.statements import Statement
from polyacc.schedule.cpu.nest import Loop, Nest, commutes, place_of
from polyacc.schedule.group import level_pairs, never_goes_back

#: Dependences, each with those of its pairs of instances that are still to be put in order.
Pairs = Sequence[tuple[Dependence, isl.Map]]


def nest_respects(nest: Nest, dependence: Dependence, pairs: isl.Map, is_deferred: bool = False) -> bool:
    """Deferred updates go to partial results, which take them in any order."""
    renew_budget()
    if pairs.is_empty():
        return True
    any_order = is_deferred or commutes(dependence)
    source, sink = (place_of(nest, end) for end in dependence.ends)
    loop = nest[source]
    if source != sink or isinstance(loop, Statement):
        return any_order or source < sink
    level = pairs.intersect(level_pairs(dependence, loop.coordinate))
    is_carried = not pairs.is_subset(level)
    if (loop.is_parallel or loop.is_vector) and not _parallel_respects(loop, dependence, is_carried):
        return False
    if is_carried and not (any_order or never_goes_back(loop.coordinate, dependence, pairs)):
        return False
    if is_carried and loop.lanes > 1 and not (any_order if loop.is_parallel else len(loop.body) == 1):
        return False
    # Lanes go through the inner loops together, so those must order what crosses the lanes too.
    return nest_respects(loop.body, dependence, pairs if loop.lanes > 1 else level, is_deferred)


def _parallel_respects(loop: Loop, dependence: Dependence, is_carried: bool) -> bool:
    ends = {dependence.source, dependence.sink}
    if dependence.kind is Kind.REDUCTION:
        return not is_carried or ends <= loop.sums
    return not is_carried and ends.isdisjoint(loop.sums)
