"""Each block updates bins of its own, and the host combines them in the order of the blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from polyacc.ir import (
    Allocate,
    Array,
    Assign,
    Body,
    Expr,
    For,
    Geometry,
    Load,
    Stmt,
    Update,
    Var,
    build,
    walk,
)
from polyacc.lower.launch import ONE, HostCode
from polyacc.lower.site import Site
from polyacc.model.accesses import Reference
from polyacc.normalize.updates import identity
from polyacc.schedule.bands import Band
from polyacc.schedule.cpu.bins import binned, subscript_limits
from polyacc.schedule.group import Group

#: Blocks' bins lie this far apart, so that no two threads write to one cache line.
_GAP_BYTES = 128
_ZERO: Expr = build.const(0)
BLOCK = Geometry("block", 0)


@dataclass(frozen=True)
class _Copy:
    update: Update
    target: Load
    #: The box of the target's elements that has bins.
    starts: tuple[Expr, ...]
    extents: tuple[Var, ...]
    #: Has a row for each block.
    array: Array

    @property
    def count(self) -> Expr:
        return build.mul(*self.extents)

    def bin(self, block: Expr, indices: Sequence[Expr]) -> Load:
        offset: Expr = _ZERO
        for index, start, extent in zip(indices, self.starts, self.extents, strict=True):
            offset = build.add(build.mul(offset, extent), build.sub(index, start))
        return Load(self.array, (block, offset))


class PrivateBins:
    def __init__(self, band: Band, site: Site, host: HostCode) -> None:
        self._site = site
        self._blocks = site.names.variable("blocks")
        self._copies = [self._copy(band.group, each, host) for each in binned(band)]
        #: What stands for each update, by the identity of its node.
        self.updates: dict[int, Stmt] = {
            id(access.update): replace(access.update, target=copy.bin(BLOCK, copy.target.indices))
            for each, copy in zip(binned(band), self._copies, strict=True)
            for access in each.accesses
            if access.update
        }

    def _copy(self, group: Group, reference: Reference, host: HostCode) -> _Copy:
        update, site = reference.update, self._site
        target = walk.rewrite(reference.accesses[0].place, site.homes.place)
        assert update is not None and isinstance(target, Load)
        starts, extents = [], []
        for index, whole in zip(target.indices, target.array.shape, strict=True):
            limits = subscript_limits(group, reference, index)
            start, stop = _ZERO, whole
            if limits:
                start = host.let("low", build.maximum(site.value(limits[0]), 0))
                stop = build.minimum(build.add(site.value(limits[1]), 1), whole)
            starts.append(start)
            extents.append(host.let("bins", build.maximum(build.sub(stop, start), 0)))
        type = update.value.type
        row = host.let("row", build.add(build.mul(*extents), _GAP_BYTES // type.size))
        array = build.dense_array(site.names.fresh("bins"), type, [self._blocks, row])
        return _Copy(update, target, tuple(starts), tuple(extents), array)

    @property
    def count(self) -> Expr:
        """Of one block."""
        return build.add(*(copy.count for copy in self._copies))

    def allocate(self, blocks: Expr) -> Body:
        return (Assign(self._blocks, blocks), *(Allocate(copy.array) for copy in self._copies))

    def clear(self) -> Body:
        at = self._site.names.variable("bin")
        return tuple(
            For(
                at,
                _ZERO,
                copy.count,
                ONE,
                (Assign(Load(copy.array, (BLOCK, at)), identity(copy.update.op, copy.array.type)),),
            )
            for copy in self._copies
        )

    def combine(self) -> Body:
        """Into the first block's bins, and those into the array."""
        names = self._site.names
        body: list[Stmt] = []
        for copy in self._copies:
            block, at = names.variable("block"), names.variable("bin")
            gather = Update(Load(copy.array, (_ZERO, at)), copy.update.op, Load(copy.array, (block, at)))
            each_bin = For(at, _ZERO, copy.count, ONE, (gather,), independent=True)
            indices = tuple(names.variable("at") for _ in copy.extents)
            commit: Stmt = replace(
                copy.update, target=replace(copy.target, indices=indices), value=copy.bin(_ZERO, indices)
            )
            for index, start, extent in reversed(list(zip(indices, copy.starts, copy.extents, strict=True))):
                commit = For(index, start, build.add(start, extent), ONE, (commit,))
            body += [For(block, ONE, self._blocks, ONE, (each_bin,)), commit]
        return tuple(body)
