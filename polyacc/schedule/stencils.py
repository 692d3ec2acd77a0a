"""A time loop seen as sweeps over one grid of cells, and its overlapped tiles.

Time, and the coordinates of a cell, are isl parameters in every set here.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import islpy as isl

from polyacc.ir import Array, Check, Load, Var, walk
from polyacc.model.context import constant, extremes, number, project, symbol, tuple_of, union
from polyacc.model.statements import Statement
from polyacc.schedule.group import Axis

Offset = tuple[int, ...]
#: For each axis, a number of cells below and a number above.
Margins = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Field:
    """An array, or one plane of it, that has at most one element for each cell."""

    array: Array
    #: The parts of an element that select the plane. None marks those that go with the grid's axes.
    plane: tuple[int | None, ...]
    #: The part for each axis of the grid.
    parts: tuple[int, ...]


@dataclass(frozen=True)
class Tap:
    field: Field
    offset: Offset


@dataclass(frozen=True, eq=False)
class Sweep:
    """A statement in one phase of the period. An instance writes its own cell, and reads near it."""

    statement: Statement
    phase: int
    #: The instance at each time and cell that has one.
    instances: isl.Set
    #: What each element of a field that the statement names can be, and where it is that.
    taps: Mapping[Load, Mapping[Tap, isl.Set]]
    writes: tuple[Field, ...]
    #: False for a statement on a boundary, or at a single point.
    is_wide: bool

    @property
    def reads(self) -> list[Tap]:
        """Its own cell in each field that it writes is among them: where it has no instance, that stays."""
        return list(dict.fromkeys(tap for taps in self.taps.values() for tap in taps))


@dataclass(frozen=True)
class GridAxis:
    name: str
    variable: Var


@dataclass(frozen=True, eq=False)
class Stencil:
    time: Axis
    #: The slowest first.
    axes: tuple[GridAxis, ...]
    #: After this many steps, the statements come back to the same fields.
    period: int
    #: Those of one period, in order.
    sweeps: tuple[Sweep, ...]

    @property
    def fields(self) -> list[Field]:
        return list(dict.fromkeys(tap.field for sweep in self.sweeps for tap in sweep.reads))

    @property
    def streams(self) -> bool:
        """Whether blocks march along the first axis, and spread their threads over the others."""
        return len(self.axes) > 1

    def along(self, offset: Offset) -> int:
        return offset[0] if self.streams else 0

    def across(self, offset: Offset) -> Offset:
        return offset[self.streams :]


def may_raise(statement: Statement) -> bool:
    code = walk.statements(statement.body)
    return any(isinstance(stmt, Check) or walk.can_fault(*walk.inputs(stmt)) for stmt in code)


def in_phase(name: str, period: int, phase: int) -> isl.Set:
    return symbol(name).mod_val(number(period)).eq_set(constant(phase))


@dataclass(frozen=True, eq=False)
class Lifetime:
    """The cells of a field that matter at the start and at the end of a launch."""

    written: isl.Set
    #: Those whose values from before the time loop are needed.
    initial: isl.Set
    #: The times and cells of its writes.
    writes: isl.Set
    #: Whether some value that a period writes is needed by a later one.
    is_carried: bool

    @property
    def touched(self) -> isl.Set:
        return self.written.union(self.initial)


def stored_box(stencil: Stencil, lifetimes: Mapping[Field, Lifetime]) -> list[tuple[isl.PwAff, isl.PwAff]]:
    """The limits, along each axis, of the cells that some launch stores."""
    names = [axis.name for axis in stencil.axes]
    stored = (life.touched if life.is_carried else life.written for life in lifetimes.values())
    cells = union(stored).unbind_params(tuple_of("", names))
    return [extremes(project(cells, [at]).remove_divs().coalesce()) for at in range(len(names))]


@dataclass(frozen=True, eq=False)
class Version:
    """A field as a launch finds it, or as one stage leaves it."""

    field: Field
    #: By how many rows it trails the row that the block is loading.
    lag: int


@dataclass(frozen=True, eq=False)
class Stage:
    sweep: Sweep
    #: Counted from the chain's first.
    step: int
    lag: int
    before: Mapping[Field, Version]
    after: Mapping[Field, Version]


@dataclass(frozen=True, eq=False)
class Chain:
    """The sweeps of a few periods, as a pipeline in which each trails those that it reads."""

    stencil: Stencil
    steps: int
    first: Mapping[Field, Version]
    stages: tuple[Stage, ...]
    last: Mapping[Field, Version]

    def age(self, stage: Stage, tap: Tap) -> int:
        """How many rows ago the block made the value that the stage reads."""
        return stage.lag - self.stencil.along(tap.offset) - stage.before[tap.field].lag

    @functools.cached_property
    def uses(self) -> Mapping[Version, list[tuple[int, Offset]]]:
        """The age of each read of a version, and its offset across the rows."""
        found: dict[Version, list[tuple[int, Offset]]] = {
            version: [] for made in (self.first, *(s.after for s in self.stages)) for version in made.values()
        }
        for stage in self.stages:
            for tap in stage.sweep.reads:
                found[stage.before[tap.field]].append((self.age(stage, tap), self.stencil.across(tap.offset)))
        return found

    @functools.cached_property
    def reach(self) -> Margins:
        """How far from a cell the values lie on which its last versions depend."""
        nothing: Margins = ((0, 0),) * len(self.stencil.axes)
        needed: dict[Version, Margins] = defaultdict(lambda: nothing)
        for stage in reversed(self.stages):
            own = widest(*(needed[version] for version in stage.after.values()))
            for tap in stage.sweep.reads:
                moved = tuple((low - by, high + by) for (low, high), by in zip(own, tap.offset, strict=True))
                needed[stage.before[tap.field]] = widest(needed[stage.before[tap.field]], moved)
        return widest(nothing, *needed.values())


def widest(*margins: Margins) -> Margins:
    return tuple(
        (max(low for low, _ in axis), max(high for _, high in axis)) for axis in zip(*margins, strict=True)
    )


def chain_of(stencil: Stencil, periods: int) -> Chain:
    first = {field: Version(field, 0) for field in stencil.fields}
    current, stages = dict(first), []

    def earliest(tap: Tap) -> int:
        # Another thread's value is behind a barrier, and one from memory is given a row's time to arrive.
        waits = any(stencil.across(tap.offset)) or current[tap.field] is first[tap.field]
        return current[tap.field].lag + stencil.along(tap.offset) + (waits and stencil.streams)

    for start in range(0, periods * stencil.period, stencil.period):
        for sweep in stencil.sweeps:
            lag = max(map(earliest, sweep.reads))
            after = {field: Version(field, lag) for field in sweep.writes}
            stages.append(Stage(sweep, start + sweep.phase, lag, dict(current), after))
            current.update(after)
    return Chain(stencil, periods * stencil.period, first, tuple(stages), current)


@dataclass(frozen=True)
class BlockShape:
    #: Along each axis that is not streamed.
    threads: tuple[int, ...]
    #: The neighbouring cells that a thread has, along the first of those.
    each: int

    @property
    def size(self) -> int:
        return math.prod(self.threads)

    @property
    def cells(self) -> tuple[int, ...]:
        return self.threads[0] * self.each, *self.threads[1:]

    def owner(self, cell: int, offset: Offset) -> tuple[int, int]:
        """Of the neighbour of a thread's cell: how many threads further on it is, and which cell there."""
        rows, cell = divmod(cell + offset[0], self.each)
        return (rows * self.threads[1] + offset[1] if offset[1:] else rows), cell

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.threads))}*{self.each}"


