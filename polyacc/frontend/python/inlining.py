"""Calls of functions written in Python: the user's helpers, nested functions and polyacc's own library."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping, Sequence
from types import FunctionType

from polyacc.frontend.python import branches, library, objects
from polyacc.frontend.python.context import Bindings, Context, Frame
from polyacc.frontend.python.liveness import Liveness, read_in
from polyacc.frontend.python.syntax import Definition, find_definition
from polyacc.frontend.python.values import NONE, UNBOUND, Closure, Refusal, Site, Value
from polyacc.frontend.python.variables import assign, leaves, meet
from polyacc.ir import Block

#: The name under which a returned value travels along its edge.
RESULT = "return"

_LIBRARIES = frozenset({"numpy", "scipy", "random", "statistics", "ml_dtypes", "numba"})


def user_function(cx: Context, thing: object) -> FunctionType | None:
    """The plain Python behind a helper, which may have a decorator that compiles it."""
    thing = library.stand_in(thing)
    if not isinstance(thing, FunctionType) and callable(thing) and hasattr(thing, "py_func"):
        thing = cx.surroundings.attribute(thing, "py_func")
    if isinstance(thing, FunctionType) and str(thing.__module__).partition(".")[0] not in _LIBRARIES:
        return thing
    return None


def open_frame(cx: Context, function: FunctionType) -> Frame:
    code = cx.surroundings.attribute(function, "__code__")
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise Refusal(
            f"`{code.co_name}` is a generator or a coroutine, which is not supported",
            "store the values in an array",
        )
    if code not in cx.definitions:
        cx.definitions[code] = find_definition(code, function.__globals__)
    return _frame(cx, function, cx.definitions[code])


def _frame(cx: Context, function: FunctionType, definition: Definition) -> Frame:
    node = definition.node
    if node.args.kwarg:
        raise Refusal(
            f"`{definition.name}` takes **{node.args.kwarg.arg}, which is not supported",
            "name each parameter",
        )
    if node not in cx.liveness:
        cx.liveness[node] = Liveness(definition.body)
    return Frame(function, definition, cx.liveness[node], cx.target(definition.name))


def run_frame(cx: Context, frame: Frame, site: Site, arguments: Mapping[str, Value]) -> None:
    """Emits the function's body. Its returned values wait on the edges of `frame.returns`."""
    if cx.frames:
        cx.frame.suspended = cx.bindings
    cx.frames.append(frame)
    try:
        with cx.branch(frame.captured) as code:
            for name, value in arguments.items():
                assign(cx, site, name, value)
            cx.translate_block(cx, frame.liveness.body)
            cx.jump(site, frame.returns, {RESULT: NONE})
    finally:
        cx.frames.pop()
    cx.code.append(Block(frame.returns.label, tuple(code), position=site.position))


