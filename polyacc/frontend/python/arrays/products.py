"""Products of vectors and matrices."""

from __future__ import annotations

import functools
import string
from collections.abc import Sequence

import numpy as np

from polyacc.frontend.python import arithmetic
from polyacc.frontend.python.arrays import (
    broadcasting,
    elementwise,
    indexing,
    options,
    reductions,
    shapes,
    sizes,
    storage,
)
from polyacc.frontend.python.arrays.options import LAST_AXIS, Handlers
from polyacc.frontend.python.arrays.sizes import Shape
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import cast
from polyacc.frontend.python.kinds import Kind, promote
from polyacc.frontend.python.values import ELLIPSIS, NONE, Lazy, Refusal, Site, Value, View, integer
from polyacc.ir import Expr, Op, Type, build

_MISMATCH = "the shapes of the factors do not match"


def _contract(
    cx: Context, site: Site, factors: Sequence[tuple[Lazy, str]], result: str, may_broadcast: str = ""
) -> Value:
    """The sum of products that `einsum` means by a letter for each axis of the factors and the result."""
    found: dict[str, list[Expr]] = {}
    for array, letters in factors:
        for letter, extent in zip(letters, array.shape, strict=True):
            found.setdefault(letter, []).append(extent)
    extents = {}
    for letter, lengths in found.items():
        if letter not in may_broadcast:
            same = build.all_of(sizes.equal(lengths[0], other) for other in lengths)
            cx.check(site, same, ValueError, _MISMATCH)
            lengths = lengths[:1]
        (extents[letter],) = broadcasting.common_shape(cx, site, [(length,) for length in lengths])

    def aligned(array: Lazy, letters: str) -> Lazy:
        wanted = (
            extents[n] if n in may_broadcast else own for n, own in zip(letters, array.shape, strict=True)
        )
        return storage.stretched(cx, site, array, tuple(wanted), _MISMATCH)

    factors = [(aligned(array, letters), letters) for array, letters in factors]
    summed = "".join(letter for letter in extents if letter not in result)
    type = promote(Kind(array.type) for array, _ in factors).type
    working = Type.F32 if type.is_float and type.bits < 32 else type

    def element(at: Shape) -> Expr:
        def product(rest: Shape) -> Expr:
            indices = dict(zip(result + summed, at + rest, strict=True))
            values = (cast(a.element(tuple(indices[n] for n in letters)), working) for a, letters in factors)
            return functools.reduce(
                functools.partial(build.apply, arithmetic.on_type(Op.MUL, working)), values
            )

        if not summed:
            return cast(product(()), type)
        terms = Lazy(tuple(extents[letter] for letter in summed), working, product)
        total = reductions.Lane(cx, site, terms).fold(
            Op.ADD, working if result else reductions.summed_in(type)
        )
        return cast(total, type)

    array = Lazy(tuple(extents[letter] for letter in result), type, element)
    return storage.copied(cx, site, array, cx.name_of_result) if summed and result else storage.result(array)


def _factors(cx: Context, site: Site, *values: Value) -> list[Lazy]:
    """An element of a matrix product's factor is read many times, so it is worked out beforehand."""
    if any(isinstance(value, View | Lazy) and len(value.shape) > 1 for value in values):
        values = tuple(storage.materialise(cx, site, value) for value in values)
    return [storage.as_array(cx, site, value) for value in values]


def matmul(cx: Context, site: Site, x1: Value, x2: Value, out: Value = NONE) -> Value:
    left, right = _factors(cx, site, x1, x2)
    if not (left.shape and right.shape):
        raise Refusal("`@` needs arrays on both sides", "use * for a number")
    batch = string.ascii_uppercase[: max(len(left.shape), len(right.shape), 2) - 2]
    first = (batch + "ik")[-len(left.shape) :]
    second = (batch + "kj")[-len(right.shape) :] if len(right.shape) > 1 else "k"
    result = batch + "".join(letter for letter in "ij" if letter in first + second)
    return elementwise.store_result(
        cx, site, out, _contract(cx, site, [(left, first), (right, second)], result, batch)
    )


