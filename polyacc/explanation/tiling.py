"""Where the schedule puts one instance of a statement: in which tile, and in which step."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import islpy as isl

from polyacc.model.context import DIM, PARAM, constant, number, renew_budget, symbol, union
from polyacc.model.statements import Statement
from polyacc.schedule.group import Axis
from polyacc.schedule.stencils import TimeTiles, stored_box
from polyacc.schedule.strategies.contraction.forms import PackedContraction
from polyacc.schedule.tree import (
    Contraction,
    Node,
    Parallel,
    Pivots,
    Sequential,
    Steps,
    Wavefront,
    Waves,
    holders,
    path_to,
)

_Point = Sequence[int]


@dataclass(frozen=True)
class _Cut:
    """Tiles of `size` values of a coordinate, from `origin` on."""

    #: The instances at which the coordinate is the parameter `name`.
    instances: isl.Set
    name: str
    size: int
    origin: isl.PwAff


def pinned(points: isl.Set, parameters: Mapping[str, int]) -> isl.Set:
    for name, value in parameters.items():
        if (at := points.find_dim_by_name(PARAM, name)) >= 0:
            points = points.fix_val(PARAM, at, number(value))
    return points


def span(points: isl.Set, depth: int) -> tuple[int, int]:
    """Piece by piece, since isl's extremes of a union are wrong where one piece is empty."""
    pieces = [piece.to_set() for piece in points.get_basic_sets() if not piece.is_empty()]
    low = min(piece.dim_min_val(depth).to_python() for piece in pieces)
    return low, max(piece.dim_max_val(depth).to_python() for piece in pieces)


