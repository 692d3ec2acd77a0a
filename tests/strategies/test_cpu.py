"""The CPU's schedule: each mechanism is reached, and gives what CPython gives."""

import re

import numpy as np
import pytest

import polyacc
from polyacc import codegen, pipeline
from polyacc.codegen import llvm
from polyacc.ir import For, If, Select, walk
from polyacc.runtime import pool
from tests.middle_end import facts, fates, floats, integers, may_stay_serial, strategies


def checked(function, *calls, **options):
    """With tiny tiles, so that small arrays meet every edge. Gives the function and its kernels' notes."""
    compiled = polyacc.jit(function, **{"target": "cpu", "_tiny_tiles": True, **options})
    for args in calls:
        compiled.verify(*args)
    kernels = facts(compiled, *calls[0])["kernels"]
    return compiled, "\n".join(note for kernel in kernels for note in kernel["notes"])


def vector_loops(compiled, *args):
    call = compiled.prepare(args, {})
    program = pipeline.compile_variant(call.function, call.values, {}, call.options).program
    code = (stmt for kernel in program.kernels for stmt in walk.statements(kernel.body))
    return [stmt for stmt in code if isinstance(stmt, For) and stmt.independent]


def arrays_read(loop):
    return {item.name for item in walk.read_by(loop.body)}


def test_columns_are_filtered_as_the_lanes_of_a_vector():
    def smooth(A, B):
        for j in range(A.shape[1]):
            last = 0.0
            for i in range(A.shape[0]):
                last = 0.5 * last + A[i, j]
                B[i, j] = last
            B[0, j] = last

    calls = [(floats(m, n), floats(m, n)) for m, n in [(9, 11), (3, 2)]]
    _, notes = checked(smooth, *calls, exact=True)
    assert "loops over j (3 at a time), i; j is innermost" in notes


def test_rows_of_different_lengths_share_the_columns_that_all_have():
    def banded(A, x, y):
        for i in range(A.shape[0]):
            total = 0.0
            for j in range(max(i - 2, 0), min(2 * i + 1, A.shape[1])):
                total += A[i, j] * x[j]
            y[i] = total

    calls = [(floats(m, n), floats(n), floats(m)) for m, n in [(13, 14), (12, 5)]]
    compiled, notes = checked(banded, *calls)
    assert "loops over i (2 at a time), j; j is innermost" in notes
    assert facts(compiled, *calls[0])["reassociated"]


def test_a_scalar_that_one_iteration_sets_is_not_copied_for_each_lane():
    def passes(A, out):
        for b in range(A.shape[0]):
            found = 0.0
            for t in range(9):
                for j in range(A.shape[2]):
                    for i in range(1, A.shape[1]):
                        A[b, i, j] += 0.5 * A[b, i - 1, j]
                    if j == 1:
                        found = A[b, 2, j]
                for j in range(A.shape[2]):
                    A[b, 0, j] = 0.1 * found + t
            out[b] = found

    checked(passes, (floats(3, 4, 7), floats(3)))


def test_products_with_a_matrix_and_its_transpose_take_one_pass():
    def both(A, x, y, z):
        for i in range(A.shape[0]):
            for j in range(A.shape[1]):
                y[i] += A[i, j] * x[j]
        for j in range(A.shape[1]):
            for i in range(A.shape[0]):
                z[j + 1] += A[i, j] * y[i]

    args = (floats(41, 7), floats(7), floats(41), floats(9))
    compiled, notes = checked(both, args)
    assert strategies(compiled, *args) == ["map"]
    assert "bins of its own for `z`" in notes


@pytest.mark.parametrize("is_flipped", [False, True])
def test_a_vectorised_maximum_treats_nan_as_the_source_does(is_flipped):
    def ignoring(A, y):
        for i in range(A.shape[0]):
            for j in range(A.shape[1]):
                y[i] = max(y[i], A[i, j])

    def forgetting(A, y):
        for i in range(A.shape[0]):
            for j in range(A.shape[1]):
                y[i] = max(A[i, j], y[i])

    A, y = floats(6, 70), floats(6)
    A[0, 30] = A[1, -1] = y[2] = y[3] = np.nan
    A[3] = -np.inf
    _, notes = checked(forgetting if is_flipped else ignoring, (A, y))
    assert "j is innermost and free to be vectorised" in notes


