"""No input may hang the compiler: past its budget it settles for less, and says so."""

import numpy as np
import pytest

import polyacc
from polyacc.model import context
from polyacc.schedule import bands
from tests.frontend_python.helpers import define
from tests.middle_end import facts, floats


def recurrence(a):
    for i in range(1, a.shape[0]):
        for j in range(a.shape[1]):
            a[i, j] += a[i - 1, j]
        for j in range(a.shape[1]):
            a[i, j] *= 0.5


def test_a_cheaper_schedule_comes_first(check, monkeypatch):
    def too_long(group):
        raise context.OutOfBudget

    monkeypatch.setattr(bands, "parallel_coordinates", too_long)
    found = facts(check(recurrence, floats(9, 40)), floats(9, 40))
    assert found["kernels"] and "over the budget" in found["notes"][0]


def test_ordered_code_comes_last(target, monkeypatch):
    got, want = floats(9, 40), floats(9, 40)
    recurrence(want)
    compiled = polyacc.jit(recurrence, target=target)
    monkeypatch.setattr(context, "OPERATIONS_PER_STEP", 50)
    with pytest.warns(polyacc.PerformanceWarning, match="over the budget"):
        compiled(got)
    assert np.allclose(got, want)
    assert "over the budget" in facts(compiled, got)["ordered_because"]


def test_two_hundred_statements_are_all_parallel():
    nests = (
        "    for i in range(1, len(a) - 1):\n"
        + "".join(f"        {to}[i] = {to}[i] * 0.5 + {by}[i + {k % 3 - 1}] / {k + 2}\n" for k in range(10))
        for to, by in ["ab", "ba"] * 10
    )
    kernel = polyacc.jit(define("def kernel(a, b):\n" + "".join(nests)), target="sim")
    kernel.verify(floats(70), floats(70) + 1)
    found = facts(kernel, floats(70), floats(70))
    assert [statement["parallel_dims"] for statement in found["statements"]] == [1] * 200
    assert not found["notes"]
