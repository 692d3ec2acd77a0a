"""What a statement costs a CPU. It guides choices, and proves nothing."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from polyacc.ir import Apply, Call, Expr, For, Load, Op, Var, While, build, walk
from polyacc.model.context import extremes, project
from polyacc.model.ranges import static_extent
from polyacc.model.statements import Statement
from polyacc.schedule.group import Group
from polyacc.schedule.strides import byte_step

Step = Mapping[Var, int]

#: Guesses at the trips of a loop that the model cannot see: one with bounds from the data, and any other.
_TRIPS_OF_A_ROW, _UNKNOWN_TRIPS = 64, 1024
_CALL, _DIVISION = 16, 4


def written_elements(statement: Statement) -> list[Load]:
    places = (place for stmt in walk.statements(statement.body) for place in walk.targets(stmt))
    return [place for place in places if isinstance(place, Load)]


def elements(statement: Statement) -> list[Load]:
    read = (expr for expr in walk.expressions(statement.body) if isinstance(expr, Load))
    return list(dict.fromkeys([*read, *written_elements(statement)]))


def moves(element: Expr, counters: Collection[Var]) -> bool:
    return not walk.variables(element).isdisjoint(counters)


def is_strided(statement: Statement, element: Load, step: Step) -> bool:
    return moves(element, step) and byte_step(statement, element, step) > 2 * element.type.size


def transposes(statement: Statement, along: Step, across: Step) -> bool:
    """Whether some element that leaves its cache line with one step stays in it with the other."""
    return any(
        is_strided(statement, element, along)
        and moves(element, across)
        and not is_strided(statement, element, across)
        for element in elements(statement)
    )


def scattering(statement: Statement, step: Step, within: Step | None = None) -> int:
    """How many accesses leave their cache line at each step. Writes count double.

    With the step of a loop around, what is only read and does not move in that loop is read ahead of it.
    """
    written = written_elements(statement)
    touched = (
        each for each in elements(statement) if within is None or each in written or moves(each, within)
    )
    return sum(is_strided(statement, element, step) for element in (*touched, *written))


def operations(statement: Statement) -> int:
    """Roughly how many instructions an instance takes, leaving out those for addresses."""

    pending = [expr for stmt in walk.statements(statement.body) for expr in walk.inputs(stmt)]
    seen: set[Expr] = set()
    while pending:
        if (expr := pending.pop()) not in seen:
            seen.add(expr)
            pending += () if isinstance(expr, Load) else walk.operands(expr)
    once = 1 + sum(map(_cost, seen))
    loops = (stmt for stmt in walk.statements(statement.body) if isinstance(stmt, For | While))
    return once * max((_trips(loop, statement) for loop in loops), default=1)


def _trips(loop: For | While, statement: Statement) -> int:
    is_a_row = isinstance(loop, For) and not all(map(statement.scope.knows, walk.inputs(loop)))
    return _TRIPS_OF_A_ROW if is_a_row else _UNKNOWN_TRIPS


def _cost(expr: Expr) -> int:
    match expr:
        case Apply(Op.DIV) | Call("sqrt"):
            return _DIVISION
        case Call():
            return _CALL
    return int(isinstance(expr, Apply | Load))


def most_trips(group: Group, statement: Statement, depth: int) -> Expr:
    """Of one of the statement's loops, in terms of the call."""
    values = project(group.domains[statement], [depth]).remove_divs()
    return static_extent(group.region.scope, *extremes(values))


def most_work(group: Group) -> Expr:
    """The operations of the group's heaviest statement, in terms of the call."""
    statement = group.deepest[0]
    trips = (most_trips(group, statement, depth) for depth in group.free_loops[statement])
    return build.mul(*trips, operations(statement))
