"""Atomic updates of small arrays go to a block's own copies in shared memory, which it adds up at its end."""

from __future__ import annotations

from dataclasses import dataclass, replace

from polyacc.ir import (
    INDEX,
    Array,
    Assign,
    Barrier,
    Body,
    Const,
    Expr,
    For,
    If,
    Load,
    Op,
    Stmt,
    Type,
    Update,
    Var,
    build,
    source_name,
    walk,
)
from polyacc.ir.layout import shared_layout
from polyacc.ir.program import MAX_STATIC_SHARED_BYTES
from polyacc.lower.launch import THREAD_IN_BLOCK, THREADS_IN_BLOCK, Design, unfold
from polyacc.lower.site import Site
from polyacc.model.context import symbol
from polyacc.model.ranges import static_extremes
from polyacc.model.statements import Statement
from polyacc.normalize.updates import has_changed, identity
from polyacc.options import Options
from polyacc.schedule.bands import Band

#: The sizes of a block's copy of an array, in bytes. Few of them, so that few calls need code of their own.
_CAPACITIES, _TINY_CAPACITIES = (4 * 1024, 16 * 1024, 32 * 1024), (256,)
#: Room for a team's scalars and the block's totals.
_RESERVED_BYTES = 8 * 1024
#: A block should make this many updates for each bin that it has to clear and to add up.
_UPDATES_A_BIN = 8
_UNKNOWN_TRIPS = 16


@dataclass(frozen=True)
class Binned:
    design: Design
    #: More blocks would spend their time on their bins.
    most_blocks: Expr


@dataclass(frozen=True)
class _Bins:
    #: Any one of the updates that they take.
    update: Update
    array: Array
    shared: Array

    def redirected(self, update: Update) -> Update:
        offset: Expr = build.const(0)
        for index, extent in zip(walk.operands(update.target), self.array.shape, strict=True):
            offset = build.add(build.mul(offset, extent), index)
        value = build.cast(update.value, self.shared.type)
        return replace(update, target=Load(self.shared, (offset,)), value=value)

    def clear(self, site: Site) -> Stmt:
        at = site.names.variable("bin")
        return self._each(at, (Assign(Load(self.shared, (at,)), identity(self.update.op, self.shared.type)),))

    def add_up(self, site: Site) -> Stmt:
        at, shape = site.names.variable("bin"), self.array.shape
        element, own = [site.names.variable("element") for _ in shape], Load(self.shared, (at,))
        locate = unfold(at, element[::-1], [build.const(0)] * len(shape), shape[::-1])
        value = build.cast(own, self.update.value.type)
        update = replace(self.update, target=Load(self.array, tuple(element)), value=value)
        return self._each(at, (If(has_changed(own, self.update.op), (*locate, update)),))

    def _each(self, at: Var, body: Body) -> Stmt:
        return For(
            at, THREAD_IN_BLOCK, build.mul(*self.array.shape), THREADS_IN_BLOCK, body, keep_rolled=True
        )


def with_bins(band: Band, design: Design, site: Site, options: Options) -> Binned | None:
    """For a kernel whose threads all reach its end together."""
    witness = band.group.region.scope.witness
    is_tiny = options.tiny_tiles
    if options.target == "cpu" or not band.atomics or not witness.choose("bins", 1, (0,)):
        return None
    updates: dict[Array, list[Update]] = {}
    for stmt in walk.statements(design.body):
        if isinstance(stmt, Update) and stmt.atomic and isinstance(stmt.target, Load):
            updates.setdefault(stmt.target.array, []).append(stmt)
    count = build.maximum(*dict.fromkeys(_instances(band, each.statement) for each in band.atomics))
    is_exact = not any(walk.has_loop(each.statement.body) for each in band.atomics)
    room = MAX_STATIC_SHARED_BYTES - _RESERVED_BYTES - shared_layout(design.shared).size
    chosen: dict[Array, _Bins] = {}
    for array, (first, *others) in updates.items():
        if {(each.op, each.value.type, each.flipped) for each in (first, *others)} != {
            (first.op, first.value.type, False)
        }:
            continue
        size, type, name = build.mul(*array.shape), first.value.type, source_name(array.name)
        if not witness.is_static(size) or type.bits > INDEX.bits:
            continue
        # Shared memory adds 32-bit integers natively, and wider ones only in a loop.
        if is_exact and _only_counts([first, *others]):
            most = Type.I32.max // (1 + len(others))
            type = (
                Type.I32 if witness.assume(build.apply(Op.LE, count, most), "32 bits hold a count") else type
            )
        are_busy = build.apply(Op.LE, build.mul(size, 1 if is_tiny else _UPDATES_A_BIN), count)
        if not witness.assume(are_busy, f"`{name}` has many updates for each element"):
            continue
        for capacity in (each for each in (_TINY_CAPACITIES if is_tiny else _CAPACITIES) if each <= room):
            fits = build.apply(Op.LE, size, capacity // type.size)
            if witness.assume(fits, f"`{name}` fits in {capacity} bytes of shared memory"):
                shared = build.dense_array(site.names.fresh(array.name), type, [capacity // type.size])
                chosen[array], room = _Bins(first, array, shared), room - capacity
                break
    if not chosen:
        return None
    bins = build.add(*(build.mul(*array.shape) for array in chosen))
    most_blocks = build.apply(Op.TRUNC_DIV, count, build.mul(bins, 1 if is_tiny else _UPDATES_A_BIN))
    return Binned(_using(chosen, design, site), build.maximum(most_blocks, 1))


def _using(chosen: dict[Array, _Bins], design: Design, site: Site) -> Design:
    def rule(stmt: Stmt) -> Body:
        if isinstance(stmt, Update) and stmt.atomic and isinstance(stmt.target, Load):
            return (bins.redirected(stmt) if (bins := chosen.get(stmt.target.array)) else stmt,)
        return (stmt,)

    body = (
        *(bins.clear(site) for bins in chosen.values()),
        Barrier(),
        *walk.rewrite_statements(design.body, rule),
        Barrier(),
        *(bins.add_up(site) for bins in chosen.values()),
    )
    shared = (*design.shared, *(bins.shared for bins in chosen.values()))
    return replace(design, body=body, shared=shared)


def _only_counts(updates: list[Update]) -> bool:
    return all(
        each.op is Op.ADD and each.value.type.size == INDEX.size and each.value == Const(1, each.value.type)
        for each in updates
    )


def _instances(band: Band, statement: Statement) -> Expr:
    """In one launch. It is a limit, unless the statement has loops of its own."""
    factors: list[Expr | int] = [_UNKNOWN_TRIPS if walk.has_loop(statement.body) else 1]
    for depth in band.group.free_loops[statement]:
        limits = static_extremes(statement.scope, symbol(band.group.symbols.name(statement.counters[depth])))
        factors.append(build.add(build.sub(limits[1], limits[0]), 1) if limits else Type.I32.max + 1)
    return build.mul(*factors)
