"""What the benchmarks share with `polyacc bench`."""

import itertools
import os
import select
import signal
import subprocess

import numpy as np
import pytest

import polyacc
from benchmarks.ceilings import transfer_rates
from polyacc.measuring import machine
from polyacc.measuring.isolation import Unfinished, within
from polyacc.measuring.measurement import footprint, measure
from polyacc.measuring.timing import Timing, collect_times, fresh_copies
from polyacc.runtime import cuda, pinned


def axpy(a, x, y, unused):
    for i in range(len(y)):
        y[i] += a * x[i]


def axpy_arguments():
    return {"a": 2.0, "x": np.ones(1000), "y": np.ones(1000), "unused": np.ones(5)}


def test_a_child_reports_what_it_found_before_an_error():
    def work():
        yield os.getpid()
        raise KeyError("lost")

    ending = within(float("inf"), work)
    assert ending.latest not in (None, os.getpid())
    with pytest.raises(Unfinished, match="KeyError: 'lost'"):
        ending.require()


def test_a_child_that_dies_is_a_problem_and_no_more():
    ending = within(60, lambda: [os._exit(3)])
    assert (ending.problem, ending.timed_out) == ("its process ended with status 3", False)


def test_a_child_is_stopped_along_with_what_it_started():
    reader, writer = os.pipe()

    def work():
        subprocess.Popen(["sleep", "600"], pass_fds=[writer])
        signal.pause()
        yield

    assert within(0.3, work).timed_out
    os.close(writer)
    assert select.select([reader], [], [], 60)[0], "some process still holds the pipe open"
    os.close(reader)


def test_the_median_and_the_spread_ignore_an_outlier():
    assert Timing.of(9, 10, 10, 11, 500) == Timing(10, 0.1, 5)
    assert (str(Timing.of(0.009, 0.010, 0.010, 0.011, 0.5)), str(Timing.of(2))) == ("10 ms ±5%", "2 s once")


@pytest.mark.parametrize(("time", "seconds", "runs"), [(0.1, 0, 3), (5, 0, 1), (0.1, 600, 50)])
def test_how_many_runs_are_timed(time, seconds, runs):
    assert collect_times(lambda: time, seconds).runs == runs


def test_only_written_arrays_are_copied_for_each_run():
    arguments = axpy_arguments()
    touched = footprint(polyacc.jit(axpy).source, arguments)
    assert (touched.written, touched.bytes) == ({"y"}, 16000)
    first, second = itertools.islice(fresh_copies(arguments, touched.written, np.copy), 2)
    assert first["x"] is second["x"]
    assert first["y"] is not second["y"]


def test_measuring_checks_one_call_and_leaves_the_arguments(target):
    arguments, seen = axpy_arguments(), []
    *_, found = measure(polyacc.jit(axpy, target=target), arguments, target, 0, seen.append)
    assert [(used["y"] == 3).all() for used in seen] == [True]
    assert (arguments["y"] == 1).all()
    assert (found.time is None) == (found.global_sectors is not None) == (target == "sim")


def test_on_a_gpu_the_timed_calls_move_nothing(stand_in):
    *_, found = measure(polyacc.jit(axpy, target="cuda"), axpy_arguments(), "cuda", 0)
    assert (found.transfer_bytes, found.launches, found.time.runs) == (24000, 1, 3)
    work = [name for name in stand_in.requests if name.startswith(("cuMemcpy", "cuLaunch", "cuStream"))]
    # The one copy before each call puts `y` back.
    assert work[-9:] == ["cuMemcpyHtoD", "cuLaunchKernel", "cuStreamSynchronize"] * 3


def test_a_gpu_is_measured_by_its_own_copies(stand_in, monkeypatch):
    monkeypatch.setattr(machine, "COPY_BYTES", 1 << 12)
    monkeypatch.setattr(pinned, "CHUNK_BYTES", 1 << 10)
    description, bandwidth = machine.describe_with_bandwidth("cuda")
    assert description.startswith("Stand-in (sm_90") and bandwidth > 0
    rates = transfer_rates(cuda.open_device(), 1 << 12)
    assert list(rates) == ["upload, pageable", "upload, pinned", "download, pageable", "download, pinned"]
    copies = [name for name in dict.fromkeys(stand_in.requests) if name.startswith("cuMemcpy")]
    assert copies == [f"cuMemcpy{way}" for way in ("DtoD", "HtoD", "HtoDAsync", "DtoH", "DtoHAsync")]
