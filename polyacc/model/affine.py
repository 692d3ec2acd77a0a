"""Integer expressions as isl's piecewise quasi-affine forms."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass

import islpy as isl

from polyacc.ir import INDEX, Apply, Cast, Const, Expr, Op, Select, Type, Var, build, walk
from polyacc.model.context import EVERYTHING, NOTHING, constant, number, symbol
from polyacc.model.symbols import Symbols
from polyacc.normalize.witness import ROUTINE, Witness

#: isl computes with unbounded integers and generated code with 64 bits. They agree because no parameter
#: exceeds LARGEST_PARAMETER (a guard, or a test in the host program) and no form can exceed _LARGEST_VALUE.
LARGEST_PARAMETER = 1 << 40
_LARGEST_VALUE = 1 << 62
_LARGEST_COEFFICIENT = 1 << 21
_MOST_PIECES = 16
#: A constant coefficient below this is a step along a row, not the length of one.
SHORTEST_CONSTANT_ROW = 16

_RING: dict[Op, Callable[[int, int], int]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
}
_COMPARISONS = {
    Op.EQ: isl.PwAff.eq_set,
    Op.NE: isl.PwAff.ne_set,
    Op.LT: isl.PwAff.lt_set,
    Op.LE: isl.PwAff.le_set,
    Op.GT: isl.PwAff.gt_set,
    Op.GE: isl.PwAff.ge_set,
}


@dataclass(frozen=True)
class Form:
    value: isl.PwAff
    #: Constant limits of the value.
    low: int
    high: int


class Forms:
    """Converts expressions of type INDEX that have no loads, floats or checks.

    An expression that is not affine, but has only `steady` variables and inputs, becomes a parameter.
    """

    def __init__(self, witness: Witness) -> None:
        self.witness = witness
        self.symbols = Symbols()
        #: The limits of the counters of affine loops.
        self.counters: dict[Expr, tuple[int, int]] = {}
        #: Part of what the guards so far grant, so that none is made twice.
        self.assumed = EVERYTHING
        #: The 64-bit parameters whose values are unknown at the call.
        self.unguarded: dict[Expr, None] = {}
        self._cache: dict[tuple[Expr, frozenset[Var]], Form | None] = {}

    def form(self, expr: Expr, steady: frozenset[Var]) -> Form | None:
        if (expr, steady) not in self._cache:
            form = self._convert(expr, steady)
            if (
                form is None
                or max(-form.low, form.high) > _LARGEST_VALUE
                or form.value.n_piece() > _MOST_PIECES
            ):
                form = self._parameter(expr, steady)
            self._cache[expr, steady] = form
        return self._cache[expr, steady]

    def condition(self, expr: Expr, steady: frozenset[Var]) -> isl.Set | None:
        match expr:
            case Const(value):
                return EVERYTHING if value else NOTHING
            case Apply(op, (left, right)) if op in _COMPARISONS and left.type is INDEX:
                a, b = self.form(left, steady), self.form(right, steady)
                if a is not None and b is not None:
                    return _COMPARISONS[op](a.value, b.value).coalesce()
            case Cast(value) if value.type is INDEX:
                return self.condition(build.apply(Op.NE, value, 0), steady)
            case Apply(Op.NOT, (inner,)):
                return self.condition(Select(inner, build.FALSE, build.TRUE), steady)
            case Apply(Op.AND, (left, right)):
                return self.condition(Select(left, right, build.FALSE), steady)
            case Apply(Op.OR, (left, right)):
                return self.condition(Select(left, build.TRUE, right), steady)
            case Select():
                test, then, otherwise = (self.condition(part, steady) for part in walk.operands(expr))
                if test is None or then is None or otherwise is None:
                    return None
                holds = then.intersect(test).union(otherwise.subtract(test)).coalesce()
                return holds if holds.n_basic_set() <= _MOST_PIECES else None
        flag = self._parameter(Cast(expr, INDEX), steady)
        return None if flag is None else flag.value.pos_set()

    def _parameter(self, expr: Expr, steady: frozenset[Var]) -> Form | None:
        if expr in self.counters:
            return Form(symbol(self.symbols.name(expr)), *self.counters[expr])
        if not walk.variables(expr) <= steady | self.witness.inputs:
            return None
        source = expr.value.type if isinstance(expr, Cast) else INDEX
        if source.bits < INDEX.bits:
            return Form(symbol(self.symbols.name(expr)), source.min, source.max)
        moderate = build.between(expr, -LARGEST_PARAMETER, LARGEST_PARAMETER)
        if not self.witness.is_static(expr):
            self.unguarded[expr] = None
        elif not self.witness.assume(moderate, ROUTINE):
            return None
        low = 0 if expr in self.witness.extents else -LARGEST_PARAMETER
        return Form(symbol(self.symbols.name(expr)), low, LARGEST_PARAMETER)

    def _convert(self, expr: Expr, steady: frozenset[Var]) -> Form | None:
        match expr:
            case Const(value):
                return Form(constant(value), int(value), int(value))
            case Apply(Op.MIN | Op.MAX | Op.ABS) | Select() if self.witness.is_static(expr):
                return None  # one parameter is cheaper for isl than several pieces
            case Select(Apply(Op.LT, (_, Const(0)))) if walk.variables(expr) <= steady | self.witness.inputs:
                return None  # so is a steady subscript that may count from the end
            case Apply(Op.NEG, (inner,)):
                return self.form(Apply(Op.SUB, (build.const(0), inner), INDEX), steady)
            case Apply(Op.ABS, (inner,)):
                return self.form(Apply(Op.MAX, (inner, Apply(Op.NEG, (inner,), INDEX)), INDEX), steady)
            case Apply(op, (left, right)):
                a, b = self.form(left, steady), self.form(right, steady)
                return None if a is None or b is None else _binary(op, a, b)
            case Cast(value) if value.type is Type.BOOL and not isinstance(value, Var):
                return self.form(Select(value, build.const(1), build.const(0)), steady)
            case Select(condition, then, otherwise):
                test = self.condition(condition, steady)
                a, b = self.form(then, steady), self.form(otherwise, steady)
                if test is not None and a is not None and b is not None:
                    chosen = test.indicator_function().cond(a.value, b.value).coalesce()
                    return Form(chosen, min(a.low, b.low), max(a.high, b.high))
        return None


def _small_constant(form: Form) -> int | None:
    return form.low if form.low == form.high and abs(form.low) <= _LARGEST_COEFFICIENT else None


def _binary(op: Op, a: Form, b: Form) -> Form | None:
    if op in _RING:
        corners = [_RING[op](x, y) for x, y in itertools.product((a.low, a.high), (b.low, b.high))]
        if op is not Op.MUL:
            value = a.value.add(b.value) if op is Op.ADD else a.value.sub(b.value)
        elif (factor := _small_constant(a)) is not None:
            value = b.value.scale_val(number(factor))
        elif (factor := _small_constant(b)) is not None:
            value = a.value.scale_val(number(factor))
        else:
            return None
        return Form(value, min(corners), max(corners))
    if op is Op.MIN:
        return Form(a.value.min(b.value).coalesce(), min(a.low, b.low), min(a.high, b.high))
    if op is Op.MAX:
        return Form(a.value.max(b.value).coalesce(), max(a.low, b.low), max(a.high, b.high))
    by = _small_constant(b)
    return None if by is None or by < 0 else _by_constant(op, a, by)


def _by_constant(op: Op, a: Form, by: int) -> Form | None:
    if op in (Op.SHL, Op.SHR) and by < _LARGEST_COEFFICIENT.bit_length():
        return _binary(Op.MUL if op is Op.SHL else Op.FLOOR_DIV, a, Form(constant(1 << by), 1 << by, 1 << by))
    if op is Op.AND and by & (by + 1) == 0:
        op, by = Op.FLOOR_MOD, by + 1
    if by == 0:
        return None
    match op:
        case Op.FLOOR_DIV:
            return Form(a.value.scale_down_val(number(by)).floor(), a.low // by, a.high // by)
        case Op.FLOOR_MOD:
            return Form(a.value.mod_val(number(by)), 0, by - 1)
        case Op.TRUNC_DIV:
            return Form(a.value.tdiv_q(constant(by)), a.low // by, -(-a.high // by))
        case Op.TRUNC_MOD:
            return Form(a.value.tdiv_r(constant(by)), 0 if a.low >= 0 else 1 - by, by - 1)
    return None
