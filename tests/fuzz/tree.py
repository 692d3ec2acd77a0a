"""A loop program in neither language, and the ranges of its subscripts."""

from __future__ import annotations

import operator
from dataclasses import dataclass, is_dataclass


@dataclass(frozen=True)
class Array:
    name: str
    dtype: str
    rank: int
    #: Arrays of one family have one shape, so that they can be swapped or overlap.
    family: str
    #: For an array of subscripts: the size that its elements stay below.
    below: str | None = None


@dataclass(frozen=True)
class Element:
    array: Array
    indices: tuple[Expr, ...]


@dataclass(frozen=True)
class FromEnd:
    """A subscript that counts from the end of its axis: `-1 - distance` in Python."""

    distance: Expr


@dataclass(frozen=True)
class Operation:
    """A Python operator, `min`, `max`, `abs`, `neg`, a type, or `?` with a condition and two values."""

    op: str
    operands: tuple[Expr, ...]


#: A string is the name of a scalar.
Expr = int | float | str | Element | FromEnd | Operation


def op(name, *operands):
    return Operation(name, operands)


def plus(expr, offset):
    return expr if offset == 0 else op("+" if offset > 0 else "-", expr, abs(offset))


@dataclass(frozen=True)
class Assign:
    target: str | Element
    value: Expr
    #: The operator of an augmented assignment.
    op: str = ""


@dataclass(frozen=True)
class If:
    condition: Expr
    then: tuple[Stmt, ...]
    otherwise: tuple[Stmt, ...] = ()


@dataclass(frozen=True)
class For:
    """Runs over `start <= counter < stop`, from the top if `falling`."""

    counter: str
    start: Expr
    stop: Expr
    body: tuple[Stmt, ...]
    step: int | str = 1
    falling: bool = False


@dataclass(frozen=True)
class While:
    """Counts from 0 while the counter is below `stop` and the condition holds."""

    counter: str
    stop: Expr
    condition: Expr
    body: tuple[Stmt, ...]


@dataclass(frozen=True)
class Jump:
    """`break`, `continue` or `return`, or in Python `raise` or `assert`."""

    keyword: str


@dataclass(frozen=True)
class Swap:
    first: Array
    second: Array


Stmt = Assign | If | For | While | Jump | Swap


@dataclass(frozen=True)
class Local:
    name: str
    #: Its type in C. In Python it starts as `start`, and takes the types that it is given.
    dtype: str
    start: int | float
    #: For one that is used as a subscript: the size that it does not exceed.
    below: str | None = None


@dataclass(frozen=True)
class Program:
    arrays: tuple[Array, ...]
    #: The scalar parameters, with their types in C.
    scalars: tuple[tuple[str, str], ...]
    locals: tuple[Local, ...]
    body: tuple[Stmt, ...]
    #: The locals that it returns. C returns their sum.
    returned: tuple[str, ...]
    #: Unless 0, it seeds the choice of Python's other spellings.
    idioms: int = 0
    #: The arrays that are passed as a field of a structured array.
    records: frozenset[str] = frozenset()


def nodes(root):
    """Every statement and expression, at any depth."""
    if not isinstance(root, tuple):
        yield root
    is_leaf = isinstance(root, Array) or not (isinstance(root, tuple) or is_dataclass(root))
    for part in () if is_leaf else root if isinstance(root, tuple) else vars(root).values():
        yield from nodes(part)


_MONOTONE = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "min": min,
    "max": max,
}


def shapes(program, scalars):
    """By family: a shape that holds every subscript, and is no larger than interval arithmetic says."""
    found = {array.family: [1] * array.rank for array in program.arrays}

    def interval(expr, ranges):
        match expr:
            case int():
                return expr, expr
            case str():
                return ranges[expr]
            case FromEnd(distance):
                return interval(distance, ranges)
            case Element(array):
                return 0, max(scalars[array.below] - 1, 0)
            case Operation("%", (_, divisor)):
                return 0, interval(divisor, ranges)[1] - 1
            case Operation(name, (left, right)):
                corners = [
                    _MONOTONE[name](a, b) for a in interval(left, ranges) for b in interval(right, ranges)
                ]
                return min(corners), max(corners)

    def visit(node, ranges):
        match node:
            case tuple():
                for part in node:
                    visit(part, ranges)
            case Element(array, indices):
                shape = found[array.family]
                shape[:] = (
                    max(extent, interval(at, ranges)[1] + 1)
                    for extent, at in zip(shape, indices, strict=True)
                )
                visit(indices, ranges)
            case For() | While():
                start = node.start if isinstance(node, For) else 0
                visit((start, node.stop), ranges)
                low, high = interval(start, ranges)[0], interval(node.stop, ranges)[1] - 1
                inside = {**ranges, node.counter: (low, max(low, high))}
                visit((node.body, getattr(node, "condition", ())), inside)
            case Assign() | If() | Operation() | FromEnd():
                visit(tuple(vars(node).values()), ranges)

    subscripts = {local.name: (0, max(scalars[local.below], 0)) for local in program.locals if local.below}
    visit(program.body, subscripts | {name: (value, value) for name, value in scalars.items()})
    return {family: tuple(shape) for family, shape in found.items()}
