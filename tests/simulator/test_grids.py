"""Cooperative grids: the barrier orders blocks, a fault ends them, and a missing or uneven one is caught."""

import numpy as np
import pytest

from polyacc import ir
from polyacc.ir import Op, Type, build
from polyacc.ir.verify import InvalidIR
from polyacc.runtime.outcome import KernelError
from tests.codegen.programs import (
    BLOCK,
    GLOBAL_THREAD,
    INDEX_I,
    THREAD,
    N,
    aligned,
    assembled,
    at,
    fault,
    launched,
    less,
    line,
    loop,
    put,
    run,
    vector,
)

A, B, TILE = vector("a"), vector("b"), vector("tile", length=40)
ARRIVALS = build.dense_array("arrivals", Type.U32, [])
WAIT = ir.GridBarrier(at(ARRIVALS), position=line(9))
COUNT = 3 * 40
ROTATE = put(at(B, GLOBAL_THREAD), at(A, build.apply(Op.TRUNC_MOD, build.add(GLOBAL_THREAD, 41), N)))
COPY_BACK = put(at(A, GLOBAL_THREAD), at(B, GLOBAL_THREAD))


def on_a_grid(*body):
    return launched([A, B, ARRIVALS, N], *body, grid=3, block=40, shared=[TILE])


def outcome_of(target, *body):
    a, b = aligned(np.arange(COUNT)), aligned(np.zeros(COUNT, np.int64))
    return run(on_a_grid(*body), target, a=a, b=b, arrivals=np.zeros(1, np.uint32), n=COUNT), a


@pytest.mark.parametrize("target", ["sim", "checked"])
def test_blocks_see_what_others_wrote_before_the_barrier(target):
    outcome, a = outcome_of(target, loop(INDEX_I, 5, ROTATE, WAIT, COPY_BACK, WAIT))
    assert (outcome.launches, a.tolist()) == (1, np.roll(np.arange(COUNT), -5 * 41).tolist())


@pytest.mark.parametrize(
    ("finding", "body"),
    [
        ("race", [loop(INDEX_I, 2, ROTATE, WAIT, COPY_BACK, ir.Barrier())]),
        ("divergent grid barrier", [ir.If(less(BLOCK, 2), (WAIT,))]),
        ("divergent grid barrier", [ir.If(less(BLOCK, 2), (WAIT,), (WAIT,))]),
        ("divergent barrier", [ir.If(less(THREAD, 2), (WAIT,))]),
        ("uninitialised", [put(at(TILE, THREAD), 1), WAIT, put(at(A, GLOBAL_THREAD), at(TILE, THREAD))]),
    ],
)
def test_a_broken_rule_is_caught(finding, body):
    with pytest.raises(KernelError, match=finding):
        outcome_of("checked", *body)


@pytest.mark.parametrize("wait", [WAIT, ir.Barrier(ends_on_fault=True)])
def test_no_thread_goes_on_after_a_fault(wait):
    fails = ir.Check(build.apply(Op.NE, GLOBAL_THREAD, 0), fault())
    outcome, a = outcome_of("checked", fails, wait, put(at(A, GLOBAL_THREAD), -1))
    assert (outcome.raised.fault.kind, a.min()) == ("ValueError", 0)


def test_the_ptx_fences_counts_and_spins_on_an_acquiring_load():
    ptx = assembled(on_a_grid(loop(INDEX_I, N, ROTATE, WAIT, COPY_BACK, WAIT)))
    places = [ptx.index(part) for part in ("bar.sync", "fence.acq_rel.gpu", "atom.", "ld.acquire.gpu")]
    assert places == sorted(places) and "trap" in ptx and ".nc." not in ptx


def test_the_cpu_has_no_grid_barrier():
    with pytest.raises(InvalidIR, match="grid barrier"):
        outcome_of("cpu", WAIT)
