"""A cheap look at what a call would do: it follows the IR's integers through each loop's two ends."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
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
    build,
    walk,
)
from polyacc.ir.evaluate import can_evaluate, evaluate

#: Loops deeper than this are followed through their last iteration only.
_DEEPEST_FORK = 6

Integers = dict[str, int]


@dataclass
class Findings:
    #: The first extents that are fixed, by the name of their variable. Others grow to fit.
    limits: Mapping[str, int]
    #: The subscripts that are out of range, and the checks that fail.
    faults: set[int] = field(default_factory=set)
    #: The first extents that the accesses seen need.
    reached: Integers = field(default_factory=dict)
    #: Roughly the number of statements run.
    work: int = 0


@dataclass(frozen=True)
class _Step:
    """What is of interest in a statement. An expression that is not made of integers alone is None."""

    inputs: tuple[Expr | None, ...]
    #: Each with the condition under which it is evaluated.
    hazards: tuple[tuple[Expr | None, Expr | None, Expr | None], ...]
    assigned: tuple[str, ...]


def _integer(expr: Expr) -> Expr | None:
    expr = walk.rewrite(expr, lambda part: part.value if isinstance(part, Checked) else part)
    return expr if can_evaluate(expr) else None


def _value(expr: Expr | None, known: Integers) -> int | None:
    try:
        return evaluate(expr, known) if expr else None
    except KeyError:
        return None


def _hazards(expr: Expr, when: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
    """Conditions, indices and extents. A check is an index that is 1 where it fails, with an extent of 1."""
    match expr:
        case Select(condition, then, otherwise):
            yield from _hazards(condition, when)
            yield from _hazards(then, build.all_of((when, condition)))
            yield from _hazards(otherwise, build.all_of((when, build.negate(condition))))
            return
        case Checked(_, condition):
            yield when, build.negate(condition), build.const(1)
        case Subscript(index, extent):
            yield when, index, extent
    for part in walk.operands(expr):
        yield from _hazards(part, when)


def _summarise(stmt: Stmt) -> _Step:
    inputs = walk.inputs(stmt)
    roots = [Checked(build.TRUE, stmt.condition, stmt.fault)] if isinstance(stmt, Check) else inputs
    hazards = dict.fromkeys(hazard for root in roots for hazard in _hazards(root, build.TRUE))
    return _Step(
        tuple(map(_integer, inputs)),
        tuple((_integer(when), _integer(index), _integer(extent)) for when, index, extent in hazards),
        tuple(item.name for item in walk.written_by([stmt])),
    )


class Probe:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._steps = {id(stmt): _summarise(stmt) for stmt in walk.statements(function.body)}

    def run(self, integers: Integers, limits: Mapping[str, int]) -> Findings:
        found = Findings(limits)
        self._body(self._function.body, dict(integers), found, 1, 0)
        return found

    def _body(self, body: Body, known: Integers, found: Findings, weight: int, depth: int) -> bool:
        """Whether it surely ends at an exit."""
        for stmt in body:
            step = self._steps[id(stmt)]
            found.work += weight
            _look(step, known, found)
            values = [_value(expr, known) for expr in step.inputs]
            match stmt, values:
                case Assign(Var(name)), [int(value)]:
                    known[name] = value
                case If(_, then, otherwise), [int(holds)]:
                    if self._body(then if holds else otherwise, known, found, weight, depth):
                        return True
                case Exit(), _:
                    return True
                case _:
                    before = dict(known) if isinstance(stmt, If | Block) else known
                    for name in step.assigned:
                        known.pop(name, None)
                    for inner, start, trips in _visits(stmt, values, depth):
                        self._body(inner, before | start, found, weight * trips, depth + bool(start))
        return False


def _visits(stmt: Stmt, values: list[int | None], depth: int) -> Iterator[tuple[Body, Integers, int]]:
    """The bodies to follow, each with its counter's value and the number of times that it runs."""
    match stmt, values:
        case For(counter, _, _, _, body), [int(start), int(stop), int(step)] if step:
            if (trips := -((start - stop) // step)) > 0:
                for at in [start + (trips - 1) * step, start][: 1 + (depth < _DEEPEST_FORK)]:
                    yield body, {counter.name: at}, trips
        case For() | While() | If() | Block(), _:
            yield from ((body, {}, 1) for body in walk.bodies(stmt))


def _look(step: _Step, known: Integers, found: Findings) -> None:
    for hazard in step.hazards:
        when, index, extent = hazard
        if _value(when, known) == 0 or (at := _value(index, known)) is None:
            continue
        size = _value(extent, known)
        if isinstance(extent, Var) and size is None:
            found.reached[extent.name] = max(found.reached.get(extent.name, 0), at + 1)
            size = found.limits.get(extent.name)
        if at < 0 or (size is not None and at >= size):
            found.faults.add(id(hazard))
