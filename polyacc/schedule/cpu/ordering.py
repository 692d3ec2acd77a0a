"""Orders the loops of one thread: the contiguous one innermost, as a vector loop wherever it can be one."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from polyacc.ir import Allocate, Array, Var, walk
from polyacc.model.accesses import Reference
from polyacc.model.context import number, renew_budget
from polyacc.model.dependences import Kind
from polyacc.model.statements import Statement
from polyacc.normalize.short_loops import SHORT_LOOP
from polyacc.options import Options
from polyacc.schedule.cpu import costs
from polyacc.schedule.cpu.checks import Pairs, nest_respects
from polyacc.schedule.cpu.interchange import interchanges
from polyacc.schedule.cpu.nest import Loop, Nest, commutes, innermost, loops_around, loops_in
from polyacc.schedule.group import (
    Axis,
    Coordinate,
    Group,
    coefficients,
    combination,
    level_pairs,
    loop_coordinate,
    never_goes_back,
)
from polyacc.schedule.strides import direction

#: More operations than this keep a core busy without other rows beside them.
_SMALL_BODY = 64
_ROWS, _MANY_ROWS = 4, 8
_SKEWS = (0, 1, 2, 3)
#: For lanes that each keep cache lines of their own, or that share only a part of their inner loops.
_FEW_LANES = 32


def order_loops(group: Group, leading: Sequence[Axis], options: Options) -> Nest:
    """Loops over the `leading` axes, which are parallel, around the source's own."""
    orderer = _Orderer(group, tuple(leading), options)
    return orderer.improved(orderer.draft(), [(d, d.relation) for d in group.dependences], (), may_jam=True)


def is_long(axis: Axis) -> bool:
    return axis.constant_extent is None or axis.constant_extent > SHORT_LOOP


@dataclass(frozen=True)
class _Crossing:
    """What the dependences do in one run of a loop."""

    #: The pairs that lie within one iteration.
    level: Pairs
    #: The dependences that have other pairs too.
    carried: Pairs
    #: Set if only reductions are carried, and nothing sees them before the loop ends.
    sums: frozenset[Reference] | None


