"""Searches, argmin, last writers and compaction: loops in which the order of iterations picks the result."""

import math

import numpy as np
import pytest

import polyacc
from polyacc.ir import If, Op, build
from tests.frontend_python.helpers import define
from tests.middle_end import check_calls, facts, fates, floats, integers, load_c, may_stay_serial

NAN = math.nan


def first_above(x, index, limit, seen):
    count = 0
    for i in range(len(index)):
        if x[index[i]] > limit:
            return i, count
        seen[i] = i
        count += 2
    return -1, count


def test_a_search_stops_at_its_first_hit_and_raises_only_before_it(check):
    x, index = np.arange(200.0), np.arange(200)
    calls = [(x, index, limit, np.zeros(200, int)) for limit in (-1.0, 3.0, 4.0, 24.0, 150.0, 198.0, 999.0)]
    search = check_calls(check, first_above, *calls, _tiny_tiles=True)
    assert fates(search, *calls[0]) == ["parallel search"]
    index[40] = 777
    assert search(x, index, 38.0, np.zeros(200, int)) == (39, 78)
    with pytest.raises(IndexError, match=r"777"):
        search(x, index, 39.0, np.zeros(200, int))


def test_a_search_goes_on_after_a_hit_that_proves_to_be_none(monkeypatch):
    """A test may round differently when it runs again. Here every seventh iteration looks like one."""

    def overeager(code, hit):
        return (*code, If(build.apply(Op.EQ, build.apply(Op.FLOOR_MOD, hit.value, 7), 0), (hit,)))

    monkeypatch.setattr("polyacc.model.idioms.searches.without_faults", overeager)
    search, seen = polyacc.jit(first_above, target="sim", _tiny_tiles=True), np.zeros(60, int)
    assert search(np.arange(60.0), np.arange(60), 40.0, seen) == (41, 82)
    assert seen[:41].tolist() == list(range(41))


def test_an_early_hit_saves_most_of_a_search():
    search, x = polyacc.jit(first_above, target="sim", _tiny_tiles=True), np.arange(4000.0)
    early, late = (
        search.profile(x, np.arange(4000), limit, np.zeros(4000, int)).to_dict() for limit in (20.0, 3990.0)
    )
    assert 20 * early["global_sectors"] < late["global_sectors"] and late["launches"] < 40


def test_a_search_of_a_nest_from_the_end(check):
    def kernel(a, limit):
        for i in range(len(a) - 1, -1, -1):
            for j in range(i):
                if a[i, j] > limit:
                    a[i, j] = -1.0
                    return i, j
            a[i, i] = 0.0
        return -1, -1

    calls = [(floats(30, 30), limit) for limit in (0.0, 0.98, 2.0)]
    assert fates(check_calls(check, kernel, *calls, _tiny_tiles=True), *calls[0])[0] == "parallel search"


@may_stay_serial
@pytest.mark.parametrize(
    "body",
    [
        "s += x[i]\n        if s > 9: break",
        "x[i] = 1 - x[i]\n        if x[i] > 0.9: break",
        "t = x[i]\n        while t < 0.9: t *= 2\n        if t > 1.7: break",
    ],
)
def test_no_search_where_an_iteration_cannot_be_tried_ahead(body):
    source = f"def kernel(x):\n    s = 0.0\n    for i in range(len(x)):\n        {body}\n    return i\n"
    assert fates(define(source), floats(99))[0] == "serial"


def test_a_search_inside_a_convergence_loop_and_an_exit_that_is_none(check):
    def kernel(x, limit):
        while True:
            for i in range(len(x)):
                x[i] /= 2
            for i in range(len(x)):
                if x[i] > limit:
                    break
            else:
                break
        total = 0.0
        for i in range(len(x)):
            total += x[i]
            if total > limit * 9:
                return i
        return -1

    compiled = check(kernel, floats(70), 0.1, _tiny_tiles=True)
    assert fates(compiled, floats(70), 0.1) == ["serial", "parallel", "parallel search", "serial"]


