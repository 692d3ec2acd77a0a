"""The very same loops under `numba.njit`, on one core of the host."""

import types
from collections.abc import Callable
from typing import Any

import numba

from benchmarks.kernels import Kernel
from benchmarks.peers import Absent
from benchmarks.peers.with_numpy import fetch, load, wait

__all__ = ["compiled", "fetch", "load", "wait"]

# Numba sets itself up in its first compile. That is done here once, not in each forked process.
numba.njit(lambda: 0)()


def jit(function: Any, parallel: bool = False) -> Any:
    """With the liberties that polyacc takes."""
    return numba.njit(function, fastmath={"reassoc", "contract"}, error_model="numpy", parallel=parallel)


def compiled(kernel: Kernel, compile_one: Callable[[Any], Any] = jit) -> Callable[..., Any]:
    if kernel.dtype == "float16":
        raise Absent("Numba has no float16 on the CPU")
    loops = _with_helpers(kernel.loops, compile_one)

    def run(*arguments: Any) -> Any:
        loops(*arguments)
        return kernel.outputs_in(arguments)

    return run


def _with_helpers(function: Any, compile_one: Callable[[Any], Any]) -> Any:
    """Numba calls only functions that it compiles too."""
    scope = dict(function.__globals__)
    for name in function.__code__.co_names:
        if isinstance(scope.get(name), types.FunctionType):
            scope[name] = _with_helpers(scope[name], compile_one)
    return compile_one(types.FunctionType(function.__code__, scope))
