"""Proves that an integer stays in a range: exactly where it is affine, else by intervals."""

from __future__ import annotations

import itertools

import islpy as isl

from polyacc.ir import INDEX, Apply, Cast, Const, Expr, Op, Select, Type, build
from polyacc.model.context import extremes, symbol, tuple_of
from polyacc.model.scope import Scope
from polyacc.model.symbols import opposite

#: Limits are computed in a type that the product of two indices cannot overflow.
_WIDE = Type.I128

_Interval = tuple[Expr, Expr]


def within(scope: Scope, value: Expr, low: Expr | None, high: Expr | None, reason: str) -> bool:
    """Whether `low <= value <= high` wherever the scope is reached, with a guard if need be."""
    key = (value, low, high)
    if key not in scope.proven:
        exactly = _within_exactly(scope, value, low, high, reason)
        scope.proven[key] = _within_intervals(scope, value, low, high, reason) if exactly is None else exactly
    return scope.proven[key]


def _within_exactly(
    scope: Scope, value: Expr, low: Expr | None, high: Expr | None, reason: str
) -> bool | None:
    violations = []
    for lesser, greater in ((low, value), (value, high)):
        if lesser is not None and greater is not None:
            a, b = scope.form(lesser), scope.form(greater)
            if a is None or b is None:
                return None
            if a.high > b.low:
                violations.append(a.value.gt_set(b.value))
    return all(scope.never(violation, reason) for violation in violations)


def _within_intervals(scope: Scope, value: Expr, low: Expr | None, high: Expr | None, reason: str) -> bool:
    intervals = _Intervals(scope)
    least, greatest = intervals.of(value)
    if low is not None:
        intervals.conditions.append(build.apply(Op.GE, least, intervals.of(low)[1]))
    if high is not None:
        intervals.conditions.append(build.apply(Op.LE, greatest, intervals.of(high)[0]))
    holds = build.all_of(dict.fromkeys(intervals.conditions))
    if not scope.knows(value) and not scope.witness.peek(holds):
        return False  # the data decides, so no later call would fare better
    unreached = opposite(scope.symbols.condition(intervals.reached))
    return scope.witness.assume(build.any_of([unreached, holds]), reason)


def greatest_value(scope: Scope, value: Expr) -> int | None:
    """A limit of an index in the call being compiled. None if it is never computed."""
    intervals = _Intervals(scope)
    is_reached = scope.witness.peek(scope.symbols.condition(intervals.reached))
    return scope.witness.peek(intervals.of(value)[1]) if is_reached else None


def upper_limit(scope: Scope, value: Expr) -> Expr:
    """The most that an index can be, in terms of the call and in a wide type, under guards."""
    intervals = _Intervals(scope)
    greatest = intervals.of(value)[1]
    scope.witness.assume(build.all_of(dict.fromkeys(intervals.conditions)), "the subscripts do not wrap")
    return greatest


def static_extent(scope: Scope, low: isl.PwAff, high: isl.PwAff) -> Expr:
    """The most integers between two limits, in terms of the call. Many, if only the running code knows."""
    limits = static_extremes(scope, high.sub(low))
    return build.add(limits[1], 1) if limits else build.const(1 << 20)


def static_extremes(scope: Scope, value: isl.PwAff) -> _Interval | None:
    """The least and greatest value of a form, in terms of the call. None if there are none."""
    taken = scope.domain.intersect(symbol("value").eq_set(value)).unbind_params(tuple_of("", ["value"]))
    taken = scope.at_the_call(taken).coalesce()
    if not taken.is_bounded():
        return None
    least, greatest = extremes(taken)
    return scope.symbols.value(least), scope.symbols.value(greatest)


class _Intervals:
    """Limits in terms of the call, which hold where the scope is reached and all `conditions` hold."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.reached = scope.at_the_call(scope.domain)
        self.conditions: list[Expr] = []

    def _granted(self, condition: Expr) -> bool:
        holds = bool(self._scope.witness.peek(condition))
        if holds:
            self.conditions.append(condition)
        return holds

    def of(self, expr: Expr) -> _Interval:
        if self._scope.witness.is_static(expr) and _WIDE.holds(expr.type):
            return build.cast(expr, _WIDE), build.cast(expr, _WIDE)
        form = self._scope.form(expr) if expr.type is INDEX else None
        if form is not None and (limits := static_extremes(self._scope, form.value)):
            return build.cast(limits[0], _WIDE), build.cast(limits[1], _WIDE)
        least, greatest = (build.const(limit, _WIDE) for limit in (expr.type.min, expr.type.max))
        if (unwrapped := self._unwrapped(expr)) is not None:
            fits = [build.apply(Op.GE, unwrapped[0], least), build.apply(Op.LE, unwrapped[1], greatest)]
            if self._granted(build.all_of(fits)):
                return unwrapped
        return least, greatest

    def _unwrapped(self, expr: Expr) -> _Interval | None:
        """The interval of the top operation's result, before it is wrapped into its type."""
        match expr:
            case Cast(value) if not value.type.is_float and value.type.bits <= INDEX.bits:
                return self.of(value)
            case Select(_, then, otherwise):
                a, b = self.of(then), self.of(otherwise)
                return build.minimum(a[0], b[0]), build.maximum(a[1], b[1])
            case Apply(Op.NEG, (inner,)):
                least, greatest = self.of(inner)
                return build.apply(Op.NEG, greatest), build.apply(Op.NEG, least)
            case Apply(op, (left, right)) if expr.type.is_integer:
                return self._binary(op, self.of(left), self.of(right))
        return None

    def _binary(self, op: Op, a: _Interval, b: _Interval) -> _Interval | None:
        zero = build.const(0, _WIDE)

        def at_least(interval: _Interval, limit: int) -> bool:
            return self._granted(build.apply(Op.GE, interval[0], limit))

        def pairwise(first: Expr, second: Expr) -> _Interval:
            return build.apply(op, a[0], first), build.apply(op, a[1], second)

        match op:
            case Op.ADD | Op.MIN | Op.MAX:
                return pairwise(*b)
            case Op.SUB:
                return pairwise(b[1], b[0])
            case Op.MUL if self._granted(
                build.all_of(build.between(x, -INDEX.max, INDEX.max) for x in {*a, *b})
            ):
                if at_least(a, 0) and at_least(b, 0):
                    return pairwise(*b)
                corners = dict.fromkeys(build.mul(x, y) for x, y in itertools.product(a, b))
                return build.minimum(*corners), build.maximum(*corners)
            case Op.FLOOR_DIV | Op.TRUNC_DIV if at_least(a, 0) and at_least(b, 1):
                return pairwise(b[1], b[0])
            case Op.FLOOR_MOD | Op.TRUNC_MOD if at_least(b, 1) and (op is Op.FLOOR_MOD or at_least(a, 0)):
                return zero, build.sub(b[1], 1)
            case Op.SHR if isinstance(b[0], Const) and b[0] == b[1]:
                return pairwise(*b)
            case Op.AND if at_least(b, 0):
                return zero, b[1]
        return None
