"""Norms, weighted means and comparisons of whole arrays, and Python's own reductions of one."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import numpy as np

from polyacc.frontend.python import arithmetic
from polyacc.frontend.python.arrays import elementwise, options, sizes, storage
from polyacc.frontend.python.arrays.options import ZERO_VALUE, Handlers
from polyacc.frontend.python.arrays.reductions import Lane, all_true, any_true, mean, reduce, square, total
from polyacc.frontend.python.arrays.sizes import ZERO
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import cast, is_finite, truth
from polyacc.frontend.python.kinds import BOOL, FLOAT, Kind, promote
from polyacc.frontend.python.values import NONE, Masked, Refusal, Scalar, Site, Value, as_number
from polyacc.ir import INDEX, Call, Expr, Op, Type, build

_RELATIVE, _ABSOLUTE = (Scalar(build.const(tolerance, Type.F64), FLOAT) for tolerance in (1e-5, 1e-8))


def _norm(
    cx: Context, site: Site, x: Value, ord: Value = NONE, axis: Value = NONE, keepdims: Value = ZERO_VALUE
) -> Value:
    order, array = options.literal(ord, "`ord`"), storage.as_array(cx, site, x)
    type = array.type if array.type.is_float else Type.F64
    rank = len(options.axes_of(axis, len(array.shape)))

    def combine(lane: Lane) -> Expr:
        def size(element: Expr) -> Expr:
            return build.apply(Op.ABS, cast(element, type))

        if order is None or (order, rank) in ((2, 1), ("fro", 2)):
            squares = cast(lane.fold(Op.ADD, Type.F64, lambda element: square(cast(element, type))), type)
            return cast(Call("sqrt", (cast(squares, Type.F64),), Type.F64), type)
        if (order, rank) == (1, 1):
            return cast(lane.fold(Op.ADD, Type.F64, size), type)
        if (order, rank) == (math.inf, 1):
            return build.apply(Op.MAXIMUM, lane.fold(Op.MAXIMUM, type, size), 0)
        raise Refusal(
            "this norm is not supported", "those of vectors are 1, 2 and inf, and that of matrices 'fro'"
        )

    return reduce(cx, site, array, axis, keepdims, combine)


def _average_by_weight(cx: Context, site: Site, a: Value, axis: Value = NONE, weights: Value = NONE) -> Value:
    if weights == NONE:
        return mean(cx, site, a, axis)
    array, scale = (storage.as_array(cx, site, one) for one in (a, weights))
    if len(scale.shape) != len(array.shape):
        raise Refusal(
            "weights with fewer dimensions than the array are not supported", "give them the array's shape"
        )
    same = build.all_of(map(sizes.equal, array.shape, scale.shape))
    cx.check(
        site,
        same,
        TypeError if axis == NONE else ValueError,
        "the shapes of the array and its weights differ",
    )
    type = promote(
        [Kind(array.type), Kind(scale.type), *([] if array.type.is_float else [Kind(Type.F64)])]
    ).type
    scale = elementwise.cast_to(scale, type)

    def divide(top: Scalar, bottom: Scalar) -> Scalar:
        quotient, is_defined = build.apply(Op.DIV, top.expr, bottom.expr), cast(bottom.expr, Type.BOOL)
        return Scalar(
            site.checked(quotient, is_defined, ZeroDivisionError, "the weights sum to zero"), top.kind
        )

    weighted = elementwise.operate(cx, site, Op.MUL, array, scale)
    return elementwise.broadcast(cx, site, divide, [total(cx, site, one, axis) for one in (weighted, scale)])


def _is_close(
    cx: Context, site: Site, a: Value, b: Value, rtol: Value = _RELATIVE, atol: Value = _ABSOLUTE
) -> Value:
    def close(x: Scalar, y: Scalar, relative: Scalar, absolute: Scalar) -> Scalar:
        type = promote(
            [x.kind, y.kind if y.kind.type.is_float else FLOAT if y.kind.weak else Kind(Type.F64)]
        ).type
        u, v, scale, floor = (cast(one.expr, type) for one in (x, y, relative, absolute))
        allowed = build.add(floor, build.mul(scale, build.apply(Op.ABS, v)))
        near = build.all_of([build.apply(Op.LE, build.apply(Op.ABS, build.sub(u, v)), allowed), is_finite(v)])
        return Scalar(build.any_of([near, sizes.equal(u, v)]), Kind(Type.BOOL))

    return elementwise.broadcast(cx, site, close, [a, b, rtol, atol])


def _all_close(
    cx: Context, site: Site, a: Value, b: Value, rtol: Value = _RELATIVE, atol: Value = _ABSOLUTE
) -> Value:
    return Scalar(truth(as_number(all_true(cx, site, _is_close(cx, site, a, b, rtol, atol)))), BOOL)


def _builtin(op: Op, cx: Context, site: Site, iterable: Value) -> Value:
    """Python's `sum`, `min`, `max`, `any` or `all` of an array."""
    array = iterable if isinstance(iterable, Masked) else storage.as_array(cx, site, iterable)
    rank = (
        len(array.values.shape) - len(array.mask.shape) + 1 if isinstance(array, Masked) else len(array.shape)
    )
    if rank == 0 or (rank > 1 and op is not Op.ADD):
        raise Refusal("this takes an array of one dimension", "use the array's method")
    if op is Op.ADD:
        type = INDEX if array.type is Type.BOOL else array.type
        return reduce(
            cx, site, array, ZERO_VALUE, ZERO_VALUE, lambda lane: replace(lane, in_pairs=False).add(type)
        )
    if op in (Op.AND, Op.OR):
        return Scalar(truth(as_number((all_true if op is Op.AND else any_true)(cx, site, array))), BOOL)
    array = storage.as_array(cx, site, array)

    def combine(lane: Lane) -> Expr:
        best = lane.variable("best", lane.elements.element((ZERO,)))
        with lane.each() as (_, element):
            lane.assign(best, build.apply(arithmetic.on_type(op, best.type), best, element))
        return best

    return reduce(cx, site, array, NONE, ZERO_VALUE, combine, op.value)


FUNCTIONS: Handlers = {
    np.average: _average_by_weight,
    np.isclose: _is_close,
    np.allclose: _all_close,
    np.linalg.norm: _norm,
    **{
        function: functools.partial(_builtin, op)
        for function, op in {sum: Op.ADD, min: Op.MIN, max: Op.MAX, any: Op.OR, all: Op.AND}.items()
    },
}
