"""Time tiles: their values against the source's, their traffic, and where they decline."""

import math
from dataclasses import replace

import numpy as np
import pytest

import polyacc
from benchmarks.kernels import KERNELS
from polyacc.codegen.ptxas import assemble, find_ptxas
from polyacc.model.context import budget
from polyacc.schedule.validate import InvalidSchedule, validate
from tests.middle_end import facts, floats, scheduled_region, strategies

jacobi_1d, jacobi_2d, heat_3d, fdtd_2d = (
    KERNELS[name].loops for name in ("jacobi-1d", "jacobi-2d", "heat-3d", "fdtd-2d")
)


def compiled(function, **options):
    return polyacc.jit(function, **{"target": "sim", "exact": True, "_checked": True, **options})


def check_tiled(function, *calls):
    """The first call must be tiled in time. The others meet its guards, with ragged and empty sizes."""
    if not hasattr(function, "verify"):
        function = compiled(function, _tiny_tiles=True)
    assert "time stencil" in strategies(function, *calls[0])
    for args in calls:
        function.verify(*args)


def pair(*shape, dtype=np.float64):
    return floats(*shape, dtype=dtype), floats(*shape, dtype=dtype) + 1


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (jacobi_1d, [(77,), (26,), (3,), (2,)]),
        (jacobi_2d, [(23, 41), (3, 19), (12, 3), (2, 9)]),
        (heat_3d, [(13, 11, 16), (3, 3, 9), (4, 2, 4)]),
    ],
)
def test_two_buffers_keep_their_own_boundaries(function, shapes):
    check_tiled(
        function, *((steps, *pair(*shape)) for shape, steps in zip(shapes, (5, 4, 1, 3), strict=False))
    )


def test_no_steps_change_nothing():
    check_tiled(jacobi_1d, (3, *pair(40)), (0, *pair(40)), (-2, *pair(40)))


def test_staggered_fields_with_a_driven_row():
    def call(steps, *shape):
        return floats(steps), *pair(*shape), floats(*shape) - 1

    check_tiled(fdtd_2d, call(5, 13, 45), call(4, 1, 7), call(2, 6, 1))


def test_swapped_buffers_for_odd_and_even_counts():
    def relax(a, b, steps):
        for _ in range(steps):
            for i in range(2, len(a) - 1):
                b[i] = (a[i - 2] + a[i + 1]) * 0.5
            a, b = b, a

    check_tiled(relax, *((*pair(61), steps) for steps in (9, 8, 1, 2)))


def test_three_buffers_in_rotation_with_coefficients():
    def wave(before, now, after, speed, steps):
        for _ in range(steps):
            for i in range(1, len(now) - 1):
                after[i] = 2 * now[i] - before[i] + speed[i] * (now[i - 1] - 2 * now[i] + now[i + 1])
            before, now, after = now, after, before

    check_tiled(wave, *((*pair(50), floats(50) * 3, floats(50) / 2, steps) for steps in (13, 5, 3)))


