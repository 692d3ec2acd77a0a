"""Expressions on scalars of every kind, compared with CPython at edge values."""

import itertools
import math

import ml_dtypes
import numpy as np

from tests.frontend_python.helpers import define, ordered

NUMPY_CLASSES = (
    *(np.bool_, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64),
    *(np.float16, ml_dtypes.bfloat16, np.float32, np.float64),
)
CLASSES = (int, float, *NUMPY_CLASSES)
_FLOATS = (
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.1,
    0.5,
    2.5,
    -3.0,
    7.0,
    -7.5,
    300.0,
    2.0**53,
    1e-40,
    1e300,
    math.inf,
    -math.inf,
    math.nan,
)


def is_float(cls):
    return "float" in cls.__name__


def edge_values(cls):
    if cls is np.bool_:
        return [np.False_, np.True_]
    if is_float(cls):
        with np.errstate(all="ignore"):
            return [cls(value) for value in _FLOATS]
    info = np.iinfo(cls)
    values = {0, 1, 2, 3, 7, 64, 300, 2**53 + 1, -1, -2, -7, info.min, info.max}
    return [cls(value) for value in sorted(values) if info.min <= value <= info.max]


def _outcome(function, *args):
    try:
        with np.errstate(all="ignore"):
            return function(*args)
    except (ArithmeticError, ValueError, TypeError) as error:
        return error


def _is_same(got, want, ulps):
    if type(want) is int and not -(2**63) <= want < 2**63:
        return True  # a Python int has 64 bits
    if isinstance(want, complex):
        return isinstance(got, ValueError)
    if type(got) is not type(want):
        return False
    if isinstance(want, Exception):
        return True
    if not is_float(type(want)):
        return got == want
    tolerance = ulps * float(ml_dtypes.finfo(type(want)).eps)
    smallest = ulps * float(ml_dtypes.finfo(type(want)).smallest_subnormal)
    got, want = float(got), float(want)
    return repr(got) == repr(want) or (
        ulps > 0 and math.isclose(got, want, rel_tol=tolerance, abs_tol=smallest)
    )


def differences(expressions, classes, ulps=0, exact=True, skip=lambda expression, *values: False):
    """Where the expressions, in `a`, `b` and `c`, give another value, type or error than in CPython."""
    names = ", ".join("abc"[: len(classes)])
    plain = {text: define(f"kernel = lambda {names}: {text}") for text in expressions}
    defined = [
        text
        for text in plain
        if not isinstance(_outcome(plain[text], *(cls(1) for cls in classes)), TypeError)
    ]
    arms = "".join(
        f"    if which == {number}:\n        return {text}\n" for number, text in enumerate(defined)
    )
    compiled = ordered(define(f"def kernel(which, {names}):\n    pass\n{arms}"), exact)
    found = []
    for values in itertools.product(*map(edge_values, classes)):
        for number, text in enumerate(defined):
            if not skip(text, *values):
                got, want = _outcome(compiled, number, *values), _outcome(plain[text], *values)
                if not _is_same(got, want, ulps):
                    found.append(f"{text} for {values}: {got!r}, not {want!r}")
    return found
