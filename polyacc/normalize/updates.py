"""Recognises the spellings of an associative update, which is what a reduction is made of."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from polyacc.ir import (
    REDO_IN_ORDER,
    Apply,
    Assign,
    Body,
    Cast,
    Checked,
    Const,
    Expr,
    Fault,
    For,
    If,
    Op,
    Place,
    Position,
    Select,
    Stmt,
    Type,
    Update,
    Var,
    build,
    walk,
)

_COMMUTATIVE = frozenset({Op.ADD, Op.MUL, Op.AND, Op.OR, Op.XOR, Op.MINIMUM, Op.MAXIMUM, Op.FMIN, Op.FMAX})
_RING = frozenset({Op.ADD, Op.MUL, Op.AND, Op.OR, Op.XOR})
#: `a if a < b else b` is MIN(b, a). With `<=` it differs only in which of two tied zeros it picks.
_CHOOSES_LEFT = {Op.LT: Op.MIN, Op.LE: Op.MIN, Op.GT: Op.MAX, Op.GE: Op.MAX}
_OPPOSITE = {Op.MIN: Op.MAX, Op.MAX: Op.MIN}
_LINEAR = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.NEG})


def identity(op: Op, type: Type) -> Const:
    """The value that `op` ignores."""
    lowest, highest = (-math.inf, math.inf) if type.is_float else (type.min, type.max)
    values = {Op.ADD: -0.0, Op.MUL: 1, Op.AND: -1, Op.OR: 0, Op.XOR: 0, Op.FMIN: math.nan, Op.FMAX: math.nan}
    values |= {Op.MIN: highest, Op.MINIMUM: highest, Op.MAX: lowest, Op.MAXIMUM: lowest}
    return build.const(values[op], type)


def has_changed(value: Expr, op: Op) -> Expr:
    """Whether a partial result is no longer the identity."""
    start = identity(op, value.type)
    if not value.type.is_float:
        return build.apply(Op.NE, value, start)
    if math.isnan(start.value):
        return build.negate(build.apply(Op.IS_NAN, value))
    signs = (build.apply(Op.SIGN_BIT, each) for each in (value, start))
    return build.any_of([build.apply(Op.NE, value, start), build.apply(Op.NE, *signs)])


def unless_nan(value: Expr, subject: Expr, position: Position) -> Expr:
    fault = Fault(REDO_IN_ORDER, "a NaN makes this minimum or maximum depend on the order", position)
    return Checked(value, build.negate(build.apply(Op.IS_NAN, subject)), fault)


@dataclass(frozen=True)
class _Match:
    update: Update
    #: Whether it rounds differently, as `s += a + b` does for `s = s + a + b`. Only a reduction may.
    regroups: bool = False


@dataclass(frozen=True)
class _Around:
    loop: For

    @functools.cached_property
    def plain_uses(self) -> frozenset[Expr]:
        """What the loop reads or writes other than by updating it."""
        return frozenset(_plain_uses(self.loop.body))

    def reduces(self, target: Place) -> bool:
        return _may_recur(target, self.loop) and target not in self.plain_uses


def find_updates(body: Body, exact: bool) -> Body:
    """Under `exact` a float update stays an assignment, so that nothing reassociates it."""

    def visit(stmts: Body, around: tuple[_Around, ...]) -> Iterator[Stmt]:
        for stmt in stmts:
            found = _match(stmt)
            if found is None:
                inner = (*around, _Around(stmt)) if isinstance(stmt, For) else around
                yield walk.map_bodies(stmt, functools.partial(visit, around=inner))
            elif (exact and found.update.value.type.is_float) or (
                found.regroups and not any(each.reduces(found.update.target) for each in around)
            ):
                yield stmt
            else:
                assignment = stmt.then[0] if isinstance(stmt, If) else stmt
                yield replace(found.update, position=assignment.position)

    return tuple(visit(body, ()))


def reduced_in(loop: For) -> set[Place]:
    """The places that the loop only updates, and that several of its iterations may hit."""
    matches = (found for stmt in walk.statements(loop.body) if (found := _match(stmt)))
    return set(filter(_Around(loop).reduces, (found.update.target for found in matches)))


def as_update(target: Place, value: Expr) -> Update | None:
    """`target = value` as an associative update, if it is one."""
    found = _match_value(target, value)
    return found.update if found else None


def _plain_uses(body: Body) -> Iterator[Expr]:
    for stmt in body:
        if found := _match(stmt):
            yield from walk.subexpressions(found.update.value, *walk.operands(found.update.target))
        else:
            yield from walk.subexpressions(*walk.inputs(stmt), *walk.targets(stmt))
            for inner in walk.bodies(stmt):
                yield from _plain_uses(inner)


def _may_recur(target: Place, loop: For) -> bool:
    """False where the subscripts plainly move with the loop's counter."""
    return not any(
        loop.counter in walk.variables(index)
        and all(
            isinstance(part, Const | Var) or (isinstance(part, Apply) and part.op in _LINEAR)
            for part in walk.subexpressions(index)
        )
        for index in walk.operands(target)
    )


