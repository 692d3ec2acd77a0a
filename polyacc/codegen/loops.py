"""Which loops of a host program listen for Ctrl-C, and which get a function of their own."""

from __future__ import annotations

from polyacc import ir
from polyacc.ir import walk

#: LLVM unrolls a loop this short, and may then vectorise the one around it, if that does not poll.
_UNROLLED_TRIPS = 64
#: LLVM's time grows with the square of the loops in a function. Past this many, nests get their own.
_LOOPS_TOGETHER = 16


def is_short(loop: ir.Stmt) -> bool:
    match loop:
        case ir.For(_, ir.Const(start), ir.Const(stop), ir.Const(step)):
            return (stop - start) / step <= _UNROLLED_TRIPS and not walk.has_loop(loop.body)
    return False


def polls(loop: ir.For | ir.While) -> bool:
    inner = (stmt for stmt in walk.statements(loop.body) if isinstance(stmt, ir.For | ir.While))
    return isinstance(loop, ir.While) or not all(map(is_short, inner))


def _count(body: ir.Body) -> int:
    return sum(isinstance(stmt, ir.For | ir.While) and not is_short(stmt) for stmt in walk.statements(body))


def are_many(body: ir.Body) -> bool:
    return _count(body) > _LOOPS_TOGETHER


def can_stand_alone(loop: ir.Stmt) -> bool:
    """Whether a nest is small, and needs nothing but variables and arrays from the function around it."""
    return (
        0 < _count((loop,)) <= _LOOPS_TOGETHER
        and not any(isinstance(stmt, ir.Launch | ir.Allocate) for stmt in walk.statements([loop]))
        and not _escapes(loop)
    )


def _escapes(stmt: ir.Stmt, labels: frozenset[str] = frozenset()) -> bool:
    """Whether an exit leaves the statement."""
    if isinstance(stmt, ir.Exit):
        return stmt.label not in labels
    inside = labels | {stmt.label} if isinstance(stmt, ir.Block) else labels
    return any(_escapes(inner, inside) for body in walk.bodies(stmt) for inner in body)
