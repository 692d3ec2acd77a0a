"""Arrays that offer DLPack or the CUDA array interface as their specifications say, and nothing else.

Each lends a NumPy view. The stand-in driver's device memory is the host's, so that can lie "on a GPU".
"""

import ctypes
import struct

import numpy as np

from polyacc.runtime import cuda
from polyacc.runtime.views import address_of, bytes_at

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, _Callback)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.c_void_p)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_NAMES = {False: b"dltensor", True: b"dltensor_versioned"}
_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "c": 5, "b": 6}
#: data, device type and number, ndim, type code, bits, lanes, shape, strides, byte offset
_TENSOR = struct.Struct("QiiiBBHQQQ")
#: major, minor, manager, deleter, flags
_HEADER = struct.Struct("IIQQQ")
#: What each exported tensor keeps until its deleter is called, by its address.
_exported = {}


@_Callback
def _delete(address):
    _exported.pop(address)[0].deletions += 1


@_Callback
def _destroy_capsule(capsule):
    if (name := _name_of(capsule)) in _NAMES.values():
        _delete(_pointer_of(capsule, name))


def on_gpu(array, ordinal=0):
    """A copy in the memory of one of the stand-in's GPUs."""
    buffer = cuda.open_device(ordinal).allocate(array.nbytes)
    copy = np.ndarray(array.shape, array.dtype, bytes_at(buffer.address, buffer.size, buffer))
    copy[...] = array
    return copy


class Packed:
    """Offers DLPack 1, or with `major=0` has the older signature and capsule."""

    def __init__(self, view, device=(1, 0), major=1, flags=0, lanes=1):
        self.view, self.device, self.major, self.flags, self.lanes = view, device, major, flags, lanes
        self.streams = []
        self.deletions = 0

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream=None, **newer):
        if newer and not self.major:
            raise TypeError("unexpected keyword argument")
        self.streams.append(stream)
        view, is_versioned = self.view, bool(newer.get("max_version"))
        shape, strides = np.array(view.shape, np.int64), np.array(view.strides, np.int64) // view.itemsize
        offset = address_of(view) % 256
        tensor = _TENSOR.pack(
            *(address_of(view) - offset, *self.device, view.ndim),
            *(_CODES[view.dtype.kind], 8 * view.itemsize, self.lanes),
            *(address_of(shape), 0 if view.flags.c_contiguous else address_of(strides), offset),
        )
        deleter = ctypes.cast(_delete, ctypes.c_void_p).value
        if is_versioned:
            record = ctypes.create_string_buffer(_HEADER.pack(self.major, 0, 0, deleter, self.flags) + tensor)
        else:
            record = ctypes.create_string_buffer(tensor + struct.pack("QQ", 0, deleter))
        _exported[ctypes.addressof(record)] = self, record, shape, strides
        return _new_capsule(ctypes.addressof(record), _NAMES[is_versioned], _destroy_capsule)


class Interfaced:
    """Offers the CUDA array interface. The keywords add entries or replace them."""

    def __init__(self, view, **entries):
        self.view, self.entries = view, entries

    @property
    def __cuda_array_interface__(self):
        own = self.view.__array_interface__
        address, is_read_only = own["data"]
        data = address if self.view.size else 0, is_read_only
        return {**own, "data": data, "version": 3, **self.entries}


def unpack(capsule):
    """The fields of the versioned header, or None, and those of the tensor."""
    name = _name_of(id(capsule))
    address, skipped = _pointer_of(id(capsule), name), _HEADER.size if name == _NAMES[True] else 0
    header = _HEADER.unpack(ctypes.string_at(address, skipped)) if skipped else None
    return header, _TENSOR.unpack(ctypes.string_at(address + skipped, _TENSOR.size))
