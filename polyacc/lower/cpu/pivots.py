"""Two launches for each block of steps: the block's own rows in order, then all rows at the same time.

A row here is a line along the contiguous axis. In step k it needs only itself and row k: the old row k if it
lies before that, and the new one if after. So once both are saved, a row takes a whole block of steps while
it is in the first cache. Every point takes the very values that it would in the source, in the same order.
"""

from __future__ import annotations

from collections.abc import Sequence

from polyacc.ir import Allocate, Array, Assign, Body, Expr, For, Geometry, Load, Op, Stmt, Var, build
from polyacc.lower.cpu.work import least_work, task_count
from polyacc.lower.launch import ONE, Design, HostCode, Launcher
from polyacc.lower.pivot_source import PivotSource
from polyacc.lower.site import Site
from polyacc.schedule.cpu.costs import operations
from polyacc.schedule.tree import Parallel, Pivots

#: A point stays in a register for this many steps.
_STEPS_AT_ONCE = 4
_ZERO = build.const(0)
#: The versions of a step's row or column: before and after that step.
_OLD, _NEW = _ZERO, ONE


def lower_pivot_rows(node: Parallel, mapping: Pivots, site: Site, launcher: Launcher) -> Body:
    rows, step = _Rows(node, mapping, site), mapping.step
    host = HostCode(site.names)
    each_point = mapping.steps * sum(map(operations, node.group.statements))
    work = build.mul(*map(site.extent, node.band.axes), each_point)
    tasks = host.let(
        "tasks", task_count(node.group, work, build.const(least_work(launcher.options, is_vector=True)))
    )
    size = host.let("size", build.ceil_div(site.extent(node.band.axes[rows.across]), tasks))
    body = (
        Assign(rows.end, build.minimum(build.add(rows.first, mapping.steps), site.stop(step))),
        *launcher.launch(site, node, Design("blocked", rows.of_the_block())),
        *launcher.launch(site, node, Design("blocked", rows.of_a_task(size)), (tasks, ONE, ONE)),
    )
    loop = For(
        rows.first, site.start(step), site.stop(step), build.const(mapping.steps), body, keep_rolled=True
    )
    return (*host.body, *map(Allocate, rows.saved.values()), loop)


