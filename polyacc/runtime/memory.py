"""A target's memory, where that is not the caller's: a GPU's, or the simulator's stand-in for it."""

from __future__ import annotations

import ctypes
import threading
from collections import deque
from collections.abc import Callable
from typing import Protocol

from polyacc.runtime.views import View, address_of, aligned_bytes

#: Every float type reads it as NaN.
POISON = 0xFF
_SMALLEST_BLOCK = 512
#: Sizes are rounded up to this many leading bits, which wastes an eighth at most.
_SIZE_CLASS_BITS = 4


class Allocation:
    """Memory that lives as long as this object."""

    __slots__ = ("_release", "address", "size")

    def __init__(self, address: int, size: int, release: Callable[[], object]) -> None:
        self.address = address
        self.size = size
        self._release = release

    def __del__(self) -> None:
        self._release()


class Memory(Protocol):
    """A copy takes `buffer.size` bytes, from the first element of `host` on."""

    def allocate(self, size: int) -> Allocation: ...

    def upload(self, buffer: Allocation, host: View) -> None: ...

    def download(self, host: View, buffer: Allocation) -> None: ...


class SimulatedMemory:
    """Apart from the caller's arrays and poisoned, so that a missing transfer shows as it would on a GPU."""

    def allocate(self, size: int) -> Allocation:
        block = aligned_bytes(size)
        block.fill(POISON)
        return Allocation(address_of(block), size, [block].clear)

    def upload(self, buffer: Allocation, host: View) -> None:
        ctypes.memmove(buffer.address, address_of(host), buffer.size)

    def download(self, host: View, buffer: Allocation) -> None:
        ctypes.memmove(address_of(host), buffer.address, buffer.size)


class Pool:
    """Keeps freed blocks for later calls, since the driver's allocator is slow and waits for the GPU."""

    def __init__(self, obtain: Callable[[int], int], give_up: Callable[[int], None], idle_limit: int) -> None:
        """`obtain` raises MemoryError where there is no room."""
        self._obtain = obtain
        self._give_up = give_up
        self._idle_limit = idle_limit
        self._lock = threading.Lock()
        #: Addresses by block size, the size used longest ago first.
        self._idle: dict[int, list[int]] = {}
        #: A buffer may die in any thread and at any time, even under the lock, so it only reports here.
        self._freed: deque[tuple[int, int]] = deque()

    def allocate(self, size: int) -> Allocation:
        grain = max(1 << max(size.bit_length() - _SIZE_CLASS_BITS, 0), _SMALLEST_BLOCK)
        block_size = max(-(-size // grain), 1) * grain
        with self._lock:
            address = self._take(block_size)
        return Allocation(address, size, lambda: self._freed.append((block_size, address)))

    def trim(self) -> None:
        """Gives every idle block back."""
        with self._lock:
            self._collect()
            self._shrink_to(0)

    def _take(self, block_size: int) -> int:
        self._collect()
        if self._idle.get(block_size):
            return self._idle[block_size].pop()
        self._shrink_to(self._idle_limit)
        try:
            return self._obtain(block_size)
        except MemoryError:
            self._shrink_to(0)
        return self._obtain(block_size)

    def _collect(self) -> None:
        while self._freed:
            block_size, address = self._freed.popleft()
            self._idle[block_size] = self._idle.pop(block_size, [])
            self._idle[block_size].append(address)

    def _shrink_to(self, limit: int) -> None:
        held = sum(block_size * len(addresses) for block_size, addresses in self._idle.items())
        for block_size, addresses in self._idle.items():
            while addresses and held > limit:
                self._give_up(addresses.pop())
                held -= block_size
