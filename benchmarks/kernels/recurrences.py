"""PolyBench's dynamic programs and its recursive filter."""

import math

import numpy as np

from benchmarks.kernels.definition import Array, kernel, triangle


def deriche_taps(alpha: float) -> Array:
    """Two input weights for each direction and two feedback weights, for a smoother with unit gain."""
    decay = math.exp(-alpha)
    gain = (1 - decay) ** 2 / (1 + 2 * alpha * decay - decay**2)
    inputs = [1, decay * (alpha - 1), decay * (alpha + 1), -(decay**2)]
    return np.array([*(gain * weight for weight in inputs), 2 * decay, -(decay**2)], np.float32)


def smooth_rows(source: Array, taps: Array, target: Array) -> None:
    """The sum of a causal and an anticausal second-order recursive filter."""
    m, n = source.shape
    for i in range(m):
        x1 = y1 = y2 = np.float32(0)
        for j in range(n):
            y = taps[0] * source[i, j] + taps[1] * x1 + taps[4] * y1 + taps[5] * y2
            target[i, j] = y
            x1, y1, y2 = source[i, j], y, y1
        x1 = x2 = y1 = y2 = np.float32(0)
        for j in range(n - 1, -1, -1):
            y = taps[2] * x1 + taps[3] * x2 + taps[4] * y1 + taps[5] * y2
            target[i, j] += y
            x1, x2, y1, y2 = source[i, j], x1, y, y1


@kernel(
    "deriche",
    dtype="float32",
    sizes=[(64, 64), (192, 128), (720, 480), (4096, 2160), (7680, 4320)],
    make=lambda data, m, n: (data.random(m, n) + 1, deriche_taps(0.25), data.zeros(m, n), data.zeros(m, n)),
    flops=lambda m, n: 30 * m * n,
    elements=lambda m, n: 2 * m * n,
    outputs="out",
)
def deriche(image: Array, taps: Array, out: Array, across: Array) -> None:
    """Deriche's smoother, along the rows and then along the columns."""
    smooth_rows(image, taps, across)
    smooth_rows(across.T, taps, out.T)


@kernel(
    "floyd-warshall",
    dtype="int32",
    sizes=[(60,), (180,), (500,), (2800,), (5600,)],
    make=lambda data, n: (data.integers(1, 1_000_000, n, n),),
    flops=lambda n: 2 * n**3,
    elements=lambda n: 2 * n * n,
    outputs="D",
)
def floyd_warshall(D: Array) -> None:
    """Turns the lengths of edges into the lengths of shortest paths."""
    n = D.shape[0]
    for k in range(n):
        for i in range(n):
            for j in range(n):
                D[i, j] = min(D[i, j], D[i, k] + D[k, j])


@kernel(
    "nussinov",
    dtype="int32",
    sizes=[(60,), (180,), (500,), (2500,), (5500,)],
    make=lambda data, n: (data.integers(0, 4, n).astype(np.int8), data.zeros(n, n)),
    flops=lambda n: n**3 // 3,
    elements=lambda n: 2 * triangle(n),
    outputs="pairs",
)
def nussinov(bases: Array, pairs: Array) -> None:
    """The most nested pairs in each stretch i..j of RNA. Bases pair if they sum to 3 and are not adjacent."""
    n = len(bases)
    for i in range(n - 2, -1, -1):
        for j in range(i + 1, n):
            if j - i > 1 and bases[i] + bases[j] == 3:
                pairs[i, j] = pairs[i + 1, j - 1] + 1
            for k in range(i, j):
                pairs[i, j] = max(pairs[i, j], pairs[i, k] + pairs[k + 1, j])
