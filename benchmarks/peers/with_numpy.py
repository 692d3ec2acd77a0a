"""The kernels as a NumPy user would write them. They run on the host whatever the target."""

from typing import Any

import numpy as np

from benchmarks.kernels import irregular
from benchmarks.kernels.definition import Array

fetch = np.asarray


def load(array: Array, target: str) -> Array:
    return array.copy()


def wait(outputs: Any) -> None:
    """NumPy queues nothing."""


def gemm(alpha: float, A: Array, B: Array, beta: float, C: Array) -> Array:
    return alpha * (A @ B) + beta * C


def two_products(alpha: float, A: Array, B: Array, C: Array, beta: float, D: Array, AB: Array) -> Array:
    return gemm(alpha, A @ B, C, beta, D)


def three_products(A: Array, B: Array, C: Array, D: Array, *_: Array) -> Array:
    return (A @ B) @ (C @ D)


def syrk(alpha: float, A: Array, beta: float, C: Array) -> Array:
    return gemm(alpha, A, A.T, beta, C)


def syr2k(alpha: float, A: Array, B: Array, beta: float, C: Array) -> Array:
    product = A @ B.T
    return alpha * (product + product.T) + beta * C


def symm(alpha: float, A: Array, B: Array, beta: float, C: Array) -> Array:
    return gemm(alpha, np.tril(A) + np.tril(A, -1).T, B, beta, C)


def trmm(alpha: float, L: Array, B: Array) -> Array:
    return alpha * (B + np.tril(L, -1).T @ B)


def doitgen(A: Array, basis: Array, row: Array) -> Array:
    return (A.reshape(-1, len(row)) @ basis).reshape(A.shape)


def covariance(X: Array, *_: Array) -> Array:
    return np.cov(X, rowvar=False)


def correlation(X: Array, *_: Array) -> Array:
    return np.corrcoef(X, rowvar=False)


def atax(A: Array, x: Array, *_: Array) -> Array:
    return (A @ x) @ A


def bicg(A: Array, p: Array, r: Array, *_: Array) -> Array:
    return A @ p, r @ A


def mvt(A: Array, u: Array, v: Array, x: Array, y: Array) -> Array:
    return x + A @ u, y + v @ A


def gemver(alpha: float, beta: float, A: Array, *vectors: Array) -> Array:
    u1, v1, u2, v2, y, z, x, w = vectors
    A += np.stack([u1, u2], 1) @ np.stack([v1, v2])
    x += beta * (y @ A) + z
    return A, x, w + alpha * (A @ x)


def gesummv(alpha: float, A: Array, beta: float, B: Array, x: Array, y: Array) -> Array:
    return alpha * (A @ x) + beta * (B @ x)


def multiply(A: Array, B: Array, C: Array) -> Array:
    return np.matmul(A, B, out=C)


batched = multiply


def matmul_f16(A: Array, B: Array, C: Array) -> Array:
    return (A.astype(np.float32) @ B.astype(np.float32)).astype(C.dtype)


def conv2d(images: Array, filters: Array, out: Array) -> Array:
    windows = np.lib.stride_tricks.sliding_window_view(images, out.shape[2:], axis=(2, 3))
    columns = windows.reshape(len(images), filters[0].size, -1)
    return (filters.reshape(len(filters), -1) @ columns).reshape(out.shape)


def transpose(A: Array, B: Array) -> Array:
    B[...] = A.T
    return B


def softmax(X: Array, Y: Array) -> Array:
    np.exp(np.subtract(X, X.max(1, keepdims=True), out=Y), out=Y)
    Y /= Y.sum(1, keepdims=True)
    return Y


def layer_norm(X: Array, gain: Array, bias: Array, epsilon: float, Y: Array) -> Array:
    np.subtract(X, X.mean(1, keepdims=True), out=Y)
    Y /= np.sqrt(np.vecdot(Y, Y) / len(gain) + epsilon)[:, None]
    Y *= gain
    Y += bias
    return Y


def distances(P: Array, Q: Array, D: Array) -> Array:
    squared = np.vecdot(P, P)[:, None] + np.vecdot(Q, Q) - 2 * (P @ Q.T)
    return np.sqrt(np.maximum(squared, 0), out=D)


