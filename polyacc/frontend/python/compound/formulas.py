"""Complex functions of the parts `x + yi`, in plain Python that is inlined like the user's own.

The parts are NumPy floats of one type, so nothing here raises. Conditional expressions keep the code
free of branches.
"""

import math
from typing import Any

import numpy as np

Pair = tuple[Any, Any]

#: Beyond this, `exp` of a float32 is close to overflow, and `tanh` of any float is 1.
_LARGE = 40.0
#: Whole exponents up to this are worked out by multiplication.
LONGEST_POWER = 100


def multiply(a: Any, b: Any, c: Any, d: Any) -> Pair:
    return a * c - b * d, a * d + b * c


def _smith(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any, Any]:
    """The two numerators and the denominator of a quotient, scaled so that they do not overflow."""
    is_wide = abs(c) >= abs(d)
    ratio = (d if is_wide else c) / (c if is_wide else d)
    real = a + b * ratio if is_wide else a * ratio + b
    imag = b - a * ratio if is_wide else b * ratio - a
    return real, imag, (c + d * ratio if is_wide else c * ratio + d)


def python_divide(a: Any, b: Any, c: Any, d: Any) -> Pair:
    real, imag, below = _smith(a, b, c, d)
    return real / below, imag / below


def divide(a: Any, b: Any, c: Any, d: Any) -> Pair:
    real, imag, below = _smith(a, b, c, d)
    scale = 1 / below
    return (a / abs(c), b / abs(d)) if c == 0 and d == 0 else (real * scale, imag * scale)


def polar_power(a: Any, b: Any, c: Any, d: Any) -> Pair:
    size, angle = np.hypot(a, b), np.arctan2(b, a)
    length = size**c if d == 0 else np.exp(c * np.log(size) - d * angle)
    phase = angle * c if d == 0 else angle * c + d * np.log(size)
    of_zero = size if c > 0 else size / size
    return (of_zero, of_zero) if size == 0 else (length * np.cos(phase), length * np.sin(phase))


def power(a: Any, b: Any, c: Any, d: Any) -> Pair:
    if d == 0 and c == np.floor(c) and abs(c) <= LONGEST_POWER:
        zero = abs(d)
        x, y, count = zero + 1, zero, np.int32(abs(c))
        while count != 0:
            if count & 1:
                x, y = multiply(x, y, a, b)
            a, b = multiply(a, b, a, b)
            count >>= 1
        return python_divide(zero + 1, zero, x, y) if c < 0 else (x, y)
    return polar_power(a, b, c, d)


def _times(a: Any, b: Any) -> Any:
    """A product in which zero wins over infinity and NaN."""
    return a * b if a != 0 and b != 0 else np.copysign(0, a) * np.copysign(0, b)


def _spiral(x: Any, y: Any, real: Any, imag: Any) -> Pair:
    """`real` is infinite with `x`, at whatever angle."""
    return (
        real if np.isinf(x) and np.isinf(real) and not np.isfinite(y) else _times(real, np.cos(y))
    ), _times(imag, np.sin(y))


def exp(x: Any, y: Any) -> Pair:
    # The parts can be finite although exp(x) is not.
    size = np.exp(x / 2 if x > _LARGE else x)
    real, imag = _spiral(x, y, size, size)
    return (real * size, _times(imag, size)) if x > _LARGE else (real, imag)


def log(x: Any, y: Any) -> Pair:
    size = np.hypot(x, y)
    long, short = np.maximum(abs(x), abs(y)), np.minimum(abs(x), abs(y))
    real = np.log1p((long - 1) * (long + 1) + short * short) / 2 if 0.75 < size < 1.5 else np.log(size)
    return real, np.arctan2(y, x)


def log2(x: Any, y: Any) -> Pair:
    real, imag = log(x, y)
    return real / math.log(2), imag / math.log(2)


def log10(x: Any, y: Any) -> Pair:
    real, imag = log(x, y)
    return real / math.log(10), imag / math.log(10)


def sqrt(x: Any, y: Any) -> Pair:
    long = np.sqrt(abs(x) / 2 + np.hypot(x / 2, y / 2))
    short = long if long == 0 or np.isinf(y) else abs(y) / (2 * long)
    if_infinite = abs(y), y
    if_finite = (long, np.copysign(short, y)) if x >= 0 else (short, np.copysign(long, y))
    return if_infinite if np.isinf(y) else if_finite


def sinh(x: Any, y: Any) -> Pair:
    return _spiral(x, y, np.sinh(x), np.cosh(x))


def cosh(x: Any, y: Any) -> Pair:
    return _spiral(x, y, np.cosh(x), np.sinh(x))


def tanh(x: Any, y: Any) -> Pair:
    slope, rise = np.tan(y), np.sinh(x)
    secant = 1 + slope * slope
    below = 1 + secant * rise * rise
    near = x if x == 0 else secant * np.sqrt(1 + rise * rise) * rise / below, y if y == 0 else slope / below
    far = np.copysign(1, x), _times(4 * slope / secant, np.exp(-2 * abs(x)))
    return far if abs(x) > _LARGE and (np.isinf(x) or np.isfinite(y)) else near


def sin(x: Any, y: Any) -> Pair:
    real, imag = sinh(-y, x)
    return imag, -real


def cos(x: Any, y: Any) -> Pair:
    return cosh(-y, x)


def tan(x: Any, y: Any) -> Pair:
    real, imag = tanh(-y, x)
    return imag, -real


def asin(x: Any, y: Any) -> Pair:
    (a, b), (c, d) = sqrt(1 - x, -y), sqrt(1 + x, y)
    return np.arctan2(x, a * c - b * d), np.arcsinh(a * d - b * c)


def acos(x: Any, y: Any) -> Pair:
    (a, b), (c, d) = sqrt(1 - x, -y), sqrt(1 + x, y)
    return 2 * np.arctan2(a, c), np.arcsinh(c * b - d * a)


def atan(x: Any, y: Any) -> Pair:
    real, imag = atanh(-y, x)
    return imag, -real


def asinh(x: Any, y: Any) -> Pair:
    real, imag = asin(-y, x)
    return imag, -real


def acosh(x: Any, y: Any) -> Pair:
    (a, b), (c, d) = sqrt(x - 1, y), sqrt(x + 1, y)
    return np.arcsinh(a * c + b * d), 2 * np.arctan2(b, c)


def atanh(x: Any, y: Any) -> Pair:
    gap = 1 - abs(x)
    real = np.log1p(4 * abs(x) / (gap * gap + y * y)) / 4
    return np.copysign(real, x), np.arctan2(2 * y, (1 - x) * (1 + x) - y * y) / 2


def rect(length: Any, angle: Any) -> Pair:
    return _spiral(length, angle, length, length)
