"""Arrays of other libraries: where their elements lie, and how an array becomes one of theirs.

No library is imported here. One whose array arrives has been imported by the caller.
"""

from __future__ import annotations

import functools
import importlib
import math
import operator
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyacc.runtime import cuda, dlpack
from polyacc.runtime.arrays import DeviceArray, copy_to
from polyacc.runtime.dlpack import DeviceType
from polyacc.runtime.streams import STREAM
from polyacc.runtime.views import View, bfloat16, bytes_at, dense_strides, reach

#: By the package that defines an array's class or one of its bases.
_LIBRARIES = {"cupy": "cupy", "torch": "torch", "jax": "jax", "jaxlib": "jax", "numba": "numba"}
_OWN = (np.ndarray, np.generic, DeviceArray)


@dataclass(slots=True)
class Loan:
    """An array of another library's. Its memory lives at least as long as this object."""

    #: Of element 0.
    address: int
    shape: tuple[int, ...]
    #: In bytes. None stands for C order.
    strides: tuple[int, ...] | None
    dtype: np.dtype[Any]
    is_writable: bool
    #: The ordinal of the GPU that holds it, or None for the host.
    device: int | None
    #: The one on which the lender has used it and will again, or None if that is not known.
    stream: int | None
    owner: object

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def bounds(self) -> tuple[int, int]:
        """The address of the first byte of any element, and that after the last."""
        low, high = reach(self.shape, self._steps)
        return self.address + low, self.address + high + (0 if 0 in self.shape else self.dtype.itemsize)

    def over(self, memory: View, start: int) -> View:
        """The array as a view of `memory`, which stands for the bytes from the address `start` on."""
        view: View = np.ndarray(self.shape, self.dtype, memory, self.address - start, self._steps)
        view.flags.writeable = self.is_writable
        return view

    def on_host(self) -> View:
        """The very elements, of an array that lies on the host."""
        start, end = self.bounds
        return self.over(bytes_at(start, end - start, self.owner), start)

    @property
    def _steps(self) -> tuple[int, ...]:
        return dense_strides(self.shape, self.dtype.itemsize) if self.strides is None else self.strides


def library_of(array: object) -> str | None:
    cls: Any = type(array)
    return _library_defining(cls)


@functools.lru_cache(maxsize=256)
def _library_defining(cls: type) -> str | None:
    packages = (str(base.__module__).partition(".")[0] for base in cls.__mro__)
    return next((_LIBRARIES[package] for package in packages if package in _LIBRARIES), None)


def is_foreign(thing: object) -> bool:
    """Whether it offers either protocol. NumPy's arrays and polyacc's are not foreign."""
    cls = type(thing)
    if hasattr(cls, "__dlpack__") or hasattr(cls, "__cuda_array_interface__"):
        return not issubclass(cls, _OWN)
    return "__cuda_array_interface__" in getattr(thing, "__dict__", ()) and not isinstance(thing, type)


def borrow(array: Any) -> Loan:
    """Raises BufferError with the reason, or whatever the array's library raises."""
    cls: Any = type(array)
    return _READERS.get(_library_defining(cls), _from_any)(array)


def note_written(arrays: Iterable[Any]) -> None:
    """Tells autograd of the tensors among them, so that it refuses a gradient from their old values."""
    for array in arrays:
        if library_of(array) == "torch" and not array.is_inference():
            graph = sys.modules["torch"].autograd.graph
            if hasattr(graph, "increment_version"):  # since torch 2.1
                graph.increment_version(array)


def require_sound(loan: Loan) -> None:
    """Raises BufferError for a description that no array has."""
    numbers = map(operator.index, (loan.address, *loan.shape))
    if min(numbers) < 0 or len(loan.shape if loan.strides is None else loan.strides) != len(loan.shape):
        raise BufferError(f"it has the shape {loan.shape} and the strides {loan.strides}")
    if loan.dtype.hasobject:
        raise BufferError("its elements are Python objects")
    if loan.nbytes and not loan.address:
        raise BufferError("it has no memory")


def _from_any(array: Any) -> Loan:
    """The interface comes first where it names a stream, which DLPack never does."""
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None or (interface["version"] < 3 and hasattr(array, "__dlpack__")):
        return _from_dlpack(array)
    return _from_interface(array, interface, cuda.device_holding(interface["data"][0]))


