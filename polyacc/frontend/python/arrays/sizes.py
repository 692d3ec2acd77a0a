"""Lengths of slices, spelt so that the usual case is affine."""

from __future__ import annotations

from collections import Counter
from typing import TypeAlias

from polyacc.frontend.python.powers import is_natural
from polyacc.frontend.python.values import Site, Slice
from polyacc.ir import Apply, Const, Expr, Op, Select, Type, build, walk

BACK, ZERO, ONE = map(build.const, (-1, 0, 1))
Shape: TypeAlias = tuple[Expr, ...]


def usually(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    return then if then == otherwise else build.fold(Select(condition, then, otherwise, is_about_sizes=True))


def equal(a: Expr, b: Expr | int) -> Expr:
    return build.apply(Op.EQ, a, b)


def _terms(expr: Expr, factor: int, found: Counter[Expr]) -> None:
    match expr:
        case Const(value):
            found[ONE] += factor * int(value)
        case Apply(Op.ADD | Op.SUB as op, (left, right)):
            _terms(left, factor, found)
            _terms(right, factor if op is Op.ADD else -factor, found)
        case Apply(Op.NEG, (inner,)):
            _terms(inner, -factor, found)
        case Apply(Op.MUL, (Const(value), inner) | (inner, Const(value))):
            _terms(inner, factor * int(value), found)
        case _:
            found[expr] += factor


def difference(a: Expr, b: Expr) -> Expr:
    """`a - b` with like terms cancelled, so that `x[2:]` and `x[:-2]` plainly have one length."""
    found: Counter[Expr] = Counter()
    _terms(a, 1, found)
    _terms(b, -1, found)
    total: Expr = ZERO
    for term, factor in sorted(found.items(), key=lambda item: (item[0] == ONE, item[1] < 0)):
        total = build.apply(Op.ADD if factor > 0 else Op.SUB, total, build.mul(abs(factor), term))
    return total


def usually_differ(a: Expr, b: Expr) -> bool:
    """Whether two sizes are a constant apart, unless a slice is cut short or an axis is stretched."""

    def usual(part: Expr) -> Expr:
        return part.then if isinstance(part, Select) and part.is_about_sizes else part

    gap = difference(walk.rewrite(a, usual), walk.rewrite(b, usual))
    return isinstance(gap, Const) and gap != ZERO


def trip_count(start: Expr, stop: Expr, step: Expr) -> Expr:
    """`len(range(start, stop, step))`."""
    if step in (ONE, BACK):
        return build.apply(Op.MAX, build.sub(stop, start) if step == ONE else build.sub(start, stop), 0)
    # Rounds up by way of rounding down the negative, for a step of either sign.
    return build.apply(Op.MAX, build.sub(0, build.apply(Op.FLOOR_DIV, build.sub(start, stop), step)), 0)


def resolve(site: Site, item: Slice, extent: Expr) -> tuple[Expr, Expr]:
    """A slice's first index and length. Where the length is 0, the first index may be anything."""
    last = build.sub(extent, 1)
    if item.start is None and item.stop is None and item.step in (ONE, BACK):
        return ZERO if item.step == ONE else last, extent
    general = _clamped(site, item, extent)
    constants = (part.value for part in (item.start, item.stop, item.step) if isinstance(part, Const))
    if not isinstance(item.step, Const) or any(abs(value) > Type.I32.max for value in constants):
        return general
    step, inside = int(item.step.value), []

    def unclamped(bound: Expr | None, default: Expr) -> Expr:
        if bound is None:
            return default
        if _looks_negative(bound):
            inside.append(build.apply(Op.LT, bound, 0))
            return build.add(extent, bound)
        inside.append(is_natural(site, bound))
        return bound

    floor, ceiling = (ZERO, extent) if step > 0 else (BACK, last)
    start = unclamped(item.start, floor if step > 0 else ceiling)
    stop = unclamped(item.stop, ceiling if step > 0 else floor)
    low, high = (start, stop) if step > 0 else (stop, start)
    inside += [_at_most(site, floor, low), _at_most(site, high, ceiling)]
    span = difference(high, low)
    count = build.apply(Op.FLOOR_DIV, build.add(span, abs(step) - 1), abs(step))
    conditions = [condition for condition in dict.fromkeys(inside) if condition != build.TRUE]
    if not conditions:
        return start, usually(is_natural(site, span), count, ZERO)
    fits = build.all_of(dict.fromkeys([*conditions, _at_most(site, low, high)]))
    is_from_front = step > 0 and is_natural(site, item.start or ZERO) == build.TRUE
    return start if is_from_front else usually(fits, start, general[0]), usually(fits, count, general[1])


def _looks_negative(bound: Expr) -> bool:
    match bound:
        case Const(value):
            return value < 0
        case Apply(Op.ADD | Op.SUB, (first, _)):
            return _looks_negative(first)
    return isinstance(bound, Apply) and bound.op is Op.NEG


def _at_most(site: Site, low: Expr, high: Expr) -> Expr:
    gap = difference(high, low)
    if isinstance(gap, Const) or is_natural(site, gap) == build.TRUE:
        return is_natural(site, gap)
    return build.apply(Op.GE, high, low)


def _clamped(site: Site, item: Slice, extent: Expr) -> tuple[Expr, Expr]:
    def clamped(bound: Expr | None, default: Expr, low: int, high: Expr) -> Expr:
        if bound is None:
            return default
        from_end = build.apply(Op.MAX, build.add(extent, bound), low)
        return build.select(is_natural(site, bound), build.apply(Op.MIN, bound, high), from_end)

    last = build.sub(extent, 1)
    rising = build.apply(Op.GT, item.step, 0)
    start = build.select(rising, clamped(item.start, ZERO, 0, extent), clamped(item.start, last, -1, last))
    stop = build.select(rising, clamped(item.stop, extent, 0, extent), clamped(item.stop, BACK, -1, last))
    return start, trip_count(start, stop, item.step)


def range_length(site: Site, start: Expr, stop: Expr, step: Expr) -> Expr:
    """`trip_count` for the size of an array."""
    span = difference(stop, start)
    return usually(is_natural(site, span), span, ZERO) if step == ONE else trip_count(start, stop, step)
