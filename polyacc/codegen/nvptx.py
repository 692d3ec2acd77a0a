"""Kernels for NVIDIA GPUs, and their PTX."""

from __future__ import annotations

import re

from polyacc import ir
from polyacc.codegen import abi, llvm
from polyacc.codegen.code import Region, Space
from polyacc.codegen.emitter import Address
from polyacc.codegen.kernel import KernelEmitter
from polyacc.codegen.toolkit import find_libdevice
from polyacc.ir import Op, Type
from polyacc.ir.layout import PACK_BYTES
from polyacc.ir.verify import InvalidIR

#: LLVM only warns about a name that it does not know, and then ends the process.
ARCHITECTURES = tuple(f"sm_{number}" for number in (75, 80, 86, 87, 89, 90, 100, 103, 120, 121))

_ADDRESS_SPACES = {
    "global": " addrspace(1)",
    "table": " addrspace(1)",
    "shared": " addrspace(3)",
    "private": "",
}
_REGISTERS = {"thread": "tid", "threads": "ntid", "block": "ctaid", "blocks": "nctaid"}
_ENTRY_NAME = re.compile(r"[A-Za-z]\w*|_\w+", re.ASCII)
#: From this size up, 2^-101, an addend gives the same sum whether or not subnormals are flushed.
_SWAMPS_SUBNORMALS = "0x39A0000000000000"
_FLUSH_IN_LIBDEVICE = '!llvm.module.flags = !{!2}\n!2 = !{i32 4, !"nvvm-reflect-ftz", i32 1}'

_FLOAT = r"(?:half|bfloat|float|double)"
#: Valid IR on which the NVPTX back end ends the process, or gives a wrong value.
_FATAL = re.compile(
    rf"= [su]itofp (?:nneg )?i128 |= fpto[su]i {_FLOAT} \S+ to i128|@llvm\.fpto[su]i\.sat\.i128"
    r"|(?<![%@.\w])(?:fp128|x86_fp80)\b(?![.:])|= frem "
    r"|(?:= atomicrmw|= cmpxchg|= load atomic|store atomic) .*(?<!%)\bi128\b"
    r"|@llvm\.(?:sin|cos|tan|atan2?|tanh|exp|exp10|log|log2|log10|pow|powi)\.f|@llvm\.exp2\.f64"
)


class NvptxEmitter(KernelEmitter):
    scope = 'syncscope("device") '

    def address_space(self, space: Space) -> str:
        return _ADDRESS_SPACES[space]

    def pack_alignment(self, address: Address, size: int) -> int:
        return size

    def geometry(self, expr: ir.Geometry) -> str:
        register = f"llvm.nvvm.read.ptx.sreg.{_REGISTERS[expr.register]}.{'xyz'[expr.axis]}"
        return self.value(f"zext i32 {self.value(f'call i32 @{register}()')} to i64")

    def shared_pointer(self, region: Region) -> str:
        name = f"@shared.{len(self.module.parts)}"
        self.module.parts.append(
            f"{name} = internal addrspace(3) global [{region.size} x i8] undef, align {PACK_BYTES}"
        )
        return name

    def barrier(self, lanes: str | None) -> None:
        if lanes is None:
            self.builder.do("call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)")
        else:
            self.builder.do(f"call void @llvm.nvvm.bar.warp.sync(i32 {lanes})")

    def shuffle(self, bits: str, size: int, distance: str, lanes: str) -> str:
        """The instruction moves 32 bits at a time."""
        count = max(size // 4, 1)
        words, whole = f"<{count} x i32>", f"i{32 * count}"
        padded = self.value(f"zext i{8 * size} {bits} to i32") if size < 4 else bits
        vector = self.value(f"bitcast {whole} {padded} to {words}")
        for place in range(count):
            word = self.value(f"extractelement {words} {vector}, i32 {place}")
            word = self.value(
                f"call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 {lanes}, i32 {word}, i32 {distance}, i32 31)"
            )
            vector = self.value(f"insertelement {words} {vector}, i32 {word}, i32 {place}")
        joined = self.value(f"bitcast {words} {vector} to {whole}")
        return self.value(f"trunc i32 {joined} to i{8 * size}") if size < 4 else joined

    def atomic(self, stmt: ir.Update, value: str, address: Address) -> None:
        type = stmt.target.type
        is_sum = stmt.op is Op.ADD or (stmt.op is Op.SUB and not stmt.flipped)
        if not is_sum or type is not stmt.value.type or type.size not in (4, 8) or address.space == "private":
            super().atomic(stmt, value, address)
            return
        addend = value if stmt.op is Op.ADD else self.scalars.apply(Op.NEG, type, [value])
        # The float32 instruction flushes subnormals in global memory.
        may_lose = "false"
        if type is Type.F32 and not self.module.options.ftz:
            may_lose = self.value(
                f"fcmp olt float {self.scalars.apply(Op.ABS, type, [value])}, {_SWAMPS_SUBNORMALS}"
            )
        done = self.builder.label("added")
        with self.builder.when(may_lose, rarely=True):
            self.compare_and_swap(stmt, value, address)
            self.builder.jump(done)
        self.native_atomic("fadd" if type.is_float else "add", type, addend, address)
        self.builder.enter(done)

    def define(self, number: int, may_overlap: bool) -> None:
        kernel = self.kernel
        if not _ENTRY_NAME.fullmatch(kernel.name) or kernel.name.startswith("__nv"):
            raise InvalidIR(f"{kernel.name!r} cannot name a kernel")
        declared = self.thread_body(may_overlap)
        self.builder.do("ret void")
        attributes = f'nounwind "nvvm.maxntid"="{kernel.max_threads}"'
        if kernel.min_blocks > 1:
            attributes += f' "nvvm.minctasm"="{kernel.min_blocks}"'
        if self.module.options.ftz:
            attributes += ' "denormal-fp-math-f32"="preserve-sign,preserve-sign"'
            self.module.include(_FLUSH_IN_LIBDEVICE)
        self.module.parts.append(
            self.builder.define(f"ptx_kernel void @{kernel.name}({', '.join(declared)}) {attributes}")
        )


def check_architecture(arch: str) -> None:
    if arch not in ARCHITECTURES:
        raise ValueError(f"unknown GPU architecture {arch!r}: choose from {', '.join(ARCHITECTURES)}")


def compile_to_ptx(text: str, arch: str) -> tuple[str, str]:
    """The optimised LLVM IR, and the PTX."""
    check_architecture(arch)
    with llvm.parsed(text, llvm.gpu(arch)) as unit:
        if any(name in abi.LIBDEVICE for name in unit.undefined_functions()):
            unit.link_library(_libdevice())
        unit.optimise(3, unroll=True, vectorise=False)
        optimised = str(unit.module)
        if missing := unit.undefined_functions():
            raise InvalidIR(f"a GPU has no {', '.join(missing)}")
        if fatal := _FATAL.search(re.sub(r'c"[^"]*"', "", optimised)):
            raise InvalidIR(f"LLVM cannot compile this for a GPU: {fatal[0]}")
        return optimised, unit.assembly()


def _libdevice() -> bytes:
    path = find_libdevice()
    if path is None:
        raise FileNotFoundError(
            "math functions on a GPU need NVIDIA's libdevice: "
            "pip install nvidia-cuda-nvcc-cu12, or set CUDA_HOME to a CUDA toolkit"
        )
    return path.read_bytes()
