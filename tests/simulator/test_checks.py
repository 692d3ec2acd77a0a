"""Each rule of checked mode: a kernel that keeps it is clean, and a planted fault is caught."""

import numpy as np
import pytest

from polyacc import ir
from polyacc.codegen import Instrumentation
from polyacc.ir import Op, Type, build
from polyacc.runtime.outcome import KernelError
from tests.codegen.programs import (
    ALL_LANES,
    BLOCK,
    GLOBAL_THREAD,
    INDEX_I,
    THREAD,
    N,
    aligned,
    at,
    call,
    compiled,
    fault,
    kernel,
    launch,
    launched,
    less,
    line,
    loop,
    put,
    run,
    vector,
)

A, B, TILE = vector("a"), vector("b"), vector("tile", length=64)
X = ir.Var("x", Type.I64)
BARRIER = ir.Barrier(position=line(9))


def checked(*body, grid=1, block=64):
    a, b = aligned(np.arange(128)), aligned(np.zeros(128, np.int64))
    program = launched([A, B, N], *body, grid=grid, block=block, shared=[TILE])
    return run(program, "checked", a=a, b=b, n=128), b


def caught(*body, **geometry):
    with pytest.raises(KernelError) as raised:
        checked(*body, **geometry)
    return str(raised.value)


def only(condition, *body):
    return ir.If(condition, body)


def neighbour(distance):
    return build.apply(Op.XOR, THREAD, distance)


def warp_barrier(mask):
    return ir.Barrier(build.as_expr(mask, Type.U32), position=line(9))


def shuffle(distance, lanes=ALL_LANES):
    return ir.Shuffle(X, THREAD, build.const(distance), build.as_expr(lanes, Type.U32), position=line(9))


def add_one(target):
    return ir.Update(target, Op.ADD, build.const(1), atomic=True, position=line(3))


FILL = put(at(TILE, THREAD), at(A, GLOBAL_THREAD), 1)


def use(distance):
    return put(at(B, GLOBAL_THREAD), at(TILE, neighbour(distance)), 2)


def test_an_exchange_through_shared_memory_is_clean():
    _, b = checked(FILL, BARRIER, use(33), grid=2)
    assert b.tolist() == [i ^ 33 for i in range(128)]


def test_dropping_the_barrier_before_a_read():
    assert caught(put(at(TILE, THREAD), 0), BARRIER, FILL, use(33)) == (
        "kernel k: race: thread (32, 0, 0) of block (0, 0, 0) writes element 32 of shared array `tile` at "
        "kernel.py:1, and thread (1, 0, 0) of block (0, 0, 0) reads it at kernel.py:2 with nothing between"
    )


def test_dropping_the_barrier_before_the_next_write():
    checked(loop(INDEX_I, 3, FILL, BARRIER, use(33), BARRIER))
    assert "race" in caught(loop(INDEX_I, 3, FILL, BARRIER, use(33)))


def test_a_write_races_with_any_of_many_readers():
    first_is_set = only(less(THREAD, 1), put(at(TILE, 0), 1))
    for writer in (0, 5, 63):
        overwrite = only(build.apply(Op.EQ, THREAD, writer), put(at(TILE, 0), 2))
        assert "race" in caught(first_is_set, BARRIER, put(X, at(TILE, 0)), shuffle(0), overwrite)


def test_a_warp_barrier_orders_only_its_own_lanes():
    half = build.cast(build.apply(Op.SHL, 0xFFFF, build.apply(Op.AND, THREAD, 16)), Type.U32)
    checked(FILL, warp_barrier(ALL_LANES), use(17))
    checked(FILL, warp_barrier(half), use(15))
    assert "race" in caught(FILL, warp_barrier(half), use(17))
    assert "race" in caught(put(at(TILE, THREAD), 0), BARRIER, FILL, warp_barrier(ALL_LANES), use(32))


