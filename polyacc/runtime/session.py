"""One run of a host program on a GPU."""

from __future__ import annotations

from collections.abc import Sequence

from polyacc.runtime.cuda import Gpu, Module
from polyacc.runtime.memory import Allocation
from polyacc.runtime.outcome import RecordedLaunch
from polyacc.runtime.streams import STREAM


class Session:
    """The `Device` of `polyacc.runtime.outcome`. The GPU's context is current throughout."""

    __slots__ = ("_gpu", "_temporaries", "functions", "launch_kernel")
    stream = STREAM

    def __init__(self, gpu: Gpu, module: Module) -> None:
        self._gpu = gpu
        self._temporaries: dict[int, Allocation] = {}
        self.launch_kernel = gpu.launch_kernel
        self.functions = module.functions

    def launch_together(
        self, function: int, blocks: int, block: Sequence[int], shared_bytes: int, parameters: Sequence[int]
    ) -> None:
        self._gpu.launch_together(function, blocks, block, shared_bytes, parameters)

    def replay(self, launches: Sequence[RecordedLaunch], times: int) -> bool:
        return self._gpu.replay(launches, times)

    def allocate(self, size: int) -> int:
        allocation = self._gpu.allocate(size)
        self._temporaries[allocation.address] = allocation
        return allocation.address

    def release(self, address: int) -> None:
        # Whatever reuses the block comes later on the same stream, so queued kernels keep it meanwhile.
        del self._temporaries[address]

    def read(self, address: int, size: int) -> bytes:
        return self._gpu.read(address, size)

    def write(self, address: int, data: bytes) -> None:
        self._gpu.write(address, data)

    def launch_error(self, status: int, kernel: str) -> Exception:
        return self._gpu.error(status, f"the launch of {kernel}")