@dataclass(frozen=True)
class _Orderer:
    group: Group
    leading: tuple[Axis, ...]
    options: Options

    # The source's order

    def draft(self) -> Nest:
        statements = self.group.statements
        point = Group(self.group.region, self.group.domains_at(self.leading), ())
        nest = self._source_loops(point, statements, 0)
        written = frozenset(walk.written_by(stmt for statement in statements for stmt in statement.body))
        for axis in reversed(self.leading):
            others = [other.coordinate for other in self.leading if other is not axis]
            steps = _steps(statements if is_long(axis) else (), axis.coordinate, others)
            nest = (Loop({s: axis.coordinate[s] for s in statements}, nest, steps, written),)
        return nest

    def _source_loops(self, point: Group, statements: Sequence[Statement], depth: int) -> Nest:
        nest: list[Loop | Statement] = []
        leading = [axis.coordinate for axis in self.leading]
        for counter, run in itertools.groupby(statements, lambda s: s.counters[depth : depth + 1]):
            inside = tuple(run)
            if not counter:
                nest += inside
                continue
            coordinate, body = loop_coordinate(inside, depth), self._source_loops(point, inside, depth + 1)
            if any(all(each[s].plain_is_equal(coordinate[s]) for s in inside) for each in leading):
                nest += body
                continue
            long = [s for s in inside if depth in point.free_loops[s] and not s.is_short(depth)]
            outer = inside[0].counters[:depth]
            private = frozenset(
                item for item, owner in self.group.region.owners.items() if owner not in outer
            )
            nest.append(Loop(coordinate, body, _steps(long, coordinate, leading), private))
        return tuple(nest)

    # A better one

    def improved(self, nest: Nest, pairs: Pairs, outer: tuple[Loop, ...], may_jam: bool) -> Nest:
        """`pairs` has the dependences that the `outer` loops leave to the nest.

        To jam a loop is to give it lanes. At most one of the loops around a statement gets any.
        """
        return tuple(
            self._loop(item, _among(pairs, item), outer, may_jam) if isinstance(item, Loop) else item
            for item in nest
        )

    def _loop(self, loop: Loop, pairs: Pairs, outer: tuple[Loop, ...], may_jam: bool) -> Loop:
        crossing = _crossing(loop, pairs)
        inside = (*outer, loop)
        is_free = crossing.sums is not None and not self._reuses_memory(loop, outer)
        if not any(inner.steps for inner in loops_in(loop.body)):
            is_vector = is_free and _fits_a_vector(loop, crossing.sums or ())
            return replace(_parallel(loop, crossing), is_vector=True) if is_vector else loop
        if not is_free and (swapped := self._interchanged(loop, pairs)):
            return self._loop(swapped, pairs, outer, may_jam)
        plain = replace(loop, body=self.improved(loop.body, crossing.level, inside, may_jam))
        heavy = [s for s in self._heaviest(loop) if s in loop.steps and innermost(plain.body, s)]
        if not may_jam or not heavy or not self._can_jam(loop, outer):
            return plain
        if not is_free or not all(commutes(d) for d, _ in crossing.carried):
            return self._skewed_rows(plain, pairs, heavy) or plain
        jammed = self._as_lanes(_parallel(plain, crossing), heavy, crossing.level)
        if jammed is None:
            return plain
        return replace(jammed, body=self.improved(loop.body, pairs, inside, may_jam=False))

    def _heaviest(self, loop: Loop) -> list[Statement]:
        most = max(map(self.group.depth, loop.coordinate))
        return [statement for statement in loop.coordinate if self.group.depth(statement) == most]

    def _reuses_memory(self, loop: Loop, outer: Sequence[Loop]) -> bool:
        """Whether copies of a local array, which the model tells apart, may share one home in the loop."""
        for reference in self.group.references:
            statement = reference.statement
            if statement in loop.coordinate and isinstance(reference.storage, Array):
                settled = {_counter_depth(each.coordinate, statement) for each in outer}
                if any(
                    d < len(reference.copies) and d not in settled for d in self.group.free_loops[statement]
                ):
                    return True
        return False

    def _can_jam(self, loop: Loop, outer: Sequence[Loop]) -> bool:
        """`Loop.private` is right for a loop of the source only if it moves no other counter."""
        code = (stmt for statement in loop.coordinate for stmt in walk.statements(statement.body))
        is_skewed = any(
            sum(map(bool, coefficients(axis.coordinate, statement))) > 1
            for axis in self.leading
            for statement in loop.coordinate
        )
        return not (is_skewed and len(outer) >= len(self.leading)) and not any(
            isinstance(stmt, Allocate) for stmt in code
        )

    def _as_lanes(self, loop: Loop, heavy: Sequence[Statement], level: Pairs) -> Loop | None:
        """A parallel loop, moved inside the loops in its body if that pays."""
        inner = {s: found for s in heavy if (found := innermost(loop.body, s))}
        steps = [(s, loop.steps[s], each.steps[s]) for s, each in inner.items()]
        here = sum(costs.scattering(s, own, within=other) for s, own, other in steps)
        there = sum(costs.scattering(s, other) for s, _, other in steps)
        transposes = any(costs.transposes(s, other, own) for s, own, other in steps)
        are_vectors = all(each.is_vector for each in inner.values())
        have_sums = any(each.sums for each in inner.values())
        is_better = here < there or (here == 0 and (have_sums or not are_vectors))
        if is_better and _fits_a_vector(loop, loop.sums):
            is_narrow = here > 0 or any(_has_ragged_bounds(loop, statement) for statement in heavy)
            return replace(loop, is_vector=True, lanes=self._lanes(heavy, is_narrow))
        if not _is_small_pair(loop, heavy):
            return None
        shares = any(
            costs.moves(element, other) and not costs.moves(element, own)
            for s, own, other in steps
            for element in costs.elements(s)
        )
        waits = any(_has_float_chain(each, level) for each in inner.values())
        if transposes or waits or (shares and are_vectors and (loop.sums or have_sums)):
            rows = self._rows(_MANY_ROWS if transposes else _ROWS)
            return replace(loop, lanes=rows) if rows > 1 else None
        return None

    def _lanes(self, heavy: Sequence[Statement], is_narrow: bool) -> int:
        """So many that a few rows of them stay in the first cache."""
        size = max((element.type.size for s in heavy for element in costs.elements(s)), default=8)
        many = self.options.processor.l1_bytes // 16 // size
        return self._choose("lanes", _FEW_LANES if is_narrow else many, (32, 128, 1024), tiny=3)

    def _rows(self, default: int) -> int:
        return self._choose("rows", default, (1, 2, 4, 8), tiny=2)

    def _choose(self, name: str, default: int, candidates: Iterable[int], tiny: int) -> int:
        witness = self.group.region.scope.witness
        return witness.choose(name, tiny if self.options.tiny_tiles else default, candidates)

    def _skewed_rows(self, loop: Loop, pairs: Pairs, heavy: Sequence[Statement]) -> Loop | None:
        """Rows that wait for each other still run side by side, if each keeps behind the one before."""
        inner = loop.body[0]
        if len(loop.body) > 1 or not isinstance(inner, Loop) or not _is_small_pair(loop, heavy):
            return None
        if any(loops_in(inner.body)) or _has_private_values(pairs):
            return None
        if not _has_float_chain(inner, _crossing(loop, pairs).level) or (rows := self._rows(_MANY_ROWS)) == 1:
            return None
        for skew in _SKEWS:
            coordinate = combination([(number(1), inner.coordinate), (number(skew), loop.coordinate)])
            candidate = replace(loop, body=(replace(inner, coordinate=coordinate),), lanes=rows)
            if all(nest_respects((candidate,), d, relation) for d, relation in pairs):
                return candidate
        return None

    def _interchanged(self, loop: Loop, pairs: Pairs) -> Loop | None:
        """A loop that is not parallel, moved inside the one in its body if it is the contiguous one."""
        heavy = [(s, innermost(loop.body, s)) for s in self._heaviest(loop) if s in loop.steps]
        gain = sum(
            costs.scattering(s, inner.steps[s]) - costs.scattering(s, loop.steps[s])
            for s, inner in heavy
            if inner
        )
        if gain <= 0 or _has_private_values(pairs):
            return None
        for candidate in interchanges(loop):
            if all(nest_respects((candidate,), d, relation) for d, relation in pairs):
                swapped = (
                    d
                    for d, each in pairs
                    if commutes(d) and not never_goes_back(candidate.coordinate, d, each)
                )
                return replace(candidate, sums=frozenset(d.source for d in swapped))
        return None


