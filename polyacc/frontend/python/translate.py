"""A Python function, for given kinds of arguments, to loop IR."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

from polyacc.errors import CompileError, Diagnostic
from polyacc.frontend import phases
from polyacc.frontend.python import calls, tags, tidy
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.outputs import with_output_parameters
from polyacc.frontend.python.results import Results
from polyacc.frontend.python.statements import translate_block
from polyacc.frontend.python.surroundings import Surroundings
from polyacc.frontend.python.values import Refusal, Site, Value
from polyacc.ir import Array, Body, Function, Position, Var, walk


@dataclass(frozen=True, slots=True)
class Translation:
    function: Function
    #: It holds for as long as these are unchanged.
    surroundings: Surroundings
    #: The arrays that it found there, by the names of the parameters that they became.
    captured: dict[str, Any]
    #: What the forms of its returned value name, other than arrays.
    objects: dict[str, Any]


def translate(
    function: FunctionType, parameters: tuple[Var | Array, ...], arguments: Mapping[str, Value], exact: bool
) -> Translation:
    """`arguments` are the values of the function's own parameters, made from `parameters`."""
    try:
        return _translate(function, parameters, arguments, exact)
    except Refusal as refusal:
        problem = refusal.message, refusal.hint
    except RecursionError:
        problem = "the function is nested too deeply", "split it into smaller steps"
    code = function.__code__
    raise CompileError(Diagnostic(Position(code.co_filename, code.co_firstlineno), *problem))


def _translate(
    function: FunctionType, parameters: tuple[Var | Array, ...], arguments: Mapping[str, Value], exact: bool
) -> Translation:
    cx = Context(exact, translate_block)
    for parameter in parameters:
        if isinstance(parameter, Array):
            cx.fix_shape(parameter)
        else:
            cx.fixed.add(parameter)
    frame = calls.open_frame(cx, function)
    site = Site(frame.definition.position(frame.definition.node), exact)
    calls.run_frame(cx, frame, site, arguments)
    results = Results(cx)
    for edge in frame.returns.edges:
        cx.moves[edge.label] = results.store(edge.position, edge.bindings[calls.RESULT])
    if cx.diagnostics:
        cx.fail()

    captured = cx.captured.values()
    translated = Function(
        function.__name__,
        site.position,
        (*parameters, *(array for array, _ in captured)),
        tidy.drop_idle_exits(tidy.fill_edges(tuple(cx.code), cx.moves)),
        results.variables,
        tuple(results.forms) or (None,),
    )
    translated = with_output_parameters(translated, results.arrays, cx.names)
    translated = replace(translated, body=_tidied(cx, translated.body, translated.results))
    arrays = {array.name: thing for array, thing in captured}
    return Translation(translated, cx.surroundings, arrays, results.objects)


def _tidied(cx: Context, body: Body, results: tuple[Var, ...]) -> Body:
    body = tidy.drop_unread(tidy.flatten_ifs(body, cx.selectors), results)
    body = phases.specialise(body, cx.selectors & walk.read_by(body))
    return tags.free_loops_of_tags(tidy.drop_unread(body, results), cx.tags, cx.names)
