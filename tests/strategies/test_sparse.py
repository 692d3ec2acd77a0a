"""Rows whose bounds come from memory, histograms, and periodic subscripts."""

import math

import numpy as np
import pytest

import polyacc
from tests.middle_end import check_calls, facts, fates, floats, integers, load_c


def csr(rows, longest, columns=50):
    starts = np.concatenate([[0], np.cumsum(integers(longest + 1, rows))]).astype(np.int32)
    return starts, integers(columns, starts[-1], np.int32), floats(starts[-1]), floats(columns), floats(rows)


def product(starts, columns, values, x, y):
    for i in range(len(y)):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        y[i] = total


def notes(function, *args):
    return " ".join(note for kernel in facts(function, *args)["kernels"] for note in kernel["notes"])


def test_a_team_suits_the_mean_row_and_loads_along_it():
    compiled = polyacc.jit(product, target="sim", _checked=True)
    for rows, longest, lanes in [(300, 2, 1), (300, 14, 4), (90, 120, 32), (3, 900, 128)]:
        compiled.verify(*csr(rows, longest))
        assert facts(compiled, *csr(rows, longest))["kernels"][0]["block"][0] == lanes
    args = csr(90, 120, columns=4)
    assert fates(compiled, *args) == ["parallel", "parallel reduction"]
    assert facts(compiled, *args)["reassociated"]
    alone = polyacc.jit(product, target="sim", pin={"rows.sparse": 0})
    shared, separate = (each.profile(*args).to_dict()["global_sectors"] for each in (compiled, alone))
    assert 3 * shared < separate


def test_rows_that_wrap_or_overrun(check):
    starts, *rest = csr(20, 9)
    starts[0] = -7
    compiled = check(product, starts, *rest)
    starts[-1] += 3
    with pytest.raises(IndexError, match=r"test_sparse.py:\d+"):
        compiled(starts, *rest)


def test_a_row_with_several_totals_and_work_around_it(check, target):
    def kernel(starts, columns, values, x, y):
        entries = 0
        for i in range(len(y)):
            scale = math.sqrt(y[i])
            entries += 1
            largest = 0.0
            if scale > 0.3:
                for k in range(starts[i], starts[i + 1]):
                    term = math.exp(values[k] * scale)
                    largest = max(largest, term)
                    x[columns[k]] += term
                    entries += 2
            y[i] = largest * scale
        return entries

    compiled = check_calls(check, kernel, csr(70, 30), csr(5, 0), _tiny_tiles=True)
    assert target == "cpu" or "sharing k" in notes(compiled, *csr(70, 30))


def test_rows_as_slices():
    def kernel(starts, columns, values, x, y):
        for i in range(len(y)):
            start, stop = starts[i], starts[i + 1]
            y[i] = values[start:stop] @ x[columns[start:stop]]

    compiled = polyacc.jit(kernel, target="sim", _checked=True)
    compiled.verify(*csr(40, 20))
    assert fates(compiled, *csr(40, 20))[-1] == "parallel reduction"


def test_a_row_that_carries_a_value_keeps_one_thread():
    def kernel(starts, columns, values, x, y):
        for i in range(len(y)):
            for k in range(starts[i], starts[i + 1]):
                y[i] = y[i] / 2 + values[k]

    assert fates(kernel, *csr(40, 9)) == ["parallel", "serial"]
    assert fates(product, *csr(40, 9), exact=True) == ["parallel", "serial"]


def test_sparse_rows_in_c(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYACC_CHECKED", "1")
    source = """void kernel(int n, const int *starts, const int *c, const double *v, double *x, double *y) {
      for (int i = 0; i < n; i++) {
        y[i] = 0;
        for (int k = starts[i]; k < starts[i + 1]; k++) y[i] += v[k] * x[c[k]];
      }
    }"""
    kernel, args, expected = load_c(tmp_path, source, "sim"), csr(60, 20), csr(60, 20)
    kernel(60, *args)
    product(*expected)
    np.testing.assert_allclose(args[-1], expected[-1])
    assert fates(kernel, 60, *args) == ["parallel", "parallel reduction"]


def histograms(labels, points, counts, sums, peaks):
    for i in range(len(labels)):
        counts[labels[i]] += 1
        peaks[labels[i]] = max(peaks[labels[i]], points[i, 0])
        for d in range(points.shape[1]):
            sums[labels[i], d] += points[i, d]


def samples(count, bins):
    labels = integers(2 * bins, count, np.int32) - bins
    return labels, floats(count, 3), np.ones(bins, int), floats(3, bins).T, np.zeros(bins)


def test_bins_are_private_to_a_block_where_they_fit(check, target):
    compiled = check_calls(check, histograms, samples(3000, 20), samples(3000, 2500))
    if target != "cpu":
        assert all(
            f"own `{name}`" in notes(compiled, *samples(3000, 20)) for name in ("counts", "sums", "peaks")
        )
        assert "own `" not in notes(compiled, *samples(3000, 2500))
    args = samples(3000, 20)
    args[0][1234] = 20
    with pytest.raises(IndexError, match="20"):
        compiled(*args)


def test_a_histogram_moves_little_more_than_its_samples():
    def kernel(pixels, counts):
        for i in range(len(pixels)):
            counts[pixels[i]] += 1

    compiled, args = polyacc.jit(kernel, target="sim"), (integers(256, 1 << 18, np.uint8), np.zeros(256, int))
    compiled.verify(*args)
    assert compiled.profile(*args).to_dict()["global_sectors"] < 1.6 * args[0].nbytes / 32
    assert "atom.shared.add.u32" in compiled.compile(*args).ptx


def torus(u, v, shift, offsets):
    n, m = u.shape
    for i in range(n):
        for j in range(m):
            v[(i + shift) % n, j] = u[(i - 1) % n, j] + u[i, (j + 1) % m] * offsets[0]


def test_periodic_subscripts_need_no_division(check):
    calls = [
        (floats(n, m), floats(n, m), shift, floats(1)) for n, m, shift in [(9, 40, 3), (1, 1, -1), (4, 5, 11)]
    ]
    compiled = check_calls(check, torus, *calls)
    assert fates(compiled, *calls[0])[0] == "parallel"
    assert not {"div.s64", "rem.s64", "div.u64", "rem.u64"} & set(compiled.compile(*calls[0]).ptx.split())


def test_a_periodic_offset_from_the_data(check):
    def kernel(u, v, offsets):
        for i in range(len(u)):
            v[i] = u[(i + offsets[i]) % len(u)]

    check(kernel, floats(50), floats(50), integers(400, 50) - 200)
