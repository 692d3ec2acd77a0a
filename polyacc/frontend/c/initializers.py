"""C's initializer lists: designators, and braces that are left out."""

from __future__ import annotations

from collections.abc import Callable

from polyacc.frontend.c import memory, objects
from polyacc.frontend.c.context import Context
from polyacc.frontend.c.datatypes import ArrayType, CType, StructType
from polyacc.frontend.c.memory import Location, Value
from polyacc.frontend.c.syntax import Node, Unsupported
from polyacc.ir import Const, build

#: The numbers of the elements and fields that lead to a part of an object.
Path = tuple[int, ...]
Entries = dict[Path, Value]


def _count(type: CType) -> int:
    if isinstance(type, ArrayType):
        if not isinstance(type.extent, Const):
            raise Unsupported("an initializer for an array of variable length is not supported")
        return int(type.extent.value)
    return len(type.fields) if isinstance(type, StructType) else 0


def part_type(type: CType, path: Path) -> CType:
    for step in path:
        assert isinstance(type, ArrayType | StructType)
        type = type.element if isinstance(type, ArrayType) else type.fields[step].type
    return type


def _successor(type: CType, path: Path) -> Path | None:
    for depth in reversed(range(len(path))):
        if path[depth] + 1 < _count(part_type(type, path[:depth])):
            return *path[:depth], path[depth] + 1
    return None


def _designated(type: CType, steps: tuple[Node, ...]) -> Path:
    path: Path = ()
    for step in steps:
        whole = part_type(type, path)
        names = [field.name for field in whole.fields] if isinstance(whole, StructType) else None
        path += (step.value if names is None else names.index(step.value),)
    return path


def entries(type: CType, node: Node, evaluate: Callable[[Node], Value]) -> Entries:
    """The value of each part that the initializer names: a number, a pointer or a whole struct."""
    if node.kind != "list":
        return {(): evaluate(node)}
    if not _count(type):
        return entries(type, node.children[0], evaluate) if node.children else {}
    found: Entries = {}
    path: Path | None = (0,)
    for item in node.children:
        if item.kind == "designated":
            path, item = _designated(type, item.children[:-1]), item.children[-1]
        if path is None:
            break
        if item.kind == "list":
            if (*path, 0) in found:
                found = {at: value for at, value in found.items() if at[: len(path)] != path}
            found |= {
                path + at: value for at, value in entries(part_type(type, path), item, evaluate).items()
            }
        else:
            value = evaluate(item)
            whole = value.type if isinstance(value, Location) else None
            while _count(part := part_type(type, path)) and part != whole:
                path += (0,)
            found[path] = value
        path = _successor(type, path)
    return found


def _size(type: CType) -> int:
    """In numbers and pointers."""
    if isinstance(type, StructType):
        return sum(_size(field.type) for field in type.fields)
    return _count(type) * _size(type.element) if isinstance(type, ArrayType) else 1


def initialize(cx: Context, location: Location, found: Entries) -> None:
    position, type = cx.code.position, location.type
    if () not in found and sum(_size(part_type(type, path)) for path in found) != _size(type):
        objects.clear(cx, location, position)
    for path, value in found.items():
        part = location
        for step in path:
            if isinstance(part.type, StructType):
                part = memory.member(part, part.type.fields[step].name)
            else:
                part = objects.element(part, build.const(step))
        objects.write(cx, part, value, position)
