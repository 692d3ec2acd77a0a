"""Prefix sums and first-order recurrences as scans."""

from dataclasses import replace

import numpy as np
import pytest

import polyacc
from polyacc.codegen.ptxas import assemble
from polyacc.model.context import budget
from polyacc.schedule.bands import Band
from polyacc.schedule.group import Group, loop_coordinate
from polyacc.schedule.tree import Parallel, nodes
from polyacc.schedule.validate import InvalidSchedule, validate
from tests.middle_end import (
    facts,
    fates,
    floats,
    integers,
    load_c,
    may_stay_serial,
    scheduled_region,
    strategies,
)

LONG = 2000


def scanned(function, **options):
    return polyacc.jit(function, target="sim", pin={"scan": "on"}, _checked=True, _tiny_tiles=True, **options)


def linear(a, b, y):
    for i in range(1, len(y)):
        y[i] = a[i] * y[i - 1] + b[i]


def in_place(a, b, y):
    for i in range(len(y) - 2, -1, -1):
        y[i] += y[i + 1]


def smoothing(a, b, y):
    level = 0.25
    for i in range(len(y)):
        y[i] = level
        change = b[i] - level
        if a[i] > 0.3:
            level += change / 4
    return level


def started_inside(a, b, y):
    for i in range(len(y)):
        if i == 0:
            y[i] = b[i]
        else:
            y[i] = b[i] + (0 if a[i] < 0.1 else y[i - 1])


def product(a, b, y):
    p = 1.0
    for i in range(len(y)):
        p *= a[i] + 0.5
        y[i] = p


def peak(a, b, y):
    best = -1.0
    for i in range(len(y)):
        if a[i] > 0.2:
            best = max(best, b[i])
        y[i] = best - b[i]


def flipped_trough(a, b, y):
    for i in range(1, len(y)):
        y[i] = min(b[i], y[i - 1])


_LINEAR = scanned(linear)


def sequences(n, dtype=np.float64):
    return floats(n, dtype=dtype), floats(n, 1, dtype=dtype)[:, 0].copy(), np.ones(n, dtype)


@pytest.mark.parametrize(
    "function", [linear, in_place, smoothing, started_inside, product, peak, flipped_trough]
)
def test_a_scan_agrees_with_python(function):
    compiled = scanned(function)
    assert "scan" in strategies(compiled, *sequences(50))
    for n in (1100, 50, 9, 2):
        compiled.verify(*sequences(n))
    assert compiled.profile(*sequences(50)).fallback is None


def test_empty_and_single_iterations():
    for n in (0, 1, 2):
        _LINEAR.verify(*sequences(n))


def rolling_hash(x, y):
    h = np.int32(7)
    for i in range(len(x)):
        h = h * 31 + (h << 5) - x[i]
        y[i] = h
    return h


@pytest.mark.filterwarnings("ignore:overflow")
def test_integers_wrap_as_in_order_even_when_exact():
    compiled, args = (
        scanned(rolling_hash, exact=True),
        (integers(999, 300, np.int32), np.zeros(300, np.int32)),
    )
    compiled.verify(*args)
    assert "scan" in strategies(compiled, *args)


def lower_rows(x, y, totals):
    for r in range(len(x)):
        s = 0.0
        for j in range(3 * r, x.shape[1]):
            s = 0.5 * s + x[r, j]
            y[r, j] = s
        totals[r] = s


def down_columns(x, y, totals):
    for i in range(1, len(x)):
        for c in range(x.shape[1]):
            y[i, c] = y[i - 1, c] + x[i, c]


@pytest.mark.parametrize("function", [lower_rows, down_columns])
def test_rows_are_scanned_one_by_one(function):
    compiled = scanned(function)
    for shape in ((3, 150), (150, 3), (11, 17), (1, 1), (0, 4), (4, 0)):
        compiled.verify(floats(*shape), np.ones(shape), np.ones(shape[0]))
    assert "scan" in strategies(compiled, floats(11, 17), np.ones((11, 17)), np.ones(11))


def test_c_may_compute_a_float_recurrence_in_double(tmp_path):
    text = "void kernel(int n, float *x) { for (int i = n - 2; i >= 0; i--) x[i] = 0.9 * x[i + 1] + x[i]; }"
    compiled, args = load_c(tmp_path, text, "sim"), (LONG, floats(LONG, dtype=np.float32))
    compiled.verify(*args)
    assert "scan" in strategies(compiled, *args)


