"""Recurrences along rows, staged in shared memory: their results, their traffic and their validation."""

from dataclasses import replace

import numpy as np
import pytest

import polyacc
from polyacc.codegen.ptxas import assemble
from polyacc.model.context import budget
from polyacc.schedule.validate import InvalidSchedule, validate
from tests.middle_end import floats, integers, scheduled_region, strategies
from tests.strategies.test_wavefront import checked


def thomas(off, diagonal, right, ratio, x):
    n = x.shape[1]
    for s in range(x.shape[0]):
        ratio[s, 0] = off[0] / (diagonal[s, 0] + 3)
        x[s, 0] = right[s, 0]
        for j in range(1, n):
            pivot = diagonal[s, j] + 3 - off[j] * ratio[s, j - 1]
            ratio[s, j] = off[j] / pivot
            x[s, j] = (right[s, j] - off[j] * x[s, j - 1]) / pivot
        for j in range(n - 2, -1, -1):
            x[s, j] -= ratio[s, j] * x[s, j + 1]


def systems(rows, n):
    return floats(n), floats(rows, n), floats(rows, n) + 1, np.zeros((rows, n)), np.zeros((rows, n))


def smooth(x, y):
    for i in range(x.shape[0]):
        last = before = np.float32(0)
        for j in range(x.shape[1]):
            last, before = x[i, j] + 0.5 * last - 0.25 * before, last
            y[i, j] = last
        for j in range(x.shape[1] - 1, -1, -1):
            last = x[i, j] + 0.5 * last
            y[i, j] += last


def images(*shape):
    return floats(*shape, dtype=np.float32), np.zeros(shape, np.float32)


def triangle_with_echoes(x):
    for i in range(x.shape[0]):
        for j in range(7, min(i, x.shape[1])):
            if x[i, j - 1] > 2:
                x[i, j] = x[i, j - 7] + x[i, j // 2] + x[i, 0]


def planes(x):
    for a in range(x.shape[0]):
        for b in range(x.shape[1]):
            for j in range(1, x.shape[2]):
                x[a, b, j] -= 0.5 * x[a, b, j - 1]


def down_columns(x):
    for j in range(1, x.shape[0]):
        for i in range(x.shape[1]):
            x[j, i] = x[j, i] * 0.25 + x[j - 1, i] * x[j - 1, i] * 0.5


CASES = {
    thomas: [systems(*size) for size in [(0, 4), (1, 1), (3, 2), (21, 11)]],
    smooth: [images(*size) for size in [(5, 0), (1, 3), (14, 10)]],
    triangle_with_echoes: [(integers(9, 30 * 26, np.int16).reshape(30, 26),)],
    planes: [(floats(3, 6, 8),)],
    down_columns: [(floats(600, 5),)],
}


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_ragged_tiles_give_the_source_s_bits(function):
    compiled = checked(function, exact=True)
    for args in CASES[function]:
        compiled.verify(*args)
    assert "recurrence" in strategies(compiled, *CASES[function][-1])


@pytest.mark.parametrize(("tile", "arch"), [("32x64", "sm_75"), ("128x16", "sm_90")])
def test_other_tiles_are_right_where_not_all_buffers_fit(tile, arch):
    checked(thomas, tiny=False, pin={"recurrence.tile": tile}, _arch=arch).verify(*systems(131, 70))


@pytest.mark.parametrize(
    ("function", "args", "passes"),
    [(thomas, systems(64, 256), 7), (smooth, images(64, 256), 5)],
    ids=["thomas", "smooth"],
)
def test_each_pass_over_an_array_is_coalesced(function, args, passes):
    compiled = polyacc.jit(function, target="sim")
    counters = compiled.profile(*args).to_dict()
    assert counters["global_sectors"] < 1.3 * passes * args[-1].nbytes / 32
    assert counters["bank_conflicts"] < counters["global_sectors"] / 4
    ptx = compiled.compile(*args, arch="sm_90").ptx
    assert not any(each.spill_bytes for each in assemble(ptx, "sm_90").values())


def test_a_row_may_have_a_local_array(tmp_path):
    path = tmp_path / "loops.c"
    path.write_text(
        """void kernel(int rows, int n, double x[rows][n]) {
            for (int i = 0; i < rows; i++) {
                double ratio[n];
                ratio[0] = 0.5;
                for (int j = 1; j < n; j++) ratio[j] = 1 / (3 - ratio[j - 1] * x[i][j]);
                for (int j = n - 2; j >= 0; j--) x[i][j] -= ratio[j] * x[i][j + 1];
            }
        }""",
        encoding="utf-8",
    )
    kernel = polyacc.load(path, target="sim", _checked=True, _tiny_tiles=True).kernel
    kernel.verify(19, 13, floats(19, 13))
    assert "recurrence" in strategies(kernel, 19, 13, floats(19, 13))


def test_many_tiny_rows_keep_a_thread_each():
    assert strategies(planes, floats(200, 200, 3), exact=True) == ["map"]


def test_validation_rejects_loops_in_the_wrong_order_or_direction():
    scheduled = scheduled_region(thomas, *systems(5, 5))
    tree, walks = scheduled.tree, scheduled.tree.mapping.walks
    backwards = replace(walks[-1], columns={s: form.neg() for s, form in walks[-1].columns.items()})
    for wrong in (walks[::-1], (*walks[:-1], backwards)):
        with budget(), pytest.raises(InvalidSchedule):
            validate(scheduled.region, replace(tree, mapping=replace(tree.mapping, walks=wrong)))
