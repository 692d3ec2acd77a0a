"""Repeated timed runs, each on the same data."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from polyacc.dispatch.copies import map_arrays
from polyacc.dispatch.profiling import format_seconds

_FEWEST_RUNS = 3
_MOST_RUNS = 50
#: A run that is longer than this is not repeated.
LONG_RUN_S = 1.0

Arguments = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Timing:
    median_s: float
    #: The distance between the quartiles, as a share of the median.
    spread: float
    runs: int

    @staticmethod
    def of(*times: float) -> Timing:
        low, median, high = statistics.quantiles(times, method="inclusive") if times[1:] else times * 3
        return Timing(median, (high - low) / median, len(times))

    def __str__(self) -> str:
        spread = f"±{self.spread / 2:.0%}" if self.runs > 1 else "once"
        return f"{format_seconds(self.median_s)} {spread}"


def collect_times(time_one: Callable[[], float], seconds: float) -> Timing:
    """Spends about `seconds` on runs that each give their own time."""
    times: list[float] = []
    deadline = perf_counter() + seconds
    while True:
        times.append(time_one())
        is_enough = len(times) >= _FEWEST_RUNS or times[-1] > LONG_RUN_S
        if len(times) == _MOST_RUNS or (is_enough and perf_counter() > deadline):
            return Timing.of(*times)


def time_runs(run: Callable[[Any], object], inputs: Iterator[Any], seconds: float) -> Timing:
    """Taking the next of `inputs` counts toward `seconds`, but is not timed."""

    def time_one() -> float:
        given, started = next(inputs), perf_counter()
        run(given)
        return perf_counter() - started

    return collect_times(time_one, seconds)


def fresh_copies(
    arguments: Arguments, written: Collection[str], load: Callable[[Any], Any]
) -> Iterator[Arguments]:
    """Without end. `load` copies an array; those that are only read are loaded once."""
    kept = {name: map_arrays(load, value) for name, value in arguments.items() if name not in written}
    while True:
        yield {
            name: map_arrays(load, value) if name in written else kept[name]
            for name, value in arguments.items()
        }
