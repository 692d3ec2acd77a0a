"""Kernels and the host program that launches them: what lowering makes. Plain data, free of isl."""

from __future__ import annotations

from dataclasses import dataclass

from polyacc.ir import walk
from polyacc.ir.expressions import Array, Var
from polyacc.ir.statements import Body, GridBarrier

WARP_SIZE = 32
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_BLOCK_THREADS = 1024
#: A kernel with more has it all as dynamic shared memory, up to its device's limit.
MAX_STATIC_SHARED_BYTES = 48 * 1024
MAX_SHARED_BYTES = 227 * 1024


@dataclass(frozen=True, slots=True)
class Kernel:
    """The code of one thread. On the CPU a block has one thread, and the blocks share out the cores."""

    #: An ASCII identifier.
    name: str
    #: The strategy that made it, for reports.
    strategy: str
    #: Each scalar has the type that it has in the source. The body assigns none of them.
    parameters: tuple[Var | Array, ...]
    body: Body
    #: The most threads in a block of any launch.
    max_threads: int = 1
    #: Arrays of constant shape and strides, one for each block, each aligned to 16 bytes.
    shared: tuple[Array, ...] = ()
    #: How many blocks must fit on a multiprocessor, which caps the registers of a thread. With 0,
    #: ptxas picks, and may spill a little to fit more blocks.
    min_blocks: int = 0
    #: False where copies of a calculation must agree, so that no multiplication is fused with an addition.
    may_fuse: bool = True

    @property
    def is_cooperative(self) -> bool:
        """Whether its blocks wait for one another, and so must all run at once."""
        return any(isinstance(stmt, GridBarrier) for stmt in walk.statements(self.body))


@dataclass(frozen=True, slots=True)
class Program:
    """Ordered code is a program for the CPU that has no kernels."""

    name: str
    #: Arrays, and every scalar that a call supplies.
    parameters: tuple[Var | Array, ...]
    #: Runs on the CPU. Arrays are in the target's memory, so for a GPU each element that it reads or
    #: writes itself is a copy that waits for the kernels launched so far.
    host: Body
    kernels: tuple[Kernel, ...] = ()
    results: tuple[Var, ...] = ()
    #: Whether the array parameters may share memory.
    may_overlap: bool = False
