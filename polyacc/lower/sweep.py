"""Rows in registers. Each lane has the same few columns in every loop and every row.

    load what all rows share; clear the column sums
    for each of the team's rows:  load the row;  its loops, unrolled, with their totals;  store the row
    publish the column sums, which a second kernel adds up

So a matrix is read once, however many loops pass over it and whichever way they sum. A row that is too
long is split across the grid's y axis, and then its own totals are published too.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from polyacc.ir import Allocate, Assign, Body, Expr, For, Geometry, If, Load, Op, Stmt, Type, Var, build, walk
from polyacc.ir.program import WARP_SIZE
from polyacc.lower import elements
from polyacc.lower.fold import Partials
from polyacc.lower.homes import LANE, LANES
from polyacc.lower.launch import Design, HostCode, Launcher, power_of_two
from polyacc.lower.loops import only_if, substituted
from polyacc.lower.packs import is_contiguous
from polyacc.lower.resident import Pass, Resident, fitting, residents
from polyacc.lower.rows import BUSY_BLOCKS
from polyacc.lower.site import Site
from polyacc.lower.teams import TEAM_IN_GRID, Team
from polyacc.lower.totals import Totals
from polyacc.model.context import symbol
from polyacc.schedule.tree import Columns, Parallel, Rows, Serial, nodes

#: The bytes of a lane's registers that rows and column sums may take. It has 1020.
_REGISTER_BYTES = 640
#: What a team loads or publishes once is spread over at least this many rows.
_ROWS_A_TEAM = 20


def lower_sweep(node: Parallel, mapping: Rows, columns: Columns, site: Site, launcher: Launcher) -> Body:
    sweep = Sweep(node, mapping, columns, site)
    threads, names = launcher.block_threads, site.names
    team = Team(names.variable("mask", Type.U32), threads, sweep.share)
    row = (*sweep.loads(outliving=False), *team.code(mapping.team, sweep.in_row), *sweep.stores())
    over_rows = team.over_points(mapping.axes, sweep.point, site, row)

    host = HostCode(names)
    points = host.let("points", build.mul(*map(site.extent, mapping.axes)))
    length = host.let("columns", build.maximum(sweep.length, 1))
    needed = build.maximum(build.ceil_div(length, columns.each), build.minimum(length, WARP_SIZE))
    block = team.block(host, host.let("lanes", power_of_two(host.let("lanes", needed), threads)))
    pieces = host.let("pieces", build.ceil_div(length, build.mul(block[0], columns.each)))
    teams: Expr = points
    if sweep.column_sums or any(resident.outlives_rows for resident in sweep.residents):
        busy = build.ceil_div(BUSY_BLOCKS * threads, build.mul(block[0], pieces))
        default = 2 if launcher.options.tiny_tiles else _ROWS_A_TEAM
        rows = node.group.region.scope.witness.choose("rows.per_team", default, (8, 4, 48))
        teams = build.minimum(build.ceil_div(points, rows), busy)

    body = (*sweep.clear_sums(), *sweep.loads(outliving=True), *over_rows, *sweep.publish_sums())
    body = sweep.over_pieces(body)
    design = Design("reduction", body, block, threads, tuple(team.shared), min_blocks=1)
    wanted = [build.ceil_div(teams, block[1]), *([pieces] if columns.is_split else [])]
    grid = launcher.grid(host, site, design, wanted, few=bool(sweep.totals))
    host.body += [Assign(sweep.teams, build.mul(grid[0], block[1])), Assign(sweep.pieces, pieces)]
    host.body += (Allocate(array) for partials in sweep.partials for array in partials.arrays)
    launch = sweep.totals.launch_on(grid, launcher, host, node, design)
    return (*launch, *(stmt for partials in sweep.partials for stmt in partials.fold(launcher, node)))


class Sweep:
    def __init__(self, node: Parallel, mapping: Rows, columns: Columns, site: Site) -> None:
        band, names = node.band, site.names
        self._columns, self._site = columns, site
        self.point, self.teams, self.pieces = (names.variable(name) for name in ("point", "teams", "pieces"))
        self._piece, self._column = names.variable("piece"), names.variable("column")
        self.length = site.value(columns.high.sub(columns.low).add_constant_val(1))
        self.totals = Totals.of(band, site)
        self._loops = [inner for inner in nodes(mapping.team) if isinstance(inner, Parallel)]

        #: For each loop with column sums: those, and the array where each team leaves its own.
        self.column_sums: list[tuple[Totals, Partials]] = []
        deferring = self.totals.site
        for loop in self._loops:
            if sums := [each for each in band.column_sums if each.statement in loop.group.domains]:
                group = band.group.only({each.statement for each in sums})
                cells = group.axes([loop.band.axes[0].coordinate], "column")
                totals = Totals(group, sums, (), site)
                deferring = deferring.deferring(totals.site.deferred)
                self.column_sums.append((totals, Partials(totals, cells, self.teams, site)))
        self.in_row = deferring.within(mapping.axes)

        self._row_totals = {
            loop: Totals.of(loop.band, self.in_row.knowing(loop.group.occurs)) for loop in self._loops
        }
        #: For the loops of a split row that have totals: the array where each piece leaves its own.
        self._row_parts = {
            loop: Partials(totals.over(band.group, site), mapping.axes, self.pieces, site)
            for loop, totals in self._row_totals.items()
            if columns.is_split and totals
        }
        self.partials = [*(partials for _, partials in self.column_sums), *self._row_parts.values()]
        self._passes = [self._pass(loop) for loop in self._loops]
        serial = (inner for inner in nodes(mapping.team) if isinstance(inner, Serial))
        others = [stmt for inner in serial for stmt in self.in_row.run(inner.group.domains)]
        others += (stmt for totals in self._row_totals.values() for stmt in totals.commit())
        row = {axis.variable for axis in mapping.axes}
        self.residents = list(self._chosen(residents(self._passes, self._column, row, tuple(others))))
        held: list[Var | Load] = [
            *(r.element for r in self.residents),
            *(each for t, _ in self.column_sums for each in t.accumulators),
        ]
        self._registers = [
            {each: names.variable(walk.storage(each).name, each.type) for each in held}
            for _ in range(columns.each)
        ]

    def _chosen(self, candidates: Iterable[Resident]) -> Iterator[Resident]:
        """Those that a warp loads from whole sectors, as far as there are registers."""
        sums = (each for totals, _ in self.column_sums for each in totals.accumulators)
        room = _REGISTER_BYTES // self._columns.each - sum(max(each.type.size, 4) for each in sums)
        contiguous = (each for each in candidates if is_contiguous(each.element, self._column))
        return fitting(contiguous, room, lambda resident: max(resident.element.type.size, 4))

    def _pass(self, loop: Parallel) -> Pass:
        (axis,) = loop.band.axes
        totals = self._row_totals[loop]
        body = substituted(
            totals.site.within([axis]).run(loop.band.point.domains), {axis.variable: self._column}
        )
        occurring = self.in_row.knowing(loop.group.occurs, symbol(axis.name).ge_set(self._columns.low))
        applies = build.all_of([self.in_row.condition(loop.group.occurs), occurring.condition(axis.span)])
        return Pass(body, build.substitute(applies, {axis.variable: self._column}))

    def _for_each_column(self, applies: Expr, body: Body, held: Iterable[Var | Load]) -> Iterator[Stmt]:
        """Unrolls code in which `held` variables and elements mean the column's own registers."""
        # A warp's columns are neighbours, so all of a lane's addresses are constant offsets from its first.
        in_warp = build.apply(Op.AND, LANE, WARP_SIZE - 1)
        warp = build.add(
            build.sub(LANE, in_warp), build.mul(self._piece, LANES) if self._columns.is_split else 0
        )
        first = build.add(self._site.value(self._columns.low), build.mul(warp, self._columns.each), in_warp)
        held = list(held)
        for at, registers in enumerate(self._registers):
            own = walk.replace_expressions(body, {each: registers[each] for each in held})
            yield from substituted(only_if(applies, own), {self._column: build.add(first, at * WARP_SIZE)})

    def over_pieces(self, body: Body) -> Body:
        if not self._columns.is_split:
            return body
        return (
            For(
                self._piece, Geometry("block", 1), self.pieces, Geometry("blocks", 1), body, keep_rolled=True
            ),
        )

    def _move(self, resident: Resident, applies: Expr, is_load: bool) -> Iterator[Stmt]:
        element, stand_in = resident.element, Var("register#l", resident.element.type)
        move = Assign(stand_in, element) if is_load else Assign(element, stand_in)
        for registers, stmt in zip(
            self._registers, self._for_each_column(build.TRUE, (If(applies, (move,)),), ()), strict=True
        ):
            yield from walk.replace_expressions((stmt,), {stand_in: registers[element]})

    def loads(self, outliving: bool) -> Iterator[Stmt]:
        for resident in (each for each in self.residents if each.outlives_rows is outliving):
            # A register that is always assigned does not stay live from one row to the next.
            yield from (
                Assign(each[resident.element], build.const(0, resident.element.type))
                for each in self._registers
            )
            if resident.is_loaded != build.FALSE:
                yield from self._move(resident, resident.is_loaded, is_load=True)

    def stores(self) -> Iterator[Stmt]:
        for resident in (each for each in self.residents if each.is_stored != build.FALSE):
            yield from self._move(resident, resident.is_stored, is_load=False)

    def share(self, team: Team, loop: Parallel, site: Site) -> Body:
        number = self._loops.index(loop)
        totals, work = self._row_totals[loop], self._passes[number]
        # What is the same for all columns is read once.
        uniform = {
            element: site.names.variable(element.array.name, element.type)
            for element in elements.touched(work.body)
            if self._column not in walk.variables(*element.indices)
            and element.array not in walk.written_by(work.body)
            and elements.is_steady(work.body, element)
            and elements.always_touches(work.body, element)
        }
        held = [r.element for r in self.residents if number in r.passes]
        sums = (each for totals, _ in self.column_sums for each in totals.accumulators)
        unrolled = self._for_each_column(
            work.applies, walk.replace_expressions(work.body, uniform), [*held, *sums]
        )
        code = (*(Assign(variable, element) for element, variable in uniform.items()), *unrolled)
        occurs = build.all_of([team.has_point, site.condition(loop.group.occurs)])
        if loop in self._row_parts:
            published = self._row_parts[loop].publish(self._piece, self.point)
            return (*totals.start(), *only_if(occurs, code), *team.finish(totals, published))
        if team.has_point != build.TRUE:
            committed = only_if(occurs, totals.commit())
            return (*totals.start(), *only_if(occurs, code), *team.finish(totals, committed))
        return only_if(occurs, (*totals.start(), *code, *team.finish(totals, totals.commit())))

    def clear_sums(self) -> Iterator[Stmt]:
        for totals, _ in self.column_sums:
            yield from self._for_each_column(build.TRUE, totals.start(), totals.accumulators)

    def publish_sums(self) -> Iterator[Stmt]:
        for totals, partials in self.column_sums:
            cell = build.sub(self._column, partials.starts[0])
            applies = build.all_of([build.apply(Op.GE, cell, 0), build.apply(Op.LT, cell, partials.cells)])
            yield from self._for_each_column(
                applies, partials.publish(TEAM_IN_GRID, cell), totals.accumulators
            )
