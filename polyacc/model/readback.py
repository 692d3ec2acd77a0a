"""What the expressions that isl generates mean as polyacc runs them, so that they can be checked."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import islpy as isl

from polyacc.errors import Unmodelled
from polyacc.model.context import EVERYTHING, symbol

# islpy's type stubs are wrong about its enumerations.
Kind: Any = isl.ast_expr_op_type
Leaf: Any = isl.ast_expr_type

_ARITHMETIC: dict[object, Callable[[isl.PwAff, isl.PwAff], isl.PwAff]] = {
    Kind.add: isl.PwAff.add,
    Kind.sub: isl.PwAff.sub,
    Kind.mul: isl.PwAff.mul,
    Kind.min: isl.PwAff.min,
    Kind.max: isl.PwAff.max,
    Kind.fdiv_q: lambda a, b: a.div(b).floor(),
    Kind.div: isl.PwAff.tdiv_q,
    Kind.pdiv_q: isl.PwAff.tdiv_q,
    Kind.pdiv_r: isl.PwAff.tdiv_r,
    # isl compares this remainder with zero alone, so its sign does not matter.
    Kind.zdiv_r: lambda a, b: a.sub(a.div(b).floor().mul(b)),
}


def require(is_right: bool) -> None:
    if not is_right:
        raise Unmodelled("the code that isl generated for it failed a check")


def operands(expr: isl.AstExpr) -> list[isl.AstExpr]:
    return [expr.get_op_arg(at) for at in range(expr.get_op_n_arg())]


def _kind(expr: isl.AstExpr) -> object:
    return expr.get_op_type() if expr.get_type() == Leaf.op else None


def value_of(expr: isl.AstExpr) -> isl.PwAff:
    if expr.get_type() == Leaf.int:
        return isl.PwAff.val_on_domain(EVERYTHING, expr.get_val())
    if expr.get_type() == Leaf.id:
        return symbol(expr.get_id().get_name())
    kind, parts = _kind(expr), operands(expr)
    if kind == Kind.minus:
        return value_of(parts[0]).neg()
    if kind in (Kind.cond, Kind.select):
        return where_true(parts[0]).indicator_function().cond(value_of(parts[1]), value_of(parts[2]))
    return functools.reduce(_ARITHMETIC[kind], map(value_of, parts))


def terms(expr: isl.AstExpr, kind: object) -> list[isl.PwAff]:
    """Those of a maximum or minimum. As separate limits they make one convex set, and not many pieces."""
    if _kind(expr) != kind:
        return [value_of(expr)]
    return [term for part in operands(expr) for term in terms(part, kind)]


def where_true(expr: isl.AstExpr) -> isl.Set:
    kind = _kind(expr)
    if kind in (Kind.and_, Kind.and_then):
        return functools.reduce(isl.Set.intersect, map(where_true, operands(expr)))
    if kind in (Kind.or_, Kind.or_else):
        return functools.reduce(isl.Set.union, map(where_true, operands(expr)))
    if kind == Kind.eq:
        left, right = operands(expr)
        return value_of(left).eq_set(value_of(right))
    if kind not in (Kind.lt, Kind.le, Kind.gt, Kind.ge):
        return value_of(expr).non_zero_set()
    low, high = operands(expr)[:: 1 if kind in (Kind.lt, Kind.le) else -1]
    compare = isl.PwAff.lt_set if kind in (Kind.lt, Kind.gt) else isl.PwAff.le_set
    pairs = (compare(a, b) for a in terms(low, Kind.max) for b in terms(high, Kind.min))
    return functools.reduce(isl.Set.intersect, pairs)
