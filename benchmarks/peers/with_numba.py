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


def compiled(kernel: Kernel) -> Callable[..., Any]:
    if kernel.dtype == "float16":
        raise Absent("Numba has no float16 on the CPU")
    loops = _with_helpers(kernel.loops)

    def run(*arguments: Any) -> Any:
        loops(*arguments)
        return kernel.outputs_in(arguments)

    return run


def _with_helpers(function: Any) -> Any:
    """Numba calls only functions that it compiles too. It gets the liberties that polyacc takes."""
    scope = dict(function.__globals__)
    for name in function.__code__.co_names:
        if isinstance(scope.get(name), types.FunctionType):
            scope[name] = _with_helpers(scope[name])
    copy = types.FunctionType(function.__code__, scope)
    return numba.njit(copy, fastmath={"reassoc", "contract"}, error_model="numpy")
