"""Computations that the data steers, and a stencil written with slices alone."""

import numpy as np

from benchmarks.kernels.definition import Array, Data, kernel

BINS = 256
ESCAPE_LIMIT = 200


def sparse_matrix(data: Data, rows: int, mean: int) -> tuple[Array, Array, Array]:
    """In CSR form. A row has up to twice the mean number of entries, at rising columns near the diagonal."""
    integers = Data("int32").integers
    lengths = np.minimum(integers(0, 2 * mean + 1, rows), rows)
    starts = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    gap = max(min(8, rows // (2 * mean)), 1)
    first = np.clip(np.arange(rows) - gap * mean, 0, rows - gap * lengths)
    offsets = np.arange(starts[-1]) - np.repeat(starts[:-1], lengths)
    columns = np.repeat(first, lengths) + gap * offsets + integers(0, gap, starts[-1])
    return starts, columns.astype(np.int32), data.random(starts[-1])


@kernel(
    "csr_product",
    sizes=[(100, 4), (2000, 8), (50_000, 16), (1_000_000, 32), (4_000_000, 32)],
    make=lambda data, rows, mean: (*sparse_matrix(data, rows, mean), data.random(rows), data.zeros(rows)),
    flops=lambda rows, mean: 2 * rows * mean,
    elements=lambda rows, mean: rows * (3 * mean + 5) // 2,  # an index counts as half an element
    outputs="y",
)
def csr_product(starts: Array, columns: Array, values: Array, x: Array, y: Array) -> None:
    for i in range(len(y)):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        y[i] = total


@kernel(
    "histogram",
    dtype="float32",
    sizes=[(1000,), (50_000,), (1_000_000,), (50_000_000,), (200_000_000,)],
    make=lambda data, n: (data.random(n), np.zeros(BINS, np.int64)),
    flops=lambda n: 3 * n,
    elements=lambda n: n,
    outputs="counts",
)
def histogram(x: Array, counts: Array) -> None:
    """Adds the numbers of samples in equal bins between -1 and 1."""
    for i in range(len(x)):
        counts[int((x[i] + 1) * (BINS // 2))] += 1


@kernel(
    "mandelbrot",
    sizes=[(20, 30), (100, 150), (400, 600), (2000, 3000), (4000, 6000)],
    make=lambda data, m, n: (np.zeros((m, n), np.int32),),
    flops=lambda m, n: 8 * m * n * (ESCAPE_LIMIT * 28 // 100),  # a pixel takes about 28% of the limit
    elements=lambda m, n: m * n // 2,
    outputs="image",
)
def mandelbrot(image: Array) -> None:
    """The step at which each point of [-2, 1] x [-1, 1] escapes."""
    m, n = image.shape
    for i in range(m):
        for j in range(n):
            image[i, j] = escape_time(3 * (j + 0.5) / n - 2, 2 * (i + 0.5) / m - 1)


def escape_time(real: float, imaginary: float) -> int:
    x = y = 0.0
    steps = 0
    while steps < ESCAPE_LIMIT and x * x + y * y <= 4:
        x, y = x * x - y * y + real, 2 * x * y + imaginary
        steps += 1
    return steps


@kernel(
    "kmeans",
    sizes=[(200, 4, 3), (5000, 8, 4), (100_000, 16, 8), (2_000_000, 32, 8), (8_000_000, 64, 8)],
    make=lambda data, n, k, d: (
        data.random(n, d),
        data.random(k, d),
        data.zeros(k, d),
        np.zeros(k, np.int64),
    ),
    flops=lambda n, k, d: 3 * n * k * d,
    elements=lambda n, k, d: n * d,
    outputs="sums counts",
)
def kmeans(points: Array, centres: Array, sums: Array, counts: Array) -> None:
    """One step of Lloyd's algorithm: adds each point to the sum and the count of its nearest centre."""
    for i in range(len(points)):
        nearest = nearest_centre(points, centres, i)
        counts[nearest] += 1
        for d in range(points.shape[1]):
            sums[nearest, d] += points[i, d]


def nearest_centre(points: Array, centres: Array, i: int) -> int:
    nearest, least = 0, np.inf
    for c in range(len(centres)):
        distance = 0.0
        for d in range(points.shape[1]):
            distance += (points[i, d] - centres[c, d]) ** 2
        if distance < least:
            nearest, least = c, distance
    return nearest


@kernel(
    "sliced_diffusion",
    sizes=[(20, 30), (100, 150), (500, 600), (4000, 4000), (8000, 8000)],
    make=lambda data, m, n: (data.random(m, n), 0.025, data.zeros(m, n)),
    flops=lambda m, n: 12 * m * n,
    elements=lambda m, n: 2 * m * n,
    outputs="out",
)
def sliced_diffusion(u: Array, rate: float, out: Array) -> None:
    """Fourth-order diffusion in three stages: a Laplacian, its fluxes, and their divergence."""
    lap = 4 * u[1:-1, 1:-1] - (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    down = lap[1:, 1:-1] - lap[:-1, 1:-1]
    across = lap[1:-1, 1:] - lap[1:-1, :-1]
    out[2:-2, 2:-2] = u[2:-2, 2:-2] + rate * (down[1:] - down[:-1] + across[:, 1:] - across[:, :-1])
