"""Marks a loop as independent, once the elements that all its iterations update are in variables."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from polyacc.ir import (
    Array,
    Assign,
    Body,
    If,
    Names,
    Op,
    Stmt,
    Type,
    Update,
    Var,
    build,
    walk,
)
from polyacc.lower.cpu.marks import MarkedFor, MarkedUpdate, unmarked
from polyacc.normalize.liveness import live_before
from polyacc.normalize.updates import has_changed, identity


def vectorised(loop: MarkedFor, names: Names) -> Body:
    code = list(walk.statements(loop.body))
    sums = [stmt for stmt in code if isinstance(stmt, MarkedUpdate) and stmt.reference in loop.loop.sums]
    changing = walk.changed_by([loop])
    if any(map(walk.is_long_loop, code)) or not all(_stays_in_place(update, changing) for update in sums):
        return (loop,)
    totals = {_key(update): (update, names.variable("total", update.value.type)) for update in sums}
    is_clean = names.variable("clean", Type.BOOL)

    def rule(stmt: Stmt) -> list[Stmt]:
        if not isinstance(stmt, MarkedUpdate) or stmt.reference not in loop.loop.sums:
            return [stmt]
        own = Update(totals[_key(stmt)][1], stmt.op, stmt.value, position=stmt.position)
        if not stmt.flipped:
            return [own]
        return [Update(is_clean, Op.AND, build.negate(build.apply(Op.IS_NAN, stmt.value))), own]

    start = [Assign(total, identity(update.op, total.type)) for update, total in totals.values()]
    fast = replace(loop, body=walk.rewrite_statements(loop.body, rule), independent=True)
    # Where no iteration made the update, its element may not exist.
    commits = tuple(
        If(has_changed(total, update.op), (replace(update, value=total),))
        for update, total in totals.values()
    )
    ordered = [has_changed(total, update.op) for update, total in totals.values() if update.flipped]
    if not ordered:
        return (*start, fast, *commits)
    if not _can_repeat(fast.body, {is_clean, *(total for _, total in totals.values())}):
        return (loop,)
    # `min(x, s)` forgets all that came before a NaN, so after one the loop runs again in order.
    finish = If(build.all_of([is_clean, *ordered]), commits, unmarked((replace(loop, keep_rolled=True),)))
    return (*start, Assign(is_clean, build.TRUE), fast, finish)


def _key(update: Update) -> tuple[object, ...]:
    return update.target, update.op, update.flipped, update.value.type


def _stays_in_place(update: Update, changing: Collection[Var | Array]) -> bool:
    indices = walk.operands(update.target)
    return not walk.can_fault(*indices) and walk.storages(*indices).isdisjoint(changing)


def _can_repeat(body: Body, totals: Collection[Var]) -> bool:
    """Whether it changes nothing but the totals and its own temporaries."""
    incoming = live_before(body, frozenset(), {})
    return all(
        item in totals or (isinstance(item, Var) and item not in incoming) for item in walk.written_by(body)
    )
