"""Recognises an elimination: elements are finished a step at a time, and then update later elements.

Each instance gets a step, and a position along each axis of the array that is being finished:

    an update that reads `A[i, k]` and `A[k, j]` as k varies    step k, at its target (i, j)
    any other write of such an array                            its least position, at its target
    a write of anything else, such as an accumulator            where and when its value is used

These are guesses until the dependences confirm them. The order of the source's loops plays no part.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import islpy as isl

from polyacc.ir import Array, Load, walk
from polyacc.model.accesses import Access, Mode, Reference
from polyacc.model.context import renew_budget
from polyacc.model.dependences import Dependence, Kind
from polyacc.model.statements import Statement
from polyacc.schedule.group import Coordinate, Group, coefficients, crosses

#: An update that never reaches further than this past its step is a short recurrence, or a narrow band.
_NEAR = 8

_Element = tuple[isl.Aff, ...]


@dataclass(frozen=True)
class Elimination:
    group: Group
    step: Coordinate
    #: One or two. Each is at least the step, and an element is finished at the step of its least.
    positions: tuple[Coordinate, ...]
    #: Numbers independent problems that share an operand, as right-hand sides share a matrix.
    sides: Coordinate | None
    #: Number problems that are otherwise independent.
    batch: tuple[Coordinate, ...]


def may_eliminate(group: Group) -> bool:
    """A test that costs little."""
    return any(len(loops) > 1 for loops in group.free_loops.values()) and any(
        _pivots(group, statement) for statement in group.statements
    )


def find_elimination(group: Group) -> Elimination | None:
    """`group` is one cycle of dependences."""
    if not all(access.is_affine for d in group.dependences for access in d.sink.accesses):
        return None
    reads = {statement: found for statement in group.statements if (found := _pivots(group, statement))}
    arrays = {array for found in reads.values() for array in found}
    pivots = {statement: next(iter(found.values())) for statement, found in reads.items()}
    targets = {
        each.statement: element
        for each in group.references
        if each.storage in arrays
        and each.mode is not Mode.READ
        and (element := _element(each, each.accesses[0]))
    }
    if not targets:
        return None
    # A vector beside a matrix, as D is in L D L', lies on its diagonal.
    rank = max(map(len, targets.values()))
    targets = {s: element + element[-1:] * (rank - len(element)) for s, element in targets.items()}
    for is_falling in (False, True):
        renew_budget()
        steps = {s: _directed(pivot, is_falling) for s, pivot in pivots.items()}
        places = {s: tuple(_directed(part, is_falling) for part in each) for s, each in targets.items()}
        if elimination := _placed(group, steps, places):
            return elimination
    return None


def _directed(subscript: isl.Aff, is_falling: bool) -> isl.Aff:
    """Blocks start at the same subscripts in either direction."""
    return subscript.neg().add_constant_val(-1) if is_falling else subscript


def _pivots(group: Group, statement: Statement) -> dict[Array, isl.Aff]:
    """The arrays, written in the group, of which the statement reads a line for each element it updates.

    With each comes the subscript that runs along the line.
    """
    fed = (d.sink for d in group.dependences if d.kind is Kind.FLOW and d.sink.statement is statement)
    reads = [
        each for each in dict.fromkeys(fed) if each.mode is Mode.READ and isinstance(each.storage, Array)
    ]
    writes = [each for each in group.references if each.mode is not Mode.READ]
    target = next((each for each in writes if each.statement is statement), None)
    if not reads or target is None or len(group.free_loops[statement]) < 2:
        return {}
    renew_budget()
    domain = group.domains[statement]
    written = target.relation.intersect_domain(domain)
    same_target = written.apply_range(written.reverse())
    found = {}
    for read in reads:
        for access in read.accesses:
            for part in _element(read, access) or ():
                values = isl.Map.from_aff(part)
                if not same_target.is_subset(values.apply_range(values.reverse())) and any(
                    not group.domains[each.statement]
                    .apply(each.relation)
                    .is_disjoint(domain.apply(access.relation(statement)))
                    for each in writes
                    if each.storage == read.storage
                ):
                    assert isinstance(read.storage, Array)
                    found[read.storage] = part
    return found


def _element(reference: Reference, access: Access) -> _Element | None:
    """Each subscript as one affine function of the statement's instances."""
    statement = reference.statement
    if access.scope.counters != statement.scope.counters:
        return None
    parts = []
    for part in access.element:
        if part is None or part.n_piece() != 1:
            return None
        parts.append(part.get_pieces()[0][1].unbind_params_insert_domain(statement.instance))
    return tuple(parts)


