"""Replaces variables by their definitions, so that subscripts and bounds show what they depend on."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

from polyacc.ir import (
    Allocate,
    Apply,
    Array,
    Assign,
    Block,
    Body,
    Call,
    Check,
    Checked,
    Const,
    Exit,
    Expr,
    For,
    If,
    Load,
    Op,
    Select,
    Stmt,
    Var,
    While,
    build,
    walk,
)
from polyacc.ir.evaluate import can_evaluate
from polyacc.normalize.witness import USUAL_SIZES, Witness

#: Nodes in the largest definition that is copied. The limits keep chains of definitions from exploding.
_LARGEST_INDEX = 120
_LARGEST_VALUE = 40


@dataclass(frozen=True)
class _Definition:
    value: Expr
    reads: frozenset[Var | Array]


_Known = dict[Var, _Definition]


def propagate(body: Body, witness: Witness, values: bool = False) -> Body:
    """Copies integer expressions, and with `values` cheap floats and loads too: no arrays may overlap then.

    Also settles the checks, and the branches around or inside loops, that the call alone decides.
    """
    return _Propagation(witness, values).body(body, {}, in_loop=False)


def _forget(known: _Known, written: set[Var | Array]) -> None:
    for variable in [v for v, held in known.items() if v in written or not held.reads.isdisjoint(written)]:
        del known[variable]


def _is_small(expr: Expr, limit: int) -> bool:
    return next(itertools.islice(walk.subexpressions(expr), limit, None), None) is None


def _is_worth_copying(value: Expr, copies_values: bool) -> bool:
    if isinstance(value, Const | Var) or (_is_small(value, _LARGEST_INDEX) and can_evaluate(value)):
        return True
    if not copies_values or not _is_small(value, _LARGEST_VALUE) or walk.can_fault(value):
        return False
    return not any(
        isinstance(part, Call) or (isinstance(part, Apply) and part.op is Op.DIV)
        for part in walk.subexpressions(value)
    )


def _define(known: _Known, variable: Var, value: Expr) -> None:
    reads = frozenset(walk.read_by([Assign(variable, value)]))
    if variable not in reads:
        known[variable] = _Definition(value, reads)


class _Propagation:
    def __init__(self, witness: Witness, values: bool) -> None:
        self._witness = witness
        self._copies_values = values
        self._arrays: dict[Array, Array] = {}
        #: False in a branch that this call does not take, whose checks would only multiply the variants.
        self._is_reached = True

    def body(self, body: Body, known: _Known, in_loop: bool) -> Body:
        """Leaves in `known` what holds after the body."""
        result: list[Stmt] = []
        for stmt in body:
            result += self._statement(stmt, known, in_loop)
            if result and isinstance(result[-1], Exit):
                break
        return tuple(result)

    def _expression(self, expr: Expr, known: _Known) -> Expr:
        choices: list[Expr] = []

        def rule(node: Expr) -> Expr:
            match node:
                case Var():
                    return self._witness.unified(known[node].value if node in known else node)
                case Load(array) if array in self._arrays:
                    return replace(node, array=self._arrays[array])
                case Checked(value, condition, fault) if self._holds(
                    condition, fault.kind, fault.position.line
                ):
                    return value
                case Select(is_about_sizes=True):
                    choices.append(node)
            return build.fold(node)

        expr = walk.rewrite(expr, rule)
        return self._with_sizes_settled(expr) if choices and self._is_reached else expr

    def _with_sizes_settled(self, expr: Expr) -> Expr:
        """From the top down, so that an arm that is not taken leaves no guard."""
        if isinstance(expr, Select) and expr.is_about_sizes and self._witness.is_static(expr.condition):
            condition = self._witness.unified(self._with_sizes_settled(expr.condition))
            holds = self._witness.assume_and_unify(condition, USUAL_SIZES)
            return self._with_sizes_settled(expr.then if holds else expr.otherwise)
        return build.fold(walk.with_operands(expr, tuple(map(self._with_sizes_settled, walk.operands(expr)))))

    def _holds(self, condition: Expr, kind: str, line: int) -> bool:
        reason = f"line {line} raises no {kind}"
        return (
            self._is_reached
            and self._witness.is_static(condition)
            and self._witness.assume_and_unify(condition, reason)
        )

    def _statement(self, stmt: Stmt, known: _Known, in_loop: bool) -> Body:
        if isinstance(stmt, While):
            _forget(known, walk.written_by(stmt.body))

        def change(expr: Expr) -> Expr:
            return self._expression(expr, known)

        stmt = walk.map_expressions(stmt, change, lambda p: p if isinstance(p, Var) else change(p))
        match stmt:
            case If():
                return self._branch(stmt, known, in_loop)
            case For() | While() | Block():
                written = walk.written_by(stmt.body)
                if isinstance(stmt, For):
                    _forget(known, written)
                inner = self.body(stmt.body, dict(known), in_loop or not isinstance(stmt, Block))
                _forget(known, written)
                return (replace(stmt, body=inner),)
            case Check(condition, fault) if self._holds(condition, fault.kind, fault.position.line):
                return ()
            case Allocate(array):
                shape, strides = (tuple(map(change, entries)) for entries in (array.shape, array.strides))
                if not all(map(self._witness.is_static, shape)):
                    # Only the variables that the front end chose keep their values while the array lives.
                    shape, strides = array.shape, array.strides
                self._arrays[array] = replace(array, shape=shape, strides=strides)
                _forget(known, {array})
                return (replace(stmt, array=self._arrays[array]),)
        _forget(known, walk.written_by([stmt]))
        match stmt:
            # Outside loops the host computes a value once, and a kernel takes it as a parameter.
            case Assign(Var() as target, value) if _is_worth_copying(value, self._copies_values and in_loop):
                _define(known, target, value)
        return (stmt,)

    def _arm(self, condition: Expr, body: Body, known: _Known, in_loop: bool) -> Body:
        was_reached = self._is_reached
        if self._witness.is_static(condition) and not self._witness.peek(condition):
            self._is_reached = False
        result = self.body(body, known, in_loop)
        self._is_reached = was_reached
        return result

    def _branch(self, stmt: If, known: _Known, in_loop: bool) -> Body:
        condition = stmt.condition
        matters = isinstance(condition, Const) or in_loop or walk.has_loop([stmt])
        if matters and self._witness.is_static(condition):
            taken = self._witness.assume(condition, f"the condition at line {stmt.position.line} holds")
            return self.body(stmt.then if taken else stmt.otherwise, known, in_loop)
        if_true, if_false = dict(known), dict(known)
        then = self._arm(condition, stmt.then, if_true, in_loop)
        otherwise = self._arm(build.negate(condition), stmt.otherwise, if_false, in_loop)
        written = walk.written_by(then + otherwise)
        _forget(known, written)
        for variable in if_true:
            if variable in written and variable in if_false:
                merged = build.select(condition, if_true[variable].value, if_false[variable].value)
                steady = written.isdisjoint(walk.variables(merged))
                if steady and _is_worth_copying(merged, copies_values=False):
                    _define(known, variable, merged)
        return (replace(stmt, then=then, otherwise=otherwise),)
