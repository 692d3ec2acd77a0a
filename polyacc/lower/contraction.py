"""The contraction strategy: shared tiles, a tile of accumulators in each thread, and a fused epilogue.

stage the first tile of the sum
while the next tile is whole and aligned:  fetch it in packs, multiply (unrolled), store it, barrier
for the tiles that are left:               fetch it clamped,  multiply (rolled),   store it, barrier
for each group of results:                 prologue, update, epilogue
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from polyacc.ir import Assign, Barrier, Body, Expr, For, Geometry, If, Op, Stmt, Update, Var, build, walk
from polyacc.ir.layout import PACK_BYTES
from polyacc.ir.program import WARP_SIZE
from polyacc.lower.launch import ONE, Design, Launcher, unfold
from polyacc.lower.loops import only_if
from polyacc.lower.operands import THREAD, Span, StagedOperand
from polyacc.lower.packs import find_packing
from polyacc.lower.site import Site
from polyacc.model.context import IN, between, eliminate, extremes, project, symbol
from polyacc.normalize.updates import identity
from polyacc.schedule.group import Axis
from polyacc.schedule.tree import Contraction, Parallel

_ZERO = build.const(0)
#: A warp is 4 x 8 threads, so its reads of either tile are one conflict-free access.
_WARP_COLUMNS = 8


def lower_contraction(node: Parallel, mapping: Contraction, site: Site, launcher: Launcher) -> Body:
    kernel = _TiledKernel(node, mapping, site)
    threads = mapping.tile.side**2
    body = (*kernel.placement(), *kernel.sums(), *kernel.results())
    shared = tuple(operand.shared for operand in kernel.operands)
    design = Design(
        "contraction", body, (build.const(threads), ONE, ONE), threads, shared, mapping.tile.min_blocks
    )
    return launcher.launch(site, node, design, (build.mul(*kernel.counts), ONE, ONE))


class _TiledKernel:
    """Pairs are (rows, columns) throughout."""

    def __init__(self, node: Parallel, mapping: Contraction, site: Site) -> None:
        self._band, self._mapping, self._tile = node.band, mapping, mapping.tile
        self._site = site.within(mapping.batch)
        names, tile = site.names, mapping.tile
        self._each = (tile.rows, tile.columns)
        self._sizes = tuple(tile.side * each for each in self._each)
        self._origins = [site.symbols.fresh(name) for name in ("row", "column")]
        self._thread = (names.variable("down"), names.variable("across"))
        # A thread's results lie in groups of one pack, so that a warp reads a tile without conflicts.
        self._group = min(4, PACK_BYTES // max(operand.value.type.size for operand in mapping.operands))
        type = mapping.update.value.type
        self._accumulators = [
            [names.variable("sum", type) for _ in range(tile.columns)] for _ in range(tile.rows)
        ]
        tiles = [
            build.ceil_div(site.extent(axis), size)
            for axis, size in zip(mapping.tiled, self._sizes, strict=True)
        ]
        #: The extents of the grid, which is folded into one axis: columns, rows, then the batch.
        self.counts = [*reversed(tiles), *map(site.extent, mapping.batch)]

        core = mapping.core
        domain = node.group.domains[core]
        self._spans = [
            Span(counter, *map(self._site.value, extremes(project(domain, [depth]))))
            for depth, counter in enumerate(core.counters)
        ]
        self._summed = self._spans[mapping.summed[-1]]
        tiled = [self._span_of(axis) for axis in mapping.tiled]
        varying = {span.counter for span in (*tiled, *(self._spans[depth] for depth in mapping.summed))}
        self._fixed = {span.counter: span.low for span in self._spans if span.counter not in varying}
        self._fixed |= {
            self._span_of(axis).counter: self._counter_at(axis, axis.variable) for axis in mapping.batch
        }
        self.operands = [
            StagedOperand(
                operand,
                self._placed(operand.value),
                tiled[operand.side],
                self._counter_at(mapping.tiled[operand.side], self._origins[operand.side][1]),
                self._summed,
                tile,
                names,
            )
            for operand in mapping.operands
        ]

    def _span_of(self, axis: Axis) -> Span:
        function = axis.coordinate[self._mapping.core]
        return next(span for depth, span in enumerate(self._spans) if function.involves_dims(IN, depth, 1))

    def _counter_at(self, axis: Axis, value: Expr) -> Expr:
        """The core's counter at a value of the axis, which is that counter shifted."""
        shift = (
            axis.coordinate[self._mapping.core].drop_dims(IN, 0, len(self._spans)).project_domain_on_params()
        )
        return build.sub(value, self._site.value(shift.to_pw_aff()))

    def _placed(self, expr: Expr) -> Expr:
        return build.substitute(walk.rewrite(expr, self._site.homes.place), self._fixed)

    def placement(self) -> Iterator[Stmt]:
        """The block's tile, and the thread's place in it."""
        site, mapping, side = self._site, self._mapping, self._tile.side
        tiles = [site.names.variable("tile") for _ in mapping.tiled]
        variables = [*reversed(tiles), *(axis.variable for axis in mapping.batch)]
        yield from unfold(
            Geometry("block", 0), variables, [_ZERO, _ZERO, *map(site.start, mapping.batch)], self.counts
        )
        for axis, (_, origin), number, size in zip(
            mapping.tiled, self._origins, tiles, self._sizes, strict=True
        ):
            yield Assign(origin, build.add(site.start(axis), build.mul(number, size)))
        wide = min(side, _WARP_COLUMNS)
        high = min(side, WARP_SIZE // wide)
        column, row, warp_column, warp_row = parts = [site.names.variable("lane") for _ in range(4)]
        yield from unfold(
            THREAD, parts, [_ZERO] * 4, [build.const(n) for n in (wide, high, side // wide, side // high)]
        )
        yield Assign(self._thread[0], build.add(row, build.mul(warp_row, high)))
        yield Assign(self._thread[1], build.add(column, build.mul(warp_column, wide)))

    def _offset(self, side: int, group: Expr | int) -> Expr:
        """Where one of the thread's groups starts in the tile."""
        return build.mul(build.add(build.mul(group, self._tile.side), self._thread[side]), self._group)

    def sums(self) -> Iterator[Stmt]:
        update = self._mapping.update
        for accumulator in itertools.chain(*self._accumulators):
            yield Assign(accumulator, identity(update.op, accumulator.type))
        body = tuple(self._pipeline())
        for depth in reversed(self._mapping.summed[:-1]):
            span = self._spans[depth]
            body = (For(span.counter, span.low, build.add(span.high, 1), ONE, body, keep_rolled=True),)
        # Tiles on the far side of a triangle have nothing to sum.
        points = self._band.point.domains[self._mapping.core].params()
        for axis, (origin, _), size in zip(self._mapping.tiled, self._origins, self._sizes, strict=True):
            in_tile = between(axis.name, symbol(origin), symbol(origin).add_constant_val(size - 1))
            points = eliminate(points.intersect(in_tile), [axis.name])
        yield from only_if(self._site.condition(points), body)

    def _pipeline(self) -> Iterator[Stmt]:
        names, depth, summed = self._site.names, self._tile.depth, self._summed
        buffer, start, middle, term = (names.variable(name) for name in ("buffer", "start", "middle", "term"))
        following, other = build.add(start, depth), build.apply(Op.XOR, buffer, 1)
        stop = build.add(summed.high, 1)

        def trips(first: Expr, end: Expr, packed: bool, multiply: Body) -> Stmt:
            fetch = (stmt for operand in self.operands for stmt in operand.fetch(following, packed))
            store = (stmt for operand in self.operands for stmt in operand.store(other, following, packed))
            body = (*fetch, *multiply, *store, Barrier(), Assign(buffer, other))
            return For(start, first, end, build.const(depth), body, keep_rolled=True)

        yield Assign(buffer, _ZERO)
        for operand in self.operands:
            yield from operand.fetch(summed.low, packed=False)
        for operand in self.operands:
            yield from operand.store(buffer, summed.low, packed=False)
        yield Barrier()
        whole = build.apply(Op.AND, build.sub(stop, summed.low), -depth)
        is_fast = build.all_of(operand.allows_packs() for operand in self.operands)
        yield Assign(
            middle, build.add(summed.low, build.select(is_fast, build.maximum(build.sub(whole, depth), 0), 0))
        )
        unrolled = (stmt for at in range(depth) for stmt in self._multiply(buffer, build.const(at)))
        yield trips(summed.low, middle, True, tuple(unrolled))
        terms = build.minimum(build.sub(stop, start), depth)
        rolled = For(term, _ZERO, terms, ONE, tuple(self._multiply(buffer, term)), keep_rolled=True)
        yield trips(middle, stop, False, (rolled,))

    def _multiply(self, buffer: Expr, term: Expr) -> Iterator[Stmt]:
        """One term of the sum, for all of the thread's results."""
        fragments = {}
        for staged in self.operands:
            variable, side = staged.operand.variable, staged.operand.side
            held = [Var(f"{variable.name}.{at}", variable.type) for at in range(self._each[side])]
            fragments[staged.operand] = held
            for group, at in enumerate(range(0, len(held), self._group)):
                yield from staged.read(held[at : at + self._group], buffer, term, self._offset(side, group))
        update = self._mapping.update
        value = self._placed(update.value)
        for place in itertools.product(*map(range, self._each)):
            values: dict[Var, Expr] = {
                each.variable: held[place[each.side]] for each, held in fragments.items()
            }
            yield Update(self._accumulators[place[0]][place[1]], update.op, build.substitute(value, values))

    def results(self) -> Iterator[Stmt]:
        """One rolled loop, so the epilogue is compiled once. Each trip moves the next sums to the front."""
        site, mapping, group = self._site, self._mapping, self._group
        rows, columns = mapping.tiled
        sums = list(itertools.chain(*self._accumulators))
        core, domains = mapping.core, self._band.point.domains
        commit = replace(mapping.update, value=sums[0])
        point = site.within(mapping.tiled).run({**domains, core: domains[core].lexmin()}, {core: (commit,)})

        trip, first, across, inner, outer = (
            site.names.variable(n) for n in ("trip", "first", "group", "row", "group")
        )
        counts = [build.const(n) for n in (self._each[1] // group, group, self._each[0] // group)]
        stop = build.minimum(build.add(first, group), site.stop(columns))
        body: Body = (
            For(columns.variable, first, stop, ONE, (*point, *_shifted(sums[:group], 1)), keep_rolled=True),
        )
        if packing := find_packing(point, columns.variable):
            is_whole = build.apply(Op.LE, build.add(first, group), site.stop(columns))
            packed = packing.code(first, [{sums[0]: each} for each in sums[:group]], site.names)
            body = (If(build.all_of([is_whole, packing.is_aligned(first, group)]), packed, body),)
        body = (
            *unfold(trip, [across, inner, outer], [_ZERO] * 3, counts),
            Assign(rows.variable, build.add(self._origins[0][1], self._offset(0, outer), inner)),
            Assign(first, build.add(self._origins[1][1], self._offset(1, across))),
            If(build.apply(Op.LT, rows.variable, site.stop(rows)), body),
            *_shifted(sums, group),
        )
        yield For(trip, _ZERO, build.const(len(sums) // group), ONE, body, keep_rolled=True)


def _shifted(variables: list[Var], by: int) -> Iterator[Stmt]:
    return map(Assign, variables, variables[by:])
