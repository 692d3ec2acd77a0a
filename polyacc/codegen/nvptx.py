"""Kernels for NVIDIA GPUs, and their PTX."""

from __future__ import annotations

import functools
import re

from polyacc import ir
from polyacc.codegen import abi, llvm
from polyacc.codegen.code import Action, Region, Space
from polyacc.codegen.emitter import Address
from polyacc.codegen.kernel import KernelEmitter
from polyacc.codegen.toolkit import find_libdevice
from polyacc.ir import Op, Type
from polyacc.ir.layout import PACK_BYTES, shared_layout
from polyacc.ir.program import MAX_STATIC_SHARED_BYTES
from polyacc.ir.verify import InvalidIR

_ADDRESS_SPACES = {
    "global": " addrspace(1)",
    "table": " addrspace(1)",
    "shared": " addrspace(3)",
    "private": "",
}
_REGISTERS = {"thread": "tid", "threads": "ntid", "block": "ctaid", "blocks": "nctaid"}
#: For each type of element: the end of the matrix intrinsic's name, and the type of its registers.
_MATRIX_SPELLINGS = {
    Type.F64: ("f64", "double"),
    Type.F16: ("f32.f32", "<2 x half>"),
    Type.BF16: ("bf16", "i32"),
    Type.I8: ("s8", "i32"),
}
#: A block that has looked this often for the others, which takes many minutes, fails the launch.
_MOST_LOOKS = 1 << 32
_DYNAMIC_SHARED = "@dynamic_shared"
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
        if shared_layout(self.kernel.shared).size > MAX_STATIC_SHARED_BYTES:
            self.module.include(
                f"{_DYNAMIC_SHARED} = external addrspace(3) global [0 x i8], align {PACK_BYTES}"
            )
            return self.value(f"getelementptr i8, ptr addrspace(3) {_DYNAMIC_SHARED}, i64 {region.offset}")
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

    @functools.cached_property
    def _arrivals_due(self) -> str:
        return self.builder.stack_slot("due", "i32")

    def grid_barrier(self, arrivals: ir.Load) -> None:
        """Each block's first thread counts its block in, and waits until all are counted."""
        builder, address = self.builder, self.access(arrivals, Action.ATOMIC)
        places = [self.geometry(ir.Geometry("thread", axis)) for axis in range(3)]
        place = functools.reduce(lambda a, b: self.value(f"or i64 {a}, {b}"), places)
        self.barrier(None)
        with builder.when(self.value(f"icmp eq i64 {place}, 0")):
            blocks = self.value(f"trunc i64 {self.geometry(ir.Geometry('blocks', 0))} to i32")
            due = self.value(f"add i32 {self.value(f'load i32, ptr {self._arrivals_due}')}, {blocks}")
            builder.do(f"store i32 {due}, ptr {self._arrivals_due}")
            # The atomic instruction has no ordering of its own.
            builder.do(f"fence {self.scope}acq_rel")
            self.native_atomic("add", Type.U32, "1", address)
            over = builder.label("over")
            with builder.count(0, _MOST_LOOKS):
                count = f"{address.pointer_type} {address.pointer}"
                seen = self.value(f"load atomic i32, {count} {self.scope}acquire, align 4")
                waits = self.value(f"icmp slt i32 {self.value(f'sub i32 {seen}, {due}')}, 0")
                builder.branch(waits, builder.label("waiting"), over)
                if self.can_fault:  # a block whose first thread has ended never arrives
                    with builder.when(self.has_faulted(), rarely=True):
                        builder.jump(over)
            builder.do("call void @llvm.trap()")
            builder.enter(over)
        self.barrier(None)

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

    def special_statement(self, stmt: ir.Stmt) -> None:
        match stmt:
            case ir.CopyAsync():
                self._copy(stmt)
            case ir.CommitCopies():
                self.builder.do("call void @llvm.nvvm.cp.async.commit.group()")
            case ir.AwaitCopies(spared):
                self.builder.do(f"call void @llvm.nvvm.cp.async.wait.group(i32 {spared})")
            case ir.LoadMatrices(targets, row, transposed):
                address = f"ptr addrspace(3) {self.access(row, Action.READ).pointer}"
                name = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * transposed}.b16.p3"
                self._assign_all(targets, name, [address])
            case ir.MatrixMultiply():
                self._multiply(stmt)
            case _:
                super().special_statement(stmt)

    def _copy(self, stmt: ir.CopyAsync) -> None:
        size, array = stmt.count * stmt.source.type.size, stmt.source.array
        reads = self.expression(stmt.condition)
        offset = self.offset(array, map(self.expression, stmt.source.indices), False)
        # The address stays within the array even where no byte is read.
        source = self.address(array, self.value(f"select i1 {reads}, i64 {offset}, i64 0"), False)
        arguments = (
            f"ptr addrspace(3) {self.access(stmt.target, Action.WRITE).pointer}",
            f"ptr addrspace(1) {source.pointer}",
            f"i32 {self.value(f'select i1 {reads}, i32 {size}, i32 0')}",
        )
        # Only the widest copy can bypass the first-level cache.
        name = f"cp.async.{'cg' if size == PACK_BYTES else 'ca'}.shared.global.{size}.s"
        self.builder.do(f"call void @llvm.nvvm.{name}({', '.join(arguments)})")

    def _multiply(self, stmt: ir.MatrixMultiply) -> None:
        shape, type = stmt.shape, self.scalars.type
        suffix, register = _MATRIX_SPELLINGS[shape.element]
        arguments = [
            f"{register} {self.value(f'bitcast {type(part.type)} {self.expression(part)} to {register}')}"
            for part in (*stmt.a, *stmt.b)
        ]
        arguments += [f"{type(each.type)} {self.expression(each)}" for each in stmt.sums]
        self._assign_all(stmt.sums, f"mma.{shape}.row.col.{suffix}", arguments)

    def _assign_all(self, targets: tuple[ir.Var, ...], intrinsic: str, arguments: list[str]) -> None:
        record = f"{{{', '.join(self.scalars.type(target.type) for target in targets)}}}"
        results = self.value(f"call {record} @llvm.nvvm.{intrinsic}({', '.join(arguments)})")
        for place, target in enumerate(targets):
            self.assign(target, self.value(f"extractvalue {record} {results}, {place}"))

    def define(self, number: int, may_overlap: bool) -> None:
        kernel = self.kernel
        if not _ENTRY_NAME.fullmatch(kernel.name) or kernel.name.startswith("__nv"):
            raise InvalidIR(f"{kernel.name!r} cannot name a kernel")
        declared = self.thread_body(may_overlap)
        self.builder.do("ret void")
        attributes = f'nounwind "nvvm.maxntid"="{kernel.max_threads}"'
        if kernel.min_blocks:
            attributes += f' "nvvm.minctasm"="{kernel.min_blocks}"'
        if self.module.options.ftz:
            attributes += ' "denormal-fp-math-f32"="preserve-sign,preserve-sign"'
            self.module.include(_FLUSH_IN_LIBDEVICE)
        self.module.parts.append(
            self.builder.define(f"ptx_kernel void @{kernel.name}({', '.join(declared)}) {attributes}")
        )


def compile_to_ptx(text: str, arch: str) -> tuple[str, str]:
    """The optimised LLVM IR, and the PTX."""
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
