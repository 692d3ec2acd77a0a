"""Tiled wavefronts: their results on ragged tiles, their launches and traffic, and their validation."""

import numpy as np
import pytest

import polyacc
from polyacc.codegen.ptxas import assemble
from polyacc.model.context import budget, number
from polyacc.schedule.bands import Band
from polyacc.schedule.group import Group, combination, loop_coordinate
from polyacc.schedule.tree import Parallel, Wavefront
from polyacc.schedule.validate import InvalidSchedule, validate
from tests.middle_end import facts, floats, integers, scheduled_region, strategies


def checked(function, tiny=True, **options):
    return polyacc.jit(function, target="sim", _checked=True, _tiny_tiles=tiny, **options)


def edit_distance(a, b, table):
    for i in range(len(a) + 1):
        table[i, 0] = i
    for j in range(len(b) + 1):
        table[0, j] = j
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            change = table[i - 1, j - 1] + (a[i - 1] != b[j - 1])
            table[i, j] = min(change, table[i - 1, j] + 1, table[i, j - 1] + 1)


def strings(n, m):
    return integers(4, n, np.uint8), integers(3, m, np.uint8), np.zeros((n + 1, m + 1), np.int32)


def banded_warping(a, b, window, cost):
    for i in range(1, len(a)):
        for j in range(max(1, i - window), min(len(b), i + window + 1)):
            cost[i, j] = abs(a[i] - b[j]) + min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])


def local_alignment(a, b, best, open_gap, gap):
    highest = np.int32(0)
    for i in range(1, len(a) + 1):
        open_gap[i, 0] = -gap
        for j in range(1, len(b) + 1):
            open_gap[i, j] = max(open_gap[i, j - 1] - 1, best[i, j - 1] - gap)
            if a[i - 1] == b[j - 1]:
                best[i, j] = best[i - 1, j - 1] + 2
            here = max(best[i, j], best[i - 1, j] - gap, open_gap[i, j])
            best[i, j] = here
            highest = max(highest, here)
    return highest


def in_one_row(a, b, row):
    for i in range(1, len(a) + 1):
        diagonal = row[0]
        row[0] = i
        for j in range(1, len(b) + 1):
            above = row[j]
            row[j] = min(above + 1, row[j - 1] + 1, diagonal + (a[i - 1] != b[j - 1]))
            diagonal = above


def total_in_the_table(table):
    for i in range(2, table.shape[0]):
        for j in range(1, table.shape[1]):
            value = (table[i - 1, j] + table[i, j - 1]) % 7
            table[i, j] = value
            table[0, 0] += value


def seidel(steps, a):
    for _ in range(steps):
        for i in range(1, a.shape[0] - 1):
            for j in range(1, a.shape[1] - 1):
                a[i, j] = (a[i - 1, j + 1] + a[i, j - 1] + a[i, j] + a[i, j + 1] + a[i + 1, j - 1]) / 5


def seidel_in_space(steps, a):
    for _ in range(steps):
        for i in range(1, a.shape[0] - 1):
            for j in range(1, a.shape[1] - 1):
                for k in range(1, a.shape[2] - 1):
                    before = a[i - 1, j, k] + a[i, j - 1, k] + a[i, j, k - 1]
                    a[i, j, k] = (before + a[i + 1, j, k] + a[i, j + 1, k] + a[i, j, k + 1]) / 6


def folding(bases, pairs):
    n = len(bases)
    for i in range(n - 2, -1, -1):
        for j in range(i + 1, n):
            if j - i > 1 and bases[i] + bases[j] == 3:
                pairs[i, j] = pairs[i + 1, j - 1] + 1
            for k in range(i, j):
                pairs[i, j] = max(pairs[i, j], pairs[i, k] + pairs[k + 1, j])


def strand(n):
    return integers(4, n, np.int8), np.zeros((n, n), np.int32)


def any_gap(score, gap, table):
    for i in range(1, table.shape[0]):
        for j in range(1, table.shape[1]):
            best = table[i - 1, j - 1] + score[i, j]
            for k in range(i):
                best = max(best, table[k, j] - gap[i - k])
            for k in range(j):
                best = max(best, table[i, k] - gap[j - k])
            table[i, j] = best


def sees_partial_sums(table, seen):
    for i in range(1, table.shape[0]):
        for j in range(1, table.shape[1]):
            for k in range(j):
                table[i, j] += table[i, k] % 3 + table[i - 1, j] % 5
                seen[i, j] ^= table[i, j]


def table_of(n, m):
    return integers(9, n * m).reshape(n, m)


SIZES = [(13, 9), (0, 3), (1, 1), (2, 17)]
CASES = {
    edit_distance: [strings(*size) for size in SIZES],
    banded_warping: [
        (floats(n), floats(m), w, floats(n, m)) for n, m, w in [(23, 19, 3), (9, 30, 0), (7, 7, 40)]
    ],
    local_alignment: [(*strings(*size), strings(*size)[-1], 2) for size in SIZES],
    in_one_row: [(*strings(n, m)[:2], np.arange(m + 1)) for n, m in SIZES],
    total_in_the_table: [(table_of(13, 9),)],
    seidel: [(7, floats(9, 12)), (0, floats(5, 5)), (1, floats(3, 14)), (20, floats(4, 3))],
    seidel_in_space: [(3, floats(6, 7, 9))],
    folding: [strand(n) for n in (19, 1, 2, 5)],
    any_gap: [(table_of(11, 14) * 2, integers(4, 14), table_of(11, 14))],
}


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_ragged_tiles_give_the_source_s_result(function):
    compiled = checked(function)
    for args in CASES[function]:
        compiled.verify(*args)
    kernels = facts(compiled, *CASES[function][0])["kernels"]
    assert any(kernel["strategy"] == "wavefront" and kernel["shared_bytes"] for kernel in kernels)


