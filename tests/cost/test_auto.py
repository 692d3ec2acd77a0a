import math

import numpy as np
import pytest

import polyacc
from polyacc import pipeline
from polyacc.runtime import cuda


@pytest.fixture(autouse=True)
def _two_threads(monkeypatch):
    monkeypatch.setattr("polyacc.dispatch.targets.thread_count", lambda: 2)


@pytest.fixture
def compiled_for(monkeypatch):
    targets, compile_variant = [], pipeline.compile_variant

    def recording(function, values, same, options):
        targets.append(options.target)
        return compile_variant(function, values, same, options)

    monkeypatch.setattr(pipeline, "compile_variant", recording)
    return targets


def double(x, y):
    for i in range(len(x)):
        y[i] = 2 * x[i]


def iterate(x, steps):
    for i in range(len(x)):
        for _ in range(steps):
            x[i] = math.cos(x[i])


def relax(x, y, steps):
    for _ in range(steps):
        for i in range(len(x)):
            y[i] = math.cos(x[len(x) - 1 - i])
        for i in range(len(x)):
            x[i] = y[i]


def verdict(function, *args):
    return polyacc.jit(function).prepare(args, {}).verdict


def test_light_work_neither_starts_cuda_nor_compiles_for_it(monkeypatch, compiled_for):
    monkeypatch.setattr(cuda, "find_device", lambda: pytest.fail("CUDA was started"))
    function, y = polyacc.jit(double), np.zeros(100)
    assert function.profile(np.ones(100), y).target == "cpu"
    assert (y == 2).all() and compiled_for == ["cpu"]
    large = verdict(double, np.empty(10**7), np.empty(10**7))
    assert (large.target, large.transfer_bytes) == ("cpu", 16 * 10**7)


def test_each_call_of_one_function_goes_where_its_work_pays(stand_in, compiled_for):
    function, x = polyacc.jit(iterate), np.zeros(4096)
    assert function.profile(x, 1000).target == "cuda"
    assert len(stand_in.launches) == 1 and compiled_for == ["cuda"]
    function(x, 1)
    assert len(stand_in.launches) == 1 and (x == 1).all()
    for _ in range(3):
        function(x, 1000)
        function(x, 1)
    assert len(stand_in.launches) == 4

    explanation = function.explain(x, 1000)
    facts = explanation.to_dict()["auto"]
    assert (facts["target"], facts["launches"], facts["transfer_bytes"]) == ("cuda", 1, 2 * x.nbytes)
    assert "`auto` picks cuda, because the work pays" in str(explanation)
    assert "estimated time" in str(explanation)
    too_large = verdict(iterate, np.empty(stand_in.capacity), 1000)
    assert (too_large.target, too_large.reason) == ("cpu", "the arrays do not fit in the GPU's memory")


def test_device_arrays_stay_on_the_device(stand_in):
    x, y = polyacc.to_device(np.ones(8)), polyacc.to_device(np.ones(8))
    assert verdict(double, x, y).reason == "`x` is a device array"
    profile = polyacc.jit(double).profile(x, y)
    assert (profile.target, profile.transfer_bytes) == ("cuda", 0)


def test_many_small_launches_do_not_pay(stand_in):
    function = polyacc.jit(relax, pin={"steps": "launches"})
    found = function.prepare((np.zeros(500), np.zeros(500), 10_000), {}).verdict
    assert (found.target, found.launches) == ("cpu", 10_000)


def test_without_a_gpu_heavy_work_runs_on_the_cpu(monkeypatch):
    monkeypatch.setattr(cuda, "find_device", lambda: None)
    found = verdict(iterate, np.zeros(4096), 1000)
    assert (found.target, found.reason, found.gpu_s) == ("cpu", "there is no usable GPU", None)


def test_picking_the_cpu_causes_no_warning_that_the_gpu_would_not(stand_in):
    x, y = np.ones(100), np.zeros(100)
    assert polyacc.jit(double, strict=True, pin={"block": 128}).profile(x, y).target == "cpu"
    with pytest.raises(polyacc.PerformanceWarning, match="ignores the pin 'blok': its choices are block"):
        polyacc.jit(double, strict=True, pin={"blok": 128})(x, y)

    def running_total(x):
        for i in range(1, len(x)):
            x[i] += x[i - 1]

    x = np.ones(100_000)
    assert polyacc.jit(running_total, strict=True).profile(x).target == "cpu"
    assert x[-1] == len(x)
