"""Where the elements of NumPy arrays lie in memory."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from polyacc.ir import Type
from polyacc.ir.layout import PACK_BYTES

View: TypeAlias = NDArray[Any]
_Item = TypeVar("_Item")

#: What cuMemAlloc promises, and so what buffers that stand for device memory have.
BUFFER_ALIGNMENT = 256
#: Exact overlap is NP-hard. Past this many candidate solutions, views count as overlapping.
_OVERLAP_WORK = 100_000

_pointer_at = ctypes.c_size_t.from_address
#: In NumPy's ABI the data pointer is the first field after the object's header.
_DATA_FIELD = object.__basicsize__


def address_of(view: View) -> int:
    """`view.ctypes.data`, in a tenth of the time."""
    return _pointer_at(id(view) + _DATA_FIELD).value


def aligned_bytes(size: int) -> View:
    """Fresh memory. Its pages cost nothing until they are touched."""
    raw = np.empty(size + BUFFER_ALIGNMENT, np.uint8)
    start = -address_of(raw) % BUFFER_ALIGNMENT
    return raw[start : start + size]


def aligned_like(address: int, size: int) -> View:
    """Fresh memory that is aligned as `address` is."""
    skew = address % BUFFER_ALIGNMENT
    return aligned_bytes(skew + size)[skew:]


def bytes_at(address: int, size: int, owner: object) -> View:
    """Memory that lives as long as `owner`, which the array keeps."""
    if not size:
        return aligned_bytes(0)
    interface = {"version": 3, "data": (address, False), "shape": (size,), "typestr": "|u1"}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def bfloat16() -> np.dtype[Any]:
    import ml_dtypes  # slow, and seldom needed

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


@functools.cache
def numpy_type(type: Type) -> np.dtype[Any]:
    """Of a type of at most 64 bits."""
    return bfloat16() if type is Type.BF16 else np.dtype(type.value)


def dense_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    """Those of C order."""
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in this machine's byte order."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


@functools.lru_cache(maxsize=1024)
def reach(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, int]:
    """The least and the greatest offset of an element from element 0."""
    if 0 in shape:
        return 0, 0
    steps = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return sum(step for step in steps if step < 0), sum(step for step in steps if step > 0)


def bounds(views: Sequence[View]) -> tuple[int, int]:
    """The address of the first byte of any element, and that after the last."""
    start = min(address_of(view) + reach(view.shape, view.strides)[0] for view in views)
    return start, max(address_of(view) + reach(view.shape, view.strides)[1] + view.itemsize for view in views)


def share_memory(a: View, b: View) -> bool:
    try:
        return np.shares_memory(a, b, max_work=_OVERLAP_WORK)  # type: ignore[arg-type]
    except (np.exceptions.TooHardError, OverflowError):
        return True


def overlaps_itself(view: View) -> bool:
    """Whether two elements share a byte.

    If any two do, then so do two whose indices are 0 up to the first axis where they differ, and one
    of which is 0 on that axis too.
    """
    if view.flags.forc:
        return False
    corners = (view[(0,) * axis] for axis in range(view.ndim))
    return any(share_memory(corner[:1], corner[1:]) for corner in corners)


def connected(items: Iterable[_Item], linked: Callable[[_Item, _Item], bool]) -> list[list[_Item]]:
    """The groups that `linked` joins, directly or through other items."""
    groups: list[list[_Item]] = []
    for item in items:
        joined = [group for group in groups if any(linked(other, item) for other in group)]
        groups = [group for group in groups if not any(group is other for other in joined)]
        groups.append([*(member for group in joined for member in group), item])
    return groups


def geometry_key(views: Iterable[View]) -> list[object]:
    """Equal for two calls only if their arrays have the same layouts and share memory in the same way."""
    key: list[object] = []
    spans = []
    for index, view in enumerate(views):
        shape, strides, address = view.shape, view.strides, address_of(view)
        key += shape, strides, view.dtype, view.flags.num, address % PACK_BYTES
        low, high = reach(shape, strides)
        spans.append((address + low, address + high + view.itemsize, index))
    spans.sort()
    origin = end = first = 0
    for low, high, index in spans:
        if low < end:
            key += index, first, low - origin
        else:
            origin, first = low, index
        if high > end:
            end = high
    return key
