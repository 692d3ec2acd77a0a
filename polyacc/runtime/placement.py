"""Decides how native code sees a call's arrays: which overlap, which are used in place, which are packed.

Nothing here reads an element, and the outcome serves every call whose arrays have the same geometry.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from polyacc.ir import Array, Function, Var, source_name, walk
from polyacc.ir.evaluate import Values, evaluate
from polyacc.runtime.views import View, address_of, bounds, connected, overlaps_itself, reach, share_memory

#: In elements.
Strides = tuple[int, ...]


class ReadOnlyError(ValueError):
    """The function writes to an array that must not be written."""


@dataclass(frozen=True, slots=True)
class Usage:
    """What a function does with its array parameters."""

    function: Function
    touched: tuple[str, ...]
    written: frozenset[str]
    #: The strides that take their value from an argument. The declaration fixes the others.
    free_strides: frozenset[Var]


def usage_of(function: Function) -> Usage:
    read, changed = walk.read_by(function.body), walk.written_by(function.body)
    touched = tuple(array.name for array in function.arrays if array in read or array in changed)
    written = frozenset(array.name for array in function.arrays if array in changed)
    given = {*function.parameters, *(extent for array in function.arrays for extent in array.shape)}
    strides = (stride for array in function.arrays for stride in array.strides)
    free = frozenset(stride for stride in strides if isinstance(stride, Var) and stride not in given)
    return Usage(function, touched, written, free)


@dataclass(frozen=True, slots=True)
class Slot:
    """An array's place in a buffer."""

    name: str
    #: Of element 0, in elements.
    offset: int
    strides: Strides


@dataclass(frozen=True, slots=True)
class Packing:
    """A buffer that stands in for one argument, or for several that share memory."""

    slots: tuple[Slot, ...]
    size: int
    #: The first argument already is this very run of bytes, so a transfer needs no copy on the host.
    verbatim: bool


@dataclass(frozen=True, slots=True)
class Placement:
    #: Every extent and stride that the function takes from its arrays, as native code sees it.
    values: Mapping[str, int]
    #: Maps an array to an earlier one that is the very same view, where either is written.
    same: Mapping[str, str]
    in_place: tuple[str, ...]
    packings: tuple[Packing, ...]
    #: Set where arrays overlap in a way that only ordered code can serve: how they do.
    overlap: str | None


@dataclass(frozen=True, slots=True, eq=False)
class _Argument:
    parameter: Array
    view: View
    written: bool
    #: For each axis, the stride that the declaration fixes, if it does.
    declared: tuple[int | None, ...]

    @property
    def label(self) -> str:
        return f"`{source_name(self.parameter.name)}`"

    def is_same(self, other: _Argument) -> bool:
        a, b = self.view, other.view
        return (
            (address_of(a), a.shape, a.dtype) == (address_of(b), b.shape, b.dtype)
            and all(n == 1 or s == t for n, s, t in zip(a.shape, a.strides, b.strides, strict=True))
            and (self.parameter.type, self.declared) == (other.parameter.type, other.declared)
        )

    def must_share_with(self, other: _Argument) -> bool:
        return self.is_same(other) or (
            (self.written or other.written) and share_memory(self.view, other.view)
        )


def place(usage: Usage, scalars: Values, views: Mapping[str, View], reachable: Collection[str]) -> Placement:
    """`reachable` names the arrays that lie in the memory of the target. The others are packed."""
    values = _extents(usage.function, scalars, views)
    arguments = [
        _argument(usage, array, views[array.name], {**scalars, **values}) for array in usage.function.arrays
    ]
    strides = {argument.parameter.name: _dense_strides(argument) for argument in arguments}
    in_place: list[str] = []
    same: dict[str, str] = {}
    packings, overlap = [], None
    touched = (argument for argument in arguments if argument.parameter.name in usage.touched)
    for group in connected(touched, _Argument.must_share_with):
        group.sort(key=arguments.index)
        names = [argument.parameter.name for argument in group]
        conflict = _conflict(group)
        overlap = overlap or conflict
        if not conflict and any(argument.written for argument in group):
            same |= dict.fromkeys(names[1:], names[0])
        own = zip(names, map(_own_strides, group), strict=True)
        usable = {name: found for name, found in own if found is not None}
        # Arrays in conflict go to ordered code, which reaches them all.
        if len(usable) == len(group) and (conflict or all(name in reachable for name in names)):
            in_place += names
            strides |= usable
        else:
            packings.append(_pack_overlapping(group) if conflict else _pack_same(group))
            strides |= {slot.name: slot.strides for slot in packings[-1].slots}
    for array in usage.function.arrays:
        for entry, stride in zip(array.strides, strides[array.name], strict=True):
            if isinstance(entry, Var) and entry in usage.free_strides:
                values[entry.name] = stride
    return Placement(values, same, tuple(in_place), tuple(packings), overlap)


