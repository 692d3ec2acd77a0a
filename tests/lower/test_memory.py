"""What travels to the device, and where local arrays live."""

import numpy as np
import pytest

import polyacc
from polyacc.ir import Allocate, source_name, walk
from tests.frontend_python.helpers import define
from tests.middle_end import check_calls, floats, load_c


@pytest.mark.parametrize(
    ("loop", "arrays_moved"),
    [
        ("for i in range(len(out)): out[i] = a[i]", 2),
        ("for i in range(len(out)): out[i] = 1.0", 1),
        ("for i in range(len(out)): out[i] = a[i]; out[i] *= out[i]", 2),
        ("for i in range(len(out)): out[i] += a[i]", 3),
        ("for i in range(1, len(out)): out[i] = a[i]", 3),
        ("for i in range(0, len(out), 2): out[i] = a[i]", 3),
        ("for i in range(len(out)):\n        if a[i] > 0.5: out[i] = 1.0", 3),
        ("for i in range(len(out)): a[i] = out[i]; out[i] = 1.0", 3),
    ],
)
def test_only_needed_arrays_are_copied(loop, arrays_moved):
    kernel = polyacc.jit(define(f"def kernel(a, unused, out):\n    {loop}\n"), target="sim", _checked=True)
    args = floats(100), floats(100), floats(100) + 1
    kernel.verify(*args)
    assert kernel.profile(*args).transfer_bytes == arrays_moved * 800


def test_an_upload_is_skipped_only_in_calls_that_overwrite_everything(check):
    def kernel(flag, out, n):
        if flag[0] < 0:
            return
        for i in range(n):
            out[i] = 1.0

    def unconditional(out, n):
        for i in range(n):
            out[i] = 1.0

    check_calls(check, kernel, *((np.array([flag]), floats(50), 50) for flag in (1, -1)))
    check_calls(check, unconditional, *((floats(50), n) for n in (50, 49, 0)))


def test_a_time_loop_copies_once():
    @polyacc.jit(target="sim")
    def kernel(a, b, steps):
        for _ in range(steps):
            for i in range(len(a)):
                b[i] += a[len(a) - 1 - i]
            for i in range(len(a)):
                a[i] = b[len(a) - 1 - i] * b[i]

    moved = {kernel.profile(np.zeros(100), np.zeros(100), steps).transfer_bytes for steps in (1, 9)}
    assert moved == {4 * 800}


MIRRORED = """
void kernel(int n, int m, double a[n][m], double out[n][n]) {
    for (int i = 0; i < n; i++)
        for (int k = 0; k < n; k++) {
            double t[LENGTH];
            for (int j = 0; j < m; j++) t[j] = a[i][j] - a[k][j];
            double sum = 0;
            for (int j = 0; j < m; j++) sum += t[j] * t[m - 1 - j];
            out[i][k] = sum;
        }
}"""


@pytest.mark.parametrize("length", ["16", "3000", "m"])
def test_each_iteration_has_its_own_local_array(target, tmp_path, length):
    kernel, a, out = (
        load_c(tmp_path, MIRRORED.replace("LENGTH", length), target),
        floats(9, 11),
        np.zeros((9, 9)),
    )
    kernel(9, 11, a, out)
    differences = a[:, None] - a
    assert np.allclose(out, (differences * differences[..., ::-1]).sum(axis=2))


@pytest.mark.parametrize("length", ["3000", "m"])
def test_a_local_array_is_not_copied_for_every_iteration(tmp_path, length):
    kernel = load_c(tmp_path, MIRRORED.replace("LENGTH", length), "sim")
    host = kernel.compile(9, 11, floats(9, 11), np.zeros((9, 9))).variant.program.host
    extents = (extent for s in walk.statements(host) if isinstance(s, Allocate) for extent in s.array.shape)
    assert "n" not in {source_name(variable.name) for variable in walk.variables(*extents)}
