"""The target `auto`: picks the CPU or the GPU for a call."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from polyacc.cost.times import BEST_GPU, Demand, cpu_seconds, gpu_seconds
from polyacc.cost.work import work_of
from polyacc.devices import device_of
from polyacc.dispatch import routing
from polyacc.dispatch.calls import Call
from polyacc.ir import source_name
from polyacc.report import Verdict
from polyacc.runtime import cuda
from polyacc.runtime.pool import thread_count


def pick(on_cpu: Call, on_gpu: Callable[[], Call], debug: bool) -> Call:
    """The same call, examined for either target. `on_gpu` is called only where there is a GPU."""
    signature, geometry = on_cpu.signature, on_cpu.geometry
    key = [value for name, value in on_cpu.scalars.items() if name in signature.work.depends_on]
    known = geometry.verdict
    if known is None or known[0] != key:
        known = geometry.verdict = key, _weigh(on_cpu, on_gpu, debug)
    call = on_gpu() if known[1].target == "cuda" else on_cpu
    call.verdict = known[1]
    return call


def _weigh(call: Call, on_gpu: Callable[[], Call], debug: bool) -> Verdict:
    """The cheapest questions come first, so that small work neither starts CUDA nor compiles for it."""
    demand = _demand(call)
    verdict = Verdict(
        "cpu",
        "the work would not pay for the transfers and launches of any GPU",
        operations=round(demand.counts.operations),
        bytes=round(demand.bytes),
        transfer_bytes=sum(demand.copies),
        cpu_s=cpu_seconds(demand, thread_count()),
        gpu_s=gpu_seconds(demand, BEST_GPU),
        guessed_lines=tuple(sorted(demand.counts.guessed)),
    )
    resident = next((name for name in call.signature.usage.touched if name in call.storages), None)
    if resident is None and not verdict.gpu_is_faster:
        return verdict
    gpu = call.gpu or cuda.find_device()
    if gpu is None:
        return replace(verdict, reason="there is no usable GPU", gpu_s=None)
    device = device_of(gpu.arch)
    verdict = replace(verdict, gpu_s=gpu_seconds(demand, device))
    if resident is not None:
        return replace(verdict, target="cuda", reason=f"`{source_name(resident)}` is a device array")
    if not verdict.gpu_is_faster:
        return replace(verdict, reason="the work would not pay for the transfers and launches")
    if sum(call.views[name].nbytes for name in call.signature.usage.touched) > gpu.total_bytes:
        return replace(verdict, reason="the arrays do not fit in the GPU's memory", gpu_s=None)
    candidate = on_gpu()
    route = routing.choose(candidate, debug)
    if route.reason:
        return replace(verdict, reason="it has no GPU kernels", gpu_s=None)
    host = work_of(route.build.variant.program.host).count(candidate.values)
    verdict = replace(verdict, gpu_s=gpu_seconds(demand, device, host), launches=round(host.launches))
    if not verdict.gpu_is_faster:
        return replace(verdict, reason="its kernels would be too many or too narrow for the GPU")
    return replace(verdict, target="cuda", reason="the work pays for the transfers and launches")


def _demand(call: Call) -> Demand:
    usage = call.signature.usage
    counts = call.signature.work.count(call.values)
    sizes = {name: call.views[name].nbytes for name in usage.touched if name not in call.same}
    on_host = {name: size for name, size in sizes.items() if name not in call.storages}
    written = {call.same.get(name, name) for name in usage.written}
    read = {call.same.get(name, name) for name in call.signature.read}
    copies = (size for moved in (read, written) for name, size in on_host.items() if name in moved)
    return Demand(counts, min(counts.bytes, sum(sizes.values())), tuple(copies))