TESTS = {
    "x[i] < best": np.float64,
    "best <= x[i]": np.float32,
    "x[i] > x[at]": np.uint64,
    "x[i] <= best and i % 3": np.int8,
    "at < 0 or x[i] > x[at]": np.float64,
    "x[i] < best or (math.isnan(x[i]) and not math.isnan(best))": np.float32,
    "not x[i] >= best": np.float64,
}


@may_stay_serial
@pytest.mark.parametrize("test", TESTS)
def test_argmin_breaks_ties_and_meets_nan_as_the_source_does(check, test):
    kernel = define(
        "def kernel(x, y):\n"
        f"    at, best, along = {-1 if 'at < 0' in test else 0}, x[0], 0.0\n"
        "    for i in range(len(x)):\n"
        f"        if {test}:\n"
        "            at, best, along = i, x[i], y[i]\n"
        "    return at, along\n"
    )
    ties = (integers(7, 150) - 3).astype(TESTS[test])
    samples = [ties, ties[:7].copy(), np.zeros_like(ties)]
    if ties.dtype.kind == "f":
        samples += [ties * 0, np.abs(ties) + np.inf, ties * NAN]
        samples += [np.where(np.isin(np.arange(150), at), NAN, ties) for at in ([0], [31, 90], [149])]
    compiled = check_calls(check, kernel, *((x, floats(150)) for x in samples), _tiny_tiles=True, exact=True)
    assert fates(compiled, ties, floats(150)) == ["parallel reduction"]


def test_argmin_in_other_spellings():
    def kernel(x):
        a = b = c = 0
        least = most = x[0]
        for i in range(len(x)):
            a = i if x[i] <= x[a] else a
            if x[i] > most:
                b = i
            most = max(most, x[i])
            if x[i] >= least:
                continue
            least, c = x[i], i
        return a, b, c, least, most

    compiled = polyacc.jit(kernel, target="sim")
    compiled.verify(integers(9, 300))
    assert fates(compiled, integers(9, 300)) == ["parallel reduction"]


def test_an_integer_argmin_from_infinity_with_no_start_for_its_position(check):
    def kernel(x):
        best = math.inf
        for i in range(len(x)):
            if x[i] < best:
                best, at = x[i], i
        return at, best

    large = integers(5, 90) + 2**60
    compiled = check_calls(check, kernel, (integers(5, 90),), (large,), _tiny_tiles=True)
    assert fates(compiled, large) == ["parallel reduction"]


def test_the_closest_pair_beside_other_work(check):
    def kernel(p, gaps):
        least, most, first, second, last = math.inf, -1.0, -1, -1, -1
        for i in range(len(p)):
            for j in range(i):
                gaps[i, j] = abs(p[i] - p[j])
                if gaps[i, j] < least:
                    least, first, second = gaps[i, j], i, j
                if abs(p[i] - p[j]) >= most:
                    most, last = abs(p[i] - p[j]), j
        return least, first, second, last

    args = (integers(500, 40, np.float64), np.zeros((40, 40)))
    assert fates(check(kernel, *args, _tiny_tiles=True), *args)[0] == "parallel reduction"


def test_lanes_share_the_argmax_of_a_row():
    def kernel(a, out):
        for i in range(a.shape[0]):
            at = 0
            for j in range(a.shape[1]):
                if abs(a[i, j]) > abs(a[i, at]):
                    at = j
            out[i] = at

    args = (integers(9, 40 * 256, np.float32).reshape(40, 256), np.zeros(40, int))
    compiled = polyacc.jit(kernel, target="sim", _checked=True)
    compiled.verify(*args)
    assert fates(compiled, *args) == ["parallel", "parallel reduction"]
    assert compiled.profile(*args).to_dict()["global_sectors"] < 1.3 * args[0].nbytes / 32


@may_stay_serial
@pytest.mark.parametrize(
    "arm", ["second, best = best, x[i]", "best = x[i]; second += 1", "best = x[i] + 0.1"]
)
def test_a_lookalike_of_argmin_stays_in_order(arm):
    source = (
        "def kernel(x):\n    best = second = 9.0\n    for i in range(len(x)):\n"
        f"        if x[i] < best: at = i; {arm}\n    return at, best, second\n"
    )
    assert fates(define(source), floats(99)) == ["serial"]