def inline(
    cx: Context, site: Site, function: FunctionType, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    frame = open_frame(cx, function)
    if str(function.__module__).startswith(f"{__package__}."):
        frame.stands_at = site.position
    for name in ("__defaults__", "__kwdefaults__"):
        cx.surroundings.attribute(function, name)
    signature = plain_signature(function)
    given = _match(signature, function.__name__.lstrip("_" if frame.stands_at else ""), arguments, keywords)
    for name, parameter in signature.parameters.items():
        if name not in given:
            if function.__kwdefaults__ and name in function.__kwdefaults__:
                cx.surroundings.item(function.__kwdefaults__, name)
            given[name] = objects.adopt(cx, parameter.default, name)
    return _run(cx, site, frame, given)


def inline_closure(
    cx: Context, site: Site, closure: Closure, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    """Its free names have the values that they have now in the function that defined it."""
    frame = _nested_frame(
        cx, next(one for one in cx.frames if one.returns.label == closure.scope), closure.node
    )
    frame.captured = {
        name: one for name, one in frame.captured.items() if name not in frame.definition.local_names
    }
    signature = _signature(closure)
    given = _match(signature, frame.definition.name, arguments, keywords)
    return _run(
        cx, site, frame, {name: given.get(name, one.default) for name, one in signature.parameters.items()}
    )


def inline_comprehension(cx: Context, site: Site, node: ast.FunctionDef, given: Bindings) -> Value:
    """Until it assigns them, its own names mean what they mean outside, as in `sum(x for x in x)`."""
    frame = _nested_frame(cx, cx.frame, node)
    frame.captured |= given
    return _run(
        cx, site, frame, {name: given[name] for name in sorted(given.keys() & frame.definition.local_names)}
    )


def _nested_frame(cx: Context, outer: Frame, node: ast.FunctionDef | ast.Lambda) -> Frame:
    frame = _frame(cx, outer.function, Definition(outer.definition.code, node, outer.definition.lines))
    frame.stands_at = outer.stands_at
    bindings = cx.bindings if outer is cx.frame else outer.suspended
    read = sorted(read_in(*frame.definition.body))
    frame.captured = {name: bindings.get(name, UNBOUND) for name in read if outer.is_local(name)}
    return frame


def _run(cx: Context, site: Site, frame: Frame, arguments: Bindings) -> Value:
    if any(other.definition.node is frame.definition.node for other in cx.frames):
        name = frame.definition.name
        raise Refusal(f"`{name}` calls itself, and recursion is not supported", "write it as a loop")
    run_frame(cx, frame, site, arguments)
    for edge in frame.returns.edges:
        if any(isinstance(leaf, Closure) for leaf in leaves(edge.bindings[RESULT])):
            raise Refusal("a helper cannot return a nested function", "make that function before the call")
    # The frame lends its variables, so that two calls in one expression have different ones.
    cx.frames.append(frame)
    try:
        return branches.usable(meet(cx, site, frame.returns.edges, [RESULT])[RESULT], "the returned value")
    finally:
        cx.frames.pop()


def _match(
    signature: inspect.Signature, name: str, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Bindings:
    """All but the parameters that are left to their defaults."""
    try:
        given = signature.bind(*arguments, **keywords).arguments
    except TypeError as error:
        raise Refusal(f"`{name}` is called wrongly: {error}") from None
    rest: Bindings = {key: () for key, one in signature.parameters.items() if one.kind is one.VAR_POSITIONAL}
    return rest | given


def defaults_of(node: ast.FunctionDef | ast.Lambda) -> list[ast.expr]:
    return [*node.args.defaults, *filter(None, node.args.kw_defaults)]


def _signature(closure: Closure) -> inspect.Signature:
    parameter, declared = inspect.Parameter, closure.node.args
    values = dict(zip(defaults_of(closure.node), closure.defaults, strict=True))
    positional = [*declared.posonlyargs, *declared.args]
    defaults = dict(zip(reversed(positional), reversed(declared.defaults), strict=False))
    defaults |= {
        one: node for one, node in zip(declared.kwonlyargs, declared.kw_defaults, strict=True) if node
    }
    groups = (
        (declared.posonlyargs, parameter.POSITIONAL_ONLY),
        (declared.args, parameter.POSITIONAL_OR_KEYWORD),
        ([declared.vararg] if declared.vararg else [], parameter.VAR_POSITIONAL),
        (declared.kwonlyargs, parameter.KEYWORD_ONLY),
    )
    return inspect.Signature(
        [
            parameter(one.arg, kind, default=values[defaults[one]] if one in defaults else parameter.empty)
            for group, kind in groups
            for one in group
        ]
    )


def plain_signature(function: FunctionType) -> inspect.Signature:
    """That of the function's own code, whatever a decorator has attached to it."""
    bare = FunctionType(function.__code__, {}, function.__name__, function.__defaults__, function.__closure__)
    bare.__kwdefaults__ = function.__kwdefaults__
    return inspect.signature(bare)
