"""Where each scalar and local array lives under a schedule.

The model gave every iteration its own copy. Copies that are never alive together share a home again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from polyacc.ir import Array, Var
from polyacc.model.accesses import Reference, Storage
from polyacc.model.context import project, renew_budget, union
from polyacc.model.region import Region
from polyacc.schedule.group import Axis, Group, crosses
from polyacc.schedule.tree import Node, Parallel, Rows, Sequential, Serial, path_to


class Level(Enum):
    #: A register or a private array.
    THREAD = "thread"
    #: A slot of shared memory for each team of lanes.
    TEAM = "team"
    #: The target's memory.
    GLOBAL = "global"


@dataclass(frozen=True)
class Home:
    level: Level
    #: The counters that index the copies which must exist at the same time.
    copies: tuple[Var, ...] = ()


def assign_homes(region: Region, root: Node, outlives: Collection[Var]) -> Mapping[Storage, Home]:
    """`outlives` has the scalars whose values come into the region or leave it."""
    uses: dict[Storage, list[Reference]] = defaultdict(list)
    for reference in region.references:
        if isinstance(reference.storage, Var) or reference.storage in region.owners:
            uses[reference.storage].append(reference)
    return {
        storage: Home(Level.GLOBAL) if storage in outlives else _home(region, root, references)
        for storage, references in uses.items()
    }


def _home(region: Region, root: Node, references: Sequence[Reference]) -> Home:
    renew_budget()
    storage, copies = references[0].storage, references[0].copies
    users = {reference.statement for reference in references}
    paths = zip(*(path_to(root, statement) for statement in users), strict=False)
    dependences = [d for d in region.dependences if d.source.storage == storage]

    # Descend while every copy's whole life lies within one value of each axis passed.
    around: list[Node] = []
    for level in paths:
        if len(set(level)) > 1 or any(crosses(d, a.coordinate) for a in _axes(level[0]) for d in dependences):
            break
        around.append(level[0])
        if isinstance(level[0], Parallel) and any(each in level[0].band.totals for each in references):
            around.pop()
            break

    def varying(nodes: Sequence[Node]) -> tuple[Var, ...]:
        """The counters of the copies that the axes of these nodes leave open."""
        domains = Group.of(region).only(users).domains_at([axis for node in nodes for axis in _axes(node)])
        values = (union(project(d, [depth]) for d in domains.values()) for depth in range(len(copies)))
        return tuple(
            counter for counter, taken in zip(copies, values, strict=True) if not taken.is_singleton()
        )

    last = around[-1] if around else None
    if isinstance(last, Serial) or (isinstance(last, Parallel) and not isinstance(last.mapping, Rows)):
        return Home(Level.THREAD)  # one thread runs the copies' lives one after another, in source order
    kernel = next((at for at, node in enumerate(around) if isinstance(node, Parallel)), len(around))
    if kernel < len(around) and not isinstance(storage, Array) and not varying(around):
        return Home(Level.TEAM)
    return Home(Level.GLOBAL, varying(around[:kernel]))


def _axes(node: Node) -> tuple[Axis, ...]:
    if isinstance(node, Sequential):
        return (node.axis,)
    return node.band.axes if isinstance(node, Parallel) else ()
