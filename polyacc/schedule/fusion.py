"""Splits a group as far as its dependences allow, then fuses the parts wherever no parallelism is lost."""

from __future__ import annotations

import functools
import graphlib
import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from polyacc.ir import Array, Const, Load, walk
from polyacc.ir.layout import constant_bytes
from polyacc.model.accesses import Reference, may_be_flattened
from polyacc.model.statements import Statement, common_depth
from polyacc.schedule.bands import Band
from polyacc.schedule.group import Group
from polyacc.schedule.strategies.contraction import find_contraction
from polyacc.schedule.strides import fastest_first, step_cost

#: A local array of a constant size beyond this is too large to copy for every iteration.
_FEW_ELEMENTS = 32

_SMALL_ARRAY_BYTES = 256

Part = frozenset[Statement]
#: Its second argument says whether loops may be reordered.
FindBand = Callable[[Group, bool], Band | None]
BandTest = Callable[[Band], bool]


@dataclass(frozen=True)
class Cluster:
    group: Group
    band: Band | None


def fuse(
    group: Group,
    find_band: FindBand,
    may_fuse: BandTest,
    most: int,
    holds_columns: BandTest = lambda band: False,
) -> list[Cluster]:
    """The clusters in an order that respects the dependences. Fusion stops at `most` statements."""
    edges = {d.ends for d in group.dependences}
    # A scalar whose copies would outgrow every array must stay in a register, so its users stay together.
    edges |= {d.ends[::-1] for d in group.dependences if not can_store(group, d.source)}
    reach = _reachability(group.statements, edges)
    part_of = {s: frozenset(t for t in reach[s] if s in reach[t]) for s in group.statements}

    @functools.cache
    def band_of(part: Part, reorder: bool = True) -> Band | None:
        return find_band(group.only(part), reorder)

    bands = {part: band_of(part) for part in part_of.values()}
    panels: set[Part] = set()

    def merge(merged: Part, band: Band) -> None:
        nonlocal reach
        bands[merged] = band
        part_of.update(dict.fromkeys(merged, merged))
        edges.update(itertools.permutations(merged, 2))
        reach = _reachability(group.statements, edges)

    # Column sums would draw their neighbours into a sweep along the rows, so panels get the first pick.
    summing = [s for s in group.statements if (band := bands[part_of[s]]) and band.column_sums]
    for a, b in itertools.product(summing, group.statements):
        if b in reach[a] - part_of[a] and matrices(a) & matrices(b):
            between = frozenset(s for s in reach[a] if b in reach[s])
            if len(between) <= most and (band := band_of(between)) and holds_columns(band):
                merge(between, band)
                panels.add(between)

    for a, b, related in _candidates(group):
        first, second = part_of[a], part_of[b]
        merged = first | second
        old_first, old_second = bands[first], bands[second]
        if first == second or len(merged) > most or old_first is None or old_second is None:
            continue
        beyond = {t for s in merged for t in reach[s]} - merged
        if any(not merged.isdisjoint(reach[t]) for t in beyond):
            continue
        band = band_of(merged, related)
        if band is None or not _is_worth_fusing(old_first, old_second, band) or not may_fuse(band):
            continue
        if not any(panel <= merged for panel in panels) or holds_columns(band):
            merge(merged, band)
    return [Cluster(group.only(part), bands[part]) for part in _in_order(part_of, edges)]


