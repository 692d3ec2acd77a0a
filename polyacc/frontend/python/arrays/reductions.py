"""Sums, extremes and the like, over all of an array or along axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from polyacc.frontend.python import arithmetic, views
from polyacc.frontend.python.arrays import elementwise, options, pairwise, shapes, sizes, storage
from polyacc.frontend.python.arrays.options import ZERO_VALUE, Handlers
from polyacc.frontend.python.arrays.sizes import ZERO, Shape
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import cast, convert, is_nan
from polyacc.frontend.python.kinds import Kind, result_kind
from polyacc.frontend.python.values import NONE, Lazy, Masked, Refusal, Site, Value, as_number
from polyacc.ir import INDEX, Call, Const, Expr, Op, Type, Var, build

#: NumPy adds narrower floats in more digits.
_ADDED_AS_THEY_ARE = (Type.F32, Type.F64)


@dataclass(frozen=True)
class Lane:
    """The elements that make one element of a result. Its methods emit loops over them."""

    cx: Context
    site: Site
    elements: Lazy
    #: Which of them count.
    mask: Lazy | None = None
    #: NumPy adds them in pairs, as it does along the last axis.
    in_pairs: bool = False

    @contextmanager
    def each(self) -> Iterator[tuple[Shape, Expr]]:
        with storage.loops(self.cx, self.site, self.elements.shape, "reduced axis") as at:
            counts = self.mask.element(at) if self.mask else build.TRUE
            with storage.only_if(self.cx, self.site, counts):
                yield at, self.elements.element(at)

    def variable(self, name: str, start: Expr) -> Var:
        variable = self.cx.names.variable(name, start.type)
        self.assign(variable, start)
        return variable

    def assign(self, variable: Var, value: Expr) -> None:
        storage.emit(self.cx, self.site, variable, value)

    def fold(self, op: Op, type: Type, term: Callable[[Expr], Expr] = lambda x: x) -> Var:
        op = arithmetic.on_type(op, type)
        total = self.variable("total", _neutral(op, type))
        with self.each() as (_, element):
            self.assign(total, build.apply(op, total, cast(term(element), type)))
        return total

    def add(self, type: Type, term: Callable[[Expr], Expr] = lambda x: x) -> Expr:
        """The sum of terms of this type. Under `exact=True` they are added in NumPy's order."""
        cx, site, shape = self.cx, self.site, self.elements.shape

        def typed(element: Expr) -> Expr:
            return cast(term(element), type)

        if not cx.exact or (self.in_pairs and type not in _ADDED_AS_THEY_ARE):
            return cast(self.fold(Op.ADD, summed_in(type), typed), type)
        size = build.mul(*shape)
        if not self.in_pairs or (isinstance(size, Const) and size.value < pairwise.LANES):
            return self.fold(Op.ADD, type, term)
        terms = Lazy(shape, type, lambda at: typed(self.elements.element(at)))
        row = shapes.ravel(cx, site, Masked(terms, self.mask) if self.mask else terms)
        return convert(as_number(cx.inline(cx, site, pairwise.pairwise_sum, [row], {})), type)

    def count(self) -> Expr:
        return (
            storage.count_true(self.cx, self.site, self.mask)
            if self.mask
            else build.mul(*self.elements.shape)
        )


def _neutral(op: Op, type: Type) -> Expr:
    lowest, highest = (-math.inf, math.inf) if type.is_float else (type.min, type.max)
    values = {Op.ADD: 0, Op.OR: 0, Op.MUL: 1, Op.AND: 1, Op.FMIN: math.nan, Op.FMAX: math.nan}
    values |= {Op.MIN: highest, Op.MINIMUM: highest, Op.MAX: lowest, Op.MAXIMUM: lowest}
    return build.const(values[op], type)


def summed_in(type: Type) -> Type:
    """NumPy adds in pairs, which a running sum matches in accuracy only with more digits."""
    return Type.F64 if type.is_float else type


