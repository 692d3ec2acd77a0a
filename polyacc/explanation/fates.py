"""What became of each loop and statement of a scheduled function."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from polyacc.explanation import causes
from polyacc.explanation.spelling import UserNames, excerpt
from polyacc.ir import (
    NOWHERE,
    Assign,
    Block,
    Body,
    Const,
    Exit,
    For,
    Load,
    Update,
    Var,
    While,
    source_name,
    walk,
)
from polyacc.model.dependences import Dependence, Kind
from polyacc.model.region import Region
from polyacc.model.scope import Scope
from polyacc.model.statements import Statement
from polyacc.normalize.counters import ONE
from polyacc.normalize.exits import free_exits
from polyacc.options import Options
from polyacc.report import LoopReport, StatementReport
from polyacc.schedule.outline import Outline, ScheduledRegion
from polyacc.schedule.tree import (
    Contraction,
    Node,
    Parallel,
    Pivots,
    Scan,
    Sequential,
    SparseRow,
    Wavefront,
    Waves,
    holders,
    path_to,
    sparse_rows,
)

Fate = LoopReport | StatementReport
#: For each statement, the nodes from the root of its tree down to it.
Paths = Mapping[Statement, Sequence[Node]]

_NOT_AFFINE = "its bounds are not affine in the sizes and the outer loops' variables, or exceed 2**40"


def serial_loop(loop: For | While, depth: int, names: UserNames, reason: str = "") -> LoopReport:
    variable = names.of(loop.counter.name) if isinstance(loop, For) else None
    return LoopReport(loop.position, variable, depth, "serial", reason, label=_label(loop, variable))


def _label(loop: For | While, variable: str | None) -> str:
    text = excerpt(loop.position)
    if re.match(r"while\b", text):
        return "while"
    if variable:
        return f"for {variable}"
    if header := re.match(r"for .+?(?= in )", text):
        return header[0]
    if not loop.position.length:
        return "loop"
    axis = source_name(loop.counter.name) if isinstance(loop, For) else ""
    return f"{axis if 'axis ' in axis else 'a loop'} of `{text}`"


@dataclass(frozen=True)
class Fates:
    outline: Outline
    names: UserNames
    options: Options

    def on_host(self, body: Body, depth: int = 0) -> Iterator[Fate]:
        for stmt in body:
            if isinstance(stmt, Block) and stmt.label in self.outline.regions:
                yield from self._in_region(self.outline.regions[stmt.label], depth)
                continue
            is_loop = isinstance(stmt, For | While) and stmt.position != NOWHERE  # not a search's strips
            if isinstance(stmt, Assign | Update):
                yield StatementReport(stmt.position, depth, 0)
            elif is_loop and isinstance(stmt, For | While):
                yield self._unscheduled_loop(stmt, depth, _NOT_AFFINE)
            for inner in walk.bodies(stmt):
                yield from self.on_host(inner, depth + is_loop)

    def _unscheduled_loop(self, loop: For | While, depth: int, otherwise: str) -> LoopReport:
        """A loop on the host or inside one statement. An earlier attempt may have modelled it."""
        report = serial_loop(loop, depth, self.names, _opacity(loop))
        if isinstance(loop, While) or report.reason:
            return report
        for region in self.outline.abandoned:
            if inside := [each for each in region.statements if loop.counter in each.counters]:
                modelled = inside[0].loops[inside[0].counters.index(loop.counter)]
                if carried := causes.carried(region, inside, modelled, self.names):
                    return self._blaming(report, modelled, carried[0])
                otherwise = "it carries no dependence, but no kernel of its own would pay"
        return replace(report, reason=otherwise)

    def _in_region(self, scheduled: ScheduledRegion, depth: int) -> Iterator[Fate]:
        statements = scheduled.region.statements
        paths = {statement: path_to(scheduled.tree, statement) for statement in statements}
        seen: set[Var] = set()
        shared = {row.statement: row for row in sparse_rows(scheduled.tree)}
        for statement in statements:
            for level, loop in enumerate(statement.loops):
                if loop.counter not in seen:
                    seen.add(loop.counter)
                    inside = {s: path for s, path in paths.items() if loop.counter in s.counters}
                    yield self._scheduled_loop(loop, level, depth + level, scheduled.region, inside)
            dims = sum(_spread(node, statement) for node in _parallel(paths[statement]))
            inner = depth + len(statement.loops)
            if row := shared.get(statement):
                yield self._sparse_row(row, inner)
                yield from self._in_statement(row.loop.body, None, inner + 1, dims + 1)
            else:
                yield from self._in_statement(statement.body, statement.scope, inner, dims)

    def _sparse_row(self, row: SparseRow, depth: int) -> LoopReport:
        reason = "its bounds come from the data, and a team of lanes shares it"
        fate = "parallel reduction" if row.totals else "parallel"
        return replace(serial_loop(row.loop, depth, self.names, reason), fate=fate)

    def _in_statement(self, body: Body, scope: Scope | None, depth: int, dims: int) -> Iterator[Fate]:
        """`scope` is None below the statement's outermost loops."""
        for stmt in body:
            if isinstance(stmt, Assign | Update):
                yield StatementReport(stmt.position, depth, dims)
            if isinstance(stmt, For | While):
                yield self._unscheduled_loop(stmt, depth, _why_whole(stmt, scope))
                yield from self._in_statement(stmt.body, None, depth + 1, dims)
            else:
                for inner in walk.bodies(stmt):
                    yield from self._in_statement(inner, scope, depth, dims)

    def _scheduled_loop(self, loop: For, level: int, depth: int, region: Region, paths: Paths) -> LoopReport:
        report = serial_loop(loop, depth, self.names)
        # A statement of a single iteration, such as one under `if i == 0`, says nothing about the loop.
        repeated = [s for s, path in paths.items() if level in path[0].group.free_loops[s]]
        if not repeated:
            return replace(report, reason="only one of its iterations does any work")
        # Nor does one that merely starts a scalar at a constant, which any schedule can spread.
        repeated = [s for s in repeated if not _only_starts_scalars(s)] or repeated
        serial = [s for s in repeated if not any(n.band.spreads(s, level) for n in _parallel(paths[s]))]
        carried = causes.carried(region, serial or repeated, loop, self.names)
        if blocked := self._blocked_loop(report, loop, region, {s: paths[s] for s in repeated}):
            return blocked
        if not serial:
            return self._spread_loop(report, loop, carried, paths)
        kernels = [node for statement in serial for node in _parallel(paths[statement])]
        if {node.mapping.core for node in kernels if isinstance(node.mapping, Contraction)} >= set(serial):
            return replace(report, fate="tiled reduction", reason="threads sum over it, a tile at a time")
        if len(serial) < len(repeated):
            report = replace(report, fate="partly parallel")
        in_kernel = all(_parallel(paths[statement]) for statement in serial)
        if not carried and not in_kernel:  # the cycle runs through statements that are spread
            carried = causes.carried(region, repeated, loop, self.names)
        if carried and in_kernel and causes.keeps_the_best(loop, carried[0]):
            return replace(
                report, reason="it keeps the best value so far, and other loops supply the threads"
            )
        if carried and (carried[0].kind is not Kind.REDUCTION or not in_kernel):
            return self._blaming(report, loop, carried[0])
        kind = f"is a reduction of {self._subjects(carried)}" if carried else "carries no dependence"
        excuse = "other loops supply the threads" if in_kernel else "has too little work for a kernel"
        return replace(report, reason=f"it {kind}, but {excuse}")

    def _blocked_loop(self, report: LoopReport, loop: For, region: Region, paths: Paths) -> LoopReport | None:
        """A loop that carries an elimination's dependences, in whichever role the source gave it."""
        blocked = [
            s for s, path in paths.items() if any(isinstance(n, Sequential) and n.block_steps for n in path)
        ]
        carried = causes.carried(region, blocked, loop, self.names) if blocked else []
        if not carried or carried[0].kind is Kind.REDUCTION:
            return None
        return replace(report, fate="blocked", conflict=causes.conflict(loop, carried[0], self.names))

    def _spread_loop(
        self, report: LoopReport, loop: For, carried: Sequence[Dependence], paths: Paths
    ) -> LoopReport:
        if verdict := self.outline.verdicts.get(loop.counter):
            return replace(report, fate=verdict.fate, reason=verdict.reason)
        for d in carried:
            if d.kind is not Kind.REDUCTION and (path := paths[d.ends[0]]) == paths[d.ends[1]]:
                if isinstance(path[-1], Parallel) and isinstance(path[-1].mapping, Scan):
                    return replace(report, fate="parallel scan", reason=f"of {self._subjects([d])}")
                fate = "wavefront" if any(map(_runs_in_steps, path)) else "skewed"
                fate = "split" if any(_splits(node, d.ends[0]) for node in path) else fate
                return replace(report, fate=fate, conflict=causes.conflict(loop, d, self.names))
        if reductions := [d for d in carried if d.kind is Kind.REDUCTION]:
            return replace(report, fate="parallel reduction", reason=f"into {self._subjects(reductions)}")
        return replace(report, fate="parallel")

    def _blaming(self, report: LoopReport, loop: For, dependence: Dependence) -> LoopReport:
        conflict = causes.conflict(loop, dependence, self.names)
        hint = causes.hint(loop, dependence, conflict, self.names, self.options)
        return replace(report, conflict=conflict, hint=hint)

    def _subjects(self, dependences: Sequence[Dependence]) -> str:
        return ", ".join(dict.fromkeys(causes.subject(d, self.names) for d in dependences))


