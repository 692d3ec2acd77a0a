"""What code generation makes. Plain data: no closures and no addresses."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import Literal

from polyacc.ir import Array, Fault, Position, Type, Var
from polyacc.ir.layout import Layout
from polyacc.ir.program import MAX_STATIC_SHARED_BYTES
from polyacc.options import Target

Space = Literal["global", "shared", "private", "table"]


class Instrumentation(Enum):
    """What the simulator watches. Other targets ignore it."""

    NONE = "none"
    COUNTERS = "counters"
    #: The counters too.
    CHECKED = "checked"


class Action(IntEnum):
    READ = 0
    WRITE = 1
    ATOMIC = 2
    ALLOCATE = 3
    BLOCK_BARRIER = 4
    WARP_BARRIER = 5
    SHUFFLE = 6
    MATRIX = 7
    #: The two ends of an asynchronous copy, at its destination.
    BEGIN_COPY = 8
    LAND_COPY = 9
    GRID_BARRIER = 10


@dataclass(frozen=True, slots=True)
class Region:
    """An array as instrumented code sees it."""

    name: str
    type: Type
    space: Space
    #: In bytes. Only the call knows that of a global array.
    size: int = 0
    #: Where a shared array starts in its block's memory.
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Site:
    """A place in instrumented code that reports each of its executions."""

    action: Action
    position: Position
    region: Region | None = None
    #: The bytes accessed, and what their address must be a multiple of.
    size: int = 0
    alignment: int = 1


@dataclass(frozen=True, slots=True)
class KernelCode:
    #: The name of its entry in the PTX.
    name: str
    parameters: tuple[Var | Array, ...]
    #: One slot for each parameter, then one for the fault record's address if any kernel can fault.
    layout: Layout
    max_threads: int
    shared_bytes: int
    sites: tuple[Site, ...] = ()
    is_cooperative: bool = False

    @property
    def dynamic_shared_bytes(self) -> int:
        """What a launch asks for, and the driver must first be told to allow."""
        return self.shared_bytes if self.shared_bytes > MAX_STATIC_SHARED_BYTES else 0


@dataclass(frozen=True, slots=True)
class Code:
    target: Target
    instrumentation: Instrumentation
    #: The host program, not yet optimised.
    host_llvm: str
    #: The kernels: optimised for `cuda`, not yet for the others.
    device_llvm: str
    #: Empty unless the target is `cuda`.
    ptx: str
    parameters: tuple[Var | Array, ...]
    results: tuple[Var, ...]
    kernels: tuple[KernelCode, ...]
    #: Running code names a fault by its place here, counted from 1.
    faults: tuple[Fault, ...]
    host_sites: tuple[Site, ...] = ()
