"""A task for each box of a band's points. The sizes alone decide the boxes, never the number of threads."""

from __future__ import annotations

from collections.abc import Sequence

from polyacc.ir import Assign, Body, Expr, For, Geometry, Op, Var, build
from polyacc.lower.cpu.bins import PrivateBins
from polyacc.lower.cpu.nests import run_nest
from polyacc.lower.cpu.work import is_vector_work, least_work, task_count, work
from polyacc.lower.launch import Design, HostCode, Launcher, unfold
from polyacc.lower.site import Site
from polyacc.lower.totals import Totals
from polyacc.model.context import between, eliminate, symbol
from polyacc.schedule.cpu.bins import BIN_COST, MOST_BINS
from polyacc.schedule.cpu.nest import Nest
from polyacc.schedule.group import Group
from polyacc.schedule.tree import Chunks, Parallel

#: Up to this many, tasks matter more than long inner loops do.
_FEW_CHUNKS = 8
#: A task does this many times the work that its bins cost.
_BINS_AMORTISED = 4
#: A stretch is a multiple of this, or of its width if that is less.
_GRAIN = 8

_BLOCK, _BLOCKS = Geometry("block", 0), Geometry("blocks", 0)


def lower_chunks(node: Parallel, mapping: Chunks, site: Site, launcher: Launcher) -> Body:
    host = HostCode(site.names)
    totals = Totals(node.group, node.band.totals, (), site)
    bins = PrivateBins(node.band, site, host)
    axes = node.band.axes
    wanted = _tasks(node.group, mapping.nest, bins.count, site, launcher)
    sizes, counts = _cuts(host, wanted, [site.extent(axis) for axis in axes], mapping.widths)
    tasks = host.let("tasks", build.mul(*counts))

    task, places = site.names.variable("task"), [site.names.variable("place") for _ in axes]
    box = _box(node, mapping, totals.site.deferring(bins.updates), places, sizes)
    found = unfold(task, places[::-1], [build.const(0)] * len(axes), counts[::-1])
    design = Design(
        "map", (*bins.clear(), For(task, _BLOCK, tasks, _BLOCKS, (*found, *box), keep_rolled=True))
    )
    grid = launcher.grid(host, site, design, [tasks], few=False)
    host.body += bins.allocate(grid[0])
    return (*totals.launch_on(grid, launcher, host, node, design), *bins.combine())


def _tasks(group: Group, nest: Nest, bins: Expr, site: Site, launcher: Launcher) -> Expr:
    least: Expr = build.const(least_work(launcher.options, is_vector_work(group, nest)))
    if bins == build.const(0) or launcher.options.tiny_tiles:
        return task_count(group, work(group, site), least)
    least = build.add(least, build.mul(bins, _BINS_AMORTISED * BIN_COST))
    return task_count(group, work(group, site), least, build.apply(Op.TRUNC_DIV, MOST_BINS, bins))


def _cuts(
    host: HostCode, tasks: Expr, extents: Sequence[Expr], widths: Sequence[int]
) -> tuple[list[Var], list[Var]]:
    """The length and the number of each axis's stretches. An axis is cut if those before it give too few."""
    sizes: list[Var] = []
    counts: list[Var] = []
    left = host.let("wanted", tasks)
    for whole, width in zip(extents, widths, strict=True):
        extent, grain = host.let("extent", whole), min(width, _GRAIN)
        ample = build.maximum(build.apply(Op.TRUNC_DIV, extent, width), 1 if counts else _FEW_CHUNKS)
        grains = build.ceil_div(extent, build.mul(build.minimum(left, ample), grain))
        # A small launch, of which there may be millions, is spared the divisions.
        is_cut = build.apply(Op.GT, left, 1)
        sizes.append(host.let("size", build.select(is_cut, build.mul(grains, grain), extent)))
        counts.append(host.let("count", build.select(is_cut, build.ceil_div(extent, sizes[-1]), 1)))
        each = build.ceil_div(build.minimum(left, 4 * _FEW_CHUNKS), counts[-1])
        left = host.let("wanted", build.select(is_cut, each, 1))
    return sizes, counts


def _box(node: Parallel, mapping: Chunks, site: Site, places: Sequence[Var], sizes: Sequence[Var]) -> Body:
    """The box at these places, in strips of its last axis if it has them."""
    axes = node.band.axes
    ends = [(site.symbols.fresh("first"), site.symbols.fresh("last")) for _ in axes]
    domains, inside = node.group.domains_at(axes), site
    for axis, ((first, _), (last, _)) in zip(axes, ends, strict=True):
        stretch = between(axis.name, symbol(first), symbol(last))
        domains = {s: eliminate(each.intersect_params(stretch), [axis.name]) for s, each in domains.items()}
        inside = inside.knowing(
            between(first, axis.low, symbol(last)), between(last, symbol(first), axis.high)
        )
    body = run_nest(node, mapping.nest, domains, inside)
    for axis, ((_, low), (_, high)), place, size in zip(axes, ends, places, sizes, strict=True):
        start = build.add(site.start(axis), build.mul(place, size))
        stop = build.minimum(build.add(start, size), site.stop(axis))
        if mapping.strip is not None and axis is axes[-1]:
            end = Assign(high, build.sub(build.minimum(build.add(low, mapping.strip), stop), 1))
            body = (For(low, start, stop, mapping.strip, (end, *body), keep_rolled=True),)
        else:
            body = (Assign(low, start), Assign(high, build.sub(stop, 1)), *body)
    return body
