"""`for` and `while`. A body is translated again until the bindings at its head hold for every iteration."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass

from polyacc.frontend.python import branches, views
from polyacc.frontend.python.assignments import assign_to
from polyacc.frontend.python.context import Bindings, Context, Edge, Loop, PathEnds
from polyacc.frontend.python.conversions import as_index
from polyacc.frontend.python.expressions import condition, evaluate, evaluate_all, is_invalid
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
    Static,
    Value,
    View,
    as_number,
    describe,
    integer,
)
from polyacc.frontend.python.variables import meet, narrowed, new_selector, selectors_in, settle, switch
from polyacc.ir import Block, Body, Const, Exit, Expr, For, If, Op, Stmt, Var, While, build

_MAX_PASSES = 64


@dataclass(frozen=True, slots=True)
class _Iteration:
    start: Expr
    stop: Expr
    step: Expr
    #: The loop variable's value for a value of the counter.
    item: Callable[[Expr], Value]


@dataclass(frozen=True, slots=True)
class _Settled:
    """A loop's body, translated for bindings that hold at every iteration."""

    body: Body
    loop: Loop
    head: Bindings


def for_loop(cx: Context, site: Site, stmt: ast.For) -> None:
    try:
        iteration = _iteration(cx, stmt.iter)
    except Refusal as refusal:
        cx.report(stmt.iter, refusal)
        iteration = _unknown(cx)
    trips = views.trip_count(iteration.start, iteration.stop, iteration.step)
    if trips == views.ZERO:
        cx.translate_block(cx, stmt.orelse)
        return
    counters: list[Var] = []

    def begin() -> None:
        assign_to(cx, stmt.target, iteration.item(counters[-1]))

    def new_pass() -> None:
        # A counter of its own, so that a view made from it differs from that of the pass before.
        counters.append(cx.names.variable(_counter_name(stmt)))
        cx.fixed.add(counters[-1])
        if _never_negative(site, iteration):
            cx.naturals.add(counters[-1])

    settled = _settle(cx, site, stmt, new_pass, begin, lambda: cx.ended_counters.update(counters))
    code = For(
        counters[-1], iteration.start, iteration.stop, iteration.step, settled.body, position=site.position
    )
    after = _after_an_iteration(settled) if isinstance(trips, Const) else settled.head
    _finish(cx, site, stmt, settled.loop, [code], after)


def _never_negative(site: Site, iteration: _Iteration) -> bool:
    if not isinstance(iteration.step, Const):
        return False
    least = iteration.start if iteration.step.value > 0 else build.add(iteration.stop, 1)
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
    head = entry.bindings
    reported, returned = len(cx.diagnostics), len(frame.returns.edges)
    for _ in range(_MAX_PASSES):
        del cx.diagnostics[reported:], frame.returns.edges[returned:]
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


def _unknown(cx: Context) -> _Iteration:
    """Stands in for a refused header, so that the faults in the body are reported too."""
    return _Iteration(views.ZERO, cx.names.variable("unknown"), views.ONE, lambda counter: INVALID)


def _iteration(cx: Context, node: ast.expr) -> _Iteration:
    site = cx.site(node)
    match node:
        case ast.Call(ast.Name() | ast.Attribute() as function, arguments, []):
            with cx.branch():
                callee = evaluate(cx, function)
            if callee == Static(range):
                return _range(cx, site, evaluate_all(cx, arguments))
            if callee == Static(reversed) and len(arguments) == 1:
                return _reversed(_iteration(cx, arguments[0]))
        case ast.List(listed):
            node = ast.copy_location(ast.Tuple(listed), node)
    value = settle(cx, site, evaluate(cx, node))
    match value:
        case _ if is_invalid(value):
            return _unknown(cx)
        case View(_, _, (axis, *_)) as view:
            return _Iteration(views.ZERO, axis.extent, views.ONE, lambda at: views.item(site, view, at))
        case tuple() as items:
            return _Iteration(
                views.ZERO,
                build.const(len(items)),
                views.ONE,
                lambda at: branches.item_at(cx, site, items, at),
            )
    raise Refusal(f"a loop over {describe(value)} is not supported", "loop over a range, an array or a tuple")


def _range(cx: Context, site: Site, arguments: list[Value]) -> _Iteration:
    if is_invalid(*arguments):
        return _unknown(cx)
    if not 1 <= len(arguments) <= 3:
        raise Refusal(f"`range` takes 1 to 3 arguments, not {len(arguments)}")
    bounds = [as_index(site, as_number(argument), "an argument of `range`") for argument in arguments]
    start, stop, step = (views.ZERO, *bounds, views.ONE) if len(bounds) == 1 else (*bounds, views.ONE)[:3]
    cx.check(site, build.apply(Op.NE, step, 0), ValueError, "range() arg 3 must not be zero")
    return _Iteration(start, stop, step, integer)


def _reversed(forward: _Iteration) -> _Iteration:
    start, step = forward.start, forward.step
    if step == views.ONE:
        last = build.sub(forward.stop, 1)
    else:
        last = build.add(start, build.mul(build.sub(views.trip_count(start, forward.stop, step), 1), step))
    return _Iteration(last, build.sub(start, step), build.apply(Op.NEG, step), forward.item)


def _counter_name(loop: ast.For) -> str:
    """Reports print the counter's values under this name, so it is the target's only if they are the same."""
    match loop:
        case ast.For(ast.Name(name), ast.Call(ast.Name("range"))):
            return name
        case ast.For(ast.Tuple([ast.Name(name), _]), ast.Call(ast.Name("enumerate"), [_], [])):
            return name
    return "iteration"
