"""Brings the other spellings of argmin to the form `if key < best: best = key; at = i`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from polyacc.ir import Apply, Assign, Body, If, Op, Select, Stmt, Type, Update, Var, build, walk

#: The comparison under which an update takes its value, with that value on the left.
_TAKES = {Op.MIN: Op.LT, Op.MAX: Op.GT}
_MIRRORED = {Op.LT: Op.GT, Op.GT: Op.LT}


def as_branches(body: Iterable[Stmt]) -> Body:
    result: list[Stmt] = []
    for stmt in body:
        stmt = walk.map_bodies(stmt, as_branches)
        if result and (merged := _with_update(_as_branch(result[-1]), stmt)):
            result[-1] = merged
        else:
            result.append(branch if changes_its_test(branch := _as_branch(stmt)) else stmt)
    return tuple(result)


def changes_its_test(stmt: Stmt) -> bool:
    return isinstance(stmt, If) and not walk.written_by(stmt.then).isdisjoint(walk.storages(stmt.condition))


def _as_branch(stmt: Stmt) -> Stmt:
    """Of `if c: continue`, and of `at = i if c else at`."""
    match stmt:
        case If(condition, (), otherwise):
            return If(build.negate(condition), otherwise, position=stmt.position)
        case Assign(Var() as target, Select(condition, then, otherwise)) if target in (then, otherwise):
            test, value = (condition, then) if otherwise == target else (build.negate(condition), otherwise)
            return If(test, (replace(stmt, value=value),), position=stmt.position)
    return stmt


def _with_update(branch: Stmt, update: Stmt) -> If | None:
    """Of `if x < best: at = i`, and then `best = min(best, x)`."""
    match branch, update:
        case If(Apply(test, operands), then, ()), Update(best, op, key, flipped=False) if op in _TAKES:
            is_same = (test, operands) in ((_TAKES[op], (key, best)), (_MIRRORED[_TAKES[op]], (best, key)))
            if is_same and walk.written_by(then).isdisjoint(walk.storages(key, best)):
                taken = Assign(best, key, position=update.position)
                return If(Apply(test, operands, Type.BOOL), (*then, taken), position=branch.position)
    return None
