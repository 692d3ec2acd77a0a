"""Constructors that work out types and fold integer constants. A Python int stands for a constant."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from polyacc.ir.evaluate import evaluate
from polyacc.ir.expressions import Apply, Array, Cast, Checked, Const, Expr, Select, Subscript, Var
from polyacc.ir.operations import Op, result_type
from polyacc.ir.types import INDEX, Type
from polyacc.ir.walk import can_fault, rewrite

Operand = Expr | int

TRUE = Const(True, Type.BOOL)
FALSE = Const(False, Type.BOOL)

_RIGHT_IDENTITY = {Op.ADD: 0, Op.SUB: 0, Op.MUL: 1, Op.FLOOR_DIV: 1, Op.TRUNC_DIV: 1, Op.SHL: 0, Op.SHR: 0}
_LEFT_IDENTITY = {Op.ADD: 0, Op.MUL: 1}


def const(value: float, type: Type = INDEX) -> Const:
    """A float must be representable in `type` already; an integer is wrapped into it."""
    if type is Type.BOOL:
        return TRUE if value else FALSE
    return Const(float(value) if type.is_float else type.wrap(int(value)), type)


def as_expr(operand: Operand, type: Type = INDEX) -> Expr:
    return const(operand, type) if isinstance(operand, int) else operand


def apply(op: Op, *operands: Operand) -> Expr:
    type = next((operand.type for operand in operands if not isinstance(operand, int)), INDEX)
    typed = tuple([as_expr(operand, type) for operand in operands])
    return fold(Apply(op, typed, result_type(op, type)))


def add(*terms: Operand) -> Expr:
    return as_expr(functools.reduce(lambda a, b: apply(Op.ADD, a, b), terms or (0,)))


def mul(*factors: Operand) -> Expr:
    return as_expr(functools.reduce(lambda a, b: apply(Op.MUL, a, b), factors or (1,)))


def sub(a: Operand, b: Operand) -> Expr:
    return apply(Op.SUB, a, b)


def cast(value: Expr, type: Type) -> Expr:
    return fold(Cast(value, type))


def select(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    type = next((arm.type for arm in (then, otherwise) if not isinstance(arm, int)), INDEX)
    return fold(Select(condition, as_expr(then, type), as_expr(otherwise, type)))


def negate(condition: Expr) -> Expr:
    return apply(Op.NOT, condition)


def all_of(conditions: Iterable[Expr]) -> Expr:
    """Python's `and`: stops at the first that fails."""
    return functools.reduce(lambda a, b: select(a, b, FALSE), conditions, as_expr(TRUE))


def conjuncts(condition: Expr) -> Iterator[Expr]:
    """Conditions of which `all_of` means the same."""
    match condition:
        case Select(first, second, Const(False)):
            yield from (*conjuncts(first), *conjuncts(second))
        case Apply(Op.AND, (first, second)) if not can_fault(second):
            yield from (*conjuncts(first), *conjuncts(second))
        case _:
            yield condition


def any_of(conditions: Iterable[Expr]) -> Expr:
    """Python's `or`: stops at the first that holds."""
    return functools.reduce(lambda a, b: select(a, TRUE, b), conditions, as_expr(FALSE))


def between(value: Expr, low: Operand, high: Operand) -> Expr:
    return all_of([apply(Op.GE, value, low), apply(Op.LE, value, high)])


def minimum(*values: Operand) -> Expr:
    return as_expr(functools.reduce(lambda a, b: apply(Op.MIN, a, b), values))


def maximum(*values: Operand) -> Expr:
    return as_expr(functools.reduce(lambda a, b: apply(Op.MAX, a, b), values))


def ceil_div(count: Operand, size: Operand) -> Expr:
    """For a count that is not negative and a positive size."""
    return apply(Op.TRUNC_DIV, add(count, sub(size, 1)), size)


def fold(expr: Expr) -> Expr:
    """Simplifies the top node alone. It keeps every fault, and leaves float arithmetic as it is."""
    match expr:
        case Apply(_, (first, *_)) if not first.type.is_float:
            return _fold_integers(expr)
        case Cast(value, type) if value.type is type:
            return value
        case Cast(Const(value, source), type) if not source.is_float:
            if not type.is_float or abs(value) <= 256:  # exact in every float type
                return const(value, type)
        case Cast(Cast(value, middle), type) if middle.holds(value.type):
            return cast(value, type)
        case Select(Const(value), then, otherwise):
            return then if value else otherwise
        case Select(condition, then, otherwise):
            if (then, otherwise) == (TRUE, FALSE):
                return condition
            if isinstance(then, Const | Var) and then == otherwise and not can_fault(condition):
                return then
        case Checked(value, Const(True)):
            return value
        case Subscript(Const(at), Const(extent)) if 0 <= at < extent:
            return expr.index
    return expr


def _fold_integers(expr: Apply) -> Expr:
    if all(isinstance(operand, Const) for operand in expr.operands):
        return const(evaluate(expr, {}), expr.type)
    match expr:
        case Apply(Op.NOT, (Apply(Op.NOT, (inner,)),)):
            return inner
        case Apply(Op.EQ, (left, right)) if left == right and not can_fault(left):
            return TRUE
        case Apply(Op.EQ, (Apply(Op.ADD | Op.SUB as op, (left, a)), Apply(other_op, (right, b)))):
            if (op, a) == (other_op, b) and isinstance(a, Const):
                return apply(Op.EQ, left, right)
        case Apply(op, (left, Const(value))) if _RIGHT_IDENTITY.get(op) == value:
            return left
        case Apply(op, (Const(value), right)) if _LEFT_IDENTITY.get(op) == value:
            return right
        case Apply(Op.ADD | Op.SUB as op, (Apply(Op.ADD | Op.SUB as inner_op, (base, Const(a))), Const(b))):
            total = int((a if inner_op is Op.ADD else -a) + (b if op is Op.ADD else -b))
            return add(base, total) if total >= 0 else sub(base, -total)
        case Apply(Op.MUL, (other, Const(0)) | (Const(0), other)) if not can_fault(other):
            return const(0, expr.type)
    return expr


def substitute(expr: Expr, values: Mapping[Var, Expr]) -> Expr:
    return rewrite(expr, lambda node: values.get(node, node) if isinstance(node, Var) else fold(node))


def dense_array(name: str, type: Type, shape: Sequence[Operand], contents: bytes | None = None) -> Array:
    """An array in row-major order."""
    strides = tuple(mul(*shape[axis + 1 :]) for axis in range(len(shape)))
    return Array(name, type, tuple(map(as_expr, shape)), strides, contents)


def strided_array(name: str, type: Type, rank: int) -> Array:
    """An array parameter that takes its shape and strides from the argument."""
    shape = tuple(Var(f"{name}.shape[{axis}]", INDEX) for axis in range(rank))
    strides = tuple(Var(f"{name}.strides[{axis}]", INDEX) for axis in range(rank))
    return Array(name, type, shape, strides)
