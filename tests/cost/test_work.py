import numpy as np
import pytest

import polyacc
from polyacc.cost.work import GUESSED_ITERATIONS


def counts(function, *args):
    call = polyacc.jit(function, target="cpu").prepare(args, {})
    return call.signature.work.count(call.values)


def product(a, b, c):
    for i in range(c.shape[0]):
        for j in range(c.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]


def pyramid(a, n):
    for i in range(n):
        last = i + 1
        for j in range(last):
            for _ in range(j):
                a[0] = 1.0


def either(a, n, backwards):
    if backwards:
        for i in range(n - 1, -1, -4):
            a[i] = 0.0
    else:
        for i in range(n):
            a[i] = 0.0


def sparse(starts, x, y):
    for i in range(len(y)):
        for k in range(starts[i], starts[i + 1]):
            y[i] = x[k]


def counted_first(a):
    found = 0
    for i in range(len(a)):
        found += a[i] > 0
    for i in range(found):
        a[i] = 0.0


def test_a_box_is_counted_exactly():
    found = counts(product, np.ones((30, 7)), np.ones((7, 11)), np.ones((30, 11)))
    points = 30 * 7 * 11
    assert (found.float64, found.bytes, found.guessed) == (2 * points, 4 * 8 * points, frozenset())
    assert found.operations == pytest.approx(6 * points, rel=0.1)


def test_bounds_follow_counters_variables_branches_and_steps():
    a = np.zeros(1000)
    assert counts(pyramid, a, 1000).bytes == pytest.approx(8 * 1000**3 / 6, rel=0.01)
    assert counts(pyramid, a, -5).bytes == 0
    assert [counts(either, a, 1000, backwards).bytes for backwards in (True, False)] == [2000, 8000]


def test_a_length_that_the_data_decide_is_a_stated_guess():
    found = counts(sparse, np.zeros(101, int), np.ones(5), np.ones(100))
    assert found.bytes == 100 * 16 * (1 + GUESSED_ITERATIONS)
    assert found.guessed == {sparse.__code__.co_firstlineno + 2}
    assert counts(counted_first, np.ones(9)).guessed == {counted_first.__code__.co_firstlineno + 4}


def test_c_is_counted_like_python(tmp_path):
    path = tmp_path / "triangle.c"
    path.write_text(
        "void f(int n, float *a) { for (int i = 0; i < n; i++) for (int j = 0; j <= i; j++) a[j] = 0; }"
    )
    call = polyacc.load(path, target="cpu").f.prepare((1000, np.zeros(1000, np.float32)), {})
    assert call.signature.work.count(call.values).bytes == pytest.approx(4 * 1000 * 1001 / 2, rel=0.01)