def test_edge_tests_leave_the_vector_loop():
    def smooth(A, B):
        m, n = A.shape
        for i in range(m):
            for j in range(n):
                if i == 0 or j == n - 1:
                    B[i, j] = 0.0
                else:
                    B[i, j] = A[i - 1, (j + 2) % n] + A[i, max(j - 1, 0)]

    calls = [(floats(m, n), floats(m, n)) for m, n in [(6, 30), (4, 3), (1, 4)]]
    compiled, _ = checked(smooth, *calls)
    interior, edges = vector_loops(compiled, *calls[0])
    assert not any(isinstance(part, Select) for part in walk.expressions(interior.body))
    assert any(isinstance(stmt, If) for stmt in edges.body)


def test_a_subscript_that_the_data_shifts_is_checked_outside_the_vector_loop():
    def knapsack(weights, best):
        for i in range(len(weights)):
            for room in range(best.shape[1]):
                best[i + 1, room] = best[i, room]
                if weights[i] <= room:
                    best[i + 1, room] = max(best[i, room], best[i, room - weights[i]] + i)

    def delay_and_sum(signals, delays, out):
        for channel in range(len(delays)):
            for t in range(len(out)):
                out[t] += signals[channel, t + delays[channel]]

    packing = (np.array([3, 0, 19, 20, 2**63 - 1, 2**41, 7]), integers(9, 160).reshape(8, 20))
    summing = (floats(4, 30), np.array([0, 10, -4, -30]), floats(20))
    for function, args in [(knapsack, packing), (delay_and_sum, summing)]:
        compiled, _ = checked(function, args)
        loops = (loop for loop in vector_loops(compiled, *args) if not loop.keep_rolled)
        assert not any(walk.can_fault(*walk.expressions(loop.body)) for loop in loops)
    for delay in (11, -31, 2**63 - 5, -(2**63)):
        with pytest.raises(IndexError):
            compiled(floats(4, 30), np.array([0, 1, delay, 2]), floats(20))


def test_a_short_loop_is_unrolled_and_a_lane_reads_its_own_point_once():
    def nearest(points, centres, least):
        for i in range(len(points)):
            best = np.inf
            for c in range(len(centres)):
                squared = 0.0
                for k in range(points.shape[1]):
                    squared += (points[i, k] - centres[c, k]) ** 2
                best = min(best, squared)
            least[i] = best

    calls = [(floats(90, rank), floats(12, rank), floats(90)) for rank in (3, 2)]
    compiled, notes = checked(nearest, *calls, _tiny_tiles=False)
    assert "; i is innermost" in notes
    (hot,) = (loop for loop in vector_loops(compiled, *calls[0]) if "centres" in arrays_read(loop))
    assert "points" not in arrays_read(hot)


def test_a_transposed_copy_goes_in_strips():
    def transpose(A, B):
        for i in range(A.shape[0]):
            for j in range(A.shape[1]):
                B[j, i] = A[i, j]

    _, notes = checked(transpose, (floats(70, 9), floats(9, 70)), _tiny_tiles=False)
    assert "loops over j (8 at a time), i" in notes and "i goes in strips" in notes


def test_an_exact_product_keeps_its_order_in_strips_that_fit_the_cache():
    def product(A, B, C):
        for i in range(C.shape[0]):
            for j in range(C.shape[1]):
                total = 0.0
                for k in range(A.shape[1]):
                    total = 0.9 * total + A[i, k] * B[k, j]
                C[i, j] = total

    args = (floats(5, 40), floats(40, 300), floats(5, 300))
    compiled, notes = checked(product, args, exact=True, _tiny_tiles=False)
    assert "j goes in strips of as many as fit the cache" in notes
    assert not facts(compiled, *args)["reassociated"]


def histogram(keys, weights, bins):
    for i in range(len(keys)):
        bins[keys[i]] += weights[i]


def test_a_scatter_add_has_private_bins_and_repeats():
    args = (integers(5, 3000) - 2, floats(3000), floats(5))
    compiled, notes = checked(histogram, args)
    found = facts(compiled, *args)
    assert "combined in a fixed order" in notes
    assert found["repeatable"] and found["reassociated"] and not found["atomic"]
    with pytest.raises(IndexError):
        compiled(args[0] + 3, *args[1:])


@may_stay_serial
def test_a_few_updates_of_many_bins_stay_in_order():
    compiled, _ = checked(histogram, args := (integers(5, 30), floats(30), floats(100_000)))
    (loop,) = facts(compiled, *args)["loops"]
    assert loop["fate"] == "serial" and "a copy of it for each task" in loop["hint"]


