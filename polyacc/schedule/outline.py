"""Divides a function between the host and regions.

The host keeps scalar arithmetic outside loops, and the control that the model cannot see through: a
`while` around nests, an early return, a bound read from memory. The rest forms regions.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from polyacc.ir import (
    Allocate,
    Array,
    Assign,
    Block,
    Body,
    Expr,
    For,
    If,
    Names,
    Stmt,
    Var,
    While,
    build,
    source_name,
    walk,
)
from polyacc.ir.evaluate import can_evaluate
from polyacc.model.accesses import Storage
from polyacc.model.context import renew_budget
from polyacc.model.dependences import Dependence
from polyacc.model.idioms.searches import as_search
from polyacc.model.region import Region, avoidable_dependences, model_region, region_scope
from polyacc.model.renaming import with_private_scratch, with_snapshots
from polyacc.model.scope import Scope
from polyacc.model.statements import MOST_STATEMENTS
from polyacc.normalize import Loops
from polyacc.normalize.counters import ONE
from polyacc.normalize.exits import free_exits, with_exits_after
from polyacc.normalize.liveness import Live, LiveAtExits, live_before, live_inside, remove_dead_code
from polyacc.normalize.privatize import privatize
from polyacc.options import Options
from polyacc.schedule.group import Group
from polyacc.schedule.idioms import Verdict, is_brief, is_spread, iterations_worth_a_launch, proposals
from polyacc.schedule.planner import Planner
from polyacc.schedule.storage import Home, assign_homes
from polyacc.schedule.tree import (
    Contraction,
    Node,
    Parallel,
    Serial,
    is_parallel,
    loops_in_order,
    outside_kernels,
    sequential_work,
)
from polyacc.schedule.validate import validate


@dataclass(frozen=True, eq=False)
class ScheduledRegion:
    region: Region
    tree: Node
    homes: Mapping[Storage, Home]
    #: The scalars that it writes whose values come from the host, and those that go back.
    incoming: tuple[Var, ...]
    outgoing: tuple[Var, ...]


@dataclass(frozen=True, eq=False)
class Outline:
    #: Host code. A region is a `Block` that holds its loop IR, under its label in `regions`.
    body: Body
    regions: Mapping[str, ScheduledRegion]
    #: Regions that were modelled and then given up. They tell why a loop outside the final model is serial.
    abandoned: tuple[Region, ...]
    #: For the counter of each loop that was rewritten as an idiom.
    verdicts: Mapping[Var, Verdict]

    @property
    def is_parallel(self) -> bool:
        return any(is_parallel(scheduled.tree) for scheduled in self.regions.values())


def outline(loops: Loops, scope: Scope, planner: Planner, options: Options) -> Outline:
    outliner = _Outliner(dict(loops.owners), planner, options)
    body = outliner.body(
        loops.function.body, _Place(scope, frozenset(loops.function.results), {}, repeated=False)
    )
    labels = [stmt.label for stmt in walk.statements(body) if isinstance(stmt, Block)]
    regions = {label: outliner.regions[label] for label in labels if label in outliner.regions}
    abandoned = tuple(each.region for label, each in outliner.regions.items() if label not in regions)
    return Outline(body, regions, abandoned, outliner.verdicts)


@dataclass(frozen=True)
class _Place:
    """Where a piece of host code stands."""

    scope: Scope
    live_after: Live
    exits: LiveAtExits
    #: Whether a host loop is around it.
    repeated: bool
    #: False within a rewritten region, which is not rewritten again.
    may_rename: bool = True
    #: False in a host loop that has no kernels, which a launch for each search would only slow down.
    may_search: bool = True
    #: Local arrays, allocated since the last host loop began its trip, that no code elsewhere uses.
    temporaries: frozenset[Array] = frozenset()

    def before(self, body: Iterable[Stmt]) -> _Place:
        return replace(self, live_after=live_before(body, self.live_after, self.exits))

    def beside(self, body: Iterable[Stmt]) -> _Place:
        return replace(self, temporaries=self.temporaries.difference(map(walk.storage, walk.places(body))))


@dataclass
class _Outliner:
    owners: dict[Var, Var]
    planner: Planner
    options: Options
    verdicts: dict[Var, Verdict] = field(default_factory=dict)
    regions: dict[str, ScheduledRegion] = field(default_factory=dict)
    names: Names = field(default_factory=lambda: Names("r"))

    def body(self, body: Body, place: _Place) -> Body:
        result: list[Stmt] = []
        parts = _parts(self._with_plain_bounds(body), place.scope)
        local = place.temporaries | {stmt.array for stmt in body if isinstance(stmt, Allocate)}
        used = [local.intersection(map(walk.storage, walk.places(part))) for _, part in parts]
        users = Counter(array for arrays in used for array in arrays)
        for (is_region, part), arrays in reversed(list(zip(parts, used, strict=True))):
            here = replace(place, temporaries=frozenset(array for array in arrays if users[array] == 1))
            result[:0] = self._region(part, here) if is_region else self._control(part[0], here)
            place = place.before(part)
        return tuple(result)

    def _with_plain_bounds(self, body: Body) -> Body:
        """A bound that is read from memory becomes a host variable, and so a parameter of its loop."""
        result: list[Stmt] = []
        for stmt in body:
            if isinstance(stmt, For) and stmt.step == ONE and not _are_steady(stmt, (stmt.start, stmt.stop)):
                bounds = {}
                for name, bound in (("start", stmt.start), ("stop", stmt.stop)):
                    bounds[name] = bound if _are_steady(stmt, [bound]) else self.names.variable(name)
                    if isinstance(variable := bounds[name], Var) and variable is not bound:
                        result.append(Assign(variable, bound, position=stmt.position))
                stmt = replace(stmt, start=bounds["start"], stop=bounds["stop"])
            result.append(stmt)
        return tuple(result)

    def _control(self, stmt: Stmt, place: _Place) -> Body:
        if not walk.has_loop([stmt]):
            return (stmt,)
        if isinstance(stmt, For) and free_exits(stmt.body) and (searched := self._searched(stmt, place)):
            return searched
        hosted = self._hosted(stmt, place)
        if self._has_kernels(hosted):
            return (hosted,)
        if not free_exits([stmt]):
            return self._scheduled((stmt,), place)
        if self.options.target == "cpu" or not place.may_search or not isinstance(stmt, For | While):
            return (hosted,)
        # One thread runs it where the data is, which spares the host a copy for each element.
        block, exits = with_exits_after(stmt, self.names)
        return (*self._scheduled((block,), place.before(exits)), *exits)

    def _searched(self, loop: For, place: _Place) -> Body | None:
        if not place.may_search or not self.planner.is_thorough or is_brief(loop):
            return None
        scope = region_scope((loop,), place.scope)
        if (search := as_search(loop, scope, iterations_worth_a_launch(self.options), self.names)) is None:
            return None
        rounds = While(search.goes_on, search.strips + search.finish)
        inside = replace(place.before([rounds]), temporaries=frozenset())
        strips = self._rewritten(search.strips, inside.before(search.finish))
        trees = [each.tree for each in self._regions_in(strips)]
        if not is_spread(trees, search.loops[0].counter) or any(map(loops_in_order, trees)):
            return None
        verdict = Verdict(
            "parallel search", "strips of growing length are searched for the first to leave it"
        )
        self.verdicts |= {each.counter: verdict for each in search.loops}
        return (*search.start, replace(rounds, body=strips + self._rewritten(search.finish, inside)))

    def _rewritten(self, body: Body, place: _Place) -> Body:
        """Of code that has new variables and loops."""
        body = remove_dead_code(body, place.live_after, place.exits)
        body, owners = privatize(body, place.live_after, place.exits, self.names)
        self.owners |= owners
        return self.body(body, place)

    def _hosted(self, stmt: Stmt, place: _Place) -> Stmt:
        """The statement on the host, with regions inside it."""
        scope = (place.scope.inside(stmt) if isinstance(stmt, For) else None) or place.scope
        live, exits = live_inside(stmt, place.live_after, place.exits)
        inside = replace(place, scope=scope, live_after=live, exits=exits)
        if isinstance(stmt, If | Block):
            return walk.map_bodies(stmt, lambda inner: self.body(inner, inside))
        inside = replace(inside, repeated=True, may_search=False, temporaries=frozenset())
        hosted = walk.map_bodies(stmt, lambda inner: self.body(inner, inside))
        inner = (each for each in walk.statements(walk.bodies(stmt)[0]) if isinstance(each, For | While))
        has_exits = any(free_exits(each.body) for each in inner)
        if has_exits and self._has_kernels(hosted):
            return walk.map_bodies(stmt, lambda inner: self.body(inner, replace(inside, may_search=True)))
        return hosted

    def _regions_in(self, body: Iterable[Stmt]) -> list[ScheduledRegion]:
        labels = (stmt.label for stmt in walk.statements(body) if isinstance(stmt, Block))
        return [self.regions[label] for label in labels if label in self.regions]

    def _has_kernels(self, stmt: Stmt) -> bool:
        return any(is_parallel(scheduled.tree) for scheduled in self._regions_in([stmt]))

    def _region(self, body: Body, place: _Place) -> Body:
        """Where opaque statements hide parallel loops, the loops around them go to the host."""
        marked = self._scheduled(body, place)
        if not marked:
            return marked
        scheduled = self._regions_in(marked)[0]
        if self.planner.is_thorough and (rewritten := self._with_idioms(scheduled, place)):
            return rewritten
        if place.may_rename and self.planner.is_thorough and (renamed := self._renamed(scheduled, place)):
            return renamed
        if not _may_hide_parallelism(scheduled):
            return marked
        if len(body) > 1:
            head, rest = body[:1], body[1:]
            return (
                *self._region(head, place.before(rest).beside(rest)),
                *self._region(rest, place.beside(head)),
            )
        hosted = self._hosted(body[0], place)
        still_hides = any(map(_may_hide_parallelism, self._regions_in([hosted])))
        if not self._has_kernels(hosted) or (still_hides and is_parallel(scheduled.tree)):
            return marked
        return (hosted,)

    def _with_idioms(self, scheduled: ScheduledRegion, place: _Place) -> Body | None:
        if scheduled.region.premise != build.TRUE:
            return None
        for proposal in proposals(scheduled.region, scheduled.tree, self.options, self.names):
            marked = self._rewritten(proposal.body, place)
            trees = [each.tree for each in self._regions_in(marked)]
            # Ordered code on a CPU is faster than kernels among which one thread runs a loop.
            if is_spread(trees, proposal.counter) and (
                is_parallel(scheduled.tree) or not any(map(_has_serial_loop, trees))
            ):
                self.verdicts[proposal.counter] = proposal.verdict
                return marked
        return None

    def _renamed(self, scheduled: ScheduledRegion, place: _Place) -> Body | None:
        """The region with more storage for some array, if that makes it more parallel."""
        if scheduled.region.premise != build.TRUE:  # the rewritten code would also run where it fails
            return None
        scratch = functools.partial(with_private_scratch, temporaries=place.temporaries)
        for propose in (scratch, with_snapshots):
            # A copy of a whole array costs a CPU more than its cores gain, unless it allows a contraction.
            is_costly = propose is with_snapshots and self.options.target == "cpu"
            if is_costly and not _has_deep_update(scheduled.region):
                break
            if body := propose(scheduled.region, self.names):
                marked = self.body(body, replace(place, may_rename=False))
                trees = [each.tree for each in self._regions_in(marked)]
                is_worth_it = not is_costly or _contractions(trees) > _contractions([scheduled.tree])
                if is_worth_it and sequential_work(trees) < sequential_work([scheduled.tree]):
                    return marked
        return None

    def _scheduled(self, body: Body, place: _Place) -> Body:
        region = model_region(body, place.scope, self.owners, self.names, self.planner.is_thorough)
        if not region.statements:
            return ()
        written = sorted(
            (item for item in walk.written_by(body) if isinstance(item, Var)), key=lambda v: v.name
        )
        live_in = place.before(body).live_after
        incoming, outgoing = (tuple(v for v in written if v in live) for live in (live_in, place.live_after))
        region, tree = self._planned(region, place)
        validate(region, tree)
        label = self.names.fresh("region")
        homes = assign_homes(region, tree, {*incoming, *outgoing}, place.temporaries)
        self.regions[label] = ScheduledRegion(region, tree, homes, incoming, outgoing)
        return (Block(label, body),)

    def _planned(self, region: Region, place: _Place) -> tuple[Region, Node]:
        """Before a loop is left to one thread, guards rule out the dependences that this call lacks."""

        def without(dropped: Collection[Dependence]) -> tuple[Region, Node]:
            rest = replace(region, dependences=tuple(d for d in region.dependences if d not in dropped))
            return rest, self.planner.plan(Group.of(rest), place.repeated)

        cautious = without(())
        if not self.planner.is_thorough or not _has_serial_loop(cautious[1]):
            return cautious
        avoidable = avoidable_dependences(region)
        if not avoidable or loops_in_order((hopeful := without(avoidable))[1]) >= loops_in_order(cautious[1]):
            return cautious
        absent = [
            d
            for d, condition in avoidable.items()
            if region.scope.witness.assume(
                condition, f"the iterations' accesses to `{source_name(d.source.storage.name)}` do not meet"
            )
        ]
        return hopeful if len(absent) == len(avoidable) else without(absent) if absent else cautious


def _are_steady(loop: For, bounds: Iterable[Expr]) -> bool:
    written = walk.written_by(loop.body)
    return all(can_evaluate(bound) and written.isdisjoint(walk.variables(bound)) for bound in bounds)


def _has_deep_update(region: Region) -> bool:
    return any(each.update and len(each.statement.loops) > 2 for each in region.references)


def _contractions(trees: Iterable[Node]) -> int:
    kernels = (node for tree in trees for node in outside_kernels(tree) if isinstance(node, Parallel))
    return sum(isinstance(node.mapping, Contraction) for node in kernels)


def _has_serial_loop(tree: Node) -> bool:
    return any(isinstance(node, Serial) and loops_in_order(node) for node in outside_kernels(tree))


def _may_hide_parallelism(scheduled: ScheduledRegion) -> bool:
    """Whether one thread runs nested loops about which the model knows too little."""
    vague = {r.statement for r in scheduled.region.references if not all(a.is_affine for a in r.accesses)}
    return any(
        statement.loops
        and (walk.has_loop(statement.body) or (statement in vague and len(statement.loops) > 1))
        for node in outside_kernels(scheduled.tree)
        if isinstance(node, Serial)
        for statement in node.group.statements
    )


def _parts(body: Body, scope: Scope) -> list[tuple[bool, Body]]:
    """Runs of statements that form a region, and single statements for the host, in a valid order."""
    parts: list[tuple[bool, Body]] = []
    pending: list[Stmt] = []
    reads: set[Storage] = set()
    writes: set[Storage] = set()
    size = 0

    def close_region() -> None:
        nonlocal size
        if pending:
            parts.append((True, tuple(pending)))
        for collection in (pending, reads, writes):
            collection.clear()
        size = 0

    for stmt in body:
        renew_budget()
        own_reads, own_writes = walk.read_by([stmt]), walk.written_by([stmt])
        own_size = sum(1 for inner in walk.statements([stmt]) if walk.targets(inner))
        if _belongs_in_region(stmt, scope, own_writes):
            # An integer that a region writes cannot be a parameter of that region.
            needed = (own_reads - own_writes) & writes | (reads - writes) & own_writes
            if size + own_size > MOST_STATEMENTS // 2 or any(
                isinstance(v, Var) and v.type.is_integer for v in needed
            ):
                close_region()
            pending.append(stmt)
            reads.update(own_reads)
            writes.update(own_writes)
            size += own_size
            continue
        can_go_first = (
            isinstance(stmt, Assign | Allocate)
            and writes.isdisjoint(own_reads | own_writes)
            and reads.isdisjoint(own_writes)
        )
        if not can_go_first:
            close_region()
        parts.append((False, (stmt,)))
    close_region()
    return parts


def _belongs_in_region(stmt: Stmt, scope: Scope, writes: set[Storage]) -> bool:
    if free_exits([stmt]):
        return False
    if isinstance(stmt, For):
        return region_scope((stmt,), scope).inside(stmt) is not None
    return not walk.has_loop([stmt]) and any(isinstance(item, Array) for item in writes)