def reduce(
    cx: Context,
    site: Site,
    value: Value,
    axis: Value,
    keepdims: Value,
    combine: Callable[[Lane], Expr],
    needs_elements: str = "",
) -> Value:
    """`combine` gives an element of the result. `needs_elements` names an operation that fails without."""
    array, mask, axes, rank = _operand(cx, site, value, axis)
    outer = [number for number in range(len(array.shape)) if number not in axes]
    inner = tuple(array.shape[number] for number in axes)

    def lane(fixed: Shape) -> Lane:
        def spread(at: Shape) -> Shape:
            indices = dict(zip((*outer, *axes), fixed + at, strict=True))
            return tuple(indices[number] for number in sorted(indices))

        elements = Lazy(inner, array.type, lambda at: array.element(spread(at)))
        chosen = mask and Lazy(inner, Type.BOOL, lambda at: mask.element(spread(at)[: len(mask.shape)]))
        return Lane(cx, site, elements, chosen, in_pairs=len(array.shape) - 1 in axes)

    if needs_elements:
        counts = [*inner, *([storage.count_true(cx, site, mask)] if mask else [])]
        filled = build.all_of(build.apply(Op.GT, count, 0) for count in counts)
        cx.check(site, filled, ValueError, f"an empty array has no {needs_elements}")
    shape = tuple(array.shape[number] for number in outer)
    is_kept = options.literal(keepdims, "`keepdims`")
    results = storage.lazy(cx, shape, lambda at: combine(lane(at)))
    if not (shape or is_kept):
        return storage.result(results)
    view = storage.copied(cx, site, results, cx.name_of_result)
    remaining, gone = iter(view.axes), options.axes_of(axis, rank)
    kept = tuple(views.NEW_AXIS if number in gone else next(remaining) for number in range(rank))
    return replace(view, axes=kept) if is_kept else view


def _operand(
    cx: Context, site: Site, value: Value, axis: Value
) -> tuple[Lazy, Lazy | None, Sequence[int], int]:
    """The elements, any mask on them, their axes that are reduced, and the rank that NumPy sees."""
    if isinstance(value, Masked):
        merged = len(value.mask.shape) - 1
        rank = len(value.values.shape) - merged
        if 0 in (axes := options.axes_of(axis, rank)):
            return value.values, value.mask, [*range(merged), *sorted(n + merged for n in axes)], rank
    array = storage.as_array(cx, site, value)
    return array, None, sorted(options.axes_of(axis, len(array.shape))), len(array.shape)


def _type_after(function: Callable[..., object], type: Type, dtype: Value = NONE) -> Type:
    kind = result_kind(function, Kind(type))
    if kind is None:
        raise Refusal(f"this is not supported for {type}", "convert with astype")
    return options.type_of(dtype, kind.type)


def _total(op: Op, lane: Lane, dtype: Value) -> Expr:
    type = _type_after(np.sum, lane.elements.type, dtype)
    return lane.add(type) if op is Op.ADD else lane.fold(op, type)


def _average(lane: Lane, type: Type, term: Callable[[Expr], Expr], count: Expr) -> Expr:
    """For a result of this type. It may have more digits."""
    working = type if lane.cx.exact and type in _ADDED_AS_THEY_ARE else Type.F64
    total = lane.add(working, lambda x: term(cast(x, working)))
    return cast(build.apply(Op.DIV, cast(total, Type.F64), cast(count, Type.F64)), working)


def _mean(lane: Lane, dtype: Value) -> Expr:
    type = _type_after(np.mean, lane.elements.type, dtype)
    return cast(_average(lane, type, lambda x: x, lane.count()), type)


def _arithmetic(
    combine: Callable[[Lane, Value], Expr],
    skips_nan: bool,
    cx: Context,
    site: Site,
    a: Value,
    axis: Value = NONE,
    dtype: Value = NONE,
    out: Value = NONE,
    keepdims: Value = ZERO_VALUE,
) -> Value:
    total = reduce(cx, site, a, axis, keepdims, lambda lane: combine(_counted(lane, skips_nan), dtype))
    return elementwise.store_result(cx, site, out, total)


