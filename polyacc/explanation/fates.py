"""What became of each loop and statement of the source."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from polyacc.ir import Assign, Block, Body, For, Position, Stmt, Update, Var, While, source_name, walk
from polyacc.model.accesses import Access, Mode
from polyacc.model.context import parameter_names, renew_budget
from polyacc.model.dependences import Dependence, Kind, first_difference_at
from polyacc.model.region import Region
from polyacc.model.statements import Statement
from polyacc.normalize.exits import free_exits
from polyacc.report import Conflict, LoopReport, StatementReport, Touch
from polyacc.schedule.outline import Outline, ScheduledRegion
from polyacc.schedule.tree import Contraction, Node, Parallel, Sequential, path_to

Fate = LoopReport | StatementReport


def fates(body: Body, outline: Outline | None, depth: int = 0, parallel_dims: int = 0) -> Iterator[Fate]:
    """Of host code, or of the inside of one statement of a region."""
    for stmt in body:
        if isinstance(stmt, Block) and outline and stmt.label in outline.regions:
            yield from _in_region(outline.regions[stmt.label], depth)
            continue
        if isinstance(stmt, Assign | Update):
            yield StatementReport(stmt.position, depth, parallel_dims)
        elif isinstance(stmt, For | While):
            yield _unscheduled(stmt, outline.abandoned if outline else (), depth)
        for inner in walk.bodies(stmt):
            yield from fates(inner, outline, depth + isinstance(stmt, For | While), parallel_dims)


def _unscheduled(loop: For | While, abandoned: Sequence[Region], depth: int) -> LoopReport:
    if isinstance(loop, While):
        reason = "the number of its iterations is not known when it starts"
        return LoopReport(loop.position, None, depth, "serial", reason)
    name = source_name(loop.counter.name)
    if free_exits(loop.body):
        return LoopReport(loop.position, name, depth, "serial", "it can be left early")
    for region in abandoned:
        inside = [statement for statement in region.statements if loop.counter in statement.counters]
        if inside and (carried := _carried(region, inside, loop.counter)):
            return _in_conflict(loop, depth, "serial", carried[0])
    reason = (
        "its bounds or its step are not affine, or it is part of a statement that is too large to analyse"
    )
    return LoopReport(loop.position, name, depth, "serial", reason)


def _in_region(scheduled: ScheduledRegion, depth: int) -> Iterator[Fate]:
    statements = scheduled.region.statements
    paths = {statement: path_to(scheduled.tree, statement) for statement in statements}
    seen: set[Var] = set()
    for statement in statements:
        for level, loop in enumerate(statement.loops):
            if loop.counter not in seen:
                seen.add(loop.counter)
                inside = {s: path for s, path in paths.items() if loop.counter in s.counters}
                yield _scheduled(loop, level, depth + level, scheduled.region, inside)
        dims = sum(node.band.spread[statement] for node in paths[statement] if isinstance(node, Parallel))
        yield from fates(statement.body, None, depth + len(statement.loops), dims)


def _scheduled(
    loop: For, level: int, depth: int, region: Region, paths: dict[Statement, list[Node]]
) -> LoopReport:
    name = source_name(loop.counter.name)

    def is_spread(statement: Statement) -> bool:
        bands = (node.band for node in paths[statement] if isinstance(node, Parallel))
        return any(band.spreads(statement, level) for band in bands)

    # A statement of a single iteration, such as one under `if i == 0`, says nothing about the loop.
    repeated = [s for s, path in paths.items() if level in path[0].group.free_loops[s]]
    serial = [statement for statement in repeated if not is_spread(statement)]
    nodes = [node for path in paths.values() for node in path]
    if repeated and not serial:
        carried = _carried(region, repeated, loop.counter)
        own = [d for d in carried if d.kind is not Kind.REDUCTION and paths[d.ends[0]] == paths[d.ends[1]]]
        if own:
            is_wavefront = any(isinstance(node, Sequential) for node in nodes)
            return _in_conflict(loop, depth, "wavefront" if is_wavefront else "skewed", own[0])
        is_reduction = any(d.kind is Kind.REDUCTION for d in carried)
        return LoopReport(loop.position, name, depth, "parallel reduction" if is_reduction else "parallel")
    fate = "partly parallel" if len(serial) < len(repeated) else "serial"
    cores = {n.mapping.core for n in nodes if isinstance(n, Parallel) and isinstance(n.mapping, Contraction)}
    if serial and cores.issuperset(serial):
        return LoopReport(
            loop.position, name, depth, "tiled reduction", "each thread sums over it, a tile at a time"
        )
    carried = _carried(region, serial, loop.counter)
    in_kernel = all(any(isinstance(node, Parallel) for node in paths[statement]) for statement in serial)
    if carried and (carried[0].kind is not Kind.REDUCTION or not in_kernel):
        return _in_conflict(loop, depth, fate, carried[0])
    if not repeated:
        reason = "it has one iteration for each of the loops around it"
    elif carried:
        reduced = source_name(carried[0].source.storage.name)
        reason = f"it is a reduction of `{reduced}`, and other loops supply the threads"
    else:
        reason = "it carries no dependence, but " + (
            "other loops supply the threads" if in_kernel else "is too short"
        )
    return LoopReport(loop.position, name, depth, fate, reason)


def _carried(region: Region, statements: Sequence[Statement], counter: Var) -> list[Dependence]:
    """The dependences between two iterations of a loop, the most telling first."""
    found = []
    for d in region.dependences:
        if all(end in statements for end in d.ends):
            renew_budget()
            if not d.relation.is_disjoint(first_difference_at(*d.ends, d.ends[0].counters.index(counter))):
                found.append(d)
    edges = {d.ends for d in region.dependences}
    return sorted(
        found, key=lambda d: (d.kind is Kind.REDUCTION, d.ends[::-1] not in edges, d.kind is not Kind.FLOW)
    )


def _in_conflict(loop: For, depth: int, fate: str, dependence: Dependence) -> LoopReport:
    source, sink = dependence.ends
    across = first_difference_at(source, sink, source.counters.index(loop.counter))
    candidates = (
        (first, second, first.relation(source).apply_range(second.relation(sink).reverse()).intersect(across))
        for first in dependence.source.accesses
        for second in dependence.sink.accesses
    )
    first, second, pairs = next(candidate for candidate in candidates if not candidate[2].is_empty())

    def touch(access: Access, statement: Statement) -> Touch:
        return Touch(access.place, access.mode.value, access.position, statement.counters)

    parameters = {name: source.scope.symbols.meanings[name] for name in parameter_names(pairs)}
    is_certain = first.is_affine and second.is_affine
    conflict = Conflict(
        touch(first, source), touch(second, sink), str(pairs.coalesce()), parameters, is_certain
    )
    hint = _hint(dependence, is_certain) if fate in ("serial", "partly parallel") else ""
    return LoopReport(loop.position, source_name(loop.counter.name), depth, fate, "", conflict, hint)


def _hint(dependence: Dependence, is_certain: bool) -> str:
    storage = dependence.source.storage
    name = source_name(storage.name)
    if dependence.kind is Kind.REDUCTION:
        return f"the updates of `{name}` could run in any order, but not without atomics or a private copy"
    if Mode.UPDATE in (dependence.source.mode, dependence.sink.mode) and isinstance(storage, Var):
        return f"`{name}` would be a reduction if the loop did nothing else with it"
    if isinstance(storage, Var):
        return f"`{name}` would be private to each iteration if each assigned it before reading it"
    if not is_certain:
        return f"a subscript of `{name}` is not affine; then only updates such as `+=` can run in parallel"
    if dependence.kind is Kind.FALSE:
        return f"no value passes here: write to a second array, or give `{name}` an axis for this loop"
    return ""


def with_folded_statements(found: Sequence[StatementReport], source: Body) -> list[StatementReport]:
    """One entry for each line and depth. A temporary that was folded away shares its neighbours' fate."""
    by_line: dict[tuple[str, int, int], StatementReport] = {}
    for report in found:
        key = (report.position.file, report.position.line, report.depth)
        if report.position.line and (key not in by_line or report.parallel_dims < by_line[key].parallel_dims):
            by_line[key] = report

    def key_of(position: Position, depth: int) -> tuple[str, int, int]:
        return position.file, position.line, depth

    def visit(body: Sequence[Stmt], depth: int) -> None:
        keys = (key_of(stmt.position, depth) for stmt in walk.statements(body))
        known = [by_line[key].parallel_dims for key in keys if key in by_line]
        for stmt in body:
            if known and isinstance(stmt, Assign) and stmt.position.line:
                by_line.setdefault(
                    key_of(stmt.position, depth), StatementReport(stmt.position, depth, min(known))
                )
            for inner in walk.bodies(stmt):
                visit(inner, depth + isinstance(stmt, For | While))

    visit(source, 0)
    return [by_line[key] for key in sorted(by_line)]
