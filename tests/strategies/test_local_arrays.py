"""Where local and scratch arrays live when the loop around them runs in parallel."""

import math

import numpy as np
import pytest

import polyacc
from polyacc.ir import Allocate, walk
from polyacc.options import Options
from polyacc.pipeline import compile_variant
from tests.middle_end import check_calls, facts, fates, floats, integers


def running_median(x, window, out):
    k = len(window)
    for i in range(len(x) - k):
        for j in range(k):
            window[j] = x[i + j]
        for a in range(1, k):
            value, b = window[a], a
            while b > 0 and window[b - 1] > value:
                window[b] = window[b - 1]
                b -= 1
            window[b] = value
        out[i] = window[k // 2]


def test_a_scratch_argument_with_subscripts_from_the_data_keeps_its_last_values(check):
    calls = [(floats(n), floats(k), np.zeros(n)) for n, k in [(90, 5), (4, 7), (50, 1)]]
    assert fates(check_calls(check, running_median, *calls, _tiny_tiles=True), *calls[0])[0] == "parallel"


def test_scratch_that_is_only_partly_refilled_stays_shared(check):
    def kernel(labels, counts, filled, out):
        for i in range(len(labels)):
            for j in range(filled):
                counts[j] = 0
            for j in range(labels.shape[1]):
                counts[labels[i, j]] += 1
            out[i] = counts[labels[i, 0]]

    calls = [(integers(6, 280).reshape(40, 7), floats(6), filled, np.zeros(40)) for filled in (6, 5)]
    compiled = check_calls(check, kernel, *calls)
    assert [fates(compiled, *each)[0] == "parallel" for each in calls] == [True, False]


def test_arrays_from_before_the_loop_and_sizes_from_memory(check):
    def kernel(a, sizes, out):
        shared, k = np.zeros(a.shape[1]), sizes[0]
        for i in range(len(a)):
            own = np.ones(k)
            shared[:] = a[i]
            for j in range(1, k):
                shared[j] = math.sqrt(shared[j - 1] + shared[j])
                own[j] = math.sqrt(own[j - 1] + shared[j])
            out[i] = own[-1]

    args = (floats(40, 12), np.array([9]), np.zeros(40))
    assert fates(check(kernel, *args), *args)[1] == "parallel"


def test_an_array_whose_size_differs_from_row_to_row(check):
    def kernel(starts, x, out):
        for i in range(len(out)):
            row = np.zeros(starts[i + 1] - starts[i])
            for k in range(1, len(row)):
                row[k] = math.sqrt(row[k - 1] + x[starts[i] + k])
            out[i] = row.sum()

    starts = np.cumsum(integers(9, 41))
    args = (starts, floats(starts[-1]), np.zeros(40))
    assert fates(check(kernel, *args), *args)[0] == "parallel"


def test_the_loops_of_a_helper_are_parallel_too(check, target):
    def clip(row, limit):
        for j in range(len(row)):
            assert row[j] >= 0
            while row[j] > limit:
                row[j] /= 2

    def kernel(a):
        for i in range(len(a)):
            clip(a[i], 1 / (i + 1))

    compiled = check(kernel, floats(40, 33))
    assert target == "cpu" or fates(compiled, floats(40, 33)) == ["parallel", "parallel", "serial"]
    with pytest.raises(AssertionError, match=r"test_local_arrays\.py"):
        compiled(floats(40, 33) - 0.01)


def allocated(target, function, *args):
    call = polyacc.jit(function, target=target).prepare(args, {})
    program = compile_variant(call.function, call.values, {}, Options(target)).program
    code = (program.host, *(kernel.body for kernel in program.kernels))
    return [stmt.array for body in code for stmt in walk.statements(body) if isinstance(stmt, Allocate)]


def test_an_array_of_which_each_point_uses_one_element_is_a_register(check, target):
    def kernel(a, out):
        sines = np.sin(a)
        out += sines * (1 + sines)
        for step in range(3):
            powers = np.empty(len(a))
            for i in range(len(a)):
                powers[i] = math.exp(a[i] * step)
            for i in range(len(a)):
                out[i] += powers[i] / (1 + powers[i])

    check(kernel, floats(70), floats(70))
    assert not allocated(target, kernel, floats(70), floats(70))


def test_a_small_array_is_in_registers():
    def kernel(points, out):
        for i in range(len(points)):
            pull = np.zeros(3)
            for j in range(len(points)):
                for d in range(3):
                    pull[d] += points[j, d] - points[i, d]
            out[i] = pull[0] * pull[1] - pull[2]

    assert ".local" not in polyacc.jit(kernel).compile(floats(50, 3), floats(50), arch="sm_90").ptx


def test_a_convergence_loop_keeps_its_data_on_the_device():
    def kernel(u, tolerance):
        for _ in range(50):
            old = u.copy()
            u[1:-1] = (old[:-2] + old[2:]) / 3
            if np.abs(u - old).max() < tolerance:
                break

    compiled = polyacc.jit(kernel, target="sim")
    few, many = (compiled.profile(floats(999), limit).to_dict() for limit in (0.1, 1e-6))
    assert many["launches"] > 3 * few["launches"]
    assert many["transfer_bytes"] < few["transfer_bytes"] + 50 * 32


def test_a_loop_around_a_large_array_runs_in_order():
    def kernel(scales, a, out):
        for t in range(len(scales)):
            field = np.exp(a * scales[t])
            out[t] = (field[1:] * field[:-1]).sum()

    compiled = polyacc.jit(kernel, target="sim", _checked=True, _tiny_tiles=True)
    few, many = (floats(3), floats(20, 30), floats(3)), (floats(70), floats(4, 3), floats(70))
    for args in (few, many):
        compiled.verify(*args)
    assert [facts(compiled, *args)["loops"][0]["fate"] for args in (few, many)] == ["serial", "parallel"]
