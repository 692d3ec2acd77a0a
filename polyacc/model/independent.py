"""Divides a loop's body where it carries several values that have nothing to do with each other.

    if x[i] < p:  a[m] = x[i];  m += 1          if x[i] < p:  a[m] = x[i];  m += 1
    else:         b[n] = x[i];  n += 1    ->    if not x[i] < p:  b[n] = x[i];  n += 1

A scan carries one value, and stores nothing that another iteration does, so each part may be a scan.
"""

from __future__ import annotations

from collections.abc import Set

from polyacc.ir import Assign, Body, If, Names, Stmt, Update, Var, walk
from polyacc.normalize.slices import fresh_copy, leading_to


def independent_parts(code: Body, temporaries: Set[Var], names: Names) -> list[Body]:
    """Each has its own copies of the `temporaries`, which no other code uses, and of the tests."""
    stmts = list(walk.statements(code))
    if not _passes_a_value_on(stmts, temporaries) or not all(
        isinstance(stmt, Assign | Update) or (isinstance(stmt, If) and _matters(stmt)) for stmt in stmts
    ):
        return [code]
    parts: list[set[int]] = []

    def sliced(part: Set[int]) -> Body:
        return leading_to(code, lambda stmt: id(stmt) in part)

    def meet(a: Body, b: Body) -> bool:
        return any(
            (walk.written_by(one) - temporaries) & (walk.read_by(other) | walk.written_by(other))
            for one, other in ((a, b), (b, a))
        )

    for stmt in stmts:
        if isinstance(stmt, Assign | Update) and (
            stmt.target not in temporaries or walk.can_fault(stmt.value)
        ):
            joined = [part for part in parts if meet(sliced(part), sliced({id(stmt)}))]
            parts = [*(part for part in parts if part not in joined), {id(stmt)}.union(*joined)]
    if len(parts) < 2:
        return [code]
    shared = walk.written_by(code) - temporaries
    return [fresh_copy(sliced(part), names, {}, shared) for part in parts]


def _matters(branch: If) -> bool:
    """A test that may raise, and has nothing under it, would belong to no part."""
    return bool(branch.then or branch.otherwise)


def _passes_a_value_on(stmts: list[Stmt], temporaries: Set[Var]) -> bool:
    """Whether it uses a total that it also updates."""
    totals = {stmt.target for stmt in stmts if isinstance(stmt, Update)} - temporaries
    uses = (
        (stmt.value, *walk.operands(stmt.target)) if isinstance(stmt, Update) else walk.inputs(stmt)
        for stmt in stmts
    )
    return any(totals & walk.variables(*exprs) for exprs in uses)
