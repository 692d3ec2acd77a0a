"""Recognises a map whose arrays disagree on which of two axes is contiguous."""

from __future__ import annotations

from polyacc.ir import Op, build
from polyacc.model.ranges import static_extent
from polyacc.schedule.bands import Band
from polyacc.schedule.strides import SECTOR_BYTES, element_steps
from polyacc.schedule.tree import Threads

#: The side of a tile in shared memory.
TILE = 32
_THIN = 8
_LONG = 4096


def find_transpose(band: Band, mapping: Threads) -> Threads | None:
    """The same mapping with the other contiguous axis second, and tiles through shared memory."""
    if band.deferred or band.has_inner_loops:
        return None
    x, *others = mapping.axes
    along_x = element_steps(band.group, x, band.axes)
    for y in others:
        along_y = element_steps(band.group, y, band.axes)
        if any(
            step >= SECTOR_BYTES and along_y.get(key) == key[1].type.size for key, step in along_x.items()
        ):
            scope = band.group.region.scope
            extents = [static_extent(scope, axis.low, axis.high) for axis in (x, y)]
            is_thin = build.all_of(
                [
                    build.apply(Op.LT, build.minimum(*extents), _THIN),
                    build.apply(Op.GT, build.maximum(*extents), _LONG),
                ]
            )
            if not scope.witness.choose("transpose", 1, (0,)):
                return None
            if scope.witness.assume(build.negate(is_thin), "the transposed arrays are not long and thin"):
                return Threads((x, y, *(axis for axis in others if axis is not y)), transposes=True)
    return None