def test_warp_barriers_order_transitively():
    def among(low):
        return only(build.all_of([less(low - 1, THREAD), less(THREAD, low + 2)]), warp_barrier(3 << low))

    write, read = only(less(THREAD, 1), FILL), only(build.apply(Op.EQ, THREAD, 2), use(2))
    checked(write, among(0), among(1), read)
    assert "race" in caught(write, among(1), among(0), read)


def test_a_shuffle_does_not_order_memory():
    assert "race" in caught(FILL, shuffle(1), use(1))


def test_a_barrier_does_not_order_blocks():
    message = caught(BARRIER, put(at(B, THREAD), BLOCK, 4), BARRIER, grid=2)
    assert (
        "thread (0, 0, 0) of block (1, 0, 0) writes element 0 of global array `b` at kernel.py:4" in message
    )
    assert "thread (0, 0, 0) of block (0, 0, 0) writes it" in message


def test_launches_are_ordered():
    kernels = (
        kernel([B], put(at(B, THREAD), 1), name="w"),
        kernel([B], add_one(at(B, neighbour(1))), name="u"),
    )
    program = ir.Program(
        "p", (B, N), (loop(INDEX_I, 2, launch("w", block=8), launch("u", block=8)),), kernels
    )
    b = np.zeros(8, np.int64)
    assert run(program, "checked", b=b, n=8).launches == 4
    assert b.tolist() == [2] * 8


def test_atomics_race_with_plain_accesses_only():
    assert checked(add_one(at(B, 0)), grid=3)[1][0] == 192
    assert "race" in caught(add_one(at(B, 0)), put(X, at(B, 0)))
    assert "race" in caught(only(less(THREAD, 1), put(at(B, 0), 0)), add_one(at(B, 0)))


@pytest.mark.parametrize("shift", [-1, 65, 2**40])
def test_global_access_out_of_bounds(shift):
    message = caught(put(at(B, build.add(THREAD, shift)), 1, 5))
    assert message.startswith("kernel k: out-of-bounds access: thread")
    assert f"element {128 if shift == 65 else shift} of global array `b` at kernel.py:5" in message


def test_a_pack_that_ends_out_of_bounds():
    program = launched([A, N], ir.LoadPack((X, ir.Var("y", Type.I64)), at(A, 2)))
    run(program, "checked", a=aligned(np.arange(4)), n=4)
    with pytest.raises(KernelError, match="out-of-bounds"):
        run(program, "checked", a=aligned(np.arange(3)), n=3)


def test_a_reversed_array_is_in_bounds():
    backwards = ir.Array("a", Type.I64, (N,), (build.const(-1),))
    a = np.zeros(4, np.int64)
    run(launched([backwards, N], put(at(backwards, THREAD), THREAD), block=4), "checked", a=a[::-1], n=4)
    assert a.tolist() == [3, 2, 1, 0]


def test_shared_private_and_constant_arrays_are_checked_along_each_axis():
    square, table = (
        build.dense_array("own", Type.I64, [4, 4]),
        build.dense_array("t", Type.I64, [2], bytes(16)),
    )
    assert "shared array `tile`" in caught(put(at(TILE, build.add(THREAD, 1)), 0))
    assert "element 4 of private array `own`" in caught(ir.Allocate(square), put(at(square, 0, 4), 0))
    assert "element 2 of table array `t`" in caught(put(X, at(table, THREAD)))


def test_misaligned_packs():
    def pack(array, first):
        return ir.StorePack(at(array, build.add(build.mul(THREAD, 2), first)), (THREAD, THREAD))

    checked(pack(B, 2), pack(TILE, 2), block=8)
    assert "misaligned" in caught(pack(B, 1), block=8)
    assert "not a multiple of 16" in caught(pack(TILE, 1), block=8)


