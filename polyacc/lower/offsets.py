"""Rewrites a tile's index arithmetic in terms of 32-bit offsets from its corner.

A test such as `i + j < n` becomes `room + di + dj < 0`, where `room` is worked out once for the tile. Offsets
are small, so clamping `room` to 32 bits changes no answer. That halves the registers and the instructions.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping

from polyacc.ir import INDEX, Apply, Array, Assign, Body, Const, Expr, Load, Op, Type, Var, build, walk
from polyacc.lower.site import Site

_COMPARISONS = (Op.EQ, Op.NE, Op.LT, Op.LE, Op.GT, Op.GE)
#: No offset reaches the first, so that no sum of their multiples and a constant need reach the second.
_LARGEST_OFFSET, _FAR = 1 << 18, 1 << 29
_LARGEST_FACTOR = 1 << 10
#: The term whose factor is a sum's constant part.
_ONE = build.const(1)


def localised(
    body: Body, values: Mapping[Var, Expr], offsets: Collection[Expr], shared: Collection[Array], site: Site
) -> tuple[Body, Body]:
    """What to run once for the tile, and the new body. `values` has variables in terms of the offsets."""
    counters = walk.counters(body)
    varying = {*walk.variables(*offsets), *values, *counters, *walk.written_by(body)}
    steady = {each for each in site.symbols.meanings.values() if varying.isdisjoint(walk.variables(each))}
    rooms: dict[frozenset[tuple[Expr, int]], Var] = {}

    def cannot_wrap(expr: Expr) -> bool:
        """The source's integers may be of any size, but the model's parameters are moderate."""
        return all(
            abs(factor) < _FAR
            if term == _ONE
            else abs(factor) < _LARGEST_FACTOR and (term in offsets or term in steady)
            for term, factor in _terms(expr).items()
        )

    def narrowed(expr: Expr, may_clamp: bool) -> Expr | None:
        terms = _terms(expr)
        near = {term: factor for term, factor in terms.items() if term == _ONE or term in offsets}
        far = frozenset(terms.items() - near.items())
        reach = sum(abs(factor) * (1 if term == _ONE else _LARGEST_OFFSET) for term, factor in near.items())
        if reach >= _FAR or (far and not may_clamp):
            return None
        if far and far not in rooms:
            rooms[far] = site.names.variable("room", Type.I32)
        parts = (build.mul(build.cast(term, Type.I32), factor) for term, factor in near.items())
        return build.add(rooms.get(far, Const(0, Type.I32)), *parts)

    def rule(expr: Expr) -> Expr:
        match expr:
            case Apply(op, operands) if op in _COMPARISONS and operands[0].type is INDEX:
                left, right = (build.substitute(side, values) for side in operands)
                if cannot_wrap(left) and cannot_wrap(right) and not walk.can_fault(expr):
                    difference = narrowed(build.sub(left, right), may_clamp=True)
                    return build.apply(op, difference, 0) if difference else expr
            case Load(array, (copy, index), position) if array in shared:
                if slot := narrowed(build.substitute(index, values), may_clamp=False):
                    return Load(array, (copy, build.cast(slot, INDEX)), position)
        return expr

    rewritten = walk.rewrite_expressions(body, rule)
    return tuple(Assign(room, _clamped(far)) for far, room in rooms.items()), rewritten


def _clamped(terms: Collection[tuple[Expr, int]]) -> Expr:
    total = build.add(*(build.mul(*each) for each in sorted(terms, key=repr)))
    return build.cast(build.minimum(build.maximum(total, -_FAR), _FAR), Type.I32)


def _terms(expr: Expr) -> Mapping[Expr, int]:
    """The factor of each term of a sum."""
    total = Counter[Expr]()

    def visit(part: Expr, factor: int) -> None:
        match part:
            case Const(value):
                total[_ONE] += factor * int(value)
            case Apply(Op.NEG, (inner,)):
                visit(inner, -factor)
            case Apply(Op.ADD | Op.SUB as op, (left, right)):
                visit(left, factor)
                visit(right, factor if op is Op.ADD else -factor)
            case Apply(Op.MUL, (inner, Const(value)) | (Const(value), inner)):
                visit(inner, factor * int(value))
            case _:
                total[part] += factor

    visit(expr, 1)
    return {term: factor for term, factor in total.items() if factor}
