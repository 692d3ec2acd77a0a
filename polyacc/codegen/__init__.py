"""IR to LLVM and PTX: one emitter, with a thin layer for each target."""

from polyacc.codegen.code import Code, Instrumentation, KernelCode
from polyacc.devices import DEVICES
from polyacc.ir import Program
from polyacc.options import Options

__all__ = ["ARCHITECTURES", "Code", "Instrumentation", "KernelCode", "generate"]

ARCHITECTURES = tuple(DEVICES)


def generate(
    program: Program, options: Options, instrumentation: Instrumentation = Instrumentation.NONE
) -> Code:
    """Needs no GPU, and compiles nothing for the CPU: an `Executable` does that."""
    from polyacc.codegen import generation  # A start from the disk cache needs no emitter.

    return generation.code_for(program, options, instrumentation)
