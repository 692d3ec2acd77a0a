"""Makes a shortcut from a call that has taken the full course."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from polyacc.codegen import Instrumentation
from polyacc.dispatch.borrowing import Lenders
from polyacc.dispatch.calls import Call
from polyacc.dispatch.routing import Route
from polyacc.dispatch.shortcuts import Pair, Shortcut
from polyacc.dispatch.survey import Survey, spans_of, survey
from polyacc.ir import Expr, Made, Named, ReturnedView, ReturnForm, Type, Var, walk
from polyacc.runtime.arrays import DeviceArray, element_address, empty_on

_LARGEST = {Type.F64: math.inf, Type.F32: float(np.finfo(np.float32).max)}


class _Unfit(Exception):
    """No shortcut can repeat the call."""


def shortcut_for(
    call: Call, route: Route, names: Sequence[str], arguments: Sequence[Any], surveyed: Survey
) -> Shortcut | None:
    """`call` has just run by `route`, without an error. `names` are those of its `arguments`."""
    plan, is_for_gpu = route.transfers, route.build.options.target == "cuda"
    saved = set(plan.saved) - {array.name for array in call.function.outputs}
    if plan.moves or saved or plan.visitors(call.storages, is_for_gpu) or call.function.sizes:
        return None
    if is_for_gpu and (call.gpu is None or any(loan.device is None for loan in surveyed[2])):
        return None
    try:
        return _shortcut(call, route, _Origins(call, names, arguments, surveyed))
    except _Unfit:
        return None


class _Origins:
    """Finds each of a call's parameters among the values of its survey."""

    def __init__(self, call: Call, names: Sequence[str], arguments: Sequence[Any], surveyed: Survey) -> None:
        self._call = call
        self._places = {name: at for at, name in enumerate(names)}
        self.outputs = {array.name: call.bound.arrays[array.name] for array in call.function.outputs}
        self._given = {name: each for name, each in call.bound.arrays.items() if name not in self.outputs}
        captured = {name: array for name, array in self._given.items() if self._place(name) is None}
        if (beyond := survey(captured.values())) is None:
            raise _Unfit
        self.captured = (tuple(captured.values()), beyond[0]) if captured else None
        self._places |= {name: len(arguments) + at for at, name in enumerate(captured)}
        self._things, self._values = (*arguments, *captured.values()), surveyed[1] + beyond[1]
        self._spans = spans_of(self._things, surveyed[2])
        self.pairs = tuple(self._pairs())
        # What seems captured, and shares memory with an argument, might be a part of that argument.
        if any(
            pair.first < len(arguments) <= pair.second and pair.distance is not None for pair in self.pairs
        ):
            raise _Unfit

    def arrays(self) -> Iterator[tuple[str, int, int]]:
        for name, array in self._given.items():
            at = self._place(name)
            if at is None or at not in self._spans:
                raise _Unfit
            (start, end), offset = self._spans[at], element_address(array) - self._values[at]
            if array.size and not start <= offset < end:
                raise _Unfit
            yield name, at, offset if array.size else 0

    def numbers(self) -> Iterator[tuple[str, int, float, float]]:
        """The floats, and the integers that bear on no shape and no amount of work."""
        call = self._call
        layouts = (entry for array in call.function.arrays for entry in (*array.shape, *array.strides))
        fixed = {each.name for each in walk.variables(*layouts)}
        fixed |= {*call.bound.extents, *call.signature.work.depends_on}
        for parameter in (item for item in call.function.parameters if isinstance(item, Var)):
            name, type, at = parameter.name, parameter.type, self._places.get(parameter.name)
            if at is None or at in self._spans:
                raise _Unfit
            if isinstance(self._values[at], float):
                if type not in _LARGEST:
                    raise _Unfit
                yield name, at, -_LARGEST[type], _LARGEST[type]
            elif self._values[at] is not None and type.is_integer and type.bits <= 64 and name not in fixed:
                yield name, at, type.min, type.max

    def integers(self) -> dict[int, int]:
        return {
            at: each for at, each in enumerate(self._values) if type(each) is int and at not in self._spans
        }

    def returned(self) -> Iterator[tuple[str, int]]:
        """What the call may return of its arguments and captured arrays. Only whole ones will do."""
        bound, lenders = self._call.bound, self._call.lenders
        for form in _leaves(self._call.function.returns):
            name = form.name if isinstance(form, Named) else form.array
            thing = bound.objects[name] if name in bound.objects else bound.arrays[name]
            if name in self.outputs or not isinstance(thing, np.ndarray | DeviceArray):
                continue
            at = self._place(name)
            if lenders and isinstance(form, Named) and not self.outputs:
                thing = lenders.originals.get(id(thing))
            elif lenders:
                raise _Unfit
            if at is None or thing is not self._things[at]:
                raise _Unfit
            yield name, at

    def written_loans(self) -> tuple[int, ...]:
        written = {id(array) for array in self._call.lent_and_written()}
        return tuple(at for at, thing in enumerate(self._things) if id(thing) in written)

    def _place(self, name: str) -> int | None:
        return self._places.get(name, self._places.get(name.partition(".")[0]))

    def _pairs(self) -> Iterator[Pair]:
        for first, second in itertools.combinations(self._spans, 2):
            (start, end), (other_start, other_end) = self._spans[first], self._spans[second]
            low, high = start - other_end, end - other_start
            difference = self._values[second] - self._values[first]
            yield Pair(first, second, low, high, difference if low < difference < high else None)