@dataclass(frozen=True)
class Keeping:
    """Where a block keeps the recent rows of one version."""

    #: How many rows before the latest each thread has in registers.
    window: int
    #: The ages at which other threads read it from shared memory.
    shared_ages: range
    #: The cells of a thread that they read, and the greatest distance between the threads.
    shared_cells: tuple[int, ...]
    padding: int

    @property
    def slots(self) -> int:
        """One more than are read, so that a single barrier separates reading a slot from refilling it."""
        return 1 << len(self.shared_ages).bit_length()

    def shared_shape(self, block: BlockShape) -> tuple[int, int, int]:
        return self.slots, len(self.shared_cells), block.size + 2 * self.padding


@dataclass(frozen=True, eq=False)
class TimeTiles:
    """Each block takes a tile through a launch's steps, and recomputes a halo that its neighbours own."""

    chain: Chain
    #: How often a launch runs the chain. A block that streams runs it once.
    repeats: int
    block: BlockShape
    halo: Margins
    lifetimes: Mapping[Field, Lifetime]

    @property
    def stencil(self) -> Stencil:
        return self.chain.stencil

    @property
    def steps(self) -> int:
        return self.chain.steps * self.repeats

    @property
    def core(self) -> tuple[int, ...]:
        """The cells that a block owns, along each axis that is not streamed."""
        halos = self.halo[self.stencil.streams :]
        return tuple(cells - sum(halo) for cells, halo in zip(self.block.cells, halos, strict=True))

    @property
    def extra_rows(self) -> int:
        """How many more rows a block streams through than it owns."""
        return self.halo[0][0] + max(version.lag for version in self.chain.last.values())

    @functools.cached_property
    def keeping(self) -> Mapping[Version, Keeping]:
        return {version: self._keeping(uses) for version, uses in self.chain.uses.items()}

    def _keeping(self, uses: list[tuple[int, Offset]]) -> Keeping:
        reads = [(age, *self.block.owner(cell, to)) for age, to in uses for cell in range(self.block.each)]
        own = [age for age, distance, _ in reads if not distance]
        if not (others := [read for read in reads if read[1]]):
            return Keeping(max(own, default=0), range(0), (), 0)
        ages, distances, cells = zip(*others, strict=True)
        return Keeping(
            max(0, min(ages) - 1, *own),
            range(min(ages), max(ages) + 1),
            tuple(sorted(set(cells))),
            max(map(abs, distances)),
        )
