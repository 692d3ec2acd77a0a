"""Functions that make arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from polyacc.frontend.python import arithmetic
from polyacc.frontend.python.arrays import broadcasting, elementwise, options, sizes, storage
from polyacc.frontend.python.arrays.options import ONE_VALUE, ZERO_VALUE, Handlers
from polyacc.frontend.python.arrays.sizes import Shape
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import as_index, cast, convert, is_finite
from polyacc.frontend.python.kinds import FLOAT, Kind, dtype_of, promote
from polyacc.frontend.python.values import (
    NONE,
    ArrayValue,
    Lazy,
    Refusal,
    Site,
    Static,
    Value,
    View,
    as_number,
    integer,
)
from polyacc.ir import INDEX, Call, Expr, Op, Type, build


def _filled(cx: Context, site: Site, shape: Shape, type: Type, value: Value | None) -> Value:
    """Unless there is a value, the elements are left as they are."""
    if value is None:
        return storage.allocate(cx, site, cx.name_of_result, type, shape)
    return storage.assignable(cx, site, value, type, shape)


def _new(value: Value | None, cx: Context, site: Site, shape: Value, dtype: Value = NONE) -> Value:
    return _filled(cx, site, options.shape_of(cx, site, shape), options.type_of(dtype, Type.F64), value)


def _new_like(
    value: Value | None, cx: Context, site: Site, a: Value, dtype: Value = NONE, *, shape: Value = NONE
) -> Value:
    model = storage.as_array(cx, site, a)
    storage.keep_errors(cx, site, model)
    extents = model.shape if shape == NONE else options.shape_of(cx, site, shape)
    return _filled(cx, site, extents, options.type_of(dtype, model.type), value)


def _full(cx: Context, site: Site, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    type = options.type_of(dtype, storage.as_array(cx, site, fill_value).type)
    return _filled(cx, site, options.shape_of(cx, site, shape), type, fill_value)


def _full_like(
    cx: Context, site: Site, a: Value, fill_value: Value, dtype: Value = NONE, *, shape: Value = NONE
) -> Value:
    return _new_like(fill_value, cx, site, a, dtype, shape=shape)


def _array(cx: Context, site: Site, object: Value, dtype: Value = NONE) -> Value:
    if isinstance(object, tuple):
        type = None if dtype == NONE else options.type_of(dtype, Type.F64)
        return storage.from_items(cx, site, object, cx.name_of_result, type)
    return elementwise.converted(cx, site, object, options.type_of(dtype, elementwise.type_of(object)))


def _as_array(cx: Context, site: Site, a: Value, dtype: Value = NONE) -> Value:
    return (
        a if isinstance(a, View) and options.type_of(dtype, a.type) is a.type else _array(cx, site, a, dtype)
    )


def _astype(cx: Context, site: Site, a: Value, dtype: Value, *, copy: Value = ONE_VALUE) -> Value:
    return (_array if options.literal(copy, "`copy`") else _as_array)(cx, site, a, dtype)


def _copy(cx: Context, site: Site, a: Value) -> Value:
    return _array(cx, site, a)


def _fill(cx: Context, site: Site, a: Value, value: Value) -> Value:
    storage.store(cx, site, storage.materialise(cx, site, a), as_number(value))
    return NONE


def _copy_to(cx: Context, site: Site, dst: Value, src: Value) -> Value:
    elementwise.store_result(cx, site, dst, src)
    return NONE


def _result_type(cx: Context, site: Site, *arrays_and_dtypes: Value) -> Value:
    def kind(value: Value) -> Kind:
        if isinstance(value, Static):
            return Kind(options.type_of(value, Type.F64))
        return Kind(value.type) if isinstance(value, ArrayValue) else as_number(value).kind

    if not arrays_and_dtypes:
        raise Refusal("`result_type` needs an argument")
    return Static(dtype_of(promote(map(kind, arrays_and_dtypes)).type))


def _stepped(start: Expr, step: Expr, count: Expr) -> Expr:
    """The product is rounded by itself, or a grid's point would miss 0 where NumPy's hits it."""
    factors = cast(count, step.type), step
    if step.type not in (Type.F32, Type.F64):
        return build.add(start, build.mul(*factors))
    return build.add(start, Call("fma", (*factors, build.const(0, step.type)), step.type))


def _arange(
    cx: Context, site: Site, start: Value, stop: Value = NONE, step: Value = ONE_VALUE, dtype: Value = NONE
) -> Value:
    given = (ZERO_VALUE, start, step) if stop == NONE else (start, stop, step)
    first, end, stride = (storage.operand(cx, site, as_number(value)) for value in given)
    kind = promote([Kind(INDEX), *(Kind(number.kind.type) for number in (first, end, stride))])
    type = options.type_of(dtype, kind.type)
    cx.check(site, cast(stride.expr, Type.BOOL), ZeroDivisionError, "division by zero")
    if kind.type is INDEX:
        count = sizes.range_length(
            site, *(as_index(site, number, "a bound") for number in (first, end, stride))
        )
        origin, delta = cast(first.expr, INDEX), cast(stride.expr, INDEX)
    else:
        span = arithmetic.arithmetic(site, Op.SUB, end, first)
        quotient = convert(arithmetic.arithmetic(site, Op.DIV, span, stride), Type.F64)
        cx.check(site, is_finite(quotient), ValueError, "arange: cannot compute length")
        count = build.maximum(cast(Call("ceil", (quotient,), Type.F64), INDEX), 0)
        # NumPy takes the step from the first two elements.
        origin = cast(first.expr, type)
        second = convert(arithmetic.arithmetic(site, Op.ADD, first, stride), type)
        delta = cx.evaluate_now(site, build.sub(second, origin), "step")
    shape = (broadcasting.kept(cx, site, count),)
    return Lazy(shape, type, lambda at: cast(_stepped(origin, delta, at[0]), type))


def _linspace(
    cx: Context,
    site: Site,
    start: Value,
    stop: Value,
    num: Value = integer(50),  # noqa: B008 (immutable)
    endpoint: Value = ONE_VALUE,
    *,
    dtype: Value = NONE,
) -> Value:
    ends = [storage.operand(cx, site, as_number(value)) for value in (start, stop)]
    working = promote([FLOAT, *(end.kind for end in ends)]).type
    first, last = (cast(end.expr, working) for end in ends)
    (count,) = options.shape_of(cx, site, as_number(num))
    has_end = bool(options.literal(endpoint, "`endpoint`"))
    intervals = cast(build.maximum(build.sub(count, int(has_end)), 1), working)
    step = cx.evaluate_now(site, build.apply(Op.DIV, build.sub(last, first), intervals), "step")
    type = options.type_of(dtype, working)

    def element(at: Shape) -> Expr:
        value = _stepped(first, step, at[0])
        if has_end:
            value = build.select(sizes.equal(at[0], build.maximum(build.sub(count, 1), 1)), last, value)
        return cast(value if type.is_float else Call("floor", (value,), working), type)

    return Lazy((count,), type, element)


def _eye(
    cx: Context, site: Site, N: Value, M: Value = NONE, k: Value = ZERO_VALUE, dtype: Value = NONE
) -> Value:
    shape = options.shape_of(cx, site, (N, N if M == NONE else M))
    offset, type = options.whole_number(cx, site, k, "`k`"), options.type_of(dtype, Type.F64)
    return Lazy(shape, type, lambda at: cast(sizes.equal(build.add(at[0], offset), at[1]), type))


def _identity(cx: Context, site: Site, n: Value, dtype: Value = NONE) -> Value:
    return _eye(cx, site, n, dtype=dtype)


def _triangle(op: Op, cx: Context, site: Site, m: Value, k: Value = ZERO_VALUE) -> Value:
    array, offset = storage.for_some_elements(cx, site, m), options.whole_number(cx, site, k, "`k`")
    if len(array.shape) < 2:
        raise Refusal("a triangle needs two dimensions")

    def element(at: Shape) -> Expr:
        return build.select(build.apply(op, at[-1], build.add(at[-2], offset)), array.element(at), 0)

    return Lazy(array.shape, array.type, element)


def _meshgrid(cx: Context, site: Site, *xi: Value, indexing: Value = Static("xy")) -> Value:  # noqa: B008
    lines = [storage.as_array(cx, site, one) for one in xi]
    style = options.literal(indexing, "`indexing`")
    if any(len(line.shape) != 1 for line in lines) or style not in ("xy", "ij"):
        raise Refusal("`meshgrid` takes arrays of one dimension, and the indexing 'xy' or 'ij'")
    order = list(range(len(lines)))
    if style == "xy":
        order[:2] = order[1::-1]
    shape = tuple(lines[number].shape[0] for number in order)

    def along(axis: int, line: Lazy) -> Callable[[Shape], Expr]:
        return lambda at: line.element((at[axis],))

    return tuple(Lazy(shape, line.type, along(axis, line)) for axis, line in zip(order, lines, strict=True))


FUNCTIONS: Handlers = {
    np.empty: functools.partial(_new, None),
    np.zeros: functools.partial(_new, ZERO_VALUE),
    np.ones: functools.partial(_new, ONE_VALUE),
    np.full: _full,
    np.empty_like: functools.partial(_new_like, None),
    np.zeros_like: functools.partial(_new_like, ZERO_VALUE),
    np.ones_like: functools.partial(_new_like, ONE_VALUE),
    np.full_like: _full_like,
    np.array: _array,
    np.asarray: _as_array,
    np.result_type: _result_type,
    np.copy: _copy,
    np.copyto: _copy_to,
    np.arange: _arange,
    np.linspace: _linspace,
    np.eye: _eye,
    np.identity: _identity,
    np.tril: functools.partial(_triangle, Op.LE),
    np.triu: functools.partial(_triangle, Op.GE),
    np.meshgrid: _meshgrid,
    np.ndarray.astype: _astype,
    np.ndarray.copy: _copy,
    np.ndarray.fill: _fill,
}
