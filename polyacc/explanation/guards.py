"""Guards as a reader wants them: without the tests for overflow, and without those that others imply."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from polyacc.compiled import Guard
from polyacc.explanation.spelling import spelled
from polyacc.ir import Apply, Const, Expr, Op, Select, Type, build, walk
from polyacc.normalize.witness import ROUTINE

_TYPE_LIMITS = {Type.I32.min, Type.I32.max, Type.U32.max, Type.I64.min, -Type.I64.max, Type.I64.max}
#: The compiler tries several answers to these questions, and those that fail tell nothing.
_GUESSES = ("the rows of", "these axes", "no short loop")


def readable_guards(guards: Sequence[Guard]) -> list[dict[str, Any]]:
    assumed: dict[Expr, str] = {}
    denied: dict[Expr, str] = {}
    for guard in guards:
        if guard.holds and guard.reason != ROUTINE:
            for condition in build.conjuncts(walk.rewrite(guard.condition, _without_overflow)):
                assumed.setdefault(condition, guard.reason)
        elif not guard.holds and not guard.reason.startswith(_GUESSES):
            denied.setdefault(build.negate(guard.condition), guard.reason)
    return [
        {"condition": spelled(condition), "reason": reason, "holds": found is assumed}
        for found in (assumed, denied)
        for condition, reason in found.items()
        if not isinstance(condition, Const) and not any(_implies(other, condition) for other in assumed)
    ]


def _without_overflow(expr: Expr) -> Expr:
    match expr:
        case Apply(Op.LE | Op.GE, (_, Const(limit))) if limit in _TYPE_LIMITS:
            return build.TRUE
        case Select(_, build.TRUE, build.TRUE):
            return build.TRUE
    return build.fold(expr)


def _implies(stronger: Expr, weaker: Expr) -> bool:
    match stronger, weaker:
        case Apply(Op.GE, (left, Const(high))), Apply(Op.GE, (right, Const(low))):
            return left == right and high > low
        case Apply(Op.LT, strict), Apply(Op.LE, loose):
            return strict == loose
    return False
