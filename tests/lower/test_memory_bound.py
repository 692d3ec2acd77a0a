"""Nests that are bound by memory: each array should move once, along its contiguous axis."""

import math

import numpy as np
import pytest

import polyacc
from polyacc.codegen.ptxas import assemble


def normal_equations(A, x, y, t):
    for j in range(A.shape[1]):
        y[j] = 0
    for i in range(A.shape[0]):
        t[i] = 0
        for j in range(A.shape[1]):
            t[i] += A[i, j] * x[j]
        for j in range(A.shape[1]):
            y[j] += A[i, j] * t[i]


def both_products(A, x, y, t):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            t[i] += A[i, j] * x[j]
    for j in range(A.shape[1]):
        for i in range(A.shape[0]):
            y[j] += A[i, j] * i


def update_and_sum(A, x, y, t):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            A[i, j] += t[i] * x[j]
    for j in range(A.shape[1]):
        for i in range(A.shape[0]):
            y[j] = max(y[j], A[i, j])


def softmax(A, x, y, t):
    for i in range(A.shape[0]):
        top = -math.inf
        for j in range(A.shape[1]):
            top = max(top, A[i, j])
        total = 0.0
        for j in range(A.shape[1]):
            A[i, j] = math.exp(A[i, j] - top)
            total += A[i, j]
        for j in range(A.shape[1]):
            A[i, j] *= x[j] / total


def lower_triangle(A, x, y, t):
    for i in range(A.shape[0]):
        for j in range(min(i + 1, A.shape[1])):
            t[i] += A[i, j] * x[j]
        for j in range(min(i, A.shape[1])):
            y[j] += A[i, j] * x[0]


def transpose(A, B):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            B[j, i] = A[i, j]


def transpose_stack(A, B):
    for b in range(A.shape[0]):
        for i in range(A.shape[1]):
            for j in range(min(i + 1, A.shape[2])):
                B[b, j, i] += A[b, i, j] * B.shape[0]


def mirror(A):
    for i in range(len(A)):
        for j in range(i):
            A[i, j], A[j, i] = A[j, i], A[i, j]


def through_scratch(A, W, scratch):
    for r in range(A.shape[0]):
        for q in range(A.shape[1]):
            for p in range(A.shape[2]):
                scratch[p] = 0.0
                for s in range(A.shape[2]):
                    scratch[p] += A[r, q, s] * W[s, p]
            for p in range(A.shape[2]):
                A[r, q, p] = scratch[p]


def scratch_of_varying_length(A, scratch):
    for i in range(A.shape[0]):
        for j in range(A.shape[1] - i):
            scratch[j] = A[i, j] + 1
        for j in range(A.shape[1] - i):
            A[i, j] = scratch[A.shape[1] - i - 1 - j]


def shift(x):
    for i in range(len(x) - 2):
        x[i] = x[i + 1] - x[i + 2]


def operands(rows, columns, dtype=np.float64):
    rng = np.random.default_rng(0)
    return [rng.random(shape).astype(dtype) for shape in ((rows, columns), columns, columns, rows)]


def passes(function, *args):
    """Sectors moved, in units of the first array."""
    return polyacc.jit(function, target="sim").profile(*args).global_sectors * 32 / args[0].nbytes


def notes(function, *args):
    kernels = function.explain(*args).to_dict()["kernels"]
    return " ".join(note for kernel in kernels for note in kernel["notes"])


@pytest.mark.parametrize(
    ("function", "least"), [(normal_equations, 1), (both_products, 1), (update_and_sum, 2), (softmax, 2)]
)
def test_the_matrix_moves_once_without_spills(function, least):
    args = operands(200, 512)
    assert passes(function, *args) < 1.3 * least
    kernels = assemble(polyacc.jit(function).compile(*args, arch="sm_80").ptx, "sm_80")
    assert not any(kernel.spill_bytes for kernel in kernels.values())


@pytest.mark.parametrize("source", [normal_equations, both_products, update_and_sum, softmax, lower_triangle])
def test_sweeps_of_every_shape(source):
    function = polyacc.jit(source, target="sim", _checked=True, _tiny_tiles=True)
    for shape in [(37, 45), (0, 5), (5, 1), (9, 128), (3, 300), (11, 129)]:
        function.verify(*operands(*shape))


def test_a_few_long_rows_are_split_across_blocks():
    function, args = polyacc.jit(both_products, target="sim"), operands(2, 30000)
    function.verify(*args)
    assert "several blocks share a row" in notes(function, *args)
    assert function.profile(*args).max_threads >= 2048


def test_column_sums_repeat_bit_for_bit():
    explanation = polyacc.jit(both_products, target="sim").explain(*operands(90, 70)).to_dict()
    assert explanation["repeatable"] and not explanation["atomic"]


def test_a_transpose_goes_through_shared_memory_without_conflicts():
    A, B = np.ones((96, 160), np.float32), np.ones((160, 96), np.float32)
    profile = polyacc.jit(transpose, target="sim").profile(A, B)
    assert (profile.global_sectors * 32, profile.bank_conflicts) == (2 * A.nbytes, 0)


def test_transposes_at_ragged_edges(check):
    rng = np.random.default_rng(0)
    check(transpose, rng.random((33, 70)), np.zeros((70, 33)))
    check(transpose_stack, rng.random((3, 41, 35)), rng.random((3, 35, 41)))
    check(mirror, rng.random((67, 67)))


def test_a_scratch_array_is_privatised_and_keeps_its_last_contents(check):
    rng = np.random.default_rng(0)
    args = rng.random((3, 11, 13)), rng.random((13, 13)), np.full(15, 7.0)
    check(through_scratch, *args)
    check(through_scratch, np.zeros((0, 11, 13)), *args[1:])
    assert polyacc.jit(through_scratch, target="sim").profile(*args).launches <= 3


def test_a_scratch_array_that_the_last_iteration_does_not_fill(check):
    check(scratch_of_varying_length, np.random.default_rng(0).random((9, 40)), np.zeros(40))


def test_reads_of_old_values_come_from_a_copy():
    function = polyacc.jit(shift, target="sim", strict=True, _checked=True)
    for length in (500, 3, 2, 0):
        function.verify(np.arange(length) ** 2)


@pytest.mark.parametrize("target", ["sim", "cpu"])
def test_temporaries_are_never_stored(tmp_path, target):
    path = tmp_path / "temporaries.c"
    path.write_text("""
        void kernel(int n, const float x[n], float y[n]) {
          float twice[n], unused[n];
          for (int i = 0; i < n; i++) { twice[i] = 2 * x[i]; unused[i] = 1; }
          for (int i = 0; i < n; i++) y[i] = twice[i] * twice[i];
        }""")
    x, y = np.arange(1024, dtype=np.float32), np.zeros(1024, np.float32)
    profile = polyacc.load(path, target=target).kernel.profile(1024, x, y)
    assert (y == 4 * x * x).all()
    assert target == "cpu" or profile.global_sectors * 32 == 2 * x.nbytes


def test_a_total_under_a_false_condition_leaves_its_variable_alone(check):
    def kernel(wanted, A, out):
        for i in range(A.shape[0]):
            if wanted[i]:
                for j in range(A.shape[1]):
                    total = -0.0
                    for k in range(A.shape[2]):
                        total += A[i, j, k]
                    out[i, j] = total

    A = np.zeros((4, 3, 40))
    check(kernel, np.array([False, True, False, True]), A, np.ones((4, 3)))
