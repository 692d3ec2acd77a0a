"""The table of isl parameters, and isl's expressions read back as IR."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable

import islpy as isl

from polyacc.ir import INDEX, Apply, Const, Expr, Op, Select, Type, Var, build
from polyacc.ir.printer import format_expr
from polyacc.model.context import EVERYTHING
from polyacc.model.readback import Kind, Leaf, operands, require, value_of, where_true

_OPS = {
    Kind.add: Op.ADD,
    Kind.sub: Op.SUB,
    Kind.mul: Op.MUL,
    Kind.min: Op.MIN,
    Kind.max: Op.MAX,
    Kind.fdiv_q: Op.FLOOR_DIV,
    Kind.div: Op.TRUNC_DIV,
    Kind.pdiv_q: Op.TRUNC_DIV,
    Kind.pdiv_r: Op.TRUNC_MOD,
    Kind.zdiv_r: Op.TRUNC_MOD,
    Kind.eq: Op.EQ,
    Kind.lt: Op.LT,
    Kind.le: Op.LE,
    Kind.gt: Op.GT,
    Kind.ge: Op.GE,
}
_OPPOSITES = {Op.EQ: Op.NE, Op.LT: Op.GE, Op.LE: Op.GT, Op.GT: Op.LE, Op.GE: Op.LT}


class Symbols:
    """Each isl parameter stands for one IR expression of type INDEX."""

    def __init__(self) -> None:
        self._names: dict[Expr, str] = {}
        self.meanings: dict[str, Expr] = {}

    def name(self, expr: Expr) -> str:
        if expr not in self._names:
            name = self._names[expr] = f"p{len(self._names)}"
            self.meanings[name] = expr
        return self._names[expr]

    def fresh(self, stem: str) -> tuple[str, Var]:
        """A new variable, and its parameter."""
        variable = Var(f"{stem}#i{len(self._names)}", INDEX)
        return self.name(variable), variable

    def legend(self, text: str) -> str:
        """The meanings of the parameters that some isl text names."""
        named = set(re.findall(r"\bp\d+\b", text))
        return "\n".join(
            f"{name} is {format_expr(expr)}" for name, expr in self.meanings.items() if name in named
        )

    def value(self, form: isl.PwAff, context: isl.Set = EVERYTHING) -> Expr:
        """Its value is arbitrary where the form is undefined or the context does not hold."""
        context = context.intersect(form.domain().params()).coalesce()
        if context.is_empty():
            return build.const(0)
        # isl's AST builder is slow on a disjunctive context; the form's own pieces tell the cases apart.
        hull = context.simple_hull().to_set()
        expr = isl.AstBuild.from_context(hull).expr_from_pw_aff(form.gist_params(context))
        require(value_of(expr).intersect_params(context).ne_set(form).is_empty())
        return self.read(expr)

    def condition(self, holds: isl.Set, context: isl.Set = EVERYTHING) -> Expr:
        holds = holds.gist(context).compute_divs().coalesce()
        builder = isl.AstBuild.from_context(isl.Set.universe(holds.get_space()))
        expr = builder.expr_from_set(holds)
        require(where_true(expr).is_equal(holds))
        return truth(self.read(expr))

    def read(self, expr: isl.AstExpr) -> Expr:
        if expr.get_type() == Leaf.int:
            return build.const(expr.get_val().to_python())
        if expr.get_type() == Leaf.id:
            return self.meanings[expr.get_id().get_name()]
        kind = expr.get_op_type()
        parts = [self.read(part) for part in operands(expr)]
        if kind == Kind.minus:
            return build.apply(Op.NEG, *parts)
        if kind in (Kind.and_, Kind.and_then):
            return build.all_of(map(truth, parts))
        if kind in (Kind.or_, Kind.or_else):
            return build.any_of(map(truth, parts))
        if kind in (Kind.cond, Kind.select):
            return build.select(truth(parts[0]), parts[1], parts[2])
        combine: Callable[[Expr, Expr], Expr] = functools.partial(build.apply, _OPS[kind])
        return functools.reduce(combine, parts)


def truth(expr: Expr) -> Expr:
    """isl writes a condition that always or never holds as 1 or 0."""
    return build.cast(expr, Type.BOOL)


def opposite(condition: Expr) -> Expr:
    """The negation of a condition from isl, pushed down to its comparisons so that it reads well."""
    match condition:
        case Select(left, right, build.FALSE):
            return build.any_of([opposite(left), opposite(right)])
        case Select(left, build.TRUE, right):
            return build.all_of([opposite(left), opposite(right)])
        case Apply(Op.GE, (left, Apply(Op.ADD, (right, Const(1))))):
            return build.apply(Op.LE, left, right)
        case Apply(Op.LE, (left, Const(value))):
            return build.apply(Op.GE, left, int(value) + 1)
        case Apply(op, operands) if op in _OPPOSITES:
            return build.apply(_OPPOSITES[op], *operands)
    return build.negate(condition)