def nbody(position: Array, mass: Array, softening: float, acceleration: Array) -> Array:
    axes, block = position.T.copy(), 64
    for start in range(0, len(mass), block):
        apart = axes[:, None, :] - axes[:, start : start + block, None]
        squared = (apart * apart).sum(0) + softening
        acceleration[start : start + block] = np.vecdot(apart, mass / (squared * np.sqrt(squared))).T
    return acceleration


def dot(x: Array, y: Array, result: Array) -> Array:
    return (x @ y).reshape(1)


def cholesky(A: Array) -> Array:
    return np.linalg.cholesky(A)


def lu(A: Array) -> Array:
    for k in range(len(A)):
        A[k, k:] -= A[k, :k] @ A[:k, k:]
        A[k + 1 :, k] = (A[k + 1 :, k] - A[k + 1 :, :k] @ A[:k, k]) / A[k, k]
    return A


def ludcmp(A: Array, b: Array, x: Array, y: Array) -> Array:
    lu(A)
    for i in range(len(b)):
        y[i] = b[i] - A[i, :i] @ y[:i]
    trisolv(A[::-1, ::-1], y[::-1], x[::-1])
    return A, x


def trisolv(L: Array, b: Array, x: Array) -> Array:
    for i in range(len(x)):
        x[i] = (b[i] - L[i, :i] @ x[:i]) / L[i, i]
    return x


def gramschmidt(A: Array, *_: Array) -> Array:
    Q, R = np.linalg.qr(A)
    signs = np.sign(R.diagonal())
    return Q * signs, R * signs[:, None]


def durbin(r: Array, y: Array, previous: Array) -> Array:
    error = 1.0
    for k in range(len(r)):
        y[k] = reflection = -(r[k] + y[:k] @ r[:k][::-1]) / error
        y[:k] += reflection * y[:k][::-1]
        error *= 1 - reflection**2
    return y


def _smooth_columns(source: Array, taps: Array) -> Array:
    x = np.pad(source, ((2, 2), (0, 0)))
    down, up = np.zeros_like(x), np.zeros_like(x)
    for i in range(2, len(x) - 2):
        j = len(x) - 1 - i
        down[i] = taps[0] * x[i] + taps[1] * x[i - 1] + taps[4] * down[i - 1] + taps[5] * down[i - 2]
        up[j] = taps[2] * x[j + 1] + taps[3] * x[j + 2] + taps[4] * up[j + 1] + taps[5] * up[j + 2]
    return (down + up)[2:-2]


def deriche(image: Array, taps: Array, *_: Array) -> Array:
    return _smooth_columns(_smooth_columns(image.T.copy(), taps).T.copy(), taps)


def floyd_warshall(D: Array) -> Array:
    for k in range(len(D)):
        np.minimum(D, D[:, k, None] + D[k], out=D)
    return D


def nussinov(bases: Array, pairs: Array) -> Array:
    n = len(bases)
    # Row d of each holds the stretches i..i+d: one by where they start, the other by where they end.
    by_start, by_end = np.zeros_like(pairs), np.zeros_like(pairs)
    for d in range(2, n):
        split = (by_start[:d, : n - d] + by_end[d - 1 :: -1, d:]).max(0)
        closed = by_start[d - 2, 1 : n - d + 1] + (bases[:-d] + bases[d:] == 3)
        by_start[d, : n - d] = by_end[d, d:] = np.maximum(split, closed)
        np.fill_diagonal(pairs[:, d:], by_end[d, d:])
    return pairs


def jacobi_1d(steps: int, A: Array, B: Array) -> Array:
    for old, new in [(A, B), (B, A)] * steps:
        new[1:-1] = (old[:-2] + old[1:-1] + old[2:]) * (1 / 3)
    return A, B


def average_2d(old: Array, new: Array) -> None:
    new[1:-1, 1:-1] = (
        old[:-2, 1:-1] + old[1:-1, :-2] + old[1:-1, 1:-1] + old[1:-1, 2:] + old[2:, 1:-1]
    ) * 0.2


def jacobi_2d(steps: int, A: Array, B: Array) -> Array:
    for old, new in [(A, B), (B, A)] * steps:
        average_2d(old, new)
    return A, B


