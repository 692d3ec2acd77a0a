"""Puts NumPy and device arrays in the place of other libraries' arrays, and gives results their kind."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyacc.dispatch.copies import arrays_in, map_arrays
from polyacc.runtime import cuda, foreign
from polyacc.runtime.arrays import DeviceArray
from polyacc.runtime.cuda import CudaError
from polyacc.runtime.foreign import Loan, is_foreign
from polyacc.runtime.memory import Allocation
from polyacc.runtime.storage import Storage
from polyacc.runtime.streams import STREAM
from polyacc.runtime.views import View, aligned_like, bounds, bytes_at, connected

StandIn = View | DeviceArray


@dataclass(frozen=True, slots=True)
class Lenders:
    """The arguments of a call that has arrays of other libraries."""

    #: With the stand-ins.
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    #: The caller's array for each array among them, by the latter's identity.
    originals: Mapping[int, Any]
    #: The one that returned arrays go to: that of the first array on a GPU, or else of the first.
    library: str | None

    def give_back(self, value: Any) -> Any:
        """What the function returned, with each array as the caller is to get it."""
        if isinstance(value, np.ndarray | DeviceArray):
            return self._converted(value)
        if not isinstance(value, tuple | list):
            return value
        items = [self.give_back(item) for item in value]
        if all(map(operator.is_, items, value)):
            return value
        return items if isinstance(value, list) else tuple.__new__(type(value), items)

    def _converted(self, array: StandIn) -> Any:
        if id(array) in self.originals:
            return self.originals[id(array)]
        is_on_gpu = isinstance(array, DeviceArray) and array.storage.gpu
        if self.library is None or (self.library in ("cupy", "numba") and not is_on_gpu):
            return array
        converted = foreign.convert(array if isinstance(array, DeviceArray) else _wrap(array), self.library)
        return array if converted is None else converted

    def originals_over(self, views: Sequence[View]) -> list[Any]:
        """The caller's arrays in whose memory any of these lies."""
        return [
            self.originals[id(array)]
            for _, array in arrays_in((*self.args, *self.kwargs.values()))
            if any(np.may_share_memory(getattr(array, "geometry", array), view) for view in views)
        ]

    @property
    def has_jax_arrays(self) -> bool:
        return any(foreign.library_of(array) == "jax" for array in self.originals.values())


def borrow_arguments(
    args: Sequence[Any], kwargs: Mapping[str, Any], names: Callable[[], Sequence[str]]
) -> Lenders | None:
    """None if no array is foreign. `names` gives those of the positional arguments."""
    given = (*args, *kwargs.values())
    if not _has_foreign(given):
        return None
    named = names()[: len(args)]
    labels = [*named, *(f"number {at + 1}" for at in range(len(named), len(args))), *kwargs]
    arrays = {
        id(array): (label, array)
        for name, argument in zip(labels, given, strict=True)
        for label, array in arrays_in(argument, name, _needs_stand_in)
    }
    loans = {key: _loan(label, array) for key, (label, array) in arrays.items()}
    stand_ins = dict(_stand_ins(loans))
    replaced = map_arrays(lambda array: stand_ins[id(array)], given, _needs_stand_in)
    gpu_first = sorted(arrays, key=lambda key: loans[key].device is None)
    return Lenders(
        replaced[: len(args)],
        dict(zip(kwargs, replaced[len(args) :], strict=True)),
        {id(array): array for _, array in arrays_in(given)}
        | {id(stand_ins[key]): array for key, (_, array) in arrays.items()},
        next(filter(None, (foreign.library_of(arrays[key][1]) for key in gpu_first)), None),
    )


def borrow_array(array: Any) -> StandIn:
    return dict(_stand_ins({0: _loan("array", array)}))[0]


def _has_foreign(values: Iterable[Any]) -> bool:
    for value in values:  # noqa: SIM110, since a generator would double its time
        if _has_foreign(value) if isinstance(value, tuple) else is_foreign(value):
            return True
    return False


def _needs_stand_in(value: Any) -> bool:
    """polyacc's own arrays on a GPU too, since a foreign array may be a view of one."""
    return bool(value.storage.gpu) if isinstance(value, DeviceArray) else is_foreign(value)


def _loan(label: str, array: Any) -> Loan:
    if isinstance(array, DeviceArray):
        layout, device = array.geometry, array.__dlpack_device__()[1]
        parts = layout.shape, layout.strides, layout.dtype, layout.flags.writeable
        return Loan(array.address, *parts, device, STREAM, array)
    try:
        loan = foreign.borrow(array)
        foreign.require_sound(loan)
    except (CudaError, MemoryError):
        raise
    except Exception as error:
        reason = f"its interface lacks {error}" if isinstance(error, KeyError) else error
        raise TypeError(f"argument `{label}` ({type(array).__name__}) cannot be used: {reason}") from error
    return loan


def _stand_ins(loans: Mapping[int, Loan]) -> Iterator[tuple[int, StandIn]]:
    """Arrays whose memory meets on a GPU get one storage, so that their geometry shows it."""
    spans = {key: loan.bounds for key, loan in loans.items() if loan.device is not None}
    yield from ((key, loan.on_host()) for key, loan in loans.items() if key not in spans)
    # An empty array has no memory that could say where it lies.
    usual = next((loans[key].device for key in spans if loans[key].nbytes), None)
    for group in connected(spans, lambda a, b: spans[a][0] < spans[b][1] and spans[b][0] < spans[a][1]):
        start, end = min(spans[key][0] for key in group), max(spans[key][1] for key in group)
        members = [loans[key] for key in group]
        ordinal = usual if start == end and usual is not None else members[0].device
        gpu = cuda.open_device(ordinal or 0)
        buffer = Allocation(start, end - start, [members].clear)
        storage = Storage(aligned_like(start, end - start), gpu, buffer, members)
        yield from ((key, DeviceArray(storage, loans[key].over(storage.host, start))) for key in group)


def _wrap(array: View) -> DeviceArray:
    """The same memory. Unlike NumPy, polyacc can export bfloat16."""
    start, end = bounds([array])
    return DeviceArray(Storage(bytes_at(start, end - start, array)), array)
