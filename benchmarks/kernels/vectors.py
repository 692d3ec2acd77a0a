"""PolyBench's matrix-vector computations, which memory bandwidth bounds."""

from benchmarks.kernels.definition import Array, kernel

_SQUARES = [(40,), (120,), (400,), (2000,), (4000,), (8192,)]
_RECTANGLES = [(38, 42), (116, 124), (390, 410), (1900, 2100), (1800, 2200), (16384, 4096)]


@kernel(
    "atax",
    sizes=_RECTANGLES,
    make=lambda data, m, n: (data.random(m, n), data.random(n), data.zeros(n), data.zeros(m)),
    flops=lambda m, n: 4 * m * n,
    elements=lambda m, n: m * n + 2 * n,
    outputs="y",
)
def atax(A: Array, x: Array, y: Array, Ax: Array) -> None:
    """y = A' (A x)."""
    m, n = A.shape
    for i in range(m):
        Ax[i] = 0.0
        for j in range(n):
            Ax[i] += A[i, j] * x[j]
    for j in range(n):
        y[j] = 0.0
        for i in range(m):
            y[j] += A[i, j] * Ax[i]


@kernel(
    "bicg",
    sizes=[*((n, m) for m, n in _RECTANGLES[:-1]), _RECTANGLES[-1]],
    make=lambda data, m, n: (data.random(m, n), data.random(n), data.random(m), data.zeros(m), data.zeros(n)),
    flops=lambda m, n: 4 * m * n,
    elements=lambda m, n: m * n + 2 * m + 2 * n,
    outputs="q s",
)
def bicg(A: Array, p: Array, r: Array, q: Array, s: Array) -> None:
    """q = A p and s = A' r: the two products in a step of biconjugate gradients."""
    m, n = A.shape
    for i in range(m):
        q[i] = 0.0
        for j in range(n):
            q[i] += A[i, j] * p[j]
    for j in range(n):
        s[j] = 0.0
        for i in range(m):
            s[j] += A[i, j] * r[i]


@kernel(
    "mvt",
    sizes=_SQUARES,
    make=lambda data, n: (data.random(n, n), *(data.random(n) for _ in range(4))),
    flops=lambda n: 4 * n * n,
    elements=lambda n: n * n + 6 * n,
    outputs="x y",
)
def mvt(A: Array, u: Array, v: Array, x: Array, y: Array) -> None:
    """x += A u and y += A' v."""
    n = A.shape[0]
    for i in range(n):
        for j in range(n):
            x[i] += A[i, j] * u[j]
    for j in range(n):
        for i in range(n):
            y[j] += A[i, j] * v[i]


@kernel(
    "gemver",
    sizes=_SQUARES,
    make=lambda data, n: (1.5, 0.5, data.random(n, n), *(data.random(n) for _ in range(8))),
    flops=lambda n: 8 * n * n,
    elements=lambda n: 2 * n * n + 10 * n,
    outputs="A x w",
)
def gemver(
    alpha: float,
    beta: float,
    A: Array,
    u1: Array,
    v1: Array,
    u2: Array,
    v2: Array,
    y: Array,
    z: Array,
    x: Array,
    w: Array,
) -> None:
    """A += u1 v1' + u2 v2', then x += beta A' y + z, then w += alpha A x."""
    n = A.shape[0]
    for i in range(n):
        for j in range(n):
            A[i, j] += u1[i] * v1[j] + u2[i] * v2[j]
    for j in range(n):
        total = 0.0
        for i in range(n):
            total += A[i, j] * y[i]
        x[j] += beta * total + z[j]
    for i in range(n):
        total = 0.0
        for j in range(n):
            total += A[i, j] * x[j]
        w[i] += alpha * total


@kernel(
    "gesummv",
    sizes=[(30,), (90,), (250,), (1300,), (2800,), (5800,)],
    make=lambda data, n: (1.5, data.random(n, n), 0.5, data.random(n, n), data.random(n), data.zeros(n)),
    flops=lambda n: 4 * n * n,
    elements=lambda n: 2 * n * n + 2 * n,
    outputs="y",
)
def gesummv(alpha: float, A: Array, beta: float, B: Array, x: Array, y: Array) -> None:
    """y = alpha A x + beta B x."""
    n = A.shape[0]
    for i in range(n):
        first = 0.0
        second = 0.0
        for j in range(n):
            first += A[i, j] * x[j]
            second += B[i, j] * x[j]
        y[i] = alpha * first + beta * second
