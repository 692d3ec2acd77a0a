"""Moves a tile's footprints between global and shared memory, along each array's contiguous axis."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import islpy as isl

from polyacc.devices import device_of
from polyacc.ir import (
    INDEX,
    Assign,
    AwaitCopies,
    Barrier,
    Body,
    CommitCopies,
    Const,
    CopyAsync,
    Expr,
    For,
    Geometry,
    Load,
    Op,
    Select,
    Stmt,
    Type,
    Var,
    build,
)
from polyacc.lower.buffers import Buffer
from polyacc.lower.footprints import Box
from polyacc.lower.launch import unfold
from polyacc.lower.loops import only_if, substituted
from polyacc.lower.offsets import localised
from polyacc.lower.site import Site
from polyacc.model.context import CONTEXT, renew_budget, tuple_of
from polyacc.model.statements import Statement
from polyacc.options import Options
from polyacc.schedule.group import Axis

#: Blocks that stage tiles have one dimension.
THREAD = Geometry("thread", 0)
_ASYNCHRONOUS_SIZES = (4, 8, 16)
#: The most loops in one copy.
_MOST_PIECES = 6
_FIRST = build.const(0)

_Move = Callable[[Sequence[Expr]], Stmt]


@dataclass(frozen=True)
class Stage:
    """One tile's buffers. The caller puts barriers between loading, the tile's own code and storing."""

    buffers: Sequence[Buffer]
    outside: Site
    threads: int
    options: Options
    #: Which copy of each buffer is meant.
    copy: Expr = _FIRST

    @property
    def site(self) -> Site:
        """Where the tile's code is generated, so that it uses the buffers."""
        staged: dict[Statement, dict[Load, Expr]] = defaultdict(dict)
        for buffer in self.buffers:
            footprint, corner = buffer.footprint, self._corner(buffer)
            for use in (*footprint.inside, *footprint.straddling):
                element = [self.outside.symbols.value(part) for part in use.element]
                slot: Expr = replace(buffer.slot(self.copy, element, corner), position=use.place.position)
                if use in footprint.straddling:
                    limits = zip(map(build.sub, element, corner), footprint.box.shape, strict=True)
                    slot = Select(
                        build.all_of(build.between(at, 0, n - 1) for at, n in limits), slot, use.place
                    )
                staged[use.statement][use.place] = slot
        return replace(self.outside, staged=staged)

    def localised(self, body: Body, values: Mapping[Var, Expr], offsets: Sequence[Expr]) -> tuple[Body, Body]:
        return localised(body, values, offsets, [buffer.array for buffer in self.buffers], self.outside)

    def load(self) -> Body:
        loads = (self._fetch(buffer, buffer.footprint.needed, 0) for buffer in self.buffers)
        return *(stmt for body in loads for stmt in body), *self._arrival()

    def store(self) -> Body:
        def store(buffer: Buffer) -> Body:
            return self._copy(
                buffer,
                buffer.footprint.stored,
                0,
                lambda at: Assign(buffer.in_place(at), self._slot(buffer, at)),
            )

        return tuple(stmt for buffer in self.buffers for stmt in store(buffer))

    def pipelined(self, axis: Axis, size: int, work: Body, busy: int, around: Site) -> For:
        """A loop over tiles of `size`. While `busy` threads work on one, the rest load the next.

        `copy` must be a variable. What the next tile needs from this one goes from buffer to buffer.
        """
        assert isinstance(self.copy, Var)
        corner = axis.variable
        before = {corner: build.sub(corner, size), self.copy: build.sub(1, self.copy)}
        sources = {b.footprint.inside[0].place.array: b for b in self.buffers if b.footprint.written}
        fetch: Body = ()
        hand_over: Body = ()
        for buffer in self.buffers:
            needed = buffer.footprint.needed
            if source := sources.get(buffer.footprint.inside[0].place.array):
                fresh = _moved(source.footprint.stored, axis.name, size)
                hand_over += self._hand_over(source, before, buffer, needed.intersect(fresh))
                needed = needed.subtract(fresh)
            fetch += self._fetch(buffer, needed, busy % self.threads)
        start, stop = around.start(axis), around.stop(axis)
        has_next, has_previous = build.apply(Op.LT, corner, stop), build.apply(Op.GT, corner, start)
        number = build.apply(Op.TRUNC_DIV, build.sub(corner, start), size)
        body = (
            Assign(self.copy, build.apply(Op.AND, number, 1)),
            *only_if(has_next, fetch),
            *only_if(has_previous, substituted((*work, *self.store()), before)),
            *only_if(has_next, hand_over),
            *self._arrival(),
            Barrier(),
        )
        return For(corner, start, build.add(stop, size), build.const(size), body, keep_rolled=True)

    def _corner(self, buffer: Buffer) -> list[Expr]:
        return [self.outside.symbols.value(low) for low in buffer.footprint.box.corner]

    def _slot(self, buffer: Buffer, element: Sequence[Expr]) -> Load:
        return buffer.slot(self.copy, element, self._corner(buffer))

    def _is_asynchronous(self, buffer: Buffer) -> bool:
        can_copy = device_of(self.options.arch).copies_asynchronously
        return can_copy and buffer.array.type.size in _ASYNCHRONOUS_SIZES

    def _arrival(self) -> Body:
        return (CommitCopies(), AwaitCopies(0)) if any(map(self._is_asynchronous, self.buffers)) else ()

    def _fetch(self, buffer: Buffer, wanted: isl.Set, first_thread: int) -> Body:
        def move(element: Sequence[Expr]) -> Stmt:
            slot, source = self._slot(buffer, element), buffer.in_place(element)
            return (
                CopyAsync(slot, source, 1, build.TRUE)
                if self._is_asynchronous(buffer)
                else Assign(slot, source)
            )

        return self._copy(buffer, wanted, first_thread, move)

    def _hand_over(self, source: Buffer, before: dict[Var, Expr], target: Buffer, wanted: isl.Set) -> Body:
        def move(element: Sequence[Expr]) -> Stmt:
            return Assign(self._slot(target, element), build.substitute(self._slot(source, element), before))

        return self._copy(target, wanted, 0, move)

    def _copy(self, buffer: Buffer, wanted: isl.Set, first_thread: int, move: _Move) -> Body:
        """A halo is far smaller than the box around it, so each of its pieces gets a loop."""
        renew_budget()
        whole = buffer.footprint.box
        wanted = wanted.intersect(whole.elements).intersect_params(self.outside.context).coalesce()
        if wanted.is_empty():
            return ()
        plans = [[(wanted, whole)]]
        if wanted.n_basic_set() <= _MOST_PIECES:
            pieces = [piece.to_set() for piece in wanted.make_disjoint().get_basic_sets()]
            plans += [[(each, Box.around(each) or whole) for each in parts] for parts in ([wanted], pieces)]
        movers = self.threads - first_thread
        best = min(plans, key=lambda plan: sum(box.volume + movers for _, box in plan))
        loops = tuple(
            stmt
            for part, box in best
            for stmt in self._scan(part, box, buffer.layout.order, first_thread, move)
        )
        return only_if(build.apply(Op.GE, THREAD, first_thread) if first_thread else build.TRUE, loops)

    def _scan(self, wanted: isl.Set, box: Box, order: Sequence[int], first_thread: int, move: _Move) -> Body:
        """The threads go through a box in the order of global memory, and move the wanted elements."""
        site = self.outside
        names, element = zip(*(site.symbols.fresh("element") for _ in box.shape), strict=True)
        is_wanted = site.knowing(box.elements.bind(tuple_of("M", names))).condition(
            wanted.bind(tuple_of("M", names))
        )
        # Division by a constant is far cheaper in 32 bits.
        number = site.names.variable("slot")
        offsets = [site.names.variable("offset", Type.U32) for _ in box.shape]
        extents = [Const(box.shape[at], Type.U32) for at in order]
        zeros = [Const(0, Type.U32)] * len(order)
        wide = [build.cast(each, INDEX) for each in offsets]
        values = dict(zip(element, map(build.add, map(site.symbols.value, box.corner), wide), strict=True))
        once, moves = self.localised(only_if(is_wanted, (move(element),)), values, wide)
        body = (
            *unfold(build.cast(number, Type.U32), [offsets[at] for at in order], zeros, extents),
            *itertools.starmap(Assign, values.items()),
            *moves,
        )
        first, step = build.sub(THREAD, first_thread), build.const(self.threads - first_thread)
        return *once, For(number, first, build.const(box.volume), step, body, keep_rolled=True)


def _moved(elements: isl.Set, name: str, by: int) -> isl.Set:
    """The set as it was when the parameter was less by so much."""
    parameter = tuple_of("", [name])
    earlier = isl.MultiAff(f"{{ [at] -> [at - {by}] }}", CONTEXT)
    return (
        elements.unbind_params_insert_domain(parameter)
        .preimage_domain_multi_aff(earlier)
        .bind_domain(parameter)
    )
