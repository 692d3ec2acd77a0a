"""Chooses the shape of a block and the steps of a launch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from polyacc.devices import Device, device_of
from polyacc.ir import Expr, Op, build
from polyacc.normalize.witness import Witness
from polyacc.options import Options
from polyacc.schedule.stencils import BlockShape, Field, Lifetime, Stencil, TimeTiles, chain_of

#: By the number of the grid's axes. With fewer than three, the first that fits is the default.
_BLOCKS = {
    1: (BlockShape((256,), 4), BlockShape((256,), 2), BlockShape((128,), 8)),
    2: (BlockShape((256,), 1), BlockShape((128,), 1), BlockShape((128,), 2)),
    3: (BlockShape((8, 32), 4), BlockShape((8, 32), 3), BlockShape((8, 32), 2), BlockShape((8, 32), 1)),
}
_TINY_BLOCKS = {1: BlockShape((16,), 2), 2: BlockShape((24,), 1), 3: BlockShape((7, 14), 2)}
_TINY_PERIODS = 2

#: A kernel's code grows with its stages, and with the cells of a thread.
_MOST_STAGE_CELLS = 64
_MOST_WIDE_STAGES = 12
_MOST_REPEATS = 256
#: A thread of these blocks may have 255 registers, some of which it needs for arithmetic.
_FREE_REGISTERS = 176
#: What a field's addresses and tests take for each cell of a thread that streams.
_FIELD_REGISTERS = 14

#: Costs are in cycles of one multiprocessor, which moves about this many bytes in each.
_MEMORY_BYTES = 12
_SHARED_BYTES = 128
_STAGE_CYCLES = 0.1
_TYPICAL_ROWS = 64

#: On a grid of fewer cells, launches cost more than memory does.
_SMALL_GRID = 1 << 16
_FEW_STEPS = 4
_NARROW = 4


def choose_tiles(
    stencil: Stencil,
    lifetimes: Mapping[Field, Lifetime],
    extents: Sequence[Expr],
    witness: Witness,
    options: Options,
) -> TimeTiles | None:
    """`extents` has that of time, then those of the grid. None where a sweep a launch is better."""
    rank, device = len(stencil.axes), device_of(options.arch)
    blocks = (_TINY_BLOCKS[rank],) if options.tiny_tiles else _BLOCKS[rank]
    fitting = {str(block): list(_fitting(stencil, lifetimes, block, device)) for block in blocks}
    if not (names := [name for name, tilings in fitting.items() if tilings]):
        return None
    if rank == 3:
        names.sort(key=lambda name: min(map(_cycles, fitting[name])))
    tilings = fitting[witness.choose("stencil.block", names[0], names)]
    if options.tiny_tiles:
        default = tilings[:_TINY_PERIODS][-1].steps
    else:
        default = _best_steps(tilings, extents, witness)
    by_steps = {tiles.steps: tiles for tiles in tilings}
    return by_steps.get(witness.choose("stencil.steps", default, [0, *by_steps]))


def _fitting(
    stencil: Stencil, lifetimes: Mapping[Field, Lifetime], block: BlockShape, device: Device
) -> Iterator[TimeTiles]:
    """By increasing steps, for as long as they fit a block."""
    periods = repeats = 1
    while True:
        chain = chain_of(stencil, periods)
        halo = tuple((low * repeats, high * repeats) for low, high in chain.reach)
        tiles = TimeTiles(chain, repeats, block, halo, lifetimes)
        if not _fits(tiles, device):
            return
        yield tiles
        periods, repeats = (periods + 1, 1) if stencil.streams else (1, 2 * repeats)


def _fits(tiles: TimeTiles, device: Device) -> bool:
    block, stages = tiles.block, tiles.chain.stages
    kept = [(version.field.array.type.size, keeping) for version, keeping in tiles.keeping.items()]
    rows = sum(-(-size // 4) * keeping.window for size, keeping in kept)
    latest = sum(-(-field.array.type.size // 4) for field in tiles.stencil.fields)
    addressing = _FIELD_REGISTERS * len(tiles.stencil.fields) * tiles.stencil.streams
    shared = sum(size * math.prod(keeping.shared_shape(block)) + 16 for size, keeping in kept)
    return (
        all(4 * core >= cells for core, cells in zip(tiles.core, block.cells, strict=True))
        and tiles.repeats <= _MOST_REPEATS
        and len(stages) * block.each <= _MOST_STAGE_CELLS
        and sum(stage.sweep.is_wide for stage in stages) <= _MOST_WIDE_STAGES
        and (rows + latest + addressing) * block.each <= _FREE_REGISTERS
        and shared <= device.shared_bytes
    )


def _best_steps(tilings: Sequence[TimeTiles], extents: Sequence[Expr], witness: Witness) -> int:
    best = min(tilings, key=_cycles)
    steps, *grid = extents
    across = list(zip(grid[best.stencil.streams :], best.core, strict=True))
    padded = [*grid[: best.stencil.streams], *(build.maximum(extent, core) for extent, core in across)]
    is_small = build.all_of(
        [
            *(build.apply(Op.LE, extent, _SMALL_GRID) for extent in grid),
            build.apply(Op.LE, build.mul(*padded), _SMALL_GRID),
        ]
    )
    if not best.stencil.streams and witness.assume(is_small, "the stencil's grid is small"):
        halves = [tiles for tiles in tilings if 2 * tiles.core[0] >= tiles.block.cells[0]]
        return (halves or tilings[:1])[-1].steps
    if _cycles(best) >= _cycles_of_plain_sweeps(best.stencil):
        return 0
    is_worth_it = build.all_of(
        [
            # A block that streams does the work of all its steps, even of those past the end of the loop.
            build.apply(Op.GE, steps, max(_FEW_STEPS, best.chain.steps)),
            *(build.apply(Op.GE, extent, core // _NARROW) for extent, core in across),
        ]
    )
    reason = "the stencil's grid is small, or has the width and the steps for time tiles"
    return best.steps if witness.assume(build.any_of([is_small, is_worth_it]), reason) else 0


def _cycles(tiles: TimeTiles) -> float:
    """For one cell and step, as if nothing overlapped."""
    block = tiles.block
    waste = math.prod(block.cells) / math.prod(tiles.core)
    if tiles.stencil.streams:
        waste *= 1 + tiles.extra_rows / _TYPICAL_ROWS
    carried = sum(field.array.type.size for field, life in tiles.lifetimes.items() if life.is_carried)
    shared = 0
    for version, uses in tiles.chain.uses.items():
        reads = {(age, *block.owner(cell, to)) for age, to in uses for cell in range(block.each)}
        accesses = sum(bool(distance) for _, distance, _ in reads) + len(tiles.keeping[version].shared_cells)
        shared += version.field.array.type.size * accesses
    inside = shared / block.each / _SHARED_BYTES + _STAGE_CYCLES * len(tiles.chain.stages)
    return (carried * (waste + 1) / _MEMORY_BYTES + waste * inside * tiles.repeats) / tiles.steps


def _cycles_of_plain_sweeps(stencil: Stencil) -> float:
    moved = sum(
        field.array.type.size
        for sweep in stencil.sweeps
        if sweep.is_wide
        for field in {tap.field for tap in sweep.reads}
    )
    stages = _STAGE_CYCLES * len(stencil.sweeps)
    return (moved / _MEMORY_BYTES + stages) / stencil.period
