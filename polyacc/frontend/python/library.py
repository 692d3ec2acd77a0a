"""Functions of `math` that need statements. They are plain Python, and are inlined like the user's own."""

import cmath
import math
from collections.abc import Callable
from typing import Any

from polyacc.frontend.python.arrays import library


def _gcd(a: int, b: int, /) -> int:
    a, b = abs(int(a | 0)), abs(int(b | 0))  # `|` refuses floats
    while b != 0:
        a, b = b, a % b
    return a


def _lcm(a: int, b: int, /) -> int:
    return abs(int(a) // _gcd(a, b) * int(b)) if a != 0 else 0


def _isqrt(n: int, /) -> int:
    n = int(n | 0)
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(math.sqrt(n))
    # The float's root may have been rounded up to the next whole number.
    return root - 1 if root * root > n else root


def _factorial(n: int, /) -> int:
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    if n > 20:
        raise OverflowError("factorial() needs more than 64 bits")
    product = 1
    for factor in range(2, int(n | 0) + 1):
        product *= factor
    return product


def _isclose(a: float, b: float, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    return _are_close(float(a), float(b), rel_tol, abs_tol)


def _isclose_complex(a: complex, b: complex, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    return _are_close(complex(a), complex(b), rel_tol, abs_tol)


def _are_close(a: complex, b: complex, rel_tol: float, abs_tol: float) -> bool:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    allowed = max(float(rel_tol) * max(abs(a), abs(b)), float(abs_tol))
    return a == b or (cmath.isfinite(a) and cmath.isfinite(b) and abs(a - b) <= allowed)


_STAND_INS: tuple[tuple[object, Callable[..., Any]], ...] = (
    (math.gcd, _gcd),
    (math.lcm, _lcm),
    (math.isqrt, _isqrt),
    (math.factorial, _factorial),
    (math.isclose, _isclose),
    (cmath.isclose, _isclose_complex),
    *library.STAND_INS,
)


def stand_in(function: object) -> object:
    """The Python version of `function`, or else `function` itself."""
    return next((version for original, version in _STAND_INS if original is function), function)
