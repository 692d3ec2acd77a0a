"""A recurrence as a scan. A block takes a piece of a row, a tile at a time, with neighbours in its lanes.

    first kernel, if rows have several pieces:  compose each piece's iterations, and publish that
    second kernel:  compose the pieces before this one;  for each tile:
        compose the iterations before each of its own;  apply that to the row's start;  run the iteration

No block waits for another, so the order of all compositions follows from the sizes alone.
"""

from __future__ import annotations

import islpy as isl

from polyacc.ir import (
    Allocate,
    Assign,
    Body,
    Expr,
    For,
    Geometry,
    If,
    Load,
    Op,
    Var,
    build,
    walk,
)
from polyacc.lower import elements
from polyacc.lower.block_scan import BlockScan, store, stored
from polyacc.lower.compositions import Algebra, Effect, assign
from polyacc.lower.launch import ONE, Design, HostCode, Launcher, unfold
from polyacc.lower.loops import is_zero
from polyacc.lower.site import Site
from polyacc.model.context import IN, union
from polyacc.schedule.strategies.scan import iteration
from polyacc.schedule.tree import Parallel, Scan

_ZERO = build.const(0)
_THREAD = Geometry("thread", 0)
#: Enough blocks to fill a large GPU, and no more pieces than one tile composes.
_BLOCKS = 1024
#: A second launch costs as much as this many tiles in turn.
_TILES_OF_ONE_PIECE = 8


def lower_scan(node: Parallel, scan: Scan, site: Site, launcher: Launcher) -> Body:
    threads, is_tiny = launcher.block_threads, launcher.options.tiny_tiles
    along, *rows = node.band.axes
    host = HostCode(site.names)
    length = host.let("length", site.extent(along))
    count = host.let("rows", build.mul(*map(site.extent, rows)))
    unit, blocks, alone = (
        (5, 8, 10) if is_tiny else (threads * scan.each, _BLOCKS, threads * scan.each * _TILES_OF_ONE_PIECE)
    )
    wanted = build.select(build.apply(Op.LE, length, alone), 1, build.ceil_div(blocks, count))
    span = host.let("span", build.mul(build.ceil_div(length, build.mul(wanted, unit)), unit))
    pieces = host.let("pieces", build.ceil_div(length, span))
    kernels = _Kernels(node, scan, site, threads, count, span, pieces)

    def launch(strategy: str, work: Body) -> Body:
        design = Design(
            strategy,
            kernels.over_pieces(work),
            (build.const(threads), ONE, ONE),
            threads,
            kernels.shared,
            min_blocks=1,
            may_fuse=not kernels.repeats_a_float_test,
        )
        own = HostCode(site.names)
        grid = launcher.grid(own, site, design, [build.mul(count, pieces)], few=False)
        return (*own.body, *launcher.launch(site, node, design, grid))

    first = If(kernels.is_split, launch("reduction", kernels.summarise()))
    return (*host.body, *map(Allocate, kernels.in_memory), first, *launch("scan", kernels.finish()))


def _unchanged_elements(body: Body) -> list[Load]:
    certain = (e for e in elements.touched(body) if elements.always_touches(body, e))
    return [e for e in certain if elements.is_steady(body, e) and e.array not in walk.written_by(body)]


