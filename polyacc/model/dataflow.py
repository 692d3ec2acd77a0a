"""Value-based flow: which reads are sure to see a value that the region itself wrote."""

from __future__ import annotations

import islpy as isl

from polyacc.ir import Array, walk
from polyacc.model.accesses import Mode, Reference, Storage
from polyacc.model.context import EVERYTHING, NOTHING, OUT, between, constant, eliminate, tuple_of
from polyacc.model.dependences import Kind, same_iteration
from polyacc.model.region import Region
from polyacc.model.scope import Scope


def certain_writes(reference: Reference) -> list[isl.Map]:
    is_write = reference.mode is Mode.WRITE
    return [
        a.relation(reference.statement) for a in reference.accesses if is_write and a.certain and a.is_affine
    ]


def in_range(reference: Reference, scope: Scope) -> isl.Map:
    """Its relation, in which a subscript that is checked, or not affine, stays within its axis."""
    relation, array = reference.relation, reference.storage
    is_plain = all(a.is_affine and not walk.can_fault(a.place) for a in reference.accesses)
    if is_plain or not isinstance(array, Array):
        return relation
    box = whole(array, scope) if relation.dim(OUT) == len(array.shape) else None
    return relation if box is None else relation.intersect_range(box)


def whole(array: Array, scope: Scope) -> isl.Set | None:
    names = [f"e{axis}" for axis in range(len(array.shape))]
    box = EVERYTHING
    for name, extent in zip(names, map(scope.form, array.shape), strict=True):
        if extent is None:
            return None
        box = box.intersect(between(name, constant(0), extent.value.sub(constant(1))))
    return eliminate(box.unbind_params(tuple_of("M", names)), names)


def unfed_reads(region: Region, storage: Storage, depth: int = 0) -> isl.Set:
    """The parameters for which some read may see a value from before the current iteration of the outer
    `depth` loops, which all its users share."""
    references = [reference for reference in region.references if reference.storage == storage]
    unfed = {
        reference: in_range(reference, region.scope)
        for reference in references
        if reference.mode is not Mode.WRITE
    }
    for flow in (d for d in region.dependences if d.source.storage == storage and d.kind is Kind.FLOW):
        earlier = flow.relation.intersect(same_iteration(*flow.ends, depth)).reverse()
        for writes in certain_writes(flow.source):
            unfed[flow.sink] = unfed[flow.sink].subtract(earlier.apply_range(writes))
    exposed = NOTHING
    for reads in unfed.values():
        exposed = exposed.union(reads.params())
    return exposed.coalesce()
