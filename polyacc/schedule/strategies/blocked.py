"""Factorisations and triangular solves, a block of steps at a time.

    for each block of steps
        the diagonal tile       every position lies in the block
        the panels              one position lies beyond it
        the trailing part       the rest: updates alone, which the planner maps like any other sum

No dependence goes back in a step or in a position (see `eliminations`), so none goes back among these.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import islpy as isl

from polyacc.devices import device_of
from polyacc.ir import Op, build
from polyacc.model.context import number, symbol, union
from polyacc.model.ranges import static_extent
from polyacc.model.statements import Statement
from polyacc.options import Options
from polyacc.schedule.bands import Band
from polyacc.schedule.fusion import Cluster, fuse
from polyacc.schedule.group import Axis, Coordinate, Group, crosses
from polyacc.schedule.planner import Planner
from polyacc.schedule.strategies.eliminations import Elimination, find_elimination, may_eliminate
from polyacc.schedule.strides import fastest_first
from polyacc.schedule.tree import Node, Panels, Parallel, Sequential, Steps, Threads, nodes

#: Independent problems with no more steps than this do better with a thread or a team each.
_FEW_STEPS = 64
#: A block of 64 steps in float64 needs about this much shared memory.
_AMPLE_SHARED_BYTES = 96 * 1024
_PANEL_WIDTH = 32


def block_elimination(options: Options, cluster: Cluster, planner: Planner) -> Node | None:
    group = cluster.group
    cycles = cycles_of(group)
    found = [each for each in map(find_elimination, cycles) if each]
    if not found or not (steps := _block_size(options, found[0], is_parallel=cluster.band is not None)):
        return None
    if len(cycles) > 1:
        return Steps(group, tuple(map(planner.plan, cycles)))
    return _blocked(found[0], steps, steps // 2 if options.tiny_tiles else _PANEL_WIDTH, planner)


def cycles_of(group: Group) -> list[Group]:
    """The group's cycles of dependences, or none if it plainly has no elimination."""
    if not may_eliminate(group):
        return []
    return [part.group for part in fuse(group, lambda *_: None, lambda _: False, 1)]


def _block_size(options: Options, elimination: Elimination, is_parallel: bool) -> int:
    """0 leaves the loops to the other strategies."""
    scope = elimination.group.region.scope
    if is_parallel and not has_many_steps(elimination, 4 if options.tiny_tiles else _FEW_STEPS):
        return 0
    if options.tiny_tiles:
        return scope.witness.choose("blocked.steps", 4, (0, 2))
    is_ample = device_of(options.arch).shared_bytes >= _AMPLE_SHARED_BYTES
    return scope.witness.choose("blocked.steps", 64 if is_ample else 32, (0, 16, 32, 64, 96))


def has_many_steps(elimination: Elimination, few: int) -> bool:
    scope = elimination.group.region.scope
    (axis,) = elimination.group.axes([elimination.step], "step")
    is_long = build.apply(Op.GT, static_extent(scope, axis.low, axis.high), few)
    return scope.witness.assume(is_long, "an elimination has many steps")


def blocks_of(elimination: Elimination, steps: int) -> tuple[Axis, Group, dict[tuple[bool, ...], Group]]:
    """The loop over blocks, one block, and its parts in order, by which positions lie beyond the block."""
    (block,) = elimination.group.axes([_tiles_of(elimination.step, steps)], "block")
    inside = elimination.group.at([block])

    def part(beyond: Sequence[bool]) -> Group:
        def instances(statement: Statement) -> isl.Set:
            domain = inside.domains[statement]
            for position, is_beyond in zip(elimination.positions, beyond, strict=True):
                far = _beyond(position[statement], block, steps)
                domain = domain.intersect(far) if is_beyond else domain.subtract(far)
            return domain

        return inside.restricted({statement: instances(statement) for statement in inside.statements})

    choices = itertools.product((False, True), repeat=len(elimination.positions))
    return block, inside, {beyond: group for beyond in choices if (group := part(beyond)).domains}


def _blocked(elimination: Elimination, steps: int, width: int, planner: Planner) -> Node | None:
    block, inside, groups = blocks_of(elimination, steps)
    positions = elimination.positions
    problems = [_tiles_of(elimination.sides, width)] if elimination.sides else []
    problems += elimination.batch
    kernels: list[list[Node]] = [[], []]
    for beyond, group in groups.items():
        if not all(beyond):
            along = [_tiles_of(position, width) for position in itertools.compress(positions, beyond)]
            if (kernel := _panels(group, [*along, *problems], elimination.step)) is None:
                return None
            kernels[any(beyond)].append(kernel)
    diagonal, panels = kernels
    if len(panels) > 1:
        parts = [panel.group.domains for panel in panels]
        both = {s: union(found) for s in inside.statements if (found := [p[s] for p in parts if s in p])}
        panels = [Steps(inside.restricted(both), tuple(panels), at_once=True)]
    rest = [planner.plan(group, repeated=True) for beyond, group in groups.items() if all(beyond)]
    return Sequential(elimination.group, block, Steps(inside, (*diagonal, *panels, *rest)), block_steps=steps)


def _tiles_of(coordinate: Coordinate, size: int) -> Coordinate:
    return {statement: each.scale_down_val(number(size)).floor() for statement, each in coordinate.items()}


def _beyond(position: isl.Aff, block: Axis, steps: int) -> isl.Set:
    end = symbol(block.name).add_constant_val(1).scale_val(number(steps))
    return position.to_pw_aff().ge_set(end.insert_domain(position.get_domain_space()))


def _panels(group: Group, tiles: Sequence[Coordinate], step: Coordinate) -> Parallel | None:
    """A block of threads for each tile, which takes the steps in order."""
    if any(crosses(d, tile) for tile in tiles for d in group.dependences):
        return None
    band = Band(group, group.axes(tiles, "tile"), (), ())

    def share_among_threads(inner: Band) -> Parallel:
        return Parallel(inner, Threads(tuple(fastest_first(inner.group, inner.axes))))

    (axis,) = band.point.axes([step], "step")
    one_step = Planner(share_among_threads, allow_atomics=False, allow_skewing=False).plan(
        band.point.at([axis])
    )
    if any(isinstance(node, Parallel) and node.band.deferred for node in nodes(one_step)):
        return None
    return Parallel(band, Panels(Sequential(band.point, axis, one_step)))
