"""One block's work on one tile. Each thread has its cells in registers, and its neighbours' in shared memory.

With two or three axes, the block streams along the first, and every stage works on a row of its own:

    for each row:   load it;  run each stage on its row;  store the last stages' rows;  publish;  barrier

With one axis, the block holds the whole tile:

    load;  for each period, for each stage:  publish what it reads, barrier, run it;  store
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence

from polyacc.ir import Array, Assign, Barrier, Body, Expr, For, Geometry, Load, Op, Stmt, Var, build
from polyacc.lower.launch import ONE
from polyacc.lower.loops import only_if
from polyacc.lower.stencil.cells import Memory, SweepCode, without_branches, zero
from polyacc.schedule.stencils import Stage, Tap, Version

_THREAD = Geometry("thread", 0)


class TileCode:
    def __init__(self, memory: Memory, corner: Sequence[Expr]) -> None:
        """`corner` is the first cell that the block owns, along the axes that are not streamed."""
        self._memory = memory
        self._tiles = tiles = memory.tiles
        self._corner = corner
        site, self._chain, self._stencil = memory.site, tiles.chain, tiles.stencil
        self._sweeps = {sweep: SweepCode(self._stencil, sweep, site) for sweep in self._stencil.sweeps}
        self._cells = range(tiles.block.each)
        #: The row being loaded, or the number of the period.
        self._tick = site.names.variable("tick")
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
            Assign(register, zero(version.field))
            for version, cells in self._registers.items()
            for window in cells
            for register in window[1:]
        ]
        for version, array in self.shared.items():
            slots, cells, width = self._tiles.keeping[version].shared_shape(self._tiles.block)
            at = self._memory.site.names.variable("at")
            clear = tuple(
                Assign(Load(array, (build.const(slot), build.const(cell), at)), zero(version.field))
                for slot in range(slots)
                for cell in range(cells)
            )
            step = build.const(self._tiles.block.size)
            body.append(For(at, _THREAD, build.const(width), step, clear, keep_rolled=True))
        return (*body, Barrier())

    def streamed(self, first_row: Expr, end_row: Expr) -> Body:
        def is_owned(version: Version) -> Expr:
            return build.between(build.sub(self._tick, version.lag), first_row, build.sub(end_row, 1))

        start = self._memory.trip.start
        body = (
            *self._loads(),
            *(stmt for stage in self._chain.stages for stmt in self._stage(stage, start)),
            *(s for v in self._chain.last.values() for s in only_if(is_owned(v), tuple(self._stores(v, v)))),
            *self._published(self.shared),
            *(
                Assign(window[age], window[age - 1])
                for cells in self._registers.values()
                for window in cells
                for age in reversed(range(1, len(window)))
            ),
            Barrier(),
        )
        below = self._tiles.halo[0][0]
        ticks = build.sub(first_row, below), build.add(end_row, self._tiles.extra_rows - below)
        return (For(self._tick, *ticks, ONE, body, keep_rolled=True),)

    def held(self, repeats: Expr) -> Body:
        chain = self._chain
        start = build.add(self._memory.trip.start, build.mul(self._tick, chain.steps))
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
        return (
            *self._loads(),
            For(self._tick, build.const(0), repeats, ONE, tuple(period), keep_rolled=True),
            *(stmt for field, last in chain.last.items() for stmt in self._stores(last, chain.first[field])),
            Barrier(),
        )

    def _in_tile(self, cell: int) -> list[Expr]:
        block = self._tiles.block
        if len(block.threads) == 1:
            return [build.add(build.mul(_THREAD, block.each), cell)]
        row, column = (build.apply(op, _THREAD, block.threads[1]) for op in (Op.TRUNC_DIV, Op.TRUNC_MOD))
        return [build.add(build.mul(row, block.each), cell), column]

    def _in_grid(self, cell: int, lag: int) -> list[Expr]:
        streams = self._stencil.streams
        across = zip(self._corner, self._tiles.halo[streams:], self._in_tile(cell), strict=True)
        row = [build.sub(self._tick, lag)] if streams else []
        return [*row, *(build.sub(build.add(corner, at), below) for corner, (below, _), at in across)]

    def _loads(self) -> Iterator[Stmt]:
        for field, version in self._chain.first.items():
            for cell in self._cells:
                yield from self._memory.load(field, self._in_grid(cell, 0), self._registers[version][cell][0])

    def _stores(self, version: Version, held_as: Version) -> Iterator[Stmt]:
        halos = self._tiles.halo[self._stencil.streams :]
        for cell in self._cells:
            across = zip(self._in_tile(cell), halos, self._tiles.core, strict=True)
            is_owned = build.all_of(build.between(at, low, low + core - 1) for at, (low, _), core in across)
            value = self._registers[held_as][cell][0]
            store = self._memory.store(version.field, self._in_grid(cell, version.lag), value)
            yield from only_if(without_branches(is_owned), store)

    def _stage(self, stage: Stage, start: Expr) -> Iterator[Stmt]:
        for cell in self._cells:
            yield from self._sweeps[stage.sweep].at(
                build.add(start, stage.step),
                self._in_grid(cell, stage.lag),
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
