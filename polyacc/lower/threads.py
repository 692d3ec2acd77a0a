"""The map strategy: a thread for each point, in loops that wrap around the grid."""

from __future__ import annotations

from polyacc.ir import Assign, Body, Expr, For, Geometry, If, Op, Var, build
from polyacc.ir.program import MAX_BLOCK, WARP_SIZE
from polyacc.lower.launch import ONE, Design, HostCode, Launcher, power_of_two, unfold
from polyacc.lower.packs import Packing, find_packing
from polyacc.lower.site import Site
from polyacc.lower.totals import Totals
from polyacc.schedule.tree import Parallel, Threads


def lower_threads(node: Parallel, mapping: Threads, site: Site, launcher: Launcher) -> Body:
    """The first axis lies along x, the second along y, and all others are folded into z."""
    totals = Totals.of(node.band, site)
    x, *outer = mapping.axes
    body = totals.site.within(mapping.axes).run(node.band.point.domains)
    extents = [site.extent(axis) for axis in mapping.axes]
    packing = find_packing(body, x.variable)
    if packing and node.group.region.scope.witness.choose("packs", 1, (0,)):
        body = _packed_loop(packing, site.start(x), site.stop(x), site)
        extents[0] = build.ceil_div(extents[0], packing.width)
    else:
        body = _wrapping_loop(x.variable, site.start(x), site.stop(x), 0, body)
    if outer:
        body = _wrapping_loop(outer[0].variable, site.start(outer[0]), site.stop(outer[0]), 1, body)
    if folded := outer[1:]:
        number = site.names.variable("point")
        point = unfold(
            number, [axis.variable for axis in folded], [site.start(axis) for axis in folded], extents[2:]
        )
        extents[2:] = [build.mul(*extents[2:])]
        body = _wrapping_loop(number, build.const(0), extents[2], 2, point + body)

    host = HostCode(site.names)
    extents = [host.let("extent", extent) for extent in extents]
    block = _block_shape(host, extents, launcher.block_threads)
    design = Design("reduction" if node.band.atomics else "map", body, block, launcher.block_threads)
    return totals.launch(launcher, host, node, design, list(map(build.ceil_div, extents, block)))


def _block_shape(host: HostCode, extents: list[Expr], threads: int) -> tuple[Expr, ...]:
    """A warp along x if the extent fills one, then as much of y and z as there is. x takes what is left."""
    if len(extents) == 1:
        return build.const(threads), ONE, ONE
    taken: Expr = host.let("threads", power_of_two(extents[0], WARP_SIZE))
    outer: list[Expr] = [ONE, ONE]
    for at, extent in enumerate(extents[1:]):
        fitting = power_of_two(extent, min(threads, MAX_BLOCK[at + 1]))
        outer[at] = host.let("threads", build.minimum(fitting, build.apply(Op.TRUNC_DIV, threads, taken)))
        taken = build.mul(taken, outer[at])
    return host.let("threads", build.apply(Op.TRUNC_DIV, threads, build.mul(*outer))), *outer


def _wrapping_loop(counter: Var, start: Expr, stop: Expr, axis: int, body: Body) -> Body:
    size = Geometry("threads", axis)
    first = build.add(start, build.mul(Geometry("block", axis), size), Geometry("thread", axis))
    return (For(counter, first, stop, build.mul(Geometry("blocks", axis), size), body, keep_rolled=True),)


def _packed_loop(packing: Packing, start: Expr, stop: Expr, site: Site) -> Body:
    """Each block takes a tile. Threads take its whole aligned packs, then share the rest point by point."""
    width, thread, threads = packing.width, Geometry("thread", 0), Geometry("threads", 0)
    tile, end, rest, first = (site.names.variable(name) for name in ("tile", "end", "rest", "first"))
    size = build.mul(threads, width)
    packed = build.apply(Op.AND, build.sub(end, tile), -width)
    body = (
        Assign(end, build.minimum(build.add(tile, size), stop)),
        Assign(rest, build.add(tile, build.select(packing.is_aligned(tile, width), packed, 0))),
        Assign(first, build.add(tile, build.mul(thread, width))),
        If(build.apply(Op.LT, first, rest), packing.code(first, [{}] * width, site.names)),
        For(packing.along, build.add(rest, thread), end, threads, packing.body, keep_rolled=True),
    )
    begin = build.add(start, build.mul(Geometry("block", 0), size))
    return (For(tile, begin, stop, build.mul(Geometry("blocks", 0), size), body, keep_rolled=True),)
