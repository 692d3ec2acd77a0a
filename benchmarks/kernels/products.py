"""PolyBench's matrix products, and the statistics that are products at heart."""

import math

from benchmarks.kernels.definition import Array, kernel, lower_part, triangle

_RECTANGLES = [(20, 30), (60, 80), (200, 240), (1000, 1200), (2000, 2600)]
_SAMPLES = [(28, 32), (80, 100), (240, 260), (1200, 1400), (2600, 3000)]


@kernel(
    "gemm",
    sizes=[(20, 25, 30), (60, 70, 80), (200, 220, 240), (1000, 1100, 1200), (2000, 2300, 2600)],
    make=lambda data, m, n, k: (1.5, data.random(m, k), data.random(k, n), 0.5, data.random(m, n)),
    flops=lambda m, n, k: 2 * m * n * k,
    elements=lambda m, n, k: m * k + k * n + 2 * m * n,
    outputs="C",
)
def gemm(alpha: float, A: Array, B: Array, beta: float, C: Array) -> None:
    """C = alpha A B + beta C."""
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            total = 0.0
            for k in range(A.shape[1]):
                total += A[i, k] * B[k, j]
            C[i, j] = alpha * total + beta * C[i, j]


def multiply(A: Array, B: Array, C: Array) -> None:
    """C = A B."""
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            C[i, j] = 0.0
            for k in range(A.shape[1]):
                C[i, j] += A[i, k] * B[k, j]


@kernel(
    "2mm",
    sizes=[
        (16, 18, 22, 24),
        (40, 50, 70, 80),
        (180, 190, 210, 220),
        (800, 900, 1100, 1200),
        (1600, 1800, 2200, 2400),
    ],
    make=lambda data, m, n, k, p: (
        *(1.5, data.random(m, k), data.random(k, n), data.random(n, p)),
        *(0.5, data.random(m, p), data.zeros(m, n)),
    ),
    flops=lambda m, n, k, p: 2 * m * n * (k + p),
    elements=lambda m, n, k, p: m * k + k * n + n * p + 2 * m * p,
    outputs="D",
)
def two_products(alpha: float, A: Array, B: Array, C: Array, beta: float, D: Array, AB: Array) -> None:
    """D = alpha A B C + beta D."""
    multiply(A, B, AB)
    for i in range(D.shape[0]):
        for j in range(D.shape[1]):
            D[i, j] *= beta
            for k in range(C.shape[0]):
                D[i, j] += alpha * AB[i, k] * C[k, j]


@kernel(
    "3mm",
    sizes=[
        (16, 18, 20, 22, 24),
        (40, 50, 60, 70, 80),
        (180, 190, 200, 210, 220),
        (800, 900, 1000, 1100, 1200),
        (1600, 1800, 2000, 2200, 2400),
    ],
    make=lambda data, m, n, k, p, q: (
        *(data.random(m, k), data.random(k, n), data.random(n, q), data.random(q, p)),
        *(data.zeros(m, p), data.zeros(m, n), data.zeros(n, p)),
    ),
    flops=lambda m, n, k, p, q: 2 * n * (m * k + q * p + m * p),
    elements=lambda m, n, k, p, q: m * k + k * n + n * q + q * p + m * p,
    outputs="G",
)
def three_products(A: Array, B: Array, C: Array, D: Array, G: Array, AB: Array, CD: Array) -> None:
    """G = (A B) (C D)."""
    multiply(A, B, AB)
    multiply(C, D, CD)
    multiply(AB, CD, G)


@kernel(
    "syrk",
    sizes=_RECTANGLES,
    make=lambda data, m, n: (1.5, data.random(n, m), 0.5, data.random(n, n)),
    flops=lambda m, n: 2 * m * triangle(n),
    elements=lambda m, n: n * m + 2 * triangle(n),
    outputs="C",
    significant=lower_part,
)
def syrk(alpha: float, A: Array, beta: float, C: Array) -> None:
    """The lower triangle of C = alpha A A' + beta C."""
    for i in range(C.shape[0]):
        for j in range(i + 1):
            total = 0.0
            for k in range(A.shape[1]):
                total += A[i, k] * A[j, k]
            C[i, j] = alpha * total + beta * C[i, j]


@kernel(
    "syr2k",
    sizes=_RECTANGLES,
    make=lambda data, m, n: (1.5, data.random(n, m), data.random(n, m), 0.5, data.random(n, n)),
    flops=lambda m, n: 4 * m * triangle(n),
    elements=lambda m, n: 2 * n * m + 2 * triangle(n),
    outputs="C",
    significant=lower_part,
)
def syr2k(alpha: float, A: Array, B: Array, beta: float, C: Array) -> None:
    """The lower triangle of C = alpha (A B' + B A') + beta C."""
    for i in range(C.shape[0]):
        for j in range(i + 1):
            total = 0.0
            for k in range(A.shape[1]):
                total += A[i, k] * B[j, k] + B[i, k] * A[j, k]
            C[i, j] = alpha * total + beta * C[i, j]