def _splits(node: Node, statement: Statement) -> bool:
    is_pivoted = isinstance(node, Parallel) and isinstance(node.mapping, Pivots)
    return is_pivoted or len(holders(node, statement)) > 1


def _runs_in_steps(node: Node) -> bool:
    return isinstance(node, Sequential) or (
        isinstance(node, Parallel) and isinstance(node.mapping, Wavefront | Waves)
    )


def _spread(node: Parallel, statement: Statement) -> int:
    """One dimension of a wavefront is its order, though not for the sums that all points take at once."""
    if isinstance(node.mapping, Wavefront) and all(
        each.statement is not statement for each in node.mapping.sums
    ):
        return max(node.band.spread[statement] - 1, 0)
    return max(node.band.spread[statement] - isinstance(node.mapping, Waves), 0)


def _parallel(path: Sequence[Node]) -> list[Parallel]:
    return [node for node in path if isinstance(node, Parallel)]


def _only_starts_scalars(statement: Statement) -> bool:
    return all(
        isinstance(stmt, Assign) and isinstance(stmt.target, Var) and isinstance(stmt.value, Const)
        for stmt in statement.body
    )


def _opacity(loop: For | While) -> str:
    """What hides a loop's iterations from the model, if its own text shows that."""
    if isinstance(loop, While):
        return "the number of its iterations is not known when it starts"
    if labels := free_exits(loop.body):
        exits = (
            stmt for stmt in walk.statements(loop.body) if isinstance(stmt, Exit) and stmt.label in labels
        )
        line = next(exits).position.line
        return f"line {line} can leave it early" if line else "it can be left early"
    if loop.step != ONE:
        return "its step is not 1, and the call does not settle how many iterations it has"
    if any(isinstance(part, Load) for part in walk.subexpressions(loop.start, loop.stop)):
        return "its bounds are read from an array"
    return ""


def _why_whole(loop: For | While, scope: Scope | None) -> str:
    """Of a loop that the model left inside one statement."""
    if scope is None:
        return "it is analysed as one piece with the serial loop around it"
    if not all(map(scope.knows, walk.inputs(loop))):
        return "its bounds are computed from data"
    if isinstance(loop, For) and scope.inside(loop) is None:
        return _NOT_AFFINE
    return "it is analysed as one piece with its surroundings, which are too large or too irregular to divide"
