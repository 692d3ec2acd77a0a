"""The IR's expressions as C that is defined for all operands, and plain wherever that is so."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from polyacc import ir
from polyacc.errors import CompileError, Diagnostic
from polyacc.export import operations
from polyacc.export.spelling import Identifiers, c_type, constant, fault_message
from polyacc.ir import Op, Type, build
from polyacc.ir.operations import COMPARISONS, result_type

_RING = (Op.ADD, Op.SUB, Op.MUL, Op.NEG)
_DIVISIONS = {Op.TRUNC_DIV: "/", Op.TRUNC_MOD: "%"}
_LIBRARY = {Op.ABS: "fabs", Op.FMIN: "fmin", Op.FMAX: "fmax"}
_TESTS = {Op.IS_NAN: "isnan", Op.IS_INF: "isinf", Op.SIGN_BIT: "signbit"}
_HALVES = (Type.F16, Type.BF16)
_A_LINE = 24


class _Binding(IntEnum):
    """How loosely an expression holds together."""

    TIGHT = 0
    PRODUCT = 1
    SUM = 2
    COMPARISON = 3
    AND = 4
    OR = 5
    LOOSE = 6


class _Text(NamedTuple):
    text: str
    binding: _Binding = _Binding.TIGHT

    def within(self, loosest: int) -> str:
        return self.text if self.binding <= loosest else f"({self.text})"


class Expressions:
    """For one C function. `definitions` collects the helpers and tables that its file needs, by name."""

    def __init__(
        self, names: Identifiers, definitions: dict[str, str], on_gpu: bool, at: ir.Position
    ) -> None:
        self.names, self._definitions, self._on_gpu = names, definitions, on_gpu
        self.position = at
        #: For variables that are known not to fill their type: the bits of their magnitude.
        self.bits: dict[ir.Var, int] = {}

    def __call__(self, expr: ir.Expr) -> str:
        return self._spell(expr).text

    def operand(self, expr: ir.Expr) -> str:
        """For either side of a comparison."""
        return self._spell(expr).within(_Binding.SUM)

    def refusal(self, what: str) -> CompileError:
        return CompileError(
            Diagnostic(self.position, f"{what} cannot be exported to C", "call it from Python")
        )

    def define(self, function: tuple[str, str]) -> str:
        self._definitions.setdefault(*function)
        return function[0]

    def element(self, load: ir.Load) -> str:
        offset = build.add(*map(build.mul, load.indices, load.array.strides))
        return f"{self._start(load.array)}[{self._spell(offset, is_offset=True).text}]"

    def _start(self, array: ir.Array) -> str:
        if array.contents is None:
            return self.names[array.name]
        data, count = array.contents or bytes(array.type.size), max(len(array.contents) // array.type.size, 1)
        rows = (", ".join(map(str, data[at : at + _A_LINE])) for at in range(0, len(data), _A_LINE))
        fields = f"uint8_t bytes[{len(data)}]; {c_type(array.type)} values[{count}];"
        text = "static const union { " + fields + " } NAME = {{\n  " + ",\n  ".join(rows) + "\n}};"
        known = (name for name, other in self._definitions.items() if other == text.replace("NAME", name))
        name = next(known, f"polyacc_table_{len(self._definitions)}")
        return f"{self.define((name, text.replace('NAME', name)))}.values"

    def magnitude(self, expr: ir.Expr) -> int:
        """The most bits of an integer's magnitude, were nothing to wrap at the top."""
        full = expr.type.bits - expr.type.is_signed
        match expr:
            case ir.Const(value):
                return int(value).bit_length()
            case ir.Var():
                return self.bits.get(expr, full)
            case ir.Cast(value) if not value.type.is_float and expr.type.holds(value.type):
                return self._wrapped(value)
            case ir.Select():
                return max(self._wrapped(expr.then), self._wrapped(expr.otherwise))
            case ir.Apply(Op.MUL, operands):
                return sum(map(self._wrapped, operands)) + 1
            case ir.Apply(Op.ADD | Op.SUB | Op.NEG | Op.MIN | Op.MAX as op, operands):
                return max(map(self._wrapped, operands)) + (op in _RING)
            case ir.Apply(Op.TRUNC_DIV | Op.FLOOR_DIV, (dividend, ir.Const(divisor))) if divisor > 0:
                return self._wrapped(dividend)
        return full

    def _wrapped(self, expr: ir.Expr) -> int:
        full = expr.type.bits - expr.type.is_signed
        may_wrap = not expr.type.is_signed and isinstance(expr, ir.Apply)
        return full if may_wrap else min(self.magnitude(expr), full)

    def _spell(self, expr: ir.Expr, is_offset: bool = False) -> _Text:
        """An element's offset cannot overflow, and neither can its terms."""
        match expr:
            case ir.Const():
                return _Text(constant(expr))
            case ir.Var(name):
                return _Text(self.names[name])
            case ir.Load(array) if self._on_gpu and array.contents is None:
                return _Text(
                    f"{self.define(operations.transfer_for('read', expr.type))}(run, &{self.element(expr)})"
                )
            case ir.Load():
                return _Text(self.element(expr))
            case ir.Cast(value, Type.BOOL):
                return self._spell(ir.Apply(Op.NE, (value, build.const(0, value.type)), Type.BOOL))
            case ir.Cast(value, type):
                return _Text(f"({c_type(type)}){self._spell(value).within(_Binding.TIGHT)}")
            case ir.Apply(op, (first, *_)) if first.type in _HALVES and op is not Op.BITS:
                widened = ir.Apply(op, _in_float(expr), result_type(op, Type.F32))
                return self._spell(build.cast(widened, expr.type))
            case ir.Call(function, _, type) if type in _HALVES:
                if function == "nextafter":
                    raise self.refusal(f"`nextafter` on {type}")
                return self._spell(ir.Cast(ir.Call(function, _in_float(expr), Type.F32), type))
            case ir.Call(function, operands, type):
                return self._call(function + "f" * (type is Type.F32), *operands)
            case ir.Apply():
                return self._apply(expr, is_offset)
            case ir.Select():
                return self._select(expr)
            case ir.Subscript(index, extent, from_end, fault):
                given = self._spell(index, is_offset=True).text
                arguments = f"{given}, {self(extent)}, {str(from_end).lower()}, {fault_message(fault)}"
                return _Text(f"polyacc_index(run, {arguments})")
            case ir.Checked(value, condition, fault):
                return _Text(
                    f"(polyacc_check(run, {self(condition)}, {fault_message(fault)}), {self(value)})"
                )
        raise self.refusal(f"the expression `{expr.__class__.__name__}`")

    def _call(self, function: str, *operands: ir.Expr) -> _Text:
        return _Text(f"{function}({', '.join(map(self, operands))})")

    def _select(self, expr: ir.Select) -> _Text:
        test, then, otherwise = (self._spell(part) for part in (expr.condition, expr.then, expr.otherwise))

        def joined(symbol: str, binding: _Binding, *parts: _Text) -> _Text:
            texts = (
                part.text if part.binding is binding else part.within(_Binding.COMPARISON) for part in parts
            )
            return _Text(f" {symbol} ".join(texts), binding)

        if expr.otherwise == build.FALSE:
            return joined("&&", _Binding.AND, test, then)
        if expr.then == build.TRUE:
            return joined("||", _Binding.OR, test, otherwise)
        return _Text(
            f"{test.within(_Binding.OR)} ? {then.within(_Binding.OR)} : {otherwise.text}", _Binding.LOOSE
        )

    def _apply(self, expr: ir.Apply, is_offset: bool) -> _Text:
        op, operands, type = expr.op, expr.operands, expr.operands[0].type
        if op in COMPARISONS:
            left, right = (self._spell(each) for each in operands)
            # `!a == b` would draw a warning.
            first = f"({left.text})" if left.text.startswith("!") else left.within(_Binding.SUM)
            return _Text(f"{first} {op.value} {right.within(_Binding.SUM)}", _Binding.COMPARISON)
        if op is Op.NOT and type is Type.BOOL:
            return _Text(f"!{self._spell(operands[0]).within(_Binding.TIGHT)}")
        if op in (Op.AND, Op.OR, Op.XOR):
            texts = (self._spell(each).within(_Binding.TIGHT) for each in operands)
            return _Text(f" {op.value} ".join(f"({t})" if t[0] == "!" else t for t in texts), _Binding.LOOSE)
        if type.is_float and op in _LIBRARY:
            return self._call(_LIBRARY[op] + "f" * (type is Type.F32), *operands)
        if op in _TESTS:
            return _Text(f"{self._call(_TESTS[op], *operands).text} != 0", _Binding.COMPARISON)
        if self._has_operator(expr, is_offset):
            return self._arithmetic(expr, is_offset and op in _RING)
        if function := operations.function_for(op, type):
            return self._call(self.define(function), *operands)
        raise self.refusal(f"the operation `{op.name}` on {type}")

    def _has_operator(self, expr: ir.Apply, is_offset: bool) -> bool:
        op, type, last = expr.op, expr.operands[0].type, expr.operands[-1]
        if type.is_float:
            return op in (*_RING, Op.DIV)
        # Arithmetic on narrower types, or on small constants alone, would be that of `int`.
        if type.bits < 32 or all(map(_is_literal, expr.operands)):
            return False
        if op in _DIVISIONS:
            return isinstance(last, ir.Const) and last.value > 0
        return op in _RING and (is_offset or not type.is_signed or self.magnitude(expr) < type.bits)

    def _arithmetic(self, expr: ir.Apply, is_offset: bool) -> _Text:
        parts = [self._spell(each, is_offset) for each in expr.operands]
        if expr.op is Op.NEG:
            inner = parts[0].within(_Binding.TIGHT)
            return _Text(f"-({inner})" if inner.startswith("-") else f"-{inner}")
        binding = _Binding.SUM if expr.op in (Op.ADD, Op.SUB) else _Binding.PRODUCT
        symbol = _DIVISIONS.get(expr.op, expr.op.value)
        return _Text(f"{parts[0].within(binding)} {symbol} {parts[1].within(binding - 1)}", binding)


def _in_float(expr: ir.Apply | ir.Call) -> tuple[ir.Expr, ...]:
    return tuple(ir.Cast(operand, Type.F32) for operand in expr.operands)


def _is_literal(expr: ir.Expr) -> bool:
    match expr:
        case ir.Select(_, then, otherwise) | ir.Apply(Op.AND | Op.OR | Op.XOR, (then, otherwise)):
            return _is_literal(then) and _is_literal(otherwise)
        case ir.Checked(value):
            return _is_literal(value)
    return isinstance(expr, ir.Const)
