"""Recorded launches, replayed as a CUDA graph: a chain with a node for each."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from polyacc.runtime.outcome import RecordedLaunch

#: Calls the driver by name, raises where that fails, and gives the first output.
DriverCall = Callable[..., Any]


def instantiate(driver: Any, call: DriverCall, launches: Sequence[RecordedLaunch]) -> Any:
    """An executable graph, which has its own copy of the launches and their parameters."""
    graph = call("cuGraphCreate", 0)
    try:
        previous: list[Any] = []
        for launch in launches:
            node = driver.CUDA_KERNEL_NODE_PARAMS()
            node.func, node.sharedMemBytes = launch.function, launch.shared_bytes
            node.gridDimX, node.gridDimY, node.gridDimZ = launch.grid
            node.blockDimX, node.blockDimY, node.blockDimZ = launch.block
            pointers = (ctypes.c_void_p * len(launch.parameters))(*launch.parameters)
            node.kernelParams = ctypes.addressof(pointers)
            previous = [call("cuGraphAddKernelNode", graph, previous, len(previous), node)]
        return call("cuGraphInstantiate", graph, 0)
    finally:
        call("cuGraphDestroy", graph)


def replay(call: DriverCall, executable: Any, times: int, stream: int) -> None:
    """Queues the graph's runs, and gives it up. The driver frees it once they are over."""
    try:
        for _ in range(times):
            call("cuGraphLaunch", executable, stream)
    finally:
        call("cuGraphExecDestroy", executable)
