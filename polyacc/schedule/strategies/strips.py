"""Blocked factorisations and solves on the CPU: see `blocked`. A panel's lines are the lanes of vectors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from polyacc.options import Options
from polyacc.schedule.bands import Band
from polyacc.schedule.fusion import Cluster
from polyacc.schedule.group import Coordinate, Group, crosses
from polyacc.schedule.planner import Planner
from polyacc.schedule.strategies.blocked import blocks_of, cycles_of, has_many_steps
from polyacc.schedule.strategies.eliminations import Elimination, find_elimination
from polyacc.schedule.tree import Node, Parallel, Sequential, Serial, Steps, Strips

#: With no more steps than this, a matrix fits the second cache and blocking gains little.
_FEW_STEPS = 96


def eliminate_in_strips(options: Options, cluster: Cluster, planner: Planner) -> Node | None:
    cycles = cycles_of(cluster.group)
    # A solve for one right-hand side uses each element of its matrix once, so it has nothing to reuse.
    found = [e for e in map(find_elimination, cycles) if e and (len(e.positions) > 1 or e.sides)]
    if not found or not has_many_steps(found[0], 4 if options.tiny_tiles else _FEW_STEPS):
        return None
    sizes = (4, (0, 2)) if options.tiny_tiles else (96, (0, 32, 64, 128))
    if not (steps := cluster.group.region.scope.witness.choose("blocked.steps", *sizes)):
        return None
    if len(cycles) > 1:
        return Steps(cluster.group, tuple(map(planner.plan, cycles)))
    return _blocked(found[0], steps, planner)


def _blocked(elimination: Elimination, steps: int, planner: Planner) -> Node | None:
    block, inside, parts = blocks_of(elimination, steps)
    problems = [*filter(None, [elimination.sides]), *elimination.batch]
    children = []
    for beyond, group in parts.items():
        lines = [*itertools.compress(elimination.positions, beyond), *problems]
        child = planner.plan(group, repeated=True) if all(beyond) else _strips(group, lines)
        if child is None:
            return None
        children.append(child)
    return Sequential(elimination.group, block, Steps(inside, tuple(children)), block_steps=steps)


def _strips(group: Group, lines: Sequence[Coordinate]) -> Node | None:
    if any(crosses(d, line) for line in lines for d in group.dependences):
        return None
    return Parallel(Band(group, group.axes(lines, "line"), (), ()), Strips()) if lines else Serial(group)
