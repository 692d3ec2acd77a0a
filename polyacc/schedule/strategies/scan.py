"""Prefix sums and first-order recurrences, where other loops supply too few threads.

The statements of one loop pass a single value from each iteration to the next, in one place (`s`) or in
a place that moves (`y[i - 1]`, `y[i]`), and nothing else. The other loops around them are independent rows.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import islpy as isl

from polyacc.ir import Body, Load, Op, Place, build, walk
from polyacc.model.accesses import Access, Mode
from polyacc.model.context import IN, renew_budget
from polyacc.model.dependences import Kind
from polyacc.model.ranges import static_extent, within
from polyacc.model.statements import Statement
from polyacc.options import Options
from polyacc.schedule.bands import Band
from polyacc.schedule.fusion import Cluster, fuse
from polyacc.schedule.group import Axis, Group, crosses, loop_coordinate
from polyacc.schedule.planner import Planner
from polyacc.schedule.strides import step_cost
from polyacc.schedule.transitions import find_transition
from polyacc.schedule.tree import Node, Parallel, Scan, Steps

#: One thread runs a shorter loop about as fast as a kernel starts.
_SHORTEST, _TINY_SHORTEST = 1024, 4
#: More rows do better with a thread each: those that lie along memory, and those that lie across it.
_MOST_ROWS, _MOST_STRIDED_ROWS, _TINY_MOST_ROWS = 2048, 32, 6
_ITERATIONS_A_THREAD = (4, 1, 2, 8)


def plan_scans(cluster: Cluster, planner: Planner, options: Options) -> Node | None:
    """Takes the recurrences out of a cluster, and plans what is around them anew."""
    group = cluster.group
    if cluster.band and not cluster.band.has_inner_loops:
        return None
    cycles = [part.group for part in fuse(group, lambda *_: None, lambda _: False, most=1)]
    scans = [_scan(cycle, options) for cycle in cycles]
    if not any(scans):
        return None
    steps: list[Node] = []
    for scan, run in itertools.groupby(zip(scans, cycles, strict=True), lambda pair: pair[0]):
        steps.append(scan or planner.plan(group.only({s for _, cycle in run for s in cycle.statements})))
    return steps[0] if len(steps) == 1 else Steps(group, tuple(steps))


def iteration(group: Group) -> Body:
    """Of statements that run for the same values of the same counters."""
    return tuple(stmt for statement in group.statements for stmt in statement.body)


def _scan(group: Group, options: Options) -> Parallel | None:
    lead, body = group.statements[0], iteration(group)
    if any(each.counters != lead.counters for each in group.statements) or walk.has_loop(body):
        return None
    for storage in dict.fromkeys(d.source.storage for d in group.dependences if d.kind is Kind.FLOW):
        uses = [(r.statement, a) for r in group.references if r.storage == storage for a in r.accesses]
        ends = _ends([access for _, access in uses], body)
        if ends is None or (transition := find_transition(body, *ends)) is None:
            continue
        if (options.exact and transition.type.is_float) or (axes := _axes(group, ends[0])) is None:
            continue
        if _passes_on(group, axes, uses, *ends) and _pays(group, axes, options):
            choose = group.region.scope.witness.choose
            each = choose(
                "scan.each", 2 if options.tiny_tiles else _ITERATIONS_A_THREAD[0], _ITERATIONS_A_THREAD
            )
            return Parallel(Band(group, axes, (), ()), Scan(*ends, transition, each))
    return None


def _ends(accesses: Sequence[Access], body: Body) -> tuple[Place, Place] | None:
    """Where an iteration finds the value and where it leaves it, if the storage has no other use."""
    written = {access.place for access in accesses if access.mode is not Mode.READ}
    others = {access.place for access in accesses} - written
    indices = [index for access in accesses for index in walk.operands(access.place)]
    is_steady = walk.written_by(body).isdisjoint(walk.variables(*indices)) and not walk.can_fault(*indices)
    if len(written) != 1 or len(others) > 1 or not is_steady or not all(a.is_affine for a in accesses):
        return None
    return next(iter(others or written)), next(iter(written))


def _axes(group: Group, read: Place) -> tuple[Axis, ...] | None:
    """The loop that carries the value, and nothing else, and then the rows."""
    renew_budget()
    lead = group.statements[0]
    domain = group.domains[lead].reset_tuple_id()
    if not all(each.reset_tuple_id().is_equal(domain) for each in group.domains.values()):
        return None
    loops = [loop_coordinate(group.statements, depth) for depth in reversed(group.free_loops[lead])]
    crossed = [(at, d) for at, loop in enumerate(loops) for d in group.dependences if crosses(d, loop)]
    if len({at for at, _ in crossed}) != 1 or any(d.source.storage != walk.storage(read) for _, d in crossed):
        return None
    along = loops.pop(crossed[0][0])
    return group.axes([along, *loops], "at")


def _passes_on(
    group: Group, axes: Sequence[Axis], uses: Sequence[tuple[Statement, Access]], read: Place, written: Place
) -> bool:
    """Whether each iteration but a row's first finds what the one before it left, and the first can look."""
    renew_budget()
    lead = group.statements[0]
    domain = group.domains[lead].reset_tuple_id()
    along, *rows = (isl.Map.from_aff(axis.coordinate[lead]).reset_tuple_id(IN) for axis in axes)
    in_one_row = isl.Map.from_domain_and_range(domain, domain)
    for row in rows:
        in_one_row = in_one_row.intersect(row.apply_range(row.reverse()))
    relations = [(access, access.relation(statement).reset_tuple_id(IN)) for statement, access in uses]

    def elements(place: Place) -> isl.Map:
        found = (relation for access, relation in relations if access.place == place)
        return functools.reduce(isl.Map.union, found).intersect_domain(domain)

    reads, writes = elements(read), elements(written)
    if read == written:
        starts, passes = domain, in_one_row.apply_range(reads).is_single_valued()
    else:
        earlier = in_one_row.intersect(along.lex_gt_map(along))
        behind = isl.Map.from_aff(axes[0].coordinate[lead].add_constant_val(-1)).reset_tuple_id(IN)
        previous = earlier.intersect(behind.apply_range(along.reverse())).intersect_domain(reads.domain())
        starts = reads.domain().subtract(previous.domain())
        passes = starts.is_disjoint(earlier.domain()) and writes.is_injective()
        passes = passes and reads.apply_range(writes.reverse()).is_equal(previous)
    for access, relation in relations:
        if access.place == read and access.certain:
            starts = starts.subtract(relation.domain())
    return passes and (starts.is_empty() or _is_in_range(lead, read))


def _is_in_range(statement: Statement, place: Place) -> bool:
    """Then it can be read even where the source would not have."""
    return not isinstance(place, Load) or all(
        within(statement.scope, index, build.const(0), build.sub(extent, 1), "a scan's start is in range")
        for index, extent in zip(place.indices, place.array.shape, strict=True)
    )


def _pays(group: Group, axes: Sequence[Axis], options: Options) -> bool:
    scope = group.region.scope
    asked = scope.witness.choose("scan", "auto", ("on", "off"))
    if asked != "auto":
        return asked == "on"
    length, *extents = (static_extent(scope, axis.low, axis.high) for axis in axes)
    along, *across = (step_cost(group, axis, axes) for axis in axes)
    most_rows = _MOST_ROWS if all(along <= each for each in across) else _MOST_STRIDED_ROWS
    shortest, most_rows = (_TINY_SHORTEST, _TINY_MOST_ROWS) if options.tiny_tiles else (_SHORTEST, most_rows)
    is_long = build.apply(Op.GE, length, shortest)
    are_few = build.apply(Op.LE, build.mul(*extents), most_rows)
    assume = scope.witness.assume
    return assume(is_long, "a recurrence is long enough for a scan") and assume(
        are_few, "a scan has few rows"
    )
