"""Which cells of each field a launch must load, and which it must hand on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import islpy as isl

from polyacc.model.accesses import Mode, Reference
from polyacc.model.context import CONTEXT, eliminate, renew_budget, tuple_of
from polyacc.schedule.group import Group
from polyacc.schedule.stencils import Field, Lifetime, Stencil


def lifetimes(stencil: Stencil, group: Group) -> Mapping[Field, Lifetime]:
    return {field: _lifetime(stencil, group, field) for field in stencil.fields}


def _lifetime(stencil: Stencil, group: Group, field: Field) -> Lifetime:
    """Its sets hold accesses as [time, statement, cell]."""
    cell = ", ".join(axis.name for axis in stencil.axes)
    reads = writes = certain = isl.Set(f"{{ [t, s, {cell}] : false }}", CONTEXT)
    for reference in (each for each in group.references if each.storage == field.array):
        renew_budget()
        for mode, is_certain, events in _events(stencil, group, field, reference):
            reads = reads if mode is Mode.WRITE else reads.union(events).coalesce()
            writes = writes if mode is Mode.READ else writes.union(events).coalesce()
            certain = certain.union(events).coalesce() if mode is not Mode.READ and is_certain else certain

    def after_a_write(condition: str) -> isl.Set:
        later = f"[t, s, {cell}] -> [u, r, {cell}] : (t < u or (t = u and s < r)) and {condition}"
        return certain.apply(isl.Map(f"{{ {later} }}", CONTEXT))

    def cells(events: isl.Set) -> isl.Set:
        return events.apply(isl.Map(f"{{ [t, s, {cell}] -> [{cell}] }}", CONTEXT)).coalesce()

    renew_budget()
    written = cells(writes)
    # A write that may not happen hands on the old value, as if it had read it.
    needs = reads.union(writes.subtract(certain))
    initial = cells(needs.subtract(after_a_write("true")))
    renew_budget()
    same_period = f"floor(t / {stencil.period}) = floor(u / {stencil.period})"
    is_carried = not cells(needs.subtract(after_a_write(same_period))).is_disjoint(written)
    names = [axis.name for axis in stencil.axes]
    return Lifetime(
        written.bind(tuple_of("", names)),
        initial.bind(tuple_of("", names)),
        eliminate(writes.bind(tuple_of("", [stencil.time.name, "s", *names])), ["s"]).coalesce(),
        is_carried,
    )


def _events(
    stencil: Stencil, group: Group, field: Field, reference: Reference
) -> Iterator[tuple[Mode, bool, isl.Set]]:
    statement = reference.statement
    element = ", ".join(f"e{at}" if value is None else str(value) for at, value in enumerate(field.plane))
    cell = ", ".join(f"e{at}" for at in field.parts)
    place = isl.Map(f"{{ M[{element}] -> [{statement.number}, {cell}] }}", CONTEXT)
    time = isl.Map.from_aff(stencil.time.coordinate[statement]).intersect_domain(group.domains[statement])
    if reference.mode is Mode.READ:
        relations = [(False, reference.relation)]
    else:
        relations = [(access.certain, access.relation(statement)) for access in reference.accesses]
    for is_certain, relation in relations:
        yield reference.mode, is_certain, time.flat_range_product(relation.apply_range(place)).range()
