"""Which arrays must travel to the target's memory, and which back."""

from __future__ import annotations

import islpy as isl

from polyacc.compiled import Transfer
from polyacc.ir import Array, Block, Body, Expr, Function, build, walk
from polyacc.model.context import renew_budget
from polyacc.model.dataflow import certain_writes, unfed_reads, whole
from polyacc.model.region import Region
from polyacc.schedule.outline import Outline


def transfers(function: Function, body: Body, outline: Outline | None) -> tuple[Transfer, ...]:
    read, written = walk.read_by(body), walk.written_by(body)
    return tuple(
        Transfer(
            array.name,
            build.FALSE if array in function.outputs else _needs_contents(array, outline),
            array in written,
        )
        for array in function.arrays
        if array in read or array in written
    )


def _needs_contents(array: Array, outline: Outline | None) -> Expr:
    if outline is None:
        return build.TRUE
    first = next((s for s in outline.body if array in walk.read_by([s]) | walk.written_by([s])), None)
    if not isinstance(first, Block) or first.label not in outline.regions:
        return build.TRUE
    renew_budget()
    region = outline.regions[first.label].region
    exposed = _exposed(array, region)
    return (
        build.TRUE if exposed is None else region.scope.symbols.condition(region.scope.at_the_call(exposed))
    )


def _exposed(array: Array, region: Region) -> isl.Set | None:
    """The calls in which the region leaves an element unwritten, or reads one that it has not written."""
    references = [reference for reference in region.references if reference.storage == array]
    accesses = [access for reference in references for access in reference.accesses]
    if not references or any(len(a.element) != len(array.shape) or not a.is_affine for a in accesses):
        return None
    if (unwritten := whole(array, region.scope)) is None:
        return None
    for writes in (each for reference in references for each in certain_writes(reference)):
        unwritten = unwritten.subtract(writes.range())
    return unwritten.params().union(unfed_reads(region, array)).coalesce()
