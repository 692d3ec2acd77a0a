"""Three launches for each block of steps: the tile on the diagonal, the panels beside it, and the rest.

In the source's order, step k updates row k and column k on the way, so a point sees the old `a[i, k]` if
j < k and the new one if j > k, and likewise for `a[k, j]`. The first two kernels save both versions of each
step's lines. With these, every point takes the very values that it would in the source, in the same order.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from polyacc.ir import (
    Allocate,
    Array,
    Assign,
    Barrier,
    Body,
    Expr,
    For,
    Geometry,
    If,
    Load,
    Op,
    Var,
    build,
)
from polyacc.ir.program import WARP_SIZE
from polyacc.lower.launch import ONE, THREAD_IN_BLOCK, Design, HostCode, Launcher, unfold
from polyacc.lower.loops import only_if
from polyacc.lower.pivot_source import CUTS, LineKey, PivotSource
from polyacc.lower.site import Site
from polyacc.schedule.tree import Line, Parallel, Pivots

ZERO = build.const(0)
_BLOCK = Geometry("block", 0)
#: What one thread keeps of the matrices in its registers.
_BYTES_A_THREAD = 128


@dataclass(frozen=True)
class _Span:
    """A tile's stretch of one axis."""

    start: Expr
    stop: Expr
    size: int
    #: A thread's places in it.
    offsets: Sequence[Expr]
    #: 1 if it lies after the block of steps and 0 if before. None if it is that block.
    side: Expr | None

    def at(self, offset: Expr) -> Expr:
        """Past the end, it repeats the last point."""
        return build.minimum(build.add(self.start, offset), build.sub(self.stop, 1))

    def has(self, offset: Expr) -> Expr:
        return build.apply(Op.LT, build.add(self.start, offset), self.stop)


@dataclass(frozen=True)
class _Point:
    offsets: tuple[Expr, ...]
    exists: Expr
    counters: Mapping[Var, Expr]
    #: Those of the last point, if this one lies past the end. It then repeats that one's work, unstored.
    nearest: Mapping[Var, Expr]
    registers: Mapping[Array, Var]


def lower_pivots(node: Parallel, mapping: Pivots, site: Site, launcher: Launcher) -> Body:
    return _Lowering(node, mapping, site, launcher).host()