@pytest.mark.parametrize(
    ("function", "args"),
    [(edit_distance, strings(70, 131)), (seidel, (18, floats(21, 40))), (folding, strand(67))],
    ids=["edit_distance", "seidel", "folding"],
)
def test_full_tiles_are_right_and_do_not_spill(function, args):
    compiled = checked(function, tiny=False, exact=True)
    compiled.verify(*args)
    ptx = compiled.compile(*args, arch="sm_90").ptx
    assert not any(each.spill_bytes for each in assemble(ptx, "sm_90").values())


def test_columns_in_order_and_chips_without_asynchronous_copies():
    checked(seidel, _arch="sm_75").verify(5, np.asfortranarray(floats(9, 12)))


def test_a_flat_table_in_c_is_staged(tmp_path):
    path = tmp_path / "loops.c"
    path.write_text(
        """void kernel(int n, int m, const char *a, const char *b, int *t) {
            for (int i = 1; i <= n; i++)
                for (int j = 1; j <= m; j++) {
                    int up = t[(i - 1) * (m + 1) + j], left = t[i * (m + 1) + j - 1];
                    if (a[i - 1] == b[j - 1]) t[i * (m + 1) + j] = t[(i - 1) * (m + 1) + j - 1] + 1;
                    else t[i * (m + 1) + j] = up > left ? up : left;
                }
        }""",
        encoding="utf-8",
    )
    kernel = polyacc.load(path, target="sim", _checked=True).kernel
    args = 70, 90, integers(4, 70, np.int8), integers(4, 90, np.int8), np.zeros(71 * 91, np.int32)
    kernel.verify(*args)
    assert kernel.profile(*args).to_dict()["global_sectors"] < 2 * args[-1].nbytes // 32


def test_a_large_table_takes_few_launches_and_is_written_once():
    args = strings(1024, 1024)
    counters = polyacc.jit(edit_distance, target="sim").profile(*args).to_dict()
    assert counters["launches"] <= 40
    assert counters["global_sectors"] < 1.6 * args[-1].nbytes / 32


@pytest.mark.parametrize(
    ("function", "args", "saving"),
    [(seidel, (16, floats(48, 96)), 10), (folding, strand(128), 2)],
    ids=["seidel", "folding"],
)
def test_tiles_save_traffic(function, args, saving):
    tiled, untiled = (
        polyacc.jit(function, target="sim", pin=pin).profile(*args).to_dict()["global_sectors"]
        for pin in ({}, {"wavefront.tile": "off"})
    )
    assert tiled * saving < untiled


def test_explain_tells_of_the_tiles():
    told = facts(seidel, 3, floats(9, 9))
    assert [loop["fate"] for loop in told["loops"]] == ["wavefront"] * 3
    assert [statement["parallel_dims"] for statement in told["statements"]] == [2]
    assert "tile of 16 x 16 x 128" in str(polyacc.jit(seidel, target="sim").explain(3, floats(9, 9)))


def test_a_sum_that_is_read_on_the_way_is_not_taken_early():
    args = table_of(7, 9), table_of(7, 9)
    compiled = checked(sees_partial_sums)
    compiled.verify(*args)
    assert "each term" not in str(compiled.explain(*args))


def test_a_loop_with_a_parallel_inside_is_left_alone():
    def knapsack(weight, table):
        for i in range(1, table.shape[0]):
            for j in range(2, table.shape[1]):
                table[i, j] = max(table[i - 1, j], table[i - 1, j - 2] + weight[i])

    assert "wavefront" not in strategies(knapsack, integers(9, 7), table_of(7, 9))


def planted(function, args, rows, sums=lambda group: ()):
    group = Group.of(scheduled_region(function, *args).region)
    loops = [loop_coordinate(group.statements, depth) for depth in range(len(rows))]
    axes = group.axes([combination(list(zip(map(number, row), loops, strict=True))) for row in rows], "at")
    validate(group.region, Parallel(Band(group, axes, (), ()), Wavefront((4,) * len(rows), sums(group))))


def test_validation_rejects_tiles_that_are_not_skewed_enough():
    with budget():
        planted(seidel, (3, floats(9, 9)), [(1, 0, 0), (1, 1, 0), (2, 1, 1)])
        with pytest.raises(InvalidSchedule):
            planted(seidel, (3, floats(9, 9)), [(1, 0, 0), (1, 1, 0), (1, 0, 1)])


def test_validation_rejects_early_terms_of_a_sum_that_is_read():
    def first_update(group):
        return (next(each for each in group.references if each.update),)

    args, rows = (table_of(7, 9), table_of(7, 9)), [(1, 0), (0, 1)]
    with budget():
        planted(sees_partial_sums, args, rows)
        with pytest.raises(InvalidSchedule):
            planted(sees_partial_sums, args, rows, first_update)
