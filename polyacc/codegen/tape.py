"""A host program's record of its launches, from which a loop with a `Replay` is played back.

    the first trip      runs. After it the arrays of the loop's body keep their addresses.
    the next few        run and are recorded, until they make a graph worth starting.
    most of the others  are the record, played again and again.
    the rest            run: those left over, or all of them if there is no graph.

Of nested loops, the outermost that has enough trips takes the tape.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from polyacc.codegen import abi
from polyacc.codegen.text import Builder
from polyacc.ir import Replay

#: A trip with more launches is not replayed.
_CAPACITY = 4096
_LAUNCH_BYTES = len(abi.LAUNCH) * abi.WORD_BYTES
_PARAMETERS_FIELD = abi.LAUNCH.index("parameters") * abi.WORD_BYTES


class Tape:
    """An array of `abi.LAUNCH` records, followed by their parameter buffers."""

    def __init__(self, builder: Builder, call: str, parameter_bytes: int) -> None:
        self._builder, self._value = builder, builder.value
        self._call, self._parameter_bytes = call, parameter_bytes
        self._memory = builder.stack_slot("tape", "ptr")
        self._is_recording = builder.stack_slot("recording", "i1")
        #: The launches since the recording began, those past the capacity included.
        self._count = builder.stack_slot("recorded", "i64")

    def record(self) -> None:
        """Takes the launch in progress."""
        builder = self._builder
        with builder.when(self._value(f"load i1, ptr {self._is_recording}")):
            number = self._load(self._count)
            self._add(self._count, 1)
            with builder.when(self._value(f"icmp ult i64 {number}, {_CAPACITY}")):
                launch = self._entry(number, _LAUNCH_BYTES)
                parameters = self._entry(number, self._parameter_bytes, _CAPACITY * _LAUNCH_BYTES)
                self._copy(launch, self._launch_in_progress, _LAUNCH_BYTES)
                packed = self._value(f"load ptr, ptr {self._call}->parameters")
                self._copy(parameters, packed, self._parameter_bytes)
                field = self._value(f"getelementptr i8, ptr {launch}, i64 {_PARAMETERS_FIELD}")
                builder.do(f"store ptr {parameters}, ptr {field}")

    @contextmanager
    def each_trip(self, trips: str, replay: Replay, play: Callable[[str, str, str], None]) -> Iterator[None]:
        """`play` gets the tape, its length, and the address of how often to play it. It may set that to 0."""
        builder = self._builder
        left, first_recorded = builder.stack_slot("left", "i64"), builder.stack_slot("from", "i64")
        builder.do(f"store i64 {trips}, ptr {left}")
        builder.do(f"store i64 0, ptr {first_recorded}")
        head, end = builder.label("trip"), builder.label("done")
        builder.enter(head)
        yield
        remaining = self._add(left, -1)
        with builder.when(self._value(f"icmp ne i64 {self._load(first_recorded)}, 0")):
            is_long_enough = self._value(f"icmp uge i64 {self._load(self._count)}, {replay.launches}")
            is_over = self._value(f"icmp eq i64 {remaining}, 0")
            with builder.when(self._value(f"or i1 {is_long_enough}, {is_over}")):
                recorded_trips = self._value(f"sub i64 {self._load(first_recorded)}, {remaining}")
                builder.do(f"store i64 0, ptr {first_recorded}")
                self._finish(left, recorded_trips, replay, play)
        is_first = self._value(f"icmp eq i64 {self._value(f'sub i64 {trips}, {remaining}')}, 1")
        are_many = self._value(f"icmp ugt i64 {remaining}, {replay.times}")
        with builder.when(self._value(f"and i1 {is_first}, {are_many}")), self._if_it_starts():
            builder.do(f"store i64 {remaining}, ptr {first_recorded}")
        builder.branch(self._value(f"icmp eq i64 {self._load(left)}, 0"), end, head)

    @contextmanager
    def each_launch(self, count: str, times: str) -> Iterator[None]:
        """Makes each recorded launch the one in progress, as a graph would."""
        with self._builder.count(0, self._load(times)), self._builder.count(0, count) as number:
            self._copy(self._launch_in_progress, self._entry(number, _LAUNCH_BYTES), _LAUNCH_BYTES)
            yield

    def release(self) -> None:
        self._builder.call("free", self._start)

    @contextmanager
    def _if_it_starts(self) -> Iterator[None]:
        builder = self._builder
        with builder.when(self._value(f"icmp eq ptr {self._start}, null")):
            memory = builder.call("malloc", _CAPACITY * (_LAUNCH_BYTES + self._parameter_bytes))
            builder.do(f"store ptr {memory}, ptr {self._memory}")
        is_free = self._value(f"xor i1 {self._value(f'load i1, ptr {self._is_recording}')}, true")
        with builder.when(
            self._value(f"and i1 {is_free}, {self._value(f'icmp ne ptr {self._start}, null')}")
        ):
            builder.do(f"store i1 true, ptr {self._is_recording}")
            builder.do(f"store i64 0, ptr {self._count}")
            yield

    def _finish(self, left: str, trips: str, replay: Replay, play: Callable[[str, str, str], None]) -> None:
        builder, count = self._builder, self._load(self._count)
        builder.do(f"store i1 false, ptr {self._is_recording}")
        wanted = self._value(f"udiv i64 {self._load(left)}, {trips}")
        fits = self._value(f"icmp ule i64 {count}, {_CAPACITY}")
        pays = self._value(f"icmp uge i64 {wanted}, {replay.times}")
        with builder.when(self._value(f"and i1 {fits}, {pays}")):
            times = builder.stack_slot("times", "i64")
            builder.do(f"store i64 {wanted}, ptr {times}")
            play(self._start, count, times)
            played = self._load(times)
            self._add(left, self._value(f"sub i64 0, {self._value(f'mul i64 {played}, {trips}')}"))
            self._add(f"{self._call}->launches", self._value(f"mul i64 {played}, {count}"))

    @property
    def _start(self) -> str:
        return self._value(f"load ptr, ptr {self._memory}")

    @property
    def _launch_in_progress(self) -> str:
        return f"{self._call}->{abi.LAUNCH[0]}"

    def _entry(self, number: str, size: int, first: int = 0) -> str:
        offset = self._value(f"add i64 {self._value(f'mul i64 {number}, {size}')}, {first}")
        return self._value(f"getelementptr i8, ptr {self._start}, i64 {offset}")

    def _copy(self, destination: str, source: str, size: int) -> None:
        self._builder.do(f"call void @llvm.memcpy(ptr {destination}, ptr {source}, i64 {size}, i1 false)")

    def _load(self, slot: str) -> str:
        return self._value(f"load i64, ptr {slot}")

    def _add(self, slot: str, amount: object) -> str:
        total = self._value(f"add i64 {self._load(slot)}, {amount}")
        self._builder.do(f"store i64 {total}, ptr {slot}")
        return total
