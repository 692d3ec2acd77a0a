"""How long some work would take on each target. These are estimates, good to a factor of a few."""

from __future__ import annotations

from dataclasses import dataclass

from polyacc.cost.work import Counts
from polyacc.devices import DEVICES, Device

#: Measured on an H100: a launch from native code, and a launch or copy that the host waits for.
LAUNCH_S = 3.7e-6
_ROUND_TRIP_S = 10.9e-6
#: The rest is assumed, and in units a second. These three are for each multiprocessor.
_GPU_OPERATIONS = 4e10
_GPU_SLOW_FLOAT64 = 4e9
_GPU_BYTES = 1.5e10
#: Pageable memory over PCIe.
_BUS_BYTES = 1.2e10
_CORE_OPERATIONS = 8e9
_CORE_BYTES = 1.2e10
#: More threads than this get no more from the memory.
_THREADS_TO_FILL_MEMORY = 6

#: No GPU that polyacc knows is faster at anything.
BEST_GPU = Device(0, max(each.multiprocessors for each in DEVICES.values()), 0, has_fast_float64=True)


@dataclass(frozen=True, slots=True)
class Demand:
    """What one call asks for."""

    counts: Counts
    #: The bytes that must come from memory or go there, which no cache saves.
    bytes: float
    #: The size of each copy that a GPU would need, either way.
    copies: tuple[int, ...]


def cpu_seconds(demand: Demand, threads: int) -> float:
    bandwidth = _CORE_BYTES * min(threads, _THREADS_TO_FILL_MEMORY)
    return max(demand.counts.operations / (_CORE_OPERATIONS * threads), demand.bytes / bandwidth)


def gpu_seconds(demand: Demand, device: Device, host: Counts | None = None) -> float:
    """`host` counts the launches of the compiled program. Without it, one launch fills the GPU."""
    launches, blocks = (host.launches, max(host.blocks, 1)) if host else (1, device.multiprocessors)
    counts = demand.counts
    alone = max(
        counts.operations / _GPU_OPERATIONS,
        0 if device.has_fast_float64 else counts.float64 / _GPU_SLOW_FLOAT64,
        demand.bytes / _GPU_BYTES,
    )
    copying = sum(_ROUND_TRIP_S + size / _BUS_BYTES for size in demand.copies)
    return copying + _ROUND_TRIP_S + max(launches * LAUNCH_S, alone / min(blocks, device.multiprocessors))