@kernel(
    "symm",
    sizes=_RECTANGLES,
    make=lambda data, m, n: (1.5, data.random(m, m), data.random(m, n), 0.5, data.random(m, n)),
    flops=lambda m, n: 2 * m * m * n,
    elements=lambda m, n: triangle(m) + 3 * m * n,
    outputs="C",
)
def symm(alpha: float, A: Array, B: Array, beta: float, C: Array) -> None:
    """C = alpha A B + beta C, where A is symmetric and only its lower triangle is stored."""
    m, n = C.shape
    for i in range(m):
        for j in range(n):
            total = 0.0
            for k in range(i):
                total += A[i, k] * B[k, j]
            for k in range(i, m):
                total += A[k, i] * B[k, j]
            C[i, j] = alpha * total + beta * C[i, j]


@kernel(
    "trmm",
    sizes=_RECTANGLES,
    make=lambda data, m, n: (1.5, data.random(m, m), data.random(m, n)),
    flops=lambda m, n: m * m * n,
    elements=lambda m, n: triangle(m - 1) + 2 * m * n,
    outputs="B",
)
def trmm(alpha: float, L: Array, B: Array) -> None:
    """B = alpha L' B in place, where L is lower triangular with ones implied on its diagonal."""
    m, n = B.shape
    for i in range(m):
        for j in range(n):
            total = B[i, j]
            for k in range(i + 1, m):
                total += L[k, i] * B[k, j]
            B[i, j] = alpha * total


@kernel(
    "doitgen",
    sizes=[(8, 10, 12), (20, 25, 30), (40, 50, 60), (140, 150, 160), (220, 250, 270)],
    make=lambda data, q, r, p: (data.random(r, q, p), data.random(p, p), data.zeros(p)),
    flops=lambda q, r, p: 2 * r * q * p * p,
    elements=lambda q, r, p: 2 * r * q * p + p * p,
    outputs="A",
)
def doitgen(A: Array, basis: Array, row: Array) -> None:
    """Multiplies each last-axis row of A by a matrix, in place, through one scratch row."""
    n = A.shape[2]
    for a in range(A.shape[0]):
        for b in range(A.shape[1]):
            for j in range(n):
                row[j] = 0.0
                for k in range(n):
                    row[j] += A[a, b, k] * basis[k, j]
            for j in range(n):
                A[a, b, j] = row[j]


def centre(X: Array, mean: Array) -> None:
    """Takes each column's mean from it."""
    n, m = X.shape
    for j in range(m):
        total = 0.0
        for k in range(n):
            total += X[k, j]
        mean[j] = total / n
    for k in range(n):
        for j in range(m):
            X[k, j] -= mean[j]


def gram(X: Array, divisor: int, C: Array) -> None:
    """C = X' X / divisor, with each pair of columns computed once."""
    n, m = X.shape
    for i in range(m):
        for j in range(i + 1):
            total = 0.0
            for k in range(n):
                total += X[k, i] * X[k, j]
            C[i, j] = total / divisor
            C[j, i] = total / divisor


@kernel(
    "covariance",
    sizes=_SAMPLES,
    make=lambda data, m, n: (data.random(n, m), data.zeros(m, m), data.zeros(m)),
    flops=lambda m, n: 2 * n * triangle(m) + 2 * n * m,
    elements=lambda m, n: n * m + m * m,
    outputs="C",
)
def covariance(X: Array, C: Array, mean: Array) -> None:
    """The sample covariance of the columns of X, which is overwritten."""
    centre(X, mean)
    gram(X, X.shape[0] - 1, C)


@kernel(
    "correlation",
    sizes=_SAMPLES,
    make=lambda data, m, n: (data.random(n, m), data.zeros(m, m), data.zeros(m), data.zeros(m)),
    flops=lambda m, n: 2 * n * triangle(m) + 4 * n * m,
    elements=lambda m, n: n * m + m * m,
    outputs="C",
)
def correlation(X: Array, C: Array, mean: Array, deviation: Array) -> None:
    """Pearson's correlation of the columns of X, which is overwritten."""
    n, m = X.shape
    centre(X, mean)
    for j in range(m):
        total = 0.0
        for k in range(n):
            total += X[k, j] * X[k, j]
        deviation[j] = math.sqrt(total / n)
    for k in range(n):
        for j in range(m):
            X[k, j] /= deviation[j]
    gram(X, n, C)
