"""What a statement costs a CPU. It guides choices, and proves nothing."""

from __future__ import annotations

from collections.abc import Mapping

from polyacc.ir import Apply, Call, Expr, Load, Op, Var, build, walk
from polyacc.model.context import extremes, project
from polyacc.model.ranges import static_extent
from polyacc.model.statements import Statement
from polyacc.schedule.group import Group
from polyacc.schedule.strides import byte_step

Step = Mapping[Var, int]

#: A guess at the trip count of a loop that the model cannot see.
_UNKNOWN_TRIPS = 64
_CALL, _DIVISION = 16, 4


def written_elements(statement: Statement) -> list[Load]:
    places = (place for stmt in walk.statements(statement.body) for place in walk.targets(stmt))
    return [place for place in places if isinstance(place, Load)]


def elements(statement: Statement) -> list[Load]:
    read = (expr for expr in walk.expressions(statement.body) if isinstance(expr, Load))
    return list(dict.fromkeys([*read, *written_elements(statement)]))


def moves(element: Expr, step: Step) -> bool:
    return not walk.variables(element).isdisjoint(step)


def is_strided(statement: Statement, element: Load, step: Step) -> bool:
    return moves(element, step) and byte_step(statement, element, step) > 2 * element.type.size


def scattering(statement: Statement, step: Step) -> int:
    """How many accesses leave their cache line at each step. Writes count double."""
    touched = (*elements(statement), *written_elements(statement))
    return sum(is_strided(statement, element, step) for element in touched)


def operations(statement: Statement) -> int:
    """Roughly how many instructions an instance takes, leaving out those for addresses."""

    def of(expr: Expr) -> int:
        if isinstance(expr, Load):
            return 1
        own = int(isinstance(expr, Apply))
        if isinstance(expr, Call) or (isinstance(expr, Apply) and expr.op is Op.DIV):
            own = _CALL if isinstance(expr, Call) else _DIVISION
        return own + sum(map(of, walk.operands(expr)))

    once = 1 + sum(of(expr) for stmt in walk.statements(statement.body) for expr in walk.inputs(stmt))
    return once * (_UNKNOWN_TRIPS if walk.has_loop(statement.body) else 1)


def most_trips(group: Group, statement: Statement, depth: int) -> Expr:
    """Of one of the statement's loops, in terms of the call."""
    values = project(group.domains[statement], [depth]).remove_divs()
    return static_extent(group.region.scope, *extremes(values))


def most_work(group: Group) -> Expr:
    """The operations of the group's heaviest statement, in terms of the call."""
    statement = group.deepest[0]
    trips = (most_trips(group, statement, depth) for depth in group.free_loops[statement])
    return build.mul(*trips, operations(statement))
