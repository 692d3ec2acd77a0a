"""What a call supplies: a function's parameters, then the mutable file-scope variables that it uses."""

from __future__ import annotations

from dataclasses import dataclass, replace

from polyacc.frontend.c import datatypes, expressions, initializers, memory, objects, statics
from polyacc.frontend.c.arithmetic import widen
from polyacc.frontend.c.context import Context
from polyacc.frontend.c.datatypes import ArrayType, CType, OpaqueType, PointerType, StructType, innermost
from polyacc.frontend.c.memory import Location, Pointer
from polyacc.frontend.c.syntax import Node, Unsupported
from polyacc.ir import INDEX, Array, Checked, Expr, Type, Var, build, walk


@dataclass(frozen=True)
class Parameter:
    name: str
    #: As declared. A pointer is an array without a first extent, and a `T **` has no second one either.
    type: CType
    #: The IR's parameters, by the names of the fields that lead to them.
    parts: dict[tuple[str, ...], Var | Array]
    #: The declaration of the variable that stands in for a missing argument.
    default: Node | None = None
    #: The number of axes that the IR gives its elements.
    rank: int = 0
    is_file_scope: bool = False
    declaration: Node | None = None

    @property
    def is_boxed(self) -> bool:
        """Whether it is a file-scope scalar that the function changes, and so an array of one element."""
        return (
            self.is_array
            and self.default is not None
            and self.default.declared is not None
            and self.default.declared.kind == "scalar"
        )

    @property
    def is_array(self) -> bool:
        return isinstance(self.type, ArrayType)


def _declared_type(cx: Context, node: Node) -> CType:
    """With extents that the call's scalars decide, but for the first, which the code has no need of."""

    def extent(size: Node) -> Expr:
        value = widen(expressions.number(cx, size))
        value = walk.rewrite(value, lambda part: part.value if isinstance(part, Checked) else part)
        if not cx.is_invariant(value) or any(part.type.is_float for part in walk.subexpressions(value)):
            raise Unsupported(
                f"the extents of `{node.value}` must be integer expressions of scalar parameters"
            )
        return value

    assert node.declared is not None
    if node.declared.kind not in ("array", "pointer"):
        return datatypes.resolve(node.declared, extent)
    element = datatypes.resolve(node.declared.declared, extent)
    try:
        return ArrayType(element, extent(node.declared.children[0]) if node.declared.children else None)
    except Unsupported:
        return ArrayType(element, None)


def initial_entries(cx: Context, node: Node, type: CType) -> initializers.Entries:
    if not node.children:
        return {}
    return initializers.entries(type, node.children[0], lambda item: expressions.evaluate(cx, item))


