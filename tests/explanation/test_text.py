"""Whole reports, as a user reads them."""

from pathlib import Path

import numpy as np

import polyacc
from tests.frontend_python.helpers import define
from tests.middle_end import floats, integers

HISTOGRAM = """
def kernel(values, bins, sums):
    total = 0.0
    for i in range(len(values)):
        weight = np.exp(-values[i])
        sums[bins[i]] += weight
        total += weight * weight
    return total
"""

SMOOTHING = """
def kernel(x, alpha):
    level = 0.0
    for t in range(len(x)):
        level = level * level * alpha + x[t]
        x[t] = level
"""

SPARSE_STEPS = """
def kernel(starts, columns, x, y, steps):
    for step in range(steps):
        for row in range(len(y)):
            for at in range(starts[row], starts[row + 1]):
                y[row] = y[row] / 2 + x[columns[at]]
        for row in range(len(y)):
            x[row] = y[row]
"""


def explanation(source, *args, target="sim"):
    return polyacc.jit(define(source), target=target).explain(*args)


def text(source, *args, **options):
    found = explanation(source, *args, **options)
    return str(found).replace(found.to_dict()["file"], "example.py")


def test_totals_and_atomics(golden):
    golden(text(HISTOGRAM, floats(5000), integers(9, 5000), floats(9)))


def test_ordered_code(golden):
    golden(text(SMOOTHING, floats(99), 0.5))


def test_a_loop_on_the_host(golden):
    golden(text(SPARSE_STEPS, np.arange(51), integers(50, 50), floats(50), floats(50), 3, target="cpu"))


def test_the_manual_lists_every_key():
    def keys(value):
        if isinstance(value, dict):
            yield from value
            value = list(value.values())
        for item in value if isinstance(value, list) else ():
            yield from keys(item)

    manual = (Path(__file__).parents[2] / "docs" / "explain.md").read_text(encoding="utf-8")
    found = explanation(HISTOGRAM, floats(50), integers(9, 50), floats(9)).to_dict()
    assert [key for key in keys(found) if f"`{key}`" not in manual] == []
