"""What the kernels of all targets share: parameters, faults, private arrays, packs and atomics."""

from __future__ import annotations

import functools

from polyacc import ir
from polyacc.codegen import abi
from polyacc.codegen.code import Action, Region
from polyacc.codegen.emitter import Address, Emitter, Memory, Module
from polyacc.devices import Device, device_of
from polyacc.ir import Op, walk
from polyacc.ir.layout import constant_bytes, shared_layout
from polyacc.ir.verify import InvalidIR

#: CUDA's limit on the local memory of a thread.
_MAX_PRIVATE_BYTES = 512 * 1024
_LOCKS = 256
_SINCE_SM_80 = ir.CopyAsync | ir.CommitCopies | ir.AwaitCopies | ir.LoadMatrices | ir.MatrixMultiply
_NATIVE_ATOMICS = {Op.ADD: "add", Op.AND: "and", Op.OR: "or", Op.XOR: "xor", Op.MIN: "min", Op.MAX: "max"}


def can_fault(kernel: ir.Kernel) -> bool:
    statements = walk.statements(kernel.body)
    return any(isinstance(stmt, ir.Check) or walk.can_fault(*walk.inputs(stmt)) for stmt in statements)


def _synchronises(kernel: ir.Kernel) -> bool:
    return any(
        isinstance(stmt, ir.Barrier | ir.GridBarrier) or (isinstance(stmt, ir.Update) and stmt.atomic)
        for stmt in walk.statements(kernel.body)
    )


def _fits(kernel: ir.Kernel, device: Device) -> bool:
    """LLVM ends the process on an instruction that the chip lacks."""
    return shared_layout(kernel.shared).size <= device.shared_bytes and all(
        device.has(stmt.shape) if isinstance(stmt, ir.MatrixMultiply) else device.copies_asynchronously
        for stmt in walk.statements(kernel.body)
        if isinstance(stmt, _SINCE_SM_80)
    )


