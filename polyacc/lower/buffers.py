"""Lays out the footprints of tiles in a block's shared memory."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import islpy as isl

from polyacc.ir import Array, Const, Expr, Load, Type, Var, build
from polyacc.ir.layout import PACK_BYTES
from polyacc.lower.footprints import Footprint, Use, footprints
from polyacc.lower.site import Site
from polyacc.model.context import PARAM
from polyacc.model.statements import Statement
from polyacc.schedule.group import Coordinate
from polyacc.schedule.strides import direction


@dataclass(frozen=True)
class Tile:
    domains: Mapping[Statement, isl.Set]
    #: The coordinate in which neighbouring lanes differ, and those in which they agree.
    moving: Coordinate
    fixed: Sequence[Coordinate]
    #: Whether other loops put the lanes across that coordinate, so that padding is best where it is harmless.
    is_also_crossed: bool = False


@dataclass(frozen=True)
class Layout:
    #: The axes of a box, the one that is contiguous in global memory first.
    order: tuple[int, ...]
    strides: tuple[int, ...]
    size: int


@dataclass(frozen=True)
class Buffer:
    footprint: Footprint
    layout: Layout
    #: A row for each copy of the box.
    array: Array

    def slot(self, copy: Expr, element: Sequence[Expr], corner: Sequence[Expr]) -> Load:
        offsets = map(build.sub, element, corner)
        return Load(self.array, (copy, build.add(*map(build.mul, offsets, self.layout.strides))))

    def in_place(self, element: Sequence[Expr]) -> Load:
        use = self.footprint.inside[0]
        return replace(use.place, indices=use.accesses[0].subscripts(element))


def allot_buffers(tiles: Sequence[Tile], copies: int, most_bytes: int, site: Site) -> list[list[Buffer]]:
    """A block runs these tiles one at a time, so they use the same arrays. What does not fit is left out."""
    sizes: dict[tuple[Type, int], int] = {}
    chosen: list[list[tuple[Footprint, Layout, tuple[Type, int]]]] = []
    for tile in tiles:
        chosen.append([])
        taken, left_out = Counter[Type](), set(site.homes.private)
        for footprint in sorted(
            footprints(tile.domains), key=lambda each: (not each.written, -len(each.inside))
        ):
            place = footprint.inside[0].place
            layout, key = _layout(footprint, tile), (place.type, taken[place.type])
            grown = {**sizes, key: max(layout.size, sizes.get(key, 0))}
            fits = (
                sum(copies * size * type.size + PACK_BYTES for (type, _), size in grown.items()) <= most_bytes
            )
            if fits and place.array not in left_out and site.homes.place(place) == place:
                sizes = grown
                taken[place.type] += 1
                chosen[-1].append((footprint, layout, key))
            elif footprint.written:
                left_out.add(place.array)
    arrays = {
        key: build.dense_array(site.names.fresh("tile"), key[0], [copies, n]) for key, n in sizes.items()
    }
    return [[Buffer(footprint, layout, arrays[key]) for footprint, layout, key in each] for each in chosen]


def _layout(footprint: Footprint, tile: Tile) -> Layout:
    """Pads the rows if that puts neighbouring lanes an odd distance apart, and so in different banks."""
    use, shape = footprint.inside[0], footprint.box.shape
    splits = zip(use.place.array.strides, use.accesses[0].splits, strict=True)
    is_contiguous = [
        isinstance(stride, Const) and abs(stride.value) == 1
        for stride, split in splits
        for _ in split.strides
    ]
    order = tuple(sorted(range(len(shape)), key=lambda at: (not is_contiguous[at], -at)))

    def padded(padding: int) -> Layout:
        extents = [shape[order[0]] + padding, *(shape[at] for at in order[1:])]
        strides = tuple(math.prod(extents[: order.index(at)]) for at in range(len(shape)))
        return Layout(order, strides, math.prod(extents))

    moves = [_moves(each, tile) for each in footprint.inside]
    return max(
        map(padded, (1, 0) if tile.is_also_crossed else (0, 1)),
        key=lambda layout: sum(sum(map(int.__mul__, move, layout.strides)) % 2 for move in moves),
    )


def _moves(use: Use, tile: Tile) -> list[int]:
    """How far apart the elements of neighbouring lanes are, along each axis of the box."""
    step = direction(use.statement, tile.moving, tile.fixed) or {}

    def slope(part: isl.PwAff, counter: Var) -> int:
        form = part.get_pieces()[0][1]
        at = form.get_space().find_dim_by_name(PARAM, use.statement.scope.symbols.name(counter))
        return int(form.get_coefficient_val(PARAM, at).get_d()) if at >= 0 else 0

    return [sum(slope(part, counter) * by for counter, by in step.items()) for part in use.element]
