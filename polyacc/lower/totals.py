"""Deferred updates: each thread accumulates its own part, and the parts are combined in a fixed order."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import islpy as isl

from polyacc.ir import (
    Allocate,
    Array,
    Assign,
    Barrier,
    Body,
    Expr,
    For,
    If,
    Load,
    Op,
    Shuffle,
    Stmt,
    Type,
    Update,
    Var,
    build,
)
from polyacc.ir.program import WARP_SIZE
from polyacc.lower.bins import with_bins
from polyacc.lower.launch import (
    BLOCK_IN_GRID,
    ONE,
    THREAD_IN_BLOCK,
    THREADS_IN_BLOCK,
    Design,
    HostCode,
    Launcher,
)
from polyacc.lower.loops import is_zero, only_if
from polyacc.lower.site import Site
from polyacc.model.accesses import Reference
from polyacc.model.statements import Statement
from polyacc.normalize.updates import has_changed, identity, unless_nan
from polyacc.schedule.bands import Band
from polyacc.schedule.group import Axis, Group
from polyacc.schedule.tree import Parallel

WHOLE_WARP = build.const(-1, Type.U32)


def _without_nan(value: Expr, subject: Expr, update: Update) -> Expr:
    """`min(x, s)` forgets all that came before a NaN, so it is associative only while there is none."""
    return unless_nan(value, subject, update.position) if update.flipped else value


@dataclass(frozen=True)
class _Total:
    reference: Reference
    update: Update
    accumulator: Var

    def absorb(self, value: Expr) -> Stmt:
        return Update(self.accumulator, self.update.op, value)


class Totals:
    def __init__(
        self, group: Group, totals: Sequence[Reference], atomics: Sequence[Reference], site: Site
    ) -> None:
        self._group = group
        self._outside = site
        self._totals = [
            _Total(each, each.update, site.names.variable(each.storage.name, each.update.value.type))
            for each in totals
            if each.update is not None
        ]
        deferred: dict[int, Stmt] = {}
        accumulators = {total.reference: total.accumulator for total in self._totals}
        for reference in (*totals, *atomics):
            for update in (access.update for access in reference.accesses if access.update):
                checked = replace(update, value=_without_nan(update.value, update.value, update))
                own = accumulators.get(reference)
                deferred[id(update)] = replace(checked, target=own) if own else replace(checked, atomic=True)
        #: Where the band's points are run.
        self.site = site.deferring(deferred)

    @staticmethod
    def of(band: Band, site: Site) -> Totals:
        return Totals(band.group, band.totals, band.atomics, site)

    def over(self, group: Group, site: Site) -> Totals:
        """The same accumulators, to be committed from further up the tree."""
        moved = copy.copy(self)
        moved._group, moved._outside = group, site
        return moved

    @property
    def accumulators(self) -> list[Var]:
        return [total.accumulator for total in self._totals]

    def absorb(self, values: Iterable[Expr]) -> Body:
        """Takes one value for each accumulator."""
        return tuple(total.absorb(value) for total, value in zip(self._totals, values, strict=True))

    def __bool__(self) -> bool:
        return bool(self._totals)

    def start(self) -> Body:
        return tuple(Assign(t.accumulator, identity(t.update.op, t.accumulator.type)) for t in self._totals)

    def shuffles(self, mask: Expr, shares_totals: Callable[[int], Expr]) -> Iterator[Stmt]:
        """Combines within a warp. `shares_totals` tells whether lanes so far apart work on the same ones."""
        for distance in (1 << bit for bit in range(WARP_SIZE.bit_length() - 1)):
            step: list[Stmt] = []
            for total in self._totals:
                other = self._outside.names.variable("other", total.accumulator.type)
                step += [Shuffle(other, total.accumulator, build.const(distance), mask), total.absorb(other)]
            yield from only_if(shares_totals(distance), tuple(step))

    def combine(
        self, lane: Expr, lanes: Expr, mask: Expr, block_threads: int
    ) -> tuple[Body, tuple[Array, ...]]:
        """Leaves the results in lane 0, and returns the shared memory that it needs.

        `lanes` is a power of two. More lanes than a warp has are the whole block.
        """
        names = self._outside.names
        body = list(self.shuffles(mask, lambda distance: build.apply(Op.GT, lanes, distance)))
        warps = block_threads // WARP_SIZE
        slots = {
            t: build.dense_array(names.fresh("warps"), t.accumulator.type, [warps]) for t in self._totals
        }
        own_warp, warp = build.apply(Op.TRUNC_DIV, lane, WARP_SIZE), names.variable("warp")
        publish = tuple(Assign(Load(array, (own_warp,)), total.accumulator) for total, array in slots.items())
        gather = tuple(total.absorb(Load(array, (warp,))) for total, array in slots.items())
        across_warps = (
            If(is_zero(build.apply(Op.AND, lane, WARP_SIZE - 1)), publish),
            Barrier(),
            If(
                is_zero(lane),
                (For(warp, ONE, build.apply(Op.TRUNC_DIV, lanes, WARP_SIZE), ONE, gather, keep_rolled=True),),
            ),
        )
        if self:
            body += only_if(build.apply(Op.GT, lanes, WARP_SIZE), across_warps)
        return tuple(body), tuple(slots.values())

    def commit(self, at: Sequence[Axis] = ()) -> Body:
        parts = (self._outside.run({s: first}, {s: (update,)}) for s, first, update in self.commits(at))
        return tuple(stmt for part in parts for stmt in part)

    def commits(self, at: Sequence[Axis] = ()) -> Iterator[tuple[Statement, isl.Set, Stmt]]:
        """Each result is applied to its element as one instance of its statement would find that."""
        for total in self._totals:
            statement, update = total.reference.statement, total.update
            instances = self._group.only({statement}).domains_at(at)[statement]
            first = instances.intersect(total.reference.relation.domain()).lexmin()
            value = _without_nan(total.accumulator, update.target, update)
            commit: Stmt = replace(update, value=value)
            if not update.flipped and not all(access.certain for access in total.reference.accesses):
                # Where the data allowed no update, the element may never have been given a value.
                commit = If(has_changed(total.accumulator, update.op), (commit,), position=update.position)
            yield statement, first, commit

    def launch(
        self, launcher: Launcher, host: HostCode, node: Parallel, design: Design, wanted: Sequence[Expr]
    ) -> Body:
        """Launches a kernel whose loops wrap around its grid, and then finishes its totals."""
        binned = with_bins(node.band, design, self._outside, launcher.options)
        design, most = (binned.design, binned.most_blocks) if binned else (design, None)
        grid = launcher.grid(host, self._outside, design, wanted, few=bool(self or binned), most=most)
        return self.launch_on(grid, launcher, host, node, design)

    def launch_on(
        self, grid: tuple[Expr, ...], launcher: Launcher, host: HostCode, node: Parallel, design: Design
    ) -> Body:
        site = self._outside
        if not self:
            return (*host.body, *launcher.launch(site, node, design, grid))
        blocks = host.let("blocks", build.mul(*grid))
        parts = {
            t: build.dense_array(site.names.fresh("parts"), t.accumulator.type, [blocks])
            for t in self._totals
        }
        threads = build.const(design.threads)

        def over_block(before: Body, in_first_thread: Body) -> Design:
            combined, shared = self.combine(THREAD_IN_BLOCK, THREADS_IN_BLOCK, WHOLE_WARP, design.threads)
            body = (*self.start(), *before, *combined, If(is_zero(THREAD_IN_BLOCK), in_first_thread))
            return Design("reduction", body, (threads, ONE, ONE), design.threads, shared)

        part = site.names.variable("part")
        publish = tuple(
            Assign(Load(array, (BLOCK_IN_GRID,)), total.accumulator) for total, array in parts.items()
        )
        gather = tuple(total.absorb(Load(array, (part,))) for total, array in parts.items())
        if launcher.options.target == "cpu":
            first = launcher.launch(
                site, node, Design("reduction", (*self.start(), *design.body, *publish)), grid
            )
            finish = (*self.start(), For(part, build.const(0), blocks, ONE, gather), *self.commit())
        else:
            main = over_block(design.body, publish)
            strategy = main.strategy if design.strategy == "map" else design.strategy
            main = replace(design, strategy=strategy, body=main.body, shared=design.shared + main.shared)
            first = launcher.launch(site, node, main, grid)
            last = over_block((For(part, THREAD_IN_BLOCK, blocks, threads, gather),), self.commit())
            finish = launcher.launch(site, node, replace(last, strategy="combine"))
        return (*host.body, *map(Allocate, parts.values()), *first, *finish)
