"""The best rewrite in CuPy. On the CPU, the same code runs on NumPy and SciPy."""

import importlib
from typing import Any

import numpy as np

from benchmarks.kernels import irregular
from benchmarks.kernels.definition import Array


def libraries(target: str) -> tuple[Any, Any]:
    """The modules for arrays and for signals."""
    arrays, signals = ("cupy", "cupyx.scipy.signal") if target == "cuda" else ("numpy", "scipy.signal")
    return importlib.import_module(arrays), importlib.import_module(signals)


def _target_of(array: Array) -> str:
    return "cpu" if isinstance(array, np.ndarray) else "cuda"


def load(array: Array, target: str) -> Array:
    return libraries(target)[0].array(array)


def fetch(array: Array) -> Array:
    return array if _target_of(array) == "cpu" else array.get()


def wait(output: Array) -> None:
    if _target_of(output) == "cuda":
        output.device.synchronize()


def deriche(image: Array, taps: Array, *_: Array) -> Array:
    """signal.lfilter"""
    xp, signal = libraries(_target_of(image))
    one = xp.ones(1, taps.dtype)
    feedback, backward = xp.concatenate([one, -taps[4:]]), xp.concatenate([0 * one, taps[2:4]])
    for axis in (1, 0):
        anticausal = xp.flip(signal.lfilter(backward, feedback, xp.flip(image, axis), axis), axis)
        image = signal.lfilter(taps[:2], feedback, image, axis) + anticausal
    return image


def csr_product(starts: Array, columns: Array, values: Array, x: Array, y: Array) -> Array:
    """sparse.csr_matrix @"""
    sparse = importlib.import_module("cupyx.scipy.sparse" if _target_of(x) == "cuda" else "scipy.sparse")
    matrix = sparse.csr_matrix((values, columns, starts), shape=(len(y), len(x)))
    matrix.has_canonical_format = True  # else CuPy would check that before each product
    return matrix @ x


def histogram(x: Array, counts: Array) -> Array:
    """histogram"""
    return counts + libraries(_target_of(x))[0].histogram(x, len(counts), (-1, 1))[0]


def sliced_diffusion(u: Array, rate: float, out: Array) -> Array:
    """the same source"""
    irregular.sliced_diffusion.loops(u, rate, out)
    return out