def _counted(lane: Lane, skips_nan: bool) -> Lane:
    elements, mask = lane.elements, lane.mask
    if not (skips_nan and elements.type.is_float):
        return lane

    def counts(at: Shape) -> Expr:
        return build.all_of(
            [mask.element(at) if mask else build.TRUE, build.negate(is_nan(elements.element(at)))]
        )

    return replace(lane, mask=Lazy(elements.shape, Type.BOOL, counts))


def _spread(
    is_root: bool,
    skips_nan: bool,
    cx: Context,
    site: Site,
    a: Value,
    axis: Value = NONE,
    dtype: Value = NONE,
    out: Value = NONE,
    ddof: Value = ZERO_VALUE,
    keepdims: Value = ZERO_VALUE,
) -> Value:
    """The variance, or its root."""
    lost = convert(storage.operand(cx, site, as_number(ddof)), Type.F64)

    def combine(lane: Lane) -> Expr:
        lane = _counted(lane, skips_nan)
        count, type = lane.count(), _type_after(np.var, lane.elements.type, dtype)
        centre = lane.variable("mean", _average(lane, type, lambda x: x, count))
        freedom = build.maximum(build.sub(cast(count, Type.F64), lost), 0)
        variance = cast(_average(lane, type, lambda x: square(build.sub(x, centre)), freedom), Type.F64)
        if skips_nan:
            variance = build.select(build.apply(Op.GT, freedom, 0), variance, build.const(math.nan, Type.F64))
        return cast(Call("sqrt", (variance,), Type.F64) if is_root else variance, type)

    return elementwise.store_result(cx, site, out, reduce(cx, site, a, axis, keepdims, combine))


def square(x: Expr) -> Expr:
    return build.mul(x, x)


def _plain(
    combine: Callable[[Lane], Expr],
    needs_elements: str,
    cx: Context,
    site: Site,
    a: Value,
    axis: Value = NONE,
    out: Value = NONE,
    keepdims: Value = ZERO_VALUE,
) -> Value:
    return elementwise.store_result(
        cx, site, out, reduce(cx, site, a, axis, keepdims, combine, needs_elements)
    )


def _extreme(op: Op, lane: Lane) -> Expr:
    return lane.fold(op, lane.elements.type)


def _range(lane: Lane) -> Expr:
    if lane.elements.type is Type.BOOL:
        raise Refusal("booleans cannot be subtracted")
    return build.sub(_extreme(Op.MAXIMUM, lane), _extreme(Op.MINIMUM, lane))


def _position(beats: Op, lane: Lane) -> Expr:
    """That of the first NaN, or else of the first extreme."""
    type = Type.U8 if lane.elements.type is Type.BOOL else lane.elements.type
    best = lane.variable("best", _neutral(Op.MIN if beats is Op.LT else Op.MAX, type))
    position, none = lane.variable("position", ZERO), build.const(INDEX.max)
    first_nan = lane.variable("first NaN", none) if type.is_float else None
    with lane.each() as (at, element):
        value, here = lane.variable("value", cast(element, type)), views.flat_index(at, lane.elements.shape)
        with storage.only_if(lane.cx, lane.site, build.apply(beats, value, best)):
            lane.assign(best, value)
            lane.assign(position, here)
        if first_nan:
            lane.assign(first_nan, build.minimum(first_nan, build.select(is_nan(value), here, none)))
    return build.select(sizes.equal(first_nan, none), position, first_nan) if first_nan else position


def _where_extreme(
    beats: Op,
    cx: Context,
    site: Site,
    a: Value,
    axis: Value = NONE,
    out: Value = NONE,
    keepdims: Value = ZERO_VALUE,
) -> Value:
    selected = storage.as_array(cx, site, a)  # after a mask, positions count among what it selects
    return _plain(functools.partial(_position, beats), "extreme", cx, site, selected, axis, out, keepdims)


