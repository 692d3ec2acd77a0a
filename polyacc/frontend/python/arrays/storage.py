"""Local arrays, loops over a shape, and stores of whole arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from polyacc.frontend.python import views
from polyacc.frontend.python.arrays import broadcasting, sizes
from polyacc.frontend.python.arrays.sizes import ONE, ZERO, Shape
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import cast, convert, stored
from polyacc.frontend.python.kinds import Kind, promote
from polyacc.frontend.python.values import (
    Lazy,
    Masked,
    Mixed,
    Number,
    Refusal,
    Scalar,
    Site,
    Value,
    View,
    describe,
)
from polyacc.ir import (
    Allocate,
    Array,
    Assign,
    Const,
    Expr,
    For,
    If,
    Load,
    Op,
    Stmt,
    Type,
    Var,
    build,
    walk,
)


def allocate(
    cx: Context, site: Site, name: str, type: Type, shape: Sequence[Expr], is_written_whole: bool = False
) -> View:
    """A new array of unspecified contents. No extent is negative."""
    extents = {extent: broadcasting.kept(cx, site, extent) for extent in shape}
    array = build.dense_array(cx.names.fresh(name), type, [extents[extent] for extent in shape])
    cx.local_arrays[array] = tuple(cx.frames)
    cx.code.append(Allocate(array, is_written_whole, position=site.position))
    return views.whole(array)


@contextmanager
def loops(cx: Context, site: Site, shape: Shape, stem: str = "axis") -> Iterator[Shape]:
    """Puts the code that is emitted meanwhile in a loop for each axis. Gives the counters."""
    counters = [cx.names.variable(f"{stem} {axis}") for axis in range(len(shape))]
    with cx.collecting() as code:
        yield tuple(counters)
    for counter, extent in zip(counters[::-1], shape[::-1], strict=True):
        code = [For(counter, ZERO, extent, ONE, tuple(code), position=site.position)]
    cx.code.extend(code)


@contextmanager
def only_if(cx: Context, site: Site, condition: Expr) -> Iterator[None]:
    with cx.collecting() as code:
        yield
    cx.code.extend(code if condition == build.TRUE else [If(condition, tuple(code), position=site.position)])


def emit(cx: Context, site: Site, target: Var | Load, value: Expr) -> None:
    cx.code.append(Assign(target, value, position=site.position))


def _sample_counters(rank: int) -> Shape:
    return tuple(Var(f"#sample{axis}", ZERO.type) for axis in range(rank))


def sample(cx: Context, rank: int, element: Callable[[Shape], Expr]) -> list[Stmt]:
    """The code for one element, to look at. It ends in an assignment of the value."""
    outside, cx.code = cx.code, []
    try:
        value = element(_sample_counters(rank))
        return [*cx.code, Assign(Var("#sample", value.type), value)]
    finally:
        cx.code = outside


def lazy(cx: Context, shape: Shape, element: Callable[[Shape], Expr]) -> Lazy:
    """Finds the type by working out an element."""
    last = sample(cx, len(shape), element)[-1]
    assert isinstance(last, Assign)
    return Lazy(shape, last.value.type, element)


def may_raise(cx: Context, array: Lazy) -> bool:
    code = sample(cx, len(array.shape), array.element)
    return any(not walk.targets(stmt) or walk.can_fault(*walk.inputs(stmt)) for stmt in code)


def steady(cx: Context, site: Site, expr: Expr) -> Expr:
    """An expression that reads no array and raises nothing, with the value that `expr` has here."""
    return cx.evaluate_now(site, expr) if reads_or_raises(expr) else expr


def reads_or_raises(expr: Expr) -> bool:
    return walk.can_fault(expr) or any(isinstance(part, Load) for part in walk.subexpressions(expr))


def steady_view(cx: Context, site: Site, view: View) -> View:
    return views.map_view(view, lambda expr: steady(cx, site, expr))


def operand(cx: Context, site: Site, number: Number) -> Scalar:
    """A number that meets an array. It is worked out once, and has one type."""
    expr = convert(number, number.kind.type)
    is_plain = isinstance(expr, Const | Var) or not (expr.type.is_float or reads_or_raises(expr))
    return Scalar(expr if is_plain else cx.evaluate_now(site, expr), number.kind)


def as_array(cx: Context, site: Site, value: Value) -> Lazy:
    """`np.asarray(value)`, to be read. A number has no axes."""
    match value:
        case Lazy():
            return value
        case View():
            view = steady_view(cx, site, value)
            return Lazy(view.shape, view.type, lambda at: views.place(site, view, at))
        case Scalar() | Mixed() if value.kind.type.bits <= 64:
            expr = operand(cx, site, value).expr
            return Lazy((), expr.type, lambda at: expr)
        case Masked() | tuple():
            return as_array(cx, site, materialise(cx, site, value))
    raise Refusal(f"expected an array or a number, not {describe(value)}")


def result(array: Lazy) -> Lazy | Scalar:
    """NumPy's functions give a scalar for an array without axes."""
    return array if array.shape else Scalar(array.element(()), Kind(array.type))


