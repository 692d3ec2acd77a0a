"""Loops and updates that remember their place in the schedule, between isl's generator and the final IR."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

from polyacc.ir import Body, For, If, Stmt, Update, walk
from polyacc.model.accesses import Reference
from polyacc.schedule.cpu.nest import Loop


@dataclass(frozen=True, slots=True)
class MarkedFor(For):
    loop: Loop = field(kw_only=True)


@dataclass(frozen=True, slots=True)
class MarkedUpdate(Update):
    reference: Reference = field(kw_only=True)


@dataclass(frozen=True, slots=True)
class InteriorIf(If):
    """Its arms do the same wherever its condition holds, and the first is the simpler."""


def marked_for(stmt: For, loop: Loop) -> MarkedFor:
    return MarkedFor(**_fields(stmt, For), loop=loop)


def marked_update(stmt: Update, reference: Reference) -> MarkedUpdate:
    return MarkedUpdate(**_fields(stmt, Update), reference=reference)


def unmarked(body: Body) -> Body:
    def rule(stmt: Stmt) -> list[Stmt]:
        if isinstance(stmt, InteriorIf):
            return list(stmt.otherwise)
        kind = For if isinstance(stmt, For) else Update if isinstance(stmt, Update) else None
        return [kind(**_fields(stmt, kind)) if kind else stmt]

    return walk.rewrite_statements(body, rule)


def _fields(stmt: Stmt, kind: type[For | Update]) -> dict[str, Any]:
    return {each.name: getattr(stmt, each.name) for each in fields(kind)}