def _match(stmt: Stmt) -> _Match | None:
    match stmt:
        case Update():
            return _Match(stmt)
        case Assign(target, value):
            return _match_value(target, value)
        case If(condition, (Assign(target, value),), ()) if target in walk.operands(condition):
            return _match_value(target, Select(condition, value, target))
        case If(condition, (Assign(target, value),), (Assign(other, otherwise),)) if target == other:
            return _match_value(target, Select(condition, value, otherwise))
    return None


def _match_value(target: Place, value: Expr) -> _Match | None:
    old: Expr = target
    if isinstance(value, Cast) and _may_accumulate_in(value.value.type, target.type):
        value = value.value
        old = Cast(target, value.type)
    value = _as_operation(value, old)
    if not isinstance(value, Apply):
        return None
    op = Op.ADD if value.op is Op.SUB else value.op
    if op not in (_COMMUTATIVE | _OPPOSITE.keys() if old is target else _RING):
        return None
    terms = _terms(value, op, old)
    rest = [term for term in terms if term != old]
    if len(rest) != len(terms) - 1 or target in walk.subexpressions(*rest):
        return None
    if op in _OPPOSITE and value.type.is_float:
        return _Match(Update(target, op, rest[0], flipped=terms[0] != old))
    combined = functools.reduce(lambda a, b: build.apply(op, a, b), rest)
    return _Match(Update(target, op, combined), regroups=value.type.is_float and len(rest) > 1)


def _may_accumulate_in(wide: Type, narrow: Type) -> bool:
    """Narrowing an integer commutes with the ring operations. A float only loses some roundings."""
    if narrow.is_float:
        return (narrow, wide) == (Type.F32, Type.F64)
    return narrow.is_integer and wide.is_integer and wide.bits >= narrow.bits


def _as_operation(value: Expr, old: Expr) -> Expr:
    """A choice that spells a minimum, a maximum, an `and` or an `or`, as that operation."""
    if isinstance(value, Select) and value.type is Type.BOOL and old in walk.operands(value):
        first, then, otherwise = walk.operands(value)
        for op, settled, second in ((Op.AND, otherwise, then), (Op.OR, then, otherwise)):
            if settled in (first, build.const(op is Op.OR, Type.BOOL)) and not walk.can_fault(second):
                return Apply(op, (first, second), Type.BOOL)
    match value:
        case Select(Apply(comparison, (left, right)), then, otherwise) if comparison in _CHOOSES_LEFT:
            op = _CHOOSES_LEFT[comparison]
            if value.type is not Type.BOOL and {then, otherwise} == {left, right}:
                return Apply(op if then == left else _OPPOSITE[op], (otherwise, then), value.type)
    return value


def _terms(value: Expr, op: Op, old: Expr) -> list[Expr]:
    """The operands of a chain of `op`, which is taken apart only on the way to `old`."""
    if not isinstance(value, Apply) or old not in walk.subexpressions(value):
        return [value]
    if (op, value.op) == (Op.ADD, Op.SUB):
        return [*_terms(value.operands[0], op, old), build.apply(Op.NEG, value.operands[1])]
    if value.op is not op:
        return [value]
    if op in _OPPOSITE and value.type.is_float:  # NaN makes the order matter, so this is no chain
        return list(value.operands)
    return [term for operand in value.operands for term in _terms(operand, op, old)]
