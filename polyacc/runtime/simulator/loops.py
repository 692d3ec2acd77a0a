"""Compiles the simulator's own loops, which see tens of millions of events, as ordered code."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from polyacc.codegen import generate
from polyacc.frontend.python import PythonSource
from polyacc.ir import Function, Program, Var
from polyacc.options import Options
from polyacc.runtime.executable import Executable


@functools.cache
def _compile(
    loops: Callable[..., None], kinds: tuple[tuple[np.dtype[Any], int], ...]
) -> tuple[Function, Executable]:
    function = (
        PythonSource(loops, exact=False)
        .bind([np.zeros((2,) * rank, dtype) for dtype, rank in kinds], {})
        .function
    )
    program = Program(function.name, (*function.arrays, *function.inputs), function.body)
    return function, Executable(generate(program, Options("cpu", ordered=True)))


def run_compiled(loops: Callable[..., None], *arrays: np.ndarray[Any, Any]) -> None:
    """The arrays are dense, and share no memory."""
    function, executable = _compile(loops, tuple((array.dtype, array.ndim) for array in arrays))
    values = {}
    for parameter, array in zip(function.arrays, arrays, strict=True):
        values[parameter.name] = array.ctypes.data
        sizes = (*array.shape, *(stride // array.itemsize for stride in array.strides))
        entries = zip((*parameter.shape, *parameter.strides), sizes, strict=True)
        values |= {entry.name: size for entry, size in entries if isinstance(entry, Var)}
    if raised := executable.run(values).raised:
        raise AssertionError(f"the simulator failed: {raised}")
