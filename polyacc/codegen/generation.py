"""A program to code."""

from __future__ import annotations

from polyacc.codegen import vector_math
from polyacc.codegen.code import Code, Instrumentation, KernelCode
from polyacc.codegen.cpu import CpuEmitter
from polyacc.codegen.emitter import Module
from polyacc.codegen.host import emit_host
from polyacc.codegen.kernel import can_fault
from polyacc.codegen.nvptx import NvptxEmitter, compile_to_ptx
from polyacc.codegen.simulated import SimulatedEmitter
from polyacc.ir import Fault, Program
from polyacc.ir.layout import parameter_layout, shared_layout
from polyacc.options import Options

_EMITTERS: dict[str, type[NvptxEmitter | CpuEmitter]] = {
    "cuda": NvptxEmitter,
    "sim": SimulatedEmitter,
    "cpu": CpuEmitter,
}


def code_for(program: Program, options: Options, instrumentation: Instrumentation) -> Code:
    if options.target != "sim":
        instrumentation = Instrumentation.NONE
    faults: dict[Fault, int] = {}
    vectorised = vector_math.wanted_by(program, options)
    device, host = (Module(options, instrumentation, faults, vectorised) for _ in range(2))
    has_fault_record = any(map(can_fault, program.kernels))
    kernels = []
    for number, kernel in enumerate(program.kernels):
        emitter = _EMITTERS[options.target](device, kernel, has_fault_record)
        emitter.define(number, program.may_overlap)
        layout, shared_bytes = parameter_layout(emitter.parameters), shared_layout(kernel.shared).size
        sizes, sites = (layout, kernel.max_threads, shared_bytes), tuple(emitter.sites)
        kernels.append(KernelCode(kernel.name, kernel.parameters, *sizes, sites, kernel.is_cooperative))
    host_sites = emit_host(host, program, kernels, has_fault_record)
    device_llvm, ptx = device.text(), ""
    if options.target == "cuda":
        device_llvm, ptx = compile_to_ptx(device_llvm, options.arch)
    return Code(
        options.target,
        instrumentation,
        host.text(),
        device_llvm,
        ptx,
        program.parameters,
        program.results,
        tuple(kernels),
        tuple(faults),
        host_sites,
    )
