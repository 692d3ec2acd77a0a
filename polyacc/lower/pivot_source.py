"""The source's statements of a `Pivots` mapping, for a point and a step of the caller's choice."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from polyacc.ir import Array, Body, Expr, Load, Var, build, walk
from polyacc.lower.loops import substituted
from polyacc.lower.site import Site
from polyacc.model.context import extremes, project
from polyacc.schedule.strides import fastest_first
from polyacc.schedule.tree import Line, Parallel, Pivots

#: The axis that a step's line cuts at the step: 0 numbers the rows, and 1 the columns.
CUTS: Mapping[Line, int] = {"row": 0, "column": 1}

#: An array's line, by the axis that it cuts.
LineKey = tuple[Array, int]


class PivotSource:
    def __init__(self, node: Parallel, mapping: Pivots, site: Site) -> None:
        group, axes = node.group, node.band.axes
        first = group.statements[0]
        self._site = site
        self._body = tuple(stmt for statement in group.statements for stmt in statement.body)
        #: Those of the step, and of the rows and the columns.
        self._step, *self.counters = (first.counters[depth] for depth in group.free_loops[first])
        # Loops that the host runs leave their counters to be worked out.
        self._fixed = {
            counter: site.value(extremes(project(group.domains[first], [depth]))[0])
            for depth, counter in enumerate(first.counters)
            if depth not in group.free_loops[first]
        }
        #: A point's own element of each matrix.
        self.own = {place.array: place for place, line in mapping.lines.items() if line == "own"}
        #: The line that each other element lies on.
        self.lines = {
            place: (place.array, CUTS[line]) for place, line in mapping.lines.items() if line != "own"
        }
        self.contiguous = axes.index(fastest_first(group, axes)[0])
        self.limits = [(site.start(axis), site.stop(axis)) for axis in axes]

    def cell(self, array: Array, point: Mapping[Var, Expr]) -> Load:
        own = self.own[array]
        indices = tuple(build.substitute(index, {**self._fixed, **point}) for index in own.indices)
        return replace(own, indices=indices)

    def code(self, step: Expr, point: Mapping[Var, Expr], values: Mapping[Load, Expr]) -> Body:
        """`values` has what stands for some of the elements."""
        code = walk.rewrite_expressions(walk.replace_expressions(self._body, values), self._site.homes.place)
        return substituted(code, {**self._fixed, **point, self._step: step})
