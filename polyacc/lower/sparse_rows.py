"""Rows whose lengths are in the data: a team of lanes for each, sized by the mean length.

every lane:  work out the row's bounds;  take every so many of its entries;  combine the totals
first lane:  the whole point, with the totals in the place of the loop
"""

from __future__ import annotations

from dataclasses import replace

from polyacc.ir import Assign, Body, Cast, Expr, For, If, Names, Op, Stmt, Subscript, Type, Var, build, walk
from polyacc.ir.evaluate import can_evaluate
from polyacc.lower.homes import LANE, LANES
from polyacc.lower.launch import Design, HostCode, Launcher
from polyacc.lower.loops import is_zero, only_if
from polyacc.lower.packs import slope
from polyacc.lower.rows import strided_loop, team_size
from polyacc.lower.site import Site
from polyacc.lower.teams import Team
from polyacc.lower.totals import Totals
from polyacc.normalize.counters import ONE
from polyacc.normalize.slices import fresh_copy
from polyacc.schedule.tree import Parallel, SparseRow, Threads

#: Of a row of the mean length. With more, the shuffles cost less for each, and fewer lanes are idle.
_ENTRIES_A_LANE = 2


def lower_sparse_rows(node: Parallel, mapping: Threads, site: Site, launcher: Launcher) -> Body:
    totals, point = Totals.of(node.band, site), node.band.point
    inside = totals.site.within(mapping.axes)
    team = Team(site.names.variable("mask", Type.U32), launcher.block_threads, strided_loop)
    work: list[Stmt] = []
    commits = {}
    for row in mapping.sparse_rows:
        statement = row.statement
        own = Totals(point.only({statement}), row.totals, (), inside)
        shared = _shared(row, own.site, [*totals.accumulators, *own.accumulators])
        work += (*own.start(), *inside.run({statement: point.domains[statement]}, {statement: shared}))
        work += team.finish(own, ())
        commits[statement] = tuple(commit for _, _, commit in own.commits())
    work += (team.wait, *only_if(is_zero(LANE), inside.run(point.domains, commits)))
    body = team.over_points(mapping.axes, site.names.variable("point"), site, tuple(work))
    host = HostCode(site.names)
    points = host.let("points", build.mul(*map(site.extent, mapping.axes)))
    entries = build.maximum(*dict.fromkeys(build.mul(*row.entries.shape) for row in mapping.sparse_rows))
    useful = build.apply(Op.TRUNC_DIV, entries, build.mul(points, _ENTRIES_A_LANE))
    block = team.block(host, team_size(host, useful, True, points, launcher))
    design = Design("reduction", body, block, launcher.block_threads, tuple(team.shared))
    return totals.launch(launcher, host, node, design, [build.ceil_div(points, block[1])])


def _shared(row: SparseRow, site: Site, accumulators: list[Var]) -> Body:
    """One lane's part of the loop."""

    def rule(stmt: Stmt) -> Body:
        if isinstance(stmt, For) and stmt.counter == row.loop.counter:
            return _strided(stmt, site.names)
        return (site.deferred.get(id(stmt), stmt),)

    code = walk.rewrite_statements((*row.setup, *row.statement.body), rule)
    return fresh_copy(code, site.names, {}, accumulators)


def _strided(loop: For, names: Names) -> Body:
    """A row that lies within its arrays, as any sound one does, needs no check for each entry."""
    start, stop = names.variable("start"), names.variable("stop")
    ends = ({loop.counter: start}, {loop.counter: build.sub(stop, 1)})
    changing = walk.written_by(loop.body) | walk.counters(loop.body)
    conditions: dict[Expr, None] = {}

    def at_both_ends(value: Expr, low: Expr | int, high: Expr | int) -> None:
        conditions.update({build.between(build.substitute(value, end), low, high): None for end in ends})

    def rule(expr: Expr) -> Expr:
        match expr:
            case Cast(Cast(loop.counter, narrow), Type.I64) if narrow.is_integer and narrow.bits < 64:
                at_both_ends(loop.counter, narrow.min, narrow.max)
                return loop.counter
            case Subscript(index, extent) if (
                all(map(can_evaluate, (index, extent)))
                and changing.isdisjoint(walk.variables(index, extent))
                and loop.counter not in walk.variables(extent)
                and slope(index, loop.counter) == ONE
            ):
                at_both_ends(index, 0, build.sub(extent, 1))
                return index
        return expr

    checked = replace(loop, start=build.add(start, LANE), stop=stop, step=LANES, keep_rolled=True)
    plain = replace(checked, body=walk.rewrite_expressions(loop.body, rule))
    either = If(build.all_of(conditions), (plain,), (checked,)) if conditions else checked
    return Assign(start, loop.start), Assign(stop, loop.stop), If(build.apply(Op.LT, start, stop), (either,))
