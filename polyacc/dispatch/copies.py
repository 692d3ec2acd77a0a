"""Finds, replaces and copies the arrays among a call's arguments, within tuples too."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from polyacc.runtime.arrays import DeviceArray
from polyacc.runtime.views import BUFFER_ALIGNMENT, View, address_of, aligned_bytes, bounds, connected


def _is_array(value: Any) -> bool:
    return isinstance(value, DeviceArray) or (isinstance(value, np.ndarray) and not value.dtype.hasobject)


def arrays_in(value: Any, label: str = "") -> Iterator[tuple[str, Any]]:
    """Each array with its name, such as `pair[1]` for the label `pair`."""
    if _is_array(value):
        yield label, value
    elif isinstance(value, tuple):
        for at, item in enumerate(value):
            yield from arrays_in(item, f"{label}[{at}]")


def map_arrays(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, tuple) and any(arrays_in(value)):
        # Not `type(value)(...)`, which a named tuple refuses.
        return tuple.__new__(type(value), [map_arrays(change, item) for item in value])
    return change(value) if _is_array(value) else value


def on_host(array: View | DeviceArray) -> View:
    """The array itself, as plain Python can use it."""
    if isinstance(array, DeviceArray):
        array.storage.move_to(None)
        return array.geometry
    return array


def copy_arguments(arguments: Sequence[Any]) -> list[Any]:
    """The copies of arrays are on the host, and keep their layout, alignment and overlap."""
    given = tuple(arguments)
    storages = {array.storage for _, array in arrays_in(given) if isinstance(array, DeviceArray)}
    contents = {storage: storage.read() for storage in storages}
    views = {
        id(array): array.over(contents[array.storage]) if isinstance(array, DeviceArray) else array
        for _, array in arrays_in(given)
    }
    copies: dict[int, View] = {}
    for group in connected(views, lambda a, b: np.may_share_memory(views[a], views[b])):
        copies.update(zip(group, _copy_together([views[key] for key in group]), strict=True))
    return list(map_arrays(lambda array: copies[id(array)], given))


def _copy_together(views: Sequence[View]) -> Iterator[View]:
    start, end = bounds(views)
    skew = start % BUFFER_ALIGNMENT
    block = aligned_bytes(skew + end - start)[skew:]
    if any(view.size for view in views):
        ctypes.memmove(address_of(block), start, end - start)
    for view in views:
        copy: View = np.ndarray(view.shape, view.dtype, block, address_of(view) - start, view.strides)
        copy.flags.writeable = view.flags.writeable
        yield copy
