"""The manual's table of what is supported says all that is, and nothing else."""

import builtins
import cmath
import contextlib
import inspect
import itertools
import math
import re
import sys
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

from polyacc.frontend.python import calls, comprehensions, iteration
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.values import Refusal, Static
from tests.frontend_python.helpers import define, ordered

OWNERS = {
    "": builtins,
    "math.": math,
    "cmath.": cmath,
    "itertools.": itertools,
    "np.": np,
    "array.": np.ndarray,
}


def read_rows():
    text = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    section = text.partition("## What is supported")[2].partition("\n## ")[0]
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| ")]
    return {re.sub(r"\(#.*\)|[][`]", "", area): (names, example) for area, names, example in rows[1:]}


ROWS = read_rows()


def listed():
    for names, _ in ROWS.values():
        prefix = ""
        for name in re.findall("`([^`]*)`", names):
            if name in OWNERS:
                prefix = name
            elif (prefix, name) == ("math.", "fma") and sys.version_info < (3, 13):
                continue
            elif name != "..." and (prefix or callable(getattr(builtins, name, None))):
                yield reduce(getattr, name.split("."), OWNERS[prefix]), prefix + name


def known():
    """Of all that the owners have, what the front end takes."""
    cx = Context(None, False, None, None)
    in_headers = [function for function, _ in (*iteration._READERS, *comprehensions._OPTIONS)]
    ufuncs = {f"np.{name}.": one for name, one in vars(np).items() if isinstance(one, np.ufunc)}
    for prefix, owner in (OWNERS | ufuncs | {"np.linalg.": np.linalg}).items():
        for name, function in ((name, getattr(owner, name, None)) for name in dir(owner) if name[0] != "_"):
            with contextlib.suppress(Refusal):
                # IPython adds functions of its own to the built-ins.
                if callable(function) and not (owner is builtins and inspect.isfunction(function)):
                    if not any(function is one for one in in_headers):
                        calls.require_supported(cx, Static(function), name)
                    yield function, prefix + name


def test_the_table_lists_exactly_the_known_functions():
    documented, implemented = dict(listed()), dict(known())
    assert len(documented) > 300
    assert [name for function, name in implemented.items() if function not in documented] == []
    assert [name for function, name in documented.items() if function not in implemented] == []


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("area", ROWS)
def test_each_example_agrees_with_python(area):
    *lines, last = (line.strip("`") for line in ROWS[area][1].split("<br>"))
    with contextlib.suppress(SyntaxError):
        compile(last, "example", "eval")
        last = f"return {last}"
    source = "def kernel(x, y, A, k, p, n):\n" + "".join(f"    {line}\n" for line in (*lines, last))
    random = np.random.default_rng(0)
    x, y, *A = random.normal(0, 2, (5, 3))
    p = np.array([(1.5, 3), (2.5, 4)], [("mass", "f8"), ("age", "i4")])
    ordered(define(source, cmath=cmath)).verify(x.copy(), y.copy(), np.array(A), np.array([2, 0, 2]), p, 2)