def diffuse(old: Array, new: Array) -> None:
    around = old[:-2, 1:-1, 1:-1] + old[2:, 1:-1, 1:-1] + old[1:-1, :-2, 1:-1] + old[1:-1, 2:, 1:-1]
    around = around + old[1:-1, 1:-1, :-2] + old[1:-1, 1:-1, 2:]
    new[1:-1, 1:-1, 1:-1] = 0.25 * old[1:-1, 1:-1, 1:-1] + 0.125 * around


def heat_3d(steps: int, A: Array, B: Array) -> Array:
    for old, new in [(A, B), (B, A)] * steps:
        diffuse(old, new)
    return A, B


def advance_electric(drive: Array, Ex: Array, Ey: Array, Hz: Array) -> None:
    Ex[:, 1:] += 0.5 * (Hz[:, 1:] - Hz[:, :-1])
    Ey[1:] -= 0.5 * (Hz[1:] - Hz[:-1])
    Ey[0] = drive


def advance_magnetic(Ex: Array, Ey: Array, Hz: Array) -> None:
    Hz[:-1, :-1] += 0.7 * ((Ex[:-1, 1:] - Ex[:-1, :-1]) - (Ey[1:, :-1] - Ey[:-1, :-1]))


def fdtd_2d(source: Array, Ex: Array, Ey: Array, Hz: Array) -> Array:
    for drive in source:
        advance_electric(drive, Ex, Ey, Hz)
        advance_magnetic(Ex, Ey, Hz)
    return Ex, Ey, Hz


def seidel_2d(steps: int, A: Array) -> Array:
    n, flat = len(A), A.reshape(-1)
    offsets = np.add.outer([-n, 0, n], [-1, 0, 1]).reshape(-1, 1)
    i, j = np.mgrid[1 : n - 1, 1 : n - 1].reshape(2, -1)
    # Points with the same 2i + j do not depend on each other.
    order = np.argsort(2 * i + j, kind="stable")
    waves = np.split((i * n + j)[order], np.flatnonzero(np.diff((2 * i + j)[order])) + 1)
    for wave in waves * steps:
        flat[wave] = flat[wave + offsets].sum(0) / 9
    return A


def implicit_inverse(r: float, n: int) -> Array:
    """The inverse of the matrix that each half step of `adi` solves with."""
    return np.linalg.inv((1 + 2 * r) * np.eye(n) - r * np.eye(n, k=1) - r * np.eye(n, k=-1))


def adi(steps: int, r: float, U: Array, V: Array, *_: Array) -> Array:
    inverse = implicit_inverse(r, len(U) - 2)
    for old, new in [(U.T, V.T), (V, U)] * steps:
        known = r * (old[:-2, 1:-1] + old[2:, 1:-1]) + (1 - 2 * r) * old[1:-1, 1:-1]
        known[:, 0] += r * new[1:-1, 0]
        known[:, -1] += r * new[1:-1, -1]
        new[1:-1, 1:-1] = known @ inverse
    return U


def csr_product(starts: Array, columns: Array, values: Array, x: Array, y: Array) -> Array:
    return np.bincount(np.repeat(np.arange(len(y)), np.diff(starts)), values * x[columns], len(y))


def histogram(x: Array, counts: Array) -> Array:
    return counts + np.histogram(x, len(counts), (-1, 1))[0]


def mandelbrot(image: Array) -> Array:
    m, n = image.shape
    c = (3 * (np.arange(n) + 0.5) / n - 2 + 1j * (2 * (np.arange(m)[:, None] + 0.5) / m - 1)).ravel()
    z, left, steps = np.zeros_like(c), np.arange(m * n), np.zeros(m * n, image.dtype)
    for _ in range(irregular.ESCAPE_LIMIT):
        z = z * z + c
        steps[left] += 1
        stays = z.real**2 + z.imag**2 <= 4
        z, c, left = z[stays], c[stays], left[stays]
    return steps.reshape(m, n)


def kmeans(points: Array, centres: Array, sums: Array, counts: Array) -> tuple[Array, Array]:
    nearest = ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
    totals = [np.bincount(nearest, column, len(centres)) for column in points.T]
    return sums + np.stack(totals, axis=1), counts + np.bincount(nearest, minlength=len(centres))


def sliced_diffusion(u: Array, rate: float, out: Array) -> Array:
    irregular.sliced_diffusion.loops(u, rate, out)
    return out
