"""Expressions and statements to LLVM IR: all that host programs and the kernels of every target share."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from polyacc import ir
from polyacc.codegen import totals, vector_math
from polyacc.codegen.code import Action, Instrumentation, Region, Site, Space
from polyacc.codegen.scalars import Scalars
from polyacc.codegen.text import Builder, bytes_constant, complete
from polyacc.codegen.vector_math import VectorFunction
from polyacc.ir import Op, Type, walk
from polyacc.ir.layout import PACK_BYTES
from polyacc.ir.verify import InvalidIR
from polyacc.options import Options

_KEEP_ROLLED = '!{!"llvm.loop.unroll.disable"}'
#: NumPy's buffers, and so 128-bit elements, may be aligned to no more than this.
_BUFFER_ALIGNMENT = 8


@dataclass
class Module:
    """An LLVM module in the making."""

    options: Options
    instrumentation: Instrumentation
    #: Each fault's number. The host program and the kernels share it.
    faults: dict[ir.Fault, int]
    #: The math functions that the program takes from the vector library, and those that this module calls.
    vectorised: frozenset[VectorFunction] = frozenset()
    called: set[VectorFunction] = field(default_factory=set)
    parts: list[str] = field(default_factory=list)
    tables: dict[bytes, str] = field(default_factory=dict)
    #: The number of the next metadata node. Lower ones are left for fixed text.
    next_node: int = 10

    def distinct_node(self, *operands: str) -> str:
        """New metadata. One with operands starts with itself, as that of a loop must."""
        name = f"!{self.next_node}"
        self.next_node += 1
        self.parts.append(f"{name} = distinct !{{{', '.join((name, *operands) if operands else ())}}}")
        return name

    def loop_metadata(self, *properties: str) -> str:
        return f", !llvm.loop {self.distinct_node(*properties)}" if properties else ""

    def include(self, part: str) -> None:
        if part not in self.parts:
            self.parts.append(part)

    def text(self) -> str:
        return complete([*self.parts, *vector_math.definitions(self.called)])


class Memory(NamedTuple):
    """Where an array is: the address of its element [0, ..., 0]."""

    pointer: str
    region: Region


class Address(NamedTuple):
    pointer: str
    pointer_type: str
    alignment: int
    space: Space

    @property
    def operand(self) -> str:
        return f"{self.pointer_type} {self.pointer}, align {self.alignment}"


def _test_one_value(first: ir.Checked, second: ir.Checked) -> bool:
    match first.condition, second.condition:
        case ir.Apply(Op.NOT, (ir.Apply(_, (one,)),)), ir.Apply(Op.NOT, (ir.Apply(_, (other,)),)):
            return one == other
    return False


class Emitter:
    """Emits one function. A subclass adds the statements and expressions that only its code has."""

    def __init__(self, module: Module, in_kernel: bool) -> None:
        self.module = module
        self.builder = Builder()
        self.value = self.builder.value
        self.scalars = Scalars(self.builder, module.options, in_kernel)
        self.arrays: dict[str, Memory] = {}
        self.sites: list[Site] = []
        #: Where the function ends early.
        self.exit = self.builder.label("exit")
        self.position = ir.NOWHERE
        #: The stack slot of each variable that has been used so far.
        self.variables: dict[ir.Var, str] = {}
        self.assigned: set[ir.Var] = set()
        self._block_ends: dict[str, str] = {}
        #: The access group of each independent loop around this point, and the arrays that it allocates.
        self._access_groups: dict[str, set[ir.Array]] = {}
        #: Totals of those loops.
        self._regrouped: set[ir.Var] = set()
        #: On `cpu`, what the innermost long loop around this point changes.
        self._changing: set[ir.Var | ir.Array] = set()

    # What targets differ in

    def address_space(self, space: Space) -> str:
        return ""

    def record_fault(self, words: tuple[object, ...]) -> None:
        """Gets the words of `abi.FAULT`."""
        raise NotImplementedError

    def special_expression(self, expr: ir.Expr) -> str:
        raise InvalidIR(f"{type(expr).__name__} does not belong here")

    def special_statement(self, stmt: ir.Stmt) -> None:
        raise InvalidIR(f"{type(stmt).__name__} does not belong here")

    def before_loop(self, loop: ir.For, distance: str) -> None:
        """`distance` is from the start to the stop."""

    def each_trip(self, loop: ir.For, trips: str, metadata: str) -> AbstractContextManager[object]:
        return self.builder.count(0, trips, metadata)

    def after_iteration(self, loop: ir.For | ir.While) -> None:
        pass

    # Parameters, variables and memory

    def pointer_type(self, space: Space) -> str:
        return f"ptr{self.address_space(space)}"

    def parameter_type(self, parameter: ir.Var | ir.Array) -> str:
        is_array = isinstance(parameter, ir.Array)
        return self.pointer_type("global") if is_array else self.scalars.stored_type(parameter.type)

    def declare(self, parameter: ir.Var | ir.Array, noalias: bool, readonly: bool = False) -> str:
        """Takes in a parameter of the function, and gives its declaration."""
        name, type = self.builder.name(parameter.name), self.parameter_type(parameter)
        if isinstance(parameter, ir.Var):
            self.assign(parameter, self.scalars.from_stored(name, parameter.type))
            return f"{type} {name}"
        self.arrays[parameter.name] = Memory(name, Region(parameter.name, parameter.type, "global"))
        return f"{type}{' noalias' * noalias}{' readonly' * readonly} {name}"

    def unpack(
        self, builder: Builder, buffer: str, parameters: Iterable[ir.Var | ir.Array], offsets: Iterable[int]
    ) -> list[str]:
        """In a caller of this function: its arguments, read from a packed buffer."""
        arguments = []
        for parameter, offset in zip(parameters, offsets, strict=True):
            type = self.parameter_type(parameter)
            slot = builder.value(f"getelementptr i8, ptr {buffer}, i64 {offset}")
            arguments.append(f"{type} {builder.value(f'load {type}, ptr {slot}, align 1')}")
        return arguments

    def _slot(self, variable: ir.Var) -> str:
        if variable not in self.variables:
            self.variables[variable] = self.builder.stack_slot(
                variable.name, self.scalars.type(variable.type)
            )
        return self.variables[variable]

    def require_all_assigned(self) -> None:
        """A stride or a launch's argument that was never supplied would otherwise read as 0."""
        if unknown := sorted(variable.name for variable in self.variables.keys() - self.assigned):
            raise InvalidIR(f"nothing assigns {', '.join(unknown)}")

    def assign(self, variable: ir.Var, value: str) -> None:
        self.assigned.add(variable)
        self.builder.do(f"store {self.scalars.type(variable.type)} {value}, ptr {self._slot(variable)}")

    def memory(self, array: ir.Array) -> Memory:
        if array.contents is None:
            return self.arrays[array.name]
        tables = self.module.tables
        if array.contents not in tables:
            name = tables[array.contents] = f"@table.{len(tables)}"
            kind = f"private unnamed_addr{self.address_space('table')} constant"
            self.module.parts.append(f"{name} = {kind} {bytes_constant(array.contents)}, align {PACK_BYTES}")
        return Memory(tables[array.contents], Region(array.name, array.type, "table", len(array.contents)))

    def offset(self, array: ir.Array, indices: Iterable[str], in_range: bool) -> str:
        """In elements."""
        flags, total = "nsw " if in_range else "", "0"
        for index, stride in zip(indices, array.strides, strict=True):
            step = self.expression(stride)
            term = index if step == "1" else self.value(f"mul {flags}i64 {index}, {step}")
            total = term if total == "0" else self.value(f"add {flags}i64 {total}, {term}")
        return total

    def address(self, array: ir.Array, offset: str, in_range: bool) -> Address:
        pointer, region = self.memory(array)
        pointer_type, element = self.pointer_type(region.space), self.scalars.stored_type(array.type)
        flags = "inbounds " if in_range else ""
        at = self.value(f"getelementptr {flags}{element}, {pointer_type} {pointer}, i64 {offset}")
        alignment = min(array.type.size, _BUFFER_ALIGNMENT if region.space == "global" else PACK_BYTES)
        return Address(at, pointer_type, alignment, region.space)

    def access(self, element: ir.Load, action: Action, count: int = 1) -> Address:
        """The address of `count` neighbours that are about to be accessed."""
        indices = [self.expression(index) for index in element.indices]
        return self.address(element.array, self.offset(element.array, indices, True), True)

    def _access_metadata(self, array: ir.Array) -> str:
        groups = [group for group, reused in self._access_groups.items() if array not in reused]
        return f", !llvm.access.group !{{{', '.join(groups)}}}" if groups else ""

    def load(self, element: ir.Load) -> str:
        address = self.access(element, Action.READ)
        source = address.operand + self._access_metadata(element.array)
        stored = self.value(f"load {self.scalars.stored_type(element.type)}, {source}")
        return self.scalars.from_stored(stored, element.type)

    def store(self, element: ir.Load, value: str) -> None:
        stored, address = self.scalars.to_stored(value, element.type), self.access(element, Action.WRITE)
        target = address.operand + self._access_metadata(element.array)
        self.builder.do(f"store {self.scalars.stored_type(element.type)} {stored}, {target}")

    def site(self, action: Action, region: Region | None = None, size: int = 0, alignment: int = 1) -> int:
        self.sites.append(Site(action, self.position, region, size, alignment))
        return len(self.sites) - 1

    # Faults

    def require(self, holds: str, fault: ir.Fault, subscript: tuple[str, str] | None = None) -> None:
        number = self.module.faults.setdefault(fault, len(self.module.faults) + 1)
        with self.builder.when(self.value(f"xor i1 {holds}, true"), rarely=True):
            self.record_fault((number, 1, *subscript) if subscript else (number, 0, 0, 0))
            self.builder.jump(self.exit)

    def _is_repeated(self, check: ir.Expr) -> bool:
        """Whether a CPU makes it anew in each iteration. It is then cheapest as one test for the usual case.

        Any other must stay free of branches that meet again, which LLVM would not move out of the loop.
        """
        return bool(self._changing) and not self._changing.isdisjoint(walk.storages(check))

    def _checked_once(self, place: ir.Place) -> ir.Place:
        """For an element that is read and then written."""
        if isinstance(place, ir.Var) or not (walk.can_fault(place) and self._is_repeated(place)):
            return place
        indices = tuple(ir.Var(f"subscript#{axis}", ir.INDEX) for axis in range(len(place.indices)))
        self.body(tuple(map(ir.Assign, indices, place.indices)))
        return replace(place, indices=indices)

    def _subscript(self, expr: ir.Subscript) -> str:
        given, builder = self.expression(expr.index), self.builder
        extent = self.value(f"call i64 @llvm.smax(i64 {self.expression(expr.extent)}, i64 0)")
        if not (expr.from_end and self._is_repeated(expr)):
            return self._checked_index(expr, given, extent)
        usual = f"[{given}, %{builder.block}]"
        with builder.when(self.value(f"icmp uge i64 {given}, {extent}"), rarely=True):
            unusual = f"[{self._checked_index(expr, given, extent)}, %{builder.block}]"
        return self.value(f"phi i64 {usual}, {unusual}")

    def _checked_index(self, expr: ir.Subscript, given: str, extent: str) -> str:
        index = given
        if expr.from_end:
            negative = self.value(f"icmp slt i64 {given}, 0")
            wrapped = self.value(f"add i64 {given}, {extent}")
            index = self.value(f"select i1 {negative}, i64 {wrapped}, i64 {given}")
        self.require(self.value(f"icmp ult i64 {index}, {extent}"), expr.fault, (given, extent))
        return index

    def _checked(self, expr: ir.Checked) -> str:
        """LLVM makes one comparison of two tests on a float, such as those before it becomes an integer."""
        inner = expr.value
        if not (isinstance(inner, ir.Checked) and _test_one_value(expr, inner) and self._is_repeated(expr)):
            self.require(self.expression(expr.condition), expr.fault)
            return self.expression(inner)
        first, second = self.expression(expr.condition), self.expression(inner.condition)
        with self.builder.when(
            self.value(f"xor i1 {self.value(f'and i1 {first}, {second}')}, true"), rarely=True
        ):
            self.require(first, expr.fault)
            self.require(second, inner.fault)
        return self.expression(inner.value)

    # Expressions

    def expression(self, expr: ir.Expr) -> str:
        if not self.scalars.may_fuse or not walk.decides_on_floats(expr):
            return self._expression(expr)
        # The compiler copies tests, and LLVM might fuse two copies differently.
        self.scalars.may_fuse = False
        value = self._expression(expr)
        self.scalars.may_fuse = True
        return value

    def _expression(self, expr: ir.Expr) -> str:
        match expr:
            case ir.Var():
                return self.value(f"load {self.scalars.type(expr.type)}, ptr {self._slot(expr)}")
            case ir.Const():
                return self.scalars.constant(expr)
            case ir.Apply(op, (operand,)):
                return self.scalars.apply(op, operand.type, [self.expression(operand)])
            case ir.Apply(op, (left, right)):
                return self.scalars.apply(op, left.type, [self.expression(left), self.expression(right)])
            case ir.Load():
                return self.load(expr)
            case ir.Cast(value, type):
                return self.scalars.cast(self.expression(value), value.type, type)
            case ir.Call():
                return self._math(expr)
            case ir.Select():
                return self._select(expr)
            case ir.Subscript():
                return self._subscript(expr)
            case ir.Checked():
                return self._checked(expr)
        return self.special_expression(expr)

    def _math(self, call: ir.Call) -> str:
        operands = [self.expression(operand) for operand in call.operands]
        if (version := VectorFunction.of(call)) and version in self.module.vectorised:
            self.module.called.add(version)
            return self.scalars.by_function(version.name, call.type, operands)
        return self.scalars.math(call.function, call.type, operands)

    def _select(self, expr: ir.Select) -> str:
        builder, type = self.builder, self.scalars.type(expr.type)
        otherwise, end = builder.label("else"), builder.label("end")
        builder.branch(self.expression(expr.condition), builder.label("then"), otherwise)
        first = f"[{self.expression(expr.then)}, %{builder.block}]"
        builder.do(f"br label %{end}")
        builder.start(otherwise)
        second = f"[{self.expression(expr.otherwise)}, %{builder.block}]"
        builder.enter(end)
        return self.value(f"phi {type} {first}, {second}")

    def updated(self, stmt: ir.Update, old: str, value: str) -> str:
        """What an update makes of its target's `old` value."""
        stored, working = stmt.target.type, stmt.value.type
        if stmt.target in self._regrouped:
            return self.scalars.regrouped(stmt.op, working, old, value)
        operands = [self.scalars.cast(old, stored, working), value]
        result = self.scalars.apply(stmt.op, working, operands[::-1] if stmt.flipped else operands)
        return self.scalars.cast(result, working, stored)

    # Statements

    def body(self, body: ir.Body) -> None:
        for stmt in body:
            if stmt.position != ir.NOWHERE:
                self.position = stmt.position
            outer = self._changing
            if self.module.options.target == "cpu" and walk.is_long_loop(stmt):
                self._changing = walk.changed_by([stmt])
            self.statement(stmt)
            self._changing = outer

    def write(self, place: ir.Place, value: str) -> None:
        if isinstance(place, ir.Var):
            self.assign(place, value)
        else:
            self.store(place, value)

    def statement(self, stmt: ir.Stmt) -> None:
        builder = self.builder
        match stmt:
            case ir.Assign(target, value):
                self.write(target, self.expression(value))
            case ir.Update(target, _, value, atomic=False):
                target = self._checked_once(target)
                self.write(target, self.updated(stmt, self.expression(target), self.expression(value)))
            case ir.If(condition, then, otherwise):
                other, end = builder.label("else"), builder.label("end")
                builder.branch(self.expression(condition), builder.label("then"), other)
                self.body(then)
                builder.do(f"br label %{end}")
                builder.start(other)
                self.body(otherwise)
                builder.enter(end)
            case ir.For(independent=True):
                self._independent_for(stmt)
            case ir.For():
                self._for(stmt)
            case ir.While(condition, body):
                head = builder.label("while")
                builder.enter(head)
                with builder.when(self.expression(condition)):
                    self.body(body)
                    self.after_iteration(stmt)
                    builder.jump(head)
            case ir.Block(label, body):
                outer, end = self._block_ends, builder.label("leave")
                self._block_ends = outer | {label: end}
                self.body(body)
                self._block_ends = outer
                builder.enter(end)
            case ir.Exit(label):
                builder.jump(self._block_ends[label])
            case ir.Check(condition, fault):
                self.require(self.expression(condition), fault)
            case _:
                self.special_statement(stmt)

    def _independent_for(self, loop: ir.For) -> None:
        outer = set(self._regrouped)
        found = {} if self.module.options.exact else totals.float_totals(loop)
        finish: list[ir.Stmt] = []
        for total, op in found.items():
            if op in (Op.MIN, Op.MAX) and total not in outer:
                before, loop, after, total = totals.apart_from_nan(loop, total, op)
                self.body(before)
                finish += after
            self._regrouped.add(total)
        group = self.module.distinct_node()
        inner = walk.statements(loop.body)
        self._access_groups[group] = {stmt.array for stmt in inner if isinstance(stmt, ir.Allocate)}
        self._for(loop, f'!{{!"llvm.loop.parallel_accesses", {group}}}')
        del self._access_groups[group]
        self._regrouped = outer
        self.body(tuple(finish))

    def _for(self, loop: ir.For, *properties: str) -> None:
        """The counter never passes the stop, so a range may end anywhere in its type."""
        start, stop, step = (self.expression(bound) for bound in (loop.start, loop.stop, loop.step))
        if isinstance(loop.step, ir.Const):
            low, high = (start, stop) if loop.step.value > 0 else (stop, start)
        else:
            rises = self.value(f"icmp sgt i64 {step}, 0")
            low = self.value(f"select i1 {rises}, i64 {start}, i64 {stop}")
            high = self.value(f"select i1 {rises}, i64 {stop}, i64 {start}")
        metadata = self.module.loop_metadata(*properties, *[_KEEP_ROLLED] * loop.keep_rolled)
        with self.builder.when(self.value(f"icmp slt i64 {low}, {high}")):
            distance = self.value(f"sub i64 {high}, {low}")
            self.before_loop(loop, distance)
            self.assign(loop.counter, start)
            if isinstance(loop.step, ir.Const):
                self._counted_loop(loop, distance, step, metadata)
            else:
                self._stepped_loop(loop, distance, step, metadata)

    def _iterate(self, loop: ir.For, step: str) -> None:
        self.body(loop.body)
        self.after_iteration(loop)
        # If this overflows, the loop is over and nothing reads it.
        self.assign(loop.counter, self.value(f"add nsw i64 {self.expression(loop.counter)}, {step}"))

    def _counted_loop(self, loop: ir.For, distance: str, step: str, metadata: str) -> None:
        """A known number of trips is what unrolling and vectorising need."""
        further = self.value(f"udiv i64 {self.value(f'sub i64 {distance}, 1')}, {abs(int(step))}")
        with self.each_trip(loop, self.value(f"add i64 {further}, 1"), metadata):
            self._iterate(loop, step)

    def _stepped_loop(self, loop: ir.For, distance: str, step: str, metadata: str) -> None:
        """Needs no division, which would cost a grid-stride loop more than its one or two trips."""
        builder = self.builder
        stride = self.scalars.apply(Op.ABS, Type.I64, [step])
        remaining, head, end = (
            builder.stack_slot("remaining", "i64"),
            builder.label("loop"),
            builder.label("done"),
        )
        builder.do(f"store i64 {distance}, ptr {remaining}")
        builder.enter(head)
        self._iterate(loop, step)
        left = self.value(f"load i64, ptr {remaining}")
        builder.do(f"store i64 {self.value(f'sub i64 {left}, {stride}')}, ptr {remaining}")
        builder.do(
            f"br i1 {self.value(f'icmp ugt i64 {left}, {stride}')}, label %{head}, label %{end}{metadata}"
        )
        builder.start(end)
