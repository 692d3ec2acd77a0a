"""The check of finished schedules must reject wrong trees, whatever made them."""

from dataclasses import replace

import pytest

from polyacc.model.context import budget, number
from polyacc.schedule.bands import Band
from polyacc.schedule.group import Group, combination, loop_coordinate
from polyacc.schedule.tree import Parallel, Sequential, Serial, Steps, Threads
from polyacc.schedule.validate import InvalidSchedule, validate
from tests.middle_end import floats, scheduled_region


@pytest.fixture(autouse=True)
def _holding_isl():
    with budget():
        yield


def whole(function, *args):
    return Group.of(scheduled_region(function, *args).region)


def axis(group, *factors):
    terms = [(number(factor), loop_coordinate(group.statements, at)) for at, factor in enumerate(factors)]
    return group.axes([combination(terms)], "at")[0]


def across(group, *factors, totals=()):
    spread = (axis(group, *factors),)
    return Parallel(Band(group, spread, totals, ()), Threads(spread))


def in_steps(group, factors, inside):
    outer = axis(group, *factors)
    return Sequential(group, outer, inside(group.at([outer])))


def is_valid(tree):
    try:
        validate(tree.group.region, tree)
    except InvalidSchedule:
        return False
    return True


def two_passes(a, b):
    for i in range(len(a)):
        b[i] = a[i] * 2
    for i in range(len(a)):
        a[i] = b[len(a) - 1 - i]


def sweep(a):
    for i in range(1, a.shape[0]):
        for j in range(1, a.shape[1]):
            a[i, j] = a[i - 1, j] * a[i, j - 1]


def test_steps_must_run_each_statement_once_and_in_order():
    group = whole(two_passes, floats(9), floats(9))
    first, second = (Serial(group.only([statement])) for statement in group.statements)
    assert is_valid(Steps(group, (first, second)))
    for children in [(second, first), (first,), (first, second, second)]:
        assert not is_valid(Steps(group, children))


def test_a_fused_kernel_may_not_pass_values_between_threads():
    assert not is_valid(across(whole(two_passes, floats(9), floats(9)), 1))


@pytest.mark.parametrize("factors", [(1, 0), (0, 1), (1, 1), (1, -1)])
def test_no_dependence_may_cross_threads(factors):
    assert not is_valid(across(whole(sweep, floats(9, 9)), *factors))


@pytest.mark.parametrize(
    ("steps", "valid"), [((1, 1), True), ((1, 0), False), ((1, -1), False), ((-1, -1), False)]
)
def test_a_loop_around_a_kernel_must_carry_the_dependences_forwards(steps, valid):
    group = whole(sweep, floats(9, 9))
    assert is_valid(in_steps(group, steps, lambda inside: across(inside, 0, 1))) is valid


def test_updates_may_cross_threads_only_if_deferred():
    def total(a, out):
        for i in range(len(a)):
            out[0] += a[i]

    group = whole(total, floats(9), floats(1))
    kernel = across(group, 1)
    assert not is_valid(kernel)
    assert is_valid(replace(kernel, band=replace(kernel.band, totals=tuple(group.references))))


def test_an_update_that_is_read_may_not_be_deferred():
    def running(a, out):
        for i in range(len(a)):
            out[0] += a[i]
            a[i] = out[0]

    group = whole(running, floats(9), floats(1))
    assert not is_valid(across(group, 1, totals=tuple(each for each in group.references if each.update)))
