"""Measures a compiled function: its compile, its transfers and its runs, each apart."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from polyacc import api
from polyacc.codegen import ptxas
from polyacc.dispatch import JitFunction
from polyacc.dispatch.copies import arrays_in
from polyacc.dispatch.profiling import format_seconds
from polyacc.frontend.protocol import Source
from polyacc.measuring.timing import LONG_RUN_S, Arguments, Timing, fresh_copies, time_runs
from polyacc.options import Options, Target
from polyacc.runtime import cuda
from polyacc.runtime.arrays import copy_to
from polyacc.settings import Settings

_SECTOR_BYTES = 32


@dataclass(frozen=True, slots=True)
class Measurement:
    """What does not apply to the target is None."""

    #: Of the first call, with the compiler already imported.
    compile_s: float
    #: Those of its kernels, each named once.
    strategies: tuple[str, ...] = ()
    #: Why ordered code took the call, if it did.
    fallback: str | None = None
    launches: int | None = None
    #: Of a whole call, with the arrays already on the device.
    time: Timing | None = None
    #: What a call with host arrays adds.
    transfer_s: float | None = None
    transfer_bytes: int | None = None
    global_sectors: int | None = None
    bank_conflicts: int | None = None
    #: From ptxas: the most that any of its kernels uses, and the spills of all of them.
    registers: int | None = None
    spill_bytes: int | None = None


@dataclass(frozen=True, slots=True)
class Footprint:
    #: The arguments that a call writes.
    written: frozenset[str]
    #: The size of the arrays that it touches, each counted once.
    bytes: int


def footprint(source: Source, arguments: Arguments) -> Footprint:
    """It runs only the front end."""
    call = JitFunction(source, Settings("cpu")).prepare((), arguments)
    usage = call.signature.usage
    written = (
        name
        for name, value in arguments.items()
        for _, array in arrays_in(value)
        if any(np.may_share_memory(array, call.views[view]) for view in usage.written)
    )
    return Footprint(frozenset(written), sum(call.views[name].nbytes for name in usage.touched))


def _double(x: Any) -> None:
    for i in range(len(x)):
        x[i] *= 2


def warm_up(target: Target) -> None:
    """Pays what only a process's first compile costs, and leaves CUDA unstarted."""
    x = np.ones(1 << 12)
    function = api.jit(_double, target="sim" if target == "sim" else "cpu")
    function.profile(x)
    function.explain(x)
    if target != "cpu":
        function.compile(x, arch=Options("cuda").arch)


def measure(
    function: JitFunction,
    arguments: Arguments,
    target: Target,
    seconds: float,
    check: Callable[[Arguments], None] = lambda used: None,
) -> Iterator[Measurement]:
    """Yields what is known so far, after each step. `arguments` stay as they are.

    `check` is given the arguments after the first call, and raises if they are wrong.
    """
    gpu = cuda.open_device() if target == "cuda" else None
    written = footprint(function.source, arguments).written
    on_host = fresh_copies(arguments, written, np.copy)
    used = next(on_host)
    first = function.profile(**used)
    check(used)
    found = Measurement(first.compile_s, _strategies(function, used), first.fallback, first.launches)
    if target == "sim":
        found = replace(found, global_sectors=first.global_sectors, bank_conflicts=first.bank_conflicts)
    else:
        found = replace(found, time=Timing.of(first.run_s))
    yield found
    if gpu:
        # The first call also set up the memory pool and the staging buffers.
        later = first if first.run_s > LONG_RUN_S else function.profile(**next(on_host))
        found = replace(found, transfer_s=later.transfer_s, transfer_bytes=later.transfer_bytes)
    if target != "cpu" and not first.fallback:
        code = function.compile(**used)
        yield (found := _with_resources(found, code.ptx, code.arch))
    if target != "sim" and first.run_s < LONG_RUN_S:
        inputs = fresh_copies(arguments, written, lambda array: copy_to(array, gpu)) if gpu else on_host

        def run(given: Arguments) -> None:
            function(**given)
            if gpu:
                gpu.synchronize()

        found = replace(found, time=time_runs(run, inputs, seconds))
    yield found


def measure_compile(function: JitFunction, arguments: Arguments) -> Measurement:
    """What can be learnt of the GPU code without running it. `function` must be for `sim` or `cuda`."""
    started = perf_counter()
    code = function.compile(**arguments)
    found = Measurement(perf_counter() - started, fallback=code.variant.serial_reason)
    return _with_resources(replace(found, strategies=_strategies(function, arguments)), code.ptx, code.arch)


def _strategies(function: JitFunction, arguments: Arguments) -> tuple[str, ...]:
    kernels = function.explain(**arguments).to_dict()["kernels"]
    return tuple(dict.fromkeys(kernel["strategy"] for kernel in kernels))


def _with_resources(found: Measurement, ptx: str, arch: str) -> Measurement:
    if not (ptx and ptxas.find_ptxas()):
        return found
    kernels = ptxas.assemble(ptx, arch).values()
    return replace(
        found,
        registers=max((kernel.registers for kernel in kernels), default=0),
        spill_bytes=sum(kernel.spill_bytes for kernel in kernels),
    )


def least_sectors(least_bytes: int) -> int:
    return max(-(-least_bytes // _SECTOR_BYTES), 1)


def describe_measurement(found: Measurement, least_bytes: int) -> dict[str, str]:
    """By heading, for a table. It leaves out what does not apply."""
    cells = {"time": str(found.time)} if found.time else {}
    if found.global_sectors is not None:
        least = least_sectors(least_bytes)
        cells |= {"sectors": f"{found.global_sectors:,}", "least": f"{least:,}"}
        cells["ratio"] = f"{found.global_sectors / least:,.2f}"
    counts = {
        "bank conflicts": found.bank_conflicts,
        "launches": found.launches,
        "registers": found.registers,
        "spilled bytes": found.spill_bytes,
    }
    cells |= {heading: f"{count:,}" for heading, count in counts.items() if count is not None}
    # The simulator's compile, with its counters, says nothing of a GPU's.
    times = {
        "transfer": found.transfer_s,
        "compile": found.compile_s if found.global_sectors is None else None,
    }
    return cells | {heading: format_seconds(time) for heading, time in times.items() if time is not None}
