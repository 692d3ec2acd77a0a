"""polyacc's stream on one GPU, among those of other libraries.

All of polyacc's work goes to the legacy default stream, so its own memory needs no further care. Events
order that stream with each lender's, and the host does not wait:

    lender:   earlier work --+             +--> later work
    polyacc:                 +--> kernels -+
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol

#: CU_STREAM_LEGACY, which the driver's synchronous copies are ordered with.
STREAM = 1
_EVENT_THAT_SLEEPS, EVENT_WITHOUT_TIMING = 1, 2
#: How long arrays gather before one event covers them all.
_GATHERING_S = 0.02


class Lent(Protocol):
    """Another library's array. Its memory lives at least as long as this object."""

    @property
    def address(self) -> int: ...

    @property
    def stream(self) -> int | None:
        """The one on which the lender goes on to use it, or None if that is not known."""

    @property
    def nbytes(self) -> int: ...


class Streams:
    """Any thread may use it, while the GPU's context is current there."""

    def __init__(self, call: Callable[..., Any], activate: Callable[[], object], held_limit: int) -> None:
        """`call` makes a request of the driver by name, and `activate` makes the context current."""
        self._call = call
        self._activate = activate
        self._held_limit = held_limit
        #: Reentrant, since dropping an array runs its owner's code.
        self._lock = threading.RLock()
        #: The arrays that queued work may still use, by address.
        self._held: dict[int, Lent] = {}
        #: The addresses that were used since the releaser last recorded its event.
        self._renewed: set[int] = set()
        self._held_bytes = 0
        self._any_held = threading.Event()

    def order(self, first: int, second: int) -> None:
        """What the stream `second` gets from now on waits for what `first` has."""
        with self._lock:
            self._call("cuEventRecord", self._link, first)
            self._call("cuStreamWaitEvent", second, self._link, 0)

    def take_over(self, arrays: Sequence[Lent]) -> None:
        """Precedes the first work on the arrays."""
        for stream in _other_streams(arrays):
            self.order(stream, STREAM)

    def hand_back(self, arrays: Sequence[Lent]) -> None:
        """Follows the last work on the arrays, which are kept alive until it is done."""
        for stream in _other_streams(arrays):
            self.order(STREAM, stream)
        if arrays and not self._hold(arrays):
            self._call("cuStreamSynchronize", STREAM)

    def _hold(self, arrays: Sequence[Lent]) -> bool:
        """False where the host must wait instead."""
        with self._lock:
            held, new_bytes = self._held, 0
            for array in arrays:
                if array.stream is None:
                    return False
                if array.address not in held:
                    new_bytes += array.nbytes
            # A loop that makes arrays faster than the GPU gets through them must not fill its memory.
            if new_bytes and self._held_bytes > self._held_limit:
                self._call("cuStreamSynchronize", STREAM)
                self._held, self._held_bytes = {}, 0
                return True
            if not self._any_held.is_set():
                if not self._has_releaser:
                    return False
                self._any_held.set()
            self._held_bytes += new_bytes
            for array in arrays:
                held[array.address] = array
                self._renewed.add(array.address)
        return True

    @cached_property
    def _link(self) -> Any:
        return self._call("cuEventCreate", EVENT_WITHOUT_TIMING)

    @cached_property
    def _has_releaser(self) -> bool:
        event = self._call("cuEventCreate", EVENT_WITHOUT_TIMING | _EVENT_THAT_SLEEPS)
        try:
            threading.Thread(None, self._release_forever, "polyacc-release", [event], daemon=True).start()
        except RuntimeError:  # The system refuses a thread, or the interpreter is exiting.
            return False
        return True

    def _release_forever(self, event: Any) -> None:
        while self._any_held.wait():
            time.sleep(_GATHERING_S)
            self._release_finished(event)

    def _release_finished(self, event: Any) -> None:
        with self._lock:
            self._renewed.clear()
        # After a failure no work is left, and the caller's next request reports it.
        with contextlib.suppress(RuntimeError, MemoryError):
            self._activate()
            self._call("cuEventRecord", event, STREAM)
            self._call("cuEventSynchronize", event)
        with self._lock:
            self._held = {at: array for at, array in self._held.items() if at in self._renewed}
            self._held_bytes = sum(array.nbytes for array in self._held.values())
            if not self._held:
                self._any_held.clear()


def _other_streams(arrays: Sequence[Lent]) -> list[int]:
    streams: list[int] = []
    for array in arrays:
        if array.stream != STREAM and array.stream and array.stream not in streams:
            streams.append(array.stream)
    return streams