def _count_nonzero(lane: Lane) -> Expr:
    return lane.fold(Op.ADD, INDEX, lambda x: cast(x, Type.BOOL))


def _running(
    op: Op, cx: Context, site: Site, a: Value, axis: Value = NONE, dtype: Value = NONE, out: Value = NONE
) -> Value:
    """Each element is the total up to it."""
    array = storage.as_array(cx, site, a)
    if axis == NONE and len(array.shape) != 1:
        array = storage.as_array(cx, site, shapes.ravel(cx, site, array))
    along = options.axis_of(ZERO_VALUE if axis == NONE else axis, len(array.shape))
    type = _type_after(np.sum if op in (Op.ADD, Op.MUL) else np.max, array.type, dtype)
    op = arithmetic.on_type(op, type)
    totals = storage.allocate(cx, site, cx.name_of_result, type, array.shape)
    with storage.loops(cx, site, array.shape[:along] + array.shape[along + 1 :]) as fixed:
        total = cx.names.variable("total", type)
        storage.emit(cx, site, total, build.const(-0.0, type) if op is Op.ADD else _neutral(op, type))
        with storage.loops(cx, site, array.shape[along : along + 1]) as step:
            at = fixed[:along] + step + fixed[along:]
            storage.emit(cx, site, total, build.apply(op, total, cast(array.element(at), type)))
            storage.emit(cx, site, views.place(site, totals, at), total)
    return elementwise.store_result(cx, site, out, totals)


def _trace(cx: Context, site: Site, a: Value, offset: Value = ZERO_VALUE) -> Value:
    return total(cx, site, shapes.diagonal(cx, site, a, offset))


total = functools.partial(_arithmetic, functools.partial(_total, Op.ADD), False)
mean = functools.partial(_arithmetic, _mean, False)
all_true = functools.partial(_plain, lambda lane: lane.fold(Op.AND, Type.BOOL), "")
any_true = functools.partial(_plain, lambda lane: lane.fold(Op.OR, Type.BOOL), "")

#: Each is a function of NumPy's and a method of arrays.
_METHODS: Handlers = {
    "sum": total,
    "prod": functools.partial(_arithmetic, functools.partial(_total, Op.MUL), False),
    "mean": mean,
    "var": functools.partial(_spread, False, False),
    "std": functools.partial(_spread, True, False),
    "min": functools.partial(_plain, functools.partial(_extreme, Op.MINIMUM), "minimum"),
    "max": functools.partial(_plain, functools.partial(_extreme, Op.MAXIMUM), "maximum"),
    "argmin": functools.partial(_where_extreme, Op.LT),
    "argmax": functools.partial(_where_extreme, Op.GT),
    "all": all_true,
    "any": any_true,
    "cumsum": functools.partial(_running, Op.ADD),
    "cumprod": functools.partial(_running, Op.MUL),
    "trace": _trace,
}
FUNCTIONS: Handlers = {
    **{getattr(owner, name): handler for name, handler in _METHODS.items() for owner in (np, np.ndarray)},
    np.amin: _METHODS["min"],
    np.amax: _METHODS["max"],
    np.ptp: functools.partial(_plain, _range, "range"),
    np.count_nonzero: functools.partial(_plain, _count_nonzero, ""),
    np.nansum: functools.partial(_arithmetic, functools.partial(_total, Op.ADD), True),
    np.nanmean: functools.partial(_arithmetic, _mean, True),
    np.nanvar: functools.partial(_spread, False, True),
    np.nanstd: functools.partial(_spread, True, True),
    np.nanmin: functools.partial(_plain, functools.partial(_extreme, Op.FMIN), "minimum"),
    np.nanmax: functools.partial(_plain, functools.partial(_extreme, Op.FMAX), "maximum"),
    np.minimum.accumulate: functools.partial(_running, Op.MINIMUM, axis=ZERO_VALUE),
    np.maximum.accumulate: functools.partial(_running, Op.MAXIMUM, axis=ZERO_VALUE),
}
