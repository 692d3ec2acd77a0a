"""C's statements."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from polyacc.frontend.c import expressions, initializers, memory, objects, statics
from polyacc.frontend.c.arithmetic import convert, evaluation_type
from polyacc.frontend.c.context import Context
from polyacc.frontend.c.counted import Loop
from polyacc.frontend.c.datatypes import ArrayType, OpaqueType, innermost
from polyacc.frontend.c.expressions import evaluate
from polyacc.frontend.c.syntax import Node, Unsupported
from polyacc.ir import Body, Const, Exit, Expr, Op, Type, Var, build


def translate(cx: Context, node: Node) -> None:
    cx.count_work()
    with cx.reporting(node):
        _translate(cx, node)


def _translate(cx: Context, node: Node) -> None:
    match node.kind, node.children:
        case "block", statements:
            _sequence(cx, statements)
        case "declarations", declarations:
            for declaration in declarations:
                translate(cx, declaration)
        case "variable", _:
            if "static" not in node.flags:
                declare(cx, node)
        case "if", (test, *arms):
            _branch(cx, _condition(cx, test), arms)
        case "for", (start, test, step, body):
            translate(cx, start)
            _loop(cx, test, body, step)
        case "while", (test, body):
            _loop(cx, test, body)
        case "do", (body, test):
            _do(cx, body, test)
        case "switch", (subject, body):
            _switch(cx, subject, body.children if body.kind == "block" else (body,))
        case "break", _:
            cx.code.emit(Exit(cx.frame.break_label))
        case "continue", _:
            cx.code.emit(Exit(cx.frame.continue_label))
        case "return", values:
            _return(cx, values, node)
        case "goto", _:
            cx.code.emit(Exit(cx.frame.label(node.value)))
        case "label", (labelled,):
            translate(cx, labelled)
        case "results", _:
            pass  # read once the function has ended
        case "case" | "default", _:
            raise Unsupported("a case label inside another statement is not supported")
        case _:
            evaluate(cx, node, is_used=False)


def _sequence(cx: Context, statements: Sequence[Node]) -> None:
    """A `goto` can reach a label here from the statements before it. Any other is refused later."""
    start = len(cx.code.body)
    for node in statements:
        while node.kind == "label":
            cx.code.land(cx.frame.label(node.value), start)
            (node,) = node.children
        translate(cx, node)


def declare(cx: Context, node: Node) -> None:
    cx.variables.pop(node.key, None)
    type = expressions.resolve(cx, node.declared)
    if isinstance(element := innermost(type), OpaqueType):
        raise Unsupported(f"{element.description} is not supported")
    found = None
    if node.children:
        cx.variables[node.key] = memory.null(type).to  # its own initializer may ask for its size
        try:
            found = initializers.entries(type, node.children[0], lambda item: evaluate(cx, item))
        finally:
            del cx.variables[node.key]
    if "const" in node.flags and isinstance(type, ArrayType) and found and statics.is_constant(found):
        cx.variables[node.key] = statics.table(cx, cx.key(node), node.value, type, found)
    else:
        expressions.define(cx, node, type, found)


def _condition(cx: Context, node: Node) -> Expr:
    """After a refusal it is unknown, so that the statements under it are still looked at."""
    if node.kind == "declarations":
        return build.TRUE
    with cx.reporting(node):
        return expressions.condition(cx, node)
    return Var("refused", Type.BOOL)


def _nested(cx: Context, *nodes: Node) -> Body:
    with cx.code.nested() as body:
        _sequence(cx, nodes)
    return tuple(body)


def _branch(cx: Context, condition: Expr, arms: Sequence[Node]) -> None:
    if isinstance(condition, Const):  # the other arm may well hold what has no translation
        _sequence(cx, arms[:1] if condition.value else arms[1:])
    else:
        cx.code.branch(condition, *(_nested(cx, arm) for arm in arms))


@contextlib.contextmanager
def _breakable(cx: Context) -> Iterator[str]:
    frame, start = cx.frame, len(cx.code.body)
    outer, frame.break_label = frame.break_label, cx.code.names.fresh("break")
    try:
        yield frame.break_label
        cx.code.land(frame.break_label, start)
    finally:
        frame.break_label = outer


def _iteration(cx: Context, body: Node) -> None:
    frame, start = cx.frame, len(cx.code.body)
    outer, frame.continue_label = frame.continue_label, cx.code.names.fresh("continue")
    cx.code.loop_depth += 1
    _sequence(cx, [body])
    cx.code.loop_depth -= 1
    cx.code.land(frame.continue_label, start)
    frame.continue_label = outer


def _loop(cx: Context, test: Node, body: Node, *step: Node) -> None:
    with _breakable(cx) as break_label:
        with cx.code.nested() as effects:
            condition = _condition(cx, test)
        with cx.code.nested() as statements:
            _iteration(cx, body)
            _sequence(cx, step)
        cx.loops.emit(Loop(tuple(effects), condition, tuple(statements), break_label, cx.code.position))


def _do(cx: Context, body: Node, test: Node) -> None:
    with _breakable(cx) as break_label:
        if test.kind == "constant" and not test.value:
            _iteration(cx, body)
            return
        with cx.code.nested() as statements:
            _iteration(cx, body)
            condition = _condition(cx, test)
        cx.loops.emit_do(Loop((), condition, tuple(statements), break_label, cx.code.position))


@dataclass
class _Case:
    """The statements after one or more labels."""

    conditions: list[Expr] = field(default_factory=list)
    is_default: bool = False
    statements: list[Node] = field(default_factory=list)


def _cases(value: Expr, statements: Sequence[Node]) -> list[_Case]:
    cases = [_Case()]
    for node in statements:
        while node.kind in ("case", "default"):
            if cases[-1].statements or len(cases) == 1:
                cases.append(_Case())
            *labels, inner = node.children
            ops = (Op.EQ,) if len(labels) == 1 else (Op.GE, Op.LE)
            if labels:
                tests = (build.apply(op, value, label.value) for op, label in zip(ops, labels, strict=True))
                cases[-1].conditions.append(build.all_of(tests))
            cases[-1].is_default |= not labels
            node = inner
        cases[-1].statements.append(node)
    return cases


def _any(conditions: Sequence[Expr]) -> Expr:
    """Balanced, since a switch can have hundreds of labels."""
    half = len(conditions) // 2
    return build.any_of([_any(conditions[:half]), _any(conditions[half:])] if half else conditions)


def _switch(cx: Context, subject: Node, statements: Sequence[Node]) -> None:
    """One `If` after another, each for the labels from which control reaches its statements."""
    value = expressions.number(cx, subject)
    unreachable, *cases = _cases(cx.code.snapshot(convert(value, evaluation_type(value.type))), statements)
    unmatched = build.negate(_any([condition for case in cases for condition in case.conditions]))
    _sequence(cx, [node for node in unreachable.statements if node.kind == "declarations"])
    with _breakable(cx) as label:
        reaching: list[Expr] = []
        for case in cases:
            reaching += [*case.conditions, *[unmatched] * case.is_default]
            if _any(reaching) == build.FALSE:
                continue
            body = _nested(cx, *case.statements)
            cx.code.branch(_any(reaching), body[:-1] if body[-1:] == (Exit(label),) else body)
            if body and isinstance(body[-1], Exit):
                reaching = []


def _return(cx: Context, values: Sequence[Node], node: Node) -> None:
    result = cx.frame.result
    for value in [evaluate(cx, value) for value in values]:
        if result:
            objects.write(cx, result, value, node.position)
    cx.code.emit(Exit(cx.frame.label("return")))
