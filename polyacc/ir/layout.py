"""The one rule that places values in parameter buffers, shared memory and private frames."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from polyacc.ir.expressions import Array, Const, Var

POINTER_BYTES = 8
#: The widest single access, and so the alignment of a shared array.
PACK_BYTES = 16


@dataclass(frozen=True, slots=True)
class Layout:
    offsets: tuple[int, ...]
    #: Up to the end of the last slot, with no padding after it.
    size: int


def lay_out(slots: Iterable[tuple[int, int]]) -> Layout:
    """Places slots, given as (size, alignment), in order."""
    offsets, end = [], 0
    for size, alignment in slots:
        offsets.append(-(-end // alignment) * alignment)
        end = offsets[-1] + size
    return Layout(tuple(offsets), end)


def parameter_layout(parameters: Iterable[Var | Array]) -> Layout:
    sizes = (POINTER_BYTES if isinstance(item, Array) else item.type.size for item in parameters)
    return lay_out((size, size) for size in sizes)


def shared_layout(arrays: Iterable[Array]) -> Layout:
    return lay_out((constant_bytes(array) or 0, PACK_BYTES) for array in arrays)


def constant_bytes(array: Array) -> int | None:
    """The size of a dense array, if its shape is constant."""
    extents = [int(extent.value) for extent in array.shape if isinstance(extent, Const)]
    return math.prod(extents) * array.type.size if len(extents) == len(array.shape) else None
