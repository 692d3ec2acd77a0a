"""A polyhedral compiler from plain Python and C loops to GPU kernels."""

from polyacc.api import jit, load, to_device
from polyacc.errors import CompileError, PerformanceWarning

__all__ = ["CompileError", "PerformanceWarning", "jit", "load", "to_device"]