def _placed(
    group: Group, pivots: Mapping[Statement, isl.Aff], targets: Mapping[Statement, _Element]
) -> Elimination | None:
    """`pivots` has the steps of the updates, and `targets` the places of the statements that write."""
    axes = [dict(zip(targets, parts, strict=True)) for parts in zip(*targets.values(), strict=True)]
    for axis in axes:
        _follow_values(group, axis)
        if not pivots.keys() <= axis.keys():
            return None

    def leads(axis: Coordinate, statement: Statement, least: isl.Aff) -> bool:
        return group.domains[statement].is_subset(axis[statement].to_pw_aff().ge_set(least.to_pw_aff()))

    positions = [axis for axis in axes if all(leads(axis, *each) for each in pivots.items())]
    if len(positions) not in (1, 2):
        return None
    step = dict(pivots)
    for statement in targets.keys() - pivots.keys():
        for least in (position[statement] for position in positions):
            if all(leads(position, statement, least) for position in positions):
                step[statement] = least
    _follow_values(group, step)
    for position in positions:
        position.update({statement: at for statement, at in step.items() if statement not in position})
    free = [axis for axis in axes if not any(axis is position for position in positions)]
    if (
        any(len(coordinate) < len(group.statements) for coordinate in (step, *axes))
        or all(_is_near(group.domains[s], position[s], step[s]) for position in positions for s in pivots)
        or not all(_never_goes_back(d, each) for each in (step, *positions) for d in group.dependences)
        or any(crosses(d, axis) for axis in free for d in group.dependences)
    ):
        return None
    sides = next((axis for axis in free if any(_shares_an_operand(s, axis) for s in pivots)), None)
    return Elimination(
        group, step, tuple(positions), sides, tuple(axis for axis in free if axis is not sides)
    )


def _follow_values(group: Group, coordinate: dict[Statement, isl.Aff]) -> None:
    """Gives a statement the coordinate of the instances that use its value, where they agree on one."""
    for statement in reversed(group.statements):
        uses = [
            d.relation.apply_range(isl.Map.from_aff(coordinate[d.ends[1]]))
            for d in group.dependences
            if d.kind is Kind.FLOW and d.ends[0] is statement and d.ends[1] in coordinate
        ]
        if statement not in coordinate and uses:
            renew_budget()
            hull = functools.reduce(isl.Map.union, uses).affine_hull().to_map()
            if (
                hull.is_single_valued()
                and len(pieces := hull.lexmin_pw_multi_aff().get_at(0).get_pieces()) == 1
            ):
                coordinate[statement] = pieces[0][1]


def _is_near(domain: isl.Set, position: isl.Aff, step: isl.Aff) -> bool:
    return domain.is_subset(position.to_pw_aff().le_set(step.add_constant_val(_NEAR).to_pw_aff()))


def _never_goes_back(dependence: Dependence, coordinate: Coordinate) -> bool:
    renew_budget()
    source, sink = (isl.Map.from_aff(coordinate[end]) for end in dependence.ends)
    return dependence.is_sum or dependence.relation.is_subset(source.lex_le_map(sink))


def _shares_an_operand(update: Statement, axis: Coordinate) -> bool:
    moving = set(itertools.compress(update.counters, coefficients(axis, update)))
    loads = (expr for expr in walk.expressions(update.body) if isinstance(expr, Load))
    return any(moving.isdisjoint(walk.variables(load)) for load in loads)