def _from_cupy(array: Any) -> Loan:
    return _from_interface(array, array.__cuda_array_interface__, array.device.id)


def _from_jax(array: Any) -> Loan:
    # Its capsules are too old to say that it is immutable. Since it is, no stream has to wait for ours.
    loan = _from_dlpack(array)
    loan.is_writable, loan.stream = False, STREAM
    return loan


def _from_torch(tensor: Any) -> Loan:
    # Neither protocol carries these. torch refuses to export some of them, and drops the others.
    if tensor.requires_grad:
        raise BufferError("it requires grad, and polyacc records no gradients: pass its .detach()")
    if tensor.is_conj():
        raise BufferError("its conjugation is pending: pass its .resolve_conj()")
    if tensor.is_neg():
        raise BufferError("its negation is pending: pass its .resolve_neg()")
    if tensor.is_cpu:  # without its __dlpack_device__, which is slow
        capsule = dlpack.capsule_of(tensor, None)
        return Loan(*dlpack.read(capsule), None, None, capsule)
    if not tensor.is_cuda:
        return _from_dlpack(tensor)
    # Its interface has no stream, and its __dlpack__ is slow and serves the current device alone.
    torch, device = sys.modules["torch"], tensor.get_device()
    if torch.version.hip:
        raise BufferError("it lies on an AMD GPU")
    stream = torch.cuda.current_stream(device).cuda_stream or STREAM
    interface = {**tensor.__cuda_array_interface__, "version": 3, "stream": stream}
    return _from_interface(tensor, interface, device)


_READERS: dict[str | None, Callable[[Any], Loan]] = {
    "cupy": _from_cupy,
    "jax": _from_jax,
    "torch": _from_torch,
}


def _from_dlpack(array: Any) -> Loan:
    kind, number = array.__dlpack_device__()
    if kind in (DeviceType.CPU, DeviceType.PINNED):
        device, capsule = None, dlpack.capsule_of(array, None)
    elif kind in (DeviceType.CUDA, DeviceType.MANAGED):
        device, capsule = int(number), dlpack.capsule_of(array, STREAM)
    else:
        raise BufferError(f"it lies on a device of DLPack type {int(kind)}, which is neither CPU nor CUDA")
    return Loan(*dlpack.read(capsule), device, None, capsule)


def _from_interface(array: Any, interface: Mapping[str, Any], device: int) -> Loan:
    (address, is_read_only), strides = interface["data"], interface.get("strides")
    if interface.get("mask") is not None:
        raise BufferError("it has a mask")
    if interface["version"] < 3:
        # Any stream may be at work on it.
        cuda.open_device(device).synchronize_all()
        stream = None
    elif (stream := interface.get("stream")) is None:
        stream = STREAM
    elif stream == 0:
        raise BufferError("its stream is 0, which the CUDA array interface forbids")
    typestr = interface["typestr"]
    dtype = _opaque_type(array, interface) if "V" in typestr else _named_type(typestr)
    strides = None if strides is None else tuple(strides)
    return Loan(address, tuple(interface["shape"]), strides, dtype, not is_read_only, device, stream, array)


@functools.lru_cache(maxsize=64)
def _named_type(typestr: str) -> np.dtype[Any]:
    return np.dtype(typestr)


def _opaque_type(array: Any, interface: Mapping[str, Any]) -> np.dtype[Any]:
    """The interface has no name for bfloat16, and describes a structure apart."""
    own = getattr(array, "dtype", None)
    if isinstance(own, np.dtype):
        return own
    if str(own).endswith("bfloat16"):
        return bfloat16()
    return np.lib.format.descr_to_dtype(interface.get("descr") or interface["typestr"])


def convert(array: DeviceArray, library: str) -> Any:
    """The same elements as an array of the library, or None if that cannot describe them."""
    if library == "numba":
        return importlib.import_module("numba.cuda").as_cuda_array(array)
    layout = array.geometry
    if layout.dtype.names or (library == "torch" and min(layout.strides, default=0) < 0):
        return None
    if library != "jax":
        return sys.modules[library].from_dlpack(array)
    # JAX takes only dense arrays, and none whose memory anything else may change.
    if not (layout.flags.c_contiguous and layout.flags.writeable):
        array = copy_to(array.numpy(), array.storage.gpu)
    return sys.modules["jax"].numpy.from_dlpack(array, copy=True)
