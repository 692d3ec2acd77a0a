"""Builds a group's schedule tree, from the outside in."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from polyacc.ir.program import WARP_SIZE
from polyacc.model.context import number
from polyacc.model.statements import common_depth
from polyacc.schedule.bands import Band, parallel_band
from polyacc.schedule.column_sums import sweeping_band
from polyacc.schedule.fusion import Cluster, fuse
from polyacc.schedule.group import Coordinate, Group, coefficients, combination, loop_coordinate
from polyacc.schedule.pluto import permutable_coordinates
from polyacc.schedule.tree import Node, Parallel, Sequential, Serial, Steps, is_parallel, loops_in_order

#: Fusing more statements saves little, and each attempt costs more than the last.
_MOST_FUSED = 16
#: For more statements isl may take minutes to look for a better outer loop than one that serves.
_MOST_RESCHEDULED = 8


@dataclass(frozen=True)
class Planner:
    """The same planner serves the grid, the lanes of a row and the CPU's cores."""

    #: Chooses a strategy. Where it finds none, `fallback` plans the band's statements anew.
    map_band: Callable[[Band], Parallel | None]
    allow_atomics: bool
    #: Whether to look for outer loops that the source does not have, such as wavefronts.
    allow_skewing: bool
    #: Whether a band of a few points is worth having. It is not where it would run again and again.
    allow_few_points: bool = True
    #: False for the cheap attempt: the source's own loops, with their bodies left whole.
    is_thorough: bool = True
    allow_column_sums: bool = False
    may_fuse: Callable[[Band], bool] = lambda band: True
    #: Whether a band keeps its columns on the chip, and so does better than column sums would.
    holds_columns: Callable[[Band], bool] = lambda band: False
    fallback: Planner | None = None
    #: Strategies for groups whose loops carry dependences, tried in order before the plain ones.
    tilings: tuple[Callable[[Cluster, Planner], Node | None], ...] = ()
    #: Improves on a wavefront of single points, once that has proved the best outer loop.
    tile_wavefront: Callable[[Sequential], Node | None] = lambda untiled: None

    def plan(self, group: Group, repeated: bool = False) -> Node:
        most = _MOST_FUSED if self.is_thorough else 1
        clusters = fuse(group, self._find_band, self.may_fuse, most, self.holds_columns)
        planned = [self._cluster(cluster, repeated) for cluster in clusters]
        steps: list[Node] = []
        for is_serial, neighbours in itertools.groupby(planned, lambda node: isinstance(node, Serial)):
            run = list(neighbours)
            steps += (
                [Serial(group.only({s for node in run for s in node.group.statements}))] if is_serial else run
            )
        return steps[0] if len(steps) == 1 else Steps(group, tuple(steps))

    def _find_band(self, group: Group, reorder: bool) -> Band | None:
        if self.allow_column_sums and (band := sweeping_band(group)):
            return band
        return parallel_band(group, self.allow_atomics, reorder and self.is_thorough)

    def _cluster(self, cluster: Cluster, repeated: bool) -> Node:
        for tiling in self.tilings:
            if node := tiling(cluster, self):
                return node
        band = cluster.band
        if band is None:
            return self._with_outer_loop(cluster.group)
        if math.prod(axis.constant_extent or WARP_SIZE for axis in band.axes) >= WARP_SIZE:
            return self._mapped(band, repeated)
        # A handful of points, such as three coordinates: there may be more parallelism inside each.
        if band.has_inner_loops and is_parallel(looped := self.looped(band.group, band.axes[0].coordinate)):
            return looped
        worth_it = self.allow_few_points and (band.has_inner_loops or not repeated)
        return self._mapped(band, repeated) if worth_it else Serial(cluster.group)

    def _mapped(self, band: Band, repeated: bool) -> Node:
        if node := self.map_band(band):
            return node
        assert self.fallback is not None
        return self.fallback.plan(band.group, repeated)

    def _with_outer_loop(self, group: Group) -> Node:
        """Runs some loop in order, so that what is inside it can be parallel."""
        best: Node = Serial(group)
        if max(map(len, group.free_loops.values())) > 1:
            for coordinate in self._outer_loops(group):
                candidate = self.looped(group, coordinate)
                if is_parallel(candidate) and (
                    isinstance(best, Serial) or loops_in_order(candidate) < loops_in_order(best)
                ):
                    best = candidate
                is_large = len(group.statements) > _MOST_RESCHEDULED
                if loops_in_order(best) == 1 or (is_large and not isinstance(best, Serial)):
                    break
        return (
            (self.tile_wavefront(best) or best)
            if isinstance(best, Sequential) and best.is_wavefront
            else best
        )

    def _outer_loops(self, group: Group) -> Iterator[Coordinate]:
        outermost = min(depth for depths in group.free_loops.values() for depth in depths)
        source_loop = None
        if outermost < common_depth(group.statements):
            yield (source_loop := loop_coordinate(group.statements, outermost))
        if self.allow_skewing and self.is_thorough and len(members := permutable_coordinates(group)) > 1:
            wavefront = combination([(number(1), member) for member in members])
            for candidate in (members[0], wavefront):
                if source_loop is None or any(
                    coefficients(candidate, s) != coefficients(source_loop, s) for s in group.statements
                ):
                    yield candidate

    def looped(self, group: Group, coordinate: Coordinate) -> Node:
        (axis,) = group.axes([coordinate], "step")
        inside = group.at([axis])
        if inside.free_loops == group.free_loops:
            return Serial(group)
        is_wavefront = any(sum(map(bool, coefficients(coordinate, s))) > 1 for s in group.statements)
        return Sequential(group, axis, self.plan(inside, repeated=True), is_wavefront)
