"""Arrays that stay on the device between calls."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from polyacc.runtime.cuda import Gpu
from polyacc.runtime.memory import Allocation
from polyacc.runtime.views import View, address_of, aligned_bytes, native


class Storage:
    """The bytes of a device array and of its views. They move to wherever a call needs them."""

    def __init__(self, size: int) -> None:
        #: Holds the bytes while the GPU does not. Either way, views of it describe the arrays' geometry.
        self.host = aligned_bytes(size)
        self.on_gpu: tuple[Gpu, Allocation] | None = None
        self._moving = threading.Lock()

    def move_to(self, gpu: Gpu | None) -> tuple[Allocation | None, int]:
        """Moves to the host for None. Gives the GPU's buffer, if any, and the number of bytes copied."""
        with self._moving:
            if gpu and self.on_gpu:
                return self.on_gpu[1], 0
            if gpu:
                buffer = gpu.allocate(self.host.size)
                gpu.upload(buffer, self.host)
                self.on_gpu = gpu, buffer
                return buffer, buffer.size
            if self.on_gpu:
                self.on_gpu[0].download(self.host, self.on_gpu[1])
                self.on_gpu = None
                return None, self.host.size
            return None, 0

    def read(self) -> View:
        """A copy of the bytes."""
        on_gpu = self.on_gpu
        if on_gpu is None:
            return self.host.copy()
        contents = np.empty_like(self.host)
        on_gpu[0].download(contents, on_gpu[1])
        return contents

    def offset_of(self, view: View) -> int:
        return address_of(view) - address_of(self.host) if view.size else 0


class DeviceArray:
    """What `polyacc.to_device` makes. Compiled functions use it without a copy; `numpy` reads it."""

    __polyacc_device_array__ = True
    __slots__ = ("__weakref__", "geometry", "storage")

    def __init__(self, storage: Storage, geometry: View) -> None:
        self.storage = storage
        #: A view of `storage.host`, so its elements are stale while the GPU has the bytes.
        self.geometry = geometry

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.geometry.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.geometry.shape

    @property
    def strides(self) -> tuple[int, ...]:
        return self.geometry.strides

    @property
    def ndim(self) -> int:
        return self.geometry.ndim

    @property
    def size(self) -> int:
        return self.geometry.size

    @property
    def itemsize(self) -> int:
        return self.geometry.itemsize

    @property
    def nbytes(self) -> int:
        return self.geometry.nbytes

    def __len__(self) -> int:
        return len(self.geometry)

    def reshape(self, *shape: Any) -> DeviceArray:
        """The same memory in another shape."""
        reshaped = self.geometry.reshape(*shape)
        if self.size and not np.may_share_memory(reshaped, self.geometry):
            raise ValueError(f"this field of a device array cannot take the shape {reshaped.shape} in place")
        return DeviceArray(self.storage, reshaped)

    def view(self, dtype: DTypeLike) -> DeviceArray:
        """The same memory as another type."""
        return DeviceArray(self.storage, self.geometry.view(dtype))

    def __getitem__(self, field: str) -> DeviceArray:
        """The same memory, one field of each structure."""
        if not isinstance(field, str):
            raise TypeError("the elements of a device array are read through .numpy()")
        return DeviceArray(self.storage, self.geometry[field])

    def numpy(self) -> View:
        """A copy on the host."""
        return self.over(self.storage.read())

    def over(self, contents: View) -> View:
        """This view of `contents`, which is a copy of the storage's bytes."""
        return np.ndarray(
            self.shape, self.dtype, contents, self.storage.offset_of(self.geometry), self.strides
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> View:
        if copy is False:
            raise ValueError("a device array cannot become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        # Copied field by field, `geometry` would no longer be a view of the storage.
        return copy_to, (self.numpy(), None)

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype})"


def copy_to(array: View, gpu: Gpu | None) -> DeviceArray:
    """A copy in C order and native byte order, in the host's memory for None."""
    dtype = native(array.dtype)
    storage = Storage(array.nbytes)
    geometry: View = np.ndarray(array.shape, dtype, storage.host)
    if gpu and array.flags.c_contiguous and dtype == array.dtype:
        buffer = gpu.allocate(array.nbytes)
        gpu.upload(buffer, array)
        storage.on_gpu = gpu, buffer
    else:
        np.copyto(geometry, array)
        storage.move_to(gpu)
    return DeviceArray(storage, geometry)
