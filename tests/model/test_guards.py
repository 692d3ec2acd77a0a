"""A variant must serve only the calls for which it is right, and as many of those as it can."""

import numpy as np
import pytest

import polyacc
from polyacc import pipeline
from tests.frontend_python.helpers import define
from tests.middle_end import check_calls, fates, floats, load_c, may_stay_serial

pytestmark = may_stay_serial


def test_new_sizes_need_no_new_compile(check, monkeypatch):
    def kernel(a, b, border):
        for i in range(border, a.shape[0] - border):
            for j in range(a.shape[1]):
                b[i, j] = a[i - border, j] * 2

    compiled = check(kernel, floats(9, 8), floats(9, 8), 1)
    monkeypatch.setattr(pipeline, "compile_variant", lambda *args: pytest.fail("compiled again"))
    for rows, columns, border in [(70, 33, 2), (2, 300, 0), (5, 5, 4), (1, 1, 0), (0, 3, 0)]:
        check(compiled, floats(rows, columns), np.zeros((rows, columns)), border)


def test_an_offset_may_become_a_distance_a_wrap_or_an_error(check):
    def kernel(a, n, k):
        for i in range(n):
            a[i + k] = a[i] + 1

    calls = [(0, 0, 99), (20, 10, 0), (20, 10, 10), (20, 10, 3), (20, 10, -5), (20, 10, 11), (20, 10, -21)]
    check_calls(check, kernel, *((floats(size), n, k) for size, n, k in calls))


def test_a_loop_is_parallel_in_the_calls_that_keep_its_accesses_apart(check):
    def reverse(a, count):
        for i in range(count):
            a[i], a[len(a) - 1 - i] = a[len(a) - 1 - i], a[i]

    compiled = check_calls(check, reverse, *((floats(100), count) for count in (70, 50, 51, 0)))
    assert [fates(compiled, floats(100), count) for count in (50, 51)] == [["parallel"], ["serial"]]


def test_flattened_rows_are_parallel_only_while_they_are_apart(check):
    def kernel(a, rows, columns, stride):
        for i in range(rows):
            for j in range(columns):
                a[i * stride + j] = a[i * stride + j] * 2 + i

    shapes = [(0, 9, 1), (40, 5, 6), (40, 5, 4), (40, 5, 0), (40, 5, 7), (41, 5, 5)]
    compiled = check_calls(check, kernel, *((floats(250), *shape) for shape in shapes))
    assert fates(compiled, floats(250), 40, 5, 6)[0] == "parallel"
    assert fates(compiled, floats(250), 40, 5, 4)[0] != "parallel"


def test_bounds_read_from_memory(check):
    def kernel(a, limits):
        for i in range(limits[0], limits[1]):
            a[i] = a[i] * 2 + i

    limits = [(3, 40), (-3, 4), (2**50, 2**50), (2**62, -(2**63)), (2**50, 2**50 + 1), (-40, 40)]
    compiled = check_calls(check, kernel, *((floats(40), np.array(each)) for each in limits))
    assert fates(compiled, floats(40), np.array([3, 40])) == ["parallel"]


def test_a_shift_between_bounds_that_wrap(check):
    def kernel(a, limits):
        for i in range(limits[0], limits[1]):
            a[i] = a[i + 1]

    check_calls(check, kernel, *((floats(40), np.array(each)) for each in [(3, 39), (-40, 39)]))


def test_counters_near_the_ends_of_their_type(check):
    def kernel(a, low, high):
        for i in range(low, high):
            a[i - low] = i % 7

    check_calls(check, kernel, *((floats(40), low, low + 30) for low in (5, 2**63 - 31, -(2**63))))


@pytest.mark.parametrize(
    ("declared", "subscript", "bits", "offsets"),
    [
        ("unsigned char", "(unsigned char)(i + k)", 8, [0, 200]),
        ("unsigned", "i + k", 32, [3, 2**32 - 5]),
        ("unsigned long", "i + k", 64, [3, 2**64 - 5]),
    ],
)
def test_unsigned_subscripts_wrap(target, tmp_path, declared, subscript, bits, offsets):
    text = f"""
    void kernel({declared} k, int n, int a[256]) {{
        for (int i = 0; i < n; i++)
            if ({subscript} < 250) a[{subscript}] = i;
    }}"""
    kernel = load_c(tmp_path, text, target)
    for k in offsets:
        got, want = np.zeros((2, 256), np.int32)
        kernel(k, 100, got)
        for i in range(100):
            if (i + k) % 2**bits < 250:
                want[(i + k) % 2**bits] = i
        assert np.array_equal(got, want)


@pytest.mark.parametrize("subscript", ["i", "i * i % 50", "k"])
def test_an_error_that_follows_from_the_sizes_writes_nothing(target, subscript):
    kernel = define(f"""
        def kernel(a, b):
            for i in range(len(a)):
                a[i] = 1.0
            k = 1
            for i in range(len(a)):
                k += k % 3
                b[{subscript}] = 2.0
    """)
    a, b = np.zeros(50), np.zeros(20)
    with pytest.raises(IndexError, match="`b`"):
        polyacc.jit(kernel, target=target)(a, b)
    assert not a.any() and not b.any()


def test_a_subscript_that_is_never_reached_raises_nothing(check):
    def kernel(a, out, k):
        for i in range(len(a)):
            if a[i] < 0.5:
                out[k] += a[i]

    check_calls(
        check, kernel, *((floats(50) + shift, np.zeros(2), k) for shift, k in [(0, -1), (1, 7), (0, 7)])
    )
