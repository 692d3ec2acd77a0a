"""Takes the tests for a grid's edges out of a vector loop.

`if j == 0`, `min(j + 1, n - 1)`, `(j + 1) % n` and the check of `x[j + delay[i]]` each go one way in all
but a few iterations. The others get a loop without them, whose accesses are contiguous and need no masks.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import replace

from polyacc.ir import (
    INDEX,
    Apply,
    Array,
    Assign,
    Body,
    Const,
    Expr,
    For,
    If,
    Load,
    Names,
    Op,
    Select,
    Stmt,
    Subscript,
    Var,
    build,
    walk,
)
from polyacc.ir.evaluate import evaluate
from polyacc.ir.operations import COMPARISONS
from polyacc.lower.cpu.marks import InteriorIf, MarkedFor
from polyacc.lower.elements import always_evaluated
from polyacc.lower.launch import ONE
from polyacc.model.statements import Statement
from polyacc.schedule.cpu.costs import moves

#: A guess at a value that only the running code knows.
_UNKNOWN = 1009
#: Offsets from the data up to this size cannot make a bound overflow.
_FAR = 1 << 40
_SUMS = (Op.ADD, Op.SUB, Op.NEG)


def with_interior(statement: Statement, body: Body, step: Mapping[Var, int]) -> Body:
    """The statement's `body`, and a simpler one for the instances that are like the middle one."""
    middle = _middle(statement)
    margins: dict[Expr, None] = {}
    changing = {*step, *walk.written_by(body)}

    def usual_value(gap: Expr) -> int | None:
        """None unless it is linear. Its offsets from the data are guessed to be small, and tested."""
        offsets = [term for term in _terms(gap) if statement.scope.form(term) is None]
        if offsets and not (moves(gap, step) and _can_precede(offsets, body, changing)):
            return None
        known = _without(gap, offsets)
        if not _is_linear(known, statement):
            return None
        for offset in offsets:
            margins.update(dict.fromkeys([build.sub(_FAR, offset), build.add(offset, _FAR)]))
        return evaluate(known, middle)

    def settle(expr: Expr) -> Expr:
        match expr:
            case Apply(op, (left, right)) if op in COMPARISONS | {Op.MIN, Op.MAX} and left.type is INDEX:
                gap = build.sub(left, right)
                if (at := usual_value(gap)) is not None and (margin := _margin(op, gap, at)):
                    margins[margin] = None
                    if op in COMPARISONS:
                        return build.apply(op, at, 0)
                    return left if (at >= 0) == (op is Op.MAX) else right
            case Subscript(index, extent) if moves(index, step) and statement.scope.form(extent):
                if (at := usual_value(index)) is not None and at >= 0:
                    margins.update(dict.fromkeys([index, build.sub(build.sub(extent, 1), index)]))
                    return index
        return build.fold(expr)

    def taken(stmt: Stmt) -> Body:
        if isinstance(stmt, If) and isinstance(stmt.condition, Const):
            return stmt.then if stmt.condition.value else stmt.otherwise
        return (stmt,)

    if walk.has_loop(body):
        return body
    simpler = walk.rewrite_statements(walk.rewrite_expressions(body, settle), taken)
    if walk.variables(*margins).isdisjoint(step):
        return body
    return (InteriorIf(build.all_of(build.apply(Op.GE, margin, 0) for margin in margins), simpler, body),)


def _terms(expr: Expr) -> Iterator[Expr]:
    if isinstance(expr, Apply) and expr.op in _SUMS:
        yield from (term for operand in expr.operands for term in _terms(operand))
    else:
        yield expr


def _without(expr: Expr, terms: Collection[Expr]) -> Expr:
    if terms and isinstance(expr, Apply) and expr.op in _SUMS:
        return build.apply(expr.op, *(_without(operand, terms) for operand in expr.operands))
    return build.const(0) if expr in terms else expr


def _can_precede(values: Sequence[Expr], body: Body, changing: Set[Var | Array]) -> bool:
    """Whether they can be worked out before a loop with this body. An element it skips may not exist."""
    certain = {part for stmt in body for expr in walk.inputs(stmt) for part in always_evaluated(expr)}
    loads = (part for part in walk.subexpressions(*values) if isinstance(part, Load))
    return (
        changing.isdisjoint(walk.storages(*values))
        and not walk.can_fault(*values)
        and certain.issuperset(loads)
    )


def _middle(statement: Statement) -> dict[str, int | float]:
    values: dict[str, int | float] = defaultdict(lambda: _UNKNOWN, statement.scope.witness.values)
    for loop in statement.loops:
        values[loop.counter.name] = (evaluate(loop.start, values) + evaluate(loop.stop, values)) // 2
    return values


def _is_linear(gap: Expr, statement: Statement) -> bool:
    """In the counters, of which it has some. What the model has a form for cannot overflow."""
    slopes = [_slope(gap, counter) for counter in statement.counters]
    return any(slopes) and None not in slopes and statement.scope.form(gap) is not None


