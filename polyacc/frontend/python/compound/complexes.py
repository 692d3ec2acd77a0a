"""Subscripts, attributes and NumPy's functions for complex arrays, made of those for real ones."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from polyacc.frontend.python import views
from polyacc.frontend.python.arrays import broadcasting, elementwise, indexing, storage
from polyacc.frontend.python.arrays.sizes import Shape
from polyacc.frontend.python.compound import pairs, scalars
from polyacc.frontend.python.compound.pairs import Pairs, is_complex_array
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import convert
from polyacc.frontend.python.kinds import Kind
from polyacc.frontend.python.values import (
    INVALID,
    ArrayValue,
    Complex,
    Lazy,
    Masked,
    Mixed,
    Refusal,
    Scalar,
    Site,
    Value,
    View,
    as_number,
    map_leaves,
    parts_of,
    with_parts,
)
from polyacc.frontend.python.variables import leaves, settle
from polyacc.ir import Apply, Call, Expr, Op, Select, Type, build


def part_of(cx: Context, site: Site, value: Value, number: int) -> Value:
    """The real (0) or imaginary (1) part of a number, an array or a nested sequence of them."""
    if is_complex_array(value):
        return (parts_of(value) or ())[number]
    if isinstance(value, Complex):
        kind = pairs.kind_of(value)
        return Scalar(pairs.pair_of(value, kind.type)[number], kind)
    if isinstance(value, tuple):
        return with_parts(value, [part_of(cx, site, item, number) for item in value])
    if number == 0:
        return value
    if isinstance(value, Scalar | Mixed):
        return Scalar(build.const(0, value.kind.type), value.kind)
    return elementwise.broadcast(
        cx, site, lambda one: Scalar(build.const(0, one.kind.type), one.kind), [value]
    )


def by_parts(function: Callable[[int], Value]) -> Value:
    """`function` gives each part of a result, which may be a tuple of arrays."""
    real, imag = function(0), function(1)
    return (
        tuple(map(Complex, real, imag))
        if isinstance(real, tuple) and isinstance(imag, tuple)
        else Complex(real, imag)
    )


def apply(cx: Context, site: Site, function: Callable[..., Any], *operands: Value) -> Value:
    """A function that `scalars` knows, of each element."""
    operands = tuple(_as_array(cx, site, one) if isinstance(one, tuple) else one for one in operands)
    if not elementwise.has_array(list(leaves(operands))):
        return scalars.apply(cx, site, function, *operands)
    if mask := elementwise.common_mask(cx, list(leaves(operands))):
        result = apply(cx, site, function, *map(_unmasked, operands))
        return map_leaves(result, lambda leaf: Masked(storage.as_array(cx, site, leaf), mask))
    sources = [_source(cx, site, operand) for operand in operands]
    shape = broadcasting.common_shape(
        cx, site, [one.shape for one in sources if isinstance(one, Pairs | Lazy)]
    )
    readers = [_reader(cx, site, source, shape) for source in sources]

    def element(at: Shape) -> Value:
        return scalars.apply(cx, site, function, *(read(at) for read in readers))

    example: Value = INVALID
    with cx.branch():
        example = element((views.ZERO,) * len(shape))
    if isinstance(example, Complex):
        type = pairs.kind_of(example).type
        return Pairs(shape, type, lambda at: pairs.pair_of(element(at), type)).value
    real = as_number(example).kind.type
    return Lazy(shape, real, lambda at: convert(as_number(element(at)), real))


def _as_array(cx: Context, site: Site, items: tuple[Value, ...]) -> Value:
    if not any(isinstance(item, Complex | tuple) for item in items):
        return storage.materialise(cx, site, items)
    return by_parts(lambda number: storage.materialise(cx, site, part_of(cx, site, items, number)))


def _unmasked(value: Value) -> Value:
    return map_leaves(value, lambda leaf: leaf.values if isinstance(leaf, Masked) else leaf)


def _source(cx: Context, site: Site, operand: Value) -> Pairs | Value:
    if is_complex_array(operand):
        return pairs.as_pairs(cx, site, operand)
    if isinstance(operand, ArrayValue):
        return storage.as_array(cx, site, operand)
    return map_leaves(operand, lambda part: storage.operand(cx, site, as_number(part)))


def _reader(cx: Context, site: Site, source: Pairs | Value, shape: Shape) -> Callable[[Shape], Value]:
    """Gives the number that is broadcast to each place."""
    if not isinstance(source, Pairs | Lazy):
        return lambda at: source
    index = storage.stretching(cx, site, source.shape, shape, broadcasting.MISMATCH)

    def number(part: Expr) -> Scalar:
        is_formula = isinstance(part, Apply | Call | Select)  # Most operations use each part twice.
        return Scalar(cx.evaluate_now(site, part) if is_formula else part, Kind(source.type))

    def read(at: Shape) -> Value:
        found = source.element(index(at))
        return Complex(*map(number, found)) if isinstance(found, tuple) else number(found)

    return read


def product(cx: Context, site: Site, function: Callable[..., Value], operands: Sequence[Value]) -> Value:
    """For a function that is linear in each operand: a real product for each choice of their parts."""
    operands = [
        pairs.in_memory(cx, site, _as_array(cx, site, one) if isinstance(one, tuple) else one)
        for one in operands
    ]
    totals: dict[int, Value] = {}
    for numbers in itertools.product(*(range(1 + isinstance(one, Complex)) for one in operands)):
        term = function(
            *(part_of(cx, site, one, number) for one, number in zip(operands, numbers, strict=True))
        )
        turns = sum(numbers)
        if turns % 2 in totals:
            term = elementwise.operate(cx, site, Op.SUB if turns & 2 else Op.ADD, totals[turns % 2], term)
        totals[turns % 2] = term
    return Complex(totals[0], totals[1])


def read(cx: Context, site: Site, array: Value, key: Value) -> Value:
    real, imag = _views(cx, site, array)
    return Complex(indexing.read(cx, site, real, key), indexing.read(cx, site, imag, key))


def write(cx: Context, site: Site, array: Value, key: Value, value: Value) -> None:
    real, imag = _views(cx, site, array)
    if isinstance(value, tuple):
        value = _as_array(cx, site, value)
    if not indexing.is_basic(key):
        return _scatter(cx, site, (real, imag), key, value)
    first, second = (indexing.basic_view(cx, site, view, key) for view in (real, imag))
    if first.axes or elementwise.has_array(list(leaves(value))):
        return pairs.store(cx, site, first, second, value)
    places = views.place(site, first), views.place(site, second)
    return pairs.store_pair(cx, site, *places, pairs.pair_of(value, real.type))


def _scatter(cx: Context, site: Site, parts: tuple[View, View], key: Value, value: Value) -> None:
    """The key and the value are stored first, since the write of one part could change them."""
    mask = None
    if isinstance(key, Lazy | View) and key.type is Type.BOOL:
        selected = Masked(storage.as_array(cx, site, parts[0]), storage.as_array(cx, site, key))
        if any(isinstance(leaf, Masked) for leaf in leaves(value)) and all(
            elementwise.goes_with(cx, selected, leaf) for leaf in leaves(value)
        ):
            mask, value = key, _unmasked(value)
    key = settle(cx, site, key)
    value = snapshot(cx, site, value)
    for number, view in enumerate(parts):
        part = part_of(cx, site, value, number)
        if mask is not None:
            part = Masked(storage.as_array(cx, site, part), storage.as_array(cx, site, key))
        indexing.write(cx, site, view, key, part)


def snapshot(cx: Context, site: Site, value: Value) -> Value:
    """A value that no store can change, not even to its own array."""
    if isinstance(value, tuple):
        value = _as_array(cx, site, value)
    is_array = elementwise.has_array(list(leaves(value)))
    return pairs.copied(cx, site, pairs.as_pairs(cx, site, value)) if is_array else settle(cx, site, value)


def _views(cx: Context, site: Site, array: Value) -> tuple[View, View]:
    match pairs.in_memory(cx, site, array):
        case Complex(View() as real, View() as imag):
            return real, imag
    raise Refusal("a complex number cannot be subscripted")
