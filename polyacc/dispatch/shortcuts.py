"""Repeats an earlier call on new numbers and addresses, without binding, examining or routing it again.

A shortcut decides nothing. `learning` makes it from a call that took the full course, and it serves only
calls that would take the very same one. Whatever it cannot vouch for, it leaves to that course.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from polyacc.dispatch.borrowing import Lenders
from polyacc.dispatch.results import exception_for, returned_value
from polyacc.dispatch.survey import survey
from polyacc.frontend.protocol import BoundCall
from polyacc.ir import REDO_IN_ORDER, Expr
from polyacc.ir.evaluate import evaluate
from polyacc.runtime.arrays import element_address
from polyacc.runtime.cuda import Gpu
from polyacc.runtime.executable import Executable
from polyacc.runtime.foreign import Loan, note_written
from polyacc.runtime.outcome import Raised
from polyacc.runtime.packing import Template

#: What a shortcut gives for a call that it does not serve. No array has changed then.
MISSED: Any = object()


class Pair(NamedTuple):
    """Two arrays by their places. They meet if the second's address less the first's is within the limits."""

    first: int
    second: int
    low: int
    high: int
    #: That difference, if they met.
    distance: int | None


@dataclass(frozen=True, slots=True)
class Shortcut:
    """For one key of `survey`.

    A place is an index into its values, which those of `captured` follow. A field is one of the template.
    """

    executable: Executable
    #: The one that runs the code, if any does.
    gpu: Gpu | None
    #: Without its arrays, so that no argument is kept alive.
    bound: BoundCall
    template: Template
    #: Arrays that are no arguments, and their key.
    captured: tuple[tuple[Any, ...], object] | None
    #: The place and the value of each integer that must be as it was.
    fixed: tuple[tuple[int, int], ...]
    #: The field, the place and the range of each number that may differ.
    numbers: tuple[tuple[int, int, float, float], ...]
    #: The guards that such numbers bear on.
    guards: tuple[Expr, ...]
    #: The field and the value of each number in them, with which they are known to hold.
    guarded: tuple[tuple[int, int], ...]
    #: The field of each array, the place of the argument that it lies in, and its offset there.
    arrays: tuple[tuple[int, int, int], ...]
    pairs: tuple[Pair, ...]
    #: The name of each array that the call makes, and what makes it.
    outputs: tuple[tuple[str, Callable[[], Any]], ...]
    #: The name and the place of each other array that the call may return.
    returned: tuple[tuple[str, int], ...]
    #: The places of the other libraries' arrays that the call writes.
    written: tuple[int, ...]
    lenders: Lenders | None
    returns_nothing: bool

    def take(self, arguments: Sequence[Any], values: list[Any], loans: list[Loan]) -> Any:
        """The call's result, or MISSED."""
        if self.captured:
            arrays, key = self.captured
            found = survey(arrays)
            if found is None or found[0] != key:
                return MISSED
            arguments, values = (*arguments, *arrays), values + found[1]
        fields = self._fields_for(values)
        if fields is None:
            return MISSED
        if self.written:
            note_written([arguments[at] for at in self.written])
        made = {}
        for name, make in self.outputs:
            array = made[name] = make()
            fields[self.template.places[name]] = element_address(array)
        packed = self.template.pack(*fields)
        ending = self._run_on(self.gpu, packed, loans) if self.gpu else self.executable.run_packed(packed)
        if isinstance(ending, Raised):
            if ending.fault.kind == REDO_IN_ORDER:
                return MISSED
            raise exception_for(ending)
        if self.returns_nothing:
            return None
        bound = self.bound
        if made or self.returned:
            for name, at in self.returned:
                made[name] = arguments[at]
            bound = BoundCall(bound.function, bound.scalars, made, bound.objects, bound.sizes)
        value = returned_value(bound, ending)
        return self.lenders.give_back(value) if self.lenders else value

    def _fields_for(self, values: list[Any]) -> list[Any] | None:
        for at, value in self.fixed:
            if values[at] != value:
                return None
        for first, second, low, high, distance in self.pairs:
            difference = values[second] - values[first]
            if (difference if low < difference < high else None) != distance:
                return None
        if self.bound.unchanged and not self.bound.unchanged():
            return None
        fields = self.template.fields.copy()
        for field, at, least, greatest in self.numbers:
            number = fields[field] = values[at]
            if not least <= number <= greatest:
                return None
        for field, value in self.guarded:
            if fields[field] != value:
                inputs = dict(zip(self.template.places, fields, strict=True))
                if not all(evaluate(guard, inputs) for guard in self.guards):
                    return None
                break
        for field, at, offset in self.arrays:
            fields[field] = values[at] + offset
        return fields

    def _run_on(self, gpu: Gpu, packed: bytes, loans: list[Loan]) -> dict[str, int | float] | Raised:
        previous = gpu.activate()  # `with gpu.current()` would cost a tenth of the call
        try:
            session = self.executable.session_on(gpu)
            if not loans:
                return self.executable.run_packed(packed, session)
            gpu.streams.take_over(loans)
            try:
                return self.executable.run_packed(packed, session)
            finally:
                gpu.streams.hand_back(loans)
        finally:
            gpu.restore(previous)


#: For one function, and for one of its keys.
MAX_KEYS, _MAX_SHORTCUTS = 256, 4
#: Making a shortcut costs as much as a few calls. Past the first misses of a key, only each of so many does.
_EARLY_MISSES, _PATIENCE = 8, 64


class Shortcuts:
    """Those of one function. Threads may race here, and lose nothing but a shortcut."""

    def __init__(self) -> None:
        #: By key, the newest first.
        self.known: dict[object, tuple[Shortcut, ...]] = {}
        self._misses: dict[object, int] = {}

    def wants_one(self, key: object) -> bool:
        """Notes a miss. A key that comes only once gets no shortcut."""
        if len(self._misses) >= MAX_KEYS and key not in self._misses:
            self.clear()
        earlier = self._misses.get(key, 0)
        self._misses[key] = earlier + 1
        return earlier > 0 and (earlier < _EARLY_MISSES or earlier % _PATIENCE == 0)

    def add(self, key: object, shortcut: Shortcut) -> None:
        self.known[key] = (shortcut, *self.known.get(key, ()))[:_MAX_SHORTCUTS]

    def clear(self) -> None:
        self.known.clear()
        self._misses.clear()
