import dataclasses
from typing import NamedTuple

import numpy as np
import pytest

import polyacc
from tests.frontend_python.helpers import agrees, define, ordered, translate


def test_nested_functions_see_names_as_they_are_at_the_call():
    kernel = define(
        """
        def twice(f, *values, scale=2):
            return scale * f(*values)

        def kernel(a, b, *weights):
            def blend(i, shift=len(weights), first=a * 2):
                inner = lambda x: x * k + shift
                return inner(a[i]) + first[i]

            for k in range(3):
                for i in range(len(a)):
                    b[i] = blend(i) + twice(lambda x, y: x - y * k, *weights) + blend(i, shift=0.5)
                a, b = b, a
            _, *stencil, _ = [1, -2] + [1] * 2
            if a[0] > 0:
                k = 7
            return blend(0), [*stencil[:2], k]
        """
    )
    agrees(kernel, (np.arange(3.0), np.zeros(3), 2, 0.5), (-np.ones(1) * 99, np.zeros(1), 2, 0.5))


class Bounds(NamedTuple):
    low: float
    high: float = 1.0

    @property
    def width(self):
        return self.high - self.low


def squared(grid, i):
    return grid.u[i] ** 2 * grid.bounds.width


class Field:
    def term(self, i):
        return squared(self, i)


@dataclasses.dataclass
class Grid(Field):
    u: np.ndarray
    bounds: Bounds
    weights: list
    notes: dict

    @property
    def first(self):
        return self.u[0]

    @property
    def noted(self):
        return len(self.notes)

    @polyacc.jit
    def weight(self, i):
        return self.weights[i % len(self.weights)]

    def term(self, i):
        return super().term(i) * self.weight(i) + self.noted

    __call__ = term

    def step(self):
        for i in range(len(self.u)):
            self.u[i] = self.term(i) + self.first
        low, _ = self.bounds
        return Bounds(low, high=self.first), self


def test_methods_and_properties_are_inlined_and_follow_changes():
    compiled = ordered(Grid.step, exact=True)
    ours, theirs = (Grid(np.arange(1.0, 4), Bounds(0.5), [1.0, 2.0], {}) for _ in range(2))
    for change in ({}, {"notes": {1: 2}, "weights": [3.0, 1.0]}, {"bounds": Bounds(1, 3)}, {"term": abs}):
        for grid in (ours, theirs):
            vars(grid).update(change)
        got, want = compiled(ours), theirs.step()
        assert (type(got[0]), got[0], ours.u.tolist()) == (Bounds, want[0], theirs.u.tolist())
        assert got[1] is ours
    assert compiled.prepare((ours,), {}).function is compiled.prepare((theirs,), {}).function


def test_methods_as_arguments_and_globals_are_translated_once():
    grid = Grid(np.arange(1.0, 4), Bounds(0.5), [1.0, 2.0], {})
    compiled = ordered(
        define("def kernel(f): return f(1) + grid(2) + weight(1)", grid=grid, weight=grid.weight)
    )
    assert compiled(grid.term) == grid.term(1) + grid.term(2) + 2
    assert compiled.prepare((grid.term,), {}).function is compiled.prepare((grid.term,), {}).function


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def f(): return f()\n    f()", "calls itself"),
        ("def f(): return lambda: n\n    f()", "cannot return a nested function"),
        ("def f():\n        nonlocal n\n        n = 1\n    f()", "`nonlocal`"),
        ("def f(**options): pass\n    f()", r"takes \*\*options"),
        ("w = [1]\n    w += [2]", "a list cannot be changed"),
        ("return Bounds(1, low=2)", "has the fields low, high"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(polyacc.CompileError, match=message):
        translate(define(f"def kernel(n):\n    {body}", Bounds=Bounds), 1)


def test_numba_code_ports_by_changing_the_decorator():
    numba = pytest.importorskip("numba")
    kernel = define(
        """
        @numba.njit
        def square(x):
            return x * x

        @numba.vectorize(["float32(float32, float32)"])
        def gap(x, y):
            return x - y if x > y else 0.1

        def kernel(a, b):
            for i in numba.prange(len(a)):
                b[i] = square(a[i]) + gap(a[i], 1)
            return gap(a, a[::-1])
        """,
        numba=numba,
    )
    options = {"nopython": True, "parallel": True, "fastmath": True, "cache": True}
    compiled = polyacc.jit(numba.njit(kernel), target="cpu", _ordered=True, **options)
    a, b = np.arange(3, dtype=np.float32), np.zeros(3)
    assert compiled(a, b).tolist() == [np.float32(0.1), np.float32(0.1), 2]
    assert b.tolist() == pytest.approx([0.1, 1.1, 5])
    with pytest.raises(TypeError, match="leave out Numba's signature"):
        polyacc.jit("void(float64[:])")
