"""Each kernel's mapping, in words."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from polyacc.explanation.cpu import describe_tasks
from polyacc.explanation.spelling import UserNames, spelled_coordinate
from polyacc.ir import Assign, CopyAsync, Kernel, Load, LoadPack, Replay, StorePack, Update, source_name, walk
from polyacc.model.accesses import Reference
from polyacc.report import KernelReport
from polyacc.schedule.cpu.bins import binned
from polyacc.schedule.group import Axis, Group
from polyacc.schedule.stencils import TimeTiles
from polyacc.schedule.strategies.contraction.forms import PackedContraction
from polyacc.schedule.tree import (
    Chunks,
    Contraction,
    Node,
    Panels,
    Parallel,
    Pivots,
    Recurrences,
    Rows,
    Scan,
    Sequential,
    Steps,
    Strips,
    Threads,
    Wavefront,
    Waves,
    nodes,
    outside_kernels,
)

_PANELS = "a block for each tile on or beside the diagonal, which takes the steps in order"


def describe_kernel(
    kernel: Kernel,
    node: Node,
    tree: Sequence[Node],
    source_lines: Collection[int],
    names: UserNames,
    replay: Replay | None,
) -> KernelReport:
    code = (stmt for statement in node.group.statements for stmt in walk.statements(statement.body))
    lines = {stmt.position.line for stmt in code if walk.targets(stmt)}.intersection(source_lines)
    around = [each for each in tree if isinstance(each, Sequential) and node in nodes(each)]
    if kernel.strategy == "combine" and isinstance(node, Parallel):
        combined = node.band.deferred.difference(node.band.atomics)
        lines = {each.accesses[0].position.line for each in combined} or lines
        notes = ["combines the partial results of the kernel before it"]
    elif isinstance(node, Parallel):
        notes = [*_mapping(node), *_bins(kernel, names), *_packs(kernel)]
        if isinstance(node.mapping, Wavefront | Recurrences) and kernel.shared:
            notes.append("the footprints of a tile go through shared memory")
        if isinstance(node.mapping, Strips) and kernel.shared:
            notes.append("a strip's lines are copied side by side, and run as the lanes of vectors")
        if isinstance(node.mapping, Scan) and kernel.strategy != "scan":
            notes.append("sums up each piece for the kernel after it, and runs only if there are several")
        if node.band.totals:
            totals = ", ".join(updates_in_words(node.band.totals, names))
            notes.append(f"each thread keeps a partial result of {totals}")
        if isinstance(node.mapping, Chunks) and binned(node.band):
            bins = ", ".join(updates_in_words(binned(node.band), names))
            notes.append(f"each task has bins of its own for {bins}, which are combined in a fixed order")
        elif node.band.column_sums:
            sums = ", ".join(updates_in_words(node.band.column_sums, names))
            notes.append(f"each team keeps partial column sums of {sums}")
    elif isinstance(node, Sequential) and node.tiles:
        around.remove(node)
        notes = list(_time_tiles(node.tiles, _spelled(node.axis, node.group), names))
    elif isinstance(node, Sequential) and node.persistence:
        around.remove(node)
        notes = list(_persistent(node, kernel, names))
    elif isinstance(node, Steps) and node.persistence:
        notes = ["one block runs these small pieces of a step, with barriers between them"]
    elif isinstance(node, Steps) and node.at_once:
        notes = [_PANELS, *_packs(kernel)]
    else:
        notes = ["one thread"]
    if not lines:
        copies = (
            stmt
            for stmt in walk.statements(kernel.body)
            if isinstance(stmt, Assign) and isinstance(stmt.value, Load)
        )
        filled = {names.of(walk.storage(stmt.target).name) for stmt in copies}
        notes += [
            f"copies `{name}`, so that the loops can run in parallel" for name in sorted(filter(None, filled))
        ]
    if around:
        notes.append(f"launched for each {', '.join(_turn(each, node.group) for each in around)}")
    if replay:
        notes.append(
            f"the launches repeat: a CUDA graph of {replay.launches} or more takes over "
            f"if it would run at least {replay.times} time{'s' * (replay.times > 1)}"
        )
    is_wavefront = kernel.strategy == "map" and any(each.is_wavefront for each in around)
    return KernelReport(
        kernel.name, "wavefront" if is_wavefront else kernel.strategy, tuple(sorted(lines)), tuple(notes)
    )


def updates_in_words(references: Iterable[Reference], names: UserNames) -> tuple[str, ...]:
    updates = ((each.storage, each.accesses[0].position) for each in references)
    found = {(at.line, names.in_words(storage, at)) for storage, at in updates}
    return tuple(f"{words} at line {line}" for line, words in sorted(found))


def _time_tiles(tiles: TimeTiles, time: str, names: UserNames) -> Iterator[str]:
    cells, core = (" x ".join(map(str, sides)) for sides in (tiles.block.cells, tiles.core))
    yield f"a launch takes up to {tiles.steps} step{'s' * (tiles.steps > 1)} of {time}"
    streams = ", and streams along the slowest axis" if tiles.stencil.streams else ""
    yield f"a block computes {cells} cells, of which it owns {core}{streams}"
    carried = {names.of(field.array.name) for field, life in tiles.lifetimes.items() if life.is_carried}
    if copied := ", ".join(f"`{name}`" for name in sorted(filter(None, carried))):
        yield f"launches alternate with a second copy of {copied}"


def _persistent(loop: Sequential, kernel: Kernel, names: UserNames) -> Iterator[str]:
    where = "a cooperative grid" if kernel.is_cooperative else "one block"
    steps = "wavefronts" if loop.is_wavefront else "steps"
    yield f"many {steps} of {_spelled(loop.axis, loop.group)} a launch, in {where}, with barriers between"
    for node in outside_kernels(loop):
        if isinstance(node, Parallel):
            taker = "warp" if isinstance(node.mapping, Rows) else "thread"
            points = ", ".join(_spelled(axis, node.group) for axis in node.band.axes)
            totals = ", ".join(updates_in_words(node.band.totals, names))
            line = node.group.deepest[0].body[0].position.line
            partial = totals and f", with partial results of {totals}"
            yield f"line {line}: a {taker} for each {points}{partial}"


def _bins(kernel: Kernel, names: UserNames) -> Iterator[str]:
    atomic = walk.written_by(s for s in walk.statements(kernel.body) if isinstance(s, Update) and s.atomic)
    for name in filter(None, (names.of(array.name) for array in kernel.shared if array in atomic)):
        yield f"each block keeps its own `{name}` in shared memory, and combines it at its end"


def _packs(kernel: Kernel) -> Iterator[str]:
    sizes = [
        stmt.first.type.size * len(stmt.targets if isinstance(stmt, LoadPack) else stmt.values)
        for stmt in walk.statements(kernel.body)
        if isinstance(stmt, LoadPack | StorePack)
    ]
    if sizes:
        yield f"accesses of up to {max(sizes)} bytes where the addresses are aligned"
    if any(isinstance(stmt, CopyAsync) for stmt in walk.statements(kernel.body)):
        yield "operands are copied to shared memory asynchronously"


def _mapping(node: Parallel) -> Iterator[str]:
    def spelled(*axes: Axis, group: Group = node.group) -> str:
        return ", ".join(_spelled(axis, group) for axis in axes)

    match node.mapping:
        case Threads(axes, sparse_rows=rows) if rows:
            shared = ", ".join(dict.fromkeys(source_name(row.loop.counter.name) for row in rows))
            yield f"a team of lanes for each {spelled(*axes)}, sharing {shared}"
            yield "a team has a lane for every two entries of a row of the mean length"
        case Threads(axes, transposes):
            places = zip((axes[:1], axes[1:2], axes[2:]), "xyz", strict=True)
            yield "; ".join(f"{spelled(*along)} on {name}" for along, name in places if along)
            if transposes:
                yield f"what is contiguous along {spelled(axes[1])} goes through tiles in shared memory"
        case Rows(axes, team, _, columns):
            inner = (
                spelled(*each.band.axes, group=each.group)
                for each in nodes(team)
                if isinstance(each, Parallel)
            )
            yield f"a team of lanes for each {spelled(*axes)}, sharing {', '.join(dict.fromkeys(inner))}"
            if columns and columns.panel:
                yield "a block keeps a panel of neighbouring columns in shared memory, for all the passes"
            elif columns:
                split = ", and several blocks share a row" if columns.is_split else ""
                yield f"each lane keeps {columns.each} columns in registers{split}"
        case Contraction():
            yield from _contraction(node.mapping, spelled)
        case Wavefront(sides, sums):
            yield f"a block for each tile of {' x '.join(map(str, sides))} over {spelled(*node.band.axes)}"
            yield "launched for each diagonal of tiles, with a barrier after each diagonal within a tile"
            if sums:
                yield "a thread for each point, which takes each term as soon as its operands are there"
        case Recurrences(axes, _, rows, columns):
            yield f"a thread for each {spelled(*axes)}, in blocks of {rows}"
            yield f"its loops advance {columns} iterations at a time"
        case Panels():
            yield (
                _PANELS
                if node.band.axes
                else "one block takes the steps of the tile on the diagonal in order"
            )
        case Pivots(step, steps):
            yield f"launched for each {steps} steps of {spelled(step)}, with the elements in registers"
            yield "the old and new row and column of each step are saved, and applied in order to the rest"
        case Scan(each=each):
            along, *sequences = node.band.axes
            where = f" in each {spelled(*sequences)}" if sequences else ""
            yield f"a block for each piece of {spelled(along)}{where}"
            yield f"{each} iterations a thread in each tile, with neighbours in neighbouring lanes"
        case Strips():
            yield f"strips of {spelled(*node.band.axes)} on threads, which take a block's steps in order"
        case Chunks() | Waves():
            yield from describe_tasks(node, node.mapping)


def _contraction(mapping: Contraction, spelled: Callable[..., str]) -> Iterator[str]:
    tile, total = mapping.tile, mapping.sum
    over = " x ".join(
        f"({spelled(*axes[::-1])})" if len(axes) > 1 else spelled(*axes)
        for axes in (*mapping.sides, mapping.summed)
    )
    tiles = f"{tile.rows} x {tile.columns} x {tile.depth} over {over}"
    results = f"{tile.own[0]} x {tile.own[1]} results"
    if isinstance(mapping, PackedContraction):
        yield f"packed panels for tiles of up to {tiles}, on threads"
        yield f"{results} in registers, as vectors of {mapping.lanes}"
    else:
        yield f"shared tiles of {tiles}, in {tile.stages} stages"
        if shape := tile.instruction:
            yield f"{results} for each warp, on tensor cores ({shape}, {shape.element})"
        else:
            yield f"{results} in each thread's registers"
    if mapping.batch:
        yield f"a grid of tiles for each {spelled(*mapping.batch)}"
    if len(total.terms) > 1:
        yield f"a pass over the sum for each of its {len(total.terms)} products"
    if mapping.is_masked:
        yield "elements outside the loops' bounds and tests are masked, and never read"
    if mapping.is_split:
        yield "several blocks share each tile's sum"
    if mapping.redoes_non_finite:
        yield "a sum that comes out NaN or infinite is done again in order"


def _turn(loop: Sequential, group: Group) -> str:
    return f"block of {loop.block_steps} steps" if loop.block_steps else _spelled(loop.axis, group)


def _spelled(axis: Axis, group: Group) -> str:
    """In the counters of the heaviest statement."""
    return spelled_coordinate(axis.coordinate, group.deepest[0])
