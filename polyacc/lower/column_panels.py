"""A sweep whose teams lie side by side, each down a column of a panel, so that warps touch whole sectors.

    thread:   0  1  2  3    4  5  6  7   ...
    team:     0  1  2  3    0  1  2  3
    lane:     0  0  0  0    1  1  1  1

The code is made as for any team, and then x and y change places. A team spans all warps of its block, so
all teams wait together, those that are past the last column too.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from polyacc.devices import device_of
from polyacc.ir import Assign, Barrier, Body, Expr, For, Geometry, If, Load, Op, Stmt, Type, Var, build, walk
from polyacc.ir.layout import shared_layout
from polyacc.ir.program import WARP_SIZE
from polyacc.lower.homes import LANE, LANES, TEAM
from polyacc.lower.launch import ONE, Design, HostCode, Launcher, power_of_two
from polyacc.lower.loops import is_zero, only_if, substituted
from polyacc.lower.resident import Resident, fitting
from polyacc.lower.site import Site
from polyacc.lower.sweep import Sweep
from polyacc.lower.teams import TEAMS_A_BLOCK, Team
from polyacc.lower.totals import WHOLE_WARP, Totals
from polyacc.schedule.tree import Columns, Parallel, Rows

#: A panel is this many sectors wide where its height allows.
_SECTORS = 2
#: The loads that a thread has in flight.
_BATCH = 8


def lower_column_panels(
    node: Parallel, mapping: Rows, columns: Columns, site: Site, launcher: Launcher
) -> Body:
    assert columns.panel
    device, names, threads = device_of(launcher.options.arch), site.names, columns.panel.threads
    sweep = _PanelSweep(node, mapping, columns, site, device.shared_bytes)
    (axis,) = mapping.axes
    start, stop = site.start(axis), site.stop(axis)
    exists, first, panel = (
        names.variable("exists", Type.BOOL),
        names.variable("first"),
        names.variable("panel"),
    )
    team = _Interleaved(names.variable("mask", Type.U32), threads, sweep.share, has_point=exists, site=site)
    column = (
        Assign(axis.variable, build.add(panel, TEAM)),
        Assign(exists, build.between(axis.variable, start, build.sub(stop, 1))),
        *only_if(exists, tuple(sweep.loads(outliving=False))),
        *team.code(mapping.team, sweep.in_row),
        *only_if(exists, tuple(sweep.stores())),
    )
    own, step = (build.mul(Geometry(register, 0), TEAMS_A_BLOCK) for register in ("block", "blocks"))
    panels = For(panel, build.add(first, own), stop, step, column, keep_rolled=True)
    body = walk.rewrite_expressions((*sweep.loads(outliving=True), Barrier(), panels), _transposed)

    host = HostCode(names)
    height = host.let("height", build.maximum(sweep.length, 1))
    wanted = build.minimum(height, max(threads // (_SECTORS * columns.panel.teams_a_sector), 1))
    # A team's scalars have a slot each, of which there are as many as an ordinary block has threads.
    needed = build.maximum(
        build.ceil_div(height, columns.each), build.ceil_div(threads, launcher.block_threads)
    )
    lanes = host.let("lanes", power_of_two(host.let("lanes", build.maximum(wanted, needed)), threads))
    teams = host.let("teams", build.apply(Op.TRUNC_DIV, threads, lanes))
    # Panels start at multiples of their width, and so where sectors do.
    host.body.append(Assign(first, build.apply(Op.AND, start, build.apply(Op.NEG, teams))))
    shared = (*(place.array for place in sweep.places.values()), *team.shared)
    design = Design("reduction", body, (teams, lanes, ONE), threads, shared, min_blocks=1)
    # A block that takes several panels loads what they share once.
    blocks = build.minimum(build.ceil_div(build.sub(stop, first), teams), device.multiprocessors)
    grid = launcher.grid(host, site, design, [blocks], few=False)
    return (*host.body, *launcher.launch(site, node, design, grid))


class _PanelSweep(Sweep):
    """Its loops are not unrolled. Each element's place in shared memory is its own thread's alone, but for
    those of the vectors that all teams read."""

    def __init__(
        self, node: Parallel, mapping: Rows, columns: Columns, site: Site, shared_bytes: int
    ) -> None:
        assert columns.panel
        self._panel, self._shared_bytes = columns.panel, shared_bytes
        super().__init__(node, mapping, columns, site)
        self._low = site.value(columns.low)
        self._stop = build.add(self._low, self.length)
        row = build.sub(self._column, self._low)
        self.places = {
            each.element: Load(
                build.dense_array(site.names.fresh("panel"), each.element.type, [self._count(each)]),
                (row if each.outlives_rows else build.add(build.mul(row, TEAMS_A_BLOCK), TEAM),),
            )
            for each in self.residents
        }

    def _count(self, resident: Resident) -> int:
        teams = self._panel.teams_a_sector if resident.outlives_rows else 1
        return self._columns.each * self._panel.threads // teams

    def _chosen(self, candidates: Iterable[Resident]) -> Iterator[Resident]:
        totals = (each for totals in self._row_totals.values() for each in totals.accumulators)
        taken = sum(each.type.size for each in totals) * self._panel.threads
        room = self._shared_bytes - taken - shared_layout(self._site.homes.shared).size
        reused = (each for each in candidates if len(each.passes) > 1 or each.outlives_rows)
        return fitting(reused, room, lambda each: self._count(each) * each.element.type.size)

    def _for_each_column(self, applies: Expr, body: Body, held: Iterable[Var | Load]) -> Iterator[Stmt]:
        held = set(held)
        staged = walk.replace_expressions(body, {e: place for e, place in self.places.items() if e in held})
        yield For(self._column, build.add(self._low, LANE), self._stop, LANES, only_if(applies, staged))

    def loads(self, outliving: bool) -> Iterator[Stmt]:
        names, in_block = self._site.names, build.add(build.mul(LANE, TEAMS_A_BLOCK), TEAM)
        lane, lanes = (in_block, build.mul(LANES, TEAMS_A_BLOCK)) if outliving else (LANE, LANES)
        for resident in self.residents:
            if resident.outlives_rows is not outliving or resident.is_loaded == build.FALSE:
                continue
            element, first = resident.element, names.variable("row")
            is_loaded = build.all_of([build.apply(Op.LT, self._column, self._stop), resident.is_loaded])
            fetch: list[Stmt] = []
            keep: list[Stmt] = []
            for at in range(_BATCH):
                value = names.variable(element.array.name, element.type)
                row = {self._column: build.add(first, build.mul(at, lanes))}
                fetch.append(Assign(value, build.const(0, value.type)))
                fetch += substituted((If(is_loaded, (Assign(value, element),)),), row)
                keep += substituted((If(is_loaded, (Assign(self.places[element], value),)),), row)
            start, step = build.add(self._low, lane), build.mul(_BATCH, lanes)
            yield For(first, start, self._stop, step, (*fetch, *keep), keep_rolled=True)

    def stores(self) -> Iterator[Stmt]:
        for resident in (each for each in self.residents if each.is_stored != build.FALSE):
            store = Assign(resident.element, self.places[resident.element])
            yield from self._for_each_column(resident.is_stored, (store,), ())


def _transposed(expr: Expr) -> Expr:
    if isinstance(expr, Geometry) and expr.register in ("thread", "threads"):
        return Geometry(expr.register, 1 - expr.axis)
    return expr


@dataclass(kw_only=True)
class _Interleaved(Team):
    site: Site

    def barrier(self, ends_on_fault: bool) -> Stmt:
        return Barrier(ends_on_fault=ends_on_fault)

    def finish(self, totals: Totals, in_first_lane: Body) -> Body:
        """Each warp combines its lanes of each team, and a team's first lane adds up the warps."""
        if not totals:
            return ()
        names = self.site.names
        shuffles = totals.shuffles(WHOLE_WARP, lambda distance: build.apply(Op.LE, TEAMS_A_BLOCK, distance))
        slots = [
            build.dense_array(names.fresh("lanes"), each.type, [self.block_threads])
            for each in totals.accumulators
        ]
        self.shared += slots

        def of_lane(lane: Expr) -> list[Load]:
            return [Load(slot, (build.add(build.mul(lane, TEAMS_A_BLOCK), TEAM),)) for slot in slots]

        lane, a_warp = names.variable("lane"), build.ceil_div(WARP_SIZE, TEAMS_A_BLOCK)
        others = For(lane, a_warp, LANES, a_warp, totals.absorb(of_lane(lane)), keep_rolled=True)
        publish = map(Assign, of_lane(LANE), totals.accumulators)
        return (*shuffles, *publish, Barrier(), If(is_zero(LANE), (others, *in_first_lane)))
