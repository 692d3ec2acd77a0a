"""A warm call skips the full course only where that could change nothing."""

import math
import warnings

import numpy as np
import pytest

import polyacc
from polyacc.dispatch import shortcuts
from polyacc.dispatch.dispatcher import Dispatcher
from tests.api.kernels import scale

OFFSET, TABLE = 1.0, np.arange(6.0)


@pytest.fixture
def full_courses(monkeypatch):
    """Has an item for each call that took no shortcut."""
    taken, prepare = [], Dispatcher.prepare
    monkeypatch.setattr(Dispatcher, "prepare", lambda *args: taken.append(1) or prepare(*args))
    return taken


@pytest.fixture
def warmed(full_courses):
    """Calls a function until it takes a shortcut."""

    def warm(function, *args, **kwargs):
        for _ in range(2):
            function(*args, **kwargs)
        full_courses.clear()
        function(*args, **kwargs)
        assert not full_courses
        return function

    return warm


def ordered(function):
    return polyacc.jit(function, _ordered=True)


def test_numbers_and_addresses_may_differ_and_nothing_else(warmed, full_courses):
    function = warmed(polyacc.jit(scale, target="cpu"), 2.0, np.ones(8), np.ones(8))
    x, out = np.arange(8.0), np.zeros(8)
    for factor in (3.0, -0.0, math.inf):
        function(factor, x + 1, out)
        assert out.tobytes() == (factor * (x + 1)).tobytes()
    function(out=out, x=x, factor=5.0)
    assert not full_courses and (out == 5 * x).all()

    line = np.arange(16.0)
    for other in (line[::2], line[:9], line[:8].astype(">f8"), np.arange(8)):
        function(2.0, other, out)
        assert (out == 2 * other[:8]).all()
    x.resize(2, 4, refcheck=False)
    with pytest.raises(polyacc.CompileError):
        function(2.0, x, np.zeros(2))
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        function(2.0, np.ones(8), out)


@pytest.mark.filterwarnings("ignore::polyacc.PerformanceWarning")
def test_each_way_of_overlapping_keeps_its_meaning(warmed):
    function = warmed(polyacc.jit(scale, target="cpu"), 2.0, np.ones(64), np.ones(64))
    for shift in (0, 0, 0, 2, 2, 2, 62, 64, -2, 0, 2, 64):
        got, want = np.arange(200.0), np.arange(200.0)
        function(2.0, got[64:128], got[64 + shift : 128 + shift])
        scale(2.0, want[64:128], want[64 + shift : 128 + shift])
        assert (got == want).all(), shift


def test_a_fallback_that_must_raise_always_does():
    function, line = polyacc.jit(scale, target="cpu"), np.ones(10)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(4):
            with pytest.raises(polyacc.PerformanceWarning):
                function(2.0, line[:8], line[2:])


def test_a_changing_integer_is_checked_against_the_guards(warmed, full_courses):
    def mark(step: np.int16, rows):
        for i in range(rows.shape[1]):
            rows[step, i] = step

    rows = np.zeros((5, 8))
    function = warmed(polyacc.jit(mark, target="cpu"), 0, rows)
    for step in range(5):
        function(step, rows)
    assert not full_courses and (np.arange(5) == rows.T).all()
    function(-1, rows)
    assert (rows[4] == -1).all()
    with pytest.raises(IndexError):
        function(5, rows)
    with pytest.raises(OverflowError):
        function(1 << 16, rows)


def helper(x):
    return x


def doubled(x):
    return 2 * x


