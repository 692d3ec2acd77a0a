"""Makes the report of a function from its schedule and its kernels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from polyacc.explanation.fates import fates, with_folded_statements
from polyacc.ir import Array, Function, Kernel, LoadPack, StorePack, Var, source_name, walk
from polyacc.lower import Lowered
from polyacc.model.accesses import Reference
from polyacc.normalize import Loops
from polyacc.report import KernelReport, LoopReport, Report, StatementReport
from polyacc.schedule.group import Axis, Group, coefficients
from polyacc.schedule.outline import Outline
from polyacc.schedule.tree import Chunks, Contraction, Node, Parallel, Rows, Sequential, Threads, nodes


def describe_ordered(function: Function, reason: str) -> Report:
    found = list(fates(function.body, None))
    loops = (replace(fate, reason=reason) for fate in found if isinstance(fate, LoopReport))
    statements = with_folded_statements([fate for fate in found if isinstance(fate, StatementReport)], ())
    return Report(function.position, "cpu", tuple(statements), _distinct(loops))


def describe(
    source: Function, loops: Loops, outline: Outline, lowered: Lowered | None, target: str
) -> Report:
    found = list(fates(outline.body, outline))
    statements = with_folded_statements([f for f in found if isinstance(f, StatementReport)], source.body)
    loop_reports = _distinct(fate for fate in found if isinstance(fate, LoopReport))
    report = Report(
        source.position, "cpu", tuple(statements), loop_reports, source_counters=loops.source_counters
    )
    if lowered is None:
        return report
    tree = [node for scheduled in outline.regions.values() for node in nodes(scheduled.tree)]
    in_waves = {
        inner for node in tree if isinstance(node, Sequential) and node.is_wavefront for inner in nodes(node)
    }
    parallel = [node for node in tree if isinstance(node, Parallel)]
    atomics = [reference for node in parallel for reference in node.band.atomics]
    reassociated = [reference for node in parallel for reference in _reassociated(node)]
    written = walk.written_by(stmt for node in parallel for s in node.group.statements for stmt in s.body)
    private = (
        item for scheduled in outline.regions.values() for item in scheduled.region.owners if item in written
    )
    return replace(
        report,
        target=target,
        kernels=tuple(
            _kernel(kernel, lowered.nodes[kernel.name], in_waves) for kernel in lowered.program.kernels
        ),
        privatized=_user_names(private, source),
        reassociated=_updates(each for each in reassociated if each.storage.type.is_float),
        atomic=_updates(atomics),
        is_repeatable=not any(each.storage.type.is_float for each in atomics),
    )


def _distinct(loops: Iterable[LoopReport]) -> tuple[LoopReport, ...]:
    """A loop is repeated where a helper is called twice, or where buffers are swapped."""
    return tuple({(loop.position, loop.depth, loop.fate): loop for loop in loops}.values())


def _user_names(items: Iterable[Var | Array], source: Function) -> tuple[str, ...]:
    """Leaves out the front end's own temporaries."""
    text = " ".join({stmt.position.text for stmt in walk.statements(source.body)})
    words = set("".join(c if c.isalnum() or c == "_" else " " for c in text).split())
    return tuple(sorted({source_name(item.name) for item in items} & words))


def _updates(references: Iterable[Reference]) -> tuple[str, ...]:
    spelled = (
        f"`{source_name(each.storage.name)}` at line {each.accesses[0].position.line}" for each in references
    )
    return tuple(dict.fromkeys(spelled))


def _reassociated(node: Parallel) -> Iterator[Reference]:
    yield from (*node.band.totals, *node.band.atomics)
    if isinstance(node.mapping, Contraction):
        yield from (
            each for each in node.group.references if each.statement is node.mapping.core and each.update
        )


def _kernel(kernel: Kernel, node: Node, in_waves: set[Node]) -> KernelReport:
    lines = {stmt.position.line for s in node.group.statements for stmt in walk.statements(s.body)} - {0}
    notes = list(_mapping(node)) if isinstance(node, Parallel) else ["one thread"]
    if kernel.strategy == "combine":
        notes = ["combines the partial results of the kernel before it"]
    elif packs := {
        stmt.first.type.size * len(walk.targets(stmt) if isinstance(stmt, LoadPack) else stmt.values)
        for stmt in walk.statements(kernel.body)
        if isinstance(stmt, LoadPack | StorePack)
    }:
        notes.append(f"accesses of up to {max(packs)} bytes where the addresses are aligned")
    strategy = "wavefront" if node in in_waves and kernel.strategy == "map" else kernel.strategy
    return KernelReport(kernel.name, strategy, tuple(sorted(lines)), tuple(notes))


def _mapping(node: Parallel) -> Iterator[str]:
    def spelled(*axes: Axis, group: Group = node.group) -> str:
        return ", ".join(_spelled(axis, group) for axis in axes)

    match node.mapping:
        case Threads(axes):
            places = zip((axes[:1], axes[1:2], axes[2:]), "xyz", strict=True)
            yield "; ".join(f"{spelled(*along)} on {name}" for along, name in places if along)
        case Rows(axes, team):
            inner = (
                spelled(*each.band.axes, group=each.group)
                for each in nodes(team)
                if isinstance(each, Parallel)
            )
            yield f"a team of lanes for each {spelled(*axes)}, sharing {', '.join(dict.fromkeys(inner))}"
        case Contraction(core, _, _, tiled, batch, summed, tile):
            summed_name = source_name(core.counters[summed[-1]].name)
            yield (
                f"shared tiles of {tile.side * tile.rows} x {tile.side * tile.columns} x {tile.depth} over "
                f"{spelled(*tiled)}, {summed_name}, double-buffered"
            )
            yield f"{tile.rows} x {tile.columns} results in each thread's registers"
            if batch:
                yield f"a grid of tiles for each {spelled(*batch)}"
        case Chunks():
            yield f"stretches of {spelled(*node.band.axes)} on threads"
    if node.band.totals:
        yield f"each thread keeps a partial result of {', '.join(_updates(node.band.totals))}"


def _spelled(axis: Axis, group: Group) -> str:
    """In the counters of the heaviest statement."""
    statement = group.deepest[0]
    terms = [
        {1.0: "", -1.0: "-"}.get(factor, f"{factor:g}*") + source_name(counter.name)
        for factor, counter in zip(coefficients(axis.coordinate, statement), statement.counters, strict=True)
        if factor
    ]
    return " + ".join(terms).replace("+ -", "- ") or "0"
