"""The host program: `i32 @program(ptr %call, ptr %arguments, ptr %results)`, which gives a status."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from polyacc import ir
from polyacc.codegen import abi, loops
from polyacc.codegen.abi import Request, Status
from polyacc.codegen.code import Action, Instrumentation, KernelCode, Region, Site
from polyacc.codegen.emitter import Emitter, Memory, Module
from polyacc.codegen.tape import Tape
from polyacc.codegen.text import Builder
from polyacc.ir import walk
from polyacc.ir.layout import PACK_BYTES, constant_bytes, parameter_layout
from polyacc.ir.program import MAX_BLOCK, MAX_BLOCK_THREADS, MAX_GRID

_STACK_ARRAY_BYTES = 16 * 1024
_STACK_BYTES = 128 * 1024
_MAX_ALLOCATION_BYTES = 2**62
#: Iterations of innermost loops between two looks at the clock, for Ctrl-C.
_PATIENCE = 1 << 20
_PATIENCE_LEFT = ir.Var("patience#", ir.INDEX)
_FAULT_BYTES = len(abi.FAULT) * abi.WORD_BYTES


def emit_host(
    module: Module, program: ir.Program, kernels: Sequence[KernelCode], kernels_can_fault: bool
) -> tuple[Site, ...]:
    emitter = _HostEmitter(module, kernels, kernels_can_fault)
    module.parts += emitter.define(program)
    return tuple(emitter.sites)


class _HostEmitter(Emitter):
    def __init__(self, module: Module, kernels: Sequence[KernelCode], kernels_can_fault: bool) -> None:
        super().__init__(module, in_kernel=False)
        builder = self.builder
        self._kernels = {kernel.name: (number, kernel) for number, kernel in enumerate(kernels)}
        self._kernels_can_fault = kernels_can_fault
        self._is_remote = module.options.target != "cpu"
        self._call, self._results = builder.name("call"), builder.name("results")
        self._status = builder.stack_slot("status", "i32")
        self._unchecked_launches = builder.stack_slot("unchecked", "i1")
        self._transit = builder.stack_bytes("transit", PACK_BYTES)
        self._parameter_bytes = max((kernel.layout.size for kernel in kernels), default=0)
        self._parameters = builder.stack_bytes("parameters", self._parameter_bytes)
        self._tape: Tape | None = None
        # Arrays that are live together take slots in order, and those of bodies that have ended are reused.
        self._slots: list[str] = []
        self._slots_in_use = 0
        self._stack_left = _STACK_BYTES
        self._record_slot = ""
        self._loop_depth = 0
        self._is_crowded = self._may_overlap = False

    def define(self, program: ir.Program) -> list[str]:
        builder = self.builder
        declared = [self.declare(parameter, not program.may_overlap) for parameter in program.parameters]
        self._may_overlap = program.may_overlap
        self._is_crowded = not self._is_remote and loops.are_many(program.host)
        self.assign(_PATIENCE_LEFT, str(_PATIENCE))
        if any(isinstance(stmt, ir.For) and stmt.replay for stmt in walk.statements(program.host)):
            self._tape = Tape(builder, self._call, self._parameter_bytes)
        if self._kernels_can_fault and self._is_remote:
            self._record_slot = self._take_slot()
            self._stop_on(self._reserve(self._record_slot, _FAULT_BYTES))
            self._stop_on(self._table("write", self._call, self._fault_record(), _FAULT_BYTES))
        self.body(program.host)
        self.require_all_assigned()
        self._stop_on_kernel_fault()
        self._pack(self._results, program.results, parameter_layout(program.results).offsets)
        builder.enter(self.exit)
        if self._tape:
            self._tape.release()
        status = self.value(f"load i32, ptr {self._status}")
        for slot in self._slots:
            status = self.value(f"call i32 @vacate(ptr {self._call}, ptr {slot}, i32 {status})")
        builder.do(f"ret i32 {status}")
        header = ", ".join([f"ptr {self._call}", f"ptr {self._results}", *declared])

        entry = Builder()
        offsets = parameter_layout(program.parameters).offsets
        arguments = [
            "ptr %call",
            "ptr %results",
            *self.unpack(entry, "%arguments", program.parameters, offsets),
        ]
        entry.do(f"ret i32 {entry.value('call i32 @host(' + ', '.join(arguments) + ')')}")
        return [
            builder.define(f"internal i32 @host({header}) noinline nounwind"),
            entry.define("i32 @program(ptr %call, ptr %arguments, ptr %results) nounwind"),
        ]

    def _pack(self, buffer: str, items: Sequence[ir.Var | ir.Array], offsets: Sequence[int]) -> None:
        for item, offset in zip(items, offsets, strict=True):
            if isinstance(item, ir.Var):
                value = self.scalars.to_stored(self.expression(item), item.type)
            else:
                value = self._fault_record() if item is abi.FAULT_RECORD else self.memory(item).pointer
            slot = self.value(f"getelementptr i8, ptr {buffer}, i64 {offset}")
            self.builder.do(f"store {self.parameter_type(item)} {value}, ptr {slot}, align 1")

    # Stopping

    def _table(self, function: str, *arguments: object) -> str:
        pointer = self.value(f"load ptr, ptr {self._call}->{function}")
        return self.builder.call(pointer, self._call, *arguments, signature=abi.TABLE[function])

    def _stop_on(self, status: str) -> None:
        with self.builder.when(self.value(f"icmp ne i32 {status}, 0"), rarely=True):
            self.builder.do(f"store i32 {status}, ptr {self._status}")
            self.builder.jump(self.exit)

    def _stop_unless(self, holds: str, status: Status) -> None:
        self._stop_on(self.value(f"select i1 {holds}, i32 0, i32 {status}"))

    def record_fault(self, words: tuple[object, ...]) -> None:
        for name, word in zip(abi.FAULT, words, strict=True):
            self.builder.do(f"store i64 {word}, ptr {self._call}->{name}")
        self.builder.do(f"store i32 {Status.FAULTED}, ptr {self._status}")

    def _fault_record(self) -> str:
        """The call starts with one, which kernels on the CPU can reach."""
        return self.value(f"load ptr, ptr {self._record_slot}") if self._is_remote else self._call

    def _stop_on_kernel_fault(self) -> None:
        if not self._kernels_can_fault:
            return
        with self.builder.when(self.value(f"load i1, ptr {self._unchecked_launches}")):
            self.builder.do(f"store i1 false, ptr {self._unchecked_launches}")
            if self._is_remote:
                self._stop_on(self._table("read", self._call, self._fault_record(), _FAULT_BYTES))
            fault = self.value(f"load i64, ptr {self._call}->fault")
            self._stop_unless(self.value(f"icmp eq i64 {fault}, 0"), Status.FAULTED)

    def _spend(self, effort: object) -> str:
        before = self.expression(_PATIENCE_LEFT)
        left = self.value(f"call i64 @llvm.usub.sat(i64 {before}, i64 {effort})")
        self.assign(_PATIENCE_LEFT, left)
        return left

    def before_loop(self, loop: ir.For, distance: str) -> None:
        if not (loops.polls(loop) or loops.is_short(loop)):
            self._spend(distance)

    @contextmanager
    def each_trip(self, loop: ir.For, trips: str, metadata: str) -> Iterator[None]:
        """A loop with none inside or around it runs in strips, and polls between them."""
        if loop.replay and self._tape:
            with self._tape.each_trip(trips, loop.replay, self._play):
                yield
            return
        if self._loop_depth > 1 or loops.polls(loop) or loops.is_short(loop):
            with self.builder.count(0, trips, metadata):
                yield
            return
        further = self.value(f"udiv i64 {self.value(f'sub i64 {trips}, 1')}, {_PATIENCE}")
        with self.builder.count(0, self.value(f"add i64 {further}, 1")) as strip:
            with self.builder.when(self.value(f"icmp ne i64 {strip}, 0"), rarely=True):
                self._stop_on(self._table("poll"))
            left = self.value(f"sub i64 {trips}, {self.value(f'mul i64 {strip}, {_PATIENCE}')}")
            with self.builder.count(
                0, self.value(f"call i64 @llvm.umin(i64 {left}, i64 {_PATIENCE})"), metadata
            ):
                yield

    def after_iteration(self, loop: ir.For | ir.While) -> None:
        if loops.polls(loop):
            with self.builder.when(self.value(f"icmp eq i64 {self._spend(1)}, 0"), rarely=True):
                self.assign(_PATIENCE_LEFT, str(_PATIENCE))
                self._stop_on(self._table("poll"))

    def _tell_simulator(self, request: Request, *words: object) -> None:
        if self.module.instrumentation is not Instrumentation.NONE:
            self._stop_on(self.builder.call("call_python", self._call, request, *(*words, 0, 0, 0)[:3]))

    def _report_site(self, action: Action, region: Region, pointer: str, size: object) -> None:
        if self.module.instrumentation is Instrumentation.CHECKED:
            address = self.value(f"ptrtoint ptr {pointer} to i64")
            self._tell_simulator(Request.HOST_SITE, self.site(action, region), address, size)

    # Memory

    def _copy(self, function: str, element: ir.Load, action: Action, pointer: str) -> None:
        self._report_site(action, self.memory(element.array).region, pointer, element.type.size)
        self._stop_on(self._table(function, self._transit, pointer, element.type.size))

    def load(self, element: ir.Load) -> str:
        if not self._is_remote or element.array.contents is not None:
            return super().load(element)
        pointer = self.access(element, Action.READ).pointer
        self._stop_on_kernel_fault()
        self._copy("read", element, Action.READ, pointer)
        stored = self.value(f"load {self.scalars.stored_type(element.type)}, ptr {self._transit}")
        return self.scalars.from_stored(stored, element.type)

    def store(self, element: ir.Load, value: str) -> None:
        if not self._is_remote:
            super().store(element, value)
            return
        pointer = self.access(element, Action.WRITE).pointer
        stored = self.scalars.to_stored(value, element.type)
        self.builder.do(f"store {self.scalars.stored_type(element.type)} {stored}, ptr {self._transit}")
        self._copy("write", element, Action.WRITE, pointer)

    def body(self, body: ir.Body) -> None:
        in_use = self._slots_in_use
        super().body(body)
        self._slots_in_use = in_use

    def _take_slot(self) -> str:
        if self._slots_in_use == len(self._slots):
            self._slots.append(self.builder.stack_bytes("slot", 2 * abi.WORD_BYTES))
        self._slots_in_use += 1
        return self._slots[self._slots_in_use - 1]

    def _reserve(self, slot: str, size: object) -> str:
        return self.value(f"call i32 @reserve(ptr {self._call}, ptr {slot}, i64 {size})")

    def _allocate(self, array: ir.Array) -> None:
        region, known = Region(array.name, array.type, "global"), constant_bytes(array)
        if (
            not self._is_remote
            and known is not None
            and 0 <= known <= min(_STACK_ARRAY_BYTES, self._stack_left)
        ):
            self._stack_left -= known
            self.arrays[array.name] = Memory(self.builder.stack_bytes(array.name, known), region)
            return
        fault = ir.Fault(
            "MemoryError", f"not enough memory for `{ir.source_name(array.name)}`", self.position
        )
        size, slot = self._bytes(array), self._take_slot()
        self.require(self.value(f"icmp ule i64 {size}, {_MAX_ALLOCATION_BYTES}"), fault)
        status = self._reserve(slot, size)
        self.require(self.value(f"icmp ne i32 {status}, {Status.NO_MEMORY}"), fault)
        self._stop_on(status)
        self.arrays[array.name] = Memory(self.value(f"load ptr, ptr {slot}"), region)
        self._report_site(Action.ALLOCATE, region, self.arrays[array.name].pointer, size)

    def _bytes(self, array: ir.Array) -> str:
        """A negative extent counts as 0, and the product saturates."""
        size = str(array.type.size)
        for extent in array.shape:
            factor = self.value(f"call i64 @llvm.smax(i64 {self.expression(extent)}, i64 0)")
            size = self.value(f"call i64 @llvm.umul.fix.sat(i64 {size}, i64 {factor}, i32 0)")
        return size

    # Statements

    def statement(self, stmt: ir.Stmt) -> None:
        is_loop = isinstance(stmt, ir.For | ir.While)
        if is_loop and self._is_crowded and loops.can_stand_alone(stmt):
            self._call_nest(stmt)
            return
        self._loop_depth += is_loop
        super().statement(stmt)
        self._loop_depth -= is_loop

    def _call_nest(self, loop: ir.Stmt) -> None:
        """Emits a loop as a function of its own. The variables that it uses go in and out in a buffer."""
        nest = _HostEmitter(self.module, (), kernels_can_fault=False)
        nest._loop_depth = self._loop_depth
        used = walk.read_by([loop]) | walk.written_by([loop])
        arrays = [item for item in used if isinstance(item, ir.Array) and item.contents is None]
        arrays.sort(key=lambda array: array.name)
        name = nest._define_nest(loop, [nest.declare(array, not self._may_overlap) for array in arrays])
        variables = list(nest.variables)
        layout = parameter_layout(variables)
        buffer = self.builder.stack_bytes("variables", layout.size, zeroed=False)
        self._pack(buffer, variables, layout.offsets)
        pointers = [self._call, buffer, *(self.memory(array).pointer for array in arrays)]
        self._stop_on(self.value(f"call i32 @{name}({', '.join(f'ptr {pointer}' for pointer in pointers)})"))
        self._take_variables(buffer, variables, nest.assigned)

    def _define_nest(self, loop: ir.Stmt, arrays: list[str]) -> str:
        builder = self.builder
        # Which variables come in is known only once the loop has been emitted.
        prologue, start = builder.label("prologue"), builder.label("start")
        builder.jump(prologue)
        builder.enter(start)
        self.body((loop,))
        variables, changed = list(self.variables), set(self.assigned)
        self._pack(self._results, variables, parameter_layout(variables).offsets)
        builder.enter(self.exit)
        builder.do(f"ret i32 {self.value(f'load i32, ptr {self._status}')}")
        builder.start(prologue)
        self._take_variables(self._results, variables, set(variables))
        builder.do(f"br label %{start}")
        self.assigned = changed
        name, header = (
            f"nest.{len(self.module.parts)}",
            ", ".join([f"ptr {self._call}", f"ptr {self._results}", *arrays]),
        )
        self.module.parts.append(builder.define(f"internal i32 @{name}({header}) noinline nounwind"))
        return name

    def _take_variables(self, buffer: str, variables: Sequence[ir.Var], wanted: set[ir.Var]) -> None:
        arguments = self.unpack(self.builder, buffer, variables, parameter_layout(variables).offsets)
        for variable, argument in zip(variables, arguments, strict=True):
            if variable in wanted:
                self.assign(variable, self.scalars.from_stored(argument.split()[-1], variable.type))

    def special_statement(self, stmt: ir.Stmt) -> None:
        match stmt:
            case ir.Allocate(array):
                self._allocate(array)
            case ir.Launch():
                self._launch(stmt)
            case ir.Update(target, _, value):  # with one thread, it is atomic as it is
                self.write(target, self.updated(stmt, self.expression(target), self.expression(value)))
            case _:
                super().special_statement(stmt)

    def _launch(self, launch: ir.Launch) -> None:
        builder, call = self.builder, self._call
        number, kernel = self._kernels[launch.kernel]
        sizes = [self.expression(size) for size in (*launch.grid, *launch.block)]
        fields = dict(zip((*abi.GRID, *abi.BLOCK), sizes, strict=True))
        fields |= {
            "kernel": str(number),
            "parameter_bytes": str(kernel.layout.size),
            "dynamic_shared_bytes": str(kernel.dynamic_shared_bytes),
        }
        for name, value in fields.items():
            builder.do(f"store i64 {value}, ptr {call}->{name}")
        builder.do(f"store ptr {self._parameters}, ptr {call}->parameters")
        hidden = (abi.FAULT_RECORD,) if self._kernels_can_fault else ()
        self._pack(self._parameters, (*kernel.parameters, *hidden), kernel.layout.offsets)
        self._count_launch(sizes, min(kernel.max_threads, MAX_BLOCK_THREADS) if self._is_remote else 1)
        if self._tape:
            self._tape.record()
        if kernel.is_cooperative and self.module.options.target == "cuda":
            self._stop_on(builder.call("call_python", call, Request.LAUNCH_TOGETHER, 0, 0, 0))
            self._stop_on(self._table("poll"))
        else:
            self._start_launch()
        builder.do(f"store i1 true, ptr {self._unchecked_launches}")
        if not self._is_remote:
            self._stop_on_kernel_fault()

    def _start_launch(self) -> None:
        self._tell_simulator(Request.BEGIN_LAUNCH)
        self._stop_on(self._table("launch"))
        self._tell_simulator(Request.DRAIN_TRACE)

    def _play(self, launches: str, count: str, times: str) -> None:
        """The simulator too runs what was recorded, so a launch that should have differed shows there."""
        assert self._tape
        if self.module.options.target == "cuda":
            first, answer = (self.value(f"ptrtoint ptr {pointer} to i64") for pointer in (launches, times))
            self._stop_on(self.builder.call("call_python", self._call, Request.REPLAY, first, count, answer))
        else:
            with self._tape.each_launch(count, times):
                self._start_launch()

    def _count_launch(self, sizes: Sequence[str], max_threads: int) -> None:
        """Stops on sizes past the limits: the driver's 32-bit arguments would silently cut them."""
        call, threads = self._call, "1"
        for size in sizes[3:]:
            threads = self.value(f"mul i64 {threads}, {size}")
        valid = "true"
        for size, limit in zip((*sizes, threads), (*MAX_GRID, *MAX_BLOCK, max_threads), strict=True):
            within = self.value(f"icmp ult i64 {self.value(f'sub i64 {size}, 1')}, {limit}")
            valid = self.value(f"and i1 {valid}, {within}")
        self._stop_unless(valid, Status.BAD_LAUNCH)
        for size in sizes[:3]:
            threads = self.value(f"mul i64 {threads}, {size}")
        widest = self.value(f"load i64, ptr {call}->max_threads")
        widest = self.value(f"call i64 @llvm.umax(i64 {widest}, i64 {threads})")
        launches = self.value(f"add i64 {self.value(f'load i64, ptr {call}->launches')}, 1")
        self.builder.do(f"store i64 {widest}, ptr {call}->max_threads")
        self.builder.do(f"store i64 {launches}, ptr {call}->launches")
