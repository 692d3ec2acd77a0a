"""Overlapped time tiles: the kernel, and the host's loop over its launches.

Launches come in pairs. The first reads the source's arrays and writes second copies, and the other returns.
"""

from __future__ import annotations

from collections.abc import Sequence

from polyacc.devices import device_of
from polyacc.ir import Allocate, Assign, Body, Expr, For, Geometry, If, Op, Type, Var, build
from polyacc.lower.launch import ONE, Design, HostCode, Launcher, unfold
from polyacc.lower.site import Site
from polyacc.lower.stencil.block import TileCode
from polyacc.lower.stencil.cells import Memory, Trip
from polyacc.schedule.stencils import TimeTiles, written_box
from polyacc.schedule.tree import Sequential

#: About how many of these kernels' threads a multiprocessor holds, for a thread with one cell.
_RESIDENT_THREADS = 1024
_MOST_STRETCHES = 256


def lower_time_tiles(node: Sequential, tiles: TimeTiles, site: Site, launcher: Launcher) -> Body:
    stencil, names, host = tiles.stencil, site.names, HostCode(site.names)
    box = written_box(stencil, tiles.lifetimes)
    lows = [host.let("low", site.value(low)) for low, _ in box]
    extents = [
        host.let(
            "extent",
            build.select(site.condition(low.domain()), site.value(high.sub(low).add_constant_val(1)), 1),
        )
        for low, high in box
    ]
    copies = {
        field: build.dense_array(names.fresh(field.array.name), field.array.type, extents)
        for field, life in tiles.lifetimes.items()
        if life.is_carried
    }
    flags = (names.variable(name, Type.BOOL) for name in ("is_first", "is_returning"))
    trip = Trip(*site.symbols.fresh("step"), *flags)
    memory = Memory(tiles, node.group, site, trip, copies, tuple(lows))

    periods = build.apply(Op.FLOOR_DIV, site.start(node.axis), stencil.period)
    start, stop = (
        host.let("start", build.mul(periods, stencil.period)),
        host.let("stop", site.stop(node.axis)),
    )
    design, count = _design(memory, extents, stop, host, launcher)
    grid = launcher.grid(host, site, design, [count], few=False)

    number = names.variable("launch")
    launch = (
        Assign(trip.start, build.add(start, build.mul(number, tiles.steps))),
        Assign(trip.is_first, build.apply(Op.EQ, number, 0)),
        Assign(trip.is_returning, build.apply(Op.EQ, build.apply(Op.AND, number, 1), 1)),
        *launcher.launch(site, node, design, grid),
    )
    launches = build.mul(2, build.ceil_div(build.sub(stop, start), 2 * tiles.steps))
    return (*host.body, *map(Allocate, copies.values()), For(number, build.const(0), launches, ONE, launch))


def _design(
    memory: Memory, extents: Sequence[Var], stop: Var, host: HostCode, launcher: Launcher
) -> tuple[Design, Expr]:
    """Also gives the number of tiles."""
    tiles, names, streams = memory.tiles, memory.site.names, memory.tiles.stencil.streams
    sizes: list[Expr] = list(map(build.const, tiles.core))
    counts = [host.let("tiles", build.ceil_div(*pair)) for pair in zip(extents[streams:], sizes, strict=True)]
    if streams:
        sizes.insert(0, _rows_of_a_block(tiles, extents[0], build.mul(*counts), host, launcher))
        counts.insert(0, host.let("stretches", build.ceil_div(extents[0], sizes[0])))
    number, corner = names.variable("tile"), [names.variable("corner") for _ in sizes]
    code = TileCode(memory, corner[streams:])
    if streams:
        end_row = build.minimum(build.add(corner[0], sizes[0]), build.add(memory.corner[0], extents[0]))
        work = code.streamed(corner[0], end_row)
    else:
        left = build.maximum(build.sub(stop, memory.trip.start), 0)
        work = code.held(build.minimum(build.ceil_div(left, tiles.chain.steps), tiles.repeats))
    tile = (
        *unfold(number, corner[::-1], [build.const(0)] * len(corner), counts[::-1]),
        *(
            Assign(variable, build.add(low, build.mul(variable, size)))
            for variable, low, size in zip(corner, memory.corner, sizes, strict=True)
        ),
        *code.cleared(),
        *work,
    )
    count, threads = build.mul(*counts), tiles.block.size
    loop = For(number, Geometry("block", 0), count, Geometry("blocks", 0), tile, keep_rolled=True)
    block = (build.const(threads), ONE, ONE)
    return Design("time stencil", (loop,), block, threads, tuple(code.shared.values())), count


def _rows_of_a_block(tiles: TimeTiles, rows: Var, across: Expr, host: HostCode, launcher: Launcher) -> Expr:
    """Short stretches repeat more rows, and long ones leave multiprocessors idle. The host tries each."""
    least = max(tiles.extra_rows, 1)
    if launcher.options.tiny_tiles:
        return build.const(least)
    each = max(_RESIDENT_THREADS // (tiles.block.size * tiles.block.each), 1)
    resident = each * device_of(launcher.options.arch).multiprocessors
    best, lowest = host.let("rows", rows), host.let("ticks", build.const(Type.I64.max))
    stretches, length, ticks = (host.names.variable(name) for name in ("stretches", "rows", "ticks"))
    waves = build.ceil_div(build.mul(across, stretches), resident)
    attempt = (
        Assign(length, build.maximum(build.ceil_div(rows, stretches), least)),
        Assign(ticks, build.mul(waves, build.add(length, tiles.extra_rows))),
        If(build.apply(Op.LT, ticks, lowest), (Assign(best, length), Assign(lowest, ticks))),
    )
    host.body.append(For(stretches, ONE, build.const(_MOST_STRETCHES + 1), ONE, attempt))
    return best