def _dot(last_of_second: int, cx: Context, site: Site, a: Value, b: Value, out: Value = NONE) -> Value:
    """Sums over the last axis of `a`, and the one of `b` that is `last_of_second` from its end."""
    left, right = _factors(cx, site, a, b)
    first, second = string.ascii_lowercase[: len(left.shape)], string.ascii_uppercase[: len(right.shape)]
    if first and second:
        first, second = first[:-1] + "+", second.replace(second[-min(last_of_second, len(second))], "+")
    product = _contract(cx, site, [(left, first), (right, second)], (first + second).replace("+", ""))
    return elementwise.store_result(cx, site, out, product)


def _flat(cx: Context, site: Site, value: Value) -> Lazy:
    array = storage.as_array(cx, site, value)
    return array if len(array.shape) == 1 else storage.as_array(cx, site, shapes.ravel(cx, site, array))


def _vdot(cx: Context, site: Site, a: Value, b: Value) -> Value:
    return _contract(cx, site, [(_flat(cx, site, a), "k"), (_flat(cx, site, b), "k")], "")


def _outer(cx: Context, site: Site, a: Value, b: Value, out: Value = NONE) -> Value:
    left, right = (_flat(cx, site, storage.materialise(cx, site, one)) for one in (a, b))
    return elementwise.store_result(cx, site, out, _contract(cx, site, [(left, "i"), (right, "j")], "ij"))


def _ufunc_outer(ufunc: np.ufunc, cx: Context, site: Site, a: Value, b: Value) -> Value:
    left, right = (storage.materialise(cx, site, one) for one in (a, b))
    for _ in right.axes:
        left = shapes.along(site, left, len(left.axes), None)
    return elementwise.apply(cx, site, ufunc, left, right)


def _einsum(cx: Context, site: Site, subscripts: Value, *operands: Value, optimize: Value = NONE) -> Value:
    text = str(options.literal(subscripts, "the subscripts")).replace(" ", "")
    given, arrow, result = text.partition("->")
    terms, arrays = given.split(","), _factors(cx, site, *operands)
    if not arrow:
        result = "".join(sorted(letter for letter in given if letter != "," and given.count(letter) == 1))
    if (
        not set(given + result) <= {*string.ascii_letters, ","}
        or list(map(len, terms)) != [len(array.shape) for array in arrays]
        or len(set(result) & set("".join(terms))) != len(result)
        or (len(terms) == 1 and set(given) == set(result))
    ):
        hint = "give a letter for each axis, without `...`; use `transpose` or `diagonal` for a view"
        raise Refusal(f"the subscripts {text!r} are not supported for these operands", hint)
    repeated = {letter for term in terms for letter in term if term.count(letter) > 1}
    return _contract(cx, site, list(zip(arrays, terms, strict=True)), result, "".join(set(given) - repeated))


def _cross(cx: Context, site: Site, a: Value, b: Value) -> Value:
    left, right = (storage.materialise(cx, site, one) for one in (a, b))
    if not (left.axes and right.axes):
        raise Refusal("`cross` needs arrays")
    are_spatial = build.all_of(sizes.equal(view.shape[-1], 3) for view in (left, right))
    cx.check(site, are_spatial, ValueError, "`cross` is supported for vectors of three components")

    def product(first: int, second: int) -> Value:
        keys = [(view, (ELLIPSIS, integer(at % 3))) for view, at in ((left, first), (right, second))]
        return elementwise.operate(cx, site, Op.MUL, *(indexing.read(cx, site, *key) for key in keys))

    parts = (
        elementwise.operate(cx, site, Op.SUB, product(n + 1, n + 2), product(n + 2, n + 1)) for n in range(3)
    )
    return shapes.stack(cx, site, tuple(parts), LAST_AXIS)


FUNCTIONS: Handlers = {
    np.matmul: matmul,
    np.dot: functools.partial(_dot, 2),
    np.ndarray.dot: functools.partial(_dot, 2),
    np.inner: functools.partial(_dot, 1),
    np.vdot: _vdot,
    np.outer: _outer,
    np.einsum: _einsum,
    np.cross: _cross,
    **{ufunc.outer: functools.partial(_ufunc_outer, ufunc) for ufunc in (np.add, np.subtract, np.multiply)},
}
