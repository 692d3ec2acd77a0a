"""Overlapped time tiles: the kernel, and the host's loop over its launches.

Launches come in pairs. The first reads the source's arrays and writes second copies, and the other returns.
"""

from __future__ import annotations

from collections.abc import Mapping

from polyacc.devices import device_of
from polyacc.ir import Allocate, Assign, Body, Expr, For, Geometry, Op, Type, Var, build
from polyacc.lower.launch import ONE, Design, HostCode, Launcher, unfold
from polyacc.lower.site import Site
from polyacc.lower.stencil.block import TileCode
from polyacc.lower.stencil.memory import Box, FieldMemory, Trip
from polyacc.lower.stencil.places import MOST_ROWS
from polyacc.schedule.stencils import Field, TimeTiles, stored_box
from polyacc.schedule.tree import Sequential

#: About how many cells of a row the registers of one multiprocessor have room for.
_RESIDENT_CELLS = 512
_WAVES = (1, 2, 3, 5, 8)


def lower_time_tiles(node: Sequential, tiles: TimeTiles, site: Site, launcher: Launcher) -> Body:
    names, host, period = site.names, HostCode(site.names), tiles.stencil.period
    box = _box(tiles, site, host)
    flags = (names.variable(name, Type.BOOL) for name in ("is_first", "is_returning"))
    trip = Trip(*site.symbols.fresh("step"), *flags)
    memory = {field: FieldMemory(field, tiles, node.group, site, trip, box) for field in tiles.lifetimes}
    start = host.let("start", build.mul(build.apply(Op.FLOOR_DIV, site.start(node.axis), period), period))
    stop = host.let("stop", site.stop(node.axis))

    sizes, counts = _division(tiles, box, host, launcher)
    design = _design(tiles, site, memory, (trip.start, stop), box, sizes, counts)
    number = names.variable("launch")
    launch = (
        Assign(trip.start, build.add(start, build.mul(number, tiles.steps))),
        Assign(trip.is_first, build.apply(Op.EQ, number, 0)),
        Assign(trip.is_returning, build.apply(Op.EQ, build.apply(Op.AND, number, 1), 1)),
        *launcher.launch(site, node, design, (build.mul(*counts), ONE, ONE)),
    )
    launches = build.mul(2, build.ceil_div(build.sub(stop, start), 2 * tiles.steps))
    copies = (Allocate(each.copy) for each in memory.values() if each.copy)
    return (*host.body, *copies, For(number, build.const(0), launches, ONE, launch))


def _box(tiles: TimeTiles, site: Site, host: HostCode) -> Box:
    lows, extents = [], []
    for low, high in stored_box(tiles.stencil, tiles.lifetimes):
        extent = site.value(high.sub(low).add_constant_val(1))
        lows.append(host.let("low", site.value(low)))
        extents.append(host.let("extent", build.select(site.condition(low.domain()), extent, 1)))
    return Box(lows, extents)


def _division(
    tiles: TimeTiles, box: Box, host: HostCode, launcher: Launcher
) -> tuple[list[Expr], list[Expr]]:
    """Along each axis: the cells that a block owns, and the number of blocks."""
    sizes: list[Expr] = list(map(build.const, tiles.core))
    across = zip(box.extents[tiles.stencil.streams :], sizes, strict=True)
    counts: list[Expr] = [host.let("tiles", build.ceil_div(extent, size)) for extent, size in across]
    if tiles.stencil.streams:
        sizes.insert(0, _rows_of_a_block(tiles, box.extents[0], build.mul(*counts), host, launcher))
        counts.insert(0, host.let("stretches", build.ceil_div(box.extents[0], sizes[0])))
    return sizes, counts


def _design(
    tiles: TimeTiles,
    site: Site,
    memory: Mapping[Field, FieldMemory],
    times: tuple[Var, Var],
    box: Box,
    sizes: list[Expr],
    counts: list[Expr],
) -> Design:
    """`times` has the launch's first step, and the end of the time loop."""
    start, stop = times
    corner = [site.names.variable("corner") for _ in sizes]
    code = TileCode(tiles, site, memory, start, corner)
    if tiles.stencil.streams:
        rows_left = build.sub(build.add(box.lows[0], box.extents[0]), corner[0])
        work = code.streamed(build.minimum(sizes[0], rows_left))
    else:
        steps_left = build.maximum(build.sub(stop, start), 0)
        work = code.held(build.minimum(build.ceil_div(steps_left, tiles.chain.steps), tiles.repeats))
    body = (
        *unfold(Geometry("block", 0), corner[::-1], [build.const(0)] * len(corner), counts[::-1]),
        *(
            Assign(variable, build.add(low, build.mul(variable, size)))
            for variable, low, size in zip(corner, box.lows, sizes, strict=True)
        ),
        *code.cleared(),
        *work,
    )
    threads = tiles.block.size
    return Design(
        "time stencil", body, (build.const(threads), ONE, ONE), threads, tuple(code.shared.values())
    )


def _rows_of_a_block(tiles: TimeTiles, rows: Expr, across: Expr, host: HostCode, launcher: Launcher) -> Expr:
    """Short stretches repeat more rows, and long ones leave multiprocessors idle.

    The host tries those that just fill the device once, twice and so on.
    """
    least = max(tiles.extra_rows, 1)
    if launcher.options.tiny_tiles:
        return build.const(least)
    each = max(_RESIDENT_CELLS // (tiles.block.size * tiles.block.each), 1)
    resident = each * device_of(launcher.options.arch).multiprocessors
    best: Expr = build.const(0)
    fewest_ticks: Expr = build.const(Type.I64.max)
    for waves in _WAVES:
        stretches = build.maximum(build.apply(Op.TRUNC_DIV, waves * resident, across), 1)
        length = host.let("rows", build.maximum(build.ceil_div(rows, stretches), least))
        blocks = build.mul(across, build.ceil_div(rows, length))
        ticks = host.let(
            "ticks", build.mul(build.ceil_div(blocks, resident), build.add(length, tiles.extra_rows))
        )
        best = host.let("rows", build.select(build.apply(Op.LT, ticks, fewest_ticks), length, best))
        fewest_ticks = host.let("ticks", build.minimum(ticks, fewest_ticks))
    return host.let("rows", build.minimum(best, MOST_ROWS // 2))
