"""PolyBench's factorisations and triangular solves."""

import math

from benchmarks.kernels.definition import Array, kernel, lower_part, triangle

_SQUARES = [(40,), (120,), (400,), (2000,), (4000,)]


@kernel(
    "cholesky",
    sizes=_SQUARES,
    make=lambda data, n: (data.positive_definite(n),),
    flops=lambda n: n**3 // 3,
    elements=lambda n: 2 * triangle(n),
    outputs="A",
    significant=lower_part,
)
def cholesky(A: Array) -> None:
    """Overwrites the lower triangle of A with L, where A = L L', a column at a time."""
    n = A.shape[0]
    for j in range(n):
        for k in range(j):
            A[j, j] -= A[j, k] * A[j, k]
        A[j, j] = math.sqrt(A[j, j])
        for i in range(j + 1, n):
            for k in range(j):
                A[i, j] -= A[i, k] * A[j, k]
            A[i, j] /= A[j, j]


@kernel(
    "lu",
    sizes=_SQUARES,
    make=lambda data, n: (data.near_identity(n, n),),
    flops=lambda n: 2 * n**3 // 3,
    elements=lambda n: 2 * n * n,
    outputs="A",
)
def lu(A: Array) -> None:
    """Gaussian elimination without pivoting. A becomes U, with the multipliers L below the diagonal."""
    n = A.shape[0]
    for k in range(n):
        for i in range(k + 1, n):
            A[i, k] /= A[k, k]
            for j in range(k + 1, n):
                A[i, j] -= A[i, k] * A[k, j]


@kernel(
    "ludcmp",
    sizes=_SQUARES,
    make=lambda data, n: (data.near_identity(n, n), data.random(n), data.zeros(n), data.zeros(n)),
    flops=lambda n: 2 * n**3 // 3 + 2 * n * n,
    elements=lambda n: 2 * n * n + 2 * n,
    outputs="A x",
)
def ludcmp(A: Array, b: Array, x: Array, y: Array) -> None:
    """Solves A x = b: Doolittle's factorisation in place, then L y = b and U x = y."""
    n = A.shape[0]
    for k in range(n):
        for j in range(k, n):
            total = 0.0
            for p in range(k):
                total += A[k, p] * A[p, j]
            A[k, j] -= total
        for i in range(k + 1, n):
            total = 0.0
            for p in range(k):
                total += A[i, p] * A[p, k]
            A[i, k] = (A[i, k] - total) / A[k, k]
    for i in range(n):
        total = 0.0
        for j in range(i):
            total += A[i, j] * y[j]
        y[i] = b[i] - total
    for i in range(n - 1, -1, -1):
        total = 0.0
        for j in range(i + 1, n):
            total += A[i, j] * x[j]
        x[i] = (y[i] - total) / A[i, i]


@kernel(
    "trisolv",
    sizes=_SQUARES,
    make=lambda data, n: (data.near_identity(n, n), data.random(n), data.zeros(n)),
    flops=lambda n: n * n,
    elements=lambda n: triangle(n) + 2 * n,
    outputs="x",
)
def trisolv(L: Array, b: Array, x: Array) -> None:
    """Solves L x = b by forward substitution, reading only the lower triangle."""
    for i in range(len(x)):
        total = 0.0
        for j in range(i):
            total += L[i, j] * x[j]
        x[i] = (b[i] - total) / L[i, i]


@kernel(
    "gramschmidt",
    sizes=[(20, 30), (60, 80), (200, 240), (1000, 1200), (2000, 2600)],
    make=lambda data, m, n: (data.near_identity(m, n), data.zeros(m, n), data.zeros(n, n)),
    flops=lambda m, n: 2 * m * n * n,
    elements=lambda m, n: 3 * m * n + triangle(n),
    outputs="Q R",
    # These sizes have more columns than rows. Once the rows are used up, only rounding error is left.
    significant=lambda Q, R: (Q[:, : len(Q)], R[: len(Q)]),
)
def gramschmidt(A: Array, Q: Array, R: Array) -> None:
    """A = Q R by modified Gram-Schmidt, which overwrites A."""
    m, n = A.shape
    for k in range(n):
        squares = 0.0
        for i in range(m):
            squares += A[i, k] * A[i, k]
        R[k, k] = math.sqrt(squares)
        for i in range(m):
            Q[i, k] = A[i, k] / R[k, k]
        for j in range(k + 1, n):
            projection = 0.0
            for i in range(m):
                projection += Q[i, k] * A[i, j]
            R[k, j] = projection
            for i in range(m):
                A[i, j] -= projection * Q[i, k]


@kernel(
    "durbin",
    sizes=_SQUARES,
    # So scaled, the matrix is diagonally dominant.
    make=lambda data, n: (data.random(n) / (2 * n), data.zeros(n), data.zeros(n)),
    flops=lambda n: 2 * n * n,
    elements=lambda n: 2 * n,
    outputs="y",
)
def durbin(r: Array, y: Array, previous: Array) -> None:
    """Solves the Yule-Walker equations T y = -r. T is symmetric Toeplitz, with the first row 1, r[:-1]."""
    error = 1.0
    for k in range(len(r)):
        residual = r[k]
        for i in range(k):
            residual += y[i] * r[k - 1 - i]
        reflection = -residual / error
        for i in range(k):
            previous[i] = y[i]
        for i in range(k):
            y[i] = previous[i] + reflection * previous[k - 1 - i]
        y[k] = reflection
        error *= 1.0 - reflection * reflection
