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


def time_runs(run: Callable[[Any], object], inputs: Iterator[Any], seconds: float) -> Timing:
    """Spends about `seconds`. Taking the next of `inputs` counts toward that, but is not timed."""
    times: list[float] = []
    deadline = perf_counter() + seconds
    for given in inputs:
        started = perf_counter()
        run(given)
        times.append(perf_counter() - started)
        is_enough = len(times) >= _FEWEST_RUNS or times[-1] > LONG_RUN_S
        if len(times) == _MOST_RUNS or (is_enough and perf_counter() > deadline):
            break
    return Timing.of(*times)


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
