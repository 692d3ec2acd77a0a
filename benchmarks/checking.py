"""Compares the outputs of two versions of a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.kernels import Kernel
from benchmarks.kernels.definition import Array, Extents

#: As a share of an output's largest element, since a sum that cancels keeps the error of its terms.
_TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "float16": 2e-3, "int32": 0}


class WrongResult(Exception):
    pass


@dataclass(frozen=True)
class Reference:
    #: What computed the outputs.
    name: str
    outputs: Sequence[Array]


def outputs_of(kernel: Kernel, function: Callable[..., object], size: str | Extents) -> Sequence[Array]:
    """`function` is the kernel's loops, plain or compiled."""
    arguments = kernel.arguments(size)
    function(*arguments)
    return kernel.outputs_in(arguments)


def require_equal(kernel: Kernel, outputs: Sequence[Array], reference: Reference) -> None:
    pairs = kernel.significant(*outputs), kernel.significant(*reference.outputs)
    for name, got, want in zip(kernel.outputs.split(), *pairs, strict=True):
        if got.shape != want.shape:
            raise WrongResult(f"{name} has the shape {got.shape}, but {want.shape} from {reference.name}")
        error = got - want
        np.abs(error, out=error)
        # So written that a NaN on either side fails.
        if error.size and not error.max() <= _TOLERANCES[kernel.dtype] * max(want.max(), -want.min()):
            at = np.unravel_index(error.argmax(), error.shape)
            place = f"{name}[{', '.join(map(str, at))}]"
            raise WrongResult(f"{place} is {got[at]}, but {want[at]} from {reference.name}")
