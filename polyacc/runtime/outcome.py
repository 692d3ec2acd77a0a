"""What a run of generated code is given and what it gives back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from polyacc.ir import Fault


class KernelError(RuntimeError):
    """A kernel, or its launch, broke a rule of the GPU. That is a fault in polyacc, not in its input."""


class RecordedLaunch(NamedTuple):
    function: int
    grid: Sequence[int]
    block: Sequence[int]
    shared_bytes: int
    #: Each one's address.
    parameters: Sequence[int]


class Device(Protocol):
    """A GPU, for one run. Whatever a method raises ends the run and reaches its caller."""

    @property
    def launch_kernel(self) -> int:
        """The address of `cuLaunchKernel`."""

    @property
    def functions(self) -> Sequence[int]:
        """The CUfunction of each of `Code.kernels`."""

    @property
    def stream(self) -> int: ...

    def launch_together(
        self, function: int, blocks: int, block: Sequence[int], shared_bytes: int, parameters: Sequence[int]
    ) -> None:
        """A cooperative launch of as many of the blocks as fit. `parameters` has each one's address."""

    def replay(self, launches: Sequence[RecordedLaunch], times: int) -> bool:
        """Runs the launches in order, so many times. False, having run none, if there can be no graph."""

    def allocate(self, size: int) -> int: ...

    def release(self, address: int) -> None:
        """Kernels that use the memory may still be queued on the stream."""

    def read(self, address: int, size: int) -> bytes:
        """Waits for the stream."""

    def write(self, address: int, data: bytes) -> None:
        """In the stream's order."""

    def launch_error(self, status: int, kernel: str) -> Exception:
        """What to raise for a CUresult other than success."""


@dataclass(frozen=True, slots=True)
class Buffer:
    """For checked mode: the memory that holds an array parameter, from its lowest address on."""

    start: int
    size: int
    initialised: bool = True


@dataclass(frozen=True, slots=True)
class Raised:
    fault: Fault
    #: The index as the source gave it and the extent, if the fault is that of a subscript.
    subscript: tuple[int, int] | None


@dataclass(frozen=True, slots=True)
class Counters:
    #: 32-byte sectors touched, summed over each warp-wide access to global memory.
    global_sectors: int
    #: Passes through shared memory beyond those that accesses of their width need.
    bank_conflicts: int


class Outcome(NamedTuple):
    #: Python numbers, by variable name. They mean nothing after a fault.
    results: dict[str, int | float]
    raised: Raised | None
    launches: int
    #: The threads of the widest launch.
    max_threads: int
    #: From instrumented code only.
    counters: Counters | None
