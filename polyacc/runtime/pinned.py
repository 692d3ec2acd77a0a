"""Large copies between the host and a GPU, through a ring of pinned buffers.

The GPU can fetch only pinned memory at the bus's full rate. Given ordinary memory, the driver first copies
it with one thread, which is several times slower than the bus. Here several threads do that copying, and
the GPU moves each chunk while they work on the next ones:

    upload:    array --threads--> ring --GPU--> device
    download:  device --GPU--> ring --threads--> array

The caller's thread makes every request of the driver, so the chunks travel in order on one stream.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from polyacc.runtime.streams import EVENT_WITHOUT_TIMING

#: Long enough on the bus to dwarf Python's work for each chunk.
CHUNK_BYTES = 4 << 20
#: Each thread copies 5 to 10 GB/s, and the bus carries up to about 55.
MAX_THREADS = 6

#: Returns once a copy has ended.
_Wait = Callable[[], object]


@dataclass(frozen=True, slots=True)
class _Slot:
    address: int
    #: Recorded after the GPU's latest copy to or from the slot.
    event: Any


@dataclass(frozen=True, slots=True)
class _Chunk:
    host: int
    device: int
    size: int
    slot: _Slot


class Ring:
    """Any thread may use it. A copy has ended when its method returns, whether or not that raises."""

    def __init__(self, call: Callable[..., Any], stream: int, threads: int) -> None:
        """`call` makes a request of the driver by name. If one raises, the ring keeps nothing."""
        self._call = call
        self._stream = stream
        self._threads = min(threads, MAX_THREADS)
        self._lock = threading.Lock()
        # Half of the slots fill while the other half drain.
        count = 2 * self._threads
        with contextlib.ExitStack() as undo:
            start = int(call("cuMemHostAlloc", count * CHUNK_BYTES, 0))
            undo.callback(call, "cuMemFreeHost", start)
            self._slots = []
            for at in range(count):
                event = call("cuEventCreate", EVENT_WITHOUT_TIMING)
                undo.callback(call, "cuEventDestroy", event)
                self._slots.append(_Slot(start + at * CHUNK_BYTES, event))
            undo.pop_all()

    def upload(self, device: int, host: int, size: int) -> None:
        with self._transfer() as copy:
            self._relay(
                self._chunks(host, device, size),
                fill=lambda chunk: copy(chunk.slot.address, chunk.host, chunk.size),
                drain=lambda chunk: self._queue("cuMemcpyHtoDAsync", chunk.device, chunk.slot.address, chunk),
            )

    def download(self, host: int, device: int, size: int) -> None:
        with self._transfer() as copy:
            self._relay(
                self._chunks(host, device, size),
                fill=lambda chunk: self._queue("cuMemcpyDtoHAsync", chunk.slot.address, chunk.device, chunk),
                drain=lambda chunk: copy(chunk.host, chunk.slot.address, chunk.size),
            )

    def _chunks(self, host: int, device: int, size: int) -> Iterator[_Chunk]:
        for offset, slot in zip(range(0, size, CHUNK_BYTES), itertools.cycle(self._slots)):
            yield _Chunk(host + offset, device + offset, min(CHUNK_BYTES, size - offset), slot)

    def _relay(
        self, chunks: Iterator[_Chunk], fill: Callable[[_Chunk], _Wait], drain: Callable[[_Chunk], _Wait]
    ) -> None:
        """A slot is drained only once it is full, and filled again only once it is drained."""
        filling: deque[tuple[_Chunk, _Wait]] = deque()
        draining: deque[_Wait] = deque()

        def hand_on() -> None:
            chunk, wait = filling.popleft()
            wait()
            draining.append(drain(chunk))

        for chunk in chunks:
            if len(filling) == self._threads:
                hand_on()
            if len(filling) + len(draining) == len(self._slots):
                draining.popleft()()
            filling.append((chunk, fill(chunk)))
        while filling:
            hand_on()
        for wait in draining:
            wait()

    def _queue(self, function: str, destination: int, source: int, chunk: _Chunk) -> _Wait:
        self._call(function, destination, source, chunk.size, self._stream)
        self._call("cuEventRecord", chunk.slot.event, self._stream)
        return lambda: self._call("cuEventSynchronize", chunk.slot.event)

    @contextlib.contextmanager
    def _transfer(self) -> Iterator[Callable[[int, int, int], _Wait]]:
        """Gives a function that starts a copy within the host's memory."""
        from concurrent.futures import ThreadPoolExecutor  # slow to import

        with self._lock, ThreadPoolExecutor(self._threads, "polyacc-copy") as threads:
            has_threads = True

            def copy(destination: int, source: int, size: int) -> _Wait:
                nonlocal has_threads
                if has_threads:
                    try:
                        return threads.submit(ctypes.memmove, destination, source, size).result
                    except RuntimeError:  # The system refuses a thread, or the interpreter is exiting.
                        has_threads = False
                        # The refused copy may have been queued, and must not run after its slot is reused.
                        threads.shutdown()
                ctypes.memmove(destination, source, size)
                return lambda: None

            try:
                yield copy
            except BaseException:
                # Queued copies must not outlive the transfer. The first error is the one to report.
                with contextlib.suppress(Exception):
                    self._call("cuStreamSynchronize", self._stream)
                raise
