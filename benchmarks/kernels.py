"""The computations: each as plain loops, and as the best call of an array library."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

SIZES = ("mini", "small", "medium", "large", "extralarge")


@dataclass(frozen=True)
class Kernel:
    name: str
    loops: Callable[..., Any]
    #: Takes `numpy` or `cupy`, then the same arguments as `loops`, and has the same effect.
    library: Callable[..., Any]
    #: Takes a random generator and the extent.
    arguments: Callable[[np.random.Generator, int], tuple[Any, ...]]
    #: For each of SIZES.
    extents: Mapping[str, int]
    flops: Callable[[int], int]


def matmul(A: Any, B: Any, C: Any) -> None:
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            C[i, j] = 0.0
            for k in range(A.shape[1]):
                C[i, j] += A[i, k] * B[k, j]


def _square_matrices(rng: np.random.Generator, n: int) -> tuple[Any, ...]:
    return tuple(rng.standard_normal((n, n), np.float32) for _ in "ABC")


KERNELS = {
    kernel.name: kernel
    for kernel in [
        Kernel(
            name="matmul_f32",
            loops=matmul,
            library=lambda xp, A, B, C: xp.matmul(A, B, out=C),
            arguments=_square_matrices,
            extents=dict(zip(SIZES, (256, 512, 1024, 2048, 4096), strict=True)),
            flops=lambda n: 2 * n**3,
        )
    ]
}
