"""One C function, with all that it calls, as a function in loop IR."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from polyacc.errors import CompileError, Diagnostic
from polyacc.frontend import phases
from polyacc.frontend.c import expressions, limits, memory, objects, statements
from polyacc.frontend.c.context import Context, Frame, Lessons
from polyacc.frontend.c.datatypes import ArrayType, StructType
from polyacc.frontend.c.emitter import exits
from polyacc.frontend.c.interface import Interface, Parameter
from polyacc.frontend.c.memory import Location
from polyacc.frontend.c.syntax import (
    Definitions,
    Node,
    Unsupported,
    descendants,
    modified_variables,
    reachable,
)
from polyacc.ir import Const, Function, Returned, ReturnForm, Type, Var, build


@dataclass(frozen=True)
class Translation:
    function: Function
    parameters: tuple[Parameter, ...]
    #: The pairs of the function's arrays that must not overlap.
    assumed_apart: frozenset[tuple[str, str]]


def translate(definitions: Definitions, name: str, may_overlap: bool = False) -> Translation:
    """With `may_overlap`, the translation assumes nothing to be apart."""
    functions = reachable(definitions.functions[name], definitions)
    if errors := [error for function in functions for error in definitions.errors.get(function.value, ())]:
        raise CompileError(*errors)
    lessons = Lessons()
    with limits.deep_recursion():
        while True:
            cx = Context(definitions, statements.translate, lessons, may_overlap)
            translation = _attempt(cx, functions)
            if not (cx.pointers.is_stale or cx.must_flatten):
                break
            if cx.must_flatten:
                lessons.targets.clear()
    if cx.diagnostics:
        found = sorted(
            set(cx.diagnostics), key=lambda d: (d.position.file, d.position.line, d.position.column)
        )
        raise CompileError(*found)
    assert translation is not None
    return translation


def _used_statics(definitions: Definitions, functions: Sequence[Node]) -> list[Node]:
    keys = {node.key for node in descendants(*functions) if node.kind == "name"}
    for key, variable in reversed(list(definitions.statics.items())):
        if key in keys:
            keys |= {node.key for node in descendants(variable) if node.kind == "name"}
    return [variable for key, variable in definitions.statics.items() if key in keys]


def _attempt(cx: Context, functions: Sequence[Node]) -> Translation | None:
    """None if there is more to learn, or something was refused."""
    function, interface = functions[0], Interface(cx)
    *declared, body = function.children
    statics = _used_statics(cx.definitions, functions)
    names = interface.reserve([*declared, *statics])
    cx.modified = modified_variables(*functions)
    cx.frames.append(Frame(function, "", cx.code.names.fresh(function.value)))
    cx.code.position = function.position
    for node in statics:
        with cx.reporting(node):
            interface.add_static(node, names[node])
    for node in declared:
        with cx.reporting(node):
            if node.kind == "extent":
                statements.declare(cx, node)
            else:
                interface.add_parameter(node, names[node])
    for node in declared:
        if node in interface.parameters and node.key in cx.variables:
            with cx.reporting(node):
                interface.copy_modified(node)

    results: list[Var] = []
    form: ReturnForm = None
    with cx.reporting(function):
        result = expressions.run_body(cx, body)
        interface.give_back()
        outputs = [
            expressions.locate(cx, name)
            for node in body.children
            if node.kind == "results"
            for name in node.children
        ]
        forms = tuple(_returned(cx, output, results) for output in ([result] if result else outputs))
        form = forms[0] if len(forms) == 1 else forms or None
    for stray in exits(cx.code.body):
        message = "a `goto` that goes back, or into a block, is not supported"
        cx.diagnostics.append(
            Diagnostic(stray.position, message, "write a loop, or use `break` or `continue`")
        )
    if cx.diagnostics or cx.pointers.is_stale:
        return None

    parameters = tuple(interface.parameters[node] for node in names if node in interface.parameters)
    code = phases.specialise(cx.loops.finish(tuple(cx.code.body)), cx.pointers.tags)
    parts = tuple(part for parameter in parameters for part in parameter.parts.values())
    made = Function(function.value, function.position, parts, code, tuple(results), (form,))
    return Translation(made, parameters, frozenset(cx.assumed_apart))


def _returned(cx: Context, location: Location, results: list[Var]) -> ReturnForm:
    """A struct is returned as a tuple, and so is an array in it."""
    match location.type:
        case Type() as type:
            results.append(cx.code.names.variable("result", type))
            cx.code.assign(results[-1], objects.as_number(objects.read(cx, location, cx.code.position)))
            return Returned(results[-1], as_python=True)
        case StructType(fields):
            return tuple(_returned(cx, memory.member(location, field.name), results) for field in fields)
        case ArrayType(_, Const(count)):
            return tuple(
                _returned(cx, objects.element(location, build.const(at)), results) for at in range(int(count))
            )
    raise Unsupported(
        "only numbers and structs of numbers can be returned", "write the result to an array parameter"
    )
