"""Counts of operations, bytes and launches, as a function of a call's sizes.

A `Work` is what is left of a body once all is dropped but its loops' bounds and what their statements cost.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from polyacc.ir import (
    Apply,
    Assign,
    Body,
    Call,
    Checked,
    Expr,
    For,
    If,
    Launch,
    Load,
    Op,
    Stmt,
    Subscript,
    Type,
    Var,
    While,
    walk,
)
from polyacc.ir.evaluate import Values, can_evaluate, evaluate

#: The iterations of a loop whose length depends on the data.
GUESSED_ITERATIONS = 32
_MATH_FUNCTION_OPERATIONS = 20
_DIVISION_OPERATIONS = 4
#: Gauss's two points, whose mean is that of any cubic: triangles and pyramids are counted right.
_SAMPLES = (0.5 - math.sqrt(1 / 12), 0.5 + math.sqrt(1 / 12))
#: Deeper loops are sampled in the middle alone, since each level doubles the samples.
_DEEPEST_SAMPLED = 6


@dataclass(frozen=True, slots=True)
class Counts:
    #: Arithmetic outside subscripts, loads and stores.
    operations: float = 0
    #: Those of them that are arithmetic on float64, which some GPUs do slowly.
    float64: float = 0
    #: Loaded and stored, however often the same.
    bytes: float = 0
    launches: float = 0
    #: The blocks of the widest launch.
    blocks: float = 0
    #: The lines of the loops whose length is a guess.
    guessed: frozenset[int] = frozenset()

    def __add__(self, other: Counts) -> Counts:
        return Counts(
            self.operations + other.operations,
            self.float64 + other.float64,
            self.bytes + other.bytes,
            self.launches + other.launches,
            max(self.blocks, other.blocks),
            self.guessed | other.guessed,
        )

    def __mul__(self, times: float) -> Counts:
        return Counts(
            self.operations * times,
            self.float64 * times,
            self.bytes * times,
            self.launches * times,
            self.blocks,
            self.guessed,
        )


@dataclass(frozen=True, slots=True)
class _Let:
    name: str
    #: Here and below, None stands for what the sizes do not determine.
    value: Expr | None


@dataclass(frozen=True, slots=True)
class _Branch:
    condition: Expr | None
    then: _Steps
    otherwise: _Steps


@dataclass(frozen=True, slots=True)
class _Repeat:
    line: int
    #: Start, stop and step, which a `while` lacks.
    bounds: tuple[Expr | None, ...]
    #: Set if the work inside may depend on it.
    counter: str | None
    body: _Steps


@dataclass(frozen=True, slots=True)
class _Grid:
    extents: tuple[Expr | None, ...]


_Steps: TypeAlias = tuple[Counts | _Let | _Branch | _Repeat | _Grid, ...]


@dataclass(frozen=True, slots=True)
class Work:
    steps: _Steps
    #: The names of all variables that the counts may depend on.
    depends_on: frozenset[str]

    def count(self, values: Values) -> Counts:
        return _count(self.steps, dict(values), 0)


def work_of(body: Body) -> Work:
    """Of a function's loop IR, or of a host program. A loop that can be left early counts in full."""
    names = _deciding_names(body)
    return Work(_steps(body, names), names)


def _deciding_names(body: Body) -> frozenset[str]:
    sources: dict[str, set[Var]] = defaultdict(set)
    pending: set[Var] = set()
    for stmt in walk.statements(body):
        if isinstance(stmt, Assign) and isinstance(stmt.target, Var) and _static(stmt.value):
            sources[stmt.target.name] |= walk.variables(stmt.value)
        elif isinstance(stmt, For | Launch) or (isinstance(stmt, If) and _has_steps([stmt])):
            pending |= walk.variables(*filter(None, map(_static, walk.inputs(stmt))))
    names = set()
    while pending:
        names.add(name := pending.pop().name)
        pending |= sources.pop(name, set())
    return frozenset(names)


def _has_steps(body: list[Stmt]) -> bool:
    return any(isinstance(stmt, For | While | Launch) for stmt in walk.statements(body))


def _static(expr: Expr) -> Expr | None:
    def unchecked(node: Expr) -> Expr:
        return walk.operands(node)[0] if isinstance(node, Checked | Subscript) else node

    plain = walk.rewrite(expr, unchecked)
    return plain if can_evaluate(plain) else None


