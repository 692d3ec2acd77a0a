"""`polyacc bench`: one function beside the C compiler's code, Polly's and the machine's bandwidth."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from polyacc.cli import reference
from polyacc.dispatch import JitFunction
from polyacc.dispatch.profiling import format_seconds
from polyacc.dispatch.verification import Contender, Trial, compare_runs
from polyacc.frontend.c import CSource
from polyacc.frontend.protocol import Source
from polyacc.measuring import machine
from polyacc.measuring.isolation import within
from polyacc.measuring.measurement import Measurement, describe_measurement, footprint, measure, warm_up
from polyacc.measuring.timing import Arguments, Timing, collect_times, fresh_copies, time_runs
from polyacc.runtime.pool import thread_count
from polyacc.settings import Settings

FORMAT_VERSION = 1
_OPTIMISED = ("-O3", "-march=native", "-ffp-contract=fast")


@dataclass(frozen=True, slots=True)
class Limits:
    #: To spend on the timed runs of each contender.
    seconds: float
    #: For each step in all.
    cap: float


@dataclass(frozen=True, slots=True)
class Report:
    function: str
    target: str
    hardware: str
    polyacc: Measurement
    checked: str
    #: Each array that the function touches, once.
    least_bytes: int
    copy_bytes_per_s: float | None = None
    peer: str | None = None
    peer_time: Timing | None = None
    #: Only for C. Without a time, the text says why there is none.
    polly: str | None = None
    polly_time: Timing | None = None

    def as_json(self) -> str:
        return json.dumps({"version": FORMAT_VERSION, **asdict(self)}, indent=2) + "\n"

    def __str__(self) -> str:
        ours = self.polyacc
        rows = describe_measurement(ours, self.least_bytes)
        if rate := self.copy_bytes_per_s:
            floor = format_seconds(self.least_bytes / rate)
            rows["floor"] = f"{floor}, to move {self.least_bytes:,} bytes at {rate / 1e9:,.1f} GB/s"
        for row, peer, time in (
            ("beside", self.peer, self.peer_time),
            ("Polly", self.polly, self.polly_time),
        ):
            if ours.time and time:
                speed = time.median_s / ours.time.median_s
                rows[row] = f"{time} for {peer}: polyacc is {speed:,.2f} times as fast"
            elif peer:
                rows[row] = peer
        rows["check"] = self.checked
        heading = f"{self.function} on {self.target} ({self.hardware})"
        return "\n".join([heading, *(f"  {name:<15} {text}" for name, text in rows.items())])


def bench(
    source: Source,
    arguments: Arguments,
    settings: Settings,
    limits: Limits,
    flags: Sequence[str],
    check: Callable[[JitFunction], object],
) -> Report:
    """`flags` are for the C compiler. `check` describes the agreement with a reference, or raises."""
    touched = footprint(source, arguments)
    target = machine.choose_target(settings)
    function = JitFunction(source, replace(settings, target=target))
    warm_up(target)

    def from_cold() -> Iterator[Measurement]:
        os.environ["POLYACC_CACHE"] = "0"  # in the child alone, so that its compile is a real one
        return measure(function, arguments, target, limits.seconds)

    # First, so that the C compiler's code never gets arrays that are too small.
    ours = within(limits.cap, from_cold).require()
    checked = within(limits.cap, lambda: [str(check(function))])
    verdict = f"not done: {checked.problem}" if checked.timed_out else checked.require()
    hardware, bandwidth = within(limits.cap, lambda: [machine.describe_with_bandwidth(target)]).require()
    report = Report(source.name, target, hardware, ours, verdict, touched.bytes, bandwidth)
    if target == "sim":
        return report
    inputs = fresh_copies(arguments, touched.written, np.copy)
    peers = _Peers(function, inputs, settings, flags, limits.seconds)
    theirs = within(limits.cap, lambda: [peers.plain()])
    peer, peer_time = theirs.latest or (f"nothing: {theirs.problem}", None)
    report = replace(report, peer=peer, peer_time=peer_time)
    if isinstance(source, CSource):
        ending = within(limits.cap, lambda: [peers.polly(source)])
        polly, polly_time = ending.latest or (f"not timed: {ending.problem}", None)
        report = replace(report, polly=polly, polly_time=polly_time)
    return report


@dataclass(frozen=True)
class _Peers:
    """Each gives its name and its time."""

    function: JitFunction
    inputs: Iterator[Arguments]
    settings: Settings
    flags: Sequence[str]
    seconds: float

    def plain(self) -> tuple[str, Timing]:
        """The C compiler's code where it can build the function, and otherwise polyacc's ordered code."""
        source = self.function.source
        if isinstance(source, CSource):
            with contextlib.suppress(reference.NoReference):
                return self._built(source, None)
        ordered = JitFunction(source, replace(self.settings, ordered=True))
        ordered(**next(self.inputs))
        return "ordered code on one core", time_runs(
            lambda given: ordered(**given), self.inputs, self.seconds
        )

    def polly(self, source: CSource) -> tuple[str, Timing | None]:
        try:
            name, timing = self._built(source, reference.find_polly(thread_count()))
        except reference.NoReference as reason:
            return f"not timed: {reason}", None
        return f"{name} with Polly", timing

    def _built(self, source: CSource, toolchain: reference.Toolchain | None) -> tuple[str, Timing]:
        """Raises Mismatch if its results are not polyacc's."""
        with tempfile.TemporaryDirectory() as folder:
            times: list[float] = []
            given, flags = next(self.inputs), [*self.flags, *_OPTIMISED]
            compiler, call = reference.build_reference(
                source, given, flags, Path(folder), times.append, toolchain
            )
            name = f"{compiler} {' '.join(_OPTIMISED[:2])}"
            ours = Contender(source.name, self.function)
            compare_runs(ours, Contender(name, call), Trial((), given, (), {}), exact=False)

            def time_one() -> float:
                if not times:  # Each run is a fresh process, so the one that was checked counts too.
                    call(**next(self.inputs))
                return times.pop()

            return name, collect_times(time_one, self.seconds)
