"""The order in which NumPy adds a row of floats, in plain Python that is inlined under `exact=True`."""

from typing import Any

import numpy as np

#: Running sums in a block. Fewer terms than this are added in order.
LANES = 8
_LARGEST_BLOCK = 128
_DEEPEST_SPLIT = 64


def pairwise_sum(terms: Any) -> Any:
    """The row is halved until the blocks are short. A stack holds the sums that wait for their other half."""
    waiting = np.empty(_DEEPEST_SPLIT, terms.dtype)
    total, start, depth = terms.dtype.type(0), 0, 0
    while start < len(terms):
        size, completed = _block_at(start, len(terms))
        total = _block_sum(terms, start, size)
        for _ in range(completed):
            depth -= 1
            total = waiting[depth] + total
        waiting[depth] = total
        start, depth = start + size, depth + 1
    return total


def _block_at(start: int, count: int) -> tuple[int, int]:
    """The size of the block that starts there, and the number of second halves that end with it."""
    low, size, completed = 0, count, 0
    while size > _LARGEST_BLOCK:
        half = size // (2 * LANES) * LANES
        if start < low + half:
            size, completed = half, 0
        else:
            low, size, completed = low + half, size - half, completed + 1
    return size, completed


def _block_sum(terms: Any, start: int, size: int) -> Any:
    sums, even = np.zeros(LANES, terms.dtype), size // LANES * LANES
    for at in range(even):
        sums[at % LANES] += terms[start + at]
    total = ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]))
    for at in range(even, size):
        total += terms[start + at]
    return total
