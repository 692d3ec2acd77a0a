"""How far the effects of a window's false ends spread, and the windows that keep them out of each chunk.

A window is a stretch of a chunked axis, which the function takes for the whole. Positions are those of an
axis of length `n`. An array that is longer by `c` has the window's elements and `c` more.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from polyacc.dask.errors import Obstacle
from polyacc.dask.forms import Side
from polyacc.ir import Array, Position

_WIDEST_HALO = 100_000


@dataclass(eq=False)
class Sweep:
    """A loop along the axis, whose iterations are independent."""

    #: The least and greatest offset from the position at which it reads each array.
    reads: dict[Array, tuple[float, float]] = field(default_factory=dict)
    writes: dict[Array, int] = field(default_factory=dict)
    #: The positions at the start, and at the end, that do something of their own for being there.
    margins: tuple[float, float] = (-math.inf, -math.inf)


@dataclass(frozen=True)
class EndWrite:
    array: Array
    side: Side
    depth: float


@dataclass(frozen=True)
class Repeat:
    position: Position
    times: float
    effects: Sequence[Effect]


Effect: TypeAlias = Sweep | EndWrite | Repeat
#: For each array, the elements below the first figure may be wrong, and those from `n` less the second.
Depths: TypeAlias = dict[Array, tuple[float, float]]


@dataclass(frozen=True)
class Halo:
    before: int
    after: int
    #: Of a window that is not the whole axis.
    least_length: int


@dataclass(frozen=True)
class Window:
    start: int
    stop: int
    #: The chunk, counted from `start`. The last one has no stop, since arrays may differ in length.
    kept: slice


def spread(effects: Iterable[Effect], excess: Mapping[Array, int]) -> Depths:
    """`excess` has every array that lies along the axis, and by how much it is longer than that."""
    depths: Depths = {array: (0, -longer) for array, longer in excess.items()}
    _spread(effects, depths)
    return depths


def _spread(effects: Iterable[Effect], depths: Depths) -> None:
    def deepen(array: Array, start: float, end: float) -> None:
        depths[array] = max(depths[array][0], start), max(depths[array][1], end)

    for effect in effects:
        match effect:
            case EndWrite(array, "start", depth):
                deepen(array, depth, -math.inf)
            case EndWrite(array, _, depth):
                deepen(array, -math.inf, depth)
            case Sweep(reads, writes, (start, end)):
                for array, (low, high) in reads.items():
                    start, end = max(start, depths[array][0] - low), max(end, depths[array][1] + high)
                for array, offset in writes.items():
                    deepen(array, start + offset, end - offset)
            case Repeat():
                _repeat(effect, depths)


def _repeat(loop: Repeat, depths: Depths) -> None:
    """What still grows after an iteration for each array grows for ever."""
    is_open_ended = loop.times == math.inf
    for _ in range(len(depths) + 2 if is_open_ended else int(max(loop.times, 0))):
        before = dict(depths)
        _spread(loop.effects, depths)
        if depths == before:
            return
        if max(map(max, depths.values())) > _WIDEST_HALO:
            raise Obstacle(loop.position, f"this loop's iterations widen the halo beyond {_WIDEST_HALO:,}")
    if is_open_ended:
        raise Obstacle(loop.position, "the halo grows with this loop's iterations, which the data decide")


def windows(cuts: Sequence[int], length: int, halo: Halo) -> list[Window]:
    """One for each chunk. `cuts` are where the chunks after the first begin."""
    found = []
    for first, following in zip([0, *cuts], [*cuts, length], strict=True):
        start = max(first - halo.before, 0)
        stop = min(max(following + halo.after, start + halo.least_length), length)
        start = max(min(start, stop - halo.least_length), 0)
        found.append(
            Window(start, stop, slice(first - start, following - start if following < length else None))
        )
    return found
