"""Python's operators, on values of any sort."""

from __future__ import annotations

import ast
import enum
import functools
import operator

import numpy as np

from polyacc.frontend.python import arithmetic, branches
from polyacc.frontend.python.arrays import elementwise, products
from polyacc.frontend.python.compound import functions as compound
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import truth
from polyacc.frontend.python.mixed import Use
from polyacc.frontend.python.values import (
    INVALID,
    Choice,
    Complex,
    Items,
    Mixed,
    Refusal,
    Scalar,
    Site,
    Static,
    Value,
    as_number,
    boolean,
    is_list,
    known,
)
from polyacc.frontend.python.variables import discard, leaves, map_exprs, selectors_in
from polyacc.ir import Const, Expr, Op, Type, build, walk

#: An expression with more nodes goes into a variable, which bounds the depth and size of all trees.
_LARGEST_TREE = 160
_LONGEST_REPEAT = 256


def is_invalid(*values: Value) -> bool:
    return any(leaf is INVALID for leaf in leaves(values))


def bounded(cx: Context, site: Site, value: Value) -> Value:
    def shortened(expr: Expr) -> Expr:
        is_large = any(count > _LARGEST_TREE for count, _ in enumerate(walk.subexpressions(expr)))
        return (
            cx.evaluate_now(site, expr) if is_large and (expr in safe or not walk.can_fault(expr)) else expr
        )

    if isinstance(value, Complex):
        return Complex(bounded(cx, site, value.real), bounded(cx, site, value.imag))
    if not isinstance(value, Scalar | Mixed):
        return value
    # A case's expression may fail where the number is of another kind.
    safe = [value.expr] if isinstance(value, Scalar) else [value.carrier, value.tag]
    return map_exprs(value, shortened)


def truth_of(cx: Context, site: Site, value: Value) -> Expr:
    match value:
        case Static(None | str() as thing):
            return boolean(bool(thing)).expr
        case tuple():
            discard(cx, site, value)
            return boolean(bool(value)).expr
        case Complex(real, imag):
            return build.any_of(truth(as_number(part)) for part in (real, imag))
        case _ if value is INVALID:
            return cx.names.variable("unknown", Type.BOOL)
    return truth(as_number(value))


def binary(cx: Context, node: ast.BinOp | ast.AugAssign, left: Value, right: Value) -> Value:
    site = cx.site(node)
    try:
        if is_invalid(left, right):
            return INVALID
        if selectors_in([left, right]):
            return branches.with_each_option(cx, site, [left, right], functools.partial(binary, cx, node))
        if (joined := _joined(cx, site, node, left, right)) is not None:
            return joined
        if compound.has_compound([left, right]):
            function = (
                operator.matmul
                if isinstance(node.op, ast.MatMult)
                else arithmetic.OPERATORS[type(node.op)][1]
            )
            return bounded(cx, site, compound.operate(cx, site, function, left, right))
        if isinstance(node.op, ast.MatMult):
            return products.matmul(cx, site, left, right)
        op = arithmetic.OPERATORS[type(node.op)][0]
        if elementwise.has_array([left, right]):
            return elementwise.operate(cx, site, op, left, right)
        accumulates = node in cx.accumulations and op in (Op.ADD, Op.SUB, Op.MUL)
        use = Use.ACCUMULATION if accumulates else Use.ARITHMETIC
        return bounded(cx, site, arithmetic.arithmetic(site, op, as_number(left), as_number(right), use=use))
    except Refusal as refusal:
        cx.report(node, refusal)
        return INVALID


def _joined(
    cx: Context, site: Site, node: ast.BinOp | ast.AugAssign, left: Value, right: Value
) -> Value | None:
    """`+` and `*` of tuples and lists."""
    if not isinstance(left, tuple) or isinstance(right, Complex):
        return None
    if is_list(left) and isinstance(node, ast.AugAssign):
        raise Refusal("a list cannot be changed", "use an array")
    if isinstance(node.op, ast.Add) and isinstance(right, tuple) and is_list(left) == is_list(right):
        items = (*left, *right)
    elif (
        isinstance(node.op, ast.Mult)
        and isinstance(count := known(right), int)
        and count * len(left) <= _LONGEST_REPEAT
    ):
        discard(cx, site, left)
        items = tuple(left) * count
    else:
        return None
    return Items(list, items) if is_list(left) else items


def compare(cx: Context, site: Site, op: ast.cmpop, left: Value, right: Value) -> Value:
    if selectors_in([left, right]):
        return branches.with_each_option(cx, site, [left, right], functools.partial(compare, cx, site, op))
    if isinstance(op, ast.Is | ast.IsNot):
        discard(cx, site, (left, right))
        return boolean(_is_same(left, right) == isinstance(op, ast.Is))
    if isinstance(op, ast.In | ast.NotIn):
        if not isinstance(right, tuple):
            raise Refusal("`in` needs a tuple on its right", "compare with the bounds, or write a loop")
        discard(cx, site, right)
        found = boolean(False)
        for item in right:
            either = build.any_of([found.expr, _equal(cx, site, left, item)])
            found = boolean(truth_of(cx, site, bounded(cx, site, boolean(either))))
        if isinstance(found.expr, Const):
            discard(cx, site, left)
        return found if isinstance(op, ast.In) else arithmetic.logical_not(found)
    if isinstance(left, Complex) or isinstance(right, Complex):
        return compound.operate(cx, site, arithmetic.OPERATORS[type(op)][1], left, right)
    if elementwise.has_array([left, right]):
        return elementwise.operate(cx, site, arithmetic.OPERATORS[type(op)][0], left, right)
    if isinstance(op, ast.Eq | ast.NotEq) and any(isinstance(side, Static | tuple) for side in (left, right)):
        discard(cx, site, (left, right))
        equal = _equal(cx, site, left, right)
        return boolean(equal if isinstance(op, ast.Eq) else build.negate(equal))
    if isinstance(left, tuple) and isinstance(right, tuple):
        discard(cx, site, (left, right))
        return boolean(arithmetic.precedes(site, arithmetic.OPERATORS[type(op)][0], left, right))
    return arithmetic.compare(site, arithmetic.OPERATORS[type(op)][0], as_number(left), as_number(right))


def _is_same(left: Value, right: Value) -> bool:
    if isinstance(left, Static) and isinstance(right, Static):
        return left == right
    if isinstance(left, Static) != isinstance(right, Static) and not any(
        isinstance(side, Choice) for side in (left, right)
    ):
        return False
    if isinstance(known(left), bool) and isinstance(known(right), bool):
        return left == right
    raise Refusal("`is` works only with None and other constants", "compare numbers with ==")


def _equal(cx: Context, site: Site, left: Value, right: Value) -> Expr:
    match left, right:
        case tuple(), tuple():
            pairs = zip(left, right, strict=False)
            are_alike = len(left) == len(right) and is_list(left) == is_list(right)
            return build.all_of([boolean(are_alike).expr, *(_equal(cx, site, a, b) for a, b in pairs)])
        case Static(a), Static(b) if all(
            one is None or isinstance(one, str | type | np.dtype | enum.Enum) for one in (a, b)
        ):
            return boolean(bool(a == b)).expr
        case (Static(None | str()), Scalar() | Mixed() | tuple()) | (
            Scalar() | Mixed() | tuple(),
            Static(None | str()),
        ):
            return build.FALSE
        case (Complex(), _) | (_, Complex()):
            return truth(as_number(compound.operate(cx, site, operator.eq, left, right)))
    return truth(arithmetic.compare(site, Op.EQ, as_number(left), as_number(right)))
