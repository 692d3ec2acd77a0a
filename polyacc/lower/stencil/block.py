"""One block's work on one tile. Each thread has its cells in registers, and its neighbours' in shared memory.

With two or three axes, the block streams along the first, and every stage works on a row of its own:

    for each row:   load it;  run each stage on its row;  store the last stages' rows;  publish;  barrier

With one axis, the block holds the whole tile:

    load;  for each period, for each stage:  publish what it reads, barrier, run it;  store
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from polyacc.ir import Array, Assign, Barrier, Body, Expr, For, Geometry, Load, Op, Stmt, Var, build
from polyacc.lower.launch import ONE
from polyacc.lower.site import Site
from polyacc.lower.stencil.memory import FieldMemory
from polyacc.lower.stencil.places import Place, Prologue, Row, without_branches
from polyacc.lower.stencil.sweeps import SweepCode
from polyacc.schedule.stencils import Field, Stage, Tap, TimeTiles, Version

_THREAD = Geometry("thread", 0)


class TileCode:
    def __init__(
        self,
        tiles: TimeTiles,
        site: Site,
        memory: Mapping[Field, FieldMemory],
        start: Var,
        corner: Sequence[Var],
    ) -> None:
        """`start` is the launch's first step, and `corner` the first cell that the block owns."""
        self._tiles, self._chain, self._stencil = tiles, tiles.chain, tiles.stencil
        self._names, self._memory, self._start, self._corner = site.names, memory, start, corner
        self._sweeps = {sweep: SweepCode(self._stencil, sweep, site) for sweep in self._stencil.sweeps}
        self._cells = range(tiles.block.each)
        #: Counts the rows that have been loaded, or else the periods.
        self._tick = site.names.variable("tick")
        self._prologue = Prologue(site.names, self._tick)
        #: By cell, then by age.
        self._registers: dict[Version, list[list[Var]]] = {}
        self.shared: dict[Version, Array] = {}
        for version, keeping in tiles.keeping.items():
            name, type = version.field.array.name, version.field.array.type
            ages = range(keeping.window + 1)
            self._registers[version] = [[site.names.variable(name, type) for _ in ages] for _ in self._cells]
            if keeping.shared_cells:
                shape = keeping.shared_shape(tiles.block)
                self.shared[version] = build.dense_array(site.names.fresh(name), type, shape)

    def cleared(self) -> Body:
        """The rim of a tile reads rows and neighbours that nothing has made. It must find some value."""
        body: list[Stmt] = [
            Assign(register, build.const(0, register.type))
            for cells in self._registers.values()
            for window in cells
            for register in window[1:]
        ]
        for version, array in self.shared.items():
            slots, cells, width = self._tiles.keeping[version].shared_shape(self._tiles.block)
            at = self._names.variable("at")
            clear = tuple(
                Assign(Load(array, (build.const(slot), build.const(cell), at)), build.const(0, array.type))
                for slot in range(slots)
                for cell in range(cells)
            )
            step = build.const(self._tiles.block.size)
            body.append(For(at, _THREAD, build.const(width), step, clear, keep_rolled=True))
        return (*body, Barrier())

    def streamed(self, rows: Expr) -> Body:
        last_row = self._prologue.named("row", build.add(self._corner[0], build.sub(rows, 1)))
        body = [*self._loads(), *(s for stage in self._chain.stages for s in self._stage(stage, self._start))]
        for version in self._chain.last.values():
            body += self._stores(
                version, version, self._row(version.lag).is_between(self._corner[0], last_row)
            )
        body += self._published(self.shared)
        for window in (window for cells in self._registers.values() for window in cells):
            body += [Assign(window[age], window[age - 1]) for age in reversed(range(1, len(window)))]
        ticks = build.add(rows, self._tiles.extra_rows)
        loop = For(self._tick, build.const(0), ticks, ONE, (*body, Barrier()), keep_rolled=True)
        return *self._prologue.body, loop

    def held(self, repeats: Expr) -> Body:
        chain = self._chain
        start = build.add(self._start, build.mul(self._tick, chain.steps))
        period: list[Stmt] = []
        waiting = [version for version in chain.first.values() if version in self.shared]
        for stage in chain.stages:
            if any(stage.before[tap.field] in waiting and any(tap.offset) for tap in stage.sweep.reads):
                period += [*self._published(waiting), Barrier()]
                waiting = []
            period += self._stage(stage, start)
            waiting += [version for version in stage.after.values() if version in self.shared]
        period += [
            Assign(self._registers[chain.first[field]][cell][0], self._registers[version][cell][0])
            for field, version in chain.last.items()
            for cell in self._cells
        ]
        body = (
            *self._loads(),
            For(self._tick, build.const(0), repeats, ONE, tuple(period), keep_rolled=True),
            *(stmt for field, last in chain.last.items() for stmt in self._stores(last, chain.first[field])),
        )
        return (*self._prologue.body, *body)

    def _in_tile(self, cell: int) -> list[Expr]:
        block = self._tiles.block
        if len(block.threads) == 1:
            return [build.add(build.mul(_THREAD, block.each), cell)]
        row, column = (build.apply(op, _THREAD, block.threads[1]) for op in (Op.TRUNC_DIV, Op.TRUNC_MOD))
        return [build.add(build.mul(row, block.each), cell), column]

    def _row(self, lag: int) -> Row:
        base = self._prologue.named("row", build.sub(self._corner[0], self._tiles.halo[0][0]))
        return Row(self._prologue, base, self._tick, lag)

    def _place(self, cell: int, lag: int, time: Expr) -> Place:
        streams = self._stencil.streams
        axes = zip(self._corner[streams:], self._tiles.halo[streams:], self._in_tile(cell), strict=True)
        across = tuple(
            self._prologue.named("cell", build.add(corner, at, -below)) for corner, (below, _), at in axes
        )
        return Place(self._stencil, self._prologue, self._row(lag) if streams else None, across, time)

    def _loads(self) -> Iterator[Stmt]:
        for field, version in self._chain.first.items():
            registers = self._registers[version]
            yield from self._memory[field].load(
                [(self._place(cell, 0, self._start), registers[cell][0]) for cell in self._cells]
            )

    def _stores(self, version: Version, held_as: Version, owns_row: Expr = build.TRUE) -> Body:
        halos = self._tiles.halo[self._stencil.streams :]
        cells = []
        for cell in self._cells:
            across = zip(self._in_tile(cell), halos, self._tiles.core, strict=True)
            in_core = build.all_of(build.between(at, low, low + core - 1) for at, (low, _), core in across)
            is_owned = build.apply(
                Op.AND, self._prologue.named("in_core", without_branches(in_core)), owns_row
            )
            cells.append(
                (self._place(cell, version.lag, self._start), self._registers[held_as][cell][0], is_owned)
            )
        return self._memory[version.field].store(cells)

    def _stage(self, stage: Stage, start: Expr) -> Iterator[Stmt]:
        for cell in self._cells:
            yield from self._sweeps[stage.sweep].at(
                self._place(cell, stage.lag, build.add(start, stage.step)),
                functools.partial(self._read, stage, cell),
                {field: self._registers[version][cell][0] for field, version in stage.after.items()},
            )

    def _read(self, stage: Stage, cell: int, tap: Tap) -> Expr:
        version, age = stage.before[tap.field], self._chain.age(stage, tap)
        distance, cell = self._tiles.block.owner(cell, self._stencil.across(tap.offset))
        if not distance:
            return self._registers[version][cell][age]
        return self._slot(version, age - self._age_when_published(version), cell, distance)

    def _published(self, versions: Iterable[Version]) -> Iterator[Stmt]:
        for version in versions:
            for cell in self._tiles.keeping[version].shared_cells:
                value = self._registers[version][cell][self._age_when_published(version)]
                yield Assign(self._slot(version, 0, cell, 0), value)

    def _age_when_published(self, version: Version) -> int:
        """As late as can be, which takes the fewest slots."""
        return self._tiles.keeping[version].shared_ages.start - self._stencil.streams

    def _slot(self, version: Version, ticks_ago: int, cell: int, distance: int) -> Load:
        keeping = self._tiles.keeping[version]
        slot = build.apply(Op.AND, build.sub(self._tick, ticks_ago), keeping.slots - 1)
        thread = build.add(_THREAD, keeping.padding + distance)
        return Load(self.shared[version], (slot, build.const(keeping.shared_cells.index(cell)), thread))
