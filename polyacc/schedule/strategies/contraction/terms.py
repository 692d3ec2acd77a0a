"""Takes a contraction's update apart: operands of the rows and of the columns, and what combines them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from polyacc.ir import Apply, Assign, Body, Expr, If, Load, Op, Select, Type, Update, Var, build, walk
from polyacc.model.accesses import Storage
from polyacc.model.statements import Statement
from polyacc.normalize.updates import identity
from polyacc.schedule.strategies.contraction.forms import Operand, Sum, Term
from polyacc.schedule.strides import byte_step

#: Each product is a pipeline of its own, which takes time to compile.
_MOST_PRODUCTS = 3
#: Temporaries that use one another twice would grow an expression without limit.
_MOST_TEMPORARIES = 6

#: What is done to a product after it is made: NEG, or MUL or DIV with a value that the sum does not change.
_Scaling = tuple[Op, Expr | None]


def as_one_update(body: Body) -> Update | None:
    """The update that some code amounts to, once its temporaries are spelled out."""
    match body:
        case (Update(flipped=False) as update,) if not walk.can_fault(update.target, update.value):
            return update
        case (Assign(Var() as temporary, value), *rest) if len(rest) <= _MOST_TEMPORARIES:
            inner = as_one_update(tuple(rest))
            if inner and inner.target != temporary and not walk.can_fault(value):
                (spelled,) = walk.replace_expressions((inner,), {temporary: value})
                return as_one_update((spelled,))
        case (If(condition, then, otherwise),) if not walk.can_fault(condition):
            a, b = as_one_update(then), as_one_update(otherwise)
            if a and b and (a.target, a.op, a.value.type) == (b.target, b.op, b.value.type):
                return replace(a, value=_either(condition, a.value, b.value))
    return None


def _either(condition: Expr, a: Expr, b: Expr) -> Expr:
    """A choice, made as far down as it can be: `x[i, k] * y` or `x[k, i] * y` is a choice of `x`."""
    match a, b:
        case _ if a == b:
            return a
        case Apply(op, first), Apply(other, second) if op is other and first[0].type is second[0].type:
            return Apply(
                op, tuple(_either(condition, *pair) for pair in zip(first, second, strict=True)), a.type
            )
    return Select(condition, a, b)


def with_masks(total: Sum, op: Op, is_masked: Sequence[bool]) -> Sum:
    """Masked operands are staged as zeros. Where those are no factors, a staged 1 marks the real terms."""
    if total.is_of_products:
        return total
    (term,) = total.terms
    marks = [
        Operand(
            Var(f"mark#c{side}", Type.I32),
            build.const(1, Type.I32),
            side,
            along_sum=False,
            is_contiguous=False,
        )
        for side in range(2)
        if is_masked[side]
    ]
    is_real = build.all_of(build.apply(Op.NE, mark.variable, 0) for mark in marks)
    value = build.select(is_real, term.value, identity(op, term.value.type))
    return replace(total, terms=(Term(value, (*term.operands, *marks)),))


class Splitter:
    """For one choice of the counters of the rows, of the columns and of the sum, each the fastest first."""

    def __init__(
        self,
        core: Statement,
        copies: Mapping[Storage, tuple[Var, ...]],
        sides: Sequence[Sequence[Var]],
        summed: Sequence[Var],
    ) -> None:
        self._core, self._copies, self._sides, self._summed = core, copies, sides, summed

    def sum_of(self, update: Update) -> Sum | None:
        """None unless each side has an operand that the other side reuses."""
        variable = Var("sum#c", update.value.type)
        if update.op is Op.ADD and (products := self._products(update.value, variable)):
            return products
        term = self._term(update.value)
        return Sum((term,), variable, variable, is_of_products=False) if term else None

    def side_for(self, update: Update, counter: Var) -> int | None:
        """The side whose operands alone change with another parallel counter."""
        total = self.sum_of(update)
        assert total is not None
        if any(counter in self._varies_with(term.value) for term in total.terms):
            return None
        sides = {each.side for each in total.operands if counter in self._varies_with(each.value)}
        return sides.pop() if len(sides) == 1 else None

    def _varies_with(self, expr: Expr) -> set[Var]:
        places = (part for part in walk.subexpressions(expr) if isinstance(part, Var | Load))
        hidden = {counter for place in places for counter in self._copies.get(walk.storage(place), ())}
        return walk.variables(expr) | hidden

    def _products(self, value: Expr, variable: Var) -> Sum | None:
        """Factors that all the products share move out of the sum. No other product is regrouped."""
        summands = list(_summands(value))
        if len(summands) > _MOST_PRODUCTS:
            return None
        bare, scalings = zip(*map(self._unscaled, summands), strict=True)
        result: Expr = variable
        if all(Counter(each) == Counter(scalings[0]) for each in scalings):
            for op, by in scalings[0]:
                result = build.apply(op, result) if by is None else build.apply(op, result, by)
        else:
            bare = tuple(summands)
        terms = tuple(term for each in bare if (term := self._term(each)) and _is_product(term))
        return Sum(terms, variable, result, is_of_products=True) if len(terms) == len(bare) else None

    def _unscaled(self, expr: Expr) -> tuple[Expr, list[_Scaling]]:
        match expr:
            case Apply(Op.NEG, (inner,)):
                bare, scalings = self._unscaled(inner)
                return bare, [*scalings, (Op.NEG, None)]
            case Apply(Op.MUL | Op.DIV as op, (inner, by)) if self._is_common(by):
                bare, scalings = self._unscaled(inner)
                return bare, [*scalings, (op, by)]
            case Apply(Op.MUL, (by, inner)) if self._is_common(by):
                return self._unscaled(build.apply(Op.MUL, inner, by))
            case Apply(Op.MUL, (left, right)):
                (a, first), (b, second) = self._unscaled(left), self._unscaled(right)
                return Apply(Op.MUL, (a, b), expr.type), [*first, *second]
        return expr, []

    def _is_common(self, expr: Expr) -> bool:
        return self._varies_with(expr).isdisjoint(self._summed)

    def _term(self, value: Expr) -> Term | None:
        operands: dict[Expr, Operand] = {}
        combined = self._combination(value, operands)
        reused = {
            operand.side
            for operand in operands.values()
            for part in walk.subexpressions(operand.value)
            if isinstance(part, Var | Load)
            and not self._is_common(part)
            and not self._varies_with(part).isdisjoint(self._sides[operand.side])
        }
        return Term(combined, tuple(operands.values())) if combined and len(reused) == 2 else None

    def _combination(self, expr: Expr, operands: dict[Expr, Operand]) -> Expr | None:
        varying = self._varies_with(expr)
        sides = [side for side, counters in enumerate(self._sides) if not varying.isdisjoint(counters)]
        # An element is an operand even so: it may be out of range where the core has no instance.
        if not sides and self._is_common(expr) and not _loads(expr):
            return expr
        if len(sides) < 2:
            if expr not in operands:
                operands[expr] = self._operand(expr, sides[0] if sides else 0, len(operands))
            return operands[expr].variable
        if isinstance(expr, Var | Load) or (isinstance(expr, Select) and _hides_a_load(expr)):
            return None
        parts = [part for each in walk.operands(expr) if (part := self._combination(each, operands))]
        return walk.with_operands(expr, tuple(parts)) if len(parts) == len(walk.operands(expr)) else None

    def _operand(self, expr: Expr, side: int, number: int) -> Operand:
        along_sum, along_side = (
            sum(byte_step(self._core, load, {counters[0]: 1}) == load.type.size for load in _loads(expr))
            for counters in (self._summed, self._sides[side])
        )
        return Operand(
            Var(f"operand#c{number}.{expr.type}", expr.type),
            expr,
            side,
            along_sum > along_side,
            along_sum + along_side > 0,
        )


def _loads(expr: Expr) -> list[Load]:
    return [part for part in walk.subexpressions(expr) if isinstance(part, Load)]


def _hides_a_load(choice: Select) -> bool:
    """Whether an arm reads an element that may be out of range when the arm is not chosen."""
    is_certain = not any(isinstance(part, Select) for part in walk.subexpressions(choice.condition))
    return not set(_loads(choice)) <= set(_loads(choice.condition) if is_certain else ())


def _summands(expr: Expr) -> Iterator[Expr]:
    match expr:
        case Apply(Op.ADD, (left, right)):
            yield from (*_summands(left), *_summands(right))
        case Apply(Op.SUB, (left, right)):
            yield from (*_summands(left), *_summands(build.apply(Op.NEG, right)))
        case Apply(Op.NEG, (Apply(Op.MUL, (left, right)),)):
            yield Apply(Op.MUL, (build.apply(Op.NEG, left), right), expr.type)
        case _:
            yield expr


def _is_product(term: Term) -> bool:
    match term.value:
        case Apply(Op.MUL, factors):
            return factors == tuple(operand.variable for operand in term.operands)
    return False
