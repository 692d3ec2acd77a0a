"""Where each scalar and local array lives under a schedule.

The model gave every iteration its own copy. Copies that are never alive together share a home again.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

import islpy as isl

from polyacc.ir import Array, Var, walk
from polyacc.model.accesses import Reference, Storage
from polyacc.model.context import DIM, OUT, project, renew_budget, union
from polyacc.model.region import Region
from polyacc.model.statements import Statement
from polyacc.schedule.group import Axis, Group, as_map, crosses
from polyacc.schedule.tree import Node, Parallel, Sequential, Waves, children, holders, path_to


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
    #: For a temporary array: whether one element at a time is all that is ever needed of it.
    is_scalar: bool = False


def assign_homes(
    region: Region, root: Node, outlives: Collection[Var], temporaries: Collection[Array]
) -> Mapping[Storage, Home]:
    """`outlives` has the scalars whose values come into the region or leave it.

    `temporaries` has arrays that the host allocates and only this region uses. Those that get no home
    stay where they are.
    """
    uses: dict[Storage, list[Reference]] = defaultdict(list)
    for reference in region.references:
        uses[reference.storage].append(reference)
    homes = {}
    for storage, references in uses.items():
        if storage in outlives:
            homes[storage] = Home(Level.GLOBAL)
        elif isinstance(storage, Var):
            homes[storage] = _home(region, root, references)
        elif storage in region.owners:
            homes[storage] = _scalar_home(region, root, references) or _home(region, root, references)
        elif storage in temporaries and (home := _scalar_home(region, root, references)):
            homes[storage] = home
    return homes


def _scalar_home(region: Region, root: Node, references: Sequence[Reference]) -> Home | None:
    """A register or a team's slot, if each point touches one element, and no other point does."""
    if any(walk.can_fault(access.place) for reference in references for access in reference.accesses):
        return None
    around = _around(region, root, references)
    domains = _domains_at(region, references, around)
    touched = union(domains[reference.statement].apply(reference.relation) for reference in references)
    if around and not children(around[-1]):  # the copies' lives follow one another
        touched = project(touched, range(len(references[0].copies), touched.dim(DIM)))
    # A tile runs its loops one after another, not point by point.
    mappings = [node.mapping for node in around if isinstance(node, Parallel)]
    if not mappings or isinstance(mappings[0], Waves) or not touched.is_singleton():
        return None
    return Home(Level.TEAM if children(around[-1]) else Level.THREAD, is_scalar=True)


def _home(region: Region, root: Node, references: Sequence[Reference]) -> Home:
    storage, copies = references[0].storage, references[0].copies

    def varying(nodes: Sequence[Node]) -> tuple[Var, ...]:
        """The counters of the copies that the axes of these nodes leave open."""
        domains = _domains_at(region, references, nodes).values()
        values = (union(project(domain, [depth]) for domain in domains) for depth in range(len(copies)))
        return tuple(
            counter for counter, taken in zip(copies, values, strict=True) if not taken.is_singleton()
        )

    around = _around(region, root, references)
    if around and not children(around[-1]):  # one thread runs the copies' lives in turn, in source order
        return Home(Level.GLOBAL if _points_keep_apart(references, around) else Level.THREAD)
    kernel = next((at for at, node in enumerate(around) if isinstance(node, Parallel)), len(around))
    if kernel < len(around) and not isinstance(storage, Array) and not varying(around):
        return Home(Level.TEAM)
    return Home(Level.GLOBAL, varying(around[:kernel]))


def _points_keep_apart(references: Sequence[Reference], around: Sequence[Node]) -> bool:
    """Whether each point of a kernel has its own part of an array, so that one copy serves them all."""
    axes = [axis.coordinate for node in around if isinstance(node, Parallel) for axis in _axes(node)]
    if not axes or isinstance(references[0].storage, Var):
        return False
    users = (
        each.relation.project_out(OUT, 0, len(each.copies))
        .reverse()
        .apply_range(as_map(axes, each.statement))
        for each in references
    )
    return functools.reduce(isl.Map.union, users).is_single_valued()


def _around(region: Region, root: Node, references: Sequence[Reference]) -> list[Node]:
    """The nodes, from the root down, within one point of which each value's whole life lies."""
    renew_budget()
    dependences = [d for d in region.dependences if d.source.storage == references[0].storage]
    around: list[Node] = []
    for node, *others in zip(*(path_to(root, each.statement) for each in references), strict=False):
        is_deferred = isinstance(node, Parallel) and not node.band.deferred.isdisjoint(references)
        if is_deferred or any(other is not node for other in others):
            break
        if any(crosses(d, axis.coordinate) for axis in _axes(node) for d in dependences):
            break
        around.append(node)
        if any(len(holders(node, each.statement)) > 1 for each in references):
            break
    return around


def _domains_at(
    region: Region, references: Sequence[Reference], nodes: Sequence[Node]
) -> Mapping[Statement, isl.Set]:
    users = Group.of(region).only({reference.statement for reference in references})
    return users.domains_at([axis for node in nodes for axis in _axes(node)])


def _axes(node: Node) -> tuple[Axis, ...]:
    if isinstance(node, Sequential):
        return (node.axis,)
    return node.band.axes if isinstance(node, Parallel) else ()
