"""Ten computations from machine learning and simulation, which PolyBench lacks."""

import numpy as np

from benchmarks.kernels.definition import Array, kernel
from benchmarks.kernels.products import multiply

_CUBES = [(n, n, n) for n in (24, 64, 256, 1024, 4096)]
_ROWS = [(24, 40), (128, 256), (512, 1024), (2048, 2048), (8192, 4096), (32768, 4096)]
_PRODUCT = {
    "sizes": _CUBES,
    "make": lambda data, m, n, k: (data.random(m, k), data.random(k, n), data.zeros(m, n)),
    "flops": lambda m, n, k: 2 * m * n * k,
    "elements": lambda m, n, k: m * k + k * n + m * n,
    "outputs": "C",
}

matmul_f32 = kernel("matmul_f32", dtype="float32", **_PRODUCT)(multiply)


@kernel("matmul_f16", dtype="float16", **_PRODUCT)
def matmul_f16(A: Array, B: Array, C: Array) -> None:
    """C = A B, stored in half precision and summed in single."""
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            total = np.float32(0)
            for k in range(A.shape[1]):
                total += np.float32(A[i, k]) * np.float32(B[k, j])
            C[i, j] = total


@kernel(
    "batched",
    dtype="float32",
    sizes=[(3, 16), (4, 32), (16, 64), (64, 256), (128, 512)],
    make=lambda data, batch, n: (data.random(batch, n, n), data.random(batch, n, n), data.zeros(batch, n, n)),
    flops=lambda batch, n: 2 * batch * n**3,
    elements=lambda batch, n: 3 * batch * n * n,
    outputs="C",
)
def batched(A: Array, B: Array, C: Array) -> None:
    for b in range(C.shape[0]):
        multiply(A[b], B[b], C[b])


@kernel(
    "conv2d",
    dtype="float32",
    sizes=[(2, 4, 6), (2, 8, 14), (2, 32, 28), (8, 64, 56), (32, 128, 56)],
    make=lambda data, batch, channels, n: (
        data.random(batch, channels, n + 2, n + 2),
        data.random(channels, channels, 3, 3),
        data.zeros(batch, channels, n, n),
    ),
    flops=lambda batch, channels, n: 18 * batch * channels**2 * n * n,
    elements=lambda batch, channels, n: batch * channels * ((n + 2) ** 2 + n * n) + 9 * channels**2,
    outputs="out",
)
def conv2d(images: Array, filters: Array, out: Array) -> None:
    """A convolution layer without padding. The axes are batch, channel, row and column."""
    for b in range(out.shape[0]):
        for f in range(out.shape[1]):
            for y in range(out.shape[2]):
                for x in range(out.shape[3]):
                    total = np.float32(0)
                    for c in range(filters.shape[1]):
                        for dy in range(filters.shape[2]):
                            for dx in range(filters.shape[3]):
                                total += images[b, c, y + dy, x + dx] * filters[f, c, dy, dx]
                    out[b, f, y, x] = total


@kernel(
    "transpose",
    dtype="float32",
    sizes=_ROWS,
    make=lambda data, m, n: (data.random(m, n), data.zeros(n, m)),
    flops=lambda m, n: 0,
    elements=lambda m, n: 2 * m * n,
    outputs="B",
)
def transpose(A: Array, B: Array) -> None:
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            B[j, i] = A[i, j]


@kernel(
    "softmax",
    dtype="float32",
    sizes=_ROWS,
    make=lambda data, m, n: (data.random(m, n), data.zeros(m, n)),
    flops=lambda m, n: 5 * m * n,
    elements=lambda m, n: 2 * m * n,
    outputs="Y",
)
def softmax(X: Array, Y: Array) -> None:
    m, n = X.shape
    for i in range(m):
        peak = X[i, 0]
        for j in range(n):
            peak = max(peak, X[i, j])
        total = np.float32(0)
        for j in range(n):
            Y[i, j] = np.exp(X[i, j] - peak)
            total += Y[i, j]
        for j in range(n):
            Y[i, j] /= total


@kernel(
    "layer_norm",
    dtype="float32",
    sizes=_ROWS,
    make=lambda data, m, n: (data.random(m, n), data.random(n), data.random(n), 1e-5, data.zeros(m, n)),
    flops=lambda m, n: 8 * m * n,
    elements=lambda m, n: 2 * m * n + 2 * n,
    outputs="Y",
)
def layer_norm(X: Array, gain: Array, bias: Array, epsilon: float, Y: Array) -> None:
    m, n = X.shape
    for i in range(m):
        total = np.float32(0)
        for j in range(n):
            total += X[i, j]
        mean = total / n
        squares = np.float32(0)
        for j in range(n):
            squares += (X[i, j] - mean) * (X[i, j] - mean)
        scale = 1 / np.sqrt(squares / n + epsilon)
        for j in range(n):
            Y[i, j] = (X[i, j] - mean) * scale * gain[j] + bias[j]


@kernel(
    "distances",
    dtype="float32",
    sizes=[(20, 24, 16), (64, 96, 32), (256, 384, 64), (2048, 2048, 128), (8192, 8192, 128)],
    make=lambda data, m, n, k: (data.random(m, k), data.random(n, k), data.zeros(m, n)),
    flops=lambda m, n, k: 3 * m * n * k,
    elements=lambda m, n, k: m * k + n * k + m * n,
    outputs="D",
)
def distances(P: Array, Q: Array, D: Array) -> None:
    """The Euclidean distance from each row of P to each row of Q."""
    for i in range(P.shape[0]):
        for j in range(Q.shape[0]):
            total = np.float32(0)
            for k in range(P.shape[1]):
                difference = P[i, k] - Q[j, k]
                total += difference * difference
            D[i, j] = np.sqrt(total)


@kernel(
    "nbody",
    dtype="float32",
    sizes=[(40,), (256,), (1024,), (8192,), (32768,)],
    make=lambda data, n: (data.random(n, 3), data.random(n) + 2, 0.01, data.zeros(n, 3)),
    flops=lambda n: 20 * n * n,
    elements=lambda n: 7 * n,
    outputs="acceleration",
)
def nbody(position: Array, mass: Array, softening: float, acceleration: Array) -> None:
    """The pull of every body on every other."""
    for i in range(len(mass)):
        ax = ay = az = np.float32(0)
        for j in range(len(mass)):
            dx = position[j, 0] - position[i, 0]
            dy = position[j, 1] - position[i, 1]
            dz = position[j, 2] - position[i, 2]
            squared = dx * dx + dy * dy + dz * dz + softening
            pull = mass[j] / (squared * np.sqrt(squared))
            ax += pull * dx
            ay += pull * dy
            az += pull * dz
        acceleration[i, 0] = ax
        acceleration[i, 1] = ay
        acceleration[i, 2] = az


@kernel(
    "dot",
    sizes=[(1000,), (1 << 15,), (1 << 19,), (1 << 22,), (1 << 24,), (1 << 26,)],
    make=lambda data, n: (data.random(n), data.random(n), data.zeros(1)),
    flops=lambda n: 2 * n,
    elements=lambda n: 2 * n,
    outputs="result",
)
def dot(x: Array, y: Array, result: Array) -> None:
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    result[0] = total
