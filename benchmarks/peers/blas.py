"""The BLAS routines that PyTorch does not offer, on its float64 tensors.

cuBLAS and Fortran's BLAS take the same arguments in the same order, so one call serves both. Both are
column-major: they see each of our matrices transposed, with its lower triangle as the upper one.
"""

import ctypes
import functools
from typing import Any

import torch

#: cuBLAS's number for each of Fortran's letters, whichever option it is a letter of.
_CUBLAS_OPTIONS = {"L": 0, "N": 0, "R": 1, "T": 1, "U": 1}


def call(routine: str, *arguments: Any) -> None:
    """The last tensor among the arguments is the result."""
    if any(torch.is_tensor(value) and value.is_cuda for value in arguments):
        # cuBLAS's trmm writes to a matrix of its own, which may be its input.
        _call_cublas(routine, arguments + arguments[-2:] if routine == "trmm" else arguments)
    else:
        _host_routine(routine)(*(_by_reference(value) for value in arguments))


def _by_reference(value: Any) -> Any:
    match value:
        case str():
            return value.encode()
        case int():
            return ctypes.byref(ctypes.c_int(value))
        case float():
            return ctypes.byref(ctypes.c_double(value))
    return ctypes.c_void_p(value.data_ptr())


def _call_cublas(routine: str, arguments: tuple[Any, ...]) -> None:
    handle = ctypes.c_void_p(torch.cuda.current_blas_handle())
    numbered = (_CUBLAS_OPTIONS[value] if isinstance(value, str) else value for value in arguments)
    passed = (value if isinstance(value, int) else _by_reference(value) for value in numbered)
    if status := getattr(_cublas(), f"cublasD{routine}_v2")(handle, *passed):
        raise RuntimeError(f"cublasD{routine} failed with status {status}")


@functools.cache
def _cublas() -> ctypes.CDLL:
    """The copy that PyTorch has loaded, which its handle belongs to."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)


@functools.cache
def _host_routine(routine: str) -> Any:
    from scipy.linalg import cython_blas

    capsule = ctypes.py_object(cython_blas.__pyx_capi__[f"d{routine}"])
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.CFUNCTYPE(None)(address_of(capsule, name_of(capsule)))
