"""Random scalar code in which types, bindings and buffers change from path to path."""

import math
import random

import numpy as np
import pytest

from tests.frontend_python.helpers import define, ordered

NAMES = ("x", "y", "z")
ARRAYS = ("u", "v", "w")
HELPERS = """
def clamp(value, low=0, high=3.5):
    if value < low:
        return low
    for _ in range(2):
        if value > high:
            return high
    return value

def bump(array, at):
    array[at] += 1
    return array[at]
"""
DTYPES = ("float32", "float64", "uint8", "int8", "int32", "int64", "bool", "float16")


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def value(self, depth):
        if depth == 0 or self.random.random() < 0.3:
            return self.pick(
                [
                    *NAMES,
                    *NAMES,
                    "a[i]",
                    "b[i]",
                    "u[i]",
                    "v[1]",
                    "i",
                    "n",
                    "c",
                    "0",
                    "1",
                    "2",
                    "0.1",
                    "0.0",
                    "True",
                ]
            )
        a, b = self.value(depth - 1), self.value(depth - 1)
        forms = [
            "({} + {})",
            "({} * {})",
            "({} - 1.5)",
            "({} / {})",
            "({} // 2)",
            "({} % 3)",
            "min({}, {})",
            "max({}, {})",
        ]
        forms += [
            "({} or {})",
            "({} if i % 2 else {})",
            "({} < {})",
            "abs({})",
            "clamp({})",
            "float({})",
            "({} + bump(w, i))",
        ]
        return self.pick(forms).format(a, b)

    def condition(self):
        return self.pick(["a[i] > 1", "b[i] < 2", "i % 2", "n > 2", f"{self.pick(NAMES)} > {self.value(0)}"])

    def block(self, depth, in_loop):
        return [
            f"    {line}" for _ in range(self.random.randint(1, 3)) for line in self.statement(depth, in_loop)
        ]

    def statement(self, depth, in_loop):
        kind = self.pick(
            [
                "set",
                "set",
                "add",
                "add",
                "store",
                "swap",
                "buffers",
                "extreme",
                *(["if", "for", "for", "while", "jump"] if depth else []),
            ]
        )
        name, other = self.random.sample(NAMES, 2)
        match kind:
            case "set":
                return [f"{name} = {self.value(2)}"]
            case "add":
                return [f"{name} {self.pick('++*')}= {self.value(1)}"]
            case "extreme":
                forms = ["{0} = max({0}, {1})", "{0} = min({1}, {0})", "if {1} > {0}: {0} = {1}"]
                return [
                    "for i in range(n):",
                    f"    {self.pick(forms).format(name, self.pick(['a[i]', 'b[i]']))}",
                ]
            case "store":
                return [f"{self.pick(ARRAYS)}[i] = {self.value(2)}"]
            case "swap":
                return [f"{name}, {other} = {other}, {self.value(1)}"]
            case "buffers":
                return [self.pick(["u, v = v, u", "u, v, w = v, w, u"])]
            case "jump":
                jump = self.pick([f"return {name}, 0", *(["break", "continue"] * 2 if in_loop else [])])
                return [f"if {self.condition()}:", f"    {jump}"]
        header = {
            "if": [f"if {self.condition()}:"],
            "for": [f"for i in range({self.pick(['n', 'n', '2', 'i', 'n - 1, 0, -1'])}):"],
            "while": [f"k{depth} = 0", f"while k{depth} < n and {self.condition()}:", f"    k{depth} += 1"],
        }[kind]
        otherwise = ["else:", *self.block(depth - 1, in_loop)] if self.random.random() < 0.25 else []
        return [*header, *self.block(depth - 1, in_loop or kind != "if"), *otherwise]

    def function(self):
        starts = [
            f"    {name} = {self.pick(['0', '0.0', '1', '0.1', '-1', 'n', 'c'])}"
            for name in NAMES
            if self.random.random() < 0.95
        ]
        body = [*self.block(2, False), *self.block(2, False)]
        return "\n".join(
            [
                HELPERS,
                "def kernel(a, b, u, v, w, n, c):",
                "    i = 0",
                *starts,
                *body,
                "    return x, y * 3, z, u[0]",
                "    x = y = z = None",
                "",
            ]
        )


def observe(function, dtypes, n, seed):
    rng = np.random.default_rng(seed)
    arrays = [
        (rng.integers(0, 9, 6) / 2).astype(dtype) for dtype in (*dtypes, "float64", "float64", "float64")
    ]
    with np.errstate(all="ignore"):
        result = function(*arrays, n, 0.3)
    return [float(value) for value in (*result, *np.concatenate(arrays[2:]))]


def compare(seed, exact=True):
    """Gives the number of calls that ended without an error."""
    writer = Writer(seed)
    source = writer.function()
    plain = define(source)
    compiled, dtypes, finished = ordered(plain, exact), [writer.pick(DTYPES) for _ in range(2)], 0
    for n in (0, 1, 2, 3, 5):
        try:
            want = observe(plain, dtypes, n, seed)
        except (ZeroDivisionError, UnboundLocalError, OverflowError, TypeError):
            with pytest.raises((ZeroDivisionError, UnboundLocalError, OverflowError, TypeError)):
                observe(compiled, dtypes, n, seed)
            continue
        got = observe(compiled, dtypes, n, seed)
        if all(abs(value) < 2**62 or not math.isfinite(value) for value in want):
            np.testing.assert_allclose(
                got, want, rtol=0 if exact else 3e-2, err_msg=f"{source}\n{dtypes}, n={n}"
            )
        finished += 1
    return finished


def test_random_functions_agree_with_cpython():
    assert sum(compare(seed) for seed in range(20)) > 50
