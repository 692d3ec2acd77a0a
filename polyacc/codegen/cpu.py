"""Kernels for the CPU: `void @kernel.N(ptr %call, i64 %first, i64 %last)` runs that range of blocks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from polyacc import ir
from polyacc.codegen import abi
from polyacc.codegen.code import Region
from polyacc.codegen.emitter import Module
from polyacc.codegen.kernel import KernelEmitter
from polyacc.codegen.lockstep import Lockstep
from polyacc.codegen.text import Builder
from polyacc.ir.layout import parameter_layout, shared_layout

_GEOMETRY = [
    ir.Geometry(register, axis) for register in ("blocks", "block", "threads", "thread") for axis in range(3)
]
_ONE_AT_A_TIME = ('!{!"llvm.loop.isvectorized", i32 1}', '!{!"llvm.loop.unroll.disable"}')


class CpuEmitter(KernelEmitter):
    """A block has one thread, which has nobody to wait for. The simulator builds on this."""

    def __init__(self, module: Module, kernel: ir.Kernel, has_fault_record: bool) -> None:
        super().__init__(module, kernel, has_fault_record)
        self._geometry = {
            expr: self.builder.name(f"{expr.register}_{'xyz'[expr.axis]}") for expr in _GEOMETRY
        }
        self._shared = self.builder.name("shared")
        #: The `abi.THREAD` record, for threads that are coroutines.
        self.thread = self.builder.name("thread")
        self._lockstep: Lockstep | None = None

    def statement(self, stmt: ir.Stmt) -> None:
        if isinstance(stmt, ir.For) and stmt.in_lockstep:
            self._lockstep = Lockstep(self, stmt)
            self.body(stmt.body)
            self._lockstep = None
        elif self._lockstep and isinstance(stmt, ir.Assign | ir.Update):
            self._lockstep.statement(stmt)
        else:
            super().statement(stmt)

    def geometry(self, expr: ir.Geometry) -> str:
        return self._geometry[expr]

    def shared_pointer(self, region: Region) -> str:
        return self.value(f"getelementptr i8, ptr {self._shared}, i64 {region.offset}")

    def barrier(self, lanes: str | None) -> None:
        pass

    def shuffle(self, bits: str, size: int, distance: str, lanes: str) -> str:
        return bits

    def define(self, number: int, may_overlap: bool) -> None:
        self._number = number
        declared, attributes = self.thread_function(may_overlap)
        geometry = [f"i64 range(i64 0, {2**31}) {name}" for name in self._geometry.values()]
        header = ", ".join([*declared, f"ptr {self._shared}", *geometry, f"ptr {self.thread}"])
        self.module.parts.append(
            self.builder.define(f"internal void @thread.{number}({header}) {attributes}")
        )

        entry = Builder()
        buffer = entry.value("load ptr, ptr %call->parameters")
        arguments = self.unpack(entry, buffer, self.parameters, parameter_layout(self.parameters).offsets)
        with self._shared_memory(entry) as shared:
            self.run_blocks(entry, [*arguments, f"ptr {shared}"])
        entry.do("ret void")
        self.module.parts.append(
            entry.define(f"void @{abi.entry_name(number)}(ptr %call, i64 %first, i64 %last) nounwind")
        )

    @contextmanager
    def _shared_memory(self, entry: Builder) -> Iterator[str]:
        """Blocks that run one after another use the same. On `cpu` it is too large for a thread's stack."""
        size = shared_layout(self.kernel.shared).size
        if self.module.options.target != "cpu" or not size:
            yield entry.stack_bytes("shared", size)
            return
        shared = entry.call(
            "aligned_alloc", abi.ALLOCATION_ALIGNMENT, size + -size % abi.ALLOCATION_ALIGNMENT
        )
        with entry.when(entry.value(f"icmp eq ptr {shared}, null"), rarely=True):
            entry.do(f"store atomic i64 {abi.Status.NO_MEMORY}, ptr %call->stopped monotonic, align 8")
            entry.do("ret void")
            entry.start(entry.label("unreachable"))
        yield shared
        entry.call("free", shared)

    def thread_function(self, may_overlap: bool) -> tuple[list[str], str]:
        """Emits the thread's body, and gives its parameters and attributes."""
        declared = self.thread_body(may_overlap)
        self.builder.do("ret void")
        return declared, "alwaysinline nounwind"

    def run_blocks(self, entry: Builder, arguments: list[str]) -> None:
        """A block is a long task, so dividing for each costs nothing, and one loop is quicker to compile."""
        value = entry.value
        grid = [value(f"load i64, ptr %call->{name}") for name in abi.GRID]
        # Which blocks share a vector would depend on the number of threads.
        with entry.count("%first", "%last", self.module.loop_metadata(*_ONE_AT_A_TIME)) as block:
            x, row = value(f"urem i64 {block}, {grid[0]}"), value(f"udiv i64 {block}, {grid[0]}")
            y, z = value(f"urem i64 {row}, {grid[1]}"), value(f"udiv i64 {row}, {grid[1]}")
            self.start_thread(entry, arguments, [*grid, x, y, z, "1", "1", "1", "0", "0", "0"])

    def start_thread(
        self, entry: Builder, arguments: list[str], geometry: Sequence[str], thread: str = "null"
    ) -> None:
        passed = [*arguments, *(f"i64 {value}" for value in geometry), f"ptr {thread}"]
        entry.do(f"call void @thread.{self._number}({', '.join(passed)})")
