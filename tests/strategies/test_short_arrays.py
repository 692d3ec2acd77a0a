"""A strategy that stages elements must not touch those that a subscript would be refused for."""

import numpy as np
import pytest

import polyacc


def swapped_sweeps(n, a, b):
    for _ in range(5):
        for i in range(1, n):
            b[0, i] = a[0, i] - a[0, i - 1]
        a, b = b, a


def table(n, a, b):
    for i in range(1, n):
        for j in range(1, n):
            a[i, j] = min(a[i - 1, j], a[i, j - 1]) + b[i, j]


def elimination(n, a, b):
    for k in range(n):
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            for j in range(k + 1, n):
                a[i, j] -= a[i, k] * a[k, j]


def shortest_paths(n, a, b):
    for k in range(n):
        for i in range(n):
            for j in range(n):
                a[i, j] = min(a[i, j], a[i, k] + a[k, j])


def filters(n, a, b):
    for i in range(n):
        for j in range(1, n):
            a[i, j] = a[i, j - 1] * a[i, j - 1] + b[i, j]


@pytest.mark.parametrize("source", [swapped_sweeps, table, elimination, shortest_paths, filters])
def test_an_array_that_is_too_short_raises_and_stays_as_it_was(source):
    a, b = np.full((18, 18), 0.5), np.full((21, 21), 0.25)
    with pytest.raises(IndexError):
        polyacc.jit(source, target="sim", _checked=True, _tiny_tiles=True)(21, a, b)
    assert (a == 0.5).all() and (b == 0.25).all()
