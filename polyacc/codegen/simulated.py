"""GPU kernels for the simulator. Threads that meet, or are watched, are coroutines; the rest are loops."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from polyacc import ir
from polyacc.codegen import abi, fragments
from polyacc.codegen.abi import Event, ThreadState
from polyacc.codegen.code import Action, Instrumentation
from polyacc.codegen.cpu import CpuEmitter
from polyacc.codegen.emitter import Address, Module
from polyacc.codegen.text import Builder
from polyacc.ir import walk
from polyacc.ir.layout import PACK_BYTES
from polyacc.ir.program import WARP_SIZE

#: A watched thread gives way after this many accesses. That keeps the lanes of a warp close, so the
#: counters need to remember only their latest accesses.
_TURN = 128
_NEEDS_A_RECORD = (
    ir.Barrier
    | ir.GridBarrier
    | ir.Shuffle
    | ir.CopyAsync
    | ir.CommitCopies
    | ir.AwaitCopies
    | ir.LoadMatrices
    | ir.MatrixMultiply
)


class SimulatedEmitter(CpuEmitter):
    def __init__(self, module: Module, kernel: ir.Kernel, has_fault_record: bool) -> None:
        super().__init__(module, kernel, has_fault_record)
        self._is_watched = module.instrumentation is not Instrumentation.NONE
        meets = any(isinstance(stmt, _NEEDS_A_RECORD) for stmt in walk.statements(kernel.body))
        self._is_coroutine = meets or self._is_watched
        self._suspended = self.builder.label("suspended")

    # Running a block

    def thread_function(self, may_overlap: bool) -> tuple[list[str], str]:
        if not self._is_coroutine:
            return super().thread_function(may_overlap)
        builder = self.builder
        identity = self.value("call token @llvm.coro.id(i32 0, ptr null, ptr null, ptr null)")
        frame = builder.call("thread_frame", self.thread, self.value("call i64 @llvm.coro.size.i64()"))
        with builder.when(self.value(f"icmp ne ptr {frame}, null")):
            coroutine = self.value(f"call ptr @llvm.coro.begin(token {identity}, ptr {frame})")
            builder.do(f"store ptr {coroutine}, ptr {self.thread}->coroutine")
            self._suspend(ThreadState.READY)
            for name in ("copies_begun", "copies_landed", "fragment_area"):
                builder.do(f"store i64 0, ptr {self.thread}->{name}")
            builder.initialise_here()
            declared = self.thread_body(may_overlap)
            builder.do(f"store i64 {ThreadState.DONE}, ptr {self.thread}->state")
            builder.enter(self._suspended)
            builder.do(f"call void @llvm.coro.end(ptr {coroutine}, i1 false, token none)")
        builder.do("ret void")
        return declared, "presplitcoroutine noinline nounwind"

    def run_blocks(self, entry: Builder, arguments: list[str]) -> None:
        size = [entry.value(f"load i64, ptr %call->{name}") for name in abi.BLOCK]
        if not self._is_coroutine:
            with _each_block(entry) as (_, place), _each_thread(entry, size) as (_, thread):
                self.start_thread(entry, arguments, [*place, *size, *thread])
            return
        if self.kernel.is_cooperative:
            self._run_grid(entry, arguments, size)
            return
        records, stopped = entry.call("open_threads", "%call"), entry.label("stopped")
        with entry.when(entry.value(f"icmp ne ptr {records}, null")):
            with _each_block(entry) as (block, place):
                self._start_block(entry, arguments, place, size, records)
                entry.branch(entry.call("run_block", "%call", records, block), entry.label("next"), stopped)
            entry.enter(stopped)
            entry.call("close_threads", "%call", records)

    def _start_block(
        self, entry: Builder, arguments: list[str], place: list[str], size: list[str], records: str
    ) -> None:
        with _each_thread(entry, size) as (number, thread):
            record = entry.value(f"getelementptr [{len(abi.THREAD)} x i64], ptr {records}, i64 {number}")
            self.start_thread(entry, arguments, [*place, *size, *thread], record)

    def _run_grid(self, entry: Builder, arguments: list[str], size: list[str]) -> None:
        """The blocks wait for one another, so whoever is given the first runs them all."""
        with entry.when(entry.value("icmp eq i64 %first, 0")):
            grid, blocks = entry.call("open_grid", "%call"), entry.value("load i64, ptr %call->grid_x")
            with entry.when(entry.value(f"icmp ne ptr {grid}, null")):
                with entry.count(0, blocks) as block:
                    slot = entry.value(f"getelementptr ptr, ptr {grid}, i64 {block}")
                    place = [blocks, "1", "1", block, "0", "0"]
                    self._start_block(entry, arguments, place, size, entry.value(f"load ptr, ptr {slot}"))
                entry.call("run_grid", "%call", grid)
                entry.call("close_grid", "%call", grid)

    def _suspend(self, state: ThreadState) -> None:
        builder, resumed = self.builder, self.builder.label("resumed")
        builder.do(f"store i64 {state}, ptr {self.thread}->state")
        reason = self.value("call i8 @llvm.coro.suspend(token none, i1 false)")
        builder.do(f"switch i8 {reason}, label %{self._suspended} [i8 0, label %{resumed}]")
        builder.start(resumed)

    def barrier(self, lanes: str | None) -> None:
        if lanes is None:
            self._observe(Action.BLOCK_BARRIER, "0")
            self._suspend(ThreadState.AT_BLOCK_BARRIER)
        else:
            self._meet_lanes(Action.WARP_BARRIER, "0", lanes)

    def grid_barrier(self, arrivals: ir.Load) -> None:
        self.barrier(None)
        self._observe(Action.GRID_BARRIER, "0")
        self._suspend(ThreadState.AT_GRID_BARRIER)

    def shuffle(self, bits: str, size: int, distance: str, lanes: str) -> str:
        self.builder.do(f"store i{8 * size} {bits}, ptr {self.thread}->offered, align 8")
        self._meet_lanes(Action.SHUFFLE, distance, lanes)
        return self.value(f"load i{8 * size}, ptr {self.thread}->received, align 8")

    def _meet_lanes(self, action: Action, distance: str, lanes: str) -> None:
        mask, apart = (self.value(f"zext i32 {value} to i64") for value in (lanes, distance))
        number = self.value(f"load i64, ptr {self.thread}->number")
        partner = self.value(f"urem i64 {self.value(f'xor i64 {number}, {apart}')}, {WARP_SIZE}")
        self.builder.do(f"store i64 {mask}, ptr {self.thread}->lanes")
        self.builder.do(f"store i64 {partner}, ptr {self.thread}->partner")
        self._observe(action, self.value(f"or i64 {mask}, {self.value(f'shl i64 {partner}, {WARP_SIZE}')}"))
        self._suspend(ThreadState.AT_WARP_BARRIER)

    # Asynchronous copies and matrix instructions

    def special_statement(self, stmt: ir.Stmt) -> None:
        match stmt:
            case ir.CopyAsync():
                self._copy(stmt)
            case ir.CommitCopies():
                groups = self.value(f"load i64, ptr {self.thread}->copy_groups")
                self.builder.do(
                    f"store i64 {self.value(f'add i64 {groups}, 1')}, ptr {self.thread}->copy_groups"
                )
            case ir.AwaitCopies(spared):
                self.builder.call("await_copies", self.thread, self._copies, spared)
            case ir.LoadMatrices(targets, row, transposed):
                address = self.access(row, Action.READ, PACK_BYTES // row.type.size)
                function = fragments.loading_function(self.module, transposed)
                self._exchange(function, "i128", [self.value(f"load i128, {address.operand}")], targets, ())
            case ir.MatrixMultiply(shape, sums, a, b):
                function = fragments.product_function(self.module, shape)
                offered = [self.expression(part) for part in (*a, *b)]
                self._exchange(function, self.scalars.type(shape.register), offered, sums, sums)
            case _:
                super().special_statement(stmt)

    @functools.cached_property
    def _copies(self) -> str:
        size = abi.PENDING_COPIES * abi.COPY_WORDS * abi.WORD_BYTES
        return self.builder.stack_bytes("copies", size, zeroed=False)

    @functools.cached_property
    def _results(self) -> str:
        return self.builder.stack_bytes("results", abi.FRAGMENT_WORDS * abi.WORD_BYTES, zeroed=False)

    def _copy(self, stmt: ir.CopyAsync) -> None:
        builder, size = self.builder, stmt.count * stmt.source.type.size
        source = builder.stack_slot("source", "ptr")
        builder.do(f"store ptr null, ptr {source}")
        with builder.when(self.expression(stmt.condition)):
            builder.do(f"store ptr {self.access(stmt.source, Action.READ, stmt.count).pointer}, ptr {source}")
        target, (start, region) = (
            self.access(stmt.target, Action.BEGIN_COPY, stmt.count),
            self.memory(stmt.target.array),
        )
        numbers = (self.value(f"ptrtoint ptr {pointer} to i64") for pointer in (target.pointer, start))
        offset = self.value(f"sub i64 {', '.join(numbers)}")
        site = self.site(Action.LAND_COPY, region, size) if self._is_watched else -1
        read = self.value(f"load ptr, ptr {source}")
        builder.call("begin_copy", self.thread, self._copies, target.pointer, read, size, site, offset)

    def _exchange(
        self, function: str, type: str, offered: list[str], targets: Sequence[ir.Var], given: Sequence[ir.Var]
    ) -> None:
        """Meets the whole warp, and has a function of `fragments` make the targets, starting from `given`."""
        builder, thread, result = self.builder, self.thread, self.scalars.type(targets[0].type)

        def area(offset: str) -> str:
            return self.value(f"getelementptr i8, ptr {thread}->fragment_0, i64 {offset}")

        def slot(type: str, start: str, place: int) -> str:
            return f"ptr {self.value(f'getelementptr {type}, ptr {start}, i64 {place}')}, align 1"

        last = self.value(f"load i64, ptr {thread}->fragment_area")
        other = self.value(f"xor i64 {last}, {abi.FRAGMENT_WORDS * abi.WORD_BYTES}")
        builder.do(f"store i64 {other}, ptr {thread}->fragment_area")
        for place, value in enumerate(offered):
            builder.do(f"store {type} {value}, {slot(type, area(other), place)}")
        self._meet_lanes(Action.MATRIX, "0", "-1")
        for place, variable in enumerate(given):
            builder.do(f"store {result} {self.expression(variable)}, {slot(result, self._results, place)}")
        lane = self.value(f"urem i64 {self.value(f'load i64, ptr {thread}->number')}, {WARP_SIZE}")
        own = area(self.value(f"load i64, ptr {thread}->fragment_area"))
        builder.do(f"call void {function}(ptr {own}, i64 {lane}, ptr {self._results})")
        for place, target in enumerate(targets):
            self.assign(target, self.value(f"load {result}, {slot(result, self._results, place)}"))

    # Instrumentation

    def _end_unless(self, goes_on: str) -> None:
        self.builder.branch(goes_on, self.builder.label("observed"), self.exit)

    def _observe(self, action: Action, value: str, array: ir.Array | None = None) -> None:
        if self._is_watched:
            site = self.site(action, self.memory(array).region if array else None)
            self._end_unless(self.builder.call("observe", self.thread, Event.SITE, site, value))

    def record_fault(self, words: tuple[object, ...]) -> None:
        super().record_fault(words)
        if self._is_watched:
            self.builder.call("observe", self.thread, Event.FAULT, 0, 0)

    def allocate(self, array: ir.Array) -> None:
        super().allocate(array)
        self._observe(Action.ALLOCATE, "0", array)

    def access(self, element: ir.Load, action: Action, count: int = 1) -> Address:
        if not self._is_watched:
            return super().access(element, action, count)
        array, region = element.array, self.memory(element.array).region
        indices = [self.expression(index) for index in element.indices]
        within_shape = "true"
        # A kernel is not given the extents of a global array, so there only the buffer's ends are checked.
        if region.space != "global" and self.module.instrumentation is Instrumentation.CHECKED:
            for index, extent in zip(indices, array.shape, strict=True):
                within = self.value(f"icmp ult i64 {index}, {self.expression(extent)}")
                within_shape = self.value(f"and i1 {within_shape}, {within}")
        offset = self.offset(array, indices, False)
        address, size = self.address(array, offset, False), count * array.type.size
        if element.position != ir.NOWHERE:
            self.position = element.position
        site = self.site(action, region, size, size if count > 1 else address.alignment)
        in_bytes = self.value(f"mul i64 {offset}, {array.type.size}")
        self._end_unless(self.builder.call("observe_access", self.thread, site, in_bytes, within_shape))
        return address

    def after_iteration(self, loop: ir.For | ir.While) -> None:
        if self._is_watched:
            observed = self.value(f"load i64, ptr {self.thread}->observed")
            with self.builder.when(self.value(f"icmp uge i64 {observed}, {_TURN}")):
                self._suspend(ThreadState.READY)


@contextmanager
def _each_block(entry: Builder) -> Iterator[tuple[str, list[str]]]:
    """Yields a block's number, and the grid's size with its place in it. A row of blocks is a plain loop."""
    value = entry.value
    grid = [value(f"load i64, ptr %call->{name}") for name in abi.GRID]
    last_row = value(f"udiv i64 {value('sub i64 %last, 1')}, {grid[0]}")
    with entry.count(value(f"udiv i64 %first, {grid[0]}"), value(f"add i64 {last_row}, 1")) as row:
        y, z = value(f"urem i64 {row}, {grid[1]}"), value(f"udiv i64 {row}, {grid[1]}")
        before = value(f"mul i64 {row}, {grid[0]}")
        start = value(f"call i64 @llvm.usub.sat(i64 %first, i64 {before})")
        stop = value(f"call i64 @llvm.umin(i64 {value(f'sub i64 %last, {before}')}, i64 {grid[0]})")
        with entry.count(start, stop) as x:
            yield value(f"add i64 {before}, {x}"), [*grid, x, y, z]


@contextmanager
def _each_thread(entry: Builder, size: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Yields a thread's number and its place in the block."""
    with entry.count(0, size[2]) as z, entry.count(0, size[1]) as y, entry.count(0, size[0]) as x:
        row = entry.value(f"add i64 {entry.value(f'mul i64 {z}, {size[1]}')}, {y}")
        yield entry.value(f"add i64 {entry.value(f'mul i64 {row}, {size[0]}')}, {x}"), [x, y, z]
