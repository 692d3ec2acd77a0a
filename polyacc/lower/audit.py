"""Proves that the loops from isl's AST generator run exactly the intended instances, once each, in order.

The generator is intricate, and has been seen to misorder strided statements and to pick wrong conditions.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import islpy as isl

from polyacc.model.context import IN, PARAM, eliminate, identifier, renew_budget, symbol
from polyacc.model.readback import Kind, operands, require, terms, value_of, where_true

NodeType: Any = isl.ast_node_type


def audit_loops(
    root: isl.AstNode, orders: Mapping[str, isl.Map], intended: isl.Set, context: isl.Set
) -> None:
    """`orders` maps each statement's instances, one to one, to times. `intended` has those to be run."""
    found = _times(root, orders, context)
    renew_budget()
    require(found.is_equal(intended.intersect_params(context)))


def children(block: isl.AstNode) -> list[isl.AstNode]:
    nodes = block.block_get_children()
    return [nodes.get_at(at) for at in range(nodes.n_ast_node())]


def _times(node: isl.AstNode, orders: Mapping[str, isl.Map], here: isl.Set) -> isl.Set:
    """The times that a node runs, for each value of the counters around it with which it is reached."""
    kind = node.get_type()
    if kind == NodeType.block:
        return functools.reduce(_in_turn, (_times(child, orders, here) for child in children(node)))
    if kind == NodeType.if_:
        holds = where_true(node.if_get_cond())
        found = _times(node.if_get_then_node(), orders, here.intersect(holds))
        if node.if_has_else_node():
            found = found.union(_times(node.if_get_else_node(), orders, here.subtract(holds)))
        return found
    if kind == NodeType.for_:
        counter = node.for_get_iterator().get_id().get_name()
        each = _times(node.for_get_body(), orders, here.intersect(_iterations(node, symbol(counter))))
        return _in_iterations(each, counter)
    name, *values = operands(node.user_get_expr())
    order = orders[name.get_id().get_name()]
    instance = isl.Set.from_params(here)
    for value in values:
        instance = instance.flat_product(isl.Set.from_pw_aff(value_of(value)))
    return instance.set_tuple_id(order.get_tuple_id(IN)).apply(order)


def _iterations(loop: isl.AstNode, counter: isl.PwAff) -> isl.Set:
    start, step = loop.for_get_init(), loop.for_get_inc().get_val()
    values = where_true(loop.for_get_cond())
    for low in terms(start, Kind.max):
        values = values.intersect(counter.ge_set(low))
    return (
        values if step.is_one() else values.intersect(counter.sub(value_of(start)).mod_val(step).zero_set())
    )


def _in_turn(earlier: isl.Set, later: isl.Set) -> isl.Set:
    renew_budget()
    require(earlier.lex_ge_set(later).is_empty())
    return earlier.union(later)


def _in_iterations(each: isl.Set, counter: str) -> isl.Set:
    renew_budget()
    each = each.coalesce()
    at = each.find_dim_by_name(PARAM, counter)
    later = each.set_dim_id(PARAM, at, identifier("later"))
    after = symbol(counter).lt_set(symbol("later"))
    require(each.intersect_params(after).lex_ge_set(later).is_empty())
    return eliminate(each, [counter])
