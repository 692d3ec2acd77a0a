"""Finds, replaces and copies the arrays among a call's arguments, within tuples too."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from polyacc.runtime.arrays import DeviceArray
from polyacc.runtime.storage import Storage, visit_host
from polyacc.runtime.views import View, address_of, aligned_like, bounds, bytes_at, connected

_Test = Callable[[Any], bool]


def _is_array(value: Any) -> bool:
    return isinstance(value, DeviceArray) or (isinstance(value, np.ndarray) and not value.dtype.hasobject)


def arrays_in(value: Any, label: str = "", is_array: _Test = _is_array) -> Iterator[tuple[str, Any]]:
    """Each array with its name, such as `pair[1]` for the label `pair`."""
    if is_array(value):
        yield label, value
    elif isinstance(value, tuple):
        for at, item in enumerate(value):
            yield from arrays_in(item, f"{label}[{at}]", is_array)


def map_arrays(change: Callable[[Any], Any], value: Any, is_array: _Test = _is_array) -> Any:
    if isinstance(value, tuple) and any(arrays_in(value, is_array=is_array)):
        # Not `type(value)(...)`, which a named tuple refuses.
        return tuple.__new__(type(value), [map_arrays(change, item, is_array) for item in value])
    return change(value) if is_array(value) else value


@contextlib.contextmanager
def on_host(arguments: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    """The arguments as plain Python can use and change them meanwhile."""
    arrays = [array for _, array in arrays_in(arguments) if isinstance(array, DeviceArray)]
    with visit_host({array.storage for array in arrays if array.storage.gpu}):
        try:
            yield map_arrays(lambda array: getattr(array, "geometry", array), arguments)
        finally:
            for storage in {each.storage for each in arrays if each.geometry.flags.writeable}:
                if storage.gpu:
                    storage.upload(storage.host)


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


@contextlib.contextmanager
def placed_like(originals: Sequence[Any], copies: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """Meanwhile the copies of device arrays are device arrays too, each where its original is."""
    pairs = zip(arrays_in(tuple(originals)), arrays_in(tuple(copies)), strict=True)
    groups: dict[Storage, list[View]] = {}
    for (_, original), (_, copy) in pairs:
        if isinstance(original, DeviceArray):
            groups.setdefault(original.storage, []).append(copy)
    placed: dict[int, DeviceArray] = {}
    for home, views in groups.items():
        start, end = bounds(views)
        host = bytes_at(start, end - start if any(view.size for view in views) else 0, views)
        storage = Storage(host, home.gpu, home.gpu.allocate(host.size) if home.gpu else None)
        if storage.gpu:
            storage.upload(host)
        placed |= {id(view): DeviceArray(storage, view) for view in views}
    yield map_arrays(lambda copy: placed.get(id(copy), copy), tuple(copies))
    for storage in {array.storage for array in placed.values() if array.storage.gpu}:
        storage.download(storage.host)


def _copy_together(views: Sequence[View]) -> Iterator[View]:
    start, end = bounds(views)
    block = aligned_like(start, end - start)
    if any(view.size for view in views):
        ctypes.memmove(address_of(block), start, end - start)
    for view in views:
        copy: View = np.ndarray(view.shape, view.dtype, block, address_of(view) - start, view.strides)
        copy.flags.writeable = view.flags.writeable
        yield copy
