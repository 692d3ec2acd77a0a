"""Checks overlapped tiles against the model: a halo must cover all that its tile recomputes from.

A block knows nothing beyond its halo, so each stage spoils a wider rim than the stages that it depends on.
The cells that the block owns must lie inside the last rim.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

import islpy as isl

from polyacc.model.accesses import Mode
from polyacc.model.context import CONTEXT, DIM, PARAM, eliminate, renew_budget, tuple_of
from polyacc.model.dependences import Kind
from polyacc.schedule.group import Group
from polyacc.schedule.stencils import Margins, Stencil, Sweep, TimeTiles, widest


def halo_suffices(group: Group, tiles: TimeTiles) -> bool:
    stencil = tiles.stencil
    cells = {sweep: _cells(stencil, sweep) for sweep in stencil.sweeps}

    @functools.cache
    def distances(source: Sweep, sink: Sweep) -> list[Margins]:
        ends = (source.statement, sink.statement)
        flows = (d.relation for d in group.dependences if d.ends == ends and d.kind is not Kind.FALSE)
        pairs = (flow.apply_domain(cells[source]).apply_range(cells[sink]).reverse() for flow in flows)
        return [margins for each in pairs for margins in _margins(each)]

    first_reads = {sweep: list(_reads(group, stencil, sweep, cells[sweep])) for sweep in stencil.sweeps}
    spoilt: list[tuple[Sweep, Margins]] = []
    nothing: Margins = ((0, 0),) * len(stencil.axes)
    for sweep in (stage.sweep for stage in tiles.chain.stages):
        inherited = (_plus(rim, distance) for source, rim in spoilt for distance in distances(source, sweep))
        spoilt.append((sweep, widest(nothing, *first_reads[sweep], *inherited)))
    once = widest(*(rim for _, rim in spoilt))
    needed = tuple((low * tiles.repeats, high * tiles.repeats) for low, high in once)
    return widest(needed, tiles.halo) == tiles.halo


def _cells(stencil: Stencil, sweep: Sweep) -> isl.Map:
    """From each instance to its cell."""
    names = [axis.name for axis in stencil.axes]
    instances = eliminate(sweep.instances, [stencil.time.name])
    return instances.unbind_params_insert_domain(tuple_of("", names)).reverse()


def _reads(group: Group, stencil: Stencil, sweep: Sweep, cells: isl.Map) -> Iterator[Margins]:
    """No dependence tells of the values that a launch loads."""
    fields = {field.array: field for field in stencil.fields}
    for reference in group.references:
        field = next((field for array, field in fields.items() if array == reference.storage), None)
        if field and reference.statement is sweep.statement and reference.mode is not Mode.WRITE:
            element = ", ".join(f"e{at}" for at in range(len(field.plane)))
            onto_grid = isl.Map(
                f"{{ M[{element}] -> [{', '.join(f'e{at}' for at in field.parts)}] }}", CONTEXT
            )
            yield from _margins(reference.relation.apply_range(onto_grid).apply_domain(cells))


def _margins(pairs: isl.Map) -> Iterator[Margins]:
    """How far below and above a cell those lie that it is paired with, if there are any."""
    renew_budget()
    offsets = pairs.deltas()
    offsets = offsets.project_out(PARAM, 0, offsets.dim(PARAM))
    if not offsets.is_empty():
        axes = range(offsets.dim(DIM))
        yield tuple(
            (-offsets.dim_min_val(at).to_python(), offsets.dim_max_val(at).to_python()) for at in axes
        )


def _plus(first: Margins, second: Margins) -> Margins:
    return tuple((a + c, b + d) for (a, b), (c, d) in zip(first, second, strict=True))
