"""`for` and `while`. A body is translated again until the bindings at its head hold for every iteration."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace

from polyacc.frontend.python import branches, views
from polyacc.frontend.python.arrays.carried import Homes
from polyacc.frontend.python.assignments import assign_to
from polyacc.frontend.python.context import Bindings, Context, Edge, Loop, PathEnds
from polyacc.frontend.python.expressions import condition
from polyacc.frontend.python.iteration import Level, check_ends_evenly, iteration_of
from polyacc.frontend.python.kinds import BOOL
from polyacc.frontend.python.liveness import assigned_in, read_in
from polyacc.frontend.python.powers import is_natural
from polyacc.frontend.python.values import (
    INVALID,
    UNBOUND,
    MaybeBound,
    Mixed,
    Refusal,
    Scalar,
    Site,
    Value,
)
from polyacc.frontend.python.variables import leaves, meet, narrowed, new_selector, selectors_in, switch
from polyacc.ir import Block, Body, Const, Exit, Expr, For, If, Stmt, Var, While, build

_MAX_PASSES = 64


@dataclass(frozen=True, slots=True)
class _Settled:
    """A loop's body, translated for bindings that hold at every iteration."""

    body: Body
    loop: Loop
    head: Bindings


def for_loop(cx: Context, site: Site, stmt: ast.For) -> None:
    iteration = iteration_of(cx, stmt.iter)
    if not any(isinstance(node, ast.Break | ast.Return) for node in ast.walk(stmt)):
        check_ends_evenly(cx, site, iteration)
        iteration = replace(iteration, ends_evenly=build.TRUE)
    levels = iteration.levels
    if any(level.trips == views.ZERO for level in levels):
        check_ends_evenly(cx, site, iteration)
        cx.translate_block(cx, stmt.orelse)
        return
    counters: list[Var] = []

    def begin() -> None:
        assign_to(cx, stmt.target, iteration.item(counters[-len(levels) :]))

    def new_pass() -> None:
        # Counters of its own, so that a view made from them differs from that of the pass before.
        for level, name in zip(levels, _counter_names(stmt, len(levels)), strict=True):
            counters.append(cx.names.variable(name))
            cx.fixed.add(counters[-1])
            if _never_negative(site, level):
                cx.naturals.add(counters[-1])

    settled = _settle(cx, site, stmt, new_pass, begin, lambda: cx.ended_counters.update(counters))
    code = settled.body
    for depth, level in enumerate(reversed(levels), 1):
        start = build.add(counters[-depth - 1], level.start) if level.follows else level.start
        code = (For(counters[-depth], start, level.stop, level.step, code, position=site.position),)
    with cx.branch() as exhausted:
        check_ends_evenly(cx, site, iteration)
    always_runs = all(isinstance(level.trips, Const) and not level.follows for level in levels)
    after = _after_an_iteration(settled) if always_runs else settled.head
    _finish(cx, site, stmt, settled.loop, [*code, *exhausted], after)


def _never_negative(site: Site, level: Level) -> bool:
    if not isinstance(level.step, Const):
        return False
    least = level.start if level.step.value > 0 else build.add(level.stop, 1)
    return is_natural(site, least) == build.TRUE


def _after_an_iteration(settled: _Settled) -> Bindings | None:
    """The bindings at the head, less what holds only before the first iteration."""
    edges = settled.loop.continues.edges
    if not edges:
        return None
    bindings = dict(settled.head)
    for name in settled.loop.carried & bindings.keys():
        value, arriving = bindings[name], [edge.bindings.get(name, UNBOUND) for edge in edges]
        if isinstance(value, MaybeBound) and all(isinstance(one, Scalar | Mixed) for one in arriving):
            value = value.value
        if isinstance(value, Mixed):
            for case in value.cases:
                if all(isinstance(one, Scalar) and one.kind == case.value.kind for one in arriving):
                    value = case.value
        bindings[name] = value
    return bindings


