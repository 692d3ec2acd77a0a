"""The CPU's planner: its strategies, in the order in which they are tried."""

from __future__ import annotations

import functools
from dataclasses import replace

from polyacc.options import Options
from polyacc.schedule.bands import Band
from polyacc.schedule.cpu.chunks import map_to_chunks
from polyacc.schedule.cpu.waves import tile_in_waves
from polyacc.schedule.planner import Planner
from polyacc.schedule.strategies.contraction.packed import packed_contraction
from polyacc.schedule.strategies.pivots import save_pivots
from polyacc.schedule.strategies.splitting import split_loop
from polyacc.schedule.strategies.strips import eliminate_in_strips
from polyacc.schedule.tree import Parallel


def cpu_planner(options: Options, is_thorough: bool) -> Planner:
    def map_to_cores(band: Band) -> Parallel | None:
        if packed := packed_contraction(band, options):
            return Parallel(band, packed)
        return map_to_chunks(band, options)

    tilings = (
        functools.partial(eliminate_in_strips, options),
        functools.partial(save_pivots, options),
        split_loop,
        functools.partial(tile_in_waves, options),
    )
    # On a few cores, an untiled wavefront costs more than it gains.
    last = Planner(
        map_to_cores,
        allow_atomics=False,
        allow_skewing=False,
        is_thorough=is_thorough,
        tilings=tilings if is_thorough else (),
    )
    # Scatters and column sums get private bins. Where those would be too many, the band is planned again.
    return replace(last, allow_atomics=True, allow_column_sums=is_thorough, fallback=last)