class _Kernels:
    def __init__(
        self, node: Parallel, scan: Scan, site: Site, threads: int, rows: Var, span: Var, pieces: Var
    ) -> None:
        names, group = site.names, node.group
        self._node, self._scan, self._site = node, scan, site
        self._rows, self._span, self._pieces = rows, span, pieces
        self._lead, self._body = group.statements[0], iteration(group)
        self._algebra = Algebra(scan.transition, names, self._body[0].position)
        needed = set(walk.subexpressions(*self._algebra.of_an_iteration))
        #: An iteration's effect is worked out twice, and then it runs. All three must take the same branch.
        self.repeats_a_float_test = any(map(walk.decides_on_floats, needed))
        #: The elements that an iteration's effect and the iteration itself both read, and their registers.
        self._inputs = [each for each in _unchanged_elements(self._body) if each in needed]
        self._held: dict[Expr, dict[Load, Var]] = {}
        self._tiles = BlockScan(self._algebra, threads, scan.each)
        self._row, self._piece, self._first, self._stop = map(
            names.variable, ("row", "piece", "first", "stop")
        )
        self._start, self._state = (names.variable(name, scan.read.type) for name in ("start", "state"))
        self.is_split = build.apply(Op.GT, pieces, 1)
        self._parts = [
            build.dense_array(names.fresh("parts"), v.type, [rows, pieces]) for v in self._tiles.carry
        ]
        # The last piece may overwrite a row's start before another has read it.
        self._starts = build.dense_array(names.fresh("starts"), scan.read.type, [rows])
        self.in_memory, self.shared = (*self._parts, self._starts), self._tiles.shared

    def over_pieces(self, work: Body) -> Body:
        site, (along, *rows) = self._site, self._node.band.axes
        task = site.names.variable("task")
        body = (
            *unfold(task, [self._piece, self._row], [_ZERO, _ZERO], [self._pieces, self._rows]),
            *unfold(
                self._row,
                [a.variable for a in rows],
                list(map(site.start, rows)),
                list(map(site.extent, rows)),
            ),
            Assign(self._first, build.add(site.start(along), build.mul(self._piece, self._span))),
            Assign(self._stop, build.minimum(build.add(self._first, self._span), site.stop(along))),
            *assign(self._tiles.carry, self._algebra.nothing),
            *work,
        )
        tasks = build.mul(self._rows, self._pieces)
        return (For(task, Geometry("block", 0), tasks, Geometry("blocks", 0), body, keep_rolled=True),)

    def summarise(self) -> Body:
        save_start = (*self._read_start(), Assign(Load(self._starts, (self._row,)), self._start))
        publish = (
            *store(self._parts, self._tiles.carry, self._row, self._piece),
            If(is_zero(self._piece), save_start),
        )
        return (*self._tiles.over(self._first, self._stop, self._effect_of), If(is_zero(_THREAD), publish))

    def finish(self) -> Body:
        def part(piece: Expr, effect: tuple[Var, ...]) -> Body:
            return assign(effect, stored(self._parts, self._row, piece))

        saved = Assign(self._start, Load(self._starts, (self._row,)))
        return (
            If(self.is_split, (saved, *self._tiles.over(_ZERO, self._piece, part)), self._read_start()),
            *self._tiles.over(self._first, self._stop, self._effect_of, self._run),
        )

    def _in_row(self) -> isl.Set:
        return self._node.group.domains_at(self._node.band.axes[1:])[self._lead]

    def _at(self, index: Expr, body: Body, instances: isl.Set | None = None) -> Body:
        """Runs code in the place of one iteration of the row, if there is such an iteration."""
        along = self._node.band.axes[0]
        instance = (self._in_row() if instances is None else instances).intersect(along.instances(self._lead))
        code = self._site.within(self._node.band.axes).run({self._lead: instance}, {self._lead: body})
        return (Assign(along.variable, index), *code)

    def _read_start(self) -> Body:
        """Where the first iteration never looks at it, any value will do."""
        scan, instances = self._scan, self._in_row().lexmin()
        if scan.read != scan.written:
            uses = (
                (r.statement, a)
                for r in self._node.group.references
                for a in r.accesses
                if a.place == scan.read
            )
            reading = union(a.relation(s).set_tuple_name(IN, self._lead.name).domain() for s, a in uses)
            instances = instances.intersect(reading)
        site = self._site.within(self._node.band.axes[1:])
        read = site.run({self._lead: instances}, {self._lead: (Assign(self._start, scan.read),)})
        return (Assign(self._start, build.const(0, self._start.type)), *read)

    def _effect_of(self, index: Expr, effect: tuple[Var, ...]) -> Body:
        held = self._held[index] = {
            each: self._site.names.variable("held", each.type) for each in self._inputs
        }
        effects = walk.replace_expressions(assign(effect, self._algebra.of_an_iteration), held)
        return self._at(index, (*(Assign(variable, each) for each, variable in held.items()), *effects))

    def _run(self, index: Expr, before: Effect) -> Body:
        scan, state = self._scan, self._state
        body = (
            *self._algebra.apply(state, before, self._start),
            *walk.replace_expressions(self._body, {scan.read: state, **self._held[index]}),
        )
        code = self._at(index, body)
        if scan.read == scan.written:
            code += self._at(index, (Assign(scan.written, state),), self._in_row().lexmax())
        return code