class KernelEmitter(Emitter):
    """Emits the code of one thread. A target adds where it is in the grid, and how it meets the others."""

    #: Put before the ordering of an atomic instruction.
    scope = ""

    def __init__(self, module: Module, kernel: ir.Kernel, has_fault_record: bool) -> None:
        super().__init__(module, in_kernel=True)
        if module.options.target != "cpu" and not _fits(kernel, device_of(module.options.arch)):
            raise InvalidIR(f"{kernel.name} needs more than {module.options.arch} has")
        self.kernel = kernel
        self.scalars.may_fuse &= kernel.may_fuse
        self.parameters = (*kernel.parameters, abi.FAULT_RECORD) if has_fault_record else kernel.parameters
        self._private_bytes = 0

    def geometry(self, expr: ir.Geometry) -> str:
        raise NotImplementedError

    def shared_pointer(self, region: Region) -> str:
        raise NotImplementedError

    def barrier(self, lanes: str | None) -> None:
        raise NotImplementedError

    def grid_barrier(self, arrivals: ir.Load) -> None:
        raise InvalidIR(f"{self.kernel.name} has a grid barrier, which only a GPU can run")

    def shuffle(self, bits: str, size: int, distance: str, lanes: str) -> str:
        """Exchanges an integer of `size` bytes. `distance` and `lanes` are i32."""
        raise NotImplementedError

    def pack_alignment(self, address: Address, size: int) -> int:
        return address.alignment

    def thread_body(self, may_overlap: bool) -> list[str]:
        """Emits all up to the exit, and gives the declarations of the parameters."""
        written = walk.written_by(self.kernel.body) | {abi.FAULT_RECORD}
        # Other threads may change these under this one, and `noalias` would let LLVM keep their old values.
        exchanged = written if _synchronises(self.kernel) else {abi.FAULT_RECORD}
        # With both attributes, a GPU loads through its read-only cache.
        declared = [
            self.declare(
                item, noalias=not may_overlap and item not in exchanged, readonly=item not in written
            )
            for item in self.parameters
        ]
        for array, offset in zip(self.kernel.shared, shared_layout(self.kernel.shared).offsets, strict=True):
            region = Region(array.name, array.type, "shared", constant_bytes(array) or 0, offset)
            self.arrays[array.name] = Memory(self.shared_pointer(region), region)
        if abi.FAULT_RECORD in self.parameters:
            self._end_after_a_fault()
        self.body(self.kernel.body)
        self.require_all_assigned()
        self.builder.enter(self.exit)
        return declared

    @functools.cached_property
    def can_fault(self) -> bool:
        return can_fault(self.kernel)

    def has_faulted(self) -> str:
        fault = self.value(f"load atomic i64, {self._fault_word(0)} {self.scope}monotonic, align 8")
        return self.value(f"icmp ne i64 {fault}, 0")

    def _end_after_a_fault(self) -> None:
        with self.builder.when(self.has_faulted(), rarely=True):
            self.builder.jump(self.exit)

    def _fault_word(self, place: int) -> str:
        word = self.address(abi.FAULT_RECORD, str(place), True)
        return f"{word.pointer_type} {word.pointer}"

    def record_fault(self, words: tuple[object, ...]) -> None:
        number, *details = words
        attempt = self.value(
            f"cmpxchg {self._fault_word(0)}, i64 0, i64 {number} {self.scope}monotonic monotonic"
        )
        with self.builder.when(self.value(f"extractvalue {{i64, i1}} {attempt}, 1")):
            for place, word in enumerate(details, 1):
                self.builder.do(f"store i64 {word}, {self._fault_word(place)}")

    def special_expression(self, expr: ir.Expr) -> str:
        match expr:
            case ir.Geometry():
                return self.geometry(expr)
            case ir.IsAligned(array, indices, size):
                offset = self.offset(array, [self.expression(index) for index in indices], False)
                address = self.address(array, offset, False)
                number = self.value(f"ptrtoint {address.pointer_type} {address.pointer} to i64")
                return self.value(f"icmp eq i64 {self.value(f'urem i64 {number}, {size}')}, 0")
        return super().special_expression(expr)

    def special_statement(self, stmt: ir.Stmt) -> None:
        match stmt:
            case ir.Allocate(array):
                self.allocate(array)
            case ir.LoadPack():
                self._load_pack(stmt)
            case ir.StorePack():
                self._store_pack(stmt)
            case ir.Update(ir.Load() as target):
                self.atomic(stmt, self.expression(stmt.value), self.access(target, Action.ATOMIC))
            case ir.Barrier(lanes):
                self.barrier(None if lanes is None else self.expression(lanes))
                if stmt.ends_on_fault and self.can_fault:
                    self._end_after_a_fault()
            case ir.GridBarrier(arrivals):
                self.grid_barrier(arrivals)
                if self.can_fault:
                    self._end_after_a_fault()
            case ir.Shuffle(target, value, distance, lanes):
                bits = self.scalars.to_bits(self.expression(value), value.type)
                apart = self.value(f"trunc i64 {self.expression(distance)} to i32")
                received = self.shuffle(bits, value.type.size, apart, self.expression(lanes))
                self.assign(target, self.scalars.from_bits(received, value.type))
            case _:
                super().special_statement(stmt)

    def allocate(self, array: ir.Array) -> None:
        size = max(constant_bytes(array) or 0, 0)
        self._private_bytes += size
        if self._private_bytes > _MAX_PRIVATE_BYTES:
            raise InvalidIR(f"{self.kernel.name} has too much private memory")
        pointer = self.builder.stack_bytes(array.name, size, zeroed=self.module.options.target != "cuda")
        self.arrays[array.name] = Memory(pointer, Region(array.name, array.type, "private", size))

    # Packs

    def _pack(self, first: ir.Load, action: Action, count: int) -> tuple[str, str]:
        """The vector's type, and its address as an operand."""
        address = self.access(first, action, count)
        aligned = address._replace(alignment=self.pack_alignment(address, count * first.type.size))
        return f"<{count} x {self.scalars.stored_type(first.type)}>", aligned.operand

    def _load_pack(self, stmt: ir.LoadPack) -> None:
        if len(stmt.targets) == 1:
            self.assign(stmt.targets[0], self.load(stmt.first))
            return
        type, operand = self._pack(stmt.first, Action.READ, len(stmt.targets))
        vector = self.value(f"load {type}, {operand}")
        for place, target in enumerate(stmt.targets):
            stored = self.value(f"extractelement {type} {vector}, i32 {place}")
            self.assign(target, self.scalars.from_stored(stored, target.type))

    def _store_pack(self, stmt: ir.StorePack) -> None:
        values = [self.expression(value) for value in stmt.values]
        if len(values) == 1:
            self.store(stmt.first, values[0])
            return
        type, operand = self._pack(stmt.first, Action.WRITE, len(values))
        vector, element = "poison", self.scalars.stored_type(stmt.first.type)
        for place, value in enumerate(values):
            stored = self.scalars.to_stored(value, stmt.first.type)
            vector = self.value(f"insertelement {type} {vector}, {element} {stored}, i32 {place}")
        self.builder.do(f"store {type} {vector}, {operand}")

    # Atomics

    def atomic(self, stmt: ir.Update, value: str, address: Address) -> None:
        type = stmt.target.type
        if address.space == "private":
            self._update_bits(stmt, value, address)
        elif type.bits == 128:
            self._update_under_lock(stmt, value, address)
        elif type is stmt.value.type and type.is_integer and stmt.op in _NATIVE_ATOMICS:
            unsigned = "u" if stmt.op in (Op.MIN, Op.MAX) and not type.is_signed else ""
            self.native_atomic(unsigned + _NATIVE_ATOMICS[stmt.op], type, value, address)
        else:
            self.compare_and_swap(stmt, value, address)

    def native_atomic(self, operation: str, type: ir.Type, value: str, address: Address) -> None:
        operands = f"{address.pointer_type} {address.pointer}, {self.scalars.type(type)} {value}"
        self.value(f"atomicrmw {operation} {operands} {self.scope}monotonic")

    def _updated_bits(self, stmt: ir.Update, bits: str, value: str) -> str:
        type = stmt.target.type
        return self.scalars.to_bits(self.updated(stmt, self.scalars.from_bits(bits, type), value), type)

    def _update_bits(self, stmt: ir.Update, value: str, address: Address, volatile: str = "") -> None:
        word = f"i{8 * stmt.target.type.size}"
        new = self._updated_bits(stmt, self.value(f"load {volatile}{word}, {address.operand}"), value)
        self.builder.do(f"store {volatile}{word} {new}, {address.operand}")

    def compare_and_swap(self, stmt: ir.Update, value: str, address: Address) -> None:
        builder, size = self.builder, stmt.target.type.size
        word, pointer = f"i{8 * size}", f"{address.pointer_type} {address.pointer}"
        seen, retry, done = builder.stack_slot("seen", word), builder.label("retry"), builder.label("updated")
        first = self.value(f"load atomic {word}, {pointer} {self.scope}monotonic, align {size}")
        builder.do(f"store {word} {first}, ptr {seen}")
        builder.enter(retry)
        old = self.value(f"load {word}, ptr {seen}")
        new = self._updated_bits(stmt, old, value)
        # Most updates of a minimum or maximum change nothing, and need not contend.
        builder.branch(self.value(f"icmp ne {word} {old}, {new}"), builder.label("swap"), done)
        attempt = self.value(f"cmpxchg {pointer}, {word} {old}, {word} {new} {self.scope}monotonic monotonic")
        builder.do(f"store {word} {self.value(f'extractvalue {{{word}, i1}} {attempt}, 0')}, ptr {seen}")
        builder.branch(self.value(f"extractvalue {{{word}, i1}} {attempt}, 1"), done, retry)

    def _update_under_lock(self, stmt: ir.Update, value: str, address: Address) -> None:
        """A 128-bit swap needs sm_90, and more alignment than arrays have. The address picks the lock."""
        builder, pointer_type = self.builder, self.pointer_type("global")
        self.module.include(
            f"@locks. = internal{self.address_space('global')} global [{_LOCKS} x i32] zeroinitializer"
        )
        number = self.value(f"ptrtoint {address.pointer_type} {address.pointer} to i64")
        place = self.value(f"urem i64 {self.value(f'lshr i64 {number}, 4')}, {_LOCKS}")
        lock = f"{pointer_type} {self.value(f'getelementptr i32, {pointer_type} @locks., i64 {place}')}"
        spin = builder.label("spin")
        builder.enter(spin)
        attempt = self.value(f"cmpxchg {lock}, i32 0, i32 1 {self.scope}monotonic monotonic")
        builder.branch(self.value(f"extractvalue {{i32, i1}} {attempt}, 1"), builder.label("locked"), spin)
        # The fences are explicit because a GPU's atomic instructions drop their ordering.
        builder.do(f"fence {self.scope}acq_rel")
        self._update_bits(stmt, value, address, "volatile ")
        builder.do(f"fence {self.scope}acq_rel")
        builder.do(f"store atomic i32 0, {lock} {self.scope}monotonic, align 4")
