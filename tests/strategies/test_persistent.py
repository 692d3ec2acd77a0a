"""Loops of small steps in one kernel: of one block, or of a cooperative grid."""

import numpy as np
import pytest

import polyacc
from benchmarks.kernels.solvers import durbin
from polyacc.codegen.ptxas import assemble
from tests.middle_end import facts, floats, integers, load_c, strategies

FORMS = ("block", "grid")


def checked(function, form="auto", **options):
    return polyacc.jit(function, target="sim", pin={"steps": form}, _checked=True, **options)


def form_of(function, *args, **options):
    kernels = [
        each for each in facts(function, *args, **options)["kernels"] if each["strategy"] == "persistent"
    ]
    return "launches" if not kernels else "grid" if "cooperative" in str(kernels) else "block"


def power_method(A, x, y, steps):
    largest = 0.0
    for _ in range(steps):
        largest = 0.0
        for i in range(len(x)):
            total = 0.0
            for j in range(len(x)):
                total += A[i, j] * x[j]
            y[i] = total
            largest = max(largest, abs(total))
        for i in range(len(x)):
            x[i] = y[i] / largest
    return largest


def shuffle_about(a, b, order, steps):
    for t in range(steps):
        for i in range(len(a)):
            b[i] = a[order[i]] + t
        for i in range(len(a)):
            a[i] = b[i] * 0.5


def mirror(a, b, rounds, steps):
    for r in range(rounds):
        a[0, 0] += r
        for _ in range(r, steps):
            for i in range(a.shape[0]):
                for j in range(a.shape[1]):
                    b[i, j] = a[a.shape[0] - 1 - i, a.shape[1] - 1 - j] + i
            for i in range(a.shape[0]):
                for j in range(a.shape[1]):
                    a[i, j] = b[i, j] * 0.5


def shuffling(n, steps):
    return floats(n), np.zeros(n), integers(max(n, 1), n), steps


CALLS = {
    durbin.loops: [(floats(n) / (n + 1) / 4, np.zeros(n), np.zeros(n)) for n in (75, 2, 1, 0)],
    power_method: [(floats(n, n), floats(n), np.zeros(n), steps) for n, steps in ((37, 7), (3, 1), (5, 0))],
    shuffle_about: [shuffling(203, 11), shuffling(0, 3)],
    mirror: [(floats(9, 21), np.zeros((9, 21)), 7, 4), (floats(1, 1), np.zeros((1, 1)), 2, 2)],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("function", CALLS)
def test_both_forms_agree_with_python(function, form):
    compiled = checked(function, form, _tiny_tiles=True)
    assert form_of(compiled, *CALLS[function][0]) == form
    for args in CALLS[function]:
        compiled.verify(*args)


@pytest.mark.parametrize("form", FORMS)
def test_full_blocks_take_all_steps_in_one_launch_repeatably_and_without_spills(form):
    compiled = polyacc.jit(power_method, target="sim", pin={"steps": form})
    first, second, args = ((floats(45, 45), floats(45), np.zeros(45), 6) for _ in range(3))
    profile = compiled.profile(*first)
    assert (profile.launches, profile.max_threads) == (3, 2048 if form == "grid" else 1024)
    assert profile.result == compiled(*second) == pytest.approx(power_method(*args), rel=1e-12)
    resources = assemble(compiled.compile(*args, arch="sm_90").ptx, "sm_90")
    assert not any(each.spill_bytes for each in resources.values())


def test_the_sizes_pick_the_form():
    calls = {(100, 100): "block", (2000, 2): "block", (50_000, 100): "grid", (50_000, 3): "launches"}
    compiled = polyacc.jit(shuffle_about, target="sim")
    assert {sizes: form_of(compiled, *shuffling(*sizes)) for sizes in calls} == calls
    huge = np.empty(1 << 23)
    assert form_of(compiled, huge, np.empty_like(huge), np.empty(len(huge), np.int64), 100) == "launches"
    assert (
        form_of(shuffle_about, *shuffling(100, 100), pin={"steps": "launches", "steps.runs": 0}) == "launches"
    )


def test_a_long_run_is_several_launches_so_that_it_can_be_interrupted():
    assert 2 <= polyacc.jit(shuffle_about, target="sim").profile(*shuffling(40, 10_000)).launches <= 10


@pytest.mark.parametrize("form", FORMS)
def test_a_fault_ends_the_run(form):
    a, b, order, steps = shuffling(150, 9)
    order[[0, 140]] = 150
    with pytest.raises(IndexError, match="150"):
        checked(shuffle_about, form, _tiny_tiles=True)(a, b, order, steps)


def rows_by_index(table, order, x, y):
    for t in range(len(order)):
        row = table[order[t]]
        for i in range(len(x)):
            y[i] = x[len(x) - 1 - i] + row[i]
        for i in range(len(x)):
            x[i] = y[i]


def test_no_thread_uses_an_index_that_another_refused():
    order = np.array([0, 1, 10**9, 1])
    with pytest.raises(IndexError, match=str(10**9)):
        polyacc.jit(rows_by_index, target="sim")(floats(2, 70), order, floats(70), np.zeros(70))


def test_exact_results_are_bit_identical():
    args, expected = shuffling(90, 9), shuffling(90, 9)
    compiled = checked(shuffle_about, exact=True)
    compiled(*args)
    shuffle_about(*expected)
    assert strategies(compiled, *args) == ["persistent"] and np.array_equal(args[0], expected[0])


def test_c_gets_the_same_kernel(tmp_path):
    text = """void kernel(int n, double *x, double *y) {
        for (int k = 0; k < n; k++) {
            double s = 1;
            for (int i = 0; i < n; i++) s += x[i];
            for (int i = 0; i < n; i++) x[i] = (x[i] + y[k]) / s;
        } }"""
    compiled, args = load_c(tmp_path, text, "sim"), (50, floats(50), floats(50))
    compiled.verify(*args)
    assert form_of(compiled, *args) == "block"
