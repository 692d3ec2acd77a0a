"""A 2-D slice of each nest's iterations, with its dependences, its tiles and one step of its schedule."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import islpy as isl

from polyacc.explanation.html.svg import Arrow, Dot, Picture, Row
from polyacc.explanation.spelling import UserNames
from polyacc.explanation.tiling import Tiling, pinned, span
from polyacc.ir import Expr, Function, Var, walk
from polyacc.ir.evaluate import Values, can_evaluate, evaluate
from polyacc.model.context import DIM, PARAM, OutOfBudget, budget, number, parameter_names, renew_budget
from polyacc.model.dependences import Kind, first_difference_at
from polyacc.model.statements import Statement
from polyacc.normalize import Loops
from polyacc.schedule.outline import Outline, ScheduledRegion

_MOST_PICTURES = 4
_ROWS, _COLUMNS = 10, 18
#: Tried in turn for a size that only the running code knows.
_SUPPOSED = (32, 1, 0)

_Point = tuple[int, ...]


def pictures(source: Function, loops: Loops, outline: Outline, values: Values) -> list[Picture]:
    """The deepest nests first. One that isl cannot take apart within its budget is left out."""
    nests = [
        (scheduled, max(nest, key=lambda statement: len(statement.loops)))
        for scheduled in outline.regions.values()
        for counters, nest in itertools.groupby(scheduled.region.statements, lambda each: each.counters[:1])
        if counters
    ]
    found = []
    for scheduled, main in sorted(nests, key=lambda nest: -len(nest[1].loops))[:_MOST_PICTURES]:
        with contextlib.suppress(OutOfBudget, isl.Error, _Empty), budget():
            found.append(_Slice(scheduled, main, values, UserNames(source), loops.source_counters).picture())
    return found


class _Empty(Exception):
    pass


@dataclass(frozen=True)
class _Instance:
    statement: Statement
    point: _Point


class _Slice:
    def __init__(
        self,
        scheduled: ScheduledRegion,
        main: Statement,
        values: Values,
        names: UserNames,
        source_counters: Mapping[Var, Expr],
    ) -> None:
        self._region, self._main, self._values = scheduled.region, main, values
        self._names, self._source_counters = names, source_counters
        self._parameters, self._supposes = self._known_parameters()
        #: The depths of the loops that run down and across. A single loop runs across.
        *down, self._across = self._shown_loops()
        self._down = down[0] if down else None
        shared = main.counters[: (self._down or 0) + 1]
        self._statements = [
            each
            for each in self._region.statements
            if len(each.loops) == len(main.loops) and each.counters[: len(shared)] == shared
        ]
        #: Neighbouring inner loops each have a row of their own in every iteration of the outer one.
        self._lanes = list(dict.fromkeys(each.counters for each in self._statements))
        self._tilings = {each: Tiling(scheduled.tree, each, self._parameters) for each in self._statements}

    def picture(self) -> Picture:
        fixed = self._fixed_counters()
        instances, box = self._window(fixed)
        rows = sorted({self._cell(each)[0] for each in instances})
        first = min(each.point[self._across] for each in instances)

        def place(instance: _Instance) -> tuple[int, int]:
            row, column = self._cell(instance)
            return rows.index(row), column - first

        latest = {place(each): each for each in instances}
        arrows = [Arrow(place(a), place(b), kind.value) for a, b, kind in self._dependences(box)]
        tiles = {at: self._tilings[each.statement].tile(each.point) for at, each in latest.items()}
        steps = {at: self._tilings[each.statement].step(each.point) for at, each in latest.items()}
        middle = len(rows) / 2, max(column for _, column in latest) / 2
        focus = min(latest, key=lambda at: abs(at[0] - middle[0]) + abs(at[1] - middle[1]))
        by_row, by_column = ({at[axis]: each for at, each in latest.items()} for axis in (0, 1))
        main = next((each for each in instances if each.statement is self._main), instances[0])
        return Picture(
            line=self._main.loops[0].position.line,
            down=None if self._down is None else self._name(self._down),
            across=self._name(self._across),
            rows=tuple(self._row(by_row[at]) for at in range(len(rows))),
            columns={at: self._label(each, self._across) for at, each in by_column.items()},
            fixed=tuple(f"{self._name(depth)} = {self._label(main, depth)}" for depth in fixed),
            is_supposed=self._supposes,
            dots=tuple(
                Dot(at, tiles[at], steps[at] is not None and steps[at] == steps[focus]) for at in latest
            ),
            arrows=tuple(dict.fromkeys(arrow for arrow in arrows if arrow.source != arrow.sink)),
            focus=focus,
            tiling=self._tilings[self._main].words,
        )

    def _known_parameters(self) -> tuple[dict[str, int], bool]:
        meanings = self._region.scope.symbols.meanings
        known = {
            name: value
            for name, meaning in meanings.items()
            if (value := _value(meaning, self._values)) is not None
        }
        domain, supposes = pinned(self._main.domain, known), False
        for name in parameter_names(domain):
            if name not in known and self._main.domain.involves_dims(
                PARAM, domain.find_dim_by_name(PARAM, name), 1
            ):
                known[name] = next((n for n in _SUPPOSED if not pinned(domain, {name: n}).is_empty()), 0)
                domain, supposes = pinned(domain, known), True
        if domain.is_empty():
            raise _Empty
        return known, supposes

    def _shown_loops(self) -> list[int]:
        """The innermost two that carry dependences, or failing those the innermost."""

        def carries(depth: int) -> bool:
            counter = self._main.counters[depth]
            inside = (d for d in self._region.dependences if all(counter in end.counters for end in d.ends))
            return any(not d.relation.is_disjoint(first_difference_at(*d.ends, depth)) for d in inside)

        depths = sorted(range(len(self._main.loops)), key=lambda depth: (carries(depth), depth))
        return sorted(depths[-2:])

    def _fixed_counters(self) -> dict[int, int]:
        """Each of the other loops is at its middle."""
        domain, fixed = pinned(self._main.domain, self._parameters), {}
        for depth in range(len(self._main.loops)):
            if depth not in (self._down, self._across):
                middle = sum(span(domain, depth)) // 2
                fixed[depth] = span(domain.lower_bound_val(DIM, depth, number(middle)), depth)[0]
                domain = domain.fix_val(DIM, depth, number(fixed[depth]))
        return fixed

    def _window(self, fixed: Mapping[int, int]) -> tuple[list[_Instance], dict[int, tuple[int, int]]]:
        """It starts where the slice does, but moves on to a corner if the first tile would fill it."""
        box = {depth: (value, value) for depth, value in fixed.items()}
        domain, tiling = self._boxed(self._main, box), self._tilings[self._main]
        sizes = {self._across: _COLUMNS}
        if self._down is not None:
            rows = {self._down: max(_ROWS // len(self._lanes), 2)}
            is_cut = tiling.first_edge(_longest_line(domain, self._down), self._down) is not None
            sizes = rows | sizes if is_cut or not tiling.words else sizes | rows
        for depth, size in sizes.items():
            low, high = span(domain, depth)
            edge = tiling.first_edge(_longest_line(domain, depth), depth)
            if edge is not None and edge - low > size - 2:
                low = max(low, min(edge - size // 2, high + 1 - size))
            box[depth] = low, low + size - 1
            domain = self._boxed(self._main, box)
        found: list[_Instance] = []
        for statement in self._statements:
            found += [_Instance(statement, point) for point in _points(self._boxed(statement, box))]
        return found, box

    def _boxed(self, statement: Statement, box: Mapping[int, tuple[int, int]]) -> isl.Set:
        domain = pinned(statement.domain, self._parameters)
        for depth, (low, high) in box.items():
            domain = domain.lower_bound_val(DIM, depth, number(low)).upper_bound_val(DIM, depth, number(high))
        return domain

    def _cell(self, instance: _Instance) -> tuple[tuple[int, int], int]:
        outer = 0 if self._down is None else instance.point[self._down]
        return (outer, self._lanes.index(instance.statement.counters)), instance.point[self._across]

    def _dependences(self, box: Mapping[int, tuple[int, int]]) -> Iterator[tuple[_Instance, _Instance, Kind]]:
        """For each access, the latest iteration of the window that it must follow."""
        inside = {statement: self._boxed(statement, box) for statement in self._statements}
        latest: dict[object, tuple[_Instance, _Instance, Kind]] = {}
        for dependence in self._region.dependences:
            source, sink = dependence.ends
            if source not in inside or sink not in inside:
                continue
            renew_budget()
            pairs = dependence.relation.intersect_domain(inside[source]).intersect_range(inside[sink])
            for access in dependence.sink.accesses:
                touching = dependence.source.relation.apply_range(access.relation(sink).reverse())
                for both in _points(pairs.intersect(touching).reverse().lexmax().wrap().flatten()):
                    depth = len(sink.loops)
                    first, second = _Instance(source, both[depth:]), _Instance(sink, both[:depth])
                    key = second, id(access), dependence.kind
                    if key not in latest or self._cell(latest[key][0]) < self._cell(first):
                        latest[key] = first, second, dependence.kind
        return iter(latest.values())

    def _name(self, depth: int) -> str:
        loop = self._main.loops[depth]
        return self._names.of(loop.counter.name) or f"loop {depth + 1}"

    def _label(self, instance: _Instance, depth: int) -> int:
        """The value of the source's own variable, where that is known."""
        counters = instance.statement.counters
        known = {**self._values, **{each.name: n for each, n in zip(counters, instance.point, strict=True)}}
        value = _value(self._source_counters.get(counters[depth], counters[depth]), known)
        return instance.point[depth] if value is None else value

    def _row(self, instance: _Instance) -> Row:
        line = instance.statement.loops[-1].position.line if len(self._lanes) > 1 else None
        return Row(None if self._down is None else self._label(instance, self._down), line)


def _longest_line(domain: isl.Set, along: int) -> isl.Set:
    """Of a triangle, the line at one end is whole."""

    def length(line: isl.Set) -> int:
        low, high = span(line, along)
        return high - low

    for depth in range(domain.dim(DIM)):
        if depth != along:
            domain = max((domain.fix_val(DIM, depth, number(end)) for end in span(domain, depth)), key=length)
    return domain


def _value(expr: Expr, values: Values) -> int | None:
    is_known = can_evaluate(expr) and all(each.name in values for each in walk.variables(expr))
    return evaluate(expr, values) if is_known else None


def _points(points: isl.Set) -> list[_Point]:
    found: list[_Point] = []
    plain = points.project_out(PARAM, 0, points.dim(PARAM))
    dims = range(plain.dim(DIM))
    plain.foreach_point(
        lambda p: found.append(tuple(p.get_coordinate_val(DIM, at).to_python() for at in dims))
    )
    return found
