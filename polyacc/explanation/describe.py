"""Makes the report of a function from its schedule and its kernels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from polyacc.explanation.fates import Fates, serial_loop
from polyacc.explanation.kernels import describe_kernel, updates_in_words
from polyacc.explanation.spelling import UserNames
from polyacc.explanation.statements import nested, source_statements, temporaries
from polyacc.ir import For, Function, While, walk
from polyacc.lower import Lowered
from polyacc.lower.graphs import replayed_kernels
from polyacc.model.accesses import Mode, Reference
from polyacc.normalize import Loops
from polyacc.options import Options
from polyacc.report import LoopReport, Report, StatementReport
from polyacc.schedule.cpu.nest import loops_in
from polyacc.schedule.outline import Outline
from polyacc.schedule.tree import Chunks, Contraction, Parallel, Scan, Wavefront, Waves, nodes, sparse_rows

_REMOVED = "it does no work in such a call, or its result has a closed form"


def describe_ordered(function: Function, reason: str) -> Report:
    statements = source_statements(function, ())
    return Report(function.position, "cpu", statements, _distinct(_source_loops(function, reason)))


def describe(
    source: Function, loops: Loops, outline: Outline, lowered: Lowered | None, options: Options
) -> Report:
    names = UserNames(source)
    found = list(Fates(outline, names, options).on_host(outline.body))
    report = Report(
        source.position,
        "cpu",
        source_statements(source, (fate for fate in found if isinstance(fate, StatementReport))),
        _in_source_order([fate for fate in found if isinstance(fate, LoopReport)], source),
        source_counters=loops.source_counters,
    )
    if lowered is None:
        return report
    tree = [node for scheduled in outline.regions.values() for node in nodes(scheduled.tree)]
    parallel = [node for node in tree if isinstance(node, Parallel)]
    atomics = [reference for node in parallel for reference in node.band.atomics if options.target != "cpu"]
    reassociated = [reference for node in parallel for reference in _reassociated(node)]
    shared = (row for scheduled in outline.regions.values() for row in sparse_rows(scheduled.tree))
    reassociated += [reference for row in shared for reference in row.totals]
    written = walk.written_by(stmt for node in parallel for s in node.group.statements for stmt in s.body)
    private = {item for scheduled in outline.regions.values() for item in scheduled.region.owners} & written
    lines = {statement.position.line for statement in report.statements}
    replayed = replayed_kernels(lowered.program.host)
    return replace(
        report,
        target=options.target,
        kernels=tuple(
            describe_kernel(kernel, lowered.nodes[kernel.name], tree, lines, names, replayed.get(kernel.name))
            for kernel in lowered.program.kernels
        ),
        privatized=tuple(sorted({name for item in private if (name := names.of(item.name))})),
        reassociated=updates_in_words((each for each in reassociated if each.storage.type.is_float), names),
        atomic=updates_in_words(atomics, names),
        is_repeatable=not any(each.storage.type.is_float for each in atomics),
    )


def _source_loops(function: Function, reason: str) -> Iterator[LoopReport]:
    names = UserNames(function)
    for stmt, depth in nested(function.body):
        if isinstance(stmt, For | While):
            yield serial_loop(stmt, depth, names, reason)


def _in_source_order(found: list[LoopReport], source: Function) -> tuple[LoopReport, ...]:
    """Adds the loops of which nothing is left."""
    loops: list[LoopReport] = []
    fused = {
        stmt.position: {reader.position.line for reader, _ in readers}
        for stmt, _, readers in temporaries(source)
    }
    for loop in _distinct(_source_loops(source, _REMOVED)):
        fates = [each for each in found if (each.position, each.depth) == (loop.position, loop.depth)]
        if not fates and (lines := fused.get(loop.position)):
            if lines == {loop.position.line}:
                fates = [each for each in found if (each.position.line, each.depth) == (*lines, loop.depth)]
            users = ", ".join(map(str, sorted(lines)))
            loop = replace(
                loop,
                reason=f"its values are computed for their uses at line{'s' * (len(lines) > 1)} {users}",
            )
        loops += fates or [replace(loop, fate="removed")]
    return _distinct(loops)


def _distinct(loops: Iterable[LoopReport]) -> tuple[LoopReport, ...]:
    """A loop is repeated where a helper is called twice, or where buffers are swapped."""
    first: dict[object, LoopReport] = {}
    for loop in loops:
        key = loop.position, loop.depth, loop.fate
        if key not in first or (loop.conflict and not first[key].conflict):  # a peeled iteration has none
            first[key] = loop
    return tuple(first.values())


def _reassociated(node: Parallel) -> Iterator[Reference]:
    yield from (*node.band.totals, *node.band.atomics, *node.band.column_sums)
    if isinstance(node.mapping, Chunks | Waves):
        yield from (each for loop in loops_in(node.mapping.nest) for each in loop.sums)
    if isinstance(node.mapping, Wavefront):
        yield from node.mapping.sums
    if isinstance(node.mapping, Scan):
        carried = (each for each in node.group.references if each.storage == walk.storage(node.mapping.read))
        yield from (each for each in carried if each.mode is not Mode.READ)
    if isinstance(node.mapping, Contraction):
        yield from (
            each for each in node.group.references if each.statement is node.mapping.core and each.update
        )
