"""Steepest-descent flow directions on a terrain, then each cell's path to its sink."""

import itertools
import math

import numpy as np

EXPECT = "parallel"
NEIGHBOURS = [(-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1)]


def kernel(height, cell_size):
    rows, columns = height.shape
    downhill = np.empty((rows, columns), dtype=np.int64)
    for i, j in np.ndindex(rows, columns):
        steepest, target = 0.0, -1
        for di, dj in NEIGHBOURS:
            if not (0 <= i + di < rows and 0 <= j + dj < columns):
                continue
            slope = (height[i, j] - height[i + di, j + dj]) / (cell_size * math.hypot(di, dj))
            if slope > steepest:
                steepest, target = slope, (i + di) * columns + j + dj
        downhill[i, j] = target

    area = np.zeros(rows * columns, dtype=np.int32)
    flat = downhill.ravel()
    longest = 0
    for i, j in itertools.product(range(rows), range(columns)):
        cell, length = i * columns + j, 0
        while cell >= 0:
            area[cell] += 1
            cell = flat[cell]
            length += 1
        longest = max(longest, length)
    return area.reshape(rows, columns), longest


def calls(rng):
    y, x = np.mgrid[:23, :31]
    yield (0.3 * y + np.sin(x / 3) + rng.normal(0, 0.1, x.shape)).astype(np.float32), 30.0
