"""The table of isl parameters, and isl's expressions read back as IR."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import islpy as isl

from polyacc.ir import INDEX, Apply, Const, Expr, Op, Select, Type, Var, build
from polyacc.ir.printer import format_expr
from polyacc.model.context import EVERYTHING

# islpy's type stubs are wrong about its enumerations.
_Kind: Any = isl.ast_expr_op_type
_Leaf: Any = isl.ast_expr_type
_OPS = {
    _Kind.add: Op.ADD,
    _Kind.sub: Op.SUB,
    _Kind.mul: Op.MUL,
    _Kind.min: Op.MIN,
    _Kind.max: Op.MAX,
    _Kind.fdiv_q: Op.FLOOR_DIV,
    _Kind.div: Op.TRUNC_DIV,
    _Kind.pdiv_q: Op.TRUNC_DIV,
    _Kind.pdiv_r: Op.TRUNC_MOD,
    _Kind.zdiv_r: Op.TRUNC_MOD,
    _Kind.eq: Op.EQ,
    _Kind.lt: Op.LT,
    _Kind.le: Op.LE,
    _Kind.gt: Op.GT,
    _Kind.ge: Op.GE,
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
        return self.read(isl.AstBuild.from_context(hull).expr_from_pw_aff(form.gist_params(context)))

    def condition(self, holds: isl.Set, context: isl.Set = EVERYTHING) -> Expr:
        holds = holds.gist(context).compute_divs().coalesce()
        builder = isl.AstBuild.from_context(isl.Set.universe(holds.get_space()))
        return truth(self.read(builder.expr_from_set(holds)))

    def read(self, expr: isl.AstExpr) -> Expr:
        if expr.get_type() == _Leaf.int:
            return build.const(expr.get_val().to_python())
        if expr.get_type() == _Leaf.id:
            return self.meanings[expr.get_id().get_name()]
        kind = expr.get_op_type()
        operands = [self.read(expr.get_op_arg(at)) for at in range(expr.get_op_n_arg())]
        if kind == _Kind.minus:
            return build.apply(Op.NEG, *operands)
        if kind in (_Kind.and_, _Kind.and_then):
            return build.all_of(map(truth, operands))
        if kind in (_Kind.or_, _Kind.or_else):
            return build.any_of(map(truth, operands))
        if kind in (_Kind.cond, _Kind.select):
            return build.select(truth(operands[0]), operands[1], operands[2])
        combine: Callable[[Expr, Expr], Expr] = functools.partial(build.apply, _OPS[kind])
        return functools.reduce(combine, operands)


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
