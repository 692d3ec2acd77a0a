"""`tune`: runs the candidates on copies of a call's arguments, checks each, and records the fastest."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any

from polyacc.compiled import Choice
from polyacc.dispatch import routing
from polyacc.dispatch.calls import Call
from polyacc.dispatch.dispatcher import Dispatcher
from polyacc.dispatch.profiling import Profile, format_seconds
from polyacc.dispatch.verification import Trial, difference_between, observe
from polyacc.options import Pins
from polyacc.tuning import record
from polyacc.tuning.search import Attempt, search

#: A candidate is timed again while its runs so far have taken less than this.
_TIMING_S = 0.2
_MOST_RUNS = 7
#: The simulator has no times. Its counters are weighed by a launch's latency and a sector's share of the
#: bandwidth on a large GPU.
_LAUNCH_S = 4e-6
_SECTOR_S = 32 / 3e12


@dataclass(frozen=True)
class Tuning:
    function: str
    device: str
    #: Whether the seconds are a model of the simulator's counters, and not measured.
    is_modelled: bool
    best: Attempt
    #: The untuned one first.
    attempts: tuple[Attempt, ...]
    path: Path

    def to_dict(self) -> dict[str, Any]:
        return {
            "function": self.function,
            "device": self.device,
            "modelled": self.is_modelled,
            "pins": dict(self.best.pins),
            "seconds": self.best.seconds,
            "untuned_seconds": self.attempts[0].seconds,
            "attempts": [
                {"pins": dict(a.pins), "seconds": a.seconds, "problem": a.problem} for a in self.attempts
            ],
            "record": str(self.path),
        }

    def __str__(self) -> str:
        lines = [f"{self.function} on {self.device}" + ", as modelled from its counters" * self.is_modelled]
        for attempt in self.attempts:
            time = "rejected" if attempt.seconds is None else format_seconds(attempt.seconds)
            pins = " ".join(f"{name}={value}" for name, value in attempt.pins) or "untuned"
            remark = "(best)" if attempt is self.best else attempt.problem
            lines.append(f"  {time:>9}  {pins}  {remark}".rstrip())
        return "\n".join([*lines, f"recorded in {self.path}"])

    __repr__ = __str__


def tune(
    dispatcher: Dispatcher, call: Call, bound: tuple[Any, ...], trial: Trial, budget_s: float, exact: bool
) -> Tuning:
    """The untuned code is the reference: ordered code could take hours at the sizes worth tuning."""
    deadline = perf_counter() + budget_s
    settings, name = replace(dispatcher.settings, target=call.options.target), dispatcher.source.name
    if settings.pins is not None:
        raise ValueError(f"{name} has pinned choices, which take the place of tuning")
    if reason := routing.choose(replace(call, options=replace(call.options, pins=())), debug=True).reason:
        raise ValueError(f"{name} has nothing to tune, since it runs in order: {reason}")

    def attempt(pins: Pins, want: dict[str, Any] | None) -> tuple[Attempt, dict[str, Any]]:
        candidate = Dispatcher(
            dispatcher.source, replace(settings, pins=pins, strict=False, debug=True, quiet=True)
        )
        profiles: list[Profile] = []
        choices: list[Choice] = []

        def run(*args: Any, **kwargs: Any) -> Any:
            prepared = candidate.prepare((*bound, *args), kwargs)
            choices[:] = routing.choose(prepared, debug=True).build.variant.choices
            profiles.append(Profile(name))
            return candidate.run(prepared, profiles[-1])

        seen, error = observe(run, trial)
        if error:
            raise error
        if problem := profiles[0].fallback or (
            want is not None and difference_between(seen, want, trial, exact)
        ):
            return Attempt(pins, None, problem=problem), seen
        while call.options.target != "sim" and _wants_another(profiles):
            observe(run, trial)
        return Attempt(pins, min(map(_seconds, profiles)), tuple(choices)), seen

    untuned, reference = attempt((), None)
    if untuned.problem:
        raise ValueError(f"{name} has nothing to tune, since it runs in order: {untuned.problem}")

    def checked_attempt(pins: Pins) -> Attempt:
        try:
            return attempt(pins, reference)[0]
        except Exception as error:  # too many registers for its block, say
            return Attempt(pins, None, problem=f"{type(error).__name__}: {error}".splitlines()[0])

    best, attempts = search(untuned, checked_attempt, deadline, f"tuning {name}")
    path = record.save(call.function, call.values, call.options, best.pins)
    dispatcher.forget_routes(call)
    return Tuning(
        name, record.device_name(call.options), call.options.target == "sim", best, tuple(attempts), path
    )


def _wants_another(profiles: list[Profile]) -> bool:
    """The first run warms the caches and the clocks, so there are at least two."""
    return len(profiles) < 2 or (
        len(profiles) < _MOST_RUNS and sum(each.run_s for each in profiles) < _TIMING_S
    )


def _seconds(profile: Profile) -> float:
    if profile.global_sectors is None:
        return profile.run_s
    return profile.launches * _LAUNCH_S + profile.global_sectors * _SECTOR_S
