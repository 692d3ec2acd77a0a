"""The contraction strategy: shared tiles, a tile of sums in each thread's registers, and a fused epilogue."""

from __future__ import annotations

from collections.abc import Iterator

from polyacc.devices import device_of
from polyacc.ir import Allocate, Array, Assign, Body, For, Geometry, Load, Op, Stmt, StorePack, Update, build
from polyacc.ir.layout import PACK_BYTES
from polyacc.lower.contraction.engines import Engine, engine_for
from polyacc.lower.contraction.frame import Frame
from polyacc.lower.contraction.operands import THREAD
from polyacc.lower.contraction.pipeline import PART, sums
from polyacc.lower.contraction.results import at_index, finished, results
from polyacc.lower.launch import ONE, Design, HostCode, Launcher, unfold
from polyacc.lower.site import Site
from polyacc.normalize.updates import identity
from polyacc.schedule.tree import Contraction, Parallel

_BLOCK = Geometry("block", 0)
#: A part of a split sum has at least this many trips, to pay for filling its pipeline.
_FEWEST_TRIPS = 8


def lower_contraction(node: Parallel, mapping: Contraction, site: Site, launcher: Launcher) -> Body:
    frame, tile = Frame(node.band, mapping, site), mapping.tile
    engine = engine_for(frame)

    def design(*ending: Stmt) -> Design:
        body = (*frame.enter(_BLOCK), *engine.enter(), *sums(frame, engine), *ending)
        shared = tuple(dict.fromkeys(tile.buffers(mapping.sum).values()))
        return Design(
            "contraction", body, (build.const(tile.threads), ONE, ONE), tile.threads, shared, tile.min_blocks
        )

    if not mapping.is_split:
        return launcher.launch(site, node, design(results(frame, engine)), (frame.blocks, ONE, ONE))
    host, options = HostCode(site.names), launcher.options
    blocks = host.let("blocks", frame.blocks)
    wanted = (
        3
        if options.tiny_tiles
        else build.apply(Op.TRUNC_DIV, 2 * device_of(options.arch).multiprocessors, blocks)
    )
    useful = build.apply(
        Op.TRUNC_DIV, frame.summed.extent, tile.depth * (1 if options.tiny_tiles else _FEWEST_TRIPS)
    )
    count = host.let("parts", build.maximum(build.minimum(wanted, useful), 1))
    parts = build.dense_array(
        site.names.fresh("parts"), mapping.sum.variable.type, [count, blocks, *tile.sizes]
    )
    combine = _combine(frame, parts, min(launcher.block_threads, tile.rows * tile.columns))
    return (
        *host.body,
        Allocate(parts),
        *launcher.launch(site, node, design(*_publish(engine, parts)), (blocks, count, ONE)),
        *launcher.launch(
            site, node, combine, (build.mul(blocks, tile.rows * tile.columns // combine.threads), ONE, ONE)
        ),
    )


def _publish(engine: Engine, parts: Array) -> Iterator[Stmt]:
    size = min(engine.group, PACK_BYTES // parts.type.size)
    for number, row in enumerate(engine.sums):
        for first in range(0, len(row), size):
            place = Load(parts, (PART, _BLOCK, engine.offset(0, number), engine.offset(1, first)))
            yield StorePack(place, tuple(row[first : first + size]))


def _combine(frame: Frame, parts: Array, threads: int) -> Design:
    """A thread for each result adds its parts in order, so the sum is the same in every run."""
    names, op, zero = frame.names, frame.mapping.update.op, build.const(0)
    part, block, row, column = place = tuple(
        names.variable(name) for name in ("part", "block", "row", "column")
    )
    total = names.variable("sum", parts.type)
    point = (
        Assign(total, identity(op, total.type)),
        For(part, zero, parts.shape[0], ONE, (Update(total, op, Load(parts, place)),)),
        *finished(frame, total),
    )
    body = (
        *unfold(
            build.add(build.mul(_BLOCK, threads), THREAD),
            (column, row, block),
            [zero] * 3,
            parts.shape[:0:-1],
        ),
        *frame.enter(block),
        *at_index(frame, 0, row, at_index(frame, 1, column, point)),
    )
    return Design("combine", body, (build.const(threads), ONE, ONE), threads)
