"""Which statements are reductions, and that no other has its roundings changed."""

import math

import numpy as np
import pytest

import polyacc
from tests.frontend_python.helpers import define
from tests.middle_end import check_calls, facts, fates, floats, integers, may_stay_serial

pytestmark = may_stay_serial

#: Adding and then subtracting it rounds a float64 to a whole number.
ROUNDER = 1.5 * 2**52


def folding(start, *lines):
    body = "".join(f"\n        {line}" for line in lines)
    return define(f"def kernel(a):\n    s = {start}\n    for i in range(len(a)):{body}\n    return s\n")


@pytest.mark.parametrize(
    ("start", "statement"),
    [
        ("0.0", "s = a[i] + s - 0.25"),
        ("1.0", "s *= a[i] + 0.5"),
        ("a[0]", "if a[i] < s: s = a[i]"),
        ("a[0]", "s = s if s > a[i] else a[i]"),
        ("0", "s ^= int(a[i] * 99)"),
        ("True", "s = s and bool(a[i] > 0.001)"),
        ("False", "s = bool(a[i] > 0.99) or s"),
        ("0", "if a[i] > 0.99: s = 7"),
    ],
)
def test_a_reduction_is_parallel(check, start, statement):
    kernel = check_calls(check, folding(start, statement), [floats(300)], [floats(1)])
    assert fates(kernel, floats(300)) == ["parallel reduction"]


@pytest.mark.parametrize(
    "lines",
    [
        ["s = a[i] - s"],
        ["s = s + s * a[i]"],
        ["s = s * 0.5 + a[i]"],
        ["s += a[i]", "s *= 0.5"],
        ["s += a[i]", "a[i] = s"],
        ["if s < 9: s += a[i]"],
        ["if a[i] > 0.9: s = 1.0", "if a[i] < 0.1: s = s / 2"],
    ],
    ids="; ".join,
)
def test_a_lookalike_is_no_reduction(lines):
    assert fates(folding("0.0", *lines), floats(300)) == ["serial"]


def test_a_chain_outside_a_reduction_keeps_its_roundings(check):
    def kernel(x, y, big):
        for i in range(len(x)):
            x[i] = x[i] + ROUNDER - ROUNDER
            t = y[i] * 100
            t = t + ROUNDER - ROUNDER
            y[i] += t + (big[i] - big[i] + (big[i] - big[i]))

    check(kernel, floats(50) * 10, floats(50), floats(50) * 1e20)


def test_a_reduction_keeps_the_grouping_within_its_term(check):
    check(folding("0.0", "s += a[i] + (a[i] * 1e20 - a[i] * 1e20)"), floats(300))


@pytest.mark.parametrize("statement", ["s = min(s, a[i])", "s = max(a[i], s)"])
def test_a_minimum_treats_nan_as_its_spelling_does(check, statement):
    calls = [[np.where(np.arange(100) == at, np.nan, floats(100))] for at in (0, 50, 99)]
    check_calls(check, folding("a[0]", statement), *calls)


def test_an_empty_sum_keeps_the_sign_of_zero(target):
    kernel = polyacc.jit(folding("-0.0", "if a[i] > 2: s += a[i]"), target=target)
    assert math.copysign(1, kernel(floats(100))) == -1


def test_narrow_totals_wrap(check):
    def kernel(a, out):
        for i in range(len(a)):
            out[0] += a[i]
            out[1] *= a[i] | 1

    with np.errstate(over="ignore"):
        check(kernel, integers(255, 300, np.uint8), np.ones(2, np.uint8))


def test_exact_reduces_integers_alone():
    assert fates(folding("0.0", "s += a[i]"), floats(99), exact=True) == ["serial"]
    assert fates(folding("0", "s += a[i]"), integers(9, 99), exact=True) == ["parallel reduction"]


def test_a_flag_in_an_array_is_set_only_if_an_iteration_sets_it(check):
    def kernel(a, changed):
        for i in range(len(a)):
            if a[i] > 0.9:
                a[i] = 0.0
                changed[1] = 7

    calls = [(a, np.arange(2)) for a in (floats(0), floats(99) / 2, floats(99))]
    assert not facts(check_calls(check, kernel, *calls), *calls[-1])["ordered_because"]
