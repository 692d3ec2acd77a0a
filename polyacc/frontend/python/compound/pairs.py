"""Complex values as pairs of expressions, and complex arrays whose two parts are worked out together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from polyacc.frontend.python import views
from polyacc.frontend.python.arrays import broadcasting, storage
from polyacc.frontend.python.arrays.sizes import Shape
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import cast, convert
from polyacc.frontend.python.kinds import FLOAT, Kind, kind_of_parts, promote
from polyacc.frontend.python.values import (
    ArrayValue,
    Complex,
    Lazy,
    Masked,
    Site,
    Value,
    View,
    as_number,
    parts_of,
    with_parts,
)
from polyacc.ir import Apply, Cast, Expr, Load, Type, build, walk

#: The real and the imaginary part.
Pair = tuple[Expr, Expr]


def kind_of(value: Value) -> Kind:
    """That of the parts, which a real value would have as a complex one."""
    parts = (value.real, value.imag) if isinstance(value, Complex) else (value,)
    kind = promote(
        Kind(part.type) if isinstance(part, ArrayValue) else as_number(part).kind for part in parts
    )
    return kind_of_parts(type(kind.make(1) + 0j)) or FLOAT


def pair_of(number: Value, type: Type) -> Pair:
    if isinstance(number, Complex):
        return convert(as_number(number.real), type), convert(as_number(number.imag), type)
    return convert(as_number(number), type), build.const(0, type)


def is_complex_array(value: Value) -> bool:
    return isinstance(value, Complex) and isinstance(value.real, ArrayValue)


@dataclass(frozen=True, slots=True, eq=False)
class Pairs:
    """Like `Lazy`, for complex elements."""

    shape: Shape
    type: Type
    element: Callable[[Shape], Pair]

    @property
    def value(self) -> Complex:
        return Complex(*(Lazy(self.shape, self.type, _Part(self, number)) for number in range(2)))


@dataclass(frozen=True, slots=True)
class _Part:
    """By this a part is known again. Otherwise each step of a formula would double the translations."""

    pairs: Pairs
    number: int

    def __call__(self, at: Shape) -> Expr:
        return self.pairs.element(at)[self.number]


def as_pairs(cx: Context, site: Site, value: Value) -> Pairs:
    """For any number or array."""
    match value:
        case Complex(Lazy(element=_Part(pairs, 0)), Lazy(element=_Part(other, 1))) if pairs is other:
            return pairs
        case Complex(real, imag):
            first, second = storage.as_array(cx, site, real), storage.as_array(cx, site, imag)
            type = kind_of(value).type
            return Pairs(
                first.shape, type, lambda at: (cast(first.element(at), type), cast(second.element(at), type))
            )
    array = storage.as_array(cx, site, value)
    type = kind_of(array).type
    return Pairs(array.shape, type, lambda at: (cast(array.element(at), type), build.const(0, type)))


def copied(cx: Context, site: Site, pairs: Pairs, name: str = "value") -> Complex:
    """Each part gets an array of its own, which later stages can fuse away or keep private."""
    real, imag = (
        storage.allocate(cx, site, f"{name}.{part}", pairs.type, pairs.shape) for part in ("real", "imag")
    )
    with storage.loops(cx, site, real.shape) as at:
        for view, expr in zip((real, imag), pairs.element(at), strict=True):
            storage.emit(cx, site, views.place(site, view, at), expr)
    return Complex(real, View(imag.array, imag.origin, real.axes))


def in_memory(cx: Context, site: Site, value: Value, name: str = "value") -> Value:
    """The value with its complex arrays stored."""
    if isinstance(value, Complex) and any(
        isinstance(part, Lazy | Masked) for part in (value.real, value.imag)
    ):
        return copied(cx, site, as_pairs(cx, site, value), name)
    parts = parts_of(value)
    return value if parts is None else with_parts(value, [in_memory(cx, site, part, name) for part in parts])


def store(cx: Context, site: Site, real: View, imag: View, value: Value) -> None:
    """Like `storage.store`, for a target with these parts."""
    real, imag = storage.steady_view(cx, site, real), storage.steady_view(cx, site, imag)
    given = as_pairs(cx, site, value)
    index = storage.stretching(cx, site, given.shape, real.shape, broadcasting.MISMATCH)
    source = Pairs(real.shape, given.type, lambda at: given.element(index(at)))
    own = storage.sample(
        cx, len(real.shape), lambda at: build.add(*(views.place(site, one, at) for one in (real, imag)))
    )
    code = storage.sample(cx, len(real.shape), lambda at: build.add(*source.element(at)))
    read = {
        load.array for load in {*walk.expressions(code)} - {*walk.expressions(own)} if isinstance(load, Load)
    }
    if any(storage.may_change(cx, target.array, read) for target in (real, imag)):
        source = as_pairs(cx, site, copied(cx, site, source))
    with storage.loops(cx, site, real.shape) as at:
        store_pair(cx, site, views.place(site, real, at), views.place(site, imag, at), source.element(at))


def store_pair(cx: Context, site: Site, real: Load, imag: Load, pair: Pair) -> None:
    def kept(expr: Expr) -> Expr:
        """Safe from the first store. What reads the second's own element stays, so a sum is still one."""
        loads = [part for part in walk.subexpressions(expr) if isinstance(part, Load)]
        if not loads or expr == imag:
            return expr
        if imag in loads and isinstance(expr, Apply | Cast):
            return walk.with_operands(expr, tuple(map(kept, walk.operands(expr))))
        return cx.evaluate_now(site, expr, "imag")

    second = kept(cast(pair[1], imag.type))
    storage.emit(cx, site, real, cast(pair[0], real.type))
    storage.emit(cx, site, imag, second)
