"""DLPack capsules, read and made. The structures are those of `dlpack.h`, version 1."""

from __future__ import annotations

import ctypes
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from polyacc.runtime.views import View, bfloat16

VERSION = (1, 0)
_VERSIONED, _LEGACY = b"dltensor_versioned", b"dltensor"
_READ_ONLY, _IS_COPIED = 1, 2
#: NumPy's letter for each type code.
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_BFLOAT = 4
_NAMES = {"b1", "f2", "f4", "f8", "c8", "c16", *(f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8))}


class DeviceType(IntEnum):
    CPU = 1
    CUDA = 2
    PINNED = 3
    MANAGED = 13


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_Query = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)
_contents = _Query(("PyCapsule_GetPointer", ctypes.pythonapi))
_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)


class Contents(NamedTuple):
    #: Of element 0.
    address: int
    shape: tuple[int, ...]
    #: In bytes. None stands for C order.
    strides: tuple[int, ...] | None
    dtype: np.dtype[Any]
    #: False for a copy too, since the producer's array would not see what is written there.
    is_writable: bool


def capsule_of(array: Any, stream: int | None) -> object:
    """The producer makes `stream` wait until the elements are ready."""
    try:
        return array.__dlpack__(stream=stream, max_version=VERSION)
    except TypeError:  # from a producer that is older than the keyword
        return array.__dlpack__(stream=stream)


def read(capsule: object) -> Contents:
    """They are valid while the capsule lives.

    It is not marked as used, so its own destructor calls the deleter: once, whatever happens here.
    """
    tensor, header = _open(capsule)
    dtype = _dtype(tensor.code, tensor.bits, tensor.lanes)
    strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    return Contents(
        tensor.data + tensor.byte_offset,
        tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else (),
        None if strides is None else tuple([stride * dtype.itemsize for stride in strides]),
        dtype,
        not (header and header.flags & (_READ_ONLY | _IS_COPIED)),
    )


class _Keeper(np.ndarray[Any, Any]):
    owner: object


def export(
    layout: View, address: int, device: tuple[int, int], owner: object, is_versioned: bool, is_copy: bool
) -> object:
    """A capsule of the elements at `address`, which lie as those of `layout` do, and live with `owner`.

    NumPy makes it, and this corrects the fields. A deleter written in Python would not be safe where
    consumers call it: while an exception is pending, and as the interpreter exits.
    """
    is_bfloat = layout.dtype.name == "bfloat16"
    keeper = (layout.view(np.uint16) if is_bfloat else layout).view(_Keeper)
    keeper.owner = owner
    capsule = capsule_of(keeper, None) if is_versioned else keeper.__dlpack__()
    tensor, header = _open(capsule)
    tensor.data, tensor.byte_offset = address, 0
    tensor.device_type, tensor.device_id = device
    if is_bfloat:
        tensor.code = _BFLOAT
    if header and is_copy:
        header.flags |= _IS_COPIED
    return capsule


def _open(capsule: object) -> tuple[_Tensor, _Versioned | None]:
    if _is_named(capsule, _VERSIONED):
        header = _Versioned.from_address(_contents(capsule, _VERSIONED))
        if header.major != VERSION[0]:
            raise BufferError(f"it comes in DLPack version {header.major}, and polyacc reads {VERSION[0]}")
        return header.tensor, header
    if _is_named(capsule, _LEGACY):
        return _Tensor.from_address(_contents(capsule, _LEGACY)), None
    raise BufferError("its __dlpack__ does not give an unused DLPack capsule")


def _dtype(code: int, bits: int, lanes: int) -> np.dtype[Any]:
    if (code, bits, lanes) == (_BFLOAT, 16, 1):
        return bfloat16()
    name = f"{_KINDS.get(code)}{bits // 8}"
    if lanes != 1 or bits % 8 or name not in _NAMES:
        raise BufferError(f"its DLPack element type (code {code}, {lanes} x {bits} bits) is not supported")
    return np.dtype(name)
