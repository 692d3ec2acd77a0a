import tracemalloc

import numpy as np
import pytest

from polyacc import ir
from polyacc.codegen import Instrumentation
from polyacc.ir import Op, Type, build
from tests.codegen.programs import (
    GLOBAL_THREAD,
    INDEX_I,
    THREAD,
    N,
    aligned,
    at,
    call,
    compiled,
    launched,
    less,
    loop,
    put,
    run,
    vector,
)

A, X = vector("a", Type.F32), ir.Var("x", Type.F32)
DATA = aligned(np.zeros(1 << 16, np.float32))


def counted(*body, **geometry):
    executable = compiled(launched([A, N], *body, **geometry), "sim", Instrumentation.COUNTERS)
    return call(executable, {"a": DATA, "n": len(DATA)}).counters


@pytest.mark.parametrize(
    ("stride", "shift", "sectors"), [(1, 0, 4), (1, 1, 5), (0, 0, 1), (2, 0, 8), (64, 0, 32)]
)
def test_sectors_of_one_warp(stride, shift, sectors):
    read = put(X, at(A, build.add(build.mul(THREAD, stride), shift)))
    assert counted(read, block=32).global_sectors == sectors


def test_sectors_are_summed_over_sites_warps_and_blocks():
    double = put(at(A, GLOBAL_THREAD), build.apply(Op.ADD, at(A, GLOBAL_THREAD), at(A, 0)))
    assert counted(double, grid=3, block=64).global_sectors == 3 * 2 * (4 + 4 + 1)


def test_a_warp_is_32_consecutive_threads_of_a_block_with_rows():
    element = at(A, build.add(build.mul(ir.Geometry("thread", 1), 1024), THREAD))
    assert counted(put(X, element), block=(4, 10, 1)).global_sectors == 10


def test_lanes_are_matched_by_how_often_they_ran_a_site():
    triangle = loop(INDEX_I, THREAD, put(X, at(A, build.mul(INDEX_I, 8))))
    assert counted(triangle, block=32).global_sectors == 31
    assert counted(ir.If(less(THREAD, 8), (put(X, at(A, THREAD)),)), block=32).global_sectors == 1


def test_a_pack_is_one_access():
    targets = tuple(ir.Var(f"x{place}", Type.F32) for place in range(4))
    assert counted(ir.LoadPack(targets, at(A, build.mul(THREAD, 4))), block=32).global_sectors == 16


def test_long_threads_are_counted_exactly_in_bounded_memory():
    executable = compiled(
        launched([A, N], loop(INDEX_I, N, put(X, at(A, THREAD))), block=32), "sim", Instrumentation.COUNTERS
    )
    peaks = []
    for trips in (10, 10, 100_000):
        tracemalloc.start()
        assert call(executable, {"a": DATA, "n": trips}).counters.global_sectors == 4 * trips
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1]


@pytest.mark.parametrize(
    ("type", "stride", "conflicts"),
    [
        (Type.F32, 1, 0),
        (Type.F32, 0, 0),
        (Type.F32, 2, 1),
        (Type.F32, 32, 31),
        (Type.F32, 33, 0),
        (Type.I8, 1, 0),
        (Type.F64, 1, 0),
        (Type.F64, 2, 2),
        (Type.I128, 1, 0),
        (Type.I128, 8, 28),
    ],
)
def test_bank_conflicts(type, stride, conflicts):
    tile = vector("tile", type, 33 * 32)
    counters = counted(put(at(tile, build.mul(THREAD, stride)), 0), block=32, shared=[tile])
    assert (counters.bank_conflicts, counters.global_sectors) == (conflicts, 0)


def test_checked_mode_counts_too_and_plain_code_does_not():
    program = launched([A, N], put(X, at(A, THREAD)), grid=(2, 3, 1), block=32)
    plain = run(program, "sim", a=DATA, n=32)
    assert (plain.counters, plain.launches, plain.max_threads) == (None, 1, 192)
    assert run(program, "checked", a=DATA, n=32).counters.global_sectors == 24
