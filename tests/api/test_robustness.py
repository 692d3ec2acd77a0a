"""Threads, forks, interrupts and long use."""

import ctypes
import gc
import itertools
import os
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import polyacc
from polyacc.codegen import llvm
from polyacc.dispatch import calls, routing, shortcuts, variants
from polyacc.runtime import native, views
from tests.api.kernels import add_rows, scale

needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def test_first_calls_from_many_threads_compile_once(target, compiles):
    function, together = polyacc.jit(scale, target=target), threading.Barrier(8)

    def call(number):
        together.wait()
        for size in range(500 + number, 600, 10):
            out = np.zeros(size)
            function(float(number), np.ones(size), out)
            assert (out == number).all()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(8)))
    assert len(compiles) == 1


@needs_posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_a_forked_child_can_call_and_compile(target):
    function, out = polyacc.jit(scale, target=target), np.zeros(200_000)
    function(1.0, np.ones(out.size), out)
    child = os.fork()
    if child == 0:
        status = 1
        try:
            signal.alarm(60)
            function(2.0, out, out)
            function(3.0, out.copy(), out)
            status = int((out != 6).any())
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def diffuse(steps, a, b):
    for _ in range(steps):
        for i in range(1, len(a) - 1):
            b[i] = (a[i - 1] + a[i + 1]) / 2
        for i in range(1, len(a) - 1):
            a[i] = b[i] + 1


@needs_posix
def test_ctrl_c_ends_a_run_that_would_take_days(target):
    function, a, b = polyacc.jit(diffuse, target=target, strict=True), np.zeros(300), np.zeros(300)
    function.explain(2 * 10**9, a, b)
    function(2, a, b)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    interrupter = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    # CPython drops an exception that is raised in a collector's callback, and Hypothesis installs one.
    gc.disable()
    try:
        with pytest.raises(KeyboardInterrupt):
            interrupter.start()
            function(2 * 10**9, a, b)
    finally:
        gc.enable()
        interrupter.join()
        signal.signal(signal.SIGINT, previous)
    assert function.verify(2, a, b)


def test_memory_stays_flat_while_sizes_and_numbers_change(monkeypatch):
    monkeypatch.setattr(calls, "MAX_GEOMETRIES", 8)
    monkeypatch.setattr(shortcuts, "MAX_KEYS", 8)
    function, x, out = polyacc.jit(scale, target="cpu"), np.ones(2000), np.zeros(2000)

    def blocks_after(sizes):
        for size, call in itertools.product(sizes, range(10)):
            function(float(size + call), x[:size], out[:size])
        # These two are bounded, but would take thousands of sizes to fill.
        views.reach.cache_clear()
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        gc.collect()
        return sys.getallocatedblocks()

    settled = blocks_after(range(100, 164))
    assert blocks_after(range(200, 504)) - settled < 150


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc's counters")
def test_optimising_leaves_no_pass_manager_behind():
    counters = ctypes.CDLL(None).mallinfo2
    counters.restype = native.structure((*"abcdefg", "in_use", "free", "top"))

    def heap_after(count):
        for _ in range(count):
            with llvm.parsed("define void @f() {\nret void\n}", llvm.this_cpu()) as unit:
                unit.optimise(2, unroll=True, vectorise=True)
        return counters().in_use

    settled = heap_after(2)
    assert heap_after(20) - settled < 100_000


def test_a_call_keeps_no_argument_alive(target):
    function, out = polyacc.jit(scale, target=target), np.zeros(64)
    function(2.0, np.ones(64), out)
    gc.collect()
    function(2.0, np.ones(64), out)
    reference = weakref.ref(out)
    del out
    assert reference() is None


def test_calls_that_keep_failing_the_guards_share_general_code(monkeypatch, compiles):
    monkeypatch.setattr(routing, "MAX_RECOMPILES", 1)
    function, a = polyacc.jit(add_rows, target="cpu"), np.arange(64.0).reshape(8, 8)
    function(a, a.copy())
    with pytest.warns(polyacc.PerformanceWarning, match="keep breaking the assumptions"):
        for view in (a.T, a[::-1, ::-1], a[:, ::2]):
            assert function.verify(view, view.copy("K"))
        with pytest.raises(IndexError):
            function(a[:4], a.copy())
    assert [options.general for options in compiles] == [False, True]
    assert function.profile(a, a.copy()).fallback is None

    monkeypatch.setattr(routing, "_OPERATIONS_WORTH_A_COMPILE", 10)
    assert function.profile(a[1:].T, a[1:].T.copy()).fallback is None


def test_strict_code_goes_on_compiling(monkeypatch):
    monkeypatch.setattr(routing, "MAX_RECOMPILES", 0)
    assert polyacc.jit(scale, target="cpu", strict=True).profile(2.0, np.ones(8), np.ones(8)).fallback is None


def test_code_that_is_dropped_from_a_full_cache_is_made_again(monkeypatch, compiles):
    monkeypatch.setattr(variants, "MAX_VARIANTS", 1)
    monkeypatch.setattr(calls, "MAX_GEOMETRIES", 1)
    function, a = polyacc.jit(scale, target="cpu"), np.ones(64)
    function(2.0, a.copy(), a)
    function(2.0, a, a)
    function(2.0, a.copy(), a)
    assert (a == 8).all()
    assert len(compiles) == 3
