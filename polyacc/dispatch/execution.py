"""One run of native code on a call's arrays."""

from __future__ import annotations

from time import perf_counter

from polyacc.codegen import Instrumentation
from polyacc.dispatch.calls import Call
from polyacc.dispatch.profiling import Profile
from polyacc.dispatch.routing import Route
from polyacc.runtime import cuda
from polyacc.runtime.cuda import Gpu
from polyacc.runtime.executable import Executable
from polyacc.runtime.memory import SimulatedMemory
from polyacc.runtime.outcome import Outcome
from polyacc.runtime.session import Session
from polyacc.runtime.staging import Stage

_SIMULATED = SimulatedMemory()


def execute(call: Call, route: Route, instrumentation: Instrumentation, profile: Profile | None) -> Outcome:
    """Unless the run succeeds, nothing is copied out, and the arrays that the plan saves are put back."""
    executable, target = route.build.load(instrumentation), route.build.options.target
    if target != "cuda":
        return _execute(call, route, executable, None, None, profile)
    gpu = call.gpu or cuda.open_device()
    with gpu.current():
        return _execute(call, route, executable, gpu, executable.session_on(gpu), profile)


def _execute(
    call: Call,
    route: Route,
    executable: Executable,
    gpu: Gpu | None,
    session: Session | None,
    profile: Profile | None,
) -> Outcome:
    code = executable.code
    stage = Stage(call.views, _SIMULATED if code.target == "sim" else gpu)
    started = perf_counter()
    try:
        stage.load(route.transfers, call.storages, gpu)
        values = {**call.scalars, **route.placement.values, **route.transfers.untouched, **stage.addresses}
        buffers = stage.buffers() if code.instrumentation is Instrumentation.CHECKED else None
        staged = perf_counter()
        outcome = executable.run(values, session, buffers)
        # A kernel's error must show before anything is copied out.
        if gpu and (profile or not call.gpu or any(move.copy_out for move in route.transfers.moves)):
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
