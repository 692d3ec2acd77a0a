"""A map through tiles in shared memory, so that each array moves along its own contiguous axis.

threads along y:  load the transposed inputs into tiles;   barrier
threads along x:  run the points, with tiles for those;    barrier
threads along y:  store the transposed outputs from tiles
"""

from __future__ import annotations

from polyacc.ir import Array, Assign, Barrier, Body, Expr, For, Geometry, If, Load, Op, Stmt, Var, build, walk
from polyacc.ir.evaluate import can_evaluate
from polyacc.ir.layout import shared_layout
from polyacc.ir.program import MAX_STATIC_SHARED_BYTES
from polyacc.lower import elements
from polyacc.lower.launch import ONE, Design, HostCode, Launcher, unfold
from polyacc.lower.packs import is_contiguous
from polyacc.lower.site import Site
from polyacc.schedule.strategies.transpose import TILE
from polyacc.schedule.tree import Parallel, Threads


def lower_transpose(node: Parallel, mapping: Threads, site: Site, launcher: Launcher) -> Body | None:
    """None if no element can go through a tile."""
    x, y, *batch = mapping.axes
    point = site.within(mapping.axes).run(node.band.point.domains)
    inside: Expr = build.all_of(build.apply(Op.LT, axis.variable, site.stop(axis)) for axis in (x, y))
    match point:
        case (If(condition, then, ()),) if can_evaluate(condition):  # a triangle's, say
            point, inside = then, build.all_of([inside, condition])
    # The padding spreads a tile's columns over the banks.
    tiles: dict[Load, Array] = {}
    for element in _transposed(point, x.variable, y.variable):
        tile = build.dense_array(site.names.fresh("tile"), element.type, [TILE, TILE + 1])
        if shared_layout([*tiles.values(), tile]).size <= MAX_STATIC_SHARED_BYTES:
            tiles[element] = tile
    if not tiles:
        return None

    corner_x, corner_y, number = (site.names.variable(name) for name in ("corner", "corner", "tile"))
    slot = (build.sub(x.variable, corner_x), build.sub(y.variable, corner_y))
    staged = {element: Load(tile, slot) for element, tile in tiles.items()}
    lines = launcher.block_threads // TILE

    def over_tile(along: tuple[Var, Var], across: tuple[Var, Var], body: Body) -> list[Stmt]:
        stmts: list[Stmt] = [Assign(along[0], build.add(along[1], Geometry("thread", 0)))]
        for line in range(0, TILE, lines):
            stmts += [Assign(across[0], build.add(across[1], Geometry("thread", 1), line)), If(inside, body)]
        return [*stmts, Barrier()] if body else []

    on_x, on_y = (x.variable, corner_x), (y.variable, corner_y)
    loads = tuple(Assign(staged[e], e) for e in tiles if elements.needs_old_value(point, e))
    stores = tuple(Assign(e, staged[e]) for e in tiles if e in elements.written(point))
    counts = [*(build.ceil_div(site.extent(axis), TILE) for axis in (x, y)), *map(site.extent, batch)]
    starts = [build.const(0), build.const(0), *map(site.start, batch)]
    body = (
        *unfold(number, [corner_x, corner_y, *(axis.variable for axis in batch)], starts, counts),
        Assign(corner_x, build.add(site.start(x), build.mul(corner_x, TILE))),
        Assign(corner_y, build.add(site.start(y), build.mul(corner_y, TILE))),
        *over_tile(on_y, on_x, loads),
        *over_tile(on_x, on_y, walk.replace_expressions(point, staged)),
        *over_tile(on_y, on_x, stores),
    )
    count = build.mul(*counts)
    loop = For(number, Geometry("block", 0), count, Geometry("blocks", 0), body, keep_rolled=True)
    block = (build.const(TILE), build.const(lines), ONE)
    design = Design("map", (loop,), block, launcher.block_threads, tuple(tiles.values()))
    host = HostCode(site.names)
    grid = launcher.grid(host, site, design, [count], few=False)
    return (*host.body, *launcher.launch(site, node, design, grid))


def _transposed(point: Body, x: Var, y: Var) -> list[Load]:
    """The elements that are contiguous along y, and can be read before the point and written after it."""
    touched, written = elements.touched(point), elements.written(point)
    first_write = next((at for at, stmt in enumerate(point) if elements.written((stmt,))), len(point))
    found = []
    for element in touched:
        if not is_contiguous(element, y) or x not in walk.variables(*element.indices):
            continue
        if not elements.is_steady(point, element) or not elements.always_touches(point, element):
            continue
        others = [other for other in touched if other.array == element.array and other != element]
        if element in written:
            can_move = not others and elements.always_writes(point, element)
        else:
            read_late = element in walk.expressions(point[first_write + 1 :]) or _is_compound(
                point, first_write
            )
            can_move = not read_late or not any(other in written for other in others)
        if can_move:
            found.append(element)
    return found


def _is_compound(point: Body, at: int) -> bool:
    return at < len(point) and bool(walk.bodies(point[at]))
