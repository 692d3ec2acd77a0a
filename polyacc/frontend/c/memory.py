"""C's objects and pointers, in an IR that has only variables and arrays.

An object is a tree of `Store`s, with one IR variable or array for each scalar field. A pointer is known at
compile time, up to its indices and a choice among a few objects.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TypeAlias

from polyacc.frontend.c.datatypes import (
    VOID,
    ArrayType,
    CType,
    OpaqueType,
    PointerType,
    StructType,
    extents,
    innermost,
)
from polyacc.frontend.c.syntax import Unsupported
from polyacc.ir import Array, Expr, Fault, Load, Op, Position, Subscript, Type, build, source_name


class NeedsFlat(Exception):
    """A pointer walks over the rows of this store, so it must be made again with one axis."""

    def __init__(self, key: str) -> None:
        self.key = key


@dataclass(frozen=True, slots=True)
class Cell:
    """A pointer variable. `pointers` gives it a meaning."""

    key: str
    name: str


@dataclass(frozen=True, slots=True)
class Store:
    """An object, or one field of all its elements."""

    #: The same each time the function is translated.
    key: str
    #: Never an array.
    element: CType = field(compare=False)
    #: The number of indices that select an element, those of enclosing arrays of structs included.
    rank: int = field(compare=False)
    #: How many of those are its own, if it is an array that can be made flat.
    own_axes: int = field(compare=False)
    content: Content = field(compare=False)

    def arrays(self) -> Iterator[Array]:
        if isinstance(self.content, Array):
            yield self.content
        elif isinstance(self.content, Mapping):
            for inner in self.content.values():
                yield from inner.arrays()


#: An expression that is no variable stands for a scalar that never changes.
Content: TypeAlias = Expr | Array | Mapping[str, Store] | tuple[Cell, ...] | Unsupported


class Motion(Enum):
    """What arithmetic does to a pointer."""

    #: It is not in an array, as in `&x` or `&a[i].x`.
    NONE = auto()
    #: It moves the last index, within its axis.
    ALONG_AXIS = auto()
    #: It may leave the row, as people expect of `&A[0][0]`.
    OVER_ROWS = auto()


@dataclass(frozen=True, slots=True)
class Reference:
    store: Store
    indices: tuple[Expr, ...] = ()
    motion: Motion = Motion.NONE

    @property
    def is_element(self) -> bool:
        return self.motion is not Motion.NONE


#: Each with the condition under which it is the one; the last needs none. None is the null pointer.
Choices: TypeAlias = tuple[tuple[Expr, Reference | None], ...]


@dataclass(frozen=True, slots=True)
class Location:
    """What an lvalue designates."""

    type: CType
    choices: Choices


@dataclass(frozen=True, slots=True)
class Pointer:
    to: Location


@dataclass(frozen=True, slots=True)
class Allocation:
    """What `malloc` gives. It becomes an array once a conversion tells its type."""

    key: str
    size: Expr
    is_zeroed: bool


#: A struct's value is its location; None is the value of a `void` expression.
Value: TypeAlias = Expr | Pointer | Location | Allocation | None
#: Whether the code may rely on it that none of the first arrays shares memory with one of the second.
AssumeApart: TypeAlias = Callable[[Sequence[Array], Sequence[Array]], bool]


def locate(store: Store, type: CType) -> Location:
    return Location(type, ((build.TRUE, Reference(store)),))


def null(type: CType) -> Pointer:
    return Pointer(Location(type, ((build.TRUE, None),)))


def move(location: Location, type: CType, change: Callable[[Reference], Reference]) -> Location:
    return Location(type, tuple((when, ref and change(ref)) for when, ref in location.choices))


def references(location: Location) -> list[Reference]:
    return [ref for _, ref in location.choices if ref]


def first_element(array: Location) -> Pointer:
    """What an array decays to, or a row of a `T **` parameter. In a flat store, the rows share one index."""
    assert isinstance(array.type, ArrayType | PointerType)
    element = array.type.element if isinstance(array.type, ArrayType) else array.type.target

    def enter(ref: Reference) -> Reference:
        if len(ref.indices) < ref.store.rank:
            return Reference(ref.store, (*ref.indices, build.const(0)), Motion.ALONG_AXIS)
        return ref

    return Pointer(move(array, element, enter))


def whole_array(start: Pointer, type: ArrayType) -> Location:
    """The store that a pointer points at the start of."""
    return move(start.to, type, lambda ref: Reference(ref.store))


def roaming(pointer: Pointer) -> Pointer:
    """The same pointer, free to leave its row."""

    def free(ref: Reference) -> Reference:
        is_inner = 0 < ref.store.own_axes - 1 > ref.store.rank - len(ref.indices)
        return replace(ref, motion=Motion.OVER_ROWS) if ref.is_element and is_inner else ref

    return Pointer(move(pointer.to, pointer.to.type, free))


def _step(ref: Reference, type: CType) -> Expr:
    """By how much the last index moves from one `type` to the next."""
    return build.mul(*extents(type)) if len(ref.indices) == ref.store.rank else build.const(1)


def advance(pointer: Pointer, count: Expr) -> Pointer:
    type = pointer.to.type
    if count == build.const(0):
        return pointer
    if isinstance(type, OpaqueType):
        raise Unsupported(f"arithmetic on a pointer to {type.description} is not supported")

    def shift(ref: Reference) -> Reference:
        if ref.motion is Motion.OVER_ROWS:
            raise NeedsFlat(ref.store.key)
        if not ref.is_element:
            message = "this pointer points at a single variable or field, so it cannot move"
            raise Unsupported(message, "make that an array")
        return replace(
            ref, indices=(*ref.indices[:-1], build.add(ref.indices[-1], build.mul(count, _step(ref, type))))
        )

    return Pointer(move(pointer.to, type, shift))


def member(struct: Location, name: str) -> Location:
    if isinstance(struct.type, OpaqueType):
        raise Unsupported(f"{struct.type.description} is not supported")
    assert isinstance(struct.type, StructType)

    def enter(ref: Reference) -> Reference:
        assert isinstance(ref.store.content, Mapping)
        return Reference(ref.store.content[name], ref.indices)

    return move(struct, next(field.type for field in struct.type.fields if field.name == name), enter)


def retype(pointer: Pointer, type: CType) -> Pointer:
    """A pointer cast. It may regroup the elements, but not reinterpret them."""
    old = pointer.to.type
    if (
        isinstance(old, ArrayType)
        and old != type
        and not all(ref.is_element for ref in references(pointer.to))
    ):
        return retype(first_element(pointer.to), type)  # `&a`, used as `a`
    if not isinstance(type, OpaqueType):
        for ref in references(pointer.to):
            if _layout(type) != _layout(ref.store.element):
                message = "a pointer cast that changes the type of the elements is not supported"
                raise Unsupported(
                    message, "declare the pointer with the type of the data, and convert the values"
                )
            if not _fits(ref, pointer.to.type, type):
                raise NeedsFlat(ref.store.key)
    return Pointer(replace(pointer.to, type=type))


def _layout(type: CType) -> object:
    type = innermost(type)
    if isinstance(type, PointerType):
        return _layout(type.target)
    # A linked struct is cut short at different depths on different ways to it.
    return [(field.name, field.offset) for field in type.fields] if isinstance(type, StructType) else type


def _fits(ref: Reference, old: CType, new: CType) -> bool:
    axes = ref.store.rank - len(ref.indices)
    if axes == 0 or old == new or not ref.is_element:
        return True
    array = next(ref.store.arrays(), None)
    return array is not None and array.shape[len(ref.indices) : ref.store.rank] == extents(new)


def pick(choices: Choices, value: Callable[[Reference], Expr]) -> Expr:
    """The value for whichever choice holds. Going through a null pointer is undefined."""
    real = [(when, value(ref)) for when, ref in choices if ref]
    if not real:
        raise Unsupported("this pointer is null, or has not been set")
    result = real[-1][1]
    for when, chosen in reversed(real[:-1]):
        result = build.select(when, chosen, result)
    return result


def scalar_at(ref: Reference, position: Position) -> Expr:
    content = ref.store.content
    if isinstance(content, Unsupported):
        raise Unsupported(content.message, content.hint, content.position)
    if isinstance(content, Mapping | tuple):
        raise Unsupported("reading a pointer as a number is not supported")
    if not isinstance(content, Array):
        return content
    subscripts = (
        Subscript(
            index,
            extent,
            False,
            Fault("IndexError", f"axis {axis} of `{source_name(content.name)}`", position),
        )
        for axis, (index, extent) in enumerate(zip(ref.indices, content.shape, strict=True))
    )
    return Load(content, tuple(map(build.fold, subscripts)), position)


def _pairs(a: Location, b: Location, value: Callable[[Reference | None, Reference | None], Expr]) -> Expr:
    def over(choices: Choices, inner: Callable[[Reference | None], Expr]) -> Expr:
        (when, ref), *rest = choices
        return build.select(when, inner(ref), over(tuple(rest), inner)) if rest else inner(ref)

    return over(a.choices, lambda left: over(b.choices, lambda right: value(left, right)))


def is_set(pointer: Pointer) -> Expr:
    return _pairs(pointer.to, null(VOID).to, lambda ref, _: build.const(ref is not None, Type.BOOL))


def _offsets(a: Reference, b: Reference) -> tuple[Expr, Expr]:
    if a.store != b.store:
        raise Unsupported("comparing pointers into two arguments that overlap is not supported")
    if a.indices[:-1] != b.indices[:-1] and (a.is_element or b.is_element):
        raise NeedsFlat(a.store.key)
    return (a.indices[-1], b.indices[-1]) if a.indices and b.indices else (build.const(0), build.const(0))


def compare(op: Op, a: Pointer, b: Pointer, assume_apart: AssumeApart) -> Expr:
    def one(left: Reference | None, right: Reference | None) -> Expr:
        if left is None or right is None:
            return build.apply(op, int(left is not None), int(right is not None))
        if left.store != right.store and assume_apart([*left.store.arrays()], [*right.store.arrays()]):
            return build.apply(op, 0, 1)
        return build.apply(op, *_offsets(left, right))

    return _pairs(a.to, b.to, one)


def difference(a: Pointer, b: Pointer) -> Expr:
    if not {ref.store for ref in references(a.to)} & {ref.store for ref in references(b.to)}:
        raise Unsupported("subtracting pointers into different arrays is not supported")

    def one(left: Reference | None, right: Reference | None) -> Expr:
        if left is None or right is None or left.store != right.store:  # undefined
            return build.const(0)
        return build.apply(Op.TRUNC_DIV, build.sub(*_offsets(left, right)), _step(left, a.to.type))

    return _pairs(a.to, b.to, one)