def test_globals_helpers_defaults_and_captured_arrays_are_watched(warmed, monkeypatch):
    def total(x, weight=1.0):
        found = OFFSET
        for i in range(len(TABLE)):
            found += helper(TABLE[i]) * weight + x[0]
        return found

    function, x = ordered(total), np.ones(1)
    changes = [
        lambda: monkeypatch.setitem(globals(), "OFFSET", 2.0),
        lambda: monkeypatch.setitem(globals(), "TABLE", np.arange(4.0)),
        lambda: TABLE.fill(7),
        lambda: TABLE.resize(1000, refcheck=False),
        lambda: monkeypatch.setitem(globals(), "helper", doubled),
        lambda: setattr(total, "__defaults__", (3.0,)),
    ]
    for change in changes:
        warmed(function, x)
        change()
        assert function(x) == total(x)
    for given in (TABLE[:1], TABLE[:1], TABLE[:1], x):
        assert function(given) == total(given)


def test_results_are_fresh_and_errors_are_raised(warmed):
    def pick(x, where):
        out = np.empty(len(where))
        for i in range(len(where)):
            out[i] = x[where[i]]
        return out, x, x[1:], len(x)

    where = np.array([1, 0])
    function, x = warmed(ordered(pick), np.ones(3), where), np.arange(3.0)
    (out, same, tail, count), later = function(x, where), function(x + 1, where)
    assert (out.tolist(), later[0].tolist(), tail.tolist(), count) == ([1, 0], [2, 1], [1, 2], 3)
    assert same is x
    with pytest.raises(IndexError, match="index 3"):
        function(x, where + 2)


@pytest.mark.parametrize("dtype", [complex, [("x", "f8"), ("y", "f4")]])
def test_an_argument_that_is_bound_in_parts_is_returned_as_itself(warmed, dtype):
    given = np.ones(3, dtype)
    assert warmed(ordered(helper), np.zeros(3, dtype))(given) is given


def test_a_view_of_records_is_one_of_this_calls_argument():
    function, records = ordered(lambda p: p[1:]), np.dtype([("x", "f8"), ("y", "f4")])
    for value in range(4):
        assert function(np.full(2, value, records)).tolist() == [(value, value)]


def test_ordered_code_does_not_capture_a_call_that_could_be_parallel(compiles):
    def feed(a, ahead):
        for i in range(100):
            a[i] = a[i + ahead] * a[i + ahead] % 7

    function, a = polyacc.jit(feed, target="cpu"), np.arange(200)
    with pytest.warns(polyacc.PerformanceWarning, match="runs in order"):
        for _ in range(3):
            function(a, 1)
    function(a, 100)
    assert [options.ordered for options in compiles] == [False, True, False]


def test_data_that_needs_the_source_order_gets_it(warmed):
    def largest(x):
        found = x[0]
        for i in range(len(x)):
            found = found if found > x[i] else x[i]
        return found

    x = np.arange(100.0)[::-1].copy()
    function = warmed(polyacc.jit(largest, target="cpu"), x)
    x[50] = np.nan
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert function(x) == largest(x) == 48


def test_a_c_function_checks_its_arguments_every_time(warmed, tmp_path):
    path = tmp_path / "points.c"
    path.write_text(
        "struct point { float x, y; };\n"
        "void move(float by, short m, struct point *p, double a[][m]) { p[1].y += by; p[0].x += a[0][0]; }"
    )
    points, a = np.zeros(2, [("x", "f4"), ("y", "f4")]), np.ones((1, 3))
    move = warmed(polyacc.load(path, _ordered=True).move, 1.0, 3, points.copy(), a)
    move(0.1, 3, points, a)
    assert points.tolist() == [(1, 0), (0, np.float32(0.1))]
    with pytest.raises(OverflowError):
        move(1e39, 3, points, a)
    with pytest.raises(ValueError, match="declared with rows"):
        move(1.0, 1, points, a)


def test_sizes_that_never_come_again_cost_no_memory(monkeypatch):
    monkeypatch.setattr(shortcuts, "MAX_KEYS", 5)
    function = ordered(scale)
    for size in np.repeat(range(2, 20), 2):
        function(2.0, np.ones(size), np.ones(size))
    assert 0 < len(function._dispatcher._shortcuts.known) <= 5