def test_planes_chosen_by_parity_with_a_point_source():
    def membrane(u, start, stop):
        _, m, n = u.shape
        for t in range(start, stop):
            for i in range(1, m - 1):
                for j in range(1, n - 1):
                    around = u[t % 2, i - 1, j + 1] + u[t % 2, i + 1, j - 1] + u[t % 2, i, j]
                    u[1 - t % 2, i, j] = around / 2 - u[1 - t % 2, i, j]
            u[1 - t % 2, m // 2, n // 3] += math.sqrt(t + 9)

    check_tiled(membrane, (floats(2, 14, 37), 0, 7), (floats(2, 9, 20), 3, 10), (floats(2, 5, 5), -3, 1))


def test_copy_back_with_insulated_edges():
    def diffuse(u, new, steps):
        m, n = u.shape
        for _ in range(steps):
            for i in range(1, m - 1):
                for j in range(1, n - 1):
                    new[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) / 4
            for i in range(1, m - 1):
                for j in range(1, n - 1):
                    u[i, j] = new[i, j]
            for j in range(n):
                u[0, j] = u[1, j]
            for i in range(m):
                u[i, n - 1] = u[i, n - 2]

    check_tiled(diffuse, (*pair(15, 40, dtype=np.float32), 5), (*pair(3, 3, dtype=np.float32), 2))


def test_clamped_subscripts_and_writes_that_the_data_decides():
    def erode(a, b, steps):
        m, n = a.shape
        for _ in range(steps):
            for i in range(m):
                for j in range(n):
                    if a[i, j] > 3:
                        b[i, j] = min(a[max(i - 1, 0), j], a[i, min(j + 1, n - 1)]) + 1
            for i in range(m):
                for j in range(n):
                    a[i, j] = b[i, j] - 1

    def call(*shape):
        return *((each * 50).astype(np.int16, order="F") for each in pair(*shape)), 5

    check_tiled(erode, call(31, 12), call(2, 2))


def test_red_and_black_cells_of_one_array():
    def relax(u, steps):
        for _ in range(steps):
            for i in range(1, len(u) - 1, 2):
                u[i] = (u[i - 1] + u[i + 1]) / 2
            for i in range(2, len(u) - 1, 2):
                u[i] = (u[i - 1] + u[i + 1]) / 2

    check_tiled(relax, (floats(70), 7), (floats(31), 2))


def test_a_table_of_materials_is_checked_only_where_the_source_reads_it():
    def conduct(a, b, rate, material, steps):
        for _ in range(steps):
            for i in range(1, len(a) - 1):
                b[i] = a[i] + rate[material[i]] * (a[i - 1] - a[i + 1])
            a, b = b, a

    function, material = compiled(conduct, _tiny_tiles=True), np.arange(60) % 3
    material[[0, -1]] = 99
    check_tiled(function, (*pair(60), floats(3), material, 7))
    material[41] = 3
    with pytest.raises(IndexError):
        function(*pair(60), floats(3), material, 7)


def load_tiled(folder, text):
    (folder / "loops.c").write_text(text)
    return polyacc.load(folder / "loops.c", target="sim", exact=True, _checked=True, _tiny_tiles=True).smooth


def test_a_local_plane_is_not_read_before_it_is_set(tmp_path):
    source = """
        void smooth(int steps, int n, double a[n]) {
            double b[n];
            for (int t = 1; t <= steps; t++) {
                if (t % 2) for (int i = 0; i < n; i++) b[i] = a[i] + (i ? a[i - 1] : 0);
                else for (int i = 0; i < n - 1; i++) a[i] = b[i] - b[i + 1];
            }
        }"""
    check_tiled(load_tiled(tmp_path, source), (11, 70, floats(70)), (2, 5, floats(5)))


def test_flat_subscripts_and_swapped_pointers_in_c(tmp_path):
    source = """
        void smooth(int steps, int m, int n, float *a, float *b) {
            for (int t = 0; t < steps; t++) {
                for (int j = 1; j < n - 1; j++)
                    for (int i = 1; i < m - 1; i++)
                        b[i*n + j] = (a[(i - 1)*n + j] + a[(i + 1)*n + j] + a[i*n + j - 1]) / 3;
                float *held = a; a = b; b = held;
            }
        }"""
    smooth = load_tiled(tmp_path, source)
    check_tiled(smooth, *((t, m, n, *pair(m * n, dtype=np.float32)) for t, m, n in [(7, 12, 33), (2, 3, 3)]))


@pytest.mark.parametrize(
    ("function", "shape", "pin"),
    [
        (jacobi_1d, (2100,), {"stencil.block": "128*8", "stencil.steps": 2}),
        (jacobi_2d, (9, 260), {"stencil.block": "128*2", "stencil.steps": 1}),
        (heat_3d, (4, 15, 32), {"stencil.block": "8x32*2", "stencil.steps": 1}),
    ],
)
def test_pinned_tiles_of_full_size(function, shape, pin):
    check_tiled(compiled(function, pin=pin), (3, *pair(*shape)))


def test_five_points_move_under_half_of_one_sweep_a_trip():
    steps, (a, b) = 10, pair(200, 470)
    profile = polyacc.jit(jacobi_2d, target="sim").profile(steps, a, b).to_dict()
    one_sweep_a_trip = 2 * steps * (a.nbytes + b.nbytes) // 32
    assert profile["global_sectors"] < 0.25 * one_sweep_a_trip
    assert profile["launches"] == 2


def test_a_short_line_takes_hundreds_of_sweeps_a_launch():
    profile = polyacc.jit(jacobi_1d, target="sim").profile(250, *pair(600)).to_dict()
    assert profile["launches"] == 2


def test_explain_tells_the_tiles():
    found = facts(fdtd_2d, floats(9), *pair(40, 40), floats(40, 40))
    (kernel,) = found["kernels"]
    assert kernel["notes"] == [
        "a launch takes up to 4 steps of t",
        "a block computes 256 cells, of which it owns 248, and streams along the slowest axis",
        "launches alternate with a second copy of `Ex`, `Ey`, `Hz`",
    ]
    assert [statement["parallel_dims"] for statement in found["statements"]] == [2, 2, 1, 2]


@pytest.mark.skipif(find_ptxas() is None, reason="needs ptxas")
@pytest.mark.parametrize(("function", "shape"), [(jacobi_2d, (9, 9)), (heat_3d, (9, 9, 9))])
def test_the_default_tiles_do_not_spill(function, shape):
    ptx = polyacc.jit(function, target="sim").compile(9, *pair(*shape), arch="sm_90").ptx
    assert [each.spill_bytes for each in assemble(ptx, "sm_90").values()] == [0]


@pytest.mark.parametrize("halo", [((10, 10), (9, 10)), ((10, 9), (10, 10))])
def test_a_halo_that_is_one_cell_short_is_rejected(halo):
    scheduled = scheduled_region(jacobi_2d, 9, *pair(9, 9))
    tree = scheduled.tree
    assert tree.tiles.halo == ((10, 10), (10, 10))
    with budget(), pytest.raises(InvalidSchedule, match="beyond its halo"):
        validate(scheduled.region, replace(tree, tiles=replace(tree.tiles, halo=halo)))


def periodic(steps, a, b):
    for _ in range(steps):
        for i in range(1, len(a) - 1):
            b[i] = a[i - 1] + a[i + 1]
        b[0] = b[len(a) - 2]
        a, b = b, a


def with_a_norm(steps, a, b):
    for _ in range(steps):
        total = 0.0
        for i in range(1, len(a) - 1):
            b[i] = a[i - 1] + a[i + 1]
            total += b[i]
        for i in range(1, len(a) - 1):
            a[i] = b[i] / total


def far_reaching(steps, a, b):
    for _ in range(steps):
        for i in range(20, len(a)):
            b[i] = a[i - 20] + a[i]
        a, b = b, a


def may_raise(steps, a, b):
    for _ in range(steps):
        for i in range(1, len(a) - 1):
            assert a[i] > 0
            b[i] = a[i - 1] + a[i + 1]
        a, b = b, a


def in_place(steps, a, b):
    for _ in range(steps):
        for i in range(1, len(a) - 1):
            a[i] = a[i - 1] + a[i + 1] + b[i]


@pytest.mark.parametrize("function", [periodic, with_a_norm, far_reaching, may_raise, in_place])
def test_other_time_loops_are_left_to_other_strategies(function):
    assert "time stencil" not in strategies(function, 9, *pair(50))


@pytest.mark.parametrize(
    ("steps", "shape", "options"),
    [(1, (300, 300), {}), (9, (30_000, 4), {}), (9, (9, 9), {"pin": {"stencil.steps": 0}})],
    ids=["one step", "narrow", "pinned off"],
)
def test_tiles_are_left_out_where_they_cannot_pay(steps, shape, options):
    assert "time stencil" not in strategies(jacobi_2d, steps, *pair(*shape), **options)
