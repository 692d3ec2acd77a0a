"""Parameters, launches, packs, totals, atomics and lanes."""

import re

import numpy as np
import pytest

import polyacc
from tests.middle_end import check_calls, facts, floats, integers, load_c, may_stay_serial


def test_a_kernel_takes_the_source_s_parameters_and_no_others(tmp_path):
    text = "void kernel(float A[], int n) { for (long j = 0; j < n; j++) A[j + n] = j; }"
    kernel, a = load_c(tmp_path, text, "sim"), np.zeros(200, np.float32)
    (described,) = facts(kernel, a, 100)["kernels"]
    assert described["params"] == [{"name": "A", "type": "float32*"}, {"name": "n", "type": "int32"}]
    declaration = re.search(r"\.entry \w+\((.*?)\)", kernel.compile(a, 100).ptx, re.DOTALL)[1]
    assert re.findall(r"\.param \.[bus](\d+)", declaration) == ["64", "32"]
    kernel(a, 100)
    assert np.array_equal(a, [0] * 100 + list(range(100)))


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_packs_leave_ragged_and_misaligned_edges_right(check, dtype):
    def kernel(a, b, start):
        for i in range(a.shape[0]):
            for j in range(start, a.shape[1]):
                b[i, j] = a[i, j] + b[i, j]

    cases = [(64, 0), (64, 1), (67, 0), (3, 0), (1100, 16)]
    calls = [(integers(50, 3 * n, dtype).reshape(3, n), np.ones((3, n), dtype), start) for n, start in cases]
    check_calls(check, kernel, *calls)


def test_neighbouring_threads_follow_the_unit_stride():
    def kernel(a, b):
        for j in range(a.shape[1]):
            for i in range(a.shape[0]):
                b[i, j] = a[i, j] * 2

    compiled = polyacc.jit(kernel, target="sim")
    for order in "CF":
        a, b = (np.ones((64, 128), np.float32, order) for _ in range(2))
        assert compiled.profile(a, b).global_sectors == (a.nbytes + b.nbytes) // 32


def test_five_axes_wrap_around_a_tiny_grid(check):
    def kernel(a):
        total = 0.0
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                for k in range(a.shape[2]):
                    for m in range(a.shape[3]):
                        for n in range(a.shape[4]):
                            total += a[i, j, k, m, n]
                            a[i, j, k, m, n] = i + 2 * j + 3 * k + 5 * m + 7 * n
        return total

    check_calls(check, kernel, [floats(3, 4, 2, 5, 9)], [floats(1, 9, 1, 1, 70)], _tiny_tiles=True)


@pytest.mark.parametrize("tiny", [False, True])
def test_teams_of_every_size_finish_their_rows(check, tiny):
    def kernel(a, means):
        spread = 0.0
        for i in range(a.shape[0]):
            mean = 0.0
            for j in range(a.shape[1]):
                mean += a[i, j]
            means[i] = mean / max(a.shape[1], 1)
            for j in range(a.shape[1]):
                a[i, j] -= means[i]
                spread += abs(a[i, j])
        return spread

    shapes = [(3, 700), (70, 40), (300, 3), (5, 1), (5, 0)]
    check_calls(check, kernel, *((floats(*shape), np.zeros(shape[0])) for shape in shapes), _tiny_tiles=tiny)


def test_a_total_repeats_bit_for_bit(target):
    @polyacc.jit(target=target)
    def kernel(a):
        total = np.float32(0)
        for i in range(len(a)):
            total += a[i]
        return total

    a = floats(70_000, dtype=np.float32)
    assert len({kernel(a) for _ in range(3)}) == 1


@may_stay_serial
def test_scattered_updates_of_several_kinds(check):
    def kernel(a, bins, sums, least, seen):
        for i in range(len(a)):
            sums[bins[i]] += a[i]
            least[bins[i]] = min(a[i], least[bins[i]])
            seen[bins[i]] |= a[i] > 0.9

    with_nan = np.where(np.arange(200) == 100, np.nan, floats(200))
    calls = [
        (a, integers(5, 200), np.zeros(5), np.ones(5), np.zeros(5, bool)) for a in (floats(200), with_nan)
    ]
    check_calls(check, kernel, *calls)
    found = facts(kernel, *calls[0])
    assert (len(found["atomic"]), found["repeatable"]) == (3, False)


def test_totals_steer_a_loop_on_the_host(check):
    def kernel(a):
        passes, worst = 0, 1.0
        while worst > 0.01:
            worst = 0.0
            for i in range(passes, len(a)):
                a[i] *= 0.5
                worst = max(worst, a[i])
            passes += 1
        return passes, worst

    assert facts(check(kernel, floats(99)), floats(99))["kernels"]


def test_no_kernel_runs_on_after_a_failed_check(check):
    def kernel(steps, out):
        for i in range(len(steps)):
            assert steps[i] > 0
        for i in range(len(steps)):
            while out[i] < 1:
                out[i] += steps[i]

    check(kernel, np.arange(40.0), np.zeros(40))
