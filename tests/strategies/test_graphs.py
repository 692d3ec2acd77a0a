"""Host loops whose launches repeat, replayed as a CUDA graph."""

from dataclasses import replace

import numpy as np
import pytest

import polyacc
from polyacc import ir
from polyacc.runtime.cuda import CudaError
from tests.codegen.programs import INDEX_I, INDEX_J, N, at, kernel, launch, loop, put, run, vector
from tests.middle_end import facts, floats


def markov(P, x, y, steps):
    for _ in range(steps):
        for j in range(len(x)):
            y[j] = 0.0
            for i in range(len(x)):
                y[j] += x[i] * P[i, j]
        for j in range(len(x)):
            x[j] = y[j]


def chain(n, steps):
    P = floats(n, n)
    return P / P.sum(axis=1, keepdims=True), floats(n), np.zeros(n), steps


def is_replayed(function, *args, **options):
    return "CUDA graph" in str(facts(function, *args, **options)["kernels"])


def test_any_number_of_trips_gives_pythons_result_and_counts_each_launch():
    compiled = polyacc.jit(markov, target="sim", _checked=True, _tiny_tiles=True)
    assert is_replayed(compiled, *chain(9, 5))
    launches = []
    for steps in range(1, 7):
        compiled.verify(*chain(9, steps))
        launches.append(compiled.profile(*chain(9, steps)).launches)
    assert len(set(np.diff(launches))) == 1


def test_launches_that_change_with_the_trip_are_not_replayed():
    def forced(P, x, y, steps):
        for t in range(steps):
            for j in range(len(x)):
                y[j] = 0.0
                for i in range(len(x)):
                    y[j] += x[i] * P[i, j]
            for j in range(len(x)):
                x[j] = y[j] + t

    assert not is_replayed(forced, *chain(9, 5))
    assert not is_replayed(markov, *chain(9, 5), pin={"steps.graphs": 0})


def test_the_simulator_plays_the_record_and_the_outer_loop_has_the_tape():
    seen, place = vector("seen"), ir.Var("place", ir.INDEX)
    count = ir.Load(seen, (ir.Const(0, ir.INDEX),))
    append = kernel(
        [seen, INDEX_I],
        ir.Update(count, ir.Op.ADD, ir.Const(1, ir.INDEX)),
        put(place, count),
        put(at(seen, place), INDEX_I),
    )
    inner = replace(loop(INDEX_J, 3, launch()), replay=ir.Replay(1, 1))
    outer = replace(loop(INDEX_I, 8, inner), replay=ir.Replay(4, 2))
    trips = np.zeros(25, np.int64)
    run(ir.Program("p", (seen, N), (outer,), (append,)), "sim", seen=trips, n=25)
    # The claim that the launches repeat is false here. Trips 1 and 2 are recorded, and played twice.
    assert trips[1:].tolist() == np.repeat([0, 1, 2, 1, 2, 1, 2, 3], 3).tolist()


def test_the_driver_gets_the_same_launches_with_a_graph_or_without(stand_in):
    compiled, args = polyacc.jit(markov, target="cuda"), chain(40, 200)

    def launches(steps=200, **failures):
        stand_in.launches.clear()
        stand_in.requests.clear()
        stand_in.failures = {name: getattr(stand_in.CUresult, status) for name, status in failures.items()}
        compiled(*args[:3], steps)
        assert not stand_in.graphs and not stand_in.failures
        assert stand_in.launches == stand_in.launches[:4] * steps

    launches()
    assert stand_in.requests.count("cuGraphAddKernelNode") == 16
    assert stand_in.requests.count("cuGraphLaunch") == 48
    for request in ("cuGraphCreate", "cuGraphAddKernelNode", "cuGraphInstantiate"):
        launches(**{request: "CUDA_ERROR_OUT_OF_MEMORY"})
    launches(steps=50)
    assert "cuGraphCreate" not in stand_in.requests
    with pytest.raises(CudaError, match="cuGraphLaunch"):
        launches(cuGraphLaunch="CUDA_ERROR_LAUNCH_FAILED")
    assert not stand_in.graphs
