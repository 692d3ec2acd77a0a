"""PolyBench's stencils. Each holds its boundary fixed."""

from benchmarks.kernels.definition import Array, kernel


def average_1d(old: Array, new: Array) -> None:
    for i in range(1, len(old) - 1):
        new[i] = (old[i - 1] + old[i] + old[i + 1]) * (1 / 3)


@kernel(
    "jacobi-1d",
    sizes=[(20, 30), (40, 120), (100, 400), (500, 2000), (1000, 4000)],
    make=lambda data, steps, n: (steps, data.random(n), data.random(n)),
    flops=lambda steps, n: 6 * steps * (n - 2),
    elements=lambda steps, n: 3 * n,
    outputs="A B",
)
def jacobi_1d(steps: int, A: Array, B: Array) -> None:
    for _ in range(steps):
        average_1d(A, B)
        average_1d(B, A)


def average_2d(old: Array, new: Array) -> None:
    for i in range(1, old.shape[0] - 1):
        for j in range(1, old.shape[1] - 1):
            new[i, j] = (old[i - 1, j] + old[i, j - 1] + old[i, j] + old[i, j + 1] + old[i + 1, j]) * 0.2


@kernel(
    "jacobi-2d",
    sizes=[(20, 30), (40, 90), (100, 250), (500, 1300), (1000, 2800)],
    make=lambda data, steps, n: (steps, data.random(n, n), data.random(n, n)),
    flops=lambda steps, n: 10 * steps * (n - 2) ** 2,
    elements=lambda steps, n: 3 * n * n,
    outputs="A B",
)
def jacobi_2d(steps: int, A: Array, B: Array) -> None:
    for _ in range(steps):
        average_2d(A, B)
        average_2d(B, A)


def diffuse(old: Array, new: Array) -> None:
    for i in range(1, old.shape[0] - 1):
        for j in range(1, old.shape[1] - 1):
            for k in range(1, old.shape[2] - 1):
                here = old[i, j, k]
                along_i = old[i - 1, j, k] - 2 * here + old[i + 1, j, k]
                along_j = old[i, j - 1, k] - 2 * here + old[i, j + 1, k]
                along_k = old[i, j, k - 1] - 2 * here + old[i, j, k + 1]
                new[i, j, k] = here + 0.125 * (along_i + along_j + along_k)


@kernel(
    "heat-3d",
    sizes=[(20, 10), (40, 20), (100, 40), (500, 120), (1000, 200)],
    make=lambda data, steps, n: (steps, data.random(n, n, n), data.random(n, n, n)),
    flops=lambda steps, n: 22 * steps * (n - 2) ** 3,
    elements=lambda steps, n: 3 * n**3,
    outputs="A B",
)
def heat_3d(steps: int, A: Array, B: Array) -> None:
    """The heat equation by explicit Euler steps."""
    for _ in range(steps):
        diffuse(A, B)
        diffuse(B, A)


@kernel(
    "fdtd-2d",
    sizes=[(20, 20, 30), (40, 60, 80), (100, 200, 240), (500, 1000, 1200), (1000, 2000, 2600)],
    make=lambda data, steps, m, n: (data.random(steps), *(data.random(m, n) for _ in range(3))),
    flops=lambda steps, m, n: 11 * steps * m * n,
    elements=lambda steps, m, n: 6 * m * n + steps,
    outputs="Ex Ey Hz",
)
def fdtd_2d(source: Array, Ex: Array, Ey: Array, Hz: Array) -> None:
    """Yee's scheme for a transverse electric wave, driven along the first row."""
    m, n = Hz.shape
    for t in range(len(source)):
        for i in range(m):
            for j in range(1, n):
                Ex[i, j] += 0.5 * (Hz[i, j] - Hz[i, j - 1])
        for i in range(1, m):
            for j in range(n):
                Ey[i, j] -= 0.5 * (Hz[i, j] - Hz[i - 1, j])
        for j in range(n):
            Ey[0, j] = source[t]
        for i in range(m - 1):
            for j in range(n - 1):
                Hz[i, j] += 0.7 * ((Ex[i, j + 1] - Ex[i, j]) - (Ey[i + 1, j] - Ey[i, j]))


@kernel(
    "seidel-2d",
    sizes=[(20, 40), (40, 120), (100, 400), (500, 2000), (1000, 4000)],
    make=lambda data, steps, n: (steps, data.random(n, n)),
    flops=lambda steps, n: 9 * steps * (n - 2) ** 2,
    elements=lambda steps, n: 2 * n * n,
    outputs="A",
)
def seidel_2d(steps: int, A: Array) -> None:
    """Gauss-Seidel sweeps of the nine-point average."""
    for _ in range(steps):
        for i in range(1, A.shape[0] - 1):
            for j in range(1, A.shape[1] - 1):
                above = A[i - 1, j - 1] + A[i - 1, j] + A[i - 1, j + 1]
                level = A[i, j - 1] + A[i, j] + A[i, j + 1]
                below = A[i + 1, j - 1] + A[i + 1, j] + A[i + 1, j + 1]
                A[i, j] = (above + level + below) / 9


def half_step(r: float, old: Array, new: Array, upper: Array, right: Array) -> None:
    """Explicit across the rows and implicit along them, where Thomas's algorithm solves each system."""
    n = old.shape[0]
    for i in range(1, n - 1):
        upper[i, 0] = 0.0
        right[i, 0] = new[i, 0]
        for j in range(1, n - 1):
            known = r * old[i - 1, j] + (1 - 2 * r) * old[i, j] + r * old[i + 1, j]
            pivot = 1 + 2 * r + r * upper[i, j - 1]
            upper[i, j] = -r / pivot
            right[i, j] = (known + r * right[i, j - 1]) / pivot
        for j in range(n - 2, 0, -1):
            new[i, j] = right[i, j] - upper[i, j] * new[i, j + 1]


@kernel(
    "adi",
    sizes=[(20, 20), (40, 60), (100, 200), (500, 1000), (1000, 2000)],
    make=lambda data, steps, n: (steps, 0.75, *(data.random(n, n) for _ in range(4))),
    flops=lambda steps, n: 26 * steps * (n - 2) ** 2,
    elements=lambda steps, n: 2 * n * n,
    outputs="U",
)
def adi(steps: int, r: float, U: Array, V: Array, upper: Array, right: Array) -> None:
    """The heat equation by Peaceman and Rachford's alternating directions. V holds the half steps."""
    for _ in range(steps):
        half_step(r, U.T, V.T, upper, right)
        half_step(r, V, U, upper, right)