def _margin(op: Op, gap: Expr, usual: int) -> Expr | None:
    """A value that is not negative wherever `gap op 0` comes out as it does for the usual gap."""
    if op in (Op.EQ, Op.NE) and usual == 0:
        return None
    if usual > 0 or (usual == 0 and op not in (Op.LE, Op.GT)):
        return build.sub(gap, int(op in (Op.EQ, Op.NE, Op.LE, Op.GT)))
    return build.sub(-int(op in (Op.EQ, Op.NE, Op.LT, Op.GE)), gap)


def _slope(expr: Expr, counter: Var) -> int | None:
    match expr:
        case _ if counter not in walk.variables(expr):
            return 0
        case Var():
            return 1
        case Apply(Op.NEG, (inner,)):
            return _slope(Apply(Op.MUL, (inner, build.const(-1)), INDEX), counter)
        case Apply(Op.MUL, (Const(factor), inner) | (inner, Const(factor))):
            slope = _slope(inner, counter)
            return None if slope is None else slope * int(factor)
        case Apply(Op.ADD | Op.SUB as op, (left, right)):
            a, b = _slope(left, counter), _slope(right, counter)
            return None if a is None or b is None else a + b if op is Op.ADD else a - b
    return None


def split_at_edges(loop: MarkedFor, names: Names) -> Body:
    """A parallel loop as one over its interior, and one that runs for either edge."""
    tests = [stmt for stmt in walk.statements(loop.body) if isinstance(stmt, InteriorIf)]
    if not tests or loop.step != ONE or any(each.update and each.update.flipped for each in loop.loop.sums):
        return (loop,)
    margins = list(_margins_in(loop.body))
    slopes = [_slope(margin, loop.counter) for margin in margins]
    whole = _arms(loop.body, is_interior=False)
    if None in slopes or not _can_precede(margins, whole, walk.changed_by(loop.body)):
        return (loop,)
    rests = (build.substitute(margin, {loop.counter: build.const(0)}) for margin in margins)
    lows, highs, conditions = solved([(slope or 0, rest) for slope, rest in zip(slopes, rests, strict=True)])
    low, high, side = names.variable("low"), names.variable("high"), names.variable("side")
    end = build.maximum(build.minimum(loop.stop, *(build.add(each, 1) for each in highs)), low)
    is_first = build.apply(Op.EQ, side, 0)
    start, stop = build.select(is_first, loop.start, high), build.select(is_first, low, loop.stop)
    edge = replace(loop, start=start, stop=stop, body=whole, keep_rolled=True)
    parts = (
        Assign(low, build.minimum(build.maximum(loop.start, *lows), loop.stop)),
        Assign(high, build.select(build.all_of(conditions), end, low)),
        replace(loop, start=low, stop=high, body=_arms(loop.body, is_interior=True)),
        For(side, build.const(0), build.const(2), ONE, (edge,), keep_rolled=True),
    )
    return (If(build.apply(Op.LT, loop.start, loop.stop), parts),)


def _margins_in(body: Body) -> Iterator[Expr]:
    """Those within a short loop are linear in its counter, and so least in its first or last iteration."""
    for stmt in body:
        if isinstance(stmt, InteriorIf):
            yield from _conjuncts(stmt.condition)
            continue
        for margin in (margin for inner in walk.bodies(stmt) for margin in _margins_in(inner)):
            if isinstance(stmt, For) and _slope(margin, stmt.counter):
                ends = (stmt.start, build.sub(stmt.stop, 1))
                yield from (build.substitute(margin, {stmt.counter: end}) for end in ends)
            else:
                yield margin


def _conjuncts(condition: Expr) -> Iterator[Expr]:
    """The margins of an interior's condition, some of which may have been folded."""
    match condition:
        case Select(first, second, build.FALSE):
            yield from (*_conjuncts(first), *_conjuncts(second))
        case Apply(Op.GE, (margin, _)):
            yield margin
        case _:
            yield build.const(0 if condition == build.TRUE else -1)


def _arms(body: Body, is_interior: bool) -> Body:
    def rule(stmt: Stmt) -> Body:
        return (stmt.then if is_interior else stmt.otherwise) if isinstance(stmt, InteriorIf) else (stmt,)

    return walk.rewrite_statements(body, rule)


def solved(inequalities: Sequence[tuple[int, Expr]]) -> tuple[tuple[Expr, ...], ...]:
    """What all `factor * x + rest >= 0` ask of x: lower bounds, upper bounds, and other conditions."""
    return (
        tuple(
            build.apply(Op.NEG, build.apply(Op.FLOOR_DIV, rest, by)) for by, rest in inequalities if by > 0
        ),
        tuple(build.apply(Op.FLOOR_DIV, rest, -by) for by, rest in inequalities if by < 0),
        tuple(build.apply(Op.GE, rest, 0) for by, rest in inequalities if by == 0),
    )
