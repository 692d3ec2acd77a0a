"""Recognises the spellings of an associative update, which is what a reduction is made of."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

from polyacc.ir import (
    Apply,
    Assign,
    Body,
    Cast,
    Const,
    Expr,
    If,
    Op,
    Place,
    Select,
    Stmt,
    Type,
    Update,
    build,
    walk,
)

_COMMUTATIVE = frozenset({Op.ADD, Op.MUL, Op.AND, Op.OR, Op.XOR, Op.MINIMUM, Op.MAXIMUM, Op.FMIN, Op.FMAX})
_RING = frozenset({Op.ADD, Op.MUL, Op.AND, Op.OR, Op.XOR})
#: `a if a < b else b` is MIN(b, a). With `<=` it differs only in which of two tied zeros it picks.
_CHOOSES_LEFT = {Op.LT: Op.MIN, Op.LE: Op.MIN, Op.GT: Op.MAX, Op.GE: Op.MAX}
_OPPOSITE = {Op.MIN: Op.MAX, Op.MAX: Op.MIN}


def identity(op: Op, type: Type) -> Const:
    """The value that `op` ignores."""
    lowest, highest = (-math.inf, math.inf) if type.is_float else (type.min, type.max)
    values = {Op.ADD: -0.0, Op.MUL: 1, Op.AND: -1, Op.OR: 0, Op.XOR: 0, Op.FMIN: math.nan, Op.FMAX: math.nan}
    values |= {Op.MIN: highest, Op.MINIMUM: highest, Op.MAX: lowest, Op.MAXIMUM: lowest}
    return build.const(values[op], type)


def find_updates(body: Body, exact: bool) -> Body:
    """Under `exact` a float update stays an assignment, so that nothing reassociates it."""

    def rule(stmt: Stmt) -> Iterable[Stmt]:
        update = _as_update(stmt)
        if update is None or (exact and update.value.type.is_float):
            return [stmt]
        return [replace(update, position=stmt.position)]

    return walk.rewrite_statements(body, rule)


def _as_update(stmt: Stmt) -> Update | None:
    match stmt:
        case Assign(target, value):
            return _update_of(target, value)
        case If(condition, (Assign(target, value),), ()) if target in walk.operands(condition):
            return _update_of(target, Select(condition, value, target))
        case If(condition, (Assign(target, value),), (Assign(other, otherwise),)) if target == other:
            return _update_of(target, Select(condition, value, otherwise))
    return None


def _update_of(target: Place, value: Expr) -> Update | None:
    old: Expr = target
    if isinstance(value, Cast) and _may_accumulate_in(value.value.type, target.type):
        value = value.value
        old = Cast(target, value.type)
    value = _as_operation(value)
    if not isinstance(value, Apply):
        return None
    op = Op.ADD if value.op is Op.SUB else value.op
    if old is not target and op not in _RING:
        return None
    terms = list(_terms(value, op))
    rest = [term for term in terms if term != old]
    if len(rest) != len(terms) - 1 or target in walk.subexpressions(*rest):
        return None
    if op in _OPPOSITE and value.type.is_float:
        return Update(target, op, rest[0], flipped=terms[0] != old)
    if op not in _COMMUTATIVE and op not in _OPPOSITE:
        return None
    combined = rest[0]
    for term in rest[1:]:
        combined = build.apply(op, combined, term)
    return Update(target, op, combined)


def _may_accumulate_in(wide: Type, narrow: Type) -> bool:
    """Narrowing an integer commutes with the ring operations. A float only loses some roundings."""
    if narrow.is_float:
        return (narrow, wide) == (Type.F32, Type.F64)
    return narrow.is_integer and wide.is_integer and wide.bits >= narrow.bits


def _as_operation(value: Expr) -> Expr:
    match value:
        case Select(Apply(comparison, (left, right)), then, otherwise) if comparison in _CHOOSES_LEFT:
            op = _CHOOSES_LEFT[comparison]
            if value.type is not Type.BOOL and {then, otherwise} == {left, right}:
                return Apply(op if then == left else _OPPOSITE[op], (otherwise, then), value.type)
    return value


def _terms(value: Expr, op: Op) -> Iterable[Expr]:
    """The operands of a chain of `op`. A float minimum is not a chain: NaN makes its order matter."""
    if isinstance(value, Apply) and value.op is op:
        if op in _COMMUTATIVE or (op in _OPPOSITE and not value.type.is_float):
            return [term for operand in value.operands for term in _terms(operand, op)]
        return value.operands
    if isinstance(value, Apply) and (op, value.op) == (Op.ADD, Op.SUB):
        return [*_terms(value.operands[0], op), build.apply(Op.NEG, value.operands[1])]
    return [value]
