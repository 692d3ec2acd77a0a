"""Finds the counted loops among C's loops, however they are spelt.

It works on the IR of a loop's parts. One symbolic pass over them finds the variables that change by the same
amount in each iteration; one of those that the condition bounds becomes the counter of a `For`. Where that is
the same loop only if nothing wraps, the result is `If(nothing wraps, For, While)`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from polyacc.frontend.c.arithmetic import is_pure, is_small, widen
from polyacc.frontend.c.emitter import Emitter, assigned_variables, exits
from polyacc.frontend.c.linear import Linear, linear
from polyacc.frontend.c.memory import AssumeApart
from polyacc.ir import (
    INDEX,
    Allocate,
    Apply,
    Array,
    Assign,
    Body,
    Cast,
    Exit,
    Expr,
    For,
    If,
    Load,
    Op,
    Position,
    Select,
    Stmt,
    Type,
    Var,
    While,
    build,
    walk,
)

#: Stands for a value that the symbolic pass lost track of.
_UNKNOWN = "?"
_LOOKBACK = 16
#: Of a `do` loop, in statements. Each that is counted doubles the code inside it.
_LONGEST_COPIED = 500
_FAR = 1 << 62
_SWAPPED = {Op.GT: Op.LT, Op.GE: Op.LE}
_RING = (Op.ADD, Op.SUB, Op.MUL, Op.NEG)

_Values = dict[Var, Expr]


@dataclass(frozen=True)
class Loop:
    #: What evaluating the condition does first.
    test: Body
    condition: Expr
    #: With a `for` loop's third clause.
    body: Body
    #: The caller lands it after the loop.
    break_label: str
    position: Position

    @property
    def uncounted(self) -> Body:
        return *self.test, While(self.condition, (*self.body, *self.test), position=self.position)


@dataclass(frozen=True)
class _Bound:
    """What one conjunct of the condition says about a variable."""

    #: 1 for an upper bound, -1 for a lower one.
    direction: int
    stop: Linear
    #: Values, in terms of the variable, that must stay within a type's range.
    watched: tuple[tuple[Linear, Type], ...]
    #: What must not be negative when the loop starts.
    needs: tuple[Linear, ...]


def _index(variable: Var) -> Expr:
    return build.cast(variable, INDEX)


def _execute(stmt: Stmt, values: _Values) -> _Values:
    """The variables after the statement, in terms of their values at the start of the iteration."""
    match stmt:
        case Assign(Var() as target, value) if not target.type.is_float:
            if is_small(value := build.substitute(value, values)):
                return values | {target: value}
    return values | {variable: Var(_UNKNOWN, variable.type) for variable in assigned_variables([stmt])}


def _known_after(body: Sequence[Stmt]) -> _Values:
    """Expressions that have the values of variables at the end of `body`."""
    known: _Values = {}
    for stmt in body[-_LOOKBACK:]:
        changed = assigned_variables([stmt])
        known = {
            variable: value
            for variable, value in _execute(stmt, known).items()
            if is_pure(value)
            and not any(part in changed or part.name == _UNKNOWN for part in walk.variables(value))
        }
    return known


def _modular(value: Expr, bits: int) -> Expr:
    """An index whose low bits are those of `value`."""
    match value:
        case Apply(op, operands, type) if op in _RING and type.bits >= bits:
            return build.apply(op, *(_modular(operand, bits) for operand in operands))
        case Cast(inner, type) if inner.type.is_integer and type.bits >= bits:
            return _modular(inner, bits) if inner.type.bits >= bits else widen(inner)
    return widen(value)


def _conjuncts(condition: Expr) -> Iterator[Expr]:
    match condition:
        case Select(first, second, build.FALSE):
            yield from (*_conjuncts(first), *_conjuncts(second))
        case Apply(Op.GT | Op.GE as op, (left, right)):
            yield from _conjuncts(build.apply(_SWAPPED[op], right, left))
        case Apply(Op.LT | Op.LE as op, (left, Apply(Op.MIN, limits, Type.U64))):
            yield from (part for limit in limits for part in _conjuncts(build.apply(op, left, limit)))
        case _:
            yield condition


def _cannot_wrap(value: Expr) -> bool:
    return value.type in (Type.I32, Type.I64) and not isinstance(value, Cast)


class Loops:
    """Emits the loops of one function."""

    def __init__(self, code: Emitter, assume_apart: AssumeApart) -> None:
        self.code = code
        self.assume_apart = assume_apart
        #: The placeholder for each `nothing wraps`, with the values that must not be negative for it to hold.
        self.provisos: dict[Expr, list[Linear]] = {}

    def emit(self, loop: Loop) -> None:
        if walk.has_loop(loop.test):  # too much to copy
            leave = If(build.negate(loop.condition), (Exit(loop.break_label),), position=loop.position)
            self.code.emit(While(build.TRUE, (*loop.test, leave, *loop.body)))
            return
        analysis = _Analysis(self, loop)
        if not any(analysis.emit_counted(variable) for variable in analysis.steps):
            self.code.emit(*loop.uncounted)

    def emit_do(self, loop: Loop) -> None:
        """The test comes after the body. That makes no difference where it would pass at the start too."""
        again = self.code.names.variable("again", Type.BOOL)
        body = (*loop.body, Assign(again, loop.condition, position=loop.position))
        in_order = (
            Assign(again, build.TRUE, position=loop.position),
            While(again, body, position=loop.position),
        )
        is_short = next(itertools.islice(walk.statements(body), _LONGEST_COPIED, None), None) is None
        if is_short and (condition := _Analysis(self, loop).condition_between_iterations()):
            known = _known_after(self.code.body)
            with self.code.nested() as tested_first:
                self.code.emit(
                    *(Assign(each, known[each]) for each in known if each in walk.variables(condition))
                )
                self.emit(replace(loop, condition=condition))
            self.code.branch(
                build.substitute(condition, known), tested_first, self.without_versions(in_order)
            )
        else:
            self.code.emit(*in_order)

    def without_versions(self, body: Body) -> Body:
        """For a fallback. The provisos of its inner loops may lean on the bounds of the counted version."""
        return walk.rewrite_statements(
            body, lambda stmt: stmt.otherwise if isinstance(stmt, If) and self.is_versioned(stmt) else (stmt,)
        )

    def finish(self, body: Body) -> Body:
        """Fills in the placeholders, which enclosing loops have had their chance to simplify."""

        def fill(stmt: Stmt) -> Body:
            if not (isinstance(stmt, If) and self.is_versioned(stmt)):
                return (stmt,)
            needs = dict.fromkeys(need.expr for need in self.provisos[stmt.condition] if need.least < 0)
            condition = build.all_of(build.apply(Op.GE, need, 0) for need in needs)
            return (replace(stmt, condition=condition),) if needs else stmt.then

        return walk.rewrite_statements(body, fill)

    def is_versioned(self, stmt: If) -> bool:
        return isinstance(stmt.condition, Var) and stmt.condition in self.provisos


class _Analysis:
    def __init__(self, loops: Loops, loop: Loop) -> None:
        self._loops, self._code, self._loop = loops, loops.code, loop
        everything = (*loop.test, *loop.body)
        allocated = {stmt.array for stmt in walk.statements(everything) if isinstance(stmt, Allocate)}
        self._written = walk.written_by(everything) | allocated
        self._has_exit = bool(exits(everything))
        #: Before each statement, and at the end.
        self._values = list(itertools.accumulate(everything, lambda v, s: _execute(s, v), initial=_Values()))
        self._known = {
            variable: value
            for variable, value in _known_after(self._code.body).items()
            if self._is_fixed(value)
        }
        steps = {variable: self._step(variable, value) for variable, value in self._values[-1].items()}
        self.steps = {
            variable: steps[variable]
            for variable in sorted(steps, key=lambda v: v.name)
            if steps[variable] != Linear()
        }

    def _is_fixed(self, expr: Expr) -> bool:
        """Whether the loop leaves its value alone."""
        if any(part in self._written or part.name == _UNKNOWN for part in walk.variables(expr)):
            return False
        read = [part.array for part in walk.subexpressions(expr) if isinstance(part, Load)]
        return not read or self._loops.assume_apart(
            read, [item for item in self._written if isinstance(item, Array)]
        )

    def _step(self, variable: Var, value: Expr) -> Linear:
        """Zero unless the variable changes by the same amount each time."""
        if not variable.type.is_integer or variable.type.bits > INDEX.bits:
            return Linear()
        step = linear(_modular(value, variable.type.bits)) - linear(_index(variable))
        if not (is_pure(step.expr) and self._is_fixed(step.expr)):
            return Linear()
        signed = Type(f"int{variable.type.bits}")
        return replace(step, constant=signed.wrap(step.constant))

    def condition_between_iterations(self) -> Expr | None:
        """A condition that is tested after the body, in terms of the counters as they are then."""
        condition = build.substitute(self._loop.condition, self._values[-1])
        before = {
            each: build.sub(each, build.cast(step.expr, each.type)) for each, step in self.steps.items()
        }
        rest = build.substitute(condition, {each: build.const(0, each.type) for each in before})
        return build.substitute(condition, before) if is_pure(condition) and self._is_fixed(rest) else None

    def _side(self, value: Expr, variable: Var) -> tuple[Linear, tuple[tuple[Linear, Type], ...]] | None:
        """One side of a comparison as an exact integer, and the range that it must keep to for that."""
        while isinstance(value, Cast) and value.type.holds(value.value.type):
            value = value.value
        if not value.type.is_integer or value.type.bits > INDEX.bits:
            return None
        moves = variable in walk.variables(value)
        is_exact = _cannot_wrap(value) or (not moves and value.type is not Type.U64)
        form = linear(widen(value) if is_exact else _modular(value, value.type.bits))
        if not self._is_fixed(form.replacing(_index(variable), Linear()).expr):
            return None
        return form, () if is_exact else ((form, value.type),)

    def _bound(self, conjunct: Expr, variable: Var) -> _Bound | None:
        if not (isinstance(conjunct, Apply) and conjunct.op in (Op.LT, Op.LE, Op.NE)):
            return None
        if variable not in walk.variables(conjunct):
            return None
        left, right = (self._side(operand, variable) for operand in conjunct.operands)
        if not left or not right:
            return None
        counter, step = _index(variable), self.steps[variable]
        is_wide = conjunct.operands[0].type.bits == INDEX.bits
        watched = left[1] + right[1]
        slack = right[0] - left[0] - int(conjunct.op is Op.LT)  # not negative while the loop goes on
        factor, rest = slack.factor(counter), slack.replacing(counter, Linear())
        if conjunct.op is Op.NE:
            if abs(factor) != 1 or step.terms or abs(step.constant) != 1:
                return None
            stop = rest * -factor
            # Starting past the end overflows, which is undefined, unless something else ends the loop.
            is_only_way_out = not self._has_exit and len(list(_conjuncts(self._loop.condition))) == 1
            is_sure = is_only_way_out and _cannot_wrap(self._values[-1][variable]) and not watched
            needs = () if is_sure else ((stop - linear(counter)) * step.constant,)
            return _Bound(
                step.constant, stop, tuple(item for item in watched if item[1].bits < INDEX.bits), needs
            )
        if not factor:
            return None
        direction = 1 if factor < 0 else -1
        reach = rest if abs(factor) == 1 else linear(build.apply(Op.FLOOR_DIV, rest.expr, abs(factor)))
        may_overflow = is_wide and self._has_exit and conjunct.op is Op.LE
        needs = (Linear(_FAR) - reach,) if may_overflow else ()
        return _Bound(direction, (reach + 1) * direction, watched, needs)

    def emit_counted(self, variable: Var) -> bool:
        """Emits the loop with this variable as its counter, if it is one."""
        step, tested = self.steps[variable], self._values[len(self._loop.test)]
        fixed = {name: value for name, value in self._known.items() if name not in self._written}
        bounds: list[_Bound] = []
        others: list[Expr] = []
        for number, conjunct in enumerate(_conjuncts(self._loop.condition)):
            parts = list(_conjuncts(build.substitute(build.substitute(conjunct, tested), fixed)))
            # A bound is evaluated before the loop, so it must not rely on an earlier conjunct to be safe.
            is_safe = (number == 0 and len(parts) == 1) or not walk.can_fault(*parts)
            found = [bound for part in parts if is_safe and (bound := self._bound(part, variable))]
            directions = {bound.direction for bound in (*bounds, *found)}
            if len(found) == len(parts) and len(directions) == 1 and self._may_go(step, *directions):
                bounds += found
            else:
                others.append(conjunct)
        if not bounds:
            return False
        needs = [need for need in self._needs(variable, bounds) if need.least < 0]
        if any(not need.terms for need in needs) or any(
            abs(bound.stop.constant) > INDEX.max for bound in bounds
        ):
            return False
        if not needs:
            self._emit_for(variable, bounds, others)
            return True
        with self._code.nested() as counted:
            self._emit_for(variable, bounds, others)
        placeholder = self._code.names.variable("counted", Type.BOOL)
        self._loops.provisos[placeholder] = needs
        self._code.emit(If(placeholder, tuple(counted), self._loops.without_versions(self._loop.uncounted)))
        return True

    @staticmethod
    def _may_go(step: Linear, direction: int) -> bool:
        return bool(step.terms) or step.constant * direction > 0

    def _start(self, variable: Var) -> Expr:
        return widen(self._known.get(variable, variable))

    def _needs(self, variable: Var, bounds: Sequence[_Bound]) -> Iterator[Linear]:
        """What must not be negative for a `For` to be the same loop."""
        counter, step, direction = _index(variable), self.steps[variable], bounds[0].direction
        start, last = linear(self._start(variable)), bounds[0].stop + step - direction
        yield step * direction - 1
        yield from (need.replacing(counter, start) for bound in bounds for need in bound.needs)
        watched = [item for bound in bounds for item in bound.watched]
        if variable.type.bits < INDEX.bits and not _cannot_wrap(self._values[-1][variable]):
            watched.append((linear(counter), variable.type))
        for form, type in watched:
            trend = form.factor(counter) * direction
            first, final = form.replacing(counter, start), form.replacing(counter, last)
            yield from (value - type.min for value in (first, final)[: 1 + (trend < 0)])
            if type.bits < INDEX.bits:
                yield from (Linear(type.max) - value for value in (first, final)[: 1 + (trend > 0)])

    def _emit_for(self, variable: Var, bounds: Sequence[_Bound], others: Sequence[Expr]) -> None:
        code, loop, direction = self._code, self._loop, bounds[0].direction

        def kept(value: Expr, name: str) -> Expr:
            return value if is_pure(value) and self._is_fixed(value) else code.snapshot(value, name)

        starts = {each: linear(kept(self._start(each), each.name)) for each in self.steps}
        stops = [kept(bound.stop.expr, "stop") for bound in bounds]
        start, step, stop = starts[variable], self.steps[variable], stops[0]
        for other in stops[1:]:
            stop = build.apply(Op.MIN if direction > 0 else Op.MAX, stop, other)

        def in_steps(distance: Linear) -> Expr:
            return build.apply(Op.FLOOR_DIV, (distance * direction).expr, (step * direction).expr)

        def after(count: Expr) -> _Values:
            return {
                each: (starts[each] + linear(build.mul(count, by.expr))).expr
                for each, by in self.steps.items()
            }

        def assign(values: Mapping[Var, Expr]) -> None:
            for each, value in values.items():
                code.assign(each, build.cast(value, each.type))

        counter = code.names.variable(variable.name)
        with code.nested() as body:
            assign(after(in_steps(linear(counter) - start)) | {variable: counter})
            code.emit(*loop.test)
            code.branch(build.negate(build.all_of(others)), [Exit(loop.break_label, position=code.position)])
            code.emit(*loop.body)
        code.emit(For(counter, start.expr, stop, step.expr, tuple(body)))
        assign(after(build.apply(Op.MAX, in_steps(linear(stop) - start + step - direction), 0)))
        code.emit(*loop.test)
        ends = (start, linear(stops[0]) - direction)
        self._hoist_provisos(variable, *ends[::direction])

    def _hoist_provisos(self, variable: Var, lowest: Linear, highest: Linear) -> None:
        """Makes inner loops' provisos hold for all iterations at once, so that a call's sizes decide them."""
        counter = _index(variable)
        for stmt, values in zip(self._loop.body, self._values[len(self._loop.test) :], strict=False):
            inner = [
                s.condition
                for s in walk.statements([stmt])
                if isinstance(s, If) and self._loops.is_versioned(s)
            ]
            if not inner:
                continue
            values = values | {each: Var(_UNKNOWN, each.type) for each in assigned_variables([stmt])}
            for needs in (self._loops.provisos[placeholder] for placeholder in inner):
                for number, need in enumerate(needs):
                    form = linear(widen(build.substitute(need.expr, values)))
                    worst = form.replacing(counter, lowest if form.factor(counter) > 0 else highest)
                    if (
                        is_pure(worst.expr)
                        and self._is_fixed(worst.expr)
                        and (worst.terms or worst.constant >= 0)
                    ):
                        needs[number] = worst
