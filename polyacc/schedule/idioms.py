"""Offers the rewrites of `model/idioms` for the loops that a schedule leaves in order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from polyacc.ir import Body, Const, For, If, Names, Op, Stmt, Var, build, walk
from polyacc.ir.program import WARP_SIZE
from polyacc.model.dependences import Kind
from polyacc.model.idioms.extremes import rewrite_extreme
from polyacc.model.idioms.nests import Nested, Rewrite, nested_statements
from polyacc.model.idioms.scatters import rewrite_last_writers
from polyacc.model.idioms.spellings import as_branches, changes_its_test
from polyacc.model.region import Region
from polyacc.model.scope import Scope
from polyacc.options import Options
from polyacc.schedule.tree import Node, Parallel, Rows, path_to

#: The iterations that cost about as much as a launch and the wait for its result.
_LAUNCH_ON_GPU, _LAUNCH_ON_CPU, _TINY_LAUNCH = 1 << 22, 1 << 16, 5


@dataclass(frozen=True)
class Verdict:
    """What `explain` says of a rewritten loop."""

    fate: str
    reason: str


@dataclass(frozen=True)
class Proposal:
    #: The whole region, rewritten.
    body: Body
    counter: Var
    verdict: Verdict


def iterations_worth_a_launch(options: Options) -> int:
    if options.tiny_tiles:
        return _TINY_LAUNCH
    return _LAUNCH_ON_CPU if options.target == "cpu" else _LAUNCH_ON_GPU


def proposals(region: Region, tree: Node, options: Options, names: Names) -> Iterator[Proposal]:
    """One for each such loop that has idioms, from the outside in."""
    uncertain = {
        d.source.statement
        for d in region.dependences
        if d.kind is Kind.FALSE and d.source is d.sink
        if not all(access.certain and access.is_affine for access in d.source.accesses)
    }
    counters = {counter for statement in uncertain for counter in statement.counters}
    body = as_branches(region.body)
    for loop, scope in _loops(body, region.scope):
        may_have_any = loop.counter in counters or any(map(changes_its_test, walk.statements(loop.body)))
        if not may_have_any or is_brief(loop) or is_spread([tree], loop.counter):
            continue
        is_shared_out = any(is_spread([tree], counter) for counter in scope.counters - region.scope.counters)
        # Below a parallel loop, all there is to gain is that a GPU's lanes walk along memory together.
        if is_shared_out and (options.target == "cpu" or walk.has_loop(loop.body)):
            continue
        nest = list(nested_statements(loop, scope))
        if (rewrites := list(filter(None, _rewrites(loop, nest, options, names)))) and _pays(nest, options):
            verdict = Verdict(rewrites[0].fate, "; ".join(each.reason for each in rewrites))
            yield Proposal(_applied(body, loop, rewrites), loop.counter, verdict)


def is_brief(loop: For) -> bool:
    """Whether it has too few iterations in any call to be worth sharing out."""
    trips = build.sub(loop.stop, loop.start)
    return isinstance(trips, Const) and trips.value < WARP_SIZE and not walk.has_loop(loop.body)


def is_spread(trees: Iterable[Node], counter: Var) -> bool:
    """Whether all of a loop runs across threads, or across lanes that touch neighbouring memory."""
    found = []
    for tree in trees:
        for statement, free in tree.group.free_loops.items():
            if counter in statement.counters and (depth := statement.counters.index(counter)) in free:
                bands = [node for node in path_to(tree, statement) if isinstance(node, Parallel)]
                if bands and isinstance(rows := bands[0].mapping, Rows) and not rows.lanes_are_contiguous:
                    del bands[1:]
                found.append(any(node.band.spreads(statement, depth) for node in bands))
    return bool(found) and all(found)


def _loops(body: Body, scope: Scope) -> Iterator[tuple[For, Scope]]:
    """The affine ones, with the scope around each."""
    for stmt in body:
        if isinstance(stmt, For) and (inside := scope.inside(stmt)):
            yield stmt, scope
            yield from _loops(stmt.body, inside)
        elif isinstance(stmt, If):
            for arm, within in zip(walk.bodies(stmt), scope.branches(stmt.condition), strict=True):
                yield from _loops(arm, within)


def _rewrites(loop: For, nest: Sequence[Nested], options: Options, names: Names) -> Iterator[Rewrite | None]:
    unread = walk.written_by([loop]) - walk.read_by([loop])
    for each in nest:
        if extreme := rewrite_extreme(each, names):
            unread -= walk.written_by([each.stmt])
            yield extreme
    for item in sorted(unread, key=lambda item: item.name):
        # A core stores faster than it could first agree on the last writer with the others.
        if isinstance(item, Var) or options.target != "cpu":
            yield rewrite_last_writers(item, nest, names)


def _pays(nest: Sequence[Nested], options: Options) -> bool:
    """A core runs a short loop faster as it is written."""
    deepest = max(nest, key=lambda each: len(each.loops))
    if options.target != "cpu" or (numbering := deepest.numbering()) is None:
        return True
    is_long = build.apply(Op.GE, numbering.count, iterations_worth_a_launch(options))
    reason = f"the loop at line {deepest.loops[0].position.line} is long enough to share"
    return deepest.scope.witness.assume(is_long, reason)


def _applied(region: Body, loop: For, rewrites: Sequence[Rewrite]) -> Body:
    inside = {key: code for each in rewrites for key, code in each.inside.items()}

    def visit(body: Body) -> Iterator[Stmt]:
        for stmt in body:
            around = rewrites if stmt is loop else ()
            yield from (new for each in around for new in each.before)
            yield from inside[id(stmt)] if id(stmt) in inside else [walk.map_bodies(stmt, visit)]
            yield from (new for each in around for new in each.after)

    return tuple(visit(region))
