"""What one point's code does with an element. It decides whether a register or a tile can stand in for it."""

from __future__ import annotations

from collections.abc import Iterator

from polyacc.ir import Assign, Body, Expr, If, Load, Select, walk
from polyacc.ir.evaluate import can_evaluate


def written(body: Body) -> list[Load]:
    places = (place for stmt in walk.statements(body) for place in walk.targets(stmt))
    return list(dict.fromkeys(place for place in places if isinstance(place, Load)))


def touched(body: Body) -> list[Load]:
    return list(dict.fromkeys([*(e for e in walk.expressions(body) if isinstance(e, Load)), *written(body)]))


def is_steady(body: Body, element: Load) -> bool:
    """Whether its address can be worked out before the body runs."""
    indices = element.indices
    return all(map(can_evaluate, indices)) and walk.written_by(body).isdisjoint(walk.variables(*indices))


def always_writes(body: Body, element: Load) -> bool:
    return any(
        element in walk.targets(stmt)
        or (isinstance(stmt, If) and all(always_writes(arm, element) for arm in walk.bodies(stmt)))
        for stmt in body
    )


def always_touches(body: Body, element: Load) -> bool:
    """Then its indices are in range, and no other thread writes it."""
    always_read = (part for stmt in body for expr in walk.inputs(stmt) for part in _always_evaluated(expr))
    return element in always_read or always_writes(body, element)


def needs_old_value(body: Body, element: Load) -> bool:
    for stmt in body:
        if element in walk.expressions([stmt]):
            return True
        if isinstance(stmt, Assign | If) and always_writes((stmt,), element):
            return False
    return True


def _always_evaluated(expr: Expr) -> Iterator[Expr]:
    yield expr
    for operand in (expr.condition,) if isinstance(expr, Select) else walk.operands(expr):
        yield from _always_evaluated(operand)