def test_shared_memory_starts_uninitialised_in_every_block():
    message = caught(only(less(BLOCK, 1), FILL), BARRIER, use(0), grid=2)
    assert "uninitialised read: thread (0, 0, 0) of block (1, 0, 0) reads element 0 of shared" in message


def test_a_private_array_starts_uninitialised_in_every_thread_and_iteration():
    own = vector("own", length=2)
    write, read = put(at(own, 1), 1), put(X, at(own, 1))
    checked(loop(INDEX_I, 2, ir.Allocate(own), write, BARRIER, read))
    assert "thread (1, 0, 0)" in caught(ir.Allocate(own), only(less(THREAD, 1), write), read)
    assert "uninitialised" in caught(loop(INDEX_I, 2, ir.Allocate(own), only(less(INDEX_I, 1), write), read))


def test_the_caller_says_which_arrays_are_uninitialised():
    executable = compiled(launched([B, N], add_one(at(B, 3))), "sim", Instrumentation.CHECKED)
    values = {"b": np.zeros(4, np.int64), "n": 4}
    call(executable, values)
    with pytest.raises(KernelError, match=r"uninitialised read: .* atomically updates element 3"):
        call(executable, values, uninitialised=["b"])


def test_the_hosts_arrays_and_accesses_are_checked_too():
    def attempt(*body):
        kernels = (kernel([B], put(at(B, 1), at(B, 0))),)
        host = (loop(INDEX_I, 2, ir.Allocate(B), *body),)
        return run(ir.Program("p", (N,), host, kernels, (X,)), "checked", n=3)

    assert attempt(put(at(B, 0), 7), launch(), put(X, at(B, 1))).results == {"x": 7}
    with pytest.raises(KernelError, match=r"kernel k: uninitialised"):
        attempt(only(less(INDEX_I, 1), put(at(B, 0), 7)), launch())
    with pytest.raises(KernelError, match="uninitialised read: the host reads element 2"):
        attempt(put(X, at(B, 2)))
    with pytest.raises(KernelError, match="out-of-bounds access: the host writes element 3"):
        attempt(put(at(B, 3), 0))


def test_a_barrier_that_some_threads_skip():
    assert caught(only(less(THREAD, 40), BARRIER)) == (
        "kernel k: divergent barrier: thread (0, 0, 0) of block (0, 0, 0) waits at kernel.py:9, "
        "but thread (40, 0, 0) of block (0, 0, 0) has ended"
    )


def test_threads_at_different_barriers():
    split = ir.If(less(THREAD, 32), (BARRIER,), (ir.Barrier(position=line(11)),))
    assert "waits at another barrier, at kernel.py:11" in caught(split)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ([only(less(THREAD, 16), shuffle(1))], "has ended"),
        ([only(less(THREAD, 16), shuffle(1)), BARRIER], "waits at another barrier"),
        ([only(less(THREAD, 16), shuffle(16, 0xFFFF))], "not among the lanes"),
        ([only(less(THREAD, 17), warp_barrier(0xFFFF))], "not among the lanes"),
        (
            [warp_barrier(build.select(less(THREAD, 1), build.const(3, Type.U32), ALL_LANES))],
            "different masks",
        ),
    ],
)
def test_divergent_lanes(body, words):
    assert words in caught(*body, block=32)


def test_lanes_that_do_not_exist_are_not_waited_for_and_cannot_be_read():
    checked(shuffle(4), block=8)
    assert "not among the lanes" in caught(shuffle(8), block=8)


def test_no_false_alarm_after_a_fault():
    problem = fault()
    outcome, _ = checked(ir.Check(less(THREAD, 63), problem), FILL, BARRIER, use(63), shuffle(1), grid=2)
    assert outcome.raised.fault == problem


def test_a_problem_is_found_late_in_a_long_trace():
    late = only(build.apply(Op.EQ, INDEX_I, 999), put(at(B, 0), 0))
    assert "race" in caught(loop(INDEX_I, 1000, put(at(B, THREAD), INDEX_I), late))
