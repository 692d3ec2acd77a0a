"""Sets of statement instances as loops in the source's order, by isl's AST generator."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping

import islpy as isl

from polyacc.ir import Body, Expr, For, If, Op, Stmt, Var, build, walk
from polyacc.lower.audit import NodeType, audit_loops, children
from polyacc.model.context import CONTEXT, IN, identifier, renew_budget
from polyacc.model.readback import Kind
from polyacc.model.statements import Statement
from polyacc.model.symbols import Symbols, truth


def loops_over(
    domains: Mapping[Statement, isl.Set], bodies: Mapping[Statement, Body], context: isl.Set
) -> Body:
    """`context` has what is known of the parameters, so that it need not be tested."""
    renew_budget()
    statements = list(domains)
    symbols = statements[0].scope.symbols
    width = 2 * max(len(statement.loops) for statement in statements) + 1
    orders = {statement.name: _source_order(statement, statements, width) for statement in statements}
    pieces = [orders[each.name].intersect_domain(domain.coalesce()) for each, domain in domains.items()]
    schedule = functools.reduce(isl.UnionMap.union, (piece.to_union_map() for piece in pieces))
    if schedule.intersect_params(context).is_empty():
        return ()
    iterators = isl.IdList.alloc(CONTEXT, width)
    for _ in range(width):
        iterators = iterators.add(identifier(symbols.fresh("c")[0]))
    builder = isl.AstBuild.from_context(context).set_iterators(iterators).set_options(_without_shifts(width))
    by_name = {statement.name: (statement.counters, bodies[statement]) for statement in statements}
    root = builder.node_from_schedule_map(schedule)
    audit_loops(root, orders, functools.reduce(isl.Set.union, (piece.range() for piece in pieces)), context)
    return tuple(_read(root, symbols, by_name))


@functools.cache
def _without_shifts(width: int) -> isl.UnionMap:
    """An option that applies to no loop, but names every counter.

    That stops isl from shifting strided statements onto one another, which it can do in the wrong order
    when other statements have a fixed counter.
    """
    counters = [f"c{depth}" for depth in range(width)]
    return isl.UnionMap(f"{{ [{', '.join(counters)}] -> atomic[-1] : {' + '.join(counters)} >= 0 }}", CONTEXT)


def _source_order(statement: Statement, statements: list[Statement], width: int) -> isl.Map:
    """Each counter follows its loop's place among its siblings, which is that of its first statement."""
    time: list[str] = []
    for depth, counter in enumerate(statement.counters):
        first = next(other for other in statements if counter in other.counters)
        time += [str(first.number), f"c{depth}"]
    time += [str(statement.number), *["0"] * (width - len(time) - 1)]
    counters = ", ".join(f"c{depth}" for depth in range(len(statement.loops)))
    return isl.Map(f"{{ [{counters}] -> [{', '.join(time)}] }}", CONTEXT).set_tuple_name(IN, statement.name)


def _read(
    node: isl.AstNode, symbols: Symbols, bodies: Mapping[str, tuple[tuple[Var, ...], Body]]
) -> Iterator[Stmt]:
    def body(inner: isl.AstNode) -> Body:
        return tuple(_read(inner, symbols, bodies))

    kind = node.get_type()
    if kind == NodeType.block:
        for child in children(node):
            yield from body(child)
    elif kind == NodeType.if_:
        otherwise = body(node.if_get_else_node()) if node.if_has_else_node() else ()
        yield If(truth(symbols.read(node.if_get_cond())), body(node.if_get_then_node()), otherwise)
    elif kind == NodeType.for_:
        counter, start, step = map(
            symbols.read, (node.for_get_iterator(), node.for_get_init(), node.for_get_inc())
        )
        assert isinstance(counter, Var)
        test = node.for_get_cond()
        stop = build.add(symbols.read(test.get_op_arg(1)), int(test.get_op_type() == Kind.le))
        yield For(counter, start, stop, step, body(node.for_get_body()))
    else:
        call = node.user_get_expr()
        counters, instance = bodies[call.get_op_arg(0).get_id().get_name()]
        values = (symbols.read(call.get_op_arg(at + 1)) for at in range(len(counters)))
        yield from substituted(instance, dict(zip(counters, values, strict=True)))


def substituted(body: Body, values: Mapping[Var, Expr]) -> Body:
    return walk.rewrite_statements(
        body, lambda stmt: [walk.map_expressions(stmt, lambda expr: build.substitute(expr, values))]
    )


def only_if(condition: Expr, body: Body) -> Body:
    if condition == build.FALSE or not body:
        return ()
    return body if condition == build.TRUE else (If(condition, body),)


def is_zero(value: Expr) -> Expr:
    return build.apply(Op.EQ, value, 0)
