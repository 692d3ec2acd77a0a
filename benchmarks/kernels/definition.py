"""What the harness knows of a computation besides its loops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

Array = Any
Extents = tuple[int, ...]

#: The first five are PolyBench's. Only memory-bound kernels have the last: 512 MiB or more.
SIZES = ("mini", "small", "medium", "large", "extralarge", "huge")


class Data:
    """Makes the same well-conditioned random arrays on every run."""

    def __init__(self, dtype: str) -> None:
        self.dtype = np.dtype(dtype)
        self._rng = np.random.default_rng(0)

    def zeros(self, *shape: int) -> Array:
        return np.zeros(shape, self.dtype)

    def random(self, *shape: int) -> Array:
        """Uniform between -1 and 1."""
        values = self._rng.random(shape, np.float64 if self.dtype == np.float64 else np.float32)
        values *= 2
        values -= 1
        return values.astype(self.dtype, copy=False)

    def integers(self, low: int, high: int, *shape: int) -> Array:
        return self._rng.integers(low, high, shape, self.dtype)

    def near_identity(self, rows: int, columns: int) -> Array:
        """Every leading square block has singular values between about 1 and 3, so nothing needs a pivot."""
        return 2 * np.eye(rows, columns) + self.random(rows, columns) / np.sqrt(rows)

    def positive_definite(self, n: int) -> Array:
        matrix = self.near_identity(n, n)
        return (matrix + matrix.T) / 2


@dataclass(frozen=True)
class Kernel:
    name: str
    loops: Callable[..., None]
    #: For each of SIZES that it has. The three functions that follow take these extents.
    sizes: Sequence[Extents]
    #: Takes a `Data` first, and gives the arguments of `loops`.
    make: Callable[..., tuple[Any, ...]]
    #: Leading-order counts. A multiply-add is two operations.
    flops: Callable[..., int]
    #: Elements that must cross the memory bus: each input once and each output once.
    elements: Callable[..., int]
    #: The parameters that hold results. Others that are written are scratch.
    outputs: str
    dtype: str = "float64"
    #: Takes the outputs, and gives the parts of them that the mathematics determines.
    significant: Callable[..., tuple[Array, ...]] = lambda *outputs: outputs

    @cached_property
    def parameters(self) -> list[str]:
        return list(inspect.signature(self.loops).parameters)

    @property
    def is_memory_bound(self) -> bool:
        return len(self.sizes) == len(SIZES)

    def extents(self, size: str | Extents) -> Extents:
        """A kernel that lacks the named size gives its largest. A single number stands for every extent."""
        if isinstance(size, str):
            return self.sizes[min(SIZES.index(size), len(self.sizes) - 1)]
        names = list(inspect.signature(self.make).parameters)[1:]
        if len(size) not in (1, len(names)):
            raise ValueError(f"the extents of {self.name} are {','.join(names)}, but {len(size)} were given")
        return size * (len(names) // len(size))

    def arguments(self, size: str | Extents) -> tuple[Any, ...]:
        return self.make(Data(self.dtype), *self.extents(size))

    def least_bytes(self, size: str | Extents) -> int:
        return self.elements(*self.extents(size)) * np.dtype(self.dtype).itemsize

    def outputs_in(self, arguments: Sequence[Any]) -> tuple[Array, ...]:
        return tuple(arguments[self.parameters.index(name)] for name in self.outputs.split())


def kernel(name: str, **facts: Any) -> Callable[[Callable[..., None]], Kernel]:
    return lambda loops: Kernel(name, loops, **facts)


def triangle(n: int) -> int:
    """The elements on and below the diagonal."""
    return n * (n + 1) // 2


def lower_part(matrix: Array) -> tuple[Array]:
    return (np.tril(matrix),)
