"""What cannot be compiled is refused with its place, all at once."""

import re

import numpy as np
import pytest

from polyacc import CompileError
from tests.frontend_python.helpers import agrees, define, translate


def refusal(source, *args):
    with pytest.raises(CompileError) as caught:
        translate(define(source), *args)
    return caught.value


def test_every_construct_is_listed_once_with_a_hint(golden):
    error = refusal(
        """
        def helper(x):
            return {x: 1}

        def kernel(a, n):
            scratch = np.loadtxt(n)
            total = 0
            for i, x in enumerate(a):
                print(x)
                total += scratch[i] + 2j
            for i in range(n):
                total += helper(a[i]) + a[n / 2] + missing
                try:
                    a[1:] = [i]
                except IndexError:
                    größe = "é" + str(a * 2)
            return a
        """,
        np.ones(3),
        3,
    )
    assert all(diagnostic.hint for diagnostic in error.diagnostics)
    golden(re.sub(r"<module \d+>", "loops.py", str(error)))


@pytest.mark.parametrize(
    "body, message",
    [
        ("return kernel(a, n)", "recursion"),
        ("return a[0, 0]", "too many subscripts"),
        ("return a[n > 0]", "must be an integer"),
        ("return a[a]", "must be an integer"),
        ("return a.tolist()", r"`\.tolist` of an array"),
        ("return a @ n", "`@` needs arrays"),
        ("a[0] = a", "an element cannot be assigned an array"),
        ("return a.sum(axis=n)", "an axis must be a constant"),
        ("if a: pass", "not an array"),
        ("x, y = 1, 2, 3", "3 values cannot be unpacked"),
        ("for i in range(0.5): pass", "must be an integer"),
        ("for i in n: pass", "a loop over a value of type int"),
        ("x = n\n    if n: x = a\n    return x", "depending on the path"),
        ("for i in range(n): row = a[i:]\n    return row[0]", "a loop that has ended"),
        ("for i in range(n): a = a[1:]\n    return a[0]", "too many arrays or views"),
        ("raise np.linalg.LinAlgError", "built-in exceptions"),
        ("return round(1.5, n)", "2 argument"),
        ("return math.nothing", "no attribute `nothing`"),
        ("return n is 2**70", "`is`"),
        ("return 10**50 + n", "more than 128 bits"),
        ("global g\n    g = 1", "`global`"),
        ("yield n", "generator"),
        ("return math", "returning an object of type module"),
    ],
)
@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_refusals(body, message):
    error = refusal(f"def kernel(a, n):\n    {body}", np.ones(3), 3)
    assert re.search(message, error.diagnostics[0].message)
    assert len(error.diagnostics) == 1


def test_code_that_cannot_run_is_not_looked_at():
    agrees(define("def kernel(n, verbose):\n    if verbose:\n        print(n)\n    return n"), (1, False))


def test_a_function_without_source():
    with pytest.raises(CompileError, match="not available"):
        translate(eval(compile("lambda: 1", "<nowhere>", "eval")))


def chain_of_ifs(length):
    arms = "".join(f"    elif n == {k}:\n        n = {2 * k}\n" for k in range(length))
    return f"def kernel(n):\n    if n < 0:\n        pass\n{arms}    return n"


LARGE = {
    "sum": "def kernel(n): return " + " + ".join(["n"] * 900),
    "conjunction": "def kernel(n): return " + " and ".join(f"n != {k}" for k in range(200)),
    "squares": "def kernel(n): return " + "(" * 40 + "n % 2" + ") ** 2" * 40,
    "quotients": "def kernel(n): return " + "n // (" * 40 + "n" + ")" * 40,
    "extremes": "def kernel(n): return " + "min(0.5, max(np.float32(2), " * 12 + "n" + "))" * 12,
    "ifs": chain_of_ifs(60),
}


@pytest.mark.parametrize("name", LARGE)
def test_long_code_compiles(name):
    agrees(define(LARGE[name]), (7,))


@pytest.mark.parametrize(
    "source",
    [chain_of_ifs(150), chain_of_ifs(700), "def kernel(n): return " + "-" * 500 + "n"],
    ids=["ifs", "more ifs", "signs"],
)
def test_deep_nesting_is_refused(source):
    assert "nested" in str(refusal(source, 1))


def test_helpers_that_multiply_are_refused(monkeypatch):
    monkeypatch.setattr("polyacc.frontend.python.context.MAX_STEPS", 2000)
    helpers = "".join(f"def f{k + 1}(n): return f{k}(n) + f{k}(n)\n" for k in range(25))
    assert "too large" in str(refusal(f"def f0(n): return n\n{helpers}def kernel(n): return f25(n)", 1))
