"""How far accesses move in memory when a coordinate advances. It guides choices, and proves nothing."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from polyacc.ir import Const, Expr, Load, Place, Subscript, Var, build, walk
from polyacc.ir.evaluate import can_evaluate, evaluate
from polyacc.model.statements import Statement
from polyacc.schedule.group import Axis, Coordinate, Group, coefficients

#: Memory moves in sectors, so a longer step costs no more.
SECTOR_BYTES = 32
#: Sizes are probed at a large value: in a small call, a step along any axis would look short.
_PROBE_SIZE = 1009
_PROBE_COUNTER = 24


def step_cost(group: Group, axis: Axis, fixed: Iterable[Axis]) -> int:
    """The bytes that the heaviest statements newly touch when `axis` advances and the `fixed` axes do not."""
    steps = element_steps(group, axis, fixed)
    return sum(
        min(step, SECTOR_BYTES) * (1 + (element in _written(statement)))
        for (statement, element), step in steps.items()
    )


def element_steps(group: Group, axis: Axis, fixed: Iterable[Axis]) -> dict[tuple[Statement, Load], int]:
    """How many bytes each element of the heaviest statements moves then."""
    others = [other.coordinate for other in fixed if other is not axis]
    return {
        (statement, element): byte_step(statement, element, step)
        for statement in group.deepest
        if (step := direction(statement, axis.coordinate, others)) is not None
        for element in (*walk.expressions(statement.body), *_written(statement))
        if isinstance(element, Load)
    }


def byte_step(statement: Statement, element: Load, step: Mapping[Var, int]) -> int:
    def simple(expr: Expr) -> Expr:
        if isinstance(expr, Load) and walk.variables(expr).isdisjoint(step):
            return build.const(1, expr.type)
        return expr.index if isinstance(expr, Subscript) else expr

    axes = zip(element.indices, element.array.strides, strict=True)
    moved = (build.mul(index, stride) for index, stride in axes if not walk.variables(index).isdisjoint(step))
    address = walk.rewrite(build.add(*moved), simple)
    if not can_evaluate(address):
        return SECTOR_BYTES
    witness = statement.scope.witness
    here: dict[str, int | float] = defaultdict(
        lambda: _PROBE_COUNTER, {v.name: _PROBE_SIZE for v in witness.inputs}
    )
    if not any(isinstance(stride, Const) for stride in element.array.strides):
        strides = walk.variables(*element.array.strides) & witness.inputs
        here.update({stride.name: witness.values[stride.name] for stride in strides})
    start = evaluate(address, here)
    here.update({counter.name: _PROBE_COUNTER + by for counter, by in step.items()})
    return abs(evaluate(address, here) - start) * element.type.size


def _written(statement: Statement) -> list[Place]:
    """A scattered write costs more than a scattered read, so these count double."""
    return [place for stmt in walk.statements(statement.body) for place in walk.targets(stmt)]


def direction(statement: Statement, moving: Coordinate, fixed: Sequence[Coordinate]) -> dict[Var, int] | None:
    """The shortest step of the counters that changes one coordinate alone."""
    rows = [coefficients(coordinate, statement) for coordinate in (moving, *fixed)]
    for count in range(1, 4):
        for depths in itertools.combinations(reversed(range(len(statement.loops))), count):
            for sizes in itertools.product((1, -1, 2, -2), repeat=count):
                changes = [sum(row[d] * size for d, size in zip(depths, sizes, strict=True)) for row in rows]
                if changes[0] and not any(changes[1:]):
                    return {statement.counters[d]: size for d, size in zip(depths, sizes, strict=True)}
    return None


def fastest_first(group: Group, axes: Sequence[Axis], outer: Sequence[Axis] = ()) -> list[Axis]:
    """Of axes that cost the same, the inner one leads."""
    return sorted(axes, key=lambda axis: (step_cost(group, axis, [*outer, *axes]), -axes.index(axis)))
