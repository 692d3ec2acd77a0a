"""The planner for each target: its strategies, in the order in which they are tried."""

from __future__ import annotations

from dataclasses import replace

from polyacc.options import Options
from polyacc.schedule.bands import Band
from polyacc.schedule.planner import Planner
from polyacc.schedule.strategies.chunks import map_to_chunks
from polyacc.schedule.strategies.contraction import TINY_TILE, find_contraction, is_worth_tiling
from polyacc.schedule.strategies.rows import find_rows
from polyacc.schedule.strides import fastest_first
from polyacc.schedule.tree import Parallel, Threads


def planner_for(options: Options, is_thorough: bool) -> Planner:
    if options.target == "cpu":
        # On a few cores, atomics and untiled wavefronts cost more than they gain.
        return Planner(map_to_chunks, allow_atomics=False, allow_skewing=False, is_thorough=is_thorough)

    def map_to_threads(band: Band) -> Parallel:
        return Parallel(band, Threads(tuple(fastest_first(band.group, band.axes))))

    def map_to_gpu(band: Band) -> Parallel:
        if contraction := find_contraction(band):
            if options.tiny_tiles:
                return Parallel(band, replace(contraction, tile=TINY_TILE))
            if is_worth_tiling(band, contraction):
                return Parallel(band, contraction)
        if rows := find_rows(band):
            return Parallel(band, rows)
        return map_to_threads(band)

    map_band = map_to_gpu if is_thorough else map_to_threads
    return Planner(map_band, allow_atomics=True, allow_skewing=True, is_thorough=is_thorough)
