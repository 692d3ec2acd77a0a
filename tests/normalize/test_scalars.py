"""Copy propagation, induction variables, exits, privatisation and last values."""

import sys

import numpy as np

from tests.middle_end import check_calls, facts, fates, floats, load_c, may_stay_serial

pytestmark = may_stay_serial


def test_a_copy_of_an_element_does_not_see_later_writes(check):
    def kernel(a, b):
        for i in range(len(a)):
            old = a[i]
            b[i] = 2.0
            a[i] += old
            old, a[i] = a[i], old
            b[i] += old

    a = floats(50)
    check_calls(check, kernel, (a, floats(50)), (a, a), (a[1:], a[:-1]))


def test_a_copy_of_a_variable_does_not_see_later_writes(check):
    def kernel(a, n):
        m = n + 1
        if a[0] > 0.5:
            n = 0
        for i in range(m):
            a[i + n] = i

    check_calls(check, kernel, (np.ones(50), 20), (np.zeros(50), 20))


def test_last_values_come_from_the_last_iteration_that_ran(check):
    def kernel(a):
        t, i, j = -1.0, -1, -1
        for i in range(a.shape[0]):
            for j in range(i, a.shape[1] - 3):
                t = a[i, j] * 2
                a[i, j] = t
        return t, i, j

    check_calls(check, kernel, *([floats(*shape)] for shape in [(0, 0), (3, 0), (5, 7), (2, 40)]))


def test_a_last_value_leaves_the_loop_parallel(check):
    def kernel(a):
        t = 0.0
        for i in range(len(a)):
            t = np.sqrt(a[i])
            a[i] = t + t
        return t

    found = facts(check(kernel, floats(99)), floats(99))
    assert ([loop["fate"] for loop in found["loops"]], found["privatized"]) == (["parallel"], ["t"])


def test_a_value_survives_iterations_that_do_not_assign_it(check):
    def kernel(a, out):
        where = -1
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                if a[i, j] > 0.9:
                    where = j
                    break
            out[i] = where
        return where

    check(kernel, floats(33, 8), np.zeros(33))


def test_a_value_is_live_at_an_early_exit(check):
    def kernel(a):
        t = -1.0
        for i in range(len(a)):
            if a[i] > 0.95:
                return t
            t = a[i] * 2
        return -t

    check_calls(check, kernel, [floats(99)], [floats(99) / 2], [floats(0)])


def test_an_induction_variable_beside_a_continue(check):
    def kernel(a, out):
        k = len(a)
        for i in range(0, len(a), 2):
            k -= 1
            if a[i] < 0.5:
                continue
            out[k] = a[i]
        return k

    calls = [(floats(n), np.zeros(n)) for n in (0, 1, 99)]
    assert fates(check_calls(check, kernel, *calls), *calls[-1]) == ["parallel"]


def test_an_induction_variable_of_two_loops(check):
    def kernel(a, flat, rows):
        k = 3
        for i in range(rows):
            for j in range(a.shape[1]):
                flat[k] = a[i, j]
                k += 1
        return k

    calls = [(floats(40, 7), np.zeros(300), rows) for rows in (-2, 40)]
    assert fates(check_calls(check, kernel, *calls), *calls[-1])[0] == "parallel"


def test_a_step_from_the_call_may_change_sign(check):
    def kernel(a, start, stop, step):
        for i in range(start, stop, step):
            a[i] += i

    ranges = [(0, 0, 1), (1, 90, 3), (90, 1, -7), (1, 90, -1), (5, 9, 2**40), (0, 9, 0)]
    check_calls(check, kernel, *((floats(99), *each) for each in ranges))


def test_strided_loops_between_sentinels(check):
    def kernel(limits, out):
        low, high = limits[0], limits[1]
        for i in range(low, high, 3):
            out[0] += 1
            if i > 10:
                break
        low, high = limits[2], limits[3]
        for _ in range(low, high, 2):
            out[1] += 1

    check(kernel, np.array([0, sys.maxsize, sys.maxsize, -sys.maxsize - 1]), np.zeros(2))


def test_a_local_array_keeps_its_shape_when_the_variable_behind_it_changes(target, tmp_path):
    text = """
    void kernel(int *size, double out[4][4]) {
        int k = size[0], m = k + 1;
        double t[m][m];
        k = size[0] - 2;
        for (int i = 0; i < 4; i++) for (int j = 0; j < 4; j++) t[i][j] = 10 * i + j + k;
        for (int i = 0; i < 4; i++) for (int j = 0; j < 4; j++) out[i][j] = t[j][i];
    }"""
    out = np.zeros((4, 4))
    load_c(tmp_path, text, target)(np.array([3], np.int32), out)
    assert np.array_equal(out, np.add.outer(np.arange(4), 10 * np.arange(4)) + 1)
