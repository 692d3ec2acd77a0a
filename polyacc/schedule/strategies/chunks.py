"""The CPU's strategy: threads share out the slowest axis, and keep the source's order within a stretch."""

from __future__ import annotations

from polyacc.ir.program import WARP_SIZE
from polyacc.schedule.bands import Band, narrowed
from polyacc.schedule.strides import fastest_first
from polyacc.schedule.tree import Chunks, Parallel


def map_to_chunks(band: Band) -> Parallel:
    slowest_first = fastest_first(band.group, band.axes)[::-1]
    long = (axis for axis in slowest_first if (axis.constant_extent or WARP_SIZE) >= WARP_SIZE)
    return Parallel(narrowed(band, next(long, slowest_first[0])), Chunks())
