"""Chooses the scalars of a representative call, for `compile` and `explain` without values.

They are as large as the function's declared extents allow. A probe judges each choice: it follows the IR's
integers through the first and last iteration of every loop.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from polyacc.ir import (
    Assign,
    Block,
    Body,
    Check,
    Checked,
    Exit,
    Expr,
    For,
    Function,
    If,
    Select,
    Stmt,
    Subscript,
    Var,
    While,
    walk,
)
from polyacc.ir.evaluate import can_evaluate, evaluate

LARGE = 1024
#: For what is not a size, such as a radius, a stride or an offset.
_SMALL = (3, 1)
#: Loops deeper than this are probed in their last iteration only.
_DEEPEST_FORK = 6

Integers = dict[str, int]


@dataclass
class Probe:
    #: The first extents that are fixed, by the name of their variable. Others grow to fit.
    limits: Mapping[str, int]
    #: The lines where a subscript is out of range, or a check fails.
    faults: set[object] = field(default_factory=set)
    #: The first extents that the accesses seen need.
    reached: Integers = field(default_factory=dict)
    #: Roughly the number of statements run.
    work: int = 0

    def body(self, body: Body, known: Integers, weight: int = 1, depth: int = 0) -> str | None:
        """Gives the label of the exit that surely ends it."""
        for stmt in body:
            self.work += weight
            for expr in (*walk.inputs(stmt), *walk.targets(stmt)):
                self._look(expr, known)
            if label := self._statement(stmt, known, weight, depth):
                return label
        return None

    def _statement(self, stmt: Stmt, known: Integers, weight: int, depth: int) -> str | None:
        match stmt:
            case Assign(Var(name), value) if (number := _value(value, known)) is not None:
                known[name] = number
                return None
            case If(condition, then, otherwise) if (holds := _value(condition, known)) is not None:
                return self.body(then if holds else otherwise, known, weight, depth)
            case Exit(label):
                return label
            case Check(condition) if _value(condition, known) == 0:
                self.faults.add(stmt.position)
        before = dict(known)
        for item in walk.written_by([stmt]):
            known.pop(item.name, None)
        match stmt:
            case For(counter, _, _, _, body):
                start, stop, step = (_value(expr, before) for expr in walk.inputs(stmt))
                if start is None or stop is None or not step:
                    self.body(body, dict(known), weight, depth + 1)
                elif (trips := -((start - stop) // step)) > 0:
                    for at in [start + (trips - 1) * step, start][: 1 + (depth < _DEEPEST_FORK)]:
                        self.body(body, known | {counter.name: at}, weight * trips, depth + 1)
            case If() | Block() | While():
                for body in walk.bodies(stmt):
                    self.body(body, dict(known if isinstance(stmt, While) else before), weight, depth)
        return None

    def _look(self, expr: Expr, known: Integers) -> None:
        parts: Sequence[Expr] = walk.operands(expr)
        match expr:
            case Select(condition, then, otherwise) if (holds := _value(condition, known)) is not None:
                parts = [then if holds else otherwise]
            case Checked(_, condition, fault) if _value(condition, known) == 0:
                self.faults.add(fault.position)
            case Subscript(index, extent, _, fault) if (at := _value(index, known)) is not None:
                size = _value(extent, known)
                if isinstance(extent, Var) and size is None:
                    self.reached[extent.name] = max(self.reached.get(extent.name, 0), at + 1)
                    size = self.limits.get(extent.name)
                if at < 0 or (size is not None and at >= size):
                    self.faults.add(fault)
        for part in parts:
            self._look(part, known)


def _value(expr: Expr, known: Integers) -> int | None:
    expr = walk.rewrite(expr, lambda part: part.value if isinstance(part, Checked) else part)
    is_known = can_evaluate(expr) and all(variable.name in known for variable in walk.variables(expr))
    return evaluate(expr, known) if is_known else None


def probe(function: Function, integers: Integers, limits: Mapping[str, int]) -> Probe:
    result = Probe(limits)
    result.body(function.body, dict(integers))
    return result


def _largest(is_fine: Callable[[int], bool], low: int) -> int:
    """By bisection, up to LARGE. `low` is fine."""
    high = LARGE
    if is_fine(high):
        return high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if is_fine(middle) else (low, middle)
    return low


def choose_integers(
    function: Function, given: Integers, limits: Callable[[Integers], Mapping[str, int]]
) -> Integers:
    """A value for every integer parameter. `limits` gives the fixed first extents for such values."""
    scalars = [item for item in function.parameters if isinstance(item, Var) and not item.type.is_float]
    free = [scalar for scalar in scalars if scalar.name not in given]

    def setting(base: Integers, which: Sequence[Var], value: int) -> Integers:
        return base | {scalar.name: min(value, scalar.type.max) for scalar in which}

    def judge(integers: Integers) -> tuple[int, int]:
        """Less is better."""
        seen = probe(function, integers, limits(integers))
        return len(seen.faults), -seen.work

    def grown(base: Integers, which: Sequence[Var]) -> Integers:
        faults, low = judge(base)[0], min(base[scalar.name] for scalar in which)
        size = _largest(lambda value: judge(setting(base, which, value))[0] <= faults, low)
        return (
            min(base, setting(base, which, size), key=judge) if size < LARGE else setting(base, which, size)
        )

    best = setting(given, free, LARGE)
    for scalar in free:
        best = min(best, *(setting(best, [scalar], value) for value in _SMALL), key=judge)
    if free and judge(best)[0]:
        best = grown(min((setting(given, free, value) for value in (*_SMALL, 0)), key=judge), free)
        for scalar in free:
            best = min(best, grown(best, [scalar]), setting(best, [scalar], 0), key=judge)
    return best
