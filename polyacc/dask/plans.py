"""Decides how one call on chunked arrays becomes a call for each block."""

from __future__ import annotations

import hashlib
import itertools
import mmap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from polyacc.dask.errors import NotSplittable, Obstacle
from polyacc.dask.halos import Window, windows
from polyacc.dask.links import linked
from polyacc.dask.reach import Dimension, Reach, reach
from polyacc.dispatch import JitFunction
from polyacc.dispatch.results import input_values
from polyacc.errors import Diagnostic
from polyacc.frontend.protocol import BoundCall
from polyacc.frontend.python.kinds import dtype_of
from polyacc.ir import Array, Function, Named, Var, source_name, walk
from polyacc.ir.evaluate import Values, evaluate
from polyacc.ir.printer import format_function
from polyacc.model.context import OutOfBudget

#: For each chunked axis of an array: the number of its dimension, and by how much it is longer than that.
Axes = Mapping[int, tuple[int, int]]


class _Guess(NamedTuple):
    """Which lengths are those of one axis."""

    #: By what share of it they may differ.
    tolerance: float
    #: Whether loops and subscripts must join them.
    needs_link: bool


#: The second has the most telling refusals.
_GUESSES = (_Guess(0, True), _Guess(0.5, True), _Guess(0, False))


@dataclass(frozen=True)
class Form:
    """The form of a call: which of its arguments, by name, go by position."""

    positional: tuple[str, ...]

    def split(self, arguments: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        keywords = dict(arguments)
        return [keywords.pop(name) for name in self.positional], keywords

    def bind(self, function: JitFunction, arguments: Mapping[str, Any]) -> BoundCall:
        args, kwargs = self.split(arguments)
        return function.source.bind((*function._bound, *args), kwargs)


@dataclass(frozen=True)
class Result:
    #: The argument that it is, or None for the next of the arrays that the function returns.
    argument: str | None
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    axes: Axes


@dataclass(frozen=True)
class Plan:
    #: For each dimension.
    windows: tuple[list[Window], ...]
    arrays: Mapping[str, Axes]
    #: The integer arguments that follow a window's length: the dimension, and by how much they exceed it.
    lengths: Mapping[str, tuple[int, int]]
    results: tuple[Result, ...]
    is_tuple: bool
    written: frozenset[str]
    #: Of the loop IR that all this holds for.
    digest: str
    #: Its integers and extents that follow no window. Some may be attributes, or those of global arrays.
    constants: Values

    def holds_for(self, bound: BoundCall) -> bool:
        return (
            _digest(bound.function) == self.digest and self.constants.items() <= input_values(bound).items()
        )


def _digest(function: Function) -> str:
    return hashlib.sha256(ascii(format_function(function)).encode()).hexdigest()


def plan(function: JitFunction, form: Form, arguments: Mapping[str, Any]) -> Plan:
    """Raises NotSplittable."""
    stand_ins = {name: _stand_in(name, value) for name, value in arguments.items()}
    call = _Call(form.bind(function, stand_ins), arguments)
    refusals = []
    for guess in _GUESSES:
        try:
            return call.plan(guess)
        except NotSplittable as refusal:
            refusals.append(refusal)
    raise refusals[1]


def _stand_in(name: str, argument: Any) -> Any:
    """Zeros that take addresses but no memory, whatever their size."""
    if not isinstance(argument, da.Array):
        return argument
    if np.isnan(argument.shape).any():
        raise ValueError(f"the sizes of the chunks of `{name}` are unknown: call its compute_chunk_sizes()")
    if argument.dtype.hasobject:
        raise TypeError(f"argument `{name}` has elements of type {argument.dtype}, which is not supported")
    zeros = mmap.mmap(-1, max(int(argument.nbytes), 1), mmap.MAP_PRIVATE, mmap.PROT_READ)
    return np.ndarray(argument.shape, argument.dtype, zeros)


class _Call:
    def __init__(self, bound: BoundCall, arguments: Mapping[str, Any]) -> None:
        self._function = function = bound.function
        self._arguments = arguments
        self._written = [array for array in function.arrays if array in walk.written_by(function.body)]
        self._values = input_values(bound)
        #: The IR's arrays for each array argument: one, or one for each field.
        self._parts: dict[str, list[Array]] = {}
        for array in (each for each in function.arrays if each not in function.outputs):
            shape = bound.arrays[array.name].shape
            given = arguments.get(name := array.name.partition(".")[0])
            if isinstance(given, da.Array | np.ndarray):
                if shape[: given.ndim] == given.shape:
                    self._parts.setdefault(name, []).append(array)
                elif isinstance(given, da.Array):
                    raise self._refusal(f"it takes `{name}` with the shape {shape}, not {given.shape}")
        self._integers = {
            each
            for each in function.parameters
            if isinstance(each, Var)
            and each.type.is_integer
            and isinstance(arguments.get(each.name), int | np.integer)
        }

    def plan(self, guess: _Guess) -> Plan:
        found = list(self._dimensions(guess))
        dimensions = [dimension for dimension, _, _ in found]
        returned = self._returned()
        reaches = [
            self._reach(dimension, dimensions, f"axis {axis} of `{name}`", [*self._written, *returned])
            for dimension, name, axis in found
        ]
        arrays = {name: self._axes(parts, reaches) for name, parts in self._parts.items()}
        for name, axis in self._chunked():
            if axis not in arrays[name]:
                raise self._refusal(f"it declares the length of axis {axis} of `{name}`, which has chunks")
        written = self._written_arguments()
        results = [
            Result(None, self._shape(array), dtype_of(array.type), self._axes([array], reaches))
            for array in returned
        ] or [
            Result(name, self._arguments[name].shape, self._arguments[name].dtype, arrays[name])
            for name in written
        ]
        if self._function.sizes or not (returned or self._function.returns == (None,)):
            raise self._refusal("it must return nothing, or whole arrays whose shapes follow from the sizes")
        if not results:
            raise self._refusal("it neither writes nor returns an array")
        return Plan(
            tuple(
                windows(self._cuts(name, axis, reached), dimension.length, reached.halo)
                for (dimension, name, axis), reached in zip(found, reaches, strict=True)
            ),
            arrays,
            {
                each.name: (number, excess)
                for number, dimension in enumerate(dimensions)
                for each, excess in dimension.members.items()
                if each in self._integers
            },
            tuple(results),
            isinstance(self._function.returns[0], tuple) or len(results) > 1,
            frozenset(written),
            _digest(self._function),
            self._constants(dimensions),
        )

    def _constants(self, dimensions: Sequence[Dimension]) -> Values:
        lengths = {each for dimension in dimensions for each in dimension.members}
        names = {
            each.name for each in self._function.inputs if not each.type.is_float and each not in lengths
        }
        return {name: value for name, value in self._values.items() if name in names}

    def _refusal(self, reason: str) -> NotSplittable:
        message = f"{self._function.name} cannot be applied to blocks: {reason}"
        return NotSplittable(str(Diagnostic(self._function.position, message)))

    def _chunked(self) -> Iterator[tuple[str, int]]:
        for name, given in self._arguments.items():
            if isinstance(given, da.Array) and name in self._parts:
                yield from ((name, axis) for axis, count in enumerate(given.numblocks) if count > 1)

    def _extents(self, name: str, axis: int) -> set[Var]:
        return walk.variables(*(part.shape[axis] for part in self._parts[name]))

    def _dimensions(self, guess: _Guess) -> Iterator[tuple[Dimension, str, int]]:
        """Each with the first chunked axis that lies along it."""
        axes = [
            self._extents(name, axis) for name in self._parts for axis in range(self._arguments[name].ndim)
        ]
        scalars = {each for each in self._function.parameters if isinstance(each, Var)}
        free = (set().union(*axes) - scalars) | self._integers
        for name, axis in self._chunked():
            length, seeds = self._arguments[name].shape[axis], self._extents(name, axis)
            if seeds and seeds <= free:
                excess = {each: int(self._values[each.name]) - length for each in free}
                near = {each for each in free if abs(excess[each]) <= guess.tolerance * length} | seeds
                members = linked(self._function.body, seeds, near, axes) if guess.needs_link else near
                free -= members
                yield Dimension(length, {each: excess[each] for each in members}), name, axis

    def _reach(self, along: Dimension, every: Sequence[Dimension], label: str, wanted: list[Array]) -> Reach:
        try:
            return reach(
                self._function, self._values, along, [each for each in every if each is not along], wanted
            )
        except Obstacle as obstacle:
            raise obstacle.refusal(self._function.name, label) from None
        except OutOfBudget:
            raise self._refusal("its analysis ran over the budget") from None

    def _axes(self, parts: Sequence[Array], reaches: Sequence[Reach]) -> Axes:
        found: dict[int, tuple[int, int]] = {}
        for number, reached in enumerate(reaches):
            along = {reached.axes.get(part) for part in parts}
            match list(along):
                case [None]:
                    continue
                case [(axis, excess)] if axis not in found:
                    found[axis] = number, excess
                case _:
                    raise self._refusal(f"the chunks of `{source_name(parts[0].name)}` cannot be lined up")
        return found

    def _returned(self) -> list[Array]:
        """Empty unless the function always returns the same whole arrays."""
        arrays = {Named(array.name): array for array in self._function.arrays}
        form, *others = self._function.returns
        forms = form if isinstance(form, tuple) else (form,)
        found = [arrays[each] for each in forms if isinstance(each, Named) and each in arrays]
        return found if len(found) == len(forms) and not others else []

    def _written_arguments(self) -> list[str]:
        names = {part: name for name, parts in self._parts.items() for part in parts}
        written = [array for array in self._written if array not in self._function.outputs]
        if other := next((array for array in written if array not in names), None):
            raise self._refusal(f"it writes `{source_name(other.name)}`, which is not one of its arguments")
        return list(dict.fromkeys(names[array] for array in written))

    def _shape(self, array: Array) -> tuple[int, ...]:
        return tuple(evaluate(extent, self._values) for extent in array.shape)

    def _cuts(self, name: str, axis: int, reached: Reach) -> list[int]:
        given = self._arguments[name]
        shortest = given.shape[axis] + min(0, *(excess for _, excess in reached.axes.values()))
        return sorted({cut for cut in itertools.accumulate(given.chunks[axis]) if 0 < cut < shortest})