def _extents(function: Function, scalars: Values, views: Mapping[str, View]) -> dict[str, int]:
    return {
        entry.name: extent
        for array in function.arrays
        for entry, extent in zip(array.shape, views[array.name].shape, strict=True)
        if isinstance(entry, Var) and entry.name not in scalars
    }


def _argument(usage: Usage, array: Array, view: View, values: Values) -> _Argument:
    declared = tuple(
        None if entry in usage.free_strides else evaluate(entry, values) for entry in array.strides
    )
    argument = _Argument(array, view, array.name in usage.written, declared)
    if argument.written and view.size and not view.flags.writeable:
        raise ReadOnlyError(f"{usage.function.name}() writes to {argument.label}, which is read-only")
    return argument


def _conflict(group: Sequence[_Argument]) -> str | None:
    for a, b in itertools.combinations(group, 2):
        if not a.is_same(b) and a.must_share_with(b):
            return f"{a.label} and {b.label} share memory, and {(a if a.written else b).label} is written"
    written = next((argument for argument in group if argument.written), None)
    if written and overlaps_itself(written.view):
        return f"{written.label} is written, and some of its elements share memory"
    return None


def _conforming(argument: _Argument, strides: Sequence[int]) -> Strides | None:
    """`strides`, if the declaration allows them.

    One that addresses nothing gets its value in C order, so that it fails no guard on the layout.
    """
    result: list[int] = []
    dense, is_empty = 1, argument.view.size == 0
    axes = list(zip(argument.view.shape, strides, argument.declared, strict=True))
    for extent, stride, declared in reversed(axes):
        if extent == 1 or is_empty:
            stride = dense if declared is None else declared
        if declared not in (None, stride):
            return None
        result.append(stride)
        dense = abs(stride) * extent or dense
    return tuple(reversed(result))


def _steps(view: View) -> list[int]:
    """The strides, in bytes, that lead from one element to another."""
    return [stride for extent, stride in zip(view.shape, view.strides, strict=True) if extent > 1]


def _own_strides(argument: _Argument) -> Strides | None:
    """None unless native code can use the argument as it is."""
    view = argument.view
    is_aligned = math.gcd(address_of(view), *_steps(view)) % view.itemsize == 0
    if view.size and not (is_aligned and view.dtype.isnative):
        return None
    return _conforming(argument, [stride // view.itemsize for stride in view.strides])


def _dense_strides(argument: _Argument) -> Strides:
    """Keeps the order that the axes have in memory, and stores a broadcast axis once."""
    view = argument.view
    is_free = all(declared is None for declared in argument.declared)
    axes = sorted(range(view.ndim), key=lambda axis: (abs(view.strides[axis]) * is_free, -axis))
    strides, step = [0] * view.ndim, 1
    for axis in axes:
        if view.strides[axis] or not is_free:
            declared = argument.declared[axis]
            strides[axis] = step if declared is None else declared
            step = strides[axis] * view.shape[axis]
    conforming = _conforming(argument, strides)
    assert conforming is not None
    return conforming


def _pack_same(group: Sequence[_Argument]) -> Packing:
    view, strides = group[0].view, _dense_strides(group[0])
    slots = tuple(Slot(argument.parameter.name, 0, strides) for argument in group)
    size = (reach(view.shape, strides)[1] + 1) * view.itemsize if view.size else 0
    steps = zip(view.shape, strides, view.strides, strict=True)
    unmoved = all(extent == 1 or stride * view.itemsize == given for extent, stride, given in steps)
    dense = Packing(slots, size, unmoved and view.dtype.isnative and size <= view.nbytes)
    # Sliding windows would swell.
    windows = _pack_on_lattice(group) if overlaps_itself(view) else None
    return windows if windows and windows.size < dense.size else dense


def _pack_overlapping(group: Sequence[_Argument]) -> Packing:
    if packing := _pack_on_lattice(group):
        return packing
    names = " and ".join(argument.label for argument in group)
    raise ValueError(
        f"the elements of {names} overlap in part, and are misaligned, byte-swapped or not laid out as "
        "declared: pass a copy"
    )


def _pack_on_lattice(group: Sequence[_Argument]) -> Packing | None:
    """Keeps all overlap, where any two elements either coincide or are apart.

    Every element lies at `start + k * pitch` for some k, and moves to element k of the buffer.
    """
    views = [argument.view for argument in group]
    size = views[0].itemsize
    start, end = bounds(views)
    pitch = math.gcd(*(step for view in views for step in (address_of(view) - start, *_steps(view)))) or size
    if pitch < size or len({(view.itemsize, view.dtype.isnative) for view in views}) > 1:
        return None
    slots = []
    for argument, view in zip(group, views, strict=True):
        strides = _conforming(argument, [stride // pitch for stride in view.strides])
        if strides is None:
            return None
        slots.append(Slot(argument.parameter.name, (address_of(view) - start) // pitch, strides))
    return Packing(tuple(slots), ((end - size - start) // pitch + 1) * size, verbatim=False)
