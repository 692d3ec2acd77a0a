"""The process's pool of threads, which run the blocks of kernels on `cpu` and `sim`. See `pool.ll`."""

from __future__ import annotations

import ctypes
import os

from polyacc.codegen import llvm
from polyacc.runtime import native, quotas

_MAX_THREADS = 1024
_Pool, _Worker = native.structure(native.POOL), native.structure(native.WORKER)

_address: int | None = None


def thread_count(within_quota: bool = True) -> int:
    """How many threads share a launch, the caller's included."""
    text = os.environ.get("POLYACC_NUM_THREADS", "").strip()
    if not text:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(cores, (within_quota and quotas.allowed_cores()) or cores, _MAX_THREADS)
    if not (text.isascii() and text.isdigit() and len(text) < 10 and 1 <= int(text) <= _MAX_THREADS):
        raise ValueError(f"POLYACC_NUM_THREADS must be a whole number from 1 to {_MAX_THREADS}, not {text!r}")
    return int(text)


def address() -> int:
    """That of the pool, whose threads start on first use. It is 0 where there is only the caller's."""
    global _address
    if _address is None:
        with llvm.lock:
            if _address is None:
                _address = start(thread_count() - 1)
    return _address


def start(wanted: int) -> int:
    """Makes a pool with this many workers, or as many as the system allows."""
    pool, workers = _Pool(), (_Worker * wanted)()
    # Workers never end, so their records must outlive the interpreter's clean-up.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((pool, workers)))
    pool.workers = ctypes.addressof(workers)
    start_worker = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(native.core()["start_worker"])
    for worker in workers:
        worker.pool = ctypes.addressof(pool)
        if not start_worker(ctypes.addressof(worker)):
            break
        pool.worker_count += 1
    return ctypes.addressof(pool) if pool.worker_count else 0


def _forget() -> None:
    global _address
    _address = None


# A child has none of its parent's threads.
os.register_at_fork(after_in_child=_forget)
