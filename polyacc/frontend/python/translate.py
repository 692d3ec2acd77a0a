"""A Python function, for given kinds of arguments, to loop IR."""

from __future__ import annotations

from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

from polyacc.errors import CompileError, Diagnostic
from polyacc.frontend import phases
from polyacc.frontend.python import inlining, tags, tidy
from polyacc.frontend.python.arguments import Arguments
from polyacc.frontend.python.arrays.lifetimes import hoist_allocations
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.elements import Getter
from polyacc.frontend.python.outputs import with_output_parameters
from polyacc.frontend.python.results import Results
from polyacc.frontend.python.statements import translate_block
from polyacc.frontend.python.surroundings import Surroundings
from polyacc.frontend.python.values import Refusal, Site
from polyacc.ir import Body, Function, Position, Var, walk


@dataclass(frozen=True, slots=True)
class Translation:
    function: Function
    #: It holds for as long as these are unchanged.
    surroundings: Surroundings
    #: The arrays that it found there, by the names of the parameters that they became.
    captured: dict[str, Any]
    #: What the forms of its returned value name, other than arrays.
    objects: dict[str, Any]
    #: Likewise, for what each call takes from its arguments.
    returned_arguments: dict[str, Getter]


def translate(function: FunctionType, arguments: Arguments, exact: bool) -> Translation:
    try:
        return _translate(function, arguments, exact)
    except Refusal as refusal:
        problem = refusal.message, refusal.hint
    except RecursionError:
        problem = "the function is nested too deeply", "split it into smaller steps"
    code = function.__code__
    raise CompileError(Diagnostic(Position(code.co_filename, code.co_firstlineno), *problem))


def _translate(function: FunctionType, arguments: Arguments, exact: bool) -> Translation:
    cx = Context(arguments, exact, translate_block, inlining.inline)
    cx.admit_arguments()
    frame = inlining.open_frame(cx, function)
    site = Site(frame.definition.position(frame.definition.node), exact)
    inlining.run_frame(cx, frame, site, arguments.values)
    results = Results(cx)
    for edge in frame.returns.edges:
        cx.moves[edge.label] = results.store(edge.position, edge.bindings[inlining.RESULT])
    if cx.diagnostics:
        cx.fail()

    translated = Function(
        function.__name__,
        site.position,
        (*arguments.parameters(), *cx.captured_parts),
        hoist_allocations(tidy.drop_idle_exits(tidy.fill_edges(tuple(cx.code), cx.moves)), cx.names),
        results.variables,
        tuple(results.forms) or (None,),
    )
    translated = with_output_parameters(translated, results.arrays, results.halves, cx.names)
    translated = replace(translated, body=_tidied(cx, translated.body, translated.results))
    arrays = {array.name: thing for array, thing in cx.captured_parts.items()}
    return Translation(translated, cx.surroundings, arrays, results.objects, results.arguments)


def _tidied(cx: Context, body: Body, results: tuple[Var, ...]) -> Body:
    body = tidy.drop_unread(tidy.flatten_ifs(body, cx.selectors), results)
    body = phases.specialise(body, cx.selectors & walk.read_by(body))
    return tags.free_loops_of_tags(tidy.drop_unread(body, results), cx.tags, cx.names)
