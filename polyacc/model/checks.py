"""Turns checks into guards, and puts subscripts, bounds and conditions in the form that isl can take."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from polyacc.ir import (
    WRONG_SIZE,
    Apply,
    Assign,
    Body,
    Cast,
    Check,
    Checked,
    Expr,
    Fault,
    For,
    If,
    Load,
    Op,
    Select,
    Stmt,
    Subscript,
    Type,
    Var,
    build,
    walk,
)
from polyacc.ir.operations import COMPARISONS
from polyacc.model.context import renew_budget
from polyacc.model.periodic import without_division
from polyacc.model.ranges import within
from polyacc.model.scope import Scope
from polyacc.model.widen import widened
from polyacc.normalize.propagate import propagate
from polyacc.normalize.witness import USUAL_SIZES

_ZERO = build.const(0)


def remove_checks(body: Body, scope: Scope) -> Body:
    return tuple(new for stmt in body for new in _statement(stmt, scope))


def remove_checks_and_settle_sizes(body: Body, scope: Scope) -> Body:
    """A size that is settled gets short enough to be copied into the next, which may then be settled too."""
    while True:
        unsettled = _count_unsettled(body)
        body = remove_checks(body, scope)
        if _count_unsettled(body) >= unsettled:
            return body
        body = propagate(body, scope.witness)


def _count_unsettled(body: Body) -> int:
    return sum(isinstance(expr, Select) and expr.is_about_sizes for expr in walk.expressions(body))


def _statement(stmt: Stmt, scope: Scope) -> Iterable[Stmt]:
    renew_budget()
    stmt = walk.map_expressions(stmt, lambda expr: simplified(expr, scope))
    match stmt:
        case Check(condition, fault) if _always_holds(condition, fault, scope):
            return []
        case Assign(Load() as target, value) if target.array not in walk.storages(value):
            indices = (
                without_division(each, scope) if scope.knows(each) else each for each in target.indices
            )
            return [replace(stmt, target=replace(target, indices=tuple(indices)))]
        case If(condition, then, otherwise):
            holds, fails = scope.branches(condition)
            return [replace(stmt, then=remove_checks(then, holds), otherwise=remove_checks(otherwise, fails))]
        case For():
            loop = replace(stmt, start=_index(stmt.start, scope), stop=_index(stmt.stop, scope))
            return [replace(loop, body=remove_checks(loop.body, scope.inside(loop) or scope))]
    return [walk.map_bodies(stmt, lambda body: remove_checks(body, scope))]


def _index(expr: Expr, scope: Scope) -> Expr:
    return widened(scope, expr) or expr


def _always_holds(condition: Expr, fault: Fault, scope: Scope) -> bool:
    fails = scope.branches(condition)[1]
    reason = f"line {fault.position.line} raises no {fault.kind}"
    return fails is not scope and not walk.can_fault(condition) and scope.never(fails.domain, reason)


def simplified(expr: Expr, scope: Scope) -> Expr:
    """Without the checks that guards settle, and with its subscripts and comparisons widened."""
    if isinstance(expr, Select):
        condition = simplified(expr.condition, scope)
        holds, fails = scope.branches(condition)
        then = simplified(expr.then, holds)
        if (
            expr.is_about_sizes
            and scope.knows(condition)
            and fails is not scope
            and scope.never(fails.domain, USUAL_SIZES)
        ):
            return then
        return build.fold(walk.with_operands(expr, (condition, then, simplified(expr.otherwise, fails))))
    expr = walk.with_operands(expr, tuple([simplified(operand, scope) for operand in walk.operands(expr)]))
    match expr:
        case Subscript():
            return _subscript(expr, scope)
        case Checked(value, condition, fault) if _always_holds(condition, fault, scope):
            return value
        case Cast(value, Type.BOOL) if value.type.is_integer and scope.knows(value):
            return simplified(build.apply(Op.NE, value, 0), scope)
        case Apply(op, (left, right)) if op in COMPARISONS and left.type.is_integer and scope.knows(expr):
            a, b = widened(scope, left), widened(scope, right)
            if a is not None and b is not None:
                return build.apply(op, a, b)
    return expr


def _subscript(subscript: Subscript, scope: Scope) -> Expr:
    index, extent = _index(subscript.index, scope), _index(subscript.extent, scope)
    line = subscript.fault.position.line
    if walk.can_fault(extent):
        return subscript
    from_start = within(scope, index, _ZERO, None, f"no subscript at line {line} is negative")
    in_range = f"the subscripts at line {line} are in range"
    last = build.sub(extent, 1)
    if from_start and within(scope, index, None, last, in_range):
        return index
    may_wrap = subscript.from_end and not from_start
    if may_wrap and scope.knows(index) and within(scope, index, build.apply(Op.NEG, extent), last, in_range):
        return build.select(build.apply(Op.LT, index, 0), build.add(index, extent), index)
    return Subscript(index, extent, may_wrap, subscript.fault)


def may_stop_regardless_of_data(body: Body) -> bool:
    """Whether a check that is left could fail because of the sizes alone, or ask for another call."""
    tainted: set[Var] = set()
    while _spread_taint(body, tainted, under_data=False):
        pass
    for node in (*walk.statements(body), *walk.expressions(body)):
        if isinstance(node, Check | Checked | Subscript):
            tested = node.index if isinstance(node, Subscript) else node.condition
            if node.fault.kind == WRONG_SIZE or not _reads_data([tested], tainted):
                return True
    return False


def _reads_data(exprs: Iterable[Expr], tainted: set[Var]) -> bool:
    return any(
        isinstance(e, Load) or (isinstance(e, Var) and e in tainted) for e in walk.subexpressions(*exprs)
    )


def _spread_taint(body: Body, tainted: set[Var], under_data: bool) -> bool:
    """Adds the variables that depend on array elements. Says whether there were new ones."""
    before = len(tainted)
    for stmt in body:
        depends = under_data or _reads_data(walk.inputs(stmt), tainted)
        if depends:
            written = (stmt.counter,) if isinstance(stmt, For) else walk.targets(stmt)
            tainted.update(place for place in written if isinstance(place, Var))
        for inner in walk.bodies(stmt):
            _spread_taint(inner, tainted, depends)
    return len(tainted) > before
