"""Integer combinations of index expressions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from polyacc.ir import INDEX, Apply, Cast, Const, Expr, Op, build, walk


@dataclass(frozen=True)
class Linear:
    constant: int = 0
    terms: Mapping[Expr, int] = field(default_factory=dict)

    def __add__(self, other: Linear | int) -> Linear:
        other = Linear(other) if isinstance(other, int) else other
        terms = {atom: self.factor(atom) + other.factor(atom) for atom in (*self.terms, *other.terms)}
        return Linear(
            self.constant + other.constant, {atom: factor for atom, factor in terms.items() if factor}
        )

    def __sub__(self, other: Linear | int) -> Linear:
        return self + other * -1

    def __mul__(self, scale: int) -> Linear:
        return Linear(
            self.constant * scale, {atom: factor * scale for atom, factor in self.terms.items() if scale}
        )

    def factor(self, atom: Expr) -> int:
        return self.terms.get(atom, 0)

    def replacing(self, atom: Expr, value: Linear) -> Linear:
        return self + (value - Linear(0, {atom: 1})) * self.factor(atom)

    @property
    def least(self) -> int:
        """A lower bound, from the types of the atoms."""
        ranges = {atom: _range(atom) for atom in self.terms}
        return self.constant + sum(
            min(factor * end for end in ranges[atom]) for atom, factor in self.terms.items()
        )

    @property
    def expr(self) -> Expr:
        parts = [(build.mul(abs(factor), atom), factor) for atom, factor in self.terms.items()]
        parts.append((build.const(abs(self.constant)), self.constant))
        result = build.add(*(part for part, sign in parts if sign > 0))
        for part, sign in parts:
            result = build.sub(result, part) if sign < 0 else result
        return result


def _range(atom: Expr) -> tuple[int, int]:
    type = atom.value.type if isinstance(atom, Cast) and INDEX.holds(atom.value.type) else INDEX
    return type.min, type.max


def linear(expr: Expr) -> Linear:
    """`expr` is an index. Terms cancel inside the atoms too."""
    match expr:
        case Const(value):
            return Linear(int(value))
        case Apply(Op.ADD, (a, b)):
            return linear(a) + linear(b)
        case Apply(Op.SUB, (a, b)):
            return linear(a) - linear(b)
        case Apply(Op.NEG, (a,)):
            return linear(a) * -1
        case Apply(Op.MUL, (Const(scale), a) | (a, Const(scale))):
            return linear(a) * int(scale)
        case Apply(_, operands):
            expr = build.fold(walk.with_operands(expr, tuple(linear(operand).expr for operand in operands)))
    return linear(expr) if isinstance(expr, Const) else Linear(0, {expr: 1})


def exact_quotient(dividend: Expr, divisor: Expr) -> Expr | None:
    """The quotient of two indices, if it shows in their factors that there is no remainder."""
    (scale, atoms), (unit, needed) = _factors(dividend), _factors(divisor)
    for atom in needed:
        if atom not in atoms:
            return None
        atoms.remove(atom)
    return build.mul(scale // unit, *atoms) if unit and scale % unit == 0 else None


def _factors(expr: Expr) -> tuple[int, list[Expr]]:
    match expr:
        case Const(value):
            return int(value), []
        case Apply(Op.MUL, (a, b)):
            (left, first), (right, second) = _factors(a), _factors(b)
            return left * right, first + second
    return 1, [expr]