def _steps(
    statements: Sequence[Statement], coordinate: Coordinate, fixed: Sequence[Coordinate]
) -> dict[Statement, dict[Var, int]]:
    return {s: step for s in statements if (step := direction(s, coordinate, fixed))}


def _among(pairs: Pairs, loop: Loop) -> Pairs:
    return [(d, relation) for d, relation in pairs if all(end in loop.coordinate for end in d.ends)]


def _crossing(loop: Loop, pairs: Pairs) -> _Crossing:
    renew_budget()
    level, carried = [], []
    for dependence, relation in pairs:
        same = level_pairs(dependence, loop.coordinate)
        if not relation.is_subset(same):
            carried.append((dependence, relation))
            relation = relation.intersect(same)
        if not relation.is_empty():
            level.append((dependence, relation))
    sums = frozenset(end for d, _ in carried for end in (d.source, d.sink))
    is_seen = any(d.kind is not Kind.REDUCTION and not sums.isdisjoint((d.source, d.sink)) for d, _ in pairs)
    return _Crossing(level, carried, None if is_seen else sums)


def _parallel(loop: Loop, crossing: _Crossing) -> Loop:
    return replace(loop, is_parallel=True, sums=crossing.sums or frozenset())


def _fits_a_vector(loop: Loop, sums: Iterable[Reference]) -> bool:
    """Whether it is long, has no loops that the model cannot see, and has no scatter among its sums."""
    scatters = (costs.moves(each.accesses[0].place, loop.steps.get(each.statement, {})) for each in sums)
    return bool(loop.steps) and not any(scatters) and not any(walk.has_loop(s.body) for s in loop.coordinate)


def _has_private_values(pairs: Pairs) -> bool:
    """Whether a scalar's copies pass between instances. They share a register, so none may come between."""
    return any(dependence.source.copies for dependence, _ in pairs)


def _counter_depth(coordinate: Coordinate, statement: Statement) -> int | None:
    """The depth of the one counter that the coordinate names."""
    named = [depth for depth, factor in enumerate(coefficients(coordinate, statement)) if factor]
    return named[0] if len(named) == 1 else None


def _has_ragged_bounds(loop: Loop, statement: Statement) -> bool:
    moved = {counter for inner in loops_in(loop.body) for counter in inner.steps.get(statement, ())}
    bounds = (bound for each in statement.loops if each.counter in moved for bound in (each.start, each.stop))
    return any(costs.moves(bound, loop.steps[statement]) for bound in bounds)


def _is_small_pair(loop: Loop, heavy: Sequence[Statement]) -> bool:
    """Whether it has one level of long loops inside, with little code to repeat."""
    depths = (sum(s in inner.steps for inner in loops_around(loop.body, s)) for s in heavy)
    return max(depths) == 1 and sum(map(costs.operations, loop.coordinate)) <= _SMALL_BODY


def _has_float_chain(loop: Loop, pairs: Pairs) -> bool:
    """Whether each iteration waits for the float arithmetic of an earlier one."""
    flows = [
        (d, each) for d, each in _among(pairs, loop) if d.kind is Kind.FLOW and d.source.storage.type.is_float
    ]
    return not loop.is_vector and bool(_crossing(loop, flows).carried)
