"""Fusion, fission, interchange and skewing: each keeps the result, and gains what it should."""

import functools
import itertools

import numpy as np
import pytest

import polyacc
from polyacc.codegen.ptxas import assemble, find_ptxas
from tests.frontend_python.helpers import define
from tests.middle_end import check_calls, facts, fates, floats, may_stay_serial, strategies

#: Loop orders that give the very same kernel are assembled once.
assembled = functools.cache(assemble)


def parallel_dims(function, *args):
    return [statement["parallel_dims"] for statement in facts(function, *args)["statements"]]


def test_a_producer_is_fused_with_its_consumer(check):
    def kernel(a, b, c):
        for i in range(len(a)):
            b[i] = a[i] * 2
        for i in range(len(a)):
            c[i] = b[i] + 1

    args = floats(99), np.zeros(99), np.zeros(99)
    assert strategies(check(kernel, *args), *args) == ["map"]


def test_loops_stay_apart_where_fusion_would_break_a_dependence(check):
    def kernel(a, b):
        for i in range(len(a)):
            b[i] = a[i] * 2
        for i in range(len(a)):
            a[i] = b[i] + b[len(a) - 1 - i]

    args = floats(99), np.zeros(99)
    assert fates(check(kernel, *args), *args) == ["parallel", "parallel"]


def test_fission_frees_a_statement_from_a_recurrence(check):
    def kernel(a, b, c):
        for i in range(1, len(a)):
            a[i] = a[i - 1] * a[i - 1] * 0.1 + c[i]
            b[i] = np.sqrt(a[i])

    args = floats(99), np.zeros(99), floats(99)
    compiled = check(kernel, *args)
    assert (fates(compiled, *args), parallel_dims(compiled, *args)) == (["partly parallel"], [0, 1])


def test_fission_may_reverse_the_statements(check):
    def kernel(a, b, c):
        for i in range(1, len(a)):
            a[i] = b[i - 1] + 1
            b[i] = c[i] * 2

    args = floats(99), floats(99) + 1, floats(99) + 2
    assert parallel_dims(check(kernel, *args), *args) == [1, 1]


def test_interchange_brings_a_parallel_loop_outside(check):
    def kernel(a):
        for i in range(1, a.shape[0]):
            for j in range(a.shape[1]):
                a[i, j] = np.sqrt(a[i - 1, j] + a[i, j])

    compiled = check(kernel, floats(20, 70))
    assert fates(compiled, floats(20, 70)) == ["serial", "parallel"]
    assert compiled.profile(floats(20, 70)).launches == 1


def test_diagonals_run_side_by_side_in_one_launch():
    def kernel(a):
        for i in range(1, a.shape[0]):
            for j in range(1, a.shape[1]):
                a[i, j] = np.sqrt(a[i - 1, j - 1] + a[i, j])

    compiled = polyacc.jit(kernel, target="sim", _checked=True)
    compiled.verify(floats(30, 45))
    assert compiled.profile(floats(30, 45)).launches == 1


@may_stay_serial
def test_skewing_makes_a_wavefront(check):
    def kernel(a):
        for i in range(1, a.shape[0]):
            for j in range(1, a.shape[1]):
                a[i, j] = max(a[i - 1, j], a[i, j - 1]) + a[i, j]

    check_calls(check, kernel, *([floats(*shape)] for shape in [(1, 9), (30, 45), (45, 2)]))
    assert fates(kernel, floats(30, 45)) == ["wavefront", "wavefront"]


def test_a_red_black_sweep(check):
    def kernel(u, sweeps):
        for _ in range(sweeps):
            for colour in range(2):
                for i in range(1, u.shape[0] - 1):
                    for j in range(1 + (i + colour) % 2, u.shape[1] - 1, 2):
                        u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])

    calls = [(floats(*shape), 2) for shape in [(3, 3), (4, 3), (3, 4), (10, 13), (13, 70)]]
    assert fates(check_calls(check, kernel, *calls), *calls[-1])[2] == "parallel"


def test_updates_of_one_element_from_two_depths(check):
    def kernel(a):
        for k in range(len(a)):
            for i in range(k + 1, len(a)):
                a[i, k] -= a[k, k]
                for j in range(k, len(a)):
                    a[i, j] -= a[k, i] * a[k, j]

    check(kernel, floats(9, 9) / 9)


@pytest.mark.parametrize("order", ["".join(order) for order in itertools.permutations("ijk")])
def test_every_order_of_a_product_is_a_contraction_without_spills(order):
    extents = {"i": "c.shape[0]", "j": "c.shape[1]", "k": "a.shape[1]"}
    loops = "".join(f"{'    ' * at}for {v} in range({extents[v]}):\n" for at, v in enumerate(order, 1))
    source = f"def kernel(a, b, c):\n{loops}{'    ' * 4}c[i, j] += a[i, k] * b[k, j]\n"
    kernel = polyacc.jit(define(source), target="sim")
    args = [np.empty((2048, 2048), np.float32) for _ in range(3)]
    assert strategies(kernel, *args) == ["contraction"]
    if not find_ptxas():
        pytest.skip("needs ptxas")
    for arch in ("sm_80", "sm_90"):
        assert [
            each.spill_bytes for each in assembled(kernel.compile(*args, arch=arch).ptx, arch).values()
        ] == [0]
