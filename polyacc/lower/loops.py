"""Sets of statement instances as loops, in the source's order or another, by isl's AST generator."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import islpy as isl

from polyacc.ir import Body, Expr, For, If, Op, Stmt, Var, build, walk
from polyacc.lower.audit import NodeType, audit_loops, children
from polyacc.model.context import CONTEXT, IN, OUT, identifier, renew_budget
from polyacc.model.readback import Kind
from polyacc.model.statements import Statement
from polyacc.model.symbols import Symbols, truth


@dataclass(frozen=True)
class Order:
    """When each instance runs."""

    #: One to one, and all of one width.
    times: Mapping[Statement, isl.Map]
    #: Sees each statement's code, while that is still in terms of its own counters.
    prepare: Callable[[Statement, Body], Body] = lambda statement, body: body
    #: Sees each loop, with some statement inside it and the dimension of time that it counts.
    mark: Callable[[For, Statement, int], For] = lambda loop, statement, dimension: loop


def loops_over(
    domains: Mapping[Statement, isl.Set],
    bodies: Mapping[Statement, Body],
    context: isl.Set,
    order: Order | None = None,
) -> Body:
    """`context` has what is known of the parameters, so that it need not be tested."""
    renew_budget()
    statements = list(domains)
    symbols = statements[0].scope.symbols
    order = order or Order({statement: _source_order(statement, statements) for statement in statements})
    orders = {statement.name: order.times[statement] for statement in statements}
    width = order.times[statements[0]].dim(OUT)
    pieces = [orders[each.name].intersect_domain(domain.coalesce()) for each, domain in domains.items()]
    schedule = functools.reduce(isl.UnionMap.union, (piece.to_union_map() for piece in pieces))
    if schedule.intersect_params(context).is_empty():
        return ()
    iterators = isl.IdList.alloc(CONTEXT, width)
    counters = dict(symbols.fresh("c") for _ in range(width))
    for name in counters:
        iterators = iterators.add(identifier(name))
    builder = isl.AstBuild.from_context(context).set_iterators(iterators).set_options(_without_shifts(width))
    by_name = {each.name: (each, order.prepare(each, bodies[each])) for each in statements}
    root = builder.node_from_schedule_map(schedule)
    audit_loops(root, orders, functools.reduce(isl.Set.union, (piece.range() for piece in pieces)), context)
    return _Reader(symbols, by_name, order, tuple(counters.values())).body(root)


@functools.cache
def _without_shifts(width: int) -> isl.UnionMap:
    """An option that applies to no loop, but names every counter.

    That stops isl from shifting strided statements onto one another, which it can do in the wrong order
    when other statements have a fixed counter.
    """
    counters = [f"c{depth}" for depth in range(width)]
    return isl.UnionMap(f"{{ [{', '.join(counters)}] -> atomic[-1] : {' + '.join(counters)} >= 0 }}", CONTEXT)


def _source_order(statement: Statement, statements: list[Statement]) -> isl.Map:
    """Each counter follows its loop's place among its siblings, which is that of its first statement."""
    width = 2 * max(len(each.loops) for each in statements) + 1
    time: list[str] = []
    for depth, counter in enumerate(statement.counters):
        first = next(other for other in statements if counter in other.counters)
        time += [str(first.number), f"c{depth}"]
    time += [str(statement.number), *["0"] * (width - len(time) - 1)]
    counters = ", ".join(f"c{depth}" for depth in range(len(statement.loops)))
    return isl.Map(f"{{ [{counters}] -> [{', '.join(time)}] }}", CONTEXT).set_tuple_name(IN, statement.name)


@dataclass(frozen=True)
class _Reader:
    symbols: Symbols
    bodies: Mapping[str, tuple[Statement, Body]]
    order: Order
    #: For each dimension of time.
    counters: tuple[Var, ...]

    def body(self, node: isl.AstNode) -> Body:
        return tuple(self._read(node))

    def _read(self, node: isl.AstNode) -> Iterator[Stmt]:
        kind = node.get_type()
        if kind == NodeType.block:
            for child in children(node):
                yield from self.body(child)
        elif kind == NodeType.if_:
            otherwise = self.body(node.if_get_else_node()) if node.if_has_else_node() else ()
            yield If(
                truth(self.symbols.read(node.if_get_cond())), self.body(node.if_get_then_node()), otherwise
            )
        elif kind == NodeType.for_:
            counter, start, step = map(
                self.symbols.read, (node.for_get_iterator(), node.for_get_init(), node.for_get_inc())
            )
            assert isinstance(counter, Var)
            test = node.for_get_cond()
            stop = build.add(self.symbols.read(test.get_op_arg(1)), int(test.get_op_type() == Kind.le))
            loop = For(counter, start, stop, step, self.body(node.for_get_body()))
            yield self.order.mark(loop, self._first_in(node)[0], self.counters.index(counter))
        else:
            call = node.user_get_expr()
            statement, instance = self._first_in(node)
            values = (self.symbols.read(call.get_op_arg(at + 1)) for at in range(len(statement.counters)))
            yield from substituted(instance, dict(zip(statement.counters, values, strict=True)))

    def _first_in(self, node: isl.AstNode) -> tuple[Statement, Body]:
        while (kind := node.get_type()) != NodeType.user:
            if kind == NodeType.block:
                node = children(node)[0]
            else:
                node = node.if_get_then_node() if kind == NodeType.if_ else node.for_get_body()
        return self.bodies[node.user_get_expr().get_op_arg(0).get_id().get_name()]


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
