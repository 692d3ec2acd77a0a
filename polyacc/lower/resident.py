"""Which elements of a row stay on the chip, across the row's loops or across all rows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from polyacc.ir import Array, Body, Expr, Load, Var, build, walk
from polyacc.lower import elements
from polyacc.lower.packs import address_slope


@dataclass(frozen=True)
class Pass:
    """One loop over a row: the code for one column, and the columns that have it."""

    body: Body
    applies: Expr


@dataclass(frozen=True)
class Resident:
    element: Load
    #: The passes in which a register stands for it, by number.
    passes: frozenset[int]
    #: The columns for which it is loaded before the passes, and stored after them.
    is_loaded: Expr
    is_stored: Expr
    #: Whether it is the same for all rows, and so is loaded once.
    outlives_rows: bool


def residents(passes: Sequence[Pass], column: Var, row: Collection[Var], others: Body) -> list[Resident]:
    """The candidates, best first. `row` has the variables that tell rows apart, `others` the other code."""
    everything = tuple(stmt for each in passes for stmt in each.body)
    changed = walk.written_by(everything + others)
    found = (
        _resident(
            element,
            passes,
            row,
            changed,
            elements.touched(everything),
            walk.read_by(others) | walk.written_by(others),
        )
        for element in elements.touched(everything)
        if elements.is_steady(everything + others, element)
        and address_slope(element, column) not in (None, build.const(0))
    )
    return sorted(filter(None, found), key=_gain, reverse=True)


def _resident(
    element: Load,
    passes: Sequence[Pass],
    row: Collection[Var],
    changed: Collection[Var | Array],
    touched: Sequence[Load],
    used_elsewhere: Collection[Var | Array],
) -> Resident | None:
    using = {at: each for at, each in enumerate(passes) if element in elements.touched(each.body)}
    certain = {at: each for at, each in using.items() if elements.always_touches(each.body, element)}
    writing = [each for each in using.values() if element in elements.written(each.body)]
    if element.array in changed:
        # Memory is stale while a register holds the element, so nothing else may look there.
        has_twin = any(other.array == element.array and other != element for other in touched)
        if has_twin or element.array in used_elsewhere or len(certain) < len(using):
            return None
        if not all(elements.always_writes(each.body, element) for each in writing):
            return None
    loads: list[Expr] = []
    overwritten: list[Expr] = []
    for each in certain.values():
        if elements.needs_old_value(each.body, element) and each.applies not in overwritten:
            loads.append(build.all_of([each.applies, *map(build.negate, overwritten)]))
        elif each in writing:
            overwritten.append(each.applies)
    if not certain:
        return None
    is_loaded = build.any_of(dict.fromkeys(loads))
    is_stored = build.any_of(dict.fromkeys(each.applies for each in writing))
    outlives_rows = element.array not in changed and walk.variables(is_loaded, *element.indices).isdisjoint(
        row
    )
    return Resident(element, frozenset(certain), is_loaded, is_stored, outlives_rows)


def _gain(resident: Resident) -> tuple[int, bool]:
    """An element of one pass gains least: only that its loads are all in flight together."""
    return len(resident.passes) - 1 + resident.outlives_rows, not resident.outlives_rows


def fitting(candidates: Iterable[Resident], room: int, size: Callable[[Resident], int]) -> Iterator[Resident]:
    for resident in candidates:
        if size(resident) <= room:
            room -= size(resident)
            yield resident
