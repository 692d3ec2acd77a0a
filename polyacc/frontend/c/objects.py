"""Making, reading and writing objects of any type."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from polyacc.frontend.c import memory
from polyacc.frontend.c.arithmetic import convert, is_pure, truth
from polyacc.frontend.c.context import Context
from polyacc.frontend.c.datatypes import (
    ArrayType,
    CType,
    OpaqueType,
    PointerType,
    StructType,
    extents,
    innermost,
    size_of,
)
from polyacc.frontend.c.linear import exact_quotient
from polyacc.frontend.c.memory import Allocation, Cell, Location, Pointer, Reference, Store, Value
from polyacc.frontend.c.pointers import HEAP
from polyacc.frontend.c.syntax import Unsupported
from polyacc.ir import Allocate, Array, Const, Expr, For, Load, Op, Position, Type, Var, build

_MOST_POINTERS = 16

#: Makes what holds a scalar field, from its path in the object, its type and its shape.
Leaf = Callable[[tuple[str, ...], Type, tuple[Expr, ...]], Expr | Array | Unsupported]


def make_store(
    cx: Context, key: str, type: CType, leaf: Leaf, pointer_name: str | None = None, keeps_rows: bool = False
) -> Store:
    """Pointers in the object are variables if they get a name, and are refused otherwise."""

    def make(path: tuple[str, ...], type: CType, outer: tuple[Expr, ...]) -> Store:
        own_key, axes, element = ".".join((key, *path)), extents(type), innermost(type)
        can_flatten = bool(axes) and not (keeps_rows and not path)
        if own_key in cx.lessons.flat and can_flatten:
            axes = (build.mul(*axes),)
        shape = outer + axes
        store = Store(
            own_key, element, len(shape), len(axes) * can_flatten, content(path, own_key, element, shape)
        )
        cx.pointers.register(store)
        return store

    def content(path: tuple[str, ...], key: str, element: CType, shape: tuple[Expr, ...]) -> memory.Content:
        match element:
            case Type():
                return leaf(path, element, shape)
            case StructType(fields):
                return {field.name: make((*path, field.name), field.type, shape) for field in fields}
            case OpaqueType(description):
                return Unsupported(f"{description} is not supported")
        if pointer_name is None:
            hint = "pass the array as a parameter of its own"
            return Unsupported(
                "a pointer that is stored in an argument or at file scope is not supported", hint
            )
        count = math.prod(extent.value if isinstance(extent, Const) else math.inf for extent in shape)
        if len(shape) > 1 or count > _MOST_POINTERS:
            message = f"an array of more than {_MOST_POINTERS} pointers is not supported"
            return Unsupported(message, "use a two-dimensional array, or offsets into a flat one")
        cells = tuple(Cell(f"{key}[{at}]", ".".join((pointer_name, *path))) for at in range(int(count)))
        for cell in cells:
            cx.pointers.declare(cell)
        return cells

    return make((), type, ())


def local(cx: Context, key: str, name: str, type: CType, starts_at_zero: bool = True) -> Location:
    """A new automatic object. Giving its variables a value marks where their lives begin."""

    def leaf(path: tuple[str, ...], type: Type, shape: tuple[Expr, ...]) -> Expr | Array:
        full_name = cx.code.names.fresh(".".join((name, *path)))
        if shape:
            cx.code.emit(Allocate(array := build.dense_array(full_name, type, shape)))
            return array
        if starts_at_zero:
            cx.code.assign(Var(full_name, type), build.const(0, type))
        return Var(full_name, type)

    return memory.locate(make_store(cx, key, type, leaf, name), type)


def fixed(cx: Context, key: str, value: Expr) -> Location:
    """A scalar that has this value for as long as it lives."""
    return memory.locate(make_store(cx, key, value.type, lambda *_: value), value.type)


def _cells(location: Location) -> list[tuple[Expr, Cell]]:
    """The pointer variables that a location may be, each with its condition."""
    found = []
    for when, ref in location.choices:
        if ref and isinstance(ref.store.content, Unsupported):
            raise ref.store.content
        if ref and not isinstance(ref.store.content, tuple):
            raise Unsupported(
                "the rows of a `T **` parameter cannot be reassigned", "copy the elements instead"
            )
        if ref and isinstance(ref.store.content, tuple):
            for at, cell in enumerate(ref.store.content):
                here = build.apply(Op.EQ, ref.indices[0], at) if ref.indices else build.TRUE
                found.append((build.all_of((when, here)), cell))
    return [(when, cell) for when, cell in found if when != build.FALSE]


def either(condition: Expr, then: Location, otherwise: Location) -> Location:
    (*first, (_, last)) = then.choices
    choices = (*((build.all_of((condition, when)), ref) for when, ref in first), (condition, last))
    type = otherwise.type if isinstance(then.type, OpaqueType) else then.type
    return Location(type, (*choices, *otherwise.choices))


def read(cx: Context, location: Location, position: Position) -> Value:
    match location.type:
        case Type():
            return memory.pick(location.choices, lambda ref: memory.scalar_at(ref, position))
        case ArrayType():
            return memory.first_element(location)
        case StructType():
            return location
        case OpaqueType(description):
            raise Unsupported(f"{description} is not supported")
    if any(isinstance(ref.store.content, Array) for ref in memory.references(location)):
        return memory.first_element(location)
    options = [(when, cx.pointers.read(cell, location.type.target).to) for when, cell in _cells(location)]
    if not options:
        raise Unsupported("this pointer is read from outside its array")
    result = options[-1][1]
    for when, option in reversed(options[:-1]):
        result = either(when, option, result)
    return Pointer(result)


def _for_each(cx: Context, options: Sequence[tuple[Expr, Callable[[], None]]]) -> None:
    """Emits the action of the first option whose condition holds, or else the last."""
    (when, action), *rest = options
    if not rest:
        return action()
    with cx.code.nested() as then:
        action()
    with cx.code.nested() as otherwise:
        _for_each(cx, rest)
    return cx.code.branch(when, then, otherwise)


def update(cx: Context, location: Location, change: Callable[[Expr], Expr], position: Position) -> None:
    """Stores `change` of a number's old value."""

    def store(ref: Reference) -> Callable[[], None]:
        place = memory.scalar_at(ref, position)
        is_table = isinstance(place, Load) and place.array.contents is not None
        if not isinstance(place, Var | Load) or is_table or place in cx.parameters:
            raise Unsupported("this writes to a constant")
        return lambda: cx.code.assign(place, convert(change(place), place.type))

    options = [(when, store(ref)) for when, ref in location.choices if ref]
    if not options:
        raise Unsupported("this pointer is null, or has not been set")
    _for_each(cx, options)


