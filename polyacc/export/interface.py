"""What a C caller passes to an exported function, and how that supplies the IR's parameters."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from polyacc import ir
from polyacc.errors import CompileError, Diagnostic
from polyacc.export.spelling import Identifiers, c_type, can_be_public
from polyacc.frontend.c import CSource, binding
from polyacc.frontend.c.datatypes import StructType, innermost
from polyacc.frontend.c.function import translate
from polyacc.frontend.c.interface import Parameter
from polyacc.frontend.c.syntax import Node, descendants, reachable
from polyacc.ir import Array, Expr, Function, Named, Op, Type, Var, build, walk
from polyacc.ir.printer import format_expr

_TYPE_WORDS = (
    r"(?:const|volatile|signed|unsigned|char|short|int|long|float|double|_Bool|_Float16|__bf16|__int128)"
)

#: The nodes that get a number from behind a pointer, and do not convert it.
_READS = ("call", "member", "subscript", "unary")


@dataclass(frozen=True)
class Buffer:
    """The memory behind one pointer: a dense array of numbers or structs."""

    name: str
    item_bytes: int
    shape: tuple[Expr, ...]
    #: The IR's arrays in it, one for each field of a struct, and the bytes before each.
    arrays: Mapping[Array, int]


@dataclass
class Interface:
    function: Function
    #: Right for any arguments, those that overlap too.
    in_order: ir.Body
    #: Declarations: of the parameters, of the structs that they name, and of variables in other files.
    parameters: list[str] = field(default_factory=list)
    structs: list[str] = field(default_factory=list)
    externals: list[str] = field(default_factory=list)
    #: What C++ needs in place of a parameter's declaration: it has more keywords, and no variable extents.
    in_cpp: dict[str, str] = field(default_factory=dict)
    #: For each scalar, and each buffer's name: C for its value within the exported function.
    scalars: dict[Var, str] = field(default_factory=dict)
    pointers: dict[str, str] = field(default_factory=dict)
    buffers: list[Buffer] = field(default_factory=list)
    #: Strides, in terms of the scalars.
    derived: dict[Var, Expr] = field(default_factory=dict)
    #: The extents that no argument gives, with what the declaration says of each.
    open_extents: dict[Var, Expr | None] = field(default_factory=dict)
    #: The function's value, or else the parameter that points to each of its results.
    returned: Var | None = None
    returned_type: str = "void"
    stored: dict[Var, str] = field(default_factory=dict)
    #: For the header: what its caller must know.
    notes: list[str] = field(default_factory=list)
    #: Whether it may ask if a pointer is null, to which the IR always says no.
    tests_pointers: bool = False

    @property
    def prototype(self) -> str:
        return self._prototype(self.parameters)

    @property
    def cpp_prototype(self) -> str:
        return self._prototype([self.in_cpp.get(each, each) for each in self.parameters])

    def _prototype(self, parameters: Sequence[str]) -> str:
        return f"{self.returned_type} {self.function.name}({', '.join(parameters) or 'void'})"

    def refuse(self, message: str, hint: str = "", position: ir.Position | None = None) -> NoReturn:
        where = position or self.function.position
        raise CompileError(Diagnostic(where, f"cannot export `{self.function.name}`: {message}", hint))


def of_python(function: Function, argument_names: Collection[str]) -> Interface:
    """An array is a pointer to its elements in C order, then its extents unless it is returned."""
    interface, names = Interface(function, function.body), Identifiers()
    if function.sizes:
        interface.refuse(
            "the size of the array that it returns depends on the data", "fill a parameter instead"
        )
    passed = {item.name for item in function.parameters}
    interface.notes += (
        f"`{name}` is no parameter: its value in the export is compiled in."
        for name in argument_names
        if name not in passed
    )
    written = walk.written_by(function.body)
    for item in function.parameters:
        if item.name not in argument_names and item not in function.outputs:
            interface.refuse(
                f"`{ir.source_name(item.name)}` is not one of its arguments, but a part of one or a global",
                "pass real numbers and arrays of them, each as an argument",
            )
        scalars = [item] if isinstance(item, Var) else [each for each in item.shape if isinstance(each, Var)]
        if isinstance(item, Array):
            name = names[item.name]
            interface.pointers[item.name] = f"(void *){name}"
            interface.buffers.append(Buffer(item.name, item.type.size, item.shape, {item: 0}))
            dense = zip(item.strides, build.dense_array("", item.type, item.shape).strides, strict=True)
            interface.derived |= {s: value for s, value in dense if isinstance(s, Var) and s != value}
            if item in function.outputs:
                shape = " x ".join(format_expr(extent, names.__getitem__) for extent in item.shape) or "1"
                note = f"`{name}` gets a returned array. It must have {shape} elements, and overlap no other."
                interface.notes.append(note)
                continue
            interface.parameters.append(f"{'const ' * (item not in written)}{c_type(item.type)} *{name}")
        interface.parameters += (f"{c_type(scalar.type)} {names[scalar.name]}" for scalar in scalars)
        interface.scalars |= {scalar: names[scalar.name] for scalar in scalars}
    return _with_results(interface, names)


def of_c(source: CSource) -> Interface:
    definitions = source.unit.definitions
    cautious = translate(definitions, source.name, may_overlap=True).function
    interface = Interface(source.function, _without_subscript_checks(cautious))
    if [each.shape for each in cautious.arrays] != [each.shape for each in source.function.arrays]:
        interface.refuse("how it reads its arrays depends on whether they overlap")
    names = Identifiers()
    for parameter in source.parameters:
        safe_name = names[parameter.name]
        _add_parameter(interface, parameter, safe_name if source.is_fragment else parameter.name, safe_name)
    definition = definitions.functions[source.name]
    interface.tests_pointers = any(map(_tests_a_pointer, descendants(*reachable(definition, definitions))))
    if definition.declared and definition.declared.kind == "struct":
        interface.refuse("it returns a struct", "store the struct through a pointer parameter")
    _with_results(interface, names)
    if interface.returned and not source.is_fragment:
        interface.returned_type = _element_type(interface, definition, interface.returned.type)
    return interface


def _with_results(interface: Interface, names: Identifiers) -> Interface:
    """Pointers to the results follow the arguments, in the order in which they are returned."""
    if not can_be_public(interface.function.name):
        interface.refuse("C or its library has that name already, or cannot have it", "rename the function")
    form, *others = interface.function.returns
    refusal = "it must always return the same kind of value, made of numbers and whole arrays"
    if others:
        interface.refuse(refusal)
    if isinstance(form, ir.Returned):
        interface.returned, interface.returned_type = form.variable, c_type(form.variable.type)
        return interface
    outputs = {array.name: array for array in interface.function.outputs}
    for at, part in enumerate(form if isinstance(form, tuple) else (form,)):
        match part:
            case Named(name) if name in outputs:
                interface.parameters.append(f"{c_type(outputs.pop(name).type)} *{names[name]}")
            case ir.Returned(variable) if variable not in interface.stored:
                interface.stored[variable] = names[f"result.{at}#"]
                interface.parameters.append(f"{c_type(variable.type)} *{interface.stored[variable]}")
            case _ if part not in (None, *map(Named, interface.pointers)):  # The caller has those already.
                interface.refuse(refusal)
    return interface


def _add_parameter(interface: Interface, parameter: Parameter, name: str, cpp_name: str) -> None:
    node = parameter.declaration
    assert node and node.declared

    def refuse(problem: str, hint: str) -> NoReturn:
        interface.refuse(f"`{node.value}` {problem}", hint, node.position)

    is_external = parameter.is_file_scope or parameter.default is not None
    if is_external and ("internal" in node.flags or not parameter.is_file_scope or not can_be_public(name)):
        refuse("cannot be reached from another file", "make it a parameter, or a global that is not `static`")
    extents, element = binding.declared_extents(parameter.type), innermost(parameter.type)
    if None in extents[1:]:
        refuse("is a pointer to rows", "pass one block of memory, as `T a[n][m]` or `T *a`")
    if not parameter.is_array and not isinstance(element, Type):
        refuse("is a struct that is passed by value", "pass a pointer to it, or its fields")
    name = node.value if is_external else ir.source_name(name) if "#" not in name else name.replace("#", "_")
    spelled = _element_type(interface, node, element if isinstance(element, Type) else None)
    if parameter.is_array:
        is_object = node.declared.kind not in ("array", "pointer")
        interface.pointers[parameter.name] = (
            f"(void *){'&' * (is_object and isinstance(element, Type))}{name}"
        )
        _add_buffer(interface, parameter, extents[0])
    else:
        interface.scalars |= {part: name for part in parameter.parts.values() if isinstance(part, Var)}
    if not is_external:
        earlier = [variable for variable, text in interface.scalars.items() if text == variable.name]
        interface.parameters.append(_declarator(spelled, name, extents, earlier))
        interface.in_cpp[interface.parameters[-1]] = _declarator(spelled, cpp_name, extents, ())
    elif node.declared.kind in ("pointer", "scalar"):
        interface.externals.append(f"extern {spelled} {'*' * (node.declared.kind == 'pointer')}{name};")
    else:
        interface.externals.append(f"extern {spelled if isinstance(element, Type) else 'char'} {name}[];")


def _add_buffer(interface: Interface, parameter: Parameter, declared: Expr | None) -> None:
    element = innermost(parameter.type)
    assert isinstance(element, Type | StructType)
    arrays = {
        part: _offset(element, path) for path, part in parameter.parts.items() if isinstance(part, Array)
    }
    if not arrays:
        return
    shape = next(iter(arrays)).shape[: parameter.rank]
    interface.buffers.append(Buffer(parameter.name, element.size, shape, arrays))
    assert isinstance(shape[0], Var)
    # An array that the code walks over as a whole has one axis in the IR.
    merged = binding.declared_extents(parameter.type)[1:] if parameter.rank == 1 else []
    interface.open_extents[shape[0]] = declared and build.mul(declared, *filter(None, merged))
    if isinstance(element, StructType):
        inner = [int(extent.value) for extent in shape[1:] if isinstance(extent, ir.Const)]
        is_packed = any((element.size | offset) % array.type.size for array, offset in arrays.items())
        if is_packed or len(inner) < len(shape) - 1:
            interface.refuse(f"`{parameter.name}` holds packed structs, or rows of them whose length varies")
        strides = binding.field_strides(parameter, [1, *inner])
        interface.derived |= {Var(name, ir.INDEX): build.const(step) for name, step in strides.items()}


def _offset(element: Type | StructType, path: Sequence[str]) -> int:
    if isinstance(element, Type):
        return 0
    member = next(each for each in element.fields if each.name == path[0])
    inner = innermost(member.type)
    assert isinstance(inner, Type | StructType)
    return member.offset + _offset(inner, path[1:])


def _element_type(interface: Interface, node: Node, type: Type | None) -> str:
    """As the source has it once typedefs are resolved, so that the source's own prototype agrees."""
    spelled = re.split(r"[*(\[]", node.spelling)[0].strip()
    if re.fullmatch(rf"{_TYPE_WORDS}(?: {_TYPE_WORDS})*", spelled):
        return spelled.replace("_Bool", "bool")
    if tagged := re.fullmatch(r"(?:const )?(struct \w+)", spelled):
        interface.structs += {f"{tagged[1]};"} - set(interface.structs)
        return spelled
    return "const " * spelled.startswith("const ") + (c_type(type) if type else "void")