class Tiling:
    def __init__(self, tree: Node, statement: Statement, parameters: Mapping[str, int]) -> None:
        self._statement, self._parameters = statement, parameters
        path = path_to(tree, statement)
        forks = [at for at, node in enumerate(path) if len(holders(node, statement)) > 1]
        #: Below a node that divides the statement's instances, each part has a schedule of its own.
        self._path, self._is_whole = (path[: forks[0]], False) if forks else (path, True)
        found = [pair for node in self._path if (pair := self._tiles_of(node))]
        self._cuts = [cut for _, cuts in found for cut in cuts]
        #: The tiles, in words.
        self.words = "; ".join(words for words, _ in found)
        bands = [node.band for node in self._path if isinstance(node, Parallel)]
        depths = range(len(statement.loops))
        self._in_order = [
            depth for depth in depths if not any(band.spreads(statement, depth) for band in bands)
        ]

    def tile(self, point: _Point) -> tuple[int | None, ...]:
        renew_budget()
        known = self._around(point)
        numbers = []
        for cut in self._cuts:
            value = _only(self._at(cut.instances, point), symbol(cut.name), known)
            origin = _only(cut.origin.domain(), cut.origin, known)
            numbers.append(None if value is None or origin is None else (value - origin) // cut.size)
        return tuple(numbers)

    def step(self, point: _Point) -> tuple[object, ...] | None:
        """Instances with the same step need not wait for one another. None where that cannot be told."""
        if not self._is_whole:
            return None
        step: list[object] = [point[depth] for depth in self._in_order]
        for node, child in zip(self._path, [*self._path[1:], None], strict=True):
            match node:
                case Steps():
                    step.append(id(child))
                case Sequential():
                    step.append(self._coordinate(node.axis, point))
                case Parallel(_, Waves() | Wavefront(sums=[_, *_]) | Pivots()):
                    return None
                case Parallel(band, Wavefront(sides)):
                    values = (self._coordinate(axis, point) or 0 for axis in band.axes)
                    step += map(sum, zip(*map(divmod, values, sides), strict=True))
        return tuple(step)

    def first_edge(self, points: isl.Set, depth: int) -> int | None:
        """The least value of one counter that lies in another tile than the first of the points."""
        low, high = span(points, depth)

        def tile_from(value: int) -> tuple[int | None, ...]:
            rest, point = points.lower_bound_val(DIM, depth, number(value)), [0] * points.dim(DIM)
            for at in (depth, *range(len(point))):
                point[at] = span(rest, at)[0]
                rest = rest.fix_val(DIM, at, number(point[at]))
            return self.tile(point)

        first = tile_from(low)
        edge = low + bisect.bisect(range(low, high + 1), False, key=lambda value: tile_from(value) != first)
        return edge if edge <= high else None

    def _tiles_of(self, node: Node) -> tuple[str, list[_Cut]] | None:
        match node:
            case Sequential(tiles=TimeTiles() as tiles):
                owned = " x ".join(map(str, tiles.core))
                words = f"{tiles.steps} steps of {owned} cells; a block also recomputes a halo around them"
                return words, list(self._time_cuts(node.axis, tiles))
            case Sequential(block_steps=steps) if steps:
                return f"blocks of {steps} steps", [self._cut(node.axis, 1, constant(0))]
            case Parallel(band, Wavefront(sides) | Waves(sides)):
                return self._diagonals(band.axes, sides)
            case Parallel(_, Contraction() as product) if product.core is self._statement:
                return self._product(product)
        return None

    def _diagonals(self, axes: Sequence[Axis], sides: Sequence[int]) -> tuple[str, list[_Cut]]:
        cuts = [self._cut(axis, side, constant(0)) for axis, side in zip(axes, sides, strict=True)]
        return f"{' x '.join(map(str, sides))}, a diagonal of them at a time", cuts

    def _product(self, product: Contraction) -> tuple[str, list[_Cut]]:
        """On the CPU only the running code knows the larger tiles."""
        tile, is_packed = product.tile, isinstance(product, PackedContraction)
        sizes = tile.own if is_packed else (tile.rows, tile.columns, tile.depth)
        sides = zip((*product.sides, product.summed), sizes, strict=False)
        cuts = [self._cut(axes[0], size, axes[0].low) for axes, size in sides if len(axes) == 1]
        what = "results, which stay in registers" if is_packed else "rows, columns and terms"
        return f"{' x '.join(map(str, sizes))} {what}", cuts

    def _cut(self, axis: Axis, size: int, origin: isl.PwAff) -> _Cut:
        return _Cut(axis.instances(self._statement), axis.name, size, origin)

    def _time_cuts(self, time: Axis, tiles: TimeTiles) -> Iterator[_Cut]:
        stencil = tiles.stencil
        yield self._cut(time, tiles.steps, time.low.sub(time.low.mod_val(number(stencil.period))))
        if sweeps := [each.instances for each in stencil.sweeps if each.statement is self._statement]:
            axes = list(zip(stencil.axes, stored_box(stencil, tiles.lifetimes), strict=True))
            for (axis, (low, _)), size in zip(axes[stencil.streams :], tiles.core, strict=True):
                yield _Cut(union(sweeps), axis.name, size, low)

    def _around(self, point: _Point) -> dict[str, int]:
        """The call's parameters, and the values of the loops that run in order around the instance."""
        axes = (node.axis for node in self._path if isinstance(node, Sequential))
        values = {axis.name: self._coordinate(axis, point) for axis in axes}
        return {**self._parameters, **{name: value for name, value in values.items() if value is not None}}

    def _coordinate(self, axis: Axis, point: _Point) -> int | None:
        return _only(self._at(axis.instances(self._statement), point), symbol(axis.name), self._parameters)

    @staticmethod
    def _at(instances: isl.Set, point: _Point) -> isl.Set:
        for depth, value in enumerate(point):
            instances = instances.fix_val(DIM, depth, number(value))
        return instances.params()


def _only(where: isl.Set, value: isl.PwAff, parameters: Mapping[str, int]) -> int | None:
    """The value, if the parameters determine it."""
    values = value.intersect_params(pinned(where.align_params(value.get_space()), parameters))
    most = values.max_val()
    return most.to_python() if most.is_int() and most.eq(values.min_val()) else None
