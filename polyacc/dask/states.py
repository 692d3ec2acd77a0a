"""What is known of the variables at one point of a function, in terms of a chunked axis."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import islpy as isl

from polyacc.dask import forms
from polyacc.dask.forms import Opaque, Value
from polyacc.ir import Apply, Cast, Checked, Const, Expr, Load, Op, Select, Subscript, Type, Var, build, walk
from polyacc.ir.evaluate import evaluate

Loader = Callable[[Load, "State"], Value]
#: It is told each condition whose failure raises.
Checker = Callable[[Value, "State"], None]


@dataclass(frozen=True)
class State:
    #: It may have more than the lengths and positions that reach this point.
    where: isl.Set
    variables: Mapping[Var, Value]
    #: The lengths that occur. Only for those must an integer fit its type.
    occurring: isl.Set

    def value_of(self, variable: Var) -> Value:
        return self.variables.get(variable, Opaque())

    def assigning(self, values: Mapping[Var, Value]) -> State:
        return replace(self, variables={**self.variables, **values})

    def within(self, points: isl.Set) -> State:
        return replace(self, where=self.where.intersect(points).coalesce())

    def limited(self, value: Value) -> Value:
        return value if isinstance(value, Opaque) else value.intersect_domain(self.where)

    def given(self, condition: Expr, truth: bool) -> State:
        match condition, truth:
            case Apply(Op.NOT, (inner,)), _:
                return self.given(inner, not truth)
            case (Select(first, second, build.FALSE) | Apply(Op.AND, (first, second)), True) | (
                Select(first, build.TRUE, second) | Apply(Op.OR, (first, second)),
                False,
            ):
                return self.given(first, truth).given(second, truth)
        found = self.evaluate(condition, lambda *_: Opaque(), lambda *_: None)
        return self if isinstance(found, Opaque) else self.within(forms.holds(found, truth))

    def evaluate(self, expr: Expr, load: Loader, check: Checker) -> Value:
        match expr:
            case Const(value, type) if not type.is_float:
                return forms.constant(int(value))
            case Var():
                return self.value_of(expr)
            case Load():
                return load(expr, self)
            case Checked(value, condition):
                check(self.evaluate(condition, load, check), self)
                return self.evaluate(value, load, check)
            case Select():
                return self._selected(expr, load, check)
        operands = [self.evaluate(each, load, check) for each in walk.operands(expr)]
        exact = [each.intersect_domain(self.where) for each in operands if not isinstance(each, Opaque)]
        found = _form(expr, exact) if len(exact) == len(operands) and not expr.type.is_float else None
        if found is not None and self._is_usable(
            found := found.intersect_domain(self.where).coalesce(), expr.type
        ):
            return found
        return Opaque(list(map(self.limited, operands)))

    def _selected(self, expr: Select, load: Loader, check: Checker) -> Value:
        test = self.evaluate(expr.condition, load, check)
        sides = (
            self.given(expr.condition, truth)
            if isinstance(test, Opaque)
            else self.within(forms.holds(test, truth))
            for truth in (True, False)
        )
        arms = zip(sides, (expr.then, expr.otherwise), strict=True)
        values = [at.limited(at.evaluate(arm, load, check)) for at, arm in arms if not at.where.is_empty()]
        found = None if isinstance(test, Opaque) else _piecewise(values)
        return Opaque([self.limited(test), *values]) if found is None else found

    def _is_usable(self, value: isl.PwAff, type: Type) -> bool:
        wraps = value.lt_set(forms.constant(type.min)) | value.gt_set(forms.constant(type.max))
        return value.n_piece() <= forms.MOST_PIECES and wraps.intersect(self.occurring).is_empty()


def joined(ends: Iterable[State | None], start: State) -> State | None:
    """Where paths from `start` meet again."""
    states = [state for state in ends if state and not state.where.is_empty()]
    if len(states) < 2:
        return states[0] if states else None
    are_apart = all(a.where.is_disjoint(b.where) for a, b in itertools.combinations(states, 2))
    variables: dict[Var, Value] = {}
    for variable in {each for state in states for each in state.variables}:
        values = [state.value_of(variable) for state in states]
        if all(value is values[0] for value in values):
            variables[variable] = values[0]
            continue
        values = [state.limited(value) for state, value in zip(states, values, strict=True)]
        found = _piecewise(values) if are_apart else None
        variables[variable] = Opaque(values) if found is None else found
    where = functools.reduce(isl.Set.union, (state.where for state in states)).coalesce()
    return State(where if are_apart else start.where, variables, start.occurring)


def _piecewise(values: list[Value]) -> isl.PwAff | None:
    """Of forms whose domains are apart."""
    exact = [value for value in values if not isinstance(value, Opaque)]
    if not exact or len(exact) < len(values) or sum(each.n_piece() for each in exact) > forms.MOST_PIECES:
        return None
    return functools.reduce(isl.PwAff.union_add, exact).coalesce()


def _form(expr: Expr, operands: list[isl.PwAff]) -> isl.PwAff | None:
    match expr:
        case Subscript(from_end=True):
            index, extent = operands
            return index.lt_set(forms.constant(0)).indicator_function().cond(index.add(extent), index)
        case Cast(_, Type.BOOL):
            return forms.holds(operands[0]).indicator_function()
        case Cast() | Subscript():
            return operands[0]
        case Apply(op, (first, *_) as given):
            if (found := forms.applied(op, operands, first.type is Type.BOOL)) is not None:
                return found
            known = [value for each in operands if (value := forms.only_value(each)) is not None]
            if len(known) == len(given):
                folded = Apply(op, tuple(build.const(value, first.type) for value in known), expr.type)
                return forms.constant(evaluate(folded, {}))
    return None
