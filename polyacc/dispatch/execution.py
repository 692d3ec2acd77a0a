"""One run of native code on a call's arrays."""

from __future__ import annotations

from time import perf_counter

from polyacc.codegen import Instrumentation
from polyacc.dispatch.calls import Call
from polyacc.dispatch.profiling import Profile
from polyacc.dispatch.routing import Route
from polyacc.runtime import cuda
from polyacc.runtime.memory import SimulatedMemory
from polyacc.runtime.outcome import Outcome
from polyacc.runtime.staging import Stage

_SIMULATED = SimulatedMemory()


def execute(call: Call, route: Route, instrumentation: Instrumentation, profile: Profile | None) -> Outcome:
    """Unless the run succeeds, nothing is copied out, and the arrays that the plan saves are put back."""
    executable, module = route.build.load(instrumentation)
    is_simulated = route.build.options.target == "sim"
    gpu = cuda.open_device() if module else None
    stage = Stage(call.views, _SIMULATED if is_simulated else gpu)
    started = perf_counter()
    try:
        stage.load(route.transfers, call.storages, gpu)
        values = {**call.scalars, **route.placement.values, **route.transfers.untouched, **stage.addresses}
        buffers = stage.buffers() if is_simulated and instrumentation is Instrumentation.CHECKED else None
        staged = perf_counter()
        outcome = executable.run(values, cuda.Session(gpu, module) if gpu and module else None, buffers)
        if gpu:
            gpu.synchronize()
        run_s = perf_counter() - staged
        if outcome.raised:
            stage.roll_back()
        else:
            stage.commit()
    except BaseException:
        stage.roll_back()
        raise
    finally:
        stage.close()
    if profile:
        profile.add(route, outcome, stage.bytes_moved, perf_counter() - started - run_s, run_s)
    return outcome
