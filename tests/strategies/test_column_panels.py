"""Several passes down a matrix's columns, fused on panels that stay in shared memory."""

import math

import numpy as np

import polyacc
from benchmarks.kernels.solvers import gramschmidt
from polyacc.codegen.ptxas import assemble
from tests.middle_end import facts, floats, load_c


def standardise(x, out, low):
    m, n = x.shape
    for j in range(low, n):
        mean = 0.0
        for i in range(m):
            mean += x[i, j]
        mean /= m
        spread = 0.0
        for i in range(m):
            spread += (x[i, j] - mean) ** 2
        for i in range(m):
            out[i, j] = (x[i, j] - mean) / math.sqrt(spread + 1)


def softmax_down(x, weights):
    m, n = x.shape
    for j in range(n):
        top = -math.inf
        for i in range(m):
            top = max(top, x[i, j])
        total = 0.0
        for i in range(m):
            total += math.exp(x[i, j] - top) * weights[i]
        for i in range(m):
            x[i, j] = math.exp(x[i, j] - top) / total


def has_panels(function, *args, **options):
    return "panel of neighbouring columns" in str(facts(function, *args, **options)["kernels"])


def checked(function, **pin):
    return polyacc.jit(function, target="sim", pin=pin, _checked=True, _tiny_tiles=True)


def test_panels_of_any_width_agree_with_python():
    compiled = checked(standardise)
    for m, n, low in ((64, 29, 3), (33, 9, 0), (5, 70, 17), (1, 200, 1), (2, 1, 0), (7, 3, 3)):
        compiled.verify(floats(m, n), np.zeros((m, n)), low)
    assert has_panels(compiled, floats(64, 29), np.zeros((64, 29)), 3)
    assert not has_panels(compiled, floats(65, 29), np.zeros((65, 29)), 3)


def test_gram_schmidt_reads_and_writes_its_matrix_once_a_step():
    compiled = checked(gramschmidt.loops, steps="launches")
    for shape in ((40, 21), (3, 1)):
        compiled.verify(*gramschmidt.arguments(shape))
    m, n = 96, 64
    fused, apart = (
        polyacc.jit(gramschmidt.loops, target="sim", pin=pin).profile(*gramschmidt.arguments((m, n)))
        for pin in ({}, {"column_panels": 0})
    )
    assert fused.launches <= 2 * n + 3 < 4 * n <= apart.launches
    assert fused.global_sectors < 2 / 3 * apart.global_sectors


def test_three_passes_touch_each_sector_once():
    x = floats(128, 32)
    profile = polyacc.jit(standardise, target="sim").profile(x, np.zeros_like(x), 0)
    assert (profile.launches, profile.global_sectors, profile.bank_conflicts) == (1, 2 * x.nbytes // 32, 0)


def test_c_gets_panels(tmp_path):
    text = """void kernel(int m, int n, float *a, float *sums) {
        for (int j = 0; j < n; j++) sums[j] = 0;
        for (int i = 0; i < m; i++) for (int j = 0; j < n; j++) sums[j] += a[i * n + j];
        for (int i = 0; i < m; i++) for (int j = 0; j < n; j++) a[i * n + j] /= sums[j]; }"""
    compiled, args = load_c(tmp_path, text, "sim"), (70, 37, floats(70 * 37, dtype="f"), np.zeros(37, "f"))
    compiled.verify(*args)
    assert has_panels(compiled, *args)


def test_a_softmax_down_the_columns_is_one_kernel_that_does_not_spill():
    compiled, args = polyacc.jit(softmax_down, target="sim"), (floats(200, 9), floats(200))
    compiled.verify(*args)
    (resources,) = assemble(compiled.compile(*args).ptx, "sm_90").values()
    assert has_panels(compiled, *args) and not resources.spill_bytes