def _shortcut(call: Call, route: Route, origins: _Origins) -> Shortcut:
    bound, executable = call.bound, route.build.load(Instrumentation.NONE)
    numbers, returned = list(origins.numbers()), dict(origins.returned())
    free = {name: at for name, at, _, _ in numbers}
    template = executable.arguments.template({**route.values(call), **dict.fromkeys(bound.arrays, 0)}, free)
    field = template.places
    # Ordered code must not capture the calls that could run in parallel.
    guards = (*route.build.variant.guards, *(route.serial.guards if route.serial else ()))
    reads = {guard.condition: _names(guard.condition) & free.keys() for guard in guards}
    return Shortcut(
        executable=executable,
        gpu=call.gpu if executable.code.target == "cuda" else None,
        bound=replace(bound, arrays={}, objects=_without(bound.objects, returned)),
        template=template,
        captured=origins.captured,
        fixed=tuple((at, value) for at, value in origins.integers().items() if at not in free.values()),
        numbers=tuple((field[name], at, least, greatest) for name, at, least, greatest in numbers),
        guards=tuple(guard for guard, names in reads.items() if names),
        guarded=tuple((field[name], int(call.scalars[name])) for name in set().union(*reads.values())),
        arrays=tuple((field[name], at, offset) for name, at, offset in origins.arrays()),
        pairs=origins.pairs,
        outputs=tuple((name, _maker(array)) for name, array in origins.outputs.items()),
        returned=tuple(returned.items()),
        written=origins.written_loans(),
        lenders=Lenders((), {}, {}, call.lenders.library) if call.lenders and origins.outputs else None,
        returns_nothing=call.function.returns == (None,),
    )


def _names(condition: Expr) -> set[str]:
    return {variable.name for variable in walk.variables(condition)}


def _without(objects: Mapping[str, Any], names: Mapping[str, int]) -> dict[str, Any]:
    return {name: thing for name, thing in objects.items() if name not in names}


def _maker(array: Any) -> Callable[[], Any]:
    empty = partial(empty_on, array.storage.gpu) if isinstance(array, DeviceArray) else np.empty
    return partial(empty, array.shape, array.dtype)


def _leaves(form: ReturnForm) -> Iterator[Named | ReturnedView]:
    match form:
        case Named() | ReturnedView():
            yield form
        case Made(_, parts) | tuple(parts):
            for part in parts:
                yield from _leaves(part)
