"""A polyhedral compiler from plain Python and C loops to GPU kernels."""

import importlib

from polyacc.api import jit, load, to_device
from polyacc.errors import CompileError, PerformanceWarning

__all__ = ["CompileError", "PerformanceWarning", "jit", "load", "to_device"]


def __getattr__(name: str) -> object:
    """`polyacc.dask` is imported on first use, since it needs Dask."""
    if name != "dask":
        raise AttributeError(f"module 'polyacc' has no attribute {name!r}")
    return importlib.import_module("polyacc.dask")
