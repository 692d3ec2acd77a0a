"""Values that depend on a condition."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from polyacc.frontend.python.context import Context, Edge
from polyacc.frontend.python.kinds import dtype_of
from polyacc.frontend.python.mixed import choose
from polyacc.frontend.python.values import (
    INVALID,
    Invalid,
    Mixed,
    Refusal,
    Scalar,
    Site,
    Value,
    alike,
    known,
    parts_of,
    with_parts,
)
from polyacc.frontend.python.variables import leaves, meet, narrowed, selectors_in, settle, switch
from polyacc.ir import Const, Expr, If, Load, Op, Stmt, Subscript, build

#: The longest tuple that is searched item by item for a subscript known only at run time.
_LONGEST_SEARCH = 32


def either(
    cx: Context, site: Site, condition: Expr, then: Callable[[], Value], otherwise: Callable[[], Value]
) -> Value:
    """Evaluates one arm only. The result is a plain expression unless an arm needs statements."""
    if isinstance(condition, Const):
        return then() if condition.value else otherwise()
    name = cx.names.fresh("choice")
    arms: list[list[Stmt]] = []
    edges: list[Edge] = []
    for arm in (then, otherwise):
        with cx.branch() as code:
            arms.append(code)
            edges.append(cx.edge({name: portable(cx, site, arm())}))
    if len(edges) == 2 and all(len(code) == 1 for code in arms):
        value = _selected(cx, condition, edges[0].bindings[name], edges[1].bindings[name])
        if value is not None:
            return value
    cx.code.append(If(condition, tuple(arms[0]), tuple(arms[1]), position=site.position))
    return usable(meet(cx, site, edges, [name])[name], "the result")


def portable(cx: Context, site: Site, value: Value) -> Value:
    """A value that can be carried along an edge. Numbers are copied there anyway."""
    return (
        value if all(isinstance(leaf, Scalar | Mixed) for leaf in leaves(value)) else settle(cx, site, value)
    )


def _selected(cx: Context, condition: Expr, then: Value, otherwise: Value) -> Value | None:
    if INVALID in (then, otherwise):
        return INVALID
    if isinstance(then, Scalar | Mixed) and isinstance(otherwise, Scalar | Mixed):
        if isinstance(then, Scalar) and isinstance(otherwise, Scalar) and then.kind == otherwise.kind:
            return Scalar(build.select(condition, then.expr, otherwise.expr), then.kind)
        return choose([(condition, then), (build.TRUE, otherwise)], cx.exact)
    if wholes := alike([then, otherwise]):
        pairs = zip(*(parts_of(whole) or () for whole in wholes), strict=True)
        items = [_selected(cx, condition, a, b) for a, b in pairs]
        return (
            with_parts(wholes[0], [item for item in items if item is not None]) if None not in items else None
        )
    return None


def usable(value: Value, what: str) -> Value:
    for leaf in leaves(value):
        if isinstance(leaf, Invalid) and leaf.reason:
            raise Refusal(f"{what} cannot be used: {leaf.reason}", "give it one sort of value on every path")
    return value


def for_each_option(cx: Context, site: Site, value: Value, use: Callable[[Value], Value]) -> Value:
    """`use(value)`, with a version for each option where `value` is a choice."""
    selectors = selectors_in([value])
    if not selectors:
        return use(value)
    selector, count = next(iter(selectors.items()))
    name = cx.names.fresh("choice")
    arms, edges = [], []
    for option in range(count):
        with cx.branch() as code:
            arms.append(code)
            result = for_each_option(cx, site, narrowed(value, selector, option), use)
            edges.append(cx.edge({name: portable(cx, site, result)}))
    cx.code.extend(switch(site, selector, arms))
    return usable(meet(cx, site, edges, [name])[name], "the result")


def with_each_option(cx: Context, site: Site, values: Sequence[Value], use: Callable[..., Value]) -> Value:
    """`use(*values)`, with a version for each option of the choices among them."""
    return for_each_option(cx, site, tuple(values), lambda chosen: use(*parts_of(chosen) or ()))


def pick(cx: Context, site: Site, items: tuple[Value, ...], index: Expr) -> Value:
    """`items[index]`, for an index that is known only at run time."""
    if not items:
        cx.check(site, build.FALSE, IndexError, "tuple index out of range")
    at = Subscript(index, build.const(len(items)), True, site.fault(IndexError, "a tuple"))
    return item_at(cx, site, items, cx.evaluate_now(site, at, "index"))


def _as_table(cx: Context, site: Site, items: Sequence[Value], at: Expr) -> Scalar | None:
    """A load from a table, if the items are constants of one kind."""
    constants = [item for item in items if isinstance(item, Scalar) and isinstance(item.expr, Const)]
    kinds = {item.kind for item in constants}
    if len(constants) < len(items) or len(kinds) > 1 or constants[0].kind.type.bits > 64:
        return None
    (kind,) = kinds
    contents = np.array([known(item) for item in items], dtype_of(kind.type)).tobytes()
    table = build.dense_array(cx.names.fresh("table"), kind.type, [len(items)], contents)
    return Scalar(Load(table, (at,), site.position), kind)


def item_at(cx: Context, site: Site, items: Sequence[Value], at: Expr) -> Value:
    """`items[at]`, where `at` is in range."""
    wholes = alike(items)
    if wholes and all(isinstance(leaf, Scalar) for leaf in leaves(tuple(wholes))):
        columns = zip(*(parts_of(whole) or () for whole in wholes), strict=True)
        return with_parts(wholes[0], [item_at(cx, site, column, at) for column in columns])
    if table := _as_table(cx, site, items, at):
        return table
    if len(items) > _LONGEST_SEARCH:
        raise Refusal(
            "this tuple is too long for a subscript that varies", "use an array, or numbers of one type"
        )

    def search(low: int, high: int) -> Value:
        if high - low == 1:
            return items[low]
        middle = (low + high) // 2
        return either(
            cx,
            site,
            build.apply(Op.LT, at, middle),
            lambda: search(low, middle),
            lambda: search(middle, high),
        )

    return search(0, len(items))