def can_store(group: Group, reference: Reference) -> bool:
    """Whether some array of the user's already has an element for each copy of a private value."""
    statement = reference.statement
    copies = {statement.counters[d] for d in group.free_loops[statement] if d < len(reference.copies)}
    shape = reference.storage.shape if isinstance(reference.storage, Array) else ()
    if copies and math.prod(extent.value for extent in shape if isinstance(extent, Const)) > _FEW_ELEMENTS:
        return False
    size = constant_bytes(reference.storage) if isinstance(reference.storage, Array) else None
    if reference.copies and size is not None and size <= _SMALL_ARRAY_BYTES:
        return False  # a small array is best kept in the thread
    rank = len(copies) + len(shape)
    if rank <= 1 or not copies:
        return True
    body = [stmt for each in group.statements for stmt in each.body]
    places = (
        *walk.expressions(body),
        *(place for stmt in walk.statements(body) for place in walk.targets(stmt)),
    )
    return any(
        copies <= walk.variables(*place.indices)
        and (len(place.indices) >= rank or any(may_be_flattened(i, statement.scope) for i in place.indices))
        for place in places
        if isinstance(place, Load) and place.array != reference.storage
    )


def _reachability(
    statements: Iterable[Statement], edges: Iterable[tuple[Statement, Statement]]
) -> dict[Statement, set[Statement]]:
    reach = {statement: {statement} for statement in statements}
    for source, sink in edges:
        reach[source].add(sink)
    for middle, onward in reach.items():
        for reached in reach.values():
            if middle in reached:
                reached |= onward
    return reach


def _candidates(group: Group) -> Iterator[tuple[Statement, Statement, bool]]:
    """Pairs worth fusing, the best first, and whether a dependence relates them."""
    by_gain = sorted(
        group.dependences, key=lambda d: (-len(d.source.copies), abs(d.ends[0].number - d.ends[1].number))
    )
    for source, sink in dict.fromkeys(d.ends for d in by_gain):
        yield source, sink, True
    for at, later in enumerate(group.statements):
        for earlier in reversed(group.statements[max(at - 3, 0) : at]):
            if common_depth([earlier, later]) or matrices(earlier) & matrices(later):
                yield earlier, later, False


def matrices(statement: Statement) -> set[Array]:
    """The arrays of which each instance reads an element of its own."""
    loads = (expr for expr in walk.expressions(statement.body) if isinstance(expr, Load))
    return {load.array for load in loads if len(walk.variables(*load.indices) & set(statement.counters)) > 1}


def _is_worth_fusing(first: Band, second: Band, fused: Band) -> bool:
    parts = sorted((first, second), key=lambda band: len(band.axes))
    if len(fused.atomics) > len(first.atomics) + len(second.atomics):
        return False
    if len(fused.column_sums) < len(first.column_sums) + len(second.column_sums):
        return False
    if any(map(find_contraction, parts)) and not find_contraction(fused):
        return False
    narrow, wide = parts
    if all(fused.inner_depth(s) <= part.inner_depth(s) for part in parts for s in part.group.statements):
        # The narrow part would run on one edge of the wide one: fine unless it has loops of its own.
        return len(narrow.axes) >= len(fused.axes) or not narrow.has_inner_loops
    # Row statistics and the pass that applies them: the row stays in cache, and lanes share the lost axis.
    if (
        len(fused.axes) != len(narrow.axes)
        or len(wide.axes) != len(narrow.axes) + 1
        or not narrow.has_inner_loops
    ):
        return False
    fastest = fastest_first(wide.group, wide.axes)[0]
    across_rows = min(step_cost(wide.group, axis, fused.axes) for axis in fused.axes)
    return step_cost(wide.group, fastest, wide.axes) < across_rows


def _in_order(part_of: dict[Statement, Part], edges: Iterable[tuple[Statement, Statement]]) -> Iterator[Part]:
    """As close to the source's order as the edges allow."""
    parts = {min(s.number for s in part): part for part in part_of.values()}
    keys = {statement: key for key, part in parts.items() for statement in part}
    sorter = graphlib.TopologicalSorter(dict.fromkeys(parts, ()))
    for source, sink in edges:
        if keys[source] != keys[sink]:
            sorter.add(keys[sink], keys[source])
    sorter.prepare()
    ready: list[int] = []
    while sorter.is_active():
        for key in sorter.get_ready():
            heapq.heappush(ready, key)
        key = heapq.heappop(ready)
        sorter.done(key)
        yield parts[key]
