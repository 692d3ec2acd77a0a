"""The memory of device arrays."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from polyacc.runtime.cuda import Gpu
from polyacc.runtime.memory import Allocation
from polyacc.runtime.streams import Lent
from polyacc.runtime.views import View, address_of, aligned_bytes

#: A visit copies a storage's bytes back whole, so two at once could undo each other's work.
_visits = threading.RLock()


class Storage:
    """The bytes of a device array and of its views. They stay where they were made."""

    __slots__ = ("__weakref__", "_is_shared", "address", "buffer", "gpu", "host", "loans")

    def __init__(
        self, host: View, gpu: Gpu | None = None, buffer: Allocation | None = None, loans: Sequence[Lent] = ()
    ) -> None:
        #: Views of it describe the arrays' geometry. If a GPU has the bytes, it has them only on a visit.
        self.host = host
        self.gpu = gpu
        self.buffer = buffer
        self.address = buffer.address if buffer else address_of(host)
        #: The arrays of other libraries that it is the memory of, if it is not polyacc's own.
        self.loans = loans
        self._is_shared = False

    @staticmethod
    def allocate(size: int, gpu: Gpu | None) -> Storage:
        return Storage(aligned_bytes(size), gpu, gpu.allocate(size) if gpu else None)

    def read(self) -> View:
        """A copy of the bytes."""
        if self.gpu is None:
            return self.host.copy()
        contents = np.empty_like(self.host)
        self.download(contents)
        return contents

    def download(self, destination: View) -> None:
        assert self.gpu and self.buffer
        with self.gpu.current():
            self.gpu.streams.take_over(self.loans)
            self.gpu.download(destination, self.buffer)

    def upload(self, source: View) -> None:
        assert self.gpu and self.buffer
        with self.gpu.current():
            self.gpu.upload(self.buffer, source)
            # From pageable memory, the end of a copy may still be on its way.
            self.gpu.streams.hand_back(self.loans)

    def offset_of(self, view: View) -> int:
        return address_of(view) - address_of(self.host) if view.size else 0

    def share(self) -> None:
        """Notes that streams other than polyacc's may use the memory, even just before it is freed."""
        if self.gpu and not self.loans and not self._is_shared:
            self._is_shared = True
            weakref.finalize(self, self.gpu.note_shared_memory_freed)


@contextlib.contextmanager
def visit_host(storages: Collection[Storage]) -> Iterator[None]:
    """Meanwhile, `host` has the bytes of each of these on a GPU. `upload` makes a change last."""
    with _visits if storages else contextlib.nullcontext():
        for storage in storages:
            storage.download(storage.host)
        yield
