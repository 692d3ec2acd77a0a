"""The CPU's planner: its strategies, in the order in which they are tried."""

from __future__ import annotations

import functools

from polyacc.options import Options
from polyacc.schedule.bands import Band
from polyacc.schedule.planner import Planner
from polyacc.schedule.strategies.chunks import map_to_chunks
from polyacc.schedule.strategies.contraction.packed import packed_contraction
from polyacc.schedule.strategies.strips import eliminate_in_strips
from polyacc.schedule.tree import Parallel


def cpu_planner(options: Options, is_thorough: bool) -> Planner:
    def map_to_cores(band: Band) -> Parallel:
        if packed := packed_contraction(band, options):
            return Parallel(band, packed)
        return map_to_chunks(band)

    tilings = (functools.partial(eliminate_in_strips, options),) if is_thorough else ()
    # On a few cores, atomics and untiled wavefronts cost more than they gain.
    return Planner(
        map_to_cores, allow_atomics=False, allow_skewing=False, is_thorough=is_thorough, tilings=tilings
    )