def materialise(cx: Context, site: Site, value: Value, name: str = "value") -> View:
    """The value's elements in memory. A view stays a view."""
    match value:
        case View():
            return steady_view(cx, site, value)
        case Masked():
            return _compacted(cx, site, value, name)
        case tuple():
            return from_items(cx, site, value, name)
    return copied(cx, site, value, name)


def copied(cx: Context, site: Site, value: Value, name: str = "value") -> View:
    source = as_array(cx, site, value)
    target = allocate(cx, site, name, source.type, source.shape, is_written_whole=True)
    write(cx, site, target, source)
    return target


def write(cx: Context, site: Site, target: View, source: Lazy) -> None:
    """The two have one shape, and the stores change nothing that is still to be read."""
    with loops(cx, site, target.shape) as at:
        emit(cx, site, views.place(site, target, at), cast(source.element(at), target.type))


def stretched(
    cx: Context, site: Site, array: Lazy, shape: Shape, problem: str, error: type[Exception] = ValueError
) -> Lazy:
    """The array broadcast to `shape`, or else the error with the message `problem`."""
    index = stretching(cx, site, array.shape, shape, problem, error)
    return Lazy(shape, array.type, lambda at: array.element(index(at)))


def stretching(
    cx: Context, site: Site, old: Shape, shape: Shape, problem: str, error: type[Exception] = ValueError
) -> Callable[[Shape], Shape]:
    """From subscripts for `shape` to those of the element that is broadcast there."""
    steps = broadcasting.steps(cx, site, old, shape, problem, error)

    def index(at: Shape) -> Shape:
        aligned = ((ZERO,) * len(steps) + at)[len(at) :]
        return tuple(build.mul(step, one) for step, one in zip(steps, aligned, strict=True))

    return index


def assignable(cx: Context, site: Site, value: Value, type: Type, shape: Shape) -> Lazy:
    """The right side of an assignment to elements of this type and shape."""
    if isinstance(value, Scalar | Mixed):
        value = Scalar(stored(site, value, type), Kind(type))
    elif isinstance(value, tuple):
        value = from_items(cx, site, value, "value", type)
    problem = "could not broadcast the value to the shape that it is assigned to"
    return stretched(cx, site, as_array(cx, site, value), shape, problem)


def reads_in_step(cx: Context, source: Lazy, array: View) -> bool:
    """Whether each element of the source reads the same element of an array, unless that is stretched."""

    def follows(index: Expr, counter: Expr) -> bool:
        parts = list(walk.subexpressions(index))
        return counter in parts and all(
            isinstance(part, Var) or getattr(part, "op", None) is Op.MUL for part in parts
        )

    loads = (
        e for e in walk.expressions(sample(cx, len(source.shape), source.element)) if isinstance(e, Load)
    )
    counters = _sample_counters(len(source.shape))
    return any(load.array == array.array and all(map(follows, load.indices, counters)) for load in loads)


def apart_from(cx: Context, site: Site, source: Lazy, target: View, in_step: bool) -> Lazy:
    """The source, copied if stores to the target could change it before it is read.

    `in_step` says that each of its elements is read just before the target's same element is written.
    """
    code = sample(cx, len(source.shape), source.element)
    own = sample(cx, len(target.shape), lambda at: views.place(site, target, at))
    harmless = {*walk.inputs(own[-1])} if in_step else set()
    read = {load.array for load in walk.expressions(code) if isinstance(load, Load) and load not in harmless}
    return as_array(cx, site, copied(cx, site, source)) if may_change(cx, target.array, read) else source


def may_change(cx: Context, written: Array, read: set[Array]) -> bool:
    # Two arguments may be parts of one array.
    return written in read or (written not in cx.local_arrays and not read <= cx.local_arrays.keys())


def changes_older_array(code: Sequence[Stmt]) -> bool:
    """Whether it writes to an array that it does not make itself."""
    new = {stmt.array for stmt in walk.statements(code) if isinstance(stmt, Allocate)}
    return any(isinstance(written, Array) for written in walk.written_by(code) - new)


