"""What the hardware is, and how fast it moves bytes."""

from __future__ import annotations

import itertools
import platform
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from polyacc.measuring.isolation import within
from polyacc.measuring.timing import time_runs
from polyacc.options import Target
from polyacc.runtime import cuda
from polyacc.runtime.pool import thread_count
from polyacc.settings import Settings, with_environment

#: Several times any last-level cache, once read and written.
COPY_BYTES = 1 << 28
_COPY_S = 0.2
_START_S = 60


def choose_target(settings: Settings) -> Target:
    """Leaves CUDA unstarted in this process. Raises CudaUnavailable if `cuda` is asked for in vain."""
    asked = with_environment(settings).target
    if asked in ("cpu", "sim"):
        return asked
    found = within(_START_S, lambda: [cuda.open_device().name])
    if found.problem and asked == "cuda":
        raise cuda.CudaUnavailable(found.problem.removeprefix("CudaUnavailable: "))
    return "cpu" if found.problem else "cuda"


def describe_cpu() -> str:
    facts = Path("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.*)", facts.read_text(), re.M) if facts.exists() else None
    return f"{model[1] if model else platform.machine()}, {thread_count()} threads"


def _describe(target: Target) -> str:
    if target == "cuda":
        gpu = cuda.open_device()
        return f"{gpu.name} ({gpu.arch}, CUDA {gpu.driver_version}); host {describe_cpu()}"
    return "a simulated GPU" if target == "sim" else describe_cpu()


def describe_with_bandwidth(target: Target) -> tuple[str, float | None]:
    """The simulator has no bandwidth. For `cuda`, this starts the driver."""
    return _describe(target), None if target == "sim" else _copy_bandwidth(target)


def rate_of(amount: float, run: Callable[[], object]) -> float:
    """The `amount` per second, after a warm-up."""
    run()
    runs: Iterator[None] = itertools.repeat(None)
    return amount / time_runs(lambda _: run(), runs, _COPY_S).median_s


def _copy_bandwidth(target: Target) -> float:
    """Bytes per second in the target's memory, those read and those written together."""
    if target == "cuda":
        gpu = cuda.open_device()
        to, origin = gpu.allocate(COPY_BYTES), gpu.allocate(COPY_BYTES)
        # Enough copies in a row to hide the wait for the last.
        repeats = 8

        def copy() -> None:
            for _ in range(repeats):
                gpu.copy(to, origin)
            gpu.synchronize()

        return rate_of(2 * COPY_BYTES * repeats, copy)
    parts = [np.array_split(np.ones(COPY_BYTES, np.uint8), thread_count()) for _ in range(2)]
    with ThreadPoolExecutor(thread_count()) as threads:
        return rate_of(2 * COPY_BYTES, lambda: list(threads.map(np.copyto, *parts)))
