"""Measures what the machine can do at best, which gives each kernel a floor."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.kernels import KERNELS
from benchmarks.peers import Absent, Peer, find_peer
from benchmarks.results import Machine
from polyacc.measuring.isolation import within
from polyacc.measuring.machine import COPY_BYTES, describe_with_bandwidth, rate_of
from polyacc.options import Target
from polyacc.runtime import cuda

_CAP_S = 30
#: The extent of a product that is large enough to reach the peak, and the types that it is tried in.
_PRODUCTS = {"cuda": (4096, ("float64", "float32", "float16")), "cpu": (1024, ("float64", "float32"))}


def measure_machine(target: Target) -> Machine:
    library = None
    if target in _PRODUCTS:
        with contextlib.suppress(Absent):
            library = find_peer("library" if target == "cuda" else "numpy", KERNELS["matmul_f32"], target)
    ending = within(_CAP_S, lambda: _measure(target, library))
    # A PyTorch that cannot use the GPU costs only the peak rates.
    return ending.latest or ending.require()


def _measure(target: Target, library: Peer | None) -> Iterator[Machine]:
    yield (machine := Machine(*describe_with_bandwidth(target)))
    if target == "cuda":
        yield (machine := replace(machine, transfer_bytes_per_s=transfer_rates(cuda.open_device())))
    if library:
        n, types = _PRODUCTS[target]
        yield replace(machine, peak_flops={dtype: _product_rate(library, n, dtype) for dtype in types})


def _product_rate(library: Peer, n: int, dtype: str) -> float:
    matrices = [library.load(array.astype(dtype)) for array in KERNELS["matmul_f32"].arguments((n,))]
    return rate_of(2 * n**3, lambda: library.wait(library.run(*matrices)))


def transfer_rates(gpu: cuda.Gpu, size: int = COPY_BYTES) -> dict[str, float]:
    """polyacc's copies through pinned buffers, beside the driver's own of pageable memory."""
    host, buffer = np.ones(size, np.uint8), gpu.allocate(size)

    def upload(staged: bool) -> None:
        gpu.upload(buffer, host, staged)
        gpu.synchronize()

    return {
        f"{direction}, {'pinned' if staged else 'pageable'}": rate_of(size, partial(copy, staged))
        for direction, copy in (("upload", upload), ("download", partial(gpu.download, host, buffer)))
        for staged in (False, True)
    }


def floor_of(machine: Machine, dtype: str, flops: int, least_bytes: int) -> float | None:
    """A type that has no peak of its own, such as an integer, is given that of float32."""
    if machine.copy_bytes_per_s is None:
        return None
    peak = machine.peak_flops.get(dtype) or machine.peak_flops.get("float32")
    return max(least_bytes / machine.copy_bytes_per_s, flops / peak if peak else 0)
