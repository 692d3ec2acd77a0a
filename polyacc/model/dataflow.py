"""Value-based flow: which reads are sure to see a value that the region itself wrote."""

from __future__ import annotations

import islpy as isl

from polyacc.model.accesses import Mode, Reference, Storage
from polyacc.model.context import NOTHING
from polyacc.model.dependences import Kind, same_iteration
from polyacc.model.region import Region


def certain_writes(reference: Reference) -> list[isl.Map]:
    is_write = reference.mode is Mode.WRITE
    return [
        a.relation(reference.statement) for a in reference.accesses if is_write and a.certain and a.is_affine
    ]


def unfed_reads(region: Region, storage: Storage, depth: int = 0) -> isl.Set:
    """The parameters for which some read may see a value from before the current iteration of the outer
    `depth` loops, which all its users share."""
    references = [reference for reference in region.references if reference.storage == storage]
    unfed = {reference: reference.relation for reference in references if reference.mode is not Mode.WRITE}
    for flow in (d for d in region.dependences if d.source.storage == storage and d.kind is Kind.FLOW):
        earlier = flow.relation.intersect(same_iteration(*flow.ends, depth)).reverse()
        for writes in certain_writes(flow.source):
            unfed[flow.sink] = unfed[flow.sink].subtract(earlier.apply_range(writes))
    exposed = NOTHING
    for reads in unfed.values():
        exposed = exposed.union(reads.params())
    return exposed.coalesce()
