"""What CPython and gcc make of a program."""

import cmath
import ctypes
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.frontend_python.helpers import define
from tests.fuzz.arguments import materialise

HAS_GCC = shutil.which("gcc") is not None
#: A sum whose running total stays below this is exact in float32 in any order, at the sizes that are drawn.
_ORDER_FREE = 2.0**13


class Undefined(Exception):
    """The language, or polyacc's rules, give the program no one result."""


def compile_c(source):
    """The shared library, and `kernel` as a function of NumPy arrays and scalars."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "reference.so")
        flags = ["-x", "c", "-", "-w", "-fwrapv", "-ffp-contract=off", "-shared", "-fPIC", "-o", path]
        subprocess.run(["gcc", *flags], input=source, text=True, check=True)
        library = ctypes.CDLL(str(path))
    library.kernel.restype = ctypes.c_double

    def to_ctypes(value):
        if isinstance(value, np.ndarray):
            return ctypes.c_void_p(value.ctypes.data)
        return np.ctypeslib.as_ctypes_type(value.dtype)(value.item())

    return library, lambda *args: library.kernel(*map(to_ctypes, args))


def reference(language, source):
    return define(source) if language == "python" else compile_c(source)[1]


def needs_exact(language, watched_source, calls):
    """Whether only `exact=True` must give the reference's very result. Raises Undefined if nothing must."""
    return (_watch_python if language == "python" else _watch_c)(watched_source, calls)


def _watch_c(source, calls):
    library, kernel = compile_c(source)
    for call in calls:
        kernel(*materialise(call)[0])
    if ctypes.c_int.in_dll(library, "undefined").value:
        raise Undefined("a subscript is out of range")
    return ctypes.c_double.in_dll(library, "largest").value > _ORDER_FREE


def _watch_python(source, calls):
    rounds = False

    def seen(value):
        nonlocal rounds
        if type(value) is int and not -(2**63) <= value < 2**63:
            raise Undefined("a Python int needs more than 64 bits")
        if isinstance(value, float | complex | np.inexact) and not cmath.isnan(value):
            rounds |= abs(complex(value)) > _ORDER_FREE
        return value

    def watched_sum(items, start):
        return functools.reduce(lambda total, item: seen(total + item), items, start)

    kernel = define(source, seen=seen, sum=watched_sum)
    for call in calls:
        try:
            with np.errstate(all="ignore"):
                kernel(*materialise(call)[0])
        except (AssertionError, IndexError):
            pass
        except (OverflowError, ValueError):  # otherwise such a store wraps
            rounds = True
    return rounds
