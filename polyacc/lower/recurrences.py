"""A thread for each row of a recurrence, fed by its whole block through tiles in shared memory.

A thread runs its row in the source's order, so the scalars that it carries stay in its registers.
"""

from __future__ import annotations

from polyacc.devices import device_of
from polyacc.ir import Assign, Barrier, Body, Op, build, walk
from polyacc.lower.buffers import Tile, allot_buffers
from polyacc.lower.launch import ONE, Design, Launcher, unfold
from polyacc.lower.loops import only_if
from polyacc.lower.site import Site
from polyacc.lower.staging import THREAD, Stage
from polyacc.lower.tile_launch import launch_tiles
from polyacc.lower.totals import Totals
from polyacc.schedule.group import Group, stretch
from polyacc.schedule.tree import Parallel, Recurrences

#: Two such blocks fit on the multiprocessor of a large GPU.
_MOST_BYTES = 96 * 1024


def lower_recurrences(node: Parallel, mapping: Recurrences, site: Site, launcher: Launcher) -> Body:
    row, *batch = mapping.axes
    name, corner = site.symbols.fresh("corner")
    inside = site.within(batch)
    strip = Group(
        node.group.region, stretch(node.group.domains_at(batch), row.coordinate, name, mapping.rows), ()
    )
    # A local array is there once for each thread, whether or not that has a row.
    used = walk.written_by(stmt for statement in strip.statements for stmt in statement.body)
    threads = max(mapping.rows, launcher.block_threads if used.isdisjoint(site.homes.private) else 0)

    loops = {each: strip.only(each.statements) for each in mapping.walks if each.columns}
    columns = {each: loops[each].axes([each.columns], "column")[0] for each in mapping.walks if each.columns}
    fixed = [other.coordinate for other in batch]
    tiles = [
        Tile(
            stretch(loops[each].domains, axis.coordinate, axis.name, mapping.columns),
            row.coordinate,
            [axis.coordinate, *fixed],
        )
        for each, axis in columns.items()
    ]
    most_bytes = min(device_of(launcher.options.arch).shared_bytes, _MOST_BYTES)
    buffers = dict(zip(columns, allot_buffers(tiles, 2, most_bytes, inside), strict=True))
    shared = tuple(dict.fromkeys(buffer.array for each in buffers.values() for buffer in each))

    def in_each_row(body: Body) -> Body:
        return *only_if(build.apply(Op.LT, THREAD, mapping.rows), body), Barrier()

    work: Body = ()
    for each in mapping.walks:
        own = node.band.point.only(each.statements).domains
        if each not in columns:
            work += in_each_row(inside.run(own))
            continue
        axis = columns[each]
        in_loop = inside.knowing(loops[each].occurs, axis.span)
        stage = Stage(buffers[each], in_loop, threads, launcher.options, site.names.variable("copy"))
        code = in_each_row(stage.site.run(stretch(own, axis.coordinate, axis.name, mapping.columns)))
        loop = stage.pipelined(axis, mapping.columns, code, mapping.rows, inside)
        work += only_if(inside.condition(loops[each].occurs), (loop,))

    block = site.names.variable("strip")
    counts = [build.ceil_div(site.extent(row), mapping.rows), *map(site.extent, batch)]
    body = (
        *unfold(
            block,
            [corner, *(axis.variable for axis in batch)],
            [build.const(0), *map(site.start, batch)],
            counts,
        ),
        Assign(corner, build.add(site.start(row), build.mul(corner, mapping.rows))),
        Assign(row.variable, build.add(corner, THREAD)),
        *work,
    )
    design = Design("recurrence", body, (build.const(threads), ONE, ONE), threads, shared)
    return launch_tiles(launcher, Totals.of(node.band, site), node, design, block, build.mul(*counts))