def _steps(body: Body, names: frozenset[str]) -> _Steps:
    steps = [step for stmt in body for step in _steps_of(stmt, names)]
    fixed = sum((step for step in steps if isinstance(step, Counts)), Counts())
    return (fixed, *(step for step in steps if not isinstance(step, Counts)))


def _steps_of(stmt: Stmt, names: frozenset[str]) -> Iterator[Counts | _Let | _Branch | _Repeat | _Grid]:
    yield _own_counts(stmt)
    inner = [_steps(body, names) for body in walk.bodies(stmt)]
    match stmt:
        case Assign(Var(name), value) if name in names:
            yield _Let(name, _static(value))
        case Launch(grid=grid):
            yield _Grid(tuple(map(_static, grid)))
        case If(condition):
            yield _Branch(_static(condition), *inner)
        case For() | While():
            bounds = tuple(map(_static, walk.inputs(stmt))) if isinstance(stmt, For) else ()
            counter = stmt.counter.name if isinstance(stmt, For) and stmt.counter.name in names else None
            yield _Repeat(stmt.position.line, bounds, counter, inner[0])
            yield from (_Let(item.name, None) for item in walk.written_by([stmt]) if item.name in names)
        case _:
            yield from (step for steps in inner for step in steps)


def _own_counts(stmt: Stmt) -> Counts:
    operations = float64 = size = 0
    pending = [stmt.target, stmt.value] if isinstance(stmt, Assign) else list(walk.inputs(stmt))
    while pending:
        expr = pending.pop()
        if isinstance(expr, Load):
            operations, size = operations + 1, size + expr.type.size
            pending += (part for part in walk.subexpressions(*expr.indices) if isinstance(part, Load))
            continue
        pending += walk.operands(expr)
        if isinstance(expr, Apply | Call):
            weight = _weight(expr)
            operations, float64 = operations + weight, float64 + weight * (expr.type is Type.F64)
    return Counts(operations, float64, size)


def _weight(expr: Apply | Call) -> int:
    if isinstance(expr, Call):
        return _MATH_FUNCTION_OPERATIONS
    return _DIVISION_OPERATIONS if expr.op is Op.DIV else 1


def _value(expr: Expr | None, known: Values) -> int | None:
    try:
        return None if expr is None else evaluate(expr, known)
    except KeyError:
        return None


def _count(steps: _Steps, known: dict[str, int | float], depth: int) -> Counts:
    total = Counts()
    for step in steps:
        match step:
            case Counts():
                total += step
            case _Let(name, expr):
                if (value := _value(expr, known)) is None:
                    known.pop(name, None)
                else:
                    known[name] = value
            case _Branch(condition, then, otherwise):
                if (holds := _value(condition, known)) is None:
                    total += (_count(then, known, depth) + _count(otherwise, known, depth)) * 0.5
                else:
                    total += _count(then if holds else otherwise, known, depth)
            case _Grid(extents):
                sizes = (_value(extent, known) for extent in extents)
                total += Counts(
                    launches=1, blocks=math.prod(math.inf if n is None else max(n, 1) for n in sizes)
                )
            case _Repeat():
                total += _count_loop(step, known, depth)
    return total


def _count_loop(loop: _Repeat, known: dict[str, int | float], depth: int) -> Counts:
    match [_value(bound, known) for bound in loop.bounds]:
        case [int(start), int(stop), int(step)] if step:
            iterations = max(-((start - stop) // step), 0)
        case _:
            each = _count(loop.body, {name: n for name, n in known.items() if name != loop.counter}, depth)
            return each * GUESSED_ITERATIONS + Counts(guessed=frozenset([loop.line]))
    if not iterations:
        return Counts()
    if loop.counter is None:
        return _count(loop.body, dict(known), depth) * iterations
    samples = _SAMPLES if depth < _DEEPEST_SAMPLED else (0.5,)
    counters = (start + step * int(iterations * sample) for sample in samples)
    sampled = (_count(loop.body, {**known, loop.counter: counter}, depth + 1) for counter in counters)
    return sum(sampled, Counts()) * (iterations / len(samples))
