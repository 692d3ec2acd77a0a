"""Runs one kernel: checks its result, then times it."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

import polyacc
from benchmarks.kernels import Kernel
from benchmarks.peers import Peer
from polyacc.dispatch.verification import first_difference, tolerance_for
from polyacc.options import Target

_FEWEST_RUNS = 3
_MOST_RUNS = 50


class WrongResult(Exception):
    pass


@dataclass(frozen=True)
class Timing:
    median_s: float
    min_s: float
    max_s: float
    runs: int


@dataclass(frozen=True)
class Measurement:
    kernel: str
    extent: int
    flops: int
    #: Of the first call in this process.
    compile_s: float
    launches: int
    #: Of a whole call with its arrays on the device. The simulator has counters instead.
    time: Timing | None = None
    counters: dict[str, int] | None = None
    peer: str | None = None
    peer_time: Timing | None = None


def measure(kernel: Kernel, extent: int, target: Target, peer: Peer | None, seconds: float) -> Measurement:
    """Spends about `seconds` on each contender's timed runs."""
    arguments = kernel.arguments(np.random.default_rng(0), extent)
    expected = _each_array(
        lambda array: array.astype(np.float64 if array.dtype.kind == "f" else array.dtype), arguments
    )
    kernel.library(np, *expected)
    tolerance = tolerance_for(arguments)

    function = polyacc.jit(kernel.loops, target=target, strict=True)
    ours = _each_array(polyacc.to_device if target == "cuda" else np.copy, arguments)
    first = function.profile(*ours)
    _check(f"{kernel.name} on {target}", [np.asarray(value) for value in ours], expected, tolerance)
    found = Measurement(kernel.name, extent, kernel.flops(extent), first.compile_s, first.launches)
    if target == "sim":
        report = first.to_dict()
        return replace(
            found, counters={key: report[key] for key in ("max_threads", "global_sectors", "bank_conflicts")}
        )
    found = replace(found, time=_time(lambda: function(*ours), seconds))
    if peer is None:
        return found

    theirs = _each_array(peer.xp.array, arguments)

    def run_peer() -> None:
        kernel.library(peer.xp, *theirs)
        peer.wait()

    run_peer()
    _check(f"{kernel.name} in {peer.name}", [peer.to_host(value) for value in theirs], expected, tolerance)
    return replace(found, peer=peer.name, peer_time=_time(run_peer, seconds))


def _each_array(change: Callable[[Any], Any], arguments: Sequence[Any]) -> list[Any]:
    return [change(value) if isinstance(value, np.ndarray) else value for value in arguments]


def _check(what: str, got: Sequence[Any], expected: Sequence[Any], tolerance: float) -> None:
    if difference := first_difference("arguments", tuple(got), tuple(expected), tolerance):
        raise WrongResult(f"{what} is wrong: {difference}")


def _time(run: Callable[[], object], seconds: float) -> Timing:
    times: list[float] = []
    while len(times) < _FEWEST_RUNS or (len(times) < _MOST_RUNS and sum(times) < seconds):
        started = perf_counter()
        run()
        times.append(perf_counter() - started)
    return Timing(statistics.median(times), min(times), max(times), len(times))
