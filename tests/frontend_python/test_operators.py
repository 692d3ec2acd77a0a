"""Operators and functions on scalars: value, type and error, against CPython and NumPy."""

import itertools
import math

import numpy as np
import pytest
from ml_dtypes import bfloat16

from polyacc import CompileError
from polyacc.frontend.python import functions
from tests.frontend_python.helpers import agrees, define, ordered, translate
from tests.frontend_python.scalars import CLASSES, differences, edge_values

SYMBOLS = ("+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>", "<", "<=", "==", "!=")
OPERATORS = [f"a {symbol} b" for symbol in SYMBOLS]
#: These give one of their operands, whose type shows in what is done with it next.
PICKS = ["float(min(a, b) + 100 + a)", "float(max(a, b) * b)", "float((a or b) * 3)", "float(a and b)"]
PAIRS = [
    *((int, int), (int, float), (float, float), (np.uint8, int), (int, np.int32), (np.uint64, int)),
    *(
        (np.uint8, np.int8),
        (np.uint64, np.int64),
        (np.bool_, np.bool_),
        (np.bool_, int),
        (np.int32, np.float32),
    ),
    *((np.float32, float), (int, np.float16), (bfloat16, float), (bfloat16, np.float16), (float, np.float64)),
]


def names(classes):
    return "-".join(f"{cls.__module__[0]}.{cls.__name__}" for cls in classes)


def supported(arity):
    spellings = [f"math.{name}" for name in dir(math)]
    spellings += [f"np.{name}" for name, thing in vars(np).items() if isinstance(thing, np.ufunc)]
    found = {
        text: functions.find(eval(text))
        for text in (*spellings, "np.round", "abs", "round", "int", "float", "bool")
    }
    return [
        f"{text}({', '.join('ab'[:arity])})"
        for text, builtin in found.items()
        if builtin and arity in builtin.arities
    ]


def is_open(text, a, b=None):
    """Results that take CPython too long, that have several errors, or that vary with NumPy's build."""
    if type(a) is int and type(b) is int and ("**" in text or "<<" in text) and b > 300:
        return True
    if text in PICKS and any(type(one) is int and abs(one) > 2**31 for one in (a, b)):
        return True
    if "pow" in text or "**" in text:
        return (float(a) == -math.inf and b == 0.5) or (type(b) is int and b < -128)
    is_tie = b is not None and a == 0 == b and ("min" in text or "max" in text) and text.startswith("np.")
    return is_tie or (text == "math.log(a, b)" and a <= 0)


@pytest.mark.parametrize("classes", PAIRS, ids=names)
def test_operators(classes):
    assert differences([*OPERATORS, *PICKS], classes, skip=is_open) == []


@pytest.mark.parametrize("first", CLASSES, ids=lambda cls: names([cls]))
def test_the_type_of_every_sum_and_quotient(first):
    kernel = define("def kernel(a, b): return a + b, a / b, a // b, a < b")
    for second in CLASSES:
        (forms,) = translate(kernel, first(1), second(1)).returns
        got = [(form.variable.type.value, form.as_python) for form in forms]
        assert got == [
            (np.dtype(type(one)).name, type(one) in (int, float, bool)) for one in kernel(first(1), second(1))
        ]


@pytest.mark.parametrize(
    "cls",
    [int, float, np.bool_, np.uint8, np.int64, np.float16, bfloat16, np.float32],
    ids=lambda c: names([c]),
)
def test_functions_of_one_number(cls):
    texts = [*supported(1), "-a", "+a", "~a", "not a", "np.float16(a)", "np.float32(a)", "bfloat16(a)"]
    texts = [text for text in texts if "reciprocal" not in text or "float" in cls.__name__]
    assert len(texts) > 80
    assert differences(texts, [cls], ulps=8) == []


@pytest.mark.parametrize(
    "classes", [(int, int), (float, float), (np.float32, float), (np.int8, int)], ids=names
)
def test_functions_of_two_numbers(classes):
    assert differences([*supported(2), "a ** b"], classes, ulps=4, skip=is_open) == []


@pytest.mark.parametrize("cls", [np.float64, np.float32, np.float16], ids=lambda cls: cls.__name__)
def test_cheap_powers_keep_the_special_values(cls):
    texts = [f"a ** {exponent}" for exponent in (1, 2, 3, 4, 5, -1, -2, 0.5, -0.5, 1.5, -1.5)]
    assert differences(texts, [cls], ulps=4, exact=False) == []


def test_whole_number_functions():
    texts = [
        "math.gcd(a, b)",
        "math.isqrt(a)",
        "math.isclose(a, b)",
        "divmod(a, b)[1]",
        "math.lcm(a % 99, b % 99)",
    ]
    texts += ["math.factorial(min(a, 20))"]
    assert differences(texts, [int, int], skip=lambda text, a, b: -(2**63) in (a, b)) == []
    agrees(define("def kernel(n): return math.isqrt(n)"), *[(3037000499**2 + d,) for d in (-1, 0, 1)])


def test_clip_ignores_limits_beyond_the_type():
    assert differences(["np.clip(a, b, c)"], [np.uint8, int, int]) == []


def test_outside_their_domain_functions_give_nan_or_infinity_unless_exact():
    kernel = define("def kernel(x): return math.sqrt(x - 1), math.log(x), math.exp(x + 1000), x ** -1")
    assert repr(ordered(kernel)(0.0)) == "(nan, -inf, inf, inf)"
    with pytest.raises((ValueError, OverflowError, ZeroDivisionError)):
        ordered(kernel, exact=True)(0.0)


@pytest.mark.parametrize(
    "text, error",
    [
        ("1 / x", ZeroDivisionError),
        ("int(x * math.inf)", ValueError),
        ("round(x + math.inf)", OverflowError),
        ("np.uint8(1) + (300 + int(x))", OverflowError),
    ],
)
def test_errors_that_do_not_depend_on_exact(text, error):
    with pytest.raises(error, match=r">:1:"):
        ordered(define(f"def kernel(x): return {text}"))(0.0)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint32"])
def test_exact_stores_raise_where_numpy_does(dtype):
    kernel = ordered(define("def kernel(out, x): out[0] = x"), exact=True)
    for value in itertools.chain(*map(edge_values, (int, float, np.int64, np.float64))):
        is_unspecified = dtype[0] == "u" and isinstance(value, np.float64) and not 0 <= value < 256
        if not is_unspecified:
            kernel.verify(np.zeros(1, dtype), value)


def test_other_stores_wrap():
    out = np.zeros(2, np.int8)
    ordered(define("def kernel(out, x): out[0], out[1] = x, np.int64(x)"))(out, 300)
    assert out.tolist() == [44, 44]


def test_large_literals_are_not_cut_to_64_bits():
    kernel = define(
        """
        def kernel(n, word):
            mixed = (n * 0x9E3779B97F4A7C15) & 0xFFFFFFFFFFFFFFFF
            return mixed >> 33, n < 2**64, n / 2**64, word & 0xFFFFFFFFFFFFFFF0, min(n, 10**20)
        """
    )
    for n in (5, 2**61 + 12345, -9):
        assert ordered(kernel)(n, np.uint64(2**64 - 1)) == kernel(n, np.uint64(2**64 - 1))


def test_an_operator_that_numpy_lacks_is_refused():
    with pytest.raises(CompileError, match=r"`-` is not defined for np.bool and np.bool"):
        translate(define("def kernel(a): return a[0] - a[1]"), np.zeros(2, bool))
