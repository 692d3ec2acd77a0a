"""What one point's code does with an element. It decides whether a register or a tile can stand in for it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from polyacc.ir import Assign, Body, Expr, If, Load, Names, Select, Stmt, Update, Var, walk
from polyacc.ir.evaluate import can_evaluate

#: LLVM merges a few at no cost. With more, compile time and the simulator's counters would show them.
_MANY_REPEATS = 8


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
    always_read = (part for stmt in body for expr in walk.inputs(stmt) for part in always_evaluated(expr))
    return element in always_read or always_writes(body, element)


def needs_old_value(body: Body, element: Load) -> bool:
    for stmt in body:
        if element in walk.expressions([stmt]):
            return True
        if isinstance(stmt, Assign | If) and always_writes((stmt,), element):
            return False
    return True


def with_loads_shared(body: Body, names: Names) -> Body:
    """Reads each element once in a statement that names the same ones many times, as fused stages do."""

    def rule(stmt: Stmt) -> Body:
        if not isinstance(stmt, Assign | Update):
            return (stmt,)
        loads = Counter(part for part in always_evaluated(stmt.value) if isinstance(part, Load))
        if loads.total() - len(loads) < _MANY_REPEATS:
            return (stmt,)
        plain = (load for load, count in loads.items() if count > 1 and all(map(can_evaluate, load.indices)))
        held: dict[Expr, Var] = {load: names.variable(load.array.name, load.type) for load in plain}
        value = walk.rewrite(
            stmt.value, lambda part: held.get(part, part) if isinstance(part, Load) else part
        )
        reads = (Assign(variable, load, position=stmt.position) for load, variable in held.items())
        return (*reads, replace(stmt, value=value))

    return walk.rewrite_statements(body, rule)


def always_evaluated(expr: Expr) -> Iterator[Expr]:
    yield expr
    for operand in (expr.condition,) if isinstance(expr, Select) else walk.operands(expr):
        yield from always_evaluated(operand)
