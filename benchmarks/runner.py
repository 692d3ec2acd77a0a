"""Runs one kernel: first its peers, then polyacc, each in a process of its own and under a time cap."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic, perf_counter
from typing import Any

import polyacc
from benchmarks.ceilings import floor_of
from benchmarks.checking import Reference, outputs_of, require_equal
from benchmarks.kernels import Kernel
from benchmarks.kernels.definition import Extents
from benchmarks.peers import Absent, Peer, find_peer
from benchmarks.results import PLAIN_PYTHON, Machine, PeerResult, Result
from polyacc.dispatch import JitFunction
from polyacc.measuring.isolation import Ending, within
from polyacc.measuring.measurement import Measurement, footprint, measure, measure_compile
from polyacc.measuring.timing import LONG_RUN_S, Arguments, Timing, fresh_copies, time_runs
from polyacc.options import Target

#: How many even shares of the remaining time a contender on the target may take. Most need less than one.
_SHARES = 10


class Budget:
    """Deals out the time, so that the last contender ends within it however slow the others are."""

    def __init__(self, seconds: float, cap: float, contenders: int) -> None:
        self._deadline = monotonic() + seconds
        self._cap = cap
        self._waiting = contenders

    def take(self, shares: int) -> float:
        """The next contender's cap."""
        self._waiting -= 1
        remaining = max(self._deadline - monotonic(), 0)
        return min(self._cap, remaining * shares / (shares + self._waiting))


@dataclass(frozen=True)
class Plan:
    target: Target
    machine: Machine
    peers: Sequence[str]
    budget: Budget
    #: To spend on each contender's timed runs.
    seconds: float
    #: Lower caps for some peers.
    caps: Mapping[str, float] = field(default_factory=dict)


def compile_kernel(kernel: Kernel, size: str | Extents, plan: Plan) -> Result:
    # The simulator's kernels are the GPU's, and explaining them needs no driver.
    function, arguments = polyacc.jit(kernel.loops, target="sim"), _arguments(kernel, size)
    ending = within(plan.budget.take(_SHARES), lambda: [measure_compile(function, arguments)])
    return _result(kernel, size, plan, ending)


def run_kernel(kernel: Kernel, size: str | Extents, plan: Plan) -> Result:
    function, arguments = polyacc.jit(kernel.loops, target=plan.target), _arguments(kernel, size)
    peers, reference = _run_peers(kernel, arguments, footprint(function.source, arguments).written, plan)

    def check(used: Arguments) -> None:
        if reference:
            require_equal(kernel, kernel.outputs_in(list(used.values())), reference)
        else:
            _check_small(kernel, function)

    work = partial(measure, function, arguments, plan.target, plan.seconds, check)
    result = _result(kernel, size, plan, within(plan.budget.take(_SHARES), work))
    if result.polyacc:
        result = replace(result, checked_against=reference.name if reference else PLAIN_PYTHON)
    return result if plan.target == "sim" else replace(result, peers=peers)


def _arguments(kernel: Kernel, size: str | Extents) -> Arguments:
    return dict(zip(kernel.parameters, kernel.arguments(size), strict=True))


def _check_small(kernel: Kernel, function: JitFunction) -> None:
    reference = Reference(PLAIN_PYTHON, outputs_of(kernel, kernel.loops, "mini"))
    require_equal(kernel, outputs_of(kernel, function, "mini"), reference)


def _result(kernel: Kernel, size: str | Extents, plan: Plan, ending: Ending[Measurement]) -> Result:
    extents, least_bytes = kernel.extents(size), kernel.least_bytes(size)
    flops = kernel.flops(*extents)
    return Result(
        kernel.name,
        extents,
        flops,
        least_bytes,
        floor_of(plan.machine, kernel.dtype, flops, least_bytes),
        ending.latest,
        problem=ending.problem,
        failed=bool(ending.problem) and not ending.timed_out,
    )


def _run_peers(
    kernel: Kernel, arguments: Arguments, written: frozenset[str], plan: Plan
) -> tuple[dict[str, PeerResult], Reference | None]:
    results, reference = {}, None
    for name in plan.peers:
        # Beside a GPU, the peers on the host would use up any time that they were given.
        shares = 1 if plan.target == "cuda" and name != "library" else _SHARES
        try:
            peer = find_peer(name, kernel, plan.target)
        except Absent as reason:
            plan.budget.take(shares)
            results[name] = PeerResult(name, problem=str(reason))
            continue
        inputs = fresh_copies(arguments, written, peer.load)
        cap = min(plan.budget.take(shares), plan.caps.get(name, math.inf))
        ending = within(cap, partial(_time_peer, kernel, peer, inputs, reference, plan))
        results[name] = PeerResult(peer.method, ending.latest and ending.latest[0], ending.problem)
        if ending.findings and (outputs := ending.findings[0][1]):
            reference = Reference(peer.method, outputs)
    return results, reference


def _time_peer(
    kernel: Kernel, peer: Peer, inputs: Iterator[Arguments], reference: Reference | None, plan: Plan
) -> Iterator[tuple[Timing, list[Any] | None]]:
    """Yields the time so far, with the outputs if there is no reference yet."""

    def run(arguments: Arguments) -> Any:
        outputs = peer.run(*arguments.values())
        peer.wait(outputs)
        return outputs

    if peer.warms_up_small:
        peer.run(*kernel.arguments("mini"))
    given, started = next(inputs), perf_counter()
    returned = run(given)
    first = Timing.of(perf_counter() - started)
    outputs = peer.outputs(returned)
    if reference:
        require_equal(kernel, outputs, reference)
    yield first, None if reference else outputs
    if plan.target != "sim" and not (peer.warms_up_small and first.median_s > LONG_RUN_S):
        yield time_runs(run, inputs, plan.seconds), None
