"""Finds the fields, the grid and the sweeps of a time loop."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import islpy as isl

from polyacc.ir import Allocate, Array, Check, Checked, For, If, Load, Select, Subscript, Var, While, walk
from polyacc.model.accesses import Access, Mode, Reference, Storage
from polyacc.model.context import (
    CONTEXT,
    DIM,
    IN,
    PARAM,
    project,
    renew_budget,
    tuple_of,
    union,
)
from polyacc.model.statements import Statement, common_depth
from polyacc.schedule.group import Axis, Group, loop_coordinate
from polyacc.schedule.stencils import Field, GridAxis, Stencil, Sweep, Tap, in_phase, may_raise

_MOST_AXES = 3
_LONGEST_PERIOD = 4
_FURTHEST_TAP = 8
#: A clamped or mirrored subscript is one of a few taps.
_MOST_ALTERNATIVES = 9
_MOST_PLANES = 32

#: For each array, the part of an element that goes with each axis of the grid.
_Parts = Mapping[Array, tuple[int, ...]]


class _NoStencil(Exception):
    pass


def find_stencil(group: Group) -> tuple[Stencil, Group] | None:
    """Also gives the instances of one step."""
    depths = sorted({depth for free in group.free_loops.values() for depth in free})
    if len(depths) < 2 or depths[0] >= common_depth(group.statements):
        return None
    if any(len(free) > 1 + _MOST_AXES for free in group.free_loops.values()):
        return None
    written = walk.written_by(stmt for statement in group.statements for stmt in statement.body)
    references = [reference for reference in group.references if reference.storage in written]
    if not (
        all(map(_is_plain, references)) and all(_can_run_on_anything(s, written) for s in group.statements)
    ):
        return None
    (time,) = group.axes([loop_coordinate(group.statements, depths[0])], "step")
    step = group.at([time])
    if any(source.number >= sink.number for source, sink in (d.ends for d in step.dependences)):
        return None  # a step is more than one parallel loop nest after another
    try:
        parts = _grid_parts(step, references)
        rank = len(next(iter(parts.values())))
        axes = tuple(GridAxis(*group.symbols.fresh("cell")) for _ in range(rank))
        reader = _Reader(step, references, time, axes, parts, _period(references))
        sweeps = [each for phase in range(reader.period) for each in reader.sweeps(phase)]
    except _NoStencil:
        return None
    return Stencil(time, axes, reader.period, tuple(sweeps)), step


def _is_plain(reference: Reference) -> bool:
    """A tile loads and stores its cells unchecked, so no subscript of a field may still need a check."""
    is_shared_array = isinstance(reference.storage, Array) and not reference.copies
    return is_shared_array and all(
        each.is_affine and not walk.can_fault(each.place) for each in reference.accesses
    )


def _can_run_on_anything(statement: Statement, written: Collection[Storage]) -> bool:
    """The rim of a tile computes with wrong values, which must neither raise nor keep a loop going."""
    code = list(walk.statements(statement.body))
    if any(isinstance(stmt, For | While | Allocate) for stmt in code):
        return False
    if not may_raise(statement):
        return True
    deciding = [stmt.condition for stmt in code if isinstance(stmt, If | Check)]
    for expr in walk.expressions(statement.body):
        if isinstance(expr, Select | Checked | Subscript):
            deciding.append(expr.index if isinstance(expr, Subscript) else expr.condition)
    wrong: set[Storage] = {item for item in written if isinstance(item, Array)}
    for stmt in code:
        if not wrong.isdisjoint(walk.read_by([stmt])):
            wrong |= walk.written_by([stmt])
    used = (walk.storage(part) for part in walk.subexpressions(*deciding) if isinstance(part, Var | Load))
    return wrong.isdisjoint(used)


def _grid_parts(step: Group, references: Sequence[Reference]) -> _Parts:
    """A part of an element goes with the grid if one statement writes at several values of it in a step."""
    varying: dict[Array, set[int]] = {}
    for reference in references:
        renew_budget()
        assert isinstance(reference.storage, Array)
        parts = varying.setdefault(reference.storage, set())
        if reference.mode is not Mode.READ:
            elements = step.domains[reference.statement].apply(reference.relation)
            unknown = set(range(elements.dim(DIM))) - parts
            parts.update([at for at in unknown if not project(elements, [at]).is_singleton()])
    ranks = set(map(len, varying.values()))
    if len(ranks) != 1 or not 1 <= min(ranks) <= _MOST_AXES:
        raise _NoStencil
    return {array: tuple(sorted(parts, reverse=_is_column_major(array))) for array, parts in varying.items()}


def _is_column_major(array: Array) -> bool:
    return len(array.strides) > 1 and getattr(array.strides[0], "value", None) == 1


def _period(references: Sequence[Reference]) -> int:
    """From the remainders in subscripts and conditions. Any period is right in which the planes repeat."""
    moduli = {
        piece.get_div(at).get_denominator_val().to_python()
        for reference in references
        for piece in reference.relation.wrap().compute_divs().get_basic_sets()
        for at in range(piece.dim(isl.dim_type.div))
        if piece.get_div(at).involves_dims(IN, 0, len(reference.statement.loops))
    }
    return math.lcm(*(modulus for modulus in moduli if modulus <= _LONGEST_PERIOD))


@dataclass(frozen=True)
class _Reader:
    step: Group
    references: Sequence[Reference]
    time: Axis
    axes: tuple[GridAxis, ...]
    parts: _Parts
    period: int

    def sweeps(self, phase: int) -> Iterator[Sweep]:
        for statement, domain in self.step.domains.items():
            renew_budget()
            domain = domain.intersect_params(in_phase(self.time.name, self.period, phase))
            if not domain.is_empty():
                yield self._sweep(statement, phase, domain)

    def _sweep(self, statement: Statement, phase: int, domain: isl.Set) -> Sweep:
        accesses: dict[Load, list[Access]] = defaultdict(list)
        for access in (a for each in self.references if each.statement is statement for a in each.accesses):
            assert isinstance(access.place, Load)
            accesses[access.place].append(access)
        written = [place for place, each in accesses.items() if any(a.mode is not Mode.READ for a in each)]
        instances = self._by_cell(statement, domain, [a for place in written for a in accesses[place]])
        taps = {}
        for place, each in accesses.items():
            renew_budget()
            elements = union(instances.apply(access.relation(statement)) for access in each)
            taps[place] = dict(self._taps(place.array, elements))
        own = [tap for place in written for tap in taps[place]]
        if any(any(tap.offset) for tap in own) or any(len(taps[place]) > 1 for place in written):
            raise _NoStencil
        is_wide = len(self.step.free_loops[statement]) == len(self.axes)
        return Sweep(statement, phase, instances, taps, tuple(dict.fromkeys(t.field for t in own)), is_wide)

    def _by_cell(self, statement: Statement, domain: isl.Set, writes: Sequence[Access]) -> isl.Set:
        """The instances that write at the cell that the parameters name."""
        if not writes:
            raise _NoStencil
        cells = functools.reduce(
            isl.Map.union,
            (a.relation(statement).apply_range(self._onto_grid(a)).intersect_domain(domain) for a in writes),
        ).coalesce()
        if cells.is_empty() or not cells.is_bijective():
            raise _NoStencil
        if may_raise(statement) and not domain.is_subset(cells.domain()):
            raise _NoStencil  # an instance without a cell would never get to raise
        return cells.bind_range(tuple_of("", [axis.name for axis in self.axes])).coalesce()

    def _onto_grid(self, access: Access) -> isl.Map:
        assert isinstance(access.place, Load)
        element = ", ".join(f"e{at}" for at in range(len(access.element)))
        cell = ", ".join(f"e{at}" for at in self.parts[access.place.array])
        return isl.Map(f"{{ M[{element}] -> [{cell}] }}", CONTEXT)

    def _taps(self, array: Array, elements: isl.Set) -> Iterator[tuple[Tap, isl.Set]]:
        parts, size = self.parts[array], elements.dim(DIM)
        names = dict(zip(parts, (axis.name for axis in self.axes), strict=True))
        element = ", ".join(f"e{at}" for at in range(size))
        moved = ", ".join(f"e{at} - {names.get(at, 0)}" for at in range(size))
        shift = isl.Map(f"[{', '.join(names.values())}] -> {{ M[{element}] -> [{moved}] }}", CONTEXT)
        relative = elements.apply(shift)
        limits = [_FURTHEST_TAP if at in parts else _MOST_PLANES for at in range(size)]
        for point in _few_points(relative.project_out(PARAM, 0, relative.dim(PARAM)), limits):
            plane = tuple(None if at in parts else value for at, value in enumerate(point))
            there = relative.intersect(isl.Set(f"{{ {list(point)} }}", CONTEXT)).params()
            yield Tap(Field(array, plane, parts), tuple(point[at] for at in parts)), there


def _few_points(values: isl.Set, limits: Sequence[int]) -> list[tuple[int, ...]]:
    bounds = " and ".join(f"{-limit} <= e{at} <= {limit}" for at, limit in enumerate(limits))
    near = isl.Set(f"{{ [{', '.join(f'e{at}' for at in range(len(limits)))}] : {bounds} }}", CONTEXT)
    if not values.is_subset(near):
        raise _NoStencil
    points: list[tuple[int, ...]] = []
    while not values.is_empty():
        if len(points) == _MOST_ALTERNATIVES:
            raise _NoStencil
        least = values.lexmin()
        point = least.sample_point()
        points.append(tuple(point.get_coordinate_val(DIM, at).to_python() for at in range(len(limits))))
        values = values.subtract(least)
    return points
