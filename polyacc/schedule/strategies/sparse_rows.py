"""Recognises rows whose lengths are in the data, such as those of a CSR matrix, and that only feed totals."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from polyacc.ir import Body, Expr, For, If, Load, Var, build, walk
from polyacc.ir.evaluate import can_evaluate
from polyacc.model.accesses import Mode, Reference
from polyacc.model.statements import Statement
from polyacc.normalize.counters import ONE
from polyacc.normalize.exits import free_exits
from polyacc.normalize.liveness import live_before
from polyacc.normalize.privatize import local_arrays
from polyacc.normalize.slices import leading_to, outside_inputs
from polyacc.schedule.bands import Band
from polyacc.schedule.strides import byte_step
from polyacc.schedule.tree import SparseRow


def find_sparse_rows(band: Band) -> tuple[SparseRow, ...]:
    """All of a point's loops, or none. A second axis gives the threads neighbours in memory anyway."""
    ragged = [statement for statement in band.group.statements if walk.has_loop(statement.body)]
    if not ragged or len(band.axes) > 1 or any(band.point.free_loops.values()):
        return ()
    rows = tuple(filter(None, (_sparse_row(band, statement) for statement in ragged)))
    witness = band.group.region.scope.witness
    return rows if len(rows) == len(ragged) and witness.choose("rows.sparse", 1, (0,)) else ()


def _sparse_row(band: Band, statement: Statement) -> SparseRow | None:
    match statement.body:
        case (For() as loop,) | (If(_, (For() as loop,), ()),) if loop.step == ONE:
            entries = next(_entries(statement, loop), None)
        case _:
            return None
    own = [each for each in band.group.references if each.statement is statement]
    totals = tuple(each for each in own if each.mode is not Mode.READ and each not in band.deferred)
    if entries is None or free_exits(loop.body) or local_arrays(loop.body):
        return None
    if not all(_is_total(each, loop) for each in totals) or (setup := _setup(band, statement, own)) is None:
        return None
    return SparseRow(statement, loop, setup, totals, entries.array)


def _entries(statement: Statement, loop: For) -> Iterator[Load]:
    """The elements that lie side by side in neighbouring iterations."""

    def without_offsets(part: Expr) -> Expr:
        is_offset = isinstance(part, Load) and loop.counter not in walk.variables(part)
        return build.const(0, part.type) if is_offset else part

    for each in walk.expressions(loop.body):
        if isinstance(each, Load):
            moving = replace(each, indices=tuple(walk.rewrite(at, without_offsets) for at in each.indices))
            if byte_step(statement, moving, {loop.counter: 1}) == each.type.size:
                yield each


def _is_total(reference: Reference, loop: For) -> bool:
    if (update := reference.update) is None or update.flipped:
        return False
    indices = walk.operands(update.target)
    changing = walk.written_by(loop.body) | walk.counters([loop])
    return all(map(can_evaluate, indices)) and changing.isdisjoint(walk.variables(*indices))


def _setup(band: Band, statement: Statement, own: list[Reference]) -> Body | None:
    """What the loop needs from the point's earlier statements, if every lane can work that out alone."""
    domains = band.group.domains
    earlier = [each for each in domains if each.number < statement.number]
    alike = [
        each
        for each in earlier
        if each.counters == statement.counters
        and domains[each].reset_tuple_id().is_equal(domains[statement].reset_tuple_id())
    ]
    read = {each.storage for each in own if each.mode is Mode.READ}
    scalars = {item for item in read if isinstance(item, Var)}
    before = tuple(stmt for each in alike for stmt in each.body)
    setup = leading_to(before, lambda stmt: not scalars.isdisjoint(walk.targets(stmt)))
    defined = scalars - live_before(setup, frozenset(scalars), {})
    needed = outside_inputs(setup) | (read - defined)
    others = walk.written_by(stmt for each in earlier if each not in alike for stmt in each.body)
    if walk.has_loop(setup) or not others.isdisjoint(read | walk.read_by(setup)):
        return None
    return setup if needed.isdisjoint(walk.written_by(before)) else None
