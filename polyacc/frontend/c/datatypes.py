"""C's types, with the extents of arrays as IR."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from polyacc.frontend.c.syntax import Node, Unsupported
from polyacc.ir import Expr, Type, build
from polyacc.ir.layout import POINTER_BYTES


@dataclass(frozen=True, slots=True)
class ArrayType:
    element: CType
    #: None in `int a[]`.
    extent: Expr | None


@dataclass(frozen=True, slots=True)
class PointerType:
    target: CType


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    type: CType
    offset: int


@dataclass(frozen=True, slots=True)
class StructType:
    fields: tuple[Field, ...]
    size: int


@dataclass(frozen=True, slots=True)
class OpaqueType:
    """`void`, or a type that has no translation. Only its use is an error."""

    description: str


CType: TypeAlias = Type | ArrayType | PointerType | StructType | OpaqueType
VOID = OpaqueType("`void`")


def resolve(node: Node | None, extent: Callable[[Node], Expr]) -> CType:
    assert node is not None
    match node.kind:
        case "scalar":
            assert node.type is not None
            return node.type
        case "array":
            return ArrayType(
                resolve(node.declared, extent), extent(node.children[0]) if node.children else None
            )
        case "pointer":
            return PointerType(resolve(node.declared, extent))
        case "struct":
            fields = (
                Field(field.key, resolve(field.declared, extent), field.value) for field in node.children
            )
            return StructType(tuple(fields), node.value)
    return VOID if node.kind == "void" else OpaqueType(node.value)


def extents(type: CType) -> tuple[Expr, ...]:
    if not isinstance(type, ArrayType):
        return ()
    if type.extent is None:
        raise Unsupported("an array of unknown size is not supported here")
    return type.extent, *extents(type.element)


def innermost(type: CType) -> CType:
    return innermost(type.element) if isinstance(type, ArrayType) else type


def size_of(type: CType) -> Expr:
    match type:
        case Type() | StructType():
            return build.const(type.size)
        case PointerType():
            return build.const(POINTER_BYTES)
        case ArrayType():
            return build.mul(*extents(type), size_of(innermost(type)))
    raise Unsupported(f"{type.description} is not supported")


def scalars_in(type: CType, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], CType]]:
    """The field names that lead to each number or pointer, through any arrays."""
    type = innermost(type)
    if isinstance(type, StructType):
        for field in type.fields:
            yield from scalars_in(field.type, (*path, field.name))
    else:
        yield path, type
