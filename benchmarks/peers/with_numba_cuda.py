"""Kernels written by hand for `numba.cuda`, a thread for each item. They need a GPU, or Numba's simulator."""

from typing import Any

from numba import cuda

from benchmarks.kernels import irregular
from benchmarks.kernels.definition import Array

_THREADS, _TILE = 256, (32, 8)

_escape_time = cuda.jit(irregular.escape_time, device=True)
_nearest_centre = cuda.jit(irregular.nearest_centre, device=True)


def load(array: Array, target: str) -> Array:
    return cuda.to_device(array)


def fetch(array: Array) -> Array:
    return array.copy_to_host()


def wait(outputs: Any) -> None:
    cuda.synchronize()


def _colour(image: Array) -> None:
    (j, i), (m, n) = cuda.grid(2), image.shape
    if i < m and j < n:
        image[i, j] = _escape_time(3 * (j + 0.5) / n - 2, 2 * (i + 0.5) / m - 1)


def _assign(points: Array, centres: Array, sums: Array, counts: Array) -> None:
    i = cuda.grid(1)
    if i < len(points):
        nearest = _nearest_centre(points, centres, i)
        cuda.atomic.add(counts, nearest, 1)
        for d in range(points.shape[1]):
            cuda.atomic.add(sums, (nearest, d), points[i, d])


_colour_kernel, _assign_kernel = cuda.jit(_colour), cuda.jit(_assign)


def mandelbrot(image: Array) -> Array:
    """numba.cuda kernel"""
    blocks = tuple(-(-extent // side) for extent, side in zip(image.shape[::-1], _TILE, strict=True))
    _colour_kernel[blocks, _TILE](image)
    return image


def kmeans(points: Array, centres: Array, sums: Array, counts: Array) -> tuple[Array, Array]:
    """numba.cuda kernel"""
    _assign_kernel[-(-len(points) // _THREADS), _THREADS](points, centres, sums, counts)
    return sums, counts
