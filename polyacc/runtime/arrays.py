"""Arrays that stay on the device between calls."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from polyacc.runtime import cuda, dlpack
from polyacc.runtime.cuda import Gpu
from polyacc.runtime.dlpack import DeviceType
from polyacc.runtime.storage import Storage
from polyacc.runtime.streams import STREAM
from polyacc.runtime.views import View, address_of, native

#: For these values of DLPack's `stream` nothing has to wait: polyacc's own stream, and "do not order".
_UNORDERED = (None, STREAM, -1)


class DeviceArray:
    """What `polyacc.to_device` makes. Compiled functions use it without a copy; `numpy` reads it."""

    __polyacc_device_array__ = True
    __slots__ = ("__weakref__", "address", "geometry", "storage")

    def __init__(self, storage: Storage, geometry: View) -> None:
        self.storage = storage
        #: A view of `storage.host`, so its elements mean nothing if a GPU has the bytes.
        self.geometry = geometry
        #: Of element 0, where the bytes are.
        self.address = storage.address + storage.offset_of(geometry)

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
            raise ValueError(f"this device array cannot take the shape {reshaped.shape} without a copy")
        return DeviceArray(self.storage, reshaped)

    def view(self, dtype: DTypeLike) -> DeviceArray:
        """The same memory as another type."""
        return DeviceArray(self.storage, self.geometry.view(dtype))

    def __getitem__(self, field: str | tuple[()]) -> Any:
        """The same memory, one field of each structure. `array[()]` reads an array without axes."""
        if isinstance(field, tuple) and not field and not self.ndim:
            return self.numpy()[()]
        if not isinstance(field, str):
            raise TypeError("the elements of a device array are read through .numpy()")
        return DeviceArray(self.storage, self.geometry[field])

    def numpy(self) -> View:
        """A copy on the host."""
        return self.over(self.storage.read())

    def over(self, contents: View) -> View:
        """This view of `contents`, which is a copy of the storage's bytes."""
        offset = self.address - self.storage.address
        return np.ndarray(self.shape, self.dtype, contents, offset, self.strides)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> View:
        if copy is False:
            raise ValueError("a device array cannot become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.storage.gpu is None:
            raise AttributeError("this device array has no __cuda_array_interface__: it lies on the host")
        self.storage.share()
        own = self.geometry.__array_interface__
        return {
            **{key: own[key] for key in ("shape", "strides", "typestr", "descr")},
            "data": (self.address if self.size else 0, not self.geometry.flags.writeable),
            "stream": STREAM,
            "version": 3,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        gpu = self.storage.gpu
        return (DeviceType.CUDA, gpu.ordinal) if gpu else (DeviceType.CPU, 0)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        array, gpu = self, self.storage.gpu
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if copy is False or dl_device[0] != DeviceType.CPU:
                raise BufferError("a device array can leave its device only as a copy, for the host")
            gpu, copy = None, True
        if copy:
            array = copy_to(self.numpy(), gpu)
        if stream not in _UNORDERED:
            if gpu is None or stream is None or stream < STREAM:
                raise ValueError(f"{stream} is not a stream of this array's device")
            with gpu.current():
                gpu.streams.order(STREAM, stream)
        if stream not in (None, STREAM):
            array.storage.share()
        is_versioned = max_version is not None and max_version[0] >= dlpack.VERSION[0]
        address, device = array.address if array.size else 0, array.__dlpack_device__()
        return dlpack.export(array.geometry, address, device, array.storage, is_versioned, bool(copy))

    def __reduce__(self) -> tuple[Any, ...]:
        # Copied field by field, `geometry` would no longer be a view of the storage.
        gpu = self.storage.gpu
        return _unpickle, (self.numpy(), gpu.ordinal if gpu else None)

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype})"


def element_address(array: View | DeviceArray) -> int:
    """Of element 0, where the bytes are."""
    return array.address if isinstance(array, DeviceArray) else address_of(array)


def empty_on(gpu: Gpu | None, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
    """In C order, and in the host's memory for None."""
    storage = Storage.allocate(math.prod(shape) * dtype.itemsize, gpu)
    return DeviceArray(storage, np.ndarray(shape, dtype, storage.host))


def copy_to(array: View, gpu: Gpu | None) -> DeviceArray:
    """A copy in C order and native byte order, in the host's memory for None."""
    copy = empty_on(gpu, array.shape, native(array.dtype))
    if gpu:
        copy.storage.upload(np.asarray(array, copy.dtype, order="C"))
    else:
        np.copyto(copy.geometry, array)
    return copy


def _unpickle(array: View, ordinal: int | None) -> DeviceArray:
    """On the GPU of that number, if this process has one."""
    return copy_to(array, None if ordinal is None else cuda.find_device(ordinal))
