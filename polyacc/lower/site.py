"""A position in the schedule tree, from which code is generated."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

import islpy as isl

from polyacc.ir import Body, Expr, For, Load, Names, Stmt, build, walk
from polyacc.lower.homes import Homes
from polyacc.lower.loops import Order, loops_over, only_if
from polyacc.model.context import renew_budget
from polyacc.model.periodic import without_division
from polyacc.model.statements import Statement
from polyacc.model.symbols import Symbols
from polyacc.schedule.group import Axis, Group
from polyacc.schedule.tree import Sequential


@dataclass(frozen=True)
class Site:
    symbols: Symbols
    homes: Homes
    names: Names
    #: What is known to hold of the parameters here.
    context: isl.Set
    #: What stands for each deferred update, by the identity of the update's node.
    deferred: Mapping[int, Stmt] = field(default_factory=dict)
    #: What stands for each of a statement's elements that is in shared memory.
    staged: Mapping[Statement, Mapping[Load, Expr]] = field(default_factory=dict)

    def knowing(self, *facts: isl.Set) -> Site:
        renew_budget()
        context = self.context
        for fact in facts:
            context = context.intersect(fact).remove_divs().simple_hull().to_set()
        return replace(self, context=context)

    def deferring(self, updates: Mapping[int, Stmt]) -> Site:
        return replace(self, deferred={**self.deferred, **updates})

    def value(self, form: isl.PwAff) -> Expr:
        renew_budget()
        return self.symbols.value(form, self.context)

    def condition(self, holds: isl.Set) -> Expr:
        renew_budget()
        return self.symbols.condition(holds, self.context)

    def start(self, axis: Axis) -> Expr:
        return self.value(axis.low)

    def stop(self, axis: Axis) -> Expr:
        return self.value(axis.high.add_constant_val(1))

    def extent(self, axis: Axis) -> Expr:
        return self.value(axis.high.sub(axis.low).add_constant_val(1))

    def within(self, axes: Iterable[Axis]) -> Site:
        return self.knowing(*(axis.span for axis in axes))

    def if_it_occurs(self, group: Group, code: Callable[[Site], Body]) -> Body:
        """Axes have limits only where their group has instances."""
        return only_if(self.condition(group.occurs), code(self.knowing(group.occurs)))

    def loop(self, node: Sequential, code: Callable[[Site], Body]) -> Body:
        def over_axis(site: Site) -> Body:
            axis = node.axis
            body = code(site.within([axis]))
            return (
                For(axis.variable, site.start(axis), site.stop(axis), build.const(1), body, keep_rolled=True),
            )

        return self.if_it_occurs(node.group, over_axis)

    def run(
        self,
        domains: Mapping[Statement, isl.Set],
        instead: Mapping[Statement, Body] | None = None,
        order: Order | None = None,
    ) -> Body:
        """One thread's code for these instances. `instead` has other bodies for some statements."""

        def body(statement: Statement) -> Body:
            code = (instead or {}).get(statement, statement.body)
            code = walk.rewrite_statements(code, lambda stmt: [self.deferred.get(id(stmt), stmt)])
            if statement in self.staged:
                code = walk.replace_expressions(code, self.staged[statement])
            cheaply = functools.partial(without_division, scope=statement.scope)
            code = walk.rewrite_statements(code, lambda stmt: [walk.map_expressions(stmt, cheaply)])
            return walk.rewrite_expressions(code, self.homes.place)

        bodies = {statement: body(statement) for statement in domains}
        return loops_over(domains, bodies, self.context, order)
