"""Finds the host's loops that make the same launches in every trip, which a CUDA graph can replay."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from polyacc.ir import (
    Allocate,
    Assign,
    Block,
    Body,
    For,
    If,
    Kernel,
    Launch,
    Load,
    Replay,
    Stmt,
    Var,
    walk,
)
from polyacc.lower.launch import Launcher

# In microseconds, on an H100: a launch, a graph's node, and building one. The driver takes half of the last.
_LAUNCH, _NODE, _BUILDING = 3.7, 1.3, 20
#: Starting a graph costs as much as a launch, which this many nodes make small.
_NODES = 16
#: Twice what repays the building, since kernels that take longer than a launch gain less.
_REPLAYS = math.ceil(2 * _BUILDING / (_LAUNCH - _NODE))


def with_graphs(host: Body, launcher: Launcher) -> Body:
    kernels = {kernel.name: kernel for kernel in launcher.kernels}
    replay = Replay(launches=2, times=1) if launcher.options.tiny_tiles else Replay(_NODES, _REPLAYS)

    def is_wanted() -> bool:
        witness = next(iter(launcher.nodes.values())).group.region.scope.witness
        return bool(witness.choose("steps.graphs", 1, (0,)))

    def rule(stmt: Stmt) -> Iterable[Stmt]:
        if isinstance(stmt, For) and _repeats(stmt, kernels) and is_wanted():
            return [replace(stmt, replay=replay)]
        return [stmt]

    return walk.rewrite_statements(host, rule)


def replayed_kernels(host: Body) -> dict[str, Replay]:
    loops = (stmt for stmt in walk.statements(host) if isinstance(stmt, For))
    return {
        stmt.kernel: loop.replay
        for loop in loops
        if loop.replay
        for stmt in walk.statements(loop.body)
        if isinstance(stmt, Launch)
    }


def _repeats(loop: For, kernels: Mapping[str, Kernel]) -> bool:
    """Whether each trip only works out the same numbers again, and launches kernels with them."""
    statements = list(walk.statements(loop.body))
    launched = [kernels[stmt.kernel] for stmt in statements if isinstance(stmt, Launch)]
    # A cooperative launch needs the host to clear its counter.
    if not launched or any(kernel.is_cooperative for kernel in launched):
        return False
    if not all(isinstance(stmt, Assign | If | For | Block | Allocate | Launch) for stmt in statements):
        return False
    written = walk.written_by(loop.body)
    has_loads = any(isinstance(expr, Load) for expr in walk.expressions(loop.body))
    if has_loads or not all(isinstance(item, Var) for item in written):
        return False
    return _incoming(loop.body, set(), kernels).isdisjoint({loop.counter, *written})


def _incoming(body: Body, assigned: set[Var], kernels: Mapping[str, Kernel]) -> set[Var]:
    """The variables that may be read before `body` assigns them. Adds those it always does to `assigned`."""
    found: set[Var] = set()
    for stmt in body:
        found |= walk.variables(*walk.inputs(stmt)) - assigned
        match stmt:
            case Assign(Var() as target):
                assigned.add(target)
            case Launch(kernel):
                found |= {item for item in kernels[kernel].parameters if isinstance(item, Var)} - assigned
            case Block():
                found |= _incoming(stmt.body, assigned, kernels)
            case _:
                for inner in walk.bodies(stmt):
                    found |= _incoming(inner, set(assigned), kernels)
    return found