def test_two_buffers_are_tiled_in_diamonds_with_a_total():
    def jacobi(steps, A, B):
        change = 0.0
        for _t in range(steps):
            for i in range(1, A.shape[0] - 1):
                for j in range(1, A.shape[1] - 1):
                    B[i, j] = 0.25 * (A[i - 1, j] + A[i + 1, j] + A[i, j - 1] + A[i, j + 1])
            for i in range(1, A.shape[0] - 1):
                for j in range(1, A.shape[1] - 1):
                    change += abs(A[i, j] - B[i, j])
                    A[i, j] = B[i, j]
        return change

    calls = [(steps, floats(m, n), floats(m, n)) for steps, m, n in [(7, 14, 13), (1, 3, 20), (20, 4, 3)]]
    compiled, notes = checked(jacobi, *calls)
    assert "over 2*_t - i, 2*_t + i, 2*_t + j" in notes
    assert fates(compiled, *calls[0])[0] == "wavefront"


def test_rows_of_a_gauss_seidel_sweep_run_side_by_side():
    def sweep(steps, A):
        for _ in range(steps):
            for i in range(1, A.shape[0] - 1):
                for j in range(1, A.shape[1] - 1):
                    A[i, j] = (A[i - 1, j + 1] + A[i, j - 1] + A[i, j + 1] + A[i + 1, j - 1]) / 4

    _, notes = checked(sweep, (5, floats(12, 15)), (2, floats(9, 3)), exact=True)
    assert "i (2 at a time), 2*i + j" in notes


def test_an_interval_recurrence_walks_along_rows():
    def chain(cost, best):
        n = len(cost)
        for i in range(n - 2, -1, -1):
            for j in range(i + 1, n):
                best[i, j] = 1000
                for k in range(i, j):
                    best[i, j] = min(best[i, j], best[i, k] + best[k + 1, j])
                best[i, j] += cost[i] * cost[j]

    _, notes = checked(chain, (integers(9, 14), np.zeros((14, 14), np.int64)))
    assert "loops over i, k, j; j is innermost" in notes


def test_little_work_is_one_task():
    def scale(A):
        for i in range(A.shape[0]):
            for j in range(A.shape[1]):
                A[i, j] *= 2

    compiled = polyacc.jit(scale, target="cpu")
    tasks = [facts(compiled, floats(*shape))["kernels"][0]["grid"][0] for shape in [(90, 90), (2, 400_000)]]
    assert tasks[0] == 1 and tasks[1] > 2


def test_results_do_not_depend_on_the_number_of_threads(monkeypatch):
    def statistics(A, keys, bins, columns):
        total = 0.0
        for i in range(A.shape[0]):
            for j in range(A.shape[1]):
                columns[j] += A[i, j]
        for i in range(len(keys)):
            bins[keys[i]] += A[i, 0]
        for i in range(1, A.shape[0]):
            for j in range(1, A.shape[1]):
                A[i, j] += 0.3 * (A[i - 1, j] + A[i, j - 1])
                total += A[i, j]
        return total

    compiled, results = polyacc.jit(statistics, target="cpu", _tiny_tiles=True), set()
    for workers in (0, 1, 6):
        monkeypatch.setattr(pool, "_address", pool.start(workers))
        A, bins, columns = floats(300, 40), np.zeros(3), np.zeros(40)
        total = compiled(A, integers(3, 300), bins, columns)
        results.add((total, A.tobytes(), bins.tobytes(), columns.tobytes()))
    assert len(results) == 1


def test_a_row_that_the_data_picks_is_checked_outside_the_loop_along_it():
    def add_rows(table, picks, out):
        for i in range(len(picks)):
            for j in range(table.shape[1]):
                out[i, j] += table[picks[i], j]

    args = (floats(5, 40), np.array([4, -5, 0]), floats(3, 40))
    compiled, _ = checked(add_rows, args, _tiny_tiles=False)
    call = compiled.prepare(args, {})
    program = pipeline.compile_variant(call.function, call.values, {}, call.options).program
    with llvm.parsed(codegen.generate(program, call.options).device_llvm, llvm.this_cpu()) as unit:
        unit.optimise(2, unroll=False, vectorise=True)
        assert re.search(r"fadd [a-z ]*<", str(unit.module))
