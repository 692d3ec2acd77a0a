"""Tries one choice at a time, keeping each change that is faster, until none is or the time is up."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import perf_counter

from tqdm.auto import tqdm

from polyacc.compiled import Choice
from polyacc.options import Pins, as_pins

#: A change must gain this much, so that noise does not end up in the record.
_LEAST_GAIN = 1.03


@dataclass(frozen=True)
class Attempt:
    pins: Pins
    #: None if it was rejected, for `problem`.
    seconds: float | None
    choices: tuple[Choice, ...] = ()
    problem: str = ""


def search(
    first: Attempt, attempt: Callable[[Pins], Attempt], deadline: float, label: str
) -> tuple[Attempt, list[Attempt]]:
    """The best attempt, and all of them. One that has started is finished even after the deadline."""
    best, tried = first, {first.pins: first}
    total = max(deadline - perf_counter(), 0)
    with tqdm(
        total=total, desc=label, bar_format="{desc} {bar} {elapsed}{postfix}", leave=False, disable=None
    ) as bar:
        while perf_counter() < deadline:
            pins = next((each for each in _neighbours(best) if each not in tried), None)
            if pins is None:
                break
            latest = tried[pins] = attempt(pins)
            if latest.seconds is not None and latest.seconds * _LEAST_GAIN < (best.seconds or 0):
                best = latest
            bar.set_postfix_str(f"{len(tried)} tried", refresh=False)
            bar.update(min(total - (deadline - perf_counter()), total) - bar.n)
    return best, list(tried.values())


def _neighbours(attempt: Attempt) -> Iterator[Pins]:
    """Every choice gets its first other candidate before any gets its second."""
    others = [
        [(choice.name, value) for value in choice.candidates if value != choice.value]
        for choice in attempt.choices
    ]
    for changes in itertools.zip_longest(*others):
        for name, value in filter(None, changes):
            yield as_pins({**dict(attempt.pins), name: value})