def store(cx: Context, site: Site, target: View, value: Value) -> None:
    """`target[...] = value`, where all of the value is read before any of the target is written."""
    target = steady_view(cx, site, target)
    source = assignable(cx, site, value, target.type, target.shape)
    write(cx, site, target, apart_from(cx, site, source, target, in_step=True))


def from_items(
    cx: Context, site: Site, items: tuple[Value, ...], name: str, type: Type | None = None
) -> View:
    """`np.array(items, type)`, for nested sequences of numbers and arrays."""
    found = list(_nested(items, ()))
    if any(isinstance(item, Scalar | Mixed) and item.kind.type.bits > 64 for _, item in found):
        raise Refusal("an array cannot hold an integer of more than 64 bits")
    parts = [
        (at, item if isinstance(item, Scalar | Mixed) else as_array(cx, site, item)) for at, item in found
    ]
    shapes = [(*at[1::2], *(part.shape if isinstance(part, Lazy) else ())) for at, part in parts]
    kinds = [Kind(part.type if isinstance(part, Lazy) else part.kind.type) for _, part in parts]
    shape = shapes[0] if shapes else (ZERO,)
    for other in dict.fromkeys(shapes):
        same = [build.const(len(other) == len(shape), Type.BOOL), *map(sizes.equal, other, shape)]
        cx.check(site, build.all_of(same), ValueError, "the items of an array must have one shape")
    array = allocate(cx, site, name, type or promote(kinds or [Kind(Type.F64)]).type, shape)
    for at, part in parts:
        row = views.moved(array, at[::2])
        if isinstance(part, Lazy):
            write(cx, site, row, part)
        else:
            emit(cx, site, views.place(site, row), stored(site, part, array.type))
    return array


def _nested(items: tuple[Value, ...], path: Shape) -> Iterator[tuple[Shape, Value]]:
    """Each innermost item, after the index and the length at each level."""
    for number, item in enumerate(items):
        here = (*path, build.const(number), build.const(len(items)))
        yield from _nested(item, here) if isinstance(item, tuple) and item else [(here, item)]


def count_true(cx: Context, site: Site, mask: Lazy) -> Var:
    count = cx.names.variable("count")
    emit(cx, site, count, ZERO)
    with loops(cx, site, mask.shape) as at:
        emit(cx, site, count, build.add(count, cast(mask.element(at), count.type)))
    return count


def _compacted(cx: Context, site: Site, masked: Masked, name: str) -> View:
    """The front of an array with room for all elements, whose size then does not depend on the data."""
    values, mask = masked.values, masked.mask
    room = allocate(cx, site, name, values.type, (build.mul(*mask.shape), *values.shape[len(mask.shape) :]))
    filled = cx.names.variable("filled")
    emit(cx, site, filled, ZERO)
    with loops(cx, site, mask.shape) as at, only_if(cx, site, mask.element(at)):
        row = replace(values, element=lambda rest: values.element((*at, *rest)))
        write(cx, site, views.moved(room, [filled]), row)
        emit(cx, site, filled, build.add(filled, 1))
    return views.spanning(room.array, (broadcasting.kept(cx, site, filled), *room.shape[1:]))


def keep_errors(cx: Context, site: Site, array: Lazy) -> None:
    """For an array whose elements are not needed."""
    if may_raise(cx, array):
        with loops(cx, site, array.shape) as at:
            cx.evaluate_now(site, array.element(at), "unused")


def for_some_elements(cx: Context, site: Site, value: Value) -> Lazy:
    """The value as an array of which elements can be left unread without losing an error."""
    array = as_array(cx, site, value)
    return as_array(cx, site, copied(cx, site, array)) if may_raise(cx, array) else array


def nonzero(cx: Context, site: Site, a: Value) -> tuple[Masked, ...]:
    """For each axis, the subscripts of the elements that are not zero."""
    array = as_array(cx, site, a)
    mask = Lazy(array.shape, Type.BOOL, lambda at: cast(array.element(at), Type.BOOL))
    axes = range(len(array.shape))
    return tuple(Masked(Lazy(array.shape, ZERO.type, operator.itemgetter(axis)), mask) for axis in axes)


def shape_of(cx: Context, site: Site, value: Value) -> Shape:
    if isinstance(value, Masked):
        return (count_true(cx, site, value.mask), *value.values.shape[len(value.mask.shape) :])
    array = as_array(cx, site, value)
    keep_errors(cx, site, array)
    return array.shape