def write(cx: Context, location: Location, value: Value, position: Position, is_moving: bool = False) -> None:
    """C's assignment, with its conversion."""
    match location.type:
        case Type() as type:
            number = as_number(value, type)
            update(cx, location, lambda _: number, position)
        case PointerType(target):
            cells = _cells(location)
            pointer = as_pointer(cx, value, target, cells[0][1].name if cells else "buffer")

            def store(cell: Cell) -> Callable[[], None]:
                return lambda: cx.pointers.write(cell, pointer, is_moving, isinstance(value, Allocation))

            if not cells:
                raise Unsupported("this pointer is stored outside its array")
            _for_each(cx, [(when, store(cell)) for when, cell in cells])
        case OpaqueType(description):
            raise Unsupported(f"{description} is not supported")
        case _:
            assert isinstance(value, Location)
            copy(cx, pinned(cx, location), pinned(cx, value), position)


def pinned(cx: Context, location: Location, everything: bool = False) -> Location:
    """The same location whatever is stored later. With `everything`, whatever is assigned later, too."""

    def pin(value: Expr) -> Expr:
        is_safe = cx.is_invariant(value) if everything else is_pure(value)
        return value if is_safe else cx.code.snapshot(value, "at")

    if len(location.choices) > 1 and not all(is_pure(when) for when, _ in location.choices):
        location = Location(
            location.type, tuple((cx.code.snapshot(when), ref) for when, ref in location.choices)
        )
    return memory.move(
        location, location.type, lambda ref: Reference(ref.store, tuple(map(pin, ref.indices)), ref.motion)
    )


def repeat(cx: Context, count: Expr, action: Callable[[Expr], None]) -> None:
    if count == build.const(1):
        return action(build.const(0))
    counter = cx.code.names.variable("element")
    with cx.code.nested() as body:
        action(counter)
    return cx.code.emit(For(counter, build.const(0), count, build.const(1), tuple(body)))


def element(array: Location, index: Expr) -> Location:
    return memory.advance(memory.first_element(array), index).to


def each_scalar(cx: Context, action: Callable[..., None], *locations: Location) -> None:
    """Emits the action for the corresponding numbers and pointers of objects of one type."""
    match locations[0].type:
        case ArrayType() as type:
            repeat(
                cx, extents(type)[0], lambda at: each_scalar(cx, action, *(element(x, at) for x in locations))
            )
        case StructType(fields):
            for field in fields:
                each_scalar(cx, action, *(memory.member(x, field.name) for x in locations))
        case _:
            action(*locations)


def copy(cx: Context, to: Location, source: Location, position: Position) -> None:
    each_scalar(cx, lambda a, b: write(cx, a, read(cx, b, position), position), to, source)


def clear(cx: Context, location: Location, position: Position) -> None:
    each_scalar(cx, lambda part: write(cx, part, build.const(0), position), location)


def as_number(value: Value, type: Type | None = None) -> Expr:
    if isinstance(value, Pointer) and type is Type.BOOL:
        return memory.is_set(value)
    if isinstance(value, Pointer | Allocation):
        raise Unsupported("converting a pointer to a number is not supported")
    if value is None or isinstance(value, Location):
        raise Unsupported("a number is needed here")
    return value if type is None else truth(value) if type is Type.BOOL else convert(value, type)


def as_pointer(cx: Context, value: Value, target: CType, name: str = "buffer") -> Pointer:
    match value:
        case Pointer():
            return memory.retype(value, target)
        case Const(0):
            return memory.null(target)
        case Allocation():
            return _allocate(cx, value, target, name)
    raise Unsupported("converting a number to a pointer is not supported")


def _allocate(cx: Context, allocation: Allocation, target: CType, name: str) -> Pointer:
    if isinstance(target, OpaqueType):
        hint = "assign it straight to a pointer to the elements, as in `double *p = malloc(n * sizeof *p)`"
        raise Unsupported("the type of this allocation is unknown", hint)
    size = size_of(target)
    count = exact_quotient(allocation.size, size) or build.apply(Op.FLOOR_DIV, allocation.size, size)
    count = count if cx.is_invariant(count) else cx.code.snapshot(count, "count")
    array = local(cx, HEAP + allocation.key, name, ArrayType(target, count))
    if allocation.is_zeroed:
        clear(cx, array, cx.code.position)
    return memory.first_element(array)
