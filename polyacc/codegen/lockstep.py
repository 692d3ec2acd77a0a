"""A loop whose iterations are the lanes of a vector. Unlike LLVM's vectoriser, this allows loops inside."""

from __future__ import annotations

import re

from polyacc import ir
from polyacc.codegen.code import Action
from polyacc.codegen.emitter import Emitter
from polyacc.codegen.scalars import Scalars
from polyacc.ir import walk
from polyacc.ir.verify import InvalidIR

_SCALAR_TYPE = re.compile(r"(?<![\w.%@])(i\d+|float|double)\b")


class _Vectors(Scalars):
    """The instructions of `ir.lanes` are spelled alike for vectors, but for their types."""

    def __init__(self, emitter: Emitter, lanes: int) -> None:
        super().__init__(emitter.builder, emitter.module.options, in_kernel=True)
        self._value = lambda instruction: emitter.value(_SCALAR_TYPE.sub(rf"<{lanes} x \1>", instruction))


class Lockstep:
    """Emits the assignments and updates within such a loop. All else in it is the same for each lane."""

    def __init__(self, emitter: Emitter, loop: ir.For) -> None:
        if not isinstance(loop.stop, ir.Const):
            raise InvalidIR("a loop in lock step needs a constant number of lanes")
        self._emitter, self._value, self._lanes = emitter, emitter.value, int(loop.stop.value)
        self._vectors = _Vectors(emitter, self._lanes)
        self._counter = loop.counter
        written = (place for stmt in walk.statements(loop.body) for place in walk.targets(stmt))
        self._slots = {
            place: emitter.builder.stack_slot(place.name, self._type(place.type))
            for place in dict.fromkeys(written)
            if isinstance(place, ir.Var)
        }
        # Addresses are those of the first lane.
        emitter.assign(loop.counter, "0")

    def statement(self, stmt: ir.Assign | ir.Update) -> None:
        target, value = stmt.target, stmt.value
        if isinstance(stmt, ir.Update):
            value = ir.Apply(stmt.op, (value, target) if stmt.flipped else (target, value), target.type)
        result = self._expression(value)
        if isinstance(target, ir.Load):
            result = self._vectors.to_stored(result, target.type)
        type, address = self._place(target, Action.WRITE)
        self._emitter.builder.do(f"store {type} {result}, {address}")

    def _type(self, type: ir.Type) -> str:
        return f"<{self._lanes} x {self._vectors.type(type)}>"

    def _place(self, place: ir.Place, action: Action) -> tuple[str, str]:
        if isinstance(place, ir.Var):
            return self._type(place.type), f"ptr {self._slots[place]}"
        stored = f"<{self._lanes} x {self._vectors.stored_type(place.type)}>"
        return stored, self._emitter.access(place, action, self._lanes).operand

    def _expression(self, expr: ir.Expr) -> str:
        if walk.variables(expr).isdisjoint([self._counter, *self._slots]):
            return self._broadcast(expr)
        if isinstance(expr, ir.Var | ir.Load):
            value = self._value("load {}, {}".format(*self._place(expr, Action.READ)))
            return self._vectors.from_stored(value, expr.type) if isinstance(expr, ir.Load) else value
        operands = [self._expression(operand) for operand in walk.operands(expr)]
        match expr:
            case ir.Apply(op, (first, *_)):
                return self._vectors.apply(op, first.type, operands)
            case ir.Cast(source, type):
                return self._vectors.cast(operands[0], source.type, type)
            case ir.Select():
                typed = (
                    f"{self._type(part.type)} {operand}"
                    for part, operand in zip(walk.operands(expr), operands, strict=True)
                )
                return self._value(f"select {', '.join(typed)}")
        raise InvalidIR("an expression cannot run in lock step")

    def _broadcast(self, expr: ir.Expr) -> str:
        vector, scalar = self._type(expr.type), self._vectors.type(expr.type)
        first = self._value(
            f"insertelement {vector} poison, {scalar} {self._emitter.expression(expr)}, i32 0"
        )
        every = f"<{self._lanes} x i32> zeroinitializer"
        return self._value(f"shufflevector {vector} {first}, {vector} poison, {every}")