class _Lowering:
    def __init__(self, node: Parallel, mapping: Pivots, site: Site, launcher: Launcher) -> None:
        self._node, self._mapping, self._site, self._launcher = node, mapping, site, launcher
        axes, names = node.band.axes, site.names
        self._source = source = PivotSource(node, mapping, site)
        self._counters, self._contiguous, self._limits = source.counters, source.contiguous, source.limits
        self._block = names.variable("block"), names.variable("end")
        self._threads = (4, 2) if launcher.options.tiny_tiles else (WARP_SIZE, 8)
        #: Indexed by version, step and point.
        self._saved = {
            (array, cut): build.dense_array(
                names.fresh("saved"), array.type, [2, mapping.steps, site.extent(axes[1 - cut])]
            )
            for array, cut in dict.fromkeys(source.lines.values())
        }

    def host(self) -> Body:
        site, step, steps = self._site, self._mapping.step, self._mapping.steps
        start, stop = self._block
        body = (
            Assign(stop, build.minimum(build.add(start, steps), site.stop(step))),
            *self._diagonal(),
            *self._panels(),
            *self._rest(),
        )
        loop = For(start, site.start(step), site.stop(step), build.const(steps), body, keep_rolled=True)
        return *map(Allocate, self._saved.values()), loop

    def _diagonal(self) -> Body:
        shared = self._shared((self._mapping.steps,) * 2, versions=2)
        return self._launch(self._tile([self._inside(0), self._inside(1)], shared), shared, ONE)

    def _panels(self) -> Body:
        """The tiles below and above the diagonal come first in the grid, then those to its sides."""
        size = self._mapping.steps
        shared = self._shared((size, size), versions=2)
        first = self._count(0, size)
        in_columns = self._tile([self._outside(0, size, _BLOCK), self._inside(1)], shared)
        in_rows = self._tile([self._inside(0), self._outside(1, size, build.sub(_BLOCK, first))], shared)
        body = (If(build.apply(Op.LT, _BLOCK, first), in_columns, in_rows),)
        return self._launch(body, shared, build.add(first, self._count(1, size)))

    def _rest(self) -> Body:
        along, across = self._threads
        each = max(_BYTES_A_THREAD // sum(array.type.size for array in self._source.own), 4)
        sizes = [along * 4, across * min(each // 4, 8)]
        if self._launcher.options.tiny_tiles:
            sizes = [along * 2, across]
        if self._contiguous == 1:
            sizes.reverse()
        shared = self._shared(sizes, versions=1)
        counts = [self._count(axis, size) for axis, size in enumerate(sizes)]
        numbers = [self._site.names.variable("tile") for _ in sizes]
        order = (self._contiguous, 1 - self._contiguous)
        body = (
            *unfold(
                _BLOCK, [numbers[axis] for axis in order], [ZERO, ZERO], [counts[axis] for axis in order]
            ),
            *self._tile([self._outside(axis, sizes[axis], numbers[axis]) for axis in (0, 1)], shared),
        )
        return self._launch(body, shared, build.mul(*counts))

    def _launch(self, body: Body, shared: Mapping[LineKey, Array], tiles: Expr) -> Body:
        """No device holds more tiles than a grid has blocks, and a loop around one would cost registers."""
        along, across = self._threads
        block = build.const(along), build.const(across), ONE
        design = Design("blocked", body, block, along * across, tuple(shared.values()))
        launch = self._launcher.launch(self._site, self._node, design, (tiles, ONE, ONE))
        return only_if(build.apply(Op.GT, tiles, 0), launch)

    def _shared(self, sizes: Sequence[int], versions: int) -> dict[LineKey, Array]:
        return {
            (array, cut): build.dense_array(
                self._site.names.fresh("line"), array.type, [versions, self._mapping.steps, sizes[1 - cut]]
            )
            for array, cut in self._saved
        }

    def _offsets(self, axis: int, size: int) -> list[Expr]:
        """Threads are neighbours along the contiguous axis, and a thread's points along the other."""
        dimension = int(axis != self._contiguous)
        thread, threads = Geometry("thread", dimension), self._threads[dimension]
        each = -(-size // threads)
        if dimension:
            return [build.add(build.mul(thread, each), at) for at in range(each)]
        return [build.add(thread, at * threads) for at in range(each)]

    def _inside(self, axis: int) -> _Span:
        return _Span(*self._block, self._mapping.steps, self._offsets(axis, self._mapping.steps), None)

    def _before(self, axis: int, size: int) -> Expr:
        return build.ceil_div(build.sub(self._block[0], self._limits[axis][0]), size)

    def _count(self, axis: int, size: int) -> Expr:
        after = build.ceil_div(build.sub(self._limits[axis][1], self._block[1]), size)
        return build.add(self._before(axis, size), after)

    def _outside(self, axis: int, size: int, number: Expr) -> _Span:
        """No tile straddles the block, so all its points see the same version of a line."""
        (low, high), (first, end), before = self._limits[axis], self._block, self._before(axis, size)
        is_after = build.apply(Op.GE, number, before)
        start = build.add(
            build.select(is_after, build.sub(end, build.mul(before, size)), low), build.mul(number, size)
        )
        stop = build.minimum(build.add(start, size), build.select(is_after, high, first))
        return _Span(start, stop, size, self._offsets(axis, size), build.select(is_after, 1, 0))

    def _tile(self, wanted: Sequence[_Span], shared: Mapping[LineKey, Array]) -> Body:
        names = self._site.names
        limits = HostCode(names)
        spans = [
            replace(span, start=limits.let("start", span.start), stop=limits.let("stop", span.stop))
            for span in wanted
        ]
        points = list(self._points(spans))
        loads = [
            Assign(register, cell) for each in points for register, cell in self._cells(each, each.nearest)
        ]
        stores = [
            If(
                each.exists,
                tuple(Assign(cell, register) for register, cell in self._cells(each, each.counters)),
            )
            for each in points
        ]
        fetches = (self._fetch(key, spans, shared[key]) for key in shared if spans[key[1]].side is not None)
        step = names.variable("step")
        work = self._one_step(step, spans, points, shared)
        steps = For(step, ZERO, self._steps_in_block, ONE, work, keep_rolled=True)
        return *limits.body, *loads, *fetches, Barrier(), steps, *stores

    def _cells(self, point: _Point, counters: Mapping[Var, Expr]) -> Iterator[tuple[Var, Load]]:
        for array, register in point.registers.items():
            yield register, self._source.cell(array, counters)

    @property
    def _steps_in_block(self) -> Expr:
        return build.sub(self._block[1], self._block[0])

    def _points(self, spans: Sequence[_Span]) -> Iterator[_Point]:
        for offsets in itertools.product(*(span.offsets for span in spans)):
            places = list(zip(spans, offsets, strict=True))
            yield _Point(
                offsets,
                build.all_of(span.has(offset) for span, offset in places),
                dict(zip(self._counters, (build.add(span.start, at) for span, at in places), strict=True)),
                dict(zip(self._counters, (span.at(offset) for span, offset in places), strict=True)),
                {array: self._site.names.variable("own", array.type) for array in self._source.own},
            )

    def _saved_cell(self, key: LineKey, version: Expr, step: Expr, at: Expr) -> Load:
        return Load(self._saved[key], (version, step, build.sub(at, self._limits[1 - key[1]][0])))

    def _fetch(self, key: LineKey, spans: Sequence[_Span], shared: Array) -> For:
        """Brings in a line that an earlier kernel has saved, in the version that this tile sees."""
        version, along = spans[key[1]].side, spans[1 - key[1]]
        assert version is not None
        slot = self._site.names.variable("slot")
        step, offset = (build.apply(op, slot, along.size) for op in (Op.TRUNC_DIV, Op.TRUNC_MOD))
        copy = Assign(
            Load(shared, (ZERO, step, offset)), self._saved_cell(key, version, step, along.at(offset))
        )
        threads = build.const(self._threads[0] * self._threads[1])
        return For(slot, THREAD_IN_BLOCK, build.mul(self._steps_in_block, along.size), threads, (copy,))

    def _one_step(
        self, step: Var, spans: Sequence[_Span], points: Sequence[_Point], shared: Mapping[LineKey, Array]
    ) -> Body:
        """The pivot, then the rest of its row and column, then the other points."""
        cuts = [axis for axis, span in enumerate(spans) if span.side is None]
        body: Body = ()
        for count in reversed(range(len(cuts) + 1)):
            for on, point in itertools.product(itertools.combinations(cuts, count), points):
                tests = [build.apply(Op.EQ if at in on else Op.NE, point.offsets[at], step) for at in cuts]
                is_chosen = build.all_of([point.exists, *tests]) if cuts else build.TRUE
                body += only_if(is_chosen, self._update(step, point, on, cuts, shared))
            body += (Barrier(),) * bool(count)
        return body

    def _update(
        self,
        step: Var,
        point: _Point,
        on: Sequence[int],
        cuts: Sequence[int],
        shared: Mapping[LineKey, Array],
    ) -> Body:
        """The source's statements for one point. It lies on the step's lines that cut the axes `on`."""

        def value(place: Load, line: Line) -> Expr:
            if line == "own" or (cut := CUTS[line]) in on:
                return point.registers[place.array]
            is_after = build.apply(Op.GT, point.offsets[cut], step) if cut in cuts else build.FALSE
            return Load(
                shared[place.array, cut], (build.select(is_after, 1, 0), step, point.offsets[1 - cut])
            )

        def save(version: Expr) -> Iterator[Assign]:
            for array, cut in (key for key in shared if key[1] in on):
                register, at = point.registers[array], point.counters[self._counters[1 - cut]]
                yield Assign(Load(shared[array, cut], (version, step, point.offsets[1 - cut])), register)
                yield Assign(self._saved_cell((array, cut), version, step, at), register)

        values = {place: value(place, line) for place, line in self._mapping.lines.items()}
        code = self._source.code(build.add(self._block[0], step), point.nearest, values)
        return *save(ZERO), *code, *save(ONE)
