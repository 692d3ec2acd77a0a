"""Large copies, through the ring of pinned buffers."""

import ctypes
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import polyacc
from polyacc.runtime import cuda, pinned
from tests.runtime.stand_in import Status

CHUNK = 4096
THREADS = 3
SLOTS = 2 * THREADS
LONG = 4 * SLOTS * CHUNK + 5


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch, stand_in):
    monkeypatch.setattr(pinned, "CHUNK_BYTES", CHUNK)
    monkeypatch.setenv("POLYACC_NUM_THREADS", str(THREADS))


def noise(size, seed=0):
    return np.random.default_rng(seed).integers(0, 255, size, np.uint8)


def round_trip(sent):
    """What came back, having checked that nothing was written beside it."""
    gpu = cuda.open_device()
    buffer, fenced = gpu.allocate(sent.size), np.zeros(sent.size + 2, np.uint8)
    gpu.upload(buffer, sent)
    assert ctypes.string_at(buffer.address, sent.size) == sent.tobytes()
    gpu.download(fenced[1:-1], buffer)
    assert fenced[0] == fenced[-1] == 0
    return fenced[1:-1]


@pytest.fixture
def slow_threads(monkeypatch):
    """The threads' copies end late and out of order. The stand-in's own are not delayed."""
    memmove, delays = ctypes.memmove, np.random.default_rng(0)

    def late_memmove(*args):
        if threading.current_thread().name.startswith("polyacc-copy"):
            time.sleep(delays.uniform(0, 0.002))
        memmove(*args)

    monkeypatch.setattr(ctypes, "memmove", late_memmove)


@pytest.mark.parametrize("eager", [False, True], ids=["late GPU", "early GPU"])
@pytest.mark.parametrize("size", [2 * CHUNK, 2 * CHUNK + 1, SLOTS * CHUNK, (SLOTS + 1) * CHUNK - 1, LONG])
def test_every_byte_arrives_once_whoever_is_slower(stand_in, slow_threads, size, eager):
    stand_in.eager = eager
    assert (round_trip(noise(size)) == noise(size)).all()
    assert stand_in.bytes_in == stand_in.bytes_out == size
    assert not {"cuMemcpyHtoD", "cuMemcpyDtoH"} & set(stand_in.requests)
    assert not stand_in.pending


@pytest.mark.parametrize("threads", [1, 2, 64])
def test_chunks_go_in_order_round_the_ring_and_overlap(stand_in, monkeypatch, threads):
    monkeypatch.setenv("POLYACC_NUM_THREADS", str(threads))
    assert (round_trip(noise(LONG)) == noise(LONG)).all()
    (device,), (ring,), slots = stand_in.blocks, stand_in.pinned, 2 * min(threads, pinned.MAX_THREADS)
    up = [
        (device + offset, ring + offset % (slots * CHUNK), min(CHUNK, LONG - offset))
        for offset in range(0, LONG, CHUNK)
    ]
    assert stand_in.queued == up + [(slot, address, size) for address, slot, size in up]
    assert stand_in.most_pending > 1
    assert "cuStreamSynchronize" not in stand_in.requests


def test_the_threads_copy_at_the_same_time(monkeypatch):
    memmove, all_inside = ctypes.memmove, threading.Barrier(THREADS, timeout=30)

    def meeting_memmove(*args):
        if threading.current_thread().name.startswith("polyacc-copy"):
            all_inside.wait()
        memmove(*args)

    monkeypatch.setattr(ctypes, "memmove", meeting_memmove)
    assert (round_trip(noise(2 * SLOTS * CHUNK)) == noise(2 * SLOTS * CHUNK)).all()


def test_a_short_copy_pins_nothing(stand_in):
    assert (round_trip(noise(2 * CHUNK - 1)) == noise(2 * CHUNK - 1)).all()
    assert not stand_in.pinned


def test_callers_in_many_threads_share_one_ring(stand_in):
    with ThreadPoolExecutor(4) as pool:
        assert all(
            pool.map(lambda seed: (round_trip(noise(LONG, seed)) == noise(LONG, seed)).all(), range(8))
        )
    assert stand_in.requests.count("cuMemHostAlloc") == 1


@pytest.mark.parametrize(
    ("name", "successes", "status"),
    [
        ("cuMemHostAlloc", 0, Status.CUDA_ERROR_OUT_OF_MEMORY),
        ("cuMemHostAlloc", 0, Status.CUDA_ERROR_NOT_SUPPORTED),
        ("cuEventCreate", 2, Status.CUDA_ERROR_UNKNOWN),
    ],
)
def test_without_pinned_memory_the_driver_copies(stand_in, name, successes, status):
    stand_in.failures[name], stand_in.successes_first = status, successes
    assert (round_trip(noise(LONG)) == noise(LONG)).all()
    assert stand_in.requests.count("cuMemHostAlloc") == 1
    assert not (stand_in.pinned or stand_in.events or stand_in.queued)


@pytest.mark.parametrize("allowed", [0, 1])
def test_without_more_threads_the_caller_copies(monkeypatch, slow_threads, allowed):
    start, started = threading.Thread.start, []

    def scarce_start(thread):
        if len(started) == allowed:
            raise RuntimeError("can't start new thread")
        started.append(start(thread))

    monkeypatch.setattr(threading.Thread, "start", scarce_start)
    assert (round_trip(noise(LONG)) == noise(LONG)).all()


@pytest.mark.parametrize("successes", [0, SLOTS + 1, 5 * SLOTS])
@pytest.mark.parametrize(
    "name", ["cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync", "cuEventRecord", "cuEventSynchronize"]
)
def test_a_failure_leaves_nothing_running_and_the_ring_usable(stand_in, slow_threads, name, successes):
    stand_in.failures[name], stand_in.successes_first = Status.CUDA_ERROR_UNKNOWN, successes
    with pytest.raises(cuda.CudaError, match=f"{name} failed with CUDA_ERROR_UNKNOWN"):
        for _ in range(2):
            round_trip(noise(LONG))
    assert not stand_in.pending
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("polyacc-copy")]
    assert (round_trip(noise(LONG, seed=1)) == noise(LONG, seed=1)).all()


def scale(factor, x, out):
    for i in range(len(out)):
        out[i] = factor * x[i]


def test_a_call_uploads_before_its_launch_and_downloads_after_it(stand_in):
    x, out = np.arange(float(CHUNK)), np.zeros(CHUNK)
    assert polyacc.jit(scale, target="cuda").profile(2.0, x, out).transfer_bytes == x.nbytes + out.nbytes
    work = [name for name in stand_in.requests if name.startswith(("cuMemcpy", "cuLaunch"))]
    assert work == ["cuMemcpyHtoDAsync"] * 8 + ["cuLaunchKernel"] + ["cuMemcpyDtoHAsync"] * 8
    assert np.isnan(out).all(), "the stand-in's kernels leave its poisoned memory as it is"


def test_a_forked_child_does_not_touch_the_ring(stand_in, monkeypatch):
    array = polyacc.to_device(noise(LONG))
    stand_in.requests.clear()
    child = os.getpid() + 1
    monkeypatch.setattr(os, "getpid", lambda: child)
    with pytest.raises(cuda.CudaError, match="forked"):
        array.numpy()
    assert stand_in.requests == []
