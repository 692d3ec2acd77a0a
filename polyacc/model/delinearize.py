"""Recovers the rows and columns of hand-flattened subscripts: `a[i*n + j]` is `a[i, j]` if `0 <= j < n`.

Only the dependence analysis sees the result. Generated code keeps the flat subscript.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import sympy

from polyacc.ir import Apply, Const, Expr, Op, build
from polyacc.model.affine import SHORTEST_CONSTANT_ROW
from polyacc.model.ranges import within
from polyacc.model.scope import Scope

_LARGEST_POLYNOMIAL = 64
#: `i*n + n - 1 - j` divides into row i + 1 and column -1 - j, so the neighbouring rows are tried too.
_CARRIES = (0, 1, -1)

_Polynomial = Any


def delinearize(
    subscripts: Sequence[tuple[Expr, Scope]], array: str
) -> tuple[list[tuple[Expr, ...]], Expr, tuple[Expr, ...]] | None:
    """Splits all subscripts of one axis alike, such that equal subscripts have equal components.

    Also gives the origin and the components' strides, which make a subscript of them again.
    """
    algebra = _Algebra(subscripts[0][1])
    polynomials = [algebra.polynomial(index) for index, _ in subscripts]
    if any(len(sympy.Add.make_args(polynomial)) > _LARGEST_POLYNOMIAL for polynomial in polynomials):
        return None
    scopes = [scope for _, scope in subscripts]
    # An offset that all subscripts share moves no two of them together or apart.
    origin = algebra.offset(polynomials[0])
    for strides in algebra.stride_chains(polynomials):
        for shift in dict.fromkeys((sympy.Integer(0), origin - origin.as_coeff_Add()[0], origin)):
            split = []
            for polynomial, scope in zip(polynomials, scopes, strict=True):
                if (parts := algebra.components(polynomial - shift, strides, scope, array)) is None:
                    break
                split.append(parts)
            else:
                return split, algebra.expression(shift), (*map(algebra.expression, strides), build.const(1))
    return None


class _Algebra:
    """Subscripts as polynomials. Whatever is not a sum or a product is a symbol."""

    def __init__(self, scope: Scope) -> None:
        self._witness = scope.witness
        self._symbols: dict[Expr, Any] = {}
        self._meanings: dict[Any, Expr] = {}
        self._varying: list[Any] = []

    def polynomial(self, expr: Expr) -> _Polynomial:
        match expr:
            case Const(value):
                return sympy.Integer(value)
            case Apply(Op.NEG, (inner,)):
                return -self.polynomial(inner)
            case Apply(Op.ADD | Op.SUB | Op.MUL as op, (left, right)):
                a, b = self.polynomial(left), self.polynomial(right)
                if op is not Op.MUL:
                    return a + b if op is Op.ADD else a - b
                if len(sympy.Add.make_args(a)) * len(sympy.Add.make_args(b)) <= _LARGEST_POLYNOMIAL:
                    return sympy.expand(a * b)
        if expr not in self._symbols:
            symbol = self._symbols[expr] = sympy.Symbol(f"x{len(self._symbols)}")
            self._meanings[symbol] = expr
            if not self._witness.is_static(expr):
                self._varying.append(symbol)
        return self._symbols[expr]

    def expression(self, polynomial: _Polynomial) -> Expr:
        if polynomial.is_Integer:
            return build.const(int(polynomial))
        if polynomial.is_Symbol:
            return self._meanings[polynomial]
        if polynomial.is_Pow:
            return build.mul(*[self.expression(polynomial.base)] * int(polynomial.exp))
        return (build.add if polynomial.is_Add else build.mul)(*map(self.expression, polynomial.args))

    def _terms(self, polynomial: _Polynomial) -> dict[_Polynomial, _Polynomial]:
        """The coefficient, which the call fixes, of each product of varying symbols."""
        terms: dict[_Polynomial, _Polynomial] = {}
        for term in sympy.Add.make_args(polynomial):
            fixed, varying = term.as_independent(*self._varying, as_Add=False)
            varying = varying if fixed != 0 else sympy.Integer(1)
            terms[varying] = terms.get(varying, 0) + fixed
        return terms

    def offset(self, polynomial: _Polynomial) -> _Polynomial:
        return self._terms(polynomial).get(sympy.Integer(1), sympy.Integer(0))

    def stride_chains(self, polynomials: Sequence[_Polynomial]) -> Iterator[list[_Polynomial]]:
        """Guesses at the strides, greatest first, each a multiple of the next."""
        coefficients = [c for p in polynomials for varying, c in self._terms(p).items() if varying != 1]
        contents: dict[_Polynomial, list[int]] = {}
        constants = Counter[_Polynomial]()
        for coefficient in coefficients:
            content, primitive = coefficient.as_content_primitive()
            if not coefficient.is_Integer:
                is_negative = self._witness.peek(self.expression(primitive)) < 0
                contents.setdefault(-primitive if is_negative else primitive, []).append(int(content))
            elif abs(coefficient) >= SHORTEST_CONSTANT_ROW:
                constants[abs(coefficient)] += 1
        symbolic = Counter({sympy.expand(p * math.gcd(*seen)): len(seen) for p, seen in contents.items()})
        # `a[i*n + i]` suggests a stride of n + 1, so each guess gets a turn at leading.
        guesses = [stride for stride, _ in (symbolic or constants).most_common(4)]
        for leader in range(len(guesses)):
            chain: list[_Polynomial] = []
            for stride in guesses[leader:] + guesses[:leader]:
                if all(_divides(stride, other) or _divides(other, stride) for other in chain):
                    chain.append(stride)
            yield sorted(chain, key=functools.cmp_to_key(lambda a, b: -1 if _divides(b, a) else 1))

    def components(
        self, polynomial: _Polynomial, strides: Sequence[_Polynomial], scope: Scope, array: str
    ) -> tuple[Expr, ...] | None:
        """Peels off the columns, the fastest first. What is left is the slowest component."""
        columns: list[Expr] = []
        peeled = sympy.Integer(1)
        for stride in reversed(strides):
            length, peeled = _divide(stride, peeled)[0], stride
            rows = column = sympy.Integer(0)
            for varying, coefficient in self._terms(sympy.expand(polynomial)).items():
                quotient, remainder = _divide(coefficient, length)
                rows, column = rows + quotient * varying, column + remainder * varying
            last, reason = self.expression(length - 1), f"the rows of `{array}` do not overlap"
            for carry in _CARRIES:
                candidate = self.expression(sympy.expand(column + carry * length))
                if within(scope, candidate, build.const(0), last, reason):
                    break
            else:
                return None
            columns.insert(0, candidate)
            polynomial = rows - carry
        return self.expression(sympy.expand(polynomial)), *columns


def _divide(dividend: _Polynomial, divisor: _Polynomial) -> tuple[_Polynomial, _Polynomial]:
    """A quotient with whole coefficients, and the remainder that goes with it."""
    exact = dividend / divisor if divisor.is_Integer else sympy.div(dividend, divisor, domain="QQ")[0]
    terms = (term.as_coeff_Mul() for term in sympy.Add.make_args(sympy.expand(exact)))
    quotient = sympy.Add(*(int(coefficient) * rest for coefficient, rest in terms))
    return quotient, sympy.expand(dividend - quotient * divisor)


def _divides(divisor: _Polynomial, dividend: _Polynomial) -> bool:
    return bool(_divide(dividend, divisor)[1] == 0)