class _Rows:
    def __init__(self, node: Parallel, mapping: Pivots, site: Site) -> None:
        self._source = source = PivotSource(node, mapping, site)
        self._names = names = site.names
        self._along, self.across = source.contiguous, 1 - source.contiguous
        self._start, self._stop = source.limits[self._along]
        #: The limits of the block of steps.
        self.first, self.end = names.variable("block"), names.variable("end")
        length = site.extent(node.band.axes[self._along])
        lines = dict.fromkeys(source.lines.values())
        #: The steps' rows, by version, step and point.
        self.saved = {
            array: build.dense_array(names.fresh("saved"), array.type, [2, mapping.steps, length])
            for array, cut in lines
            if cut == self.across
        }
        #: Where one row crosses the steps' columns, by version and step.
        self._crossings = {
            array: build.dense_array(names.fresh("crossing"), array.type, [2, mapping.steps])
            for array, cut in lines
            if cut == self._along
        }

    def of_the_block(self) -> Body:
        """Each takes the block's steps up to its own, and is saved on either side of that."""
        row, at = self._names.variable("row"), self._names.variable("at")
        point = self._point(row, at)

        def save(version: Expr) -> For:
            copies = (
                Assign(self._saved_cell(array, version, row, at), self._source.cell(array, point))
                for array in self.saved
            )
            return For(at, self._start, self._stop, ONE, tuple(copies), independent=True)

        own_step = For(at, self._start, self._stop, ONE, self._source.code(row, point, {}), keep_rolled=True)
        body = (*self._advance(row, self.first, row, _NEW, at_once=1), save(_OLD), own_step, save(_NEW))
        return self._for_rows(row, self.first, self.end, body)

    def of_a_task(self, size: Expr) -> Body:
        """Each takes the block's steps that it has not had."""
        row, code = self._names.variable("row"), HostCode(self._names)
        is_after = build.apply(Op.GE, row, self.end)
        start = code.let(
            "start", build.select(is_after, self.first, build.maximum(self.first, build.add(row, 1)))
        )
        version = code.let("version", build.select(is_after, _NEW, _OLD))
        body = (*code.body, *self._advance(row, start, self.end, version, _STEPS_AT_ONCE))
        low, high = self._source.limits[self.across]
        first = build.add(low, build.mul(Geometry("block", 0), size))
        return self._for_rows(row, first, build.minimum(build.add(first, size), high), body)

    def _for_rows(self, row: Var, start: Expr, stop: Expr, body: Body) -> Body:
        return (*map(Allocate, self._crossings.values()), For(row, start, stop, ONE, body, keep_rolled=True))

    def _advance(self, row: Expr, start: Expr, stop: Expr, version: Expr, at_once: int) -> Body:
        """Takes a row through some steps: in the block's columns, then in those on either side."""
        step, side, code = self._names.variable("step"), self._names.variable("side"), HostCode(self._names)
        is_before = build.apply(Op.EQ, side, _OLD)
        low = code.let("low", build.select(is_before, self._start, self.end))
        high = code.let("high", build.select(is_before, self.first, self._stop))
        rest = code.let("rest", build.sub(stop, build.apply(Op.TRUNC_MOD, build.sub(stop, start), at_once)))
        runs = [(at_once, (start, rest)), (1, (rest, stop))]
        for count, limits in runs[: 1 + (at_once > 1)]:
            steps = [build.add(step, offset) for offset in range(count)]
            sweep = self._beside_the_block(row, steps, version, side, low, high)
            code.body.append(For(step, *limits, build.const(count), sweep, keep_rolled=True))
        return (
            For(step, start, stop, ONE, self._in_the_block(row, step, version), keep_rolled=True),
            For(side, _ZERO, build.const(2), ONE, tuple(code.body), keep_rolled=True),
        )

    def _in_the_block(self, row: Expr, step: Expr, version: Expr) -> Body:
        at = self._names.variable("at")
        before, after = (
            [
                Assign(self._crossing(array, side, step), self._source.cell(array, self._point(row, step)))
                for array in self._crossings
            ]
            for side in (_OLD, _NEW)
        )
        code = self._source.code(step, self._point(row, at), self._saved_values(version, step, at))
        return (*before, For(at, self.first, self.end, ONE, code, keep_rolled=True), *after)

    def _beside_the_block(
        self, row: Expr, steps: Sequence[Expr], version: Expr, side: Expr, low: Expr, high: Expr
    ) -> Body:
        """The points before the block see the old crossings, and those after it the new."""
        source, at = self._source, self._names.variable("at")
        point = self._point(row, at)
        own = {place: self._names.variable("own", array.type) for array, place in source.own.items()}
        cells = [(register, source.cell(place.array, point)) for place, register in own.items()]
        reads: list[Stmt] = []
        body: list[Stmt] = [Assign(register, cell) for register, cell in cells]
        for step in steps:
            crossing = {array: self._names.variable("crossing", array.type) for array in self._crossings}
            reads += (
                Assign(variable, self._crossing(array, side, step)) for array, variable in crossing.items()
            )
            held = {
                place: crossing[array] for place, (array, cut) in source.lines.items() if cut == self._along
            }
            body += source.code(step, point, {**own, **held, **self._saved_values(version, step, at)})
        body += (Assign(cell, register) for register, cell in cells)
        return (*reads, For(at, low, high, ONE, tuple(body), independent=True))

    def _point(self, row: Expr, at: Expr) -> dict[Var, Expr]:
        return {self._source.counters[self.across]: row, self._source.counters[self._along]: at}

    def _saved_values(self, version: Expr, step: Expr, at: Expr) -> dict[Load, Expr]:
        return {
            place: self._saved_cell(array, version, step, at)
            for place, (array, cut) in self._source.lines.items()
            if cut == self.across
        }

    def _saved_cell(self, array: Array, version: Expr, step: Expr, at: Expr) -> Load:
        return Load(self.saved[array], (version, build.sub(step, self.first), build.sub(at, self._start)))

    def _crossing(self, array: Array, version: Expr, step: Expr) -> Load:
        return Load(self._crossings[array], (version, build.sub(step, self.first)))