class Interface:
    def __init__(self, cx: Context) -> None:
        self._cx = cx
        self._taken: set[str] = set()
        self.parameters: dict[Node, Parameter] = {}
        #: File-scope scalars that the function changes: the variable that it works on, and their home.
        self._borrowed: list[tuple[Location, Location]] = []

    def _name(self, node: Node) -> str:
        name = node.value or "unnamed"
        name = self._cx.code.names.fresh(name) if name in self._taken else name
        self._taken.add(name)
        return name

    def reserve(self, nodes: list[Node]) -> dict[Node, str]:
        return {node: self._name(node) for node in nodes}

    def _by_value(self, node: Node, name: str, type: CType) -> Location:
        parts: dict[tuple[str, ...], Var | Array] = {}

        def leaf(path: tuple[str, ...], scalar: Type, shape: tuple[Expr, ...]) -> Expr | Unsupported:
            if shape:
                return Unsupported(
                    "an array in a struct that is passed by value is not supported", "pass a pointer"
                )
            parts[path] = variable = Var(".".join((name, *path)), scalar)
            return variable

        store = objects.make_store(self._cx, f"{node.key}:argument", type, leaf)
        self._record(node, Parameter(name, type, parts, node if "static" in node.flags else None))
        return memory.locate(store, type)

    def _in_memory(self, node: Node, name: str, declared: ArrayType, has_default: bool) -> Pointer:
        """A pointer to the first element of an array argument."""
        cx, key, element = self._cx, f"{node.key}:argument", declared.element
        first = Var(f"{name}.shape[0]", INDEX)
        if isinstance(element, PointerType):
            if not isinstance(element.target, Type | StructType):
                raise Unsupported(
                    "of pointers to pointers, only `T **` for rows of numbers or structs is supported"
                )
            declared = ArrayType(ArrayType(element.target, None), None)
            held = ArrayType(ArrayType(element.target, Var(f"{name}.shape[1]", INDEX)), first)
        else:
            held = ArrayType(innermost(element) if key in cx.lessons.flat else element, first)
        parts: dict[tuple[str, ...], Var | Array] = {}

        def leaf(path: tuple[str, ...], scalar: Type, shape: tuple[Expr, ...]) -> Array:
            array = build.dense_array(".".join((name, *path)), scalar, shape)
            if path:
                array = Array(
                    array.name, scalar, shape, build.strided_array(array.name, scalar, len(shape)).strides
                )
            parts[path] = array
            return array

        store = objects.make_store(cx, key, held, leaf, keeps_rows=isinstance(element, PointerType))
        self._record(node, Parameter(name, declared, parts, node if has_default else None, store.rank))
        return memory.first_element(memory.locate(store, ArrayType(element, None)))

    def _record(self, node: Node, parameter: Parameter) -> None:
        self.parameters[node] = replace(parameter, is_file_scope="file" in node.flags, declaration=node)
        self._cx.parameters += parameter.parts.values()

    def add_parameter(self, node: Node, name: str) -> None:
        """Scalars stand for their arguments until `copy_modified`, so that extents can use them."""
        cx, type = self._cx, _declared_type(self._cx, node)
        if isinstance(type, OpaqueType):
            raise Unsupported(f"{type.description} is not supported")
        if not isinstance(type, ArrayType):
            cx.variables[node.key] = self._by_value(node, name, type)
        elif type.element is datatypes.VOID:
            raise Unsupported(
                "a `void *` parameter is not supported", "declare it with the type of its elements"
            )
        elif isinstance(opaque := innermost(type), OpaqueType):
            raise Unsupported(f"{opaque.description} is not supported")
        elif "object" in node.flags and type.extent and node.key not in cx.modified:
            cx.variables[node.key] = memory.whole_array(self._in_memory(node, name, type, False), type)
        else:
            pointer = self._in_memory(node, name, type, has_default=False)
            expressions.define(cx, node, PointerType(type.element), {(): pointer})

    def copy_modified(self, node: Node) -> None:
        cx, location = self._cx, self._cx.variables[node.key]
        is_modified = isinstance(location.type, Type) and node.key in cx.modified
        if is_modified or isinstance(location.type, StructType):
            copy = objects.local(cx, cx.key(node), node.value, location.type, starts_at_zero=False)
            del cx.variables[node.key]
            objects.copy(cx, copy, location, node.position)
            cx.variables[node.key] = copy

    def add_static(self, node: Node, name: str) -> None:
        cx, type = self._cx, _declared_type(self._cx, node)
        assert node.declared is not None
        if node.declared.kind == "pointer":
            self._add_static_pointer(node, name)
        elif "const" in node.flags and "extern" not in node.flags:
            cx.variables[node.key] = statics.table(cx, node.key, name, type, initial_entries(cx, node, type))
        elif isinstance(innermost(type), OpaqueType | PointerType):
            raise Unsupported(f"`{node.value}` has a type that is not supported at file scope")
        elif isinstance(type, Type) and node.key not in cx.modified:
            cx.variables[node.key] = self._by_value(node, name, type)
        elif isinstance(type, ArrayType):
            pointer = self._in_memory(node, name, type, has_default=type.extent is not None)
            cx.variables[node.key] = memory.whole_array(pointer, type)
        else:
            home = self._in_memory(node, name, ArrayType(type, build.const(1)), has_default=True).to
            cx.variables[node.key] = (
                objects.local(cx, node.key, name, type) if isinstance(type, Type) else home
            )
            if isinstance(type, Type):
                objects.copy(cx, cx.variables[node.key], home, node.position)
                self._borrowed.append((cx.variables[node.key], home))

    def _add_static_pointer(self, node: Node, name: str) -> None:
        """It has no memory of its own, so the call must give it an array."""
        is_set = any(
            isinstance(value, Pointer) and memory.references(value.to)
            for value in initial_entries(self._cx, node, datatypes.VOID).values()
        )
        if is_set or node.key in self._cx.modified:
            message = (
                f"`{node.value}` is a pointer that keeps its value between calls, which is not supported"
            )
            raise Unsupported(message, "make it a parameter or a local variable")
        self.add_parameter(node, name)

    def give_back(self) -> None:
        for variable, home in self._borrowed:
            objects.copy(self._cx, home, variable, self._cx.code.position)
