"""The calls into LLVM: parsing, optimising, and making PTX or machine code."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from polyacc.processors import this_processor

#: Held around all use of LLVM. A fork waits for it, so that the child finds LLVM at rest.
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


@functools.cache
def binding() -> Any:
    """llvmlite, which is slow to import."""
    with lock:
        import llvmlite.binding

        llvmlite.binding.initialize_all_targets()
        llvmlite.binding.initialize_all_asmprinters()
        # nvcc's default, on which libdevice's stated error bounds rest.
        llvmlite.binding.set_option("polyacc", "-nvvm-reflect-add=__CUDA_PREC_SQRT=1")
        if llvmlite.binding.get_process_triple().startswith("x86_64"):
            # It would turn the minima of a dynamic program into branches, which the data makes unpredictable.
            llvmlite.binding.set_option("polyacc", "-x86-cmov-converter=false")
        return llvmlite.binding


@functools.cache
def gpu(arch: str) -> Any:
    return binding().Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(cpu=arch, opt=3)


@functools.cache
def this_cpu(level: int = 2) -> Any:
    llvm, processor = binding(), this_processor()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=processor.name,
        features=processor.features,
        opt=level,
        reloc="pic",
        codemodel="small",
    )


@dataclass(frozen=True)
class Unit:
    """A parsed module and the machine that it is for."""

    module: Any
    machine: Any
    context: Any

    def undefined_functions(self) -> list[str]:
        declared = (function.name for function in self.module.functions if function.is_declaration)
        return [name for name in declared if not name.startswith("llvm.")]

    def link_library(self, bitcode: bytes) -> None:
        """Takes only the functions that are used, which is what keeps the optimiser quick."""
        library = binding().parse_bitcode(bitcode, self.context)
        library.triple, library.data_layout = self.module.triple, self.module.data_layout
        external = binding().Linkage.external
        for function in library.functions:
            if function.linkage == external and not function.is_declaration:
                function.linkage = "linkonce_odr"
        self.module.link_in(library)
        for function in self.module.functions:
            if function.linkage == binding().Linkage.linkonce_odr:
                function.linkage = "internal"

    def optimise(self, level: int, unroll: bool, vectorise: bool) -> None:
        with binding().create_pipeline_tuning_options(speed_level=level) as tuning:
            tuning.loop_vectorization = tuning.loop_interleaving = tuning.slp_vectorization = vectorise
            tuning.loop_unrolling = unroll
            builder = binding().create_pass_builder(self.machine, tuning)
            with builder, builder.getModulePassManager() as passes:
                passes.run(self.module, builder)
                # Closing it frees nothing, since llvmlite's first base class hides the method that would.
                binding().newpassmanagers.NewPassManager._dispose(passes)
                passes.detach()

    def assembly(self) -> str:
        return str(self.machine.emit_assembly(self.module))

    def object_code(self) -> bytes:
        return bytes(self.machine.emit_object(self.module))


@contextmanager
def parsed(text: str, machine: Any) -> Iterator[Unit]:
    """Raises RuntimeError for text that is not valid IR. A context of its own keeps memory flat."""
    header = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    with (
        lock,
        binding().create_context() as context,
        binding().parse_assembly(header + text, context) as module,
    ):
        module.name = "polyacc"
        module.verify()
        yield Unit(module, machine, context)
