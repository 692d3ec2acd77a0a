"""The planner for each target: its strategies, in the order in which they are tried."""

from __future__ import annotations

import functools
from dataclasses import replace

from polyacc.options import Options
from polyacc.schedule.bands import Band
from polyacc.schedule.cpu.planner import cpu_planner
from polyacc.schedule.planner import Planner
from polyacc.schedule.strategies.blocked import block_elimination
from polyacc.schedule.strategies.column_panels import find_column_panels
from polyacc.schedule.strategies.contraction import find_contraction, tiled_for_the_call
from polyacc.schedule.strategies.pivots import save_pivots
from polyacc.schedule.strategies.recurrences import find_recurrences
from polyacc.schedule.strategies.rows import can_split, find_rows, with_rows_in_registers
from polyacc.schedule.strategies.scan import plan_scans
from polyacc.schedule.strategies.sparse_rows import find_sparse_rows
from polyacc.schedule.strategies.splitting import split_loop
from polyacc.schedule.strategies.stencil import tile_in_time
from polyacc.schedule.strategies.transpose import find_transpose
from polyacc.schedule.strategies.wavefront import tile_wavefront, wavefront_with_totals
from polyacc.schedule.strides import fastest_first
from polyacc.schedule.tree import Parallel, Threads
from polyacc.schedule.workspaces import around_large_arrays


def planner_for(options: Options, is_thorough: bool) -> Planner:
    if options.target == "cpu":
        return cpu_planner(options, is_thorough)

    def map_to_threads(band: Band) -> Parallel:
        return Parallel(band, Threads(tuple(fastest_first(band.group, band.axes))))

    if not is_thorough:
        return Planner(map_to_threads, allow_atomics=True, allow_skewing=False, is_thorough=False)

    def map_to_gpu(band: Band, insist: bool = True) -> Parallel | None:
        if (found := find_contraction(band)) and (contraction := tiled_for_the_call(band, found, options)):
            return Parallel(band, contraction)
        if panels := find_column_panels(band, options):
            return Parallel(band, panels)
        if rows := find_rows(band):
            mapping = with_rows_in_registers(band, rows, options, insist)
            return Parallel(band, mapping) if mapping else None
        if band.column_sums:
            return None
        threads = Threads(tuple(fastest_first(band.group, band.axes)), sparse_rows=find_sparse_rows(band))
        return Parallel(
            band, find_recurrences(band, threads, options) or find_transpose(band, threads) or threads
        )

    def stays_splittable(band: Band) -> bool:
        rows = find_rows(band)
        return rows is None or can_split(band, rows)

    last = Planner(
        functools.partial(map_to_gpu, insist=False),
        allow_atomics=True,
        allow_skewing=True,
        tilings=(
            functools.partial(around_large_arrays, options),
            functools.partial(block_elimination, options),
            functools.partial(save_pivots, options),
            split_loop,
            functools.partial(tile_in_time, options),
            functools.partial(plan_scans, options=options),
            wavefront_with_totals,
        ),
        tile_wavefront=functools.partial(tile_wavefront, options=options),
    )
    # Rows too long for a block are planned again without the fusion that keeps them from being split, and
    # what still has no strategy then, without column sums.
    unfused = replace(last, allow_column_sums=True, may_fuse=stays_splittable, fallback=last)
    return replace(
        last,
        map_band=map_to_gpu,
        allow_column_sums=True,
        holds_columns=lambda band: find_column_panels(band, options) is not None,
        fallback=unfused,
    )