def while_loop(cx: Context, site: Site, stmt: ast.While) -> None:
    tests: list[tuple[list[Stmt], Expr]] = []

    def new_pass() -> None:
        names = sorted(read_in(stmt.test) & cx.bindings.keys())

        def test(values: Value) -> Value:
            assert isinstance(values, tuple)
            cx.bindings.update(zip(names, values, strict=True))
            return Scalar(condition(cx, stmt.test), BOOL)

        holds: Expr = build.FALSE
        with cx.branch() as code:
            result = branches.for_each_option(cx, site, tuple(cx.bindings[name] for name in names), test)
            holds = result.expr if isinstance(result, Scalar) else holds
        tests.append((code, holds))

    def begin() -> None:
        if tests[-1][1] == build.FALSE:
            raise PathEnds

    settled = _settle(cx, site, stmt, new_pass, begin, lambda: None)
    before, holds = tests[-1]
    code: Stmt = While(holds, settled.body, position=site.position)
    if before:
        label = cx.names.fresh("while")
        leave = If(build.negate(holds), (Exit(label, position=site.position),), position=site.position)
        forever = While(build.TRUE, (*before, leave, *settled.body), position=site.position)
        code = Block(label, (forever,), position=site.position)
    _finish(cx, site, stmt, settled.loop, [code], None if holds == build.TRUE else settled.head)


def _settle(
    cx: Context,
    site: Site,
    stmt: ast.For | ast.While,
    new_pass: Callable[[], None],
    begin: Callable[[], None],
    end_pass: Callable[[], None],
) -> _Settled:
    """`new_pass` and `end_pass` surround each translation. `begin` starts each version of the body."""
    frame = cx.frame
    carried = assigned_in(stmt) & frame.liveness.at_head[stmt]
    selector = new_selector(cx)
    entry = cx.edge()
    head, homes = entry.bindings, Homes(cx, site, stmt, carried)
    reported, returned = len(cx.diagnostics), len(frame.returns.edges)
    for _ in range(_MAX_PASSES):
        del frame.returns.edges[returned:]
        if INVALID not in leaves(tuple(head.values())):  # what is spoilt already is not refused again
            del cx.diagnostics[reported:]
        loop = Loop(cx.target("break"), cx.target("continue"), carried)
        with cx.branch(head):
            new_pass()
        frame.loops.append(loop)
        arms = []
        for option in range(selectors_in(head.values()).get(selector, 1)):
            with cx.branch({name: narrowed(value, selector, option) for name, value in head.items()}) as code:
                arms.append(code)
                begin()
                cx.translate_block(cx, stmt.body)
                loop.continues.edges.append(cx.edge())
        frame.loops.pop()
        end_pass()
        loop.continues.edges = homes.edges(loop.continues.edges, tuple(switch(site, selector, arms)))
        # What held at the head so far takes part, so that the bindings only ever widen.
        edges = [entry, Edge(cx.names.fresh("edge"), head), *loop.continues.edges]
        wider = {**head, **meet(cx, site, edges, carried, selector)}
        if wider == head:
            body = Block(loop.continues.label, tuple(switch(site, selector, arms)), position=site.position)
            return _Settled((body,), loop, head)
        head = wider
    raise Refusal(
        "the types of this loop's variables do not settle", "give each its final type before the loop"
    )


def _finish(
    cx: Context, site: Site, stmt: ast.For | ast.While, loop: Loop, code: list[Stmt], after: Bindings | None
) -> None:
    """Emits the loop and its `else`. `after` is None where only `break` can leave it."""
    edges = list(loop.breaks.edges)
    with cx.branch(after) as rest:
        if after is not None:
            cx.translate_block(cx, stmt.orelse)
            edges.insert(0, cx.edge())
    cx.code.append(Block(loop.breaks.label, (*code, *rest), position=site.position))
    cx.bindings.update(meet(cx, site, edges, assigned_in(stmt) & cx.frame.liveness.after[stmt]))


def _counter_names(loop: ast.For, depth: int) -> list[str]:
    """Reports print a counter's values under its name, so that is a target's only if they are the same."""
    spelled = ast.unparse(loop.iter.func).rpartition(".")[2] if isinstance(loop.iter, ast.Call) else ""
    match loop.target, loop.iter:
        case ast.Name(name), _ if spelled in ("range", "prange"):
            return [name]
        case ast.Tuple([ast.Name(name), _]), ast.Call(_, [_], []) if spelled == "enumerate" and depth == 1:
            return [name]
        case ast.Tuple(targets), _ if spelled == "ndindex" and len(targets) == depth:
            return [target.id if isinstance(target, ast.Name) else "iteration" for target in targets]
    return ["iteration"] * depth
