"""Asynchronous copies land only at their wait."""

import numpy as np
import pytest

from polyacc import ir
from polyacc.codegen import abi
from polyacc.ir import Op, Type, build
from polyacc.ir.verify import InvalidIR, verify_program
from polyacc.runtime.outcome import KernelError
from tests.codegen.programs import INDEX_I, THREAD, aligned, assembled, at, launched, less, loop, put, run

SOURCE, OUT, TILE = (build.dense_array(name, Type.F32, [256]) for name in ("source", "out", "tile"))
COMMIT, BARRIER = ir.CommitCopies(), ir.Barrier()
LATER, NEIGHBOUR = build.add(THREAD, 32), build.apply(Op.XOR, THREAD, 1)


def copy(index=THREAD, count=1, condition=build.TRUE):
    return ir.CopyAsync(at(TILE, index), at(SOURCE, index), count, condition)


def show(index=THREAD):
    return put(at(OUT, index), at(TILE, index))


def program(*body, block=32, shared=(TILE,)):
    return launched([SOURCE, OUT], *body, block=block, shared=shared)


def shown(target, *body, offset=0, **launch):
    out = aligned(np.full(256, -1), Type.F32)
    run(program(*body, **launch), target, source=aligned(np.arange(256), Type.F32, offset), out=out)
    return out


def test_a_wait_lands_all_but_the_latest_groups():
    out = shown("sim", copy(), COMMIT, copy(LATER), COMMIT, ir.AwaitCopies(1), show(), show(LATER))
    assert out[:32].tolist() == list(range(32))
    assert np.isnan(out[32:64]).all()


def test_a_copy_that_is_not_made_gives_zeros_and_reads_nothing():
    far = ir.CopyAsync(at(TILE, THREAD), at(SOURCE, build.add(THREAD, 254)), 1, less(THREAD, 2))
    assert shown("checked", far, COMMIT, ir.AwaitCopies(0), show())[:32].tolist() == [254, 255, *[0] * 30]


def test_any_number_of_copies_may_be_in_flight():
    assert abi.PENDING_COPIES < 256
    body = loop(INDEX_I, 256, copy(INDEX_I)), COMMIT, ir.AwaitCopies(0), loop(INDEX_I, 256, show(INDEX_I))
    assert shown("checked", *body, block=1).tolist() == list(range(256))


@pytest.mark.parametrize(
    ("body", "finding"),
    [
        ((copy(), COMMIT, show()), "uninitialised read"),
        ((copy(), ir.AwaitCopies(0), show()), "uninitialised read"),
        ((put(at(TILE, THREAD), 1), copy(), COMMIT, BARRIER, show(NEIGHBOUR)), "uninitialised read"),
        ((copy(), COMMIT, BARRIER, ir.AwaitCopies(0), show(NEIGHBOUR)), "race|uninitialised read"),
        ((put(at(TILE, THREAD), 1), BARRIER, show(NEIGHBOUR), copy()), "race"),
        ((copy(build.add(build.mul(THREAD, 4), 1), 4),), "misaligned"),
        ((copy(build.add(THREAD, 250)),), "out-of-bounds"),
    ],
)
def test_checked_mode_sees_copies(body, finding):
    with pytest.raises(KernelError, match=finding):
        shown("checked", *body)


def test_a_copy_counts_once():
    body = copy(build.mul(THREAD, 2)), COMMIT, ir.AwaitCopies(0)
    arrays = {name: aligned(np.zeros(256), Type.F32) for name in ("source", "out")}
    counters = run(program(*body), "checked", **arrays).counters
    assert (counters.global_sectors, counters.bank_conflicts) == (8, 1)


def test_copies_assemble_with_dynamic_shared_memory():
    large = build.dense_array("large", Type.F32, [20000])
    body = copy(), copy(LATER, 2), copy(LATER, 4), COMMIT, ir.AwaitCopies(1), show()
    ptx = assembled(program(*body, shared=(large, TILE)), "sm_80")
    for spelling in (
        "cp.async.ca.shared.global",
        "cp.async.cg.shared.global",
        "wait_group",
        ".extern .shared",
    ):
        assert spelling in ptx
    with pytest.raises(InvalidIR, match="needs more than sm_75"):
        assembled(program(*body), "sm_75")


def test_a_copy_goes_from_global_to_shared_memory():
    with pytest.raises(InvalidIR, match="wrong kind of memory"):
        verify_program(program(ir.CopyAsync(at(OUT, THREAD), at(SOURCE, THREAD), 1, build.TRUE)))
