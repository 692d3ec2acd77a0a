"""IR to LLVM and PTX: one emitter, with a thin layer for each target."""

from polyacc.codegen.code import Code, Instrumentation, KernelCode
from polyacc.codegen.generation import generate
from polyacc.codegen.nvptx import ARCHITECTURES

__all__ = ["ARCHITECTURES", "Code", "Instrumentation", "KernelCode", "generate"]
