"""The loops in which one CPU thread runs its share of a group."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from polyacc.ir import Var
from polyacc.model.accesses import Reference, Storage
from polyacc.model.dependences import Dependence, Kind
from polyacc.model.statements import Statement
from polyacc.schedule.group import Coordinate


@dataclass(frozen=True, eq=False)
class Loop:
    coordinate: Coordinate
    body: Nest
    #: How the counters advance in an iteration, for the statements that it runs many times.
    steps: Mapping[Statement, Mapping[Var, int]]
    #: The scalars of which no value passes into or out of an iteration.
    private: frozenset[Storage] = frozenset()
    #: Whether only `sums` cross its iterations. It is set where something rests on that.
    is_parallel: bool = False
    #: Whether it is parallel and innermost, so that its iterations may share a vector.
    is_vector: bool = False
    #: Updates that its iterations make in another order than the source.
    sums: frozenset[Reference] = frozenset()
    #: This many iterations go through the inner loops side by side: as a vector loop, or else unrolled.
    lanes: int = 1


Nest: TypeAlias = tuple["Loop | Statement", ...]


def statements_in(item: Loop | Statement) -> tuple[Statement, ...]:
    return tuple(item.coordinate) if isinstance(item, Loop) else (item,)


def place_of(nest: Nest, statement: Statement) -> int:
    return next(at for at, item in enumerate(nest) if statement in statements_in(item))


def loops_in(nest: Nest) -> Iterator[Loop]:
    for item in nest:
        if isinstance(item, Loop):
            yield item
            yield from loops_in(item.body)


def loops_around(nest: Nest, statement: Statement) -> list[Loop]:
    """The outermost first."""
    return [loop for loop in loops_in(nest) if statement in loop.coordinate]


def innermost(nest: Nest, statement: Statement) -> Loop | None:
    """The long loop whose iterations follow each other most closely."""
    long = [loop for loop in loops_around(nest, statement) if statement in loop.steps]
    return next((loop for loop in long if loop.lanes > 1 and loop.is_vector), long[-1] if long else None)


def commutes(dependence: Dependence) -> bool:
    """Whether its ends may change places. `min(x, s)` may not, since it forgets what came before a NaN."""
    update = dependence.source.update
    return dependence.kind is Kind.REDUCTION and update is not None and not update.flipped