@may_stay_serial
def test_a_scatter_keeps_the_last_writer(check, target):
    def kernel(index, values, out):
        last = -1
        for i in range(len(index)):
            if values[i] > 0.2:
                out[index[i]] = values[i]
                out[index[i] // 2] = -i
                last = i
        return last

    args = (integers(60, 300) - 30, floats(300), floats(45))
    compiled = check_calls(check, kernel, args, (args[0][:3], floats(3), floats(45)), _tiny_tiles=True)
    if target != "cpu":
        assert "parallel" in fates(compiled, *args)[0] and facts(compiled, *args)["repeatable"]
        args[0][np.argmax(args[1])] = 45
        with pytest.raises(IndexError, match="45"):
            compiled(*args)


@may_stay_serial
def test_compaction_is_a_scan(check, target):
    def kernel(x, kept, where):
        count = 0
        for i in range(len(x)):
            if x[i] > 0.6:
                kept[count] = x[i]
                where[count, 0] = i
                where[count, 1] = -i
                count += 1
        return count

    args = (floats(300), np.zeros(200), np.zeros((200, 2), int))
    compiled = check(kernel, *args, _tiny_tiles=True)
    assert target == "cpu" or fates(compiled, *args) == ["parallel scan"]
    with pytest.raises(IndexError):
        compiled(np.ones(300), *args[1:])


@may_stay_serial
@pytest.mark.parametrize(
    ("start", "arm"), [(-5, "out[k] = i; k += 1"), (0, "out[k] = i; k += 1; out[k] = -i")], ids=str
)
def test_stores_that_may_meet_are_no_compaction(start, arm):
    source = (
        f"def kernel(x, out):\n    k = {start}\n    for i in range(len(x)):\n        if x[i] > 0: {arm}\n"
    )
    assert "parallel scan" not in fates(define(source), floats(50), np.zeros(51), _tiny_tiles=True)


C_IDIOMS = """
int kernel(int n, const float *x, int *kept, int *found) {
  int at = 0, k = 0, i;
  for (i = 1; i < n; i++) if (x[i] < x[at]) at = i;
  for (i = 0; i < n; i++) if (x[i] > 0.5f) kept[k++] = i;
  for (i = 0; i < n; i++) if (x[i] > 0.99f) break;
  found[0] = at; found[1] = i;
  return k;
}
"""


def test_the_same_in_c(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYACC_TINY_TILES", "1")
    monkeypatch.setenv("POLYACC_CHECKED", "1")
    kernel = load_c(tmp_path, C_IDIOMS, "sim")
    x, kept, found = floats(400, dtype=np.float32), np.zeros(400, np.int32), np.zeros(2, np.int32)
    assert kept[: kernel(400, x, kept, found)].tolist() == np.flatnonzero(x > 0.5).tolist()
    assert found.tolist() == [x.argmin(), np.argmax(x > 0.99)]
    assert fates(kernel, 400, x, kept, found) == ["parallel reduction", "parallel scan", "parallel search"]


def test_a_loop_may_hold_several_scans_and_a_scatter():
    def kernel(x, y, near, far, places, sums):
        m, n, total = 0, 0, 0.0
        for i in range(len(x)):
            distance = math.sqrt(x[i] * x[i] + y[i] * y[i])
            if distance < 0.8:
                near[m] = distance
                m += 1
            else:
                far[n] = distance
                n += 1
        for i in range(len(x)):
            if x[i] > 0.5:
                total += y[i]
                sums[places[i]] = total
        return m, n

    args = (floats(90), floats(90), np.zeros(90), np.zeros(90), integers(40, 90), np.zeros(40))
    compiled = polyacc.jit(kernel, target="sim", _tiny_tiles=True, _checked=True)
    compiled.verify(*args)
    assert all(each["parallel_dims"] for each in facts(compiled, *args)["statements"] if each["depth"])


def test_all_copies_of_a_float_test_round_alike():
    """Were a multiply-add fused in one of them, the count and the stores might disagree."""

    def compaction(x, y, kept):
        count = 0
        for i in range(len(x)):
            distance = math.sqrt(x[i] * x[i] + y[i] * y[i])
            if distance < 1:
                kept[count] = distance
                count += 1

    def mask(x, y, inside):
        inside[:] = x * x + y * y < 1

    for function in (compaction, mask):
        code = polyacc.jit(function).compile(floats(5000), floats(5000), np.zeros(5000)).ptx
        assert "mul.rn.f64" in code and "fma" not in code


@may_stay_serial
@pytest.mark.parametrize(
    ("start", "fate"),
    [
        ("low = high = x[0]", "parallel reduction"),
        ("low = x[1]; high = x[1]", "parallel reduction"),
        ("low = x[0]; x[0] = -9; high = x[0]", "serial"),
        ("low, high = math.inf, -math.inf", "serial"),
    ],
)
def test_both_extremes_with_elif(check, start, fate):
    kernel = define(
        f"def kernel(x):\n    {start}\n    for v in x:\n"
        "        if v < low: low = v\n        elif v > high: high = v\n    return low, high\n"
    )
    calls = [(floats(70),), (-np.arange(70.0),), (np.array([1, 2, NAN, 0] * 9),), (np.array([NAN, NAN, 3]),)]
    assert fates(check_calls(check, kernel, *calls, _tiny_tiles=True), *calls[0]) == [fate]


@may_stay_serial
@pytest.mark.parametrize(
    ("loop", "fate"),
    [
        ("while i < len(x) and x[i] < limit: i += 1", "parallel search"),
        ("i = len(x) - 1\n    while 0 <= i and x[i] < limit: i -= 2", "parallel search"),
        (
            "while i < len(x) - 1:\n        i += 1\n        if i % 3: continue\n"
            "        if x[i] > limit: break\n        x[i] = 0",
            "parallel search",
        ),
        ("while i <= len(x) - 2: i += 1; x[i] *= limit; x[i] += i", "parallel"),
        ("while i < len(x): x[i] = 0; i += 1 + (x[i - 1] < limit)", "serial"),
    ],
)
def test_a_while_that_counts_is_a_for(check, loop, fate):
    kernel = define(f"def kernel(x, limit):\n    i = 0\n    {loop}\n    return i\n")
    calls = [(floats(70), 0.9), (floats(70), 2.0), (floats(70), -1.0), (floats(0), 0.5)]
    assert fates(check_calls(check, kernel, *calls, _tiny_tiles=True), *calls[0]) == [fate]


def sparse_pattern(rows):
    starts = np.concatenate(([0], np.cumsum(integers(5, rows)))).astype(np.int32)
    return starts, integers(rows, starts[-1]), floats(starts[-1])


@may_stay_serial
@pytest.mark.parametrize(
    "row",
    [
        "for k in range(starts[i], starts[i + 1]): values[k] = values[k] ** 2 + i",
        "row = values[starts[i] : starts[i + 1]]; row /= row.sum() + np.arange(len(row))",
    ],
)
def test_rows_that_follow_one_another_are_written_in_parallel(check, row):
    kernel = define(f"def kernel(starts, values):\n    for i in range(len(starts) - 1):\n        {row}\n")
    starts, _, values = sparse_pattern(50)
    assert fates(check(kernel, starts, values), starts, values)[0] == "parallel"
    starts[20] = 3
    check(kernel, starts, values)
    if "for" not in row:
        check(kernel, np.sort(starts) * 2, values)


def test_a_scatter_of_one_value_from_a_sparse_row():
    def kernel(starts, columns, values, marks):
        for i in range(len(marks)):
            for j in columns[starts[i] : starts[i + 1]]:
                if values[j] > 0.3:
                    marks[j] = i

    args = (*sparse_pattern(50), np.zeros(50, int))
    compiled = polyacc.jit(kernel, target="sim", _checked=True)
    compiled.verify(*args)
    assert fates(compiled, *args)[0] == "parallel scatter"
