"""A place in a function, with what is known there of the counters."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import islpy as isl

from polyacc.ir import Apply, Expr, For, Op, Select, Var, build, walk
from polyacc.ir.evaluate import can_evaluate
from polyacc.model.affine import LARGEST_PARAMETER, Form, Forms
from polyacc.model.context import EVERYTHING, eliminate, parameter_names, symbol, tuple_of
from polyacc.model.symbols import Symbols, opposite
from polyacc.normalize.counters import ONE
from polyacc.normalize.witness import Witness


@dataclass(frozen=True, eq=False)
class Scope:
    forms: Forms
    #: The values of counters and parameters with which control may get here.
    domain: isl.Set = EVERYTHING
    #: The counters of the affine loops around.
    counters: frozenset[Var] = frozenset()
    #: Integers whose value is unknown at the call, but the same throughout.
    steady: frozenset[Var] = frozenset()
    #: Answers that depend on this scope's domain.
    proven: dict[object, bool] = field(default_factory=dict, init=False)

    @property
    def witness(self) -> Witness:
        return self.forms.witness

    @property
    def symbols(self) -> Symbols:
        return self.forms.symbols

    def knows(self, expr: Expr) -> bool:
        """Whether `expr` is integer arithmetic on counters and parameters alone."""
        return can_evaluate(expr) and all(
            item in self.counters or item in self.steady or item in self.witness.inputs
            for item in walk.variables(expr)
        )

    def form(self, expr: Expr) -> Form | None:
        return self.forms.form(expr, self.steady) if self.knows(expr) else None

    def condition(self, expr: Expr) -> isl.Set | None:
        """Where an affine condition holds."""
        return self.forms.condition(expr, self.steady) if self.knows(expr) else None

    def moves_with(self, index: Expr, counter: Expr) -> bool:
        """Whether an index differs wherever this counter alone does."""
        if (form := self.form(index)) is None:
            return False
        values = symbol("index").eq_set(form.value).unbind_params(tuple_of("", ["index"]))
        return values.unbind_params_insert_domain(tuple_of("", [self.symbols.name(counter)])).is_injective()

    def restricted(self, to: isl.Set) -> Scope:
        return replace(self, domain=self.domain.intersect(to).coalesce())

    def branches(self, condition: Expr) -> tuple[Scope, Scope]:
        """Where a condition may hold, and where it may fail. Its affine parts tell."""
        if (holds := self.condition(condition)) is not None:
            return self.restricted(holds), replace(self, domain=self.domain.subtract(holds).coalesce())
        match condition:
            case Apply(Op.NOT, (inner,)):
                fails, passes = self.branches(inner)
                return passes, fails
            case Select(first, second, build.FALSE):
                return self.branches(first)[0].branches(second)[0], self
            case Select(first, build.TRUE, second):
                return self, self.branches(first)[1].branches(second)[1]
        return self, self

    def inside(self, loop: For) -> Scope | None:
        """The scope of an affine loop's body."""
        start, stop = self.form(loop.start), self.form(loop.stop)
        if start is None or stop is None or loop.step != ONE:
            return None
        self.forms.counters[loop.counter] = (start.low, max(start.low, stop.high - 1))
        counter = symbol(self.symbols.name(loop.counter))
        scope = self.restricted(counter.ge_set(start.value).intersect(counter.lt_set(stop.value)))
        return replace(scope, counters=self.counters | {loop.counter})

    def steady_values_are_moderate(self) -> Expr:
        """What the host must test before it runs code that isl made: no guard can see these parameters."""
        return build.all_of(
            build.between(expr, -LARGEST_PARAMETER, LARGEST_PARAMETER)
            for expr in self.forms.unguarded
            if self.knows(expr)
        )

    def at_the_call(self, values: isl.Set) -> isl.Set:
        """The set for some value of each parameter that the call does not fix."""
        meanings = self.symbols.meanings
        return eliminate(
            values, [n for n in parameter_names(values) if not self.witness.is_static(meanings[n])]
        )

    def never(self, event: isl.Set, reason: str) -> bool:
        """Whether `event` cannot happen here, with a guard if that depends on the call."""
        calls = self.at_the_call(self.domain.intersect(event))
        if calls.is_disjoint(self.forms.assumed):
            return True
        # The guard is shorter, and most often convex, if it makes no exception for loops without iterations.
        brief = calls.gist(self.at_the_call(self.domain))
        if self.witness.peek(condition := opposite(self.symbols.condition(brief))):
            if (granted := brief.complement().coalesce()).n_basic_set() == 1:
                self.forms.assumed = self.forms.assumed.intersect(granted)
        else:
            condition = opposite(self.symbols.condition(calls))
        return self.witness.assume(condition, reason)