def _declarator(element: str, name: str, extents: Sequence[Expr | None], scalars: Collection[Var]) -> str:
    """Extents are kept where constants and `scalars` can spell them."""
    if not extents:
        return f"{element} {name}"
    sizes = [extent and _plain(extent, scalars) for extent in extents]
    is_struct = "struct " in element or element.endswith("void")
    if len(sizes) == 1 and (is_struct or not sizes[0]):
        return f"{element} *{name}"
    if is_struct or not all(sizes[1:]):
        return f"{'const ' * element.startswith('const ')}void *{name}"
    return f"{element} {name}" + "".join(f"[{size or ''}]" for size in sizes)


def _plain(extent: Expr, parameters: Collection[Var]) -> str | None:
    bare = walk.rewrite(extent, lambda part: part.value if isinstance(part, ir.Cast) else part)
    is_plain = all(
        isinstance(part, ir.Const)
        or part in parameters
        or (isinstance(part, ir.Apply) and part.op in (Op.ADD, Op.SUB, Op.MUL))
        for part in walk.subexpressions(bare)
    )
    return format_expr(bare) if is_plain else None


def _without_subscript_checks(function: Function) -> ir.Body:
    """C does not know where an argument's memory ends, and it may begin before the pointer."""

    def rule(expr: Expr) -> Expr:
        if isinstance(expr, ir.Load) and expr.array in function.parameters:
            indices = (each.index if isinstance(each, ir.Subscript) else each for each in expr.indices)
            return walk.with_operands(expr, tuple(indices))
        return expr

    return walk.rewrite_expressions(function.body, rule)


def _tests_a_pointer(node: Node) -> bool:
    """A pointer is an expression without the type of a number."""
    if node.kind in ("unary", "binary") and node.value in ("!", "==", "!=", "&&", "||"):
        tested = node.children
    elif node.kind in ("if", "while", "conditional") or (node.type is Type.BOOL and node.kind not in _READS):
        tested = node.children[:1]
    else:
        tested = ()
    return any(each.type is None for each in tested)