def awkward(scales, offset, start):
    a, b, y = np.ones(400), np.full(400, float(offset)), np.full(400, float(start))
    a[1 : len(scales) + 1] = scales
    return a, b, y


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "args",
    [
        awkward([1e200] * 6, 0, 0),  # the product of the scales overflows
        awkward([1, 1e200, 1e200, 0], 0, 1e-300),
        awkward([1, 1e-200, 1e-200, 1e100, 1e100], 0, 1e300),  # or underflows
        awkward([1e-3] * 150, 0, 1e300),
        awkward([2] * 399, -1, 1),  # an unstable fixed point
        awkward([1, np.inf, 0], 1, 1),
        awkward([np.nan], 1, 1),
    ],
)
def test_what_cannot_be_composed_is_redone_in_order(args):
    expected, got = args[2].copy(), args[2].copy()
    linear(*args[:2], expected)
    _LINEAR(*args[:2], got)
    np.testing.assert_allclose(got, expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("scale", "offset", "start"), [(1.05, 1, 0), (0.01, 0, 100), (0, 1e20, 1), (-1, 1, 1)]
)
def test_growth_and_decay_alone_are_not_redone(scale, offset, start):
    assert _LINEAR.profile(*awkward([scale] * 399, offset, start)).fallback is None


@pytest.mark.filterwarnings("ignore::polyacc.PerformanceWarning")
@pytest.mark.parametrize("function", [peak, flipped_trough])
def test_extremes_treat_nan_as_python_does(function):
    a, b, y = sequences(90)
    b[[3, 40, 41]] = np.nan
    scanned(function).verify(a, b, y)


def squared(a, b, y):
    for i in range(1, len(y)):
        y[i] = y[i - 1] * y[i - 1] + b[i]


def two_back(a, b, y):
    for i in range(2, len(y)):
        y[i] = a[i] * y[i - 2] + b[i]


def also_ahead(a, b, y):
    for i in range(1, len(y) - 1):
        y[i] = y[i - 1] + y[i + 1]


def clamped(a, b, y):
    s = 0.0
    for i in range(len(y)):
        if s < 3:
            s += a[i]
        y[i] = s


def through_memory(a, b, y):
    s = 0.0
    for i in range(len(y)):
        a[i] = s
        s = a[i] * s + 1


@may_stay_serial
@pytest.mark.parametrize("function", [squared, two_back, also_ahead, clamped, through_memory])
def test_other_recurrences_keep_their_conflict(function):
    (loop,) = facts(function, *sequences(LONG))["loops"]
    assert loop["fate"] == "serial" and "is written at line" in str(loop)


@may_stay_serial
def test_only_long_recurrences_in_few_rows_are_scanned_and_floats_not_when_exact():
    assert fates(linear, *sequences(LONG)) == ["parallel scan"]
    assert fates(linear, *sequences(100)) == fates(linear, *sequences(LONG), exact=True) == ["serial"]
    for columns, is_scanned in ((3, True), (300, False)):
        x = np.ones((LONG, columns))
        assert ("scan" in strategies(down_columns, x, x.copy(), np.ones(1))) == is_scanned
    assert facts(linear, *sequences(LONG))["reassociated"]


def test_accesses_coalesce_results_repeat_and_nothing_spills():
    compiled, n = polyacc.jit(linear, target="sim"), 20_000
    first, second = sequences(n), sequences(n)
    profile = compiled.profile(*sequences(n))
    compiled(*first), compiled(*second)
    assert profile.launches == 2 and np.array_equal(first[2], second[2])
    assert (
        profile.global_sectors < 6 * n * 8 / 32
    )  # two passes over a and b, one over y, all off by one element
    assert compiled.profile(*sequences(LONG)).launches == 1
    resources = assemble(compiled.compile(*first, arch="sm_90").ptx, "sm_90")
    assert not any(each.spill_bytes for each in resources.values())


def skips_one(a, b, y):
    for i in range(2, len(y)):
        y[i] = y[i - 2] + b[i]


def test_the_validator_refuses_a_scan_that_passes_a_value_further():
    with budget():
        (good,) = (
            n for n in nodes(scheduled_region(linear, *sequences(LONG)).tree) if isinstance(n, Parallel)
        )
        group = Group.of(scheduled_region(skips_one, *sequences(LONG)).region)
        read, written = (reference.accesses[0].place for reference in group.references)
        band = Band(group, group.axes([loop_coordinate(group.statements, 0)], "at"), (), ())
        for ends in ((read, written), (written, written)):
            with pytest.raises(InvalidSchedule):
                validate(group.region, Parallel(band, replace(good.mapping, read=ends[0], written=ends[1])))
