"""Python expressions to values. What cannot be an expression of the IR is emitted before it."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Sequence

from polyacc.frontend.python import (
    arithmetic,
    branches,
    calls,
    comprehensions,
    inlining,
    instances,
    objects,
    views,
)
from polyacc.frontend.python.arrays import elementwise, storage
from polyacc.frontend.python.compound import access
from polyacc.frontend.python.compound import functions as compound
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import as_index
from polyacc.frontend.python.operators import binary, bounded, compare, is_invalid, truth_of
from polyacc.frontend.python.surroundings import MISSING
from polyacc.frontend.python.values import (
    INVALID,
    NONE,
    UNBOUND,
    Choice,
    Closure,
    Complex,
    Items,
    MaybeBound,
    Refusal,
    Scalar,
    Site,
    Slice,
    Static,
    Value,
    as_number,
    boolean,
    describe,
    map_leaves,
)
from polyacc.frontend.python.variables import settle, view_or_copy
from polyacc.ir import Expr, Op, Type, build, source_name

_UNSUPPORTED: dict[type[ast.expr], tuple[str, str]] = {
    ast.Dict: ("a dict", "pass in an array and index it"),
    ast.Set: ("a set", "use a tuple"),
    ast.SetComp: ("a comprehension", "write it as a loop"),
    ast.DictComp: ("a comprehension", "write it as a loop"),
    ast.GeneratorExp: (
        "a generator expression here",
        "pass it straight to sum, min or the like, or write a loop",
    ),
    ast.NamedExpr: ("`:=`", "assign in a statement of its own"),
    ast.JoinedStr: ("an f-string", "format the results after the call"),
    ast.Starred: ("`*` here", "name each item"),
    ast.Yield: ("`yield`", "store the values in an array"),
    ast.YieldFrom: ("`yield`", "store the values in an array"),
    ast.Await: ("`await`", ""),
}


def evaluate(cx: Context, node: ast.expr) -> Value:
    with cx.visiting(node):
        try:
            return bounded(cx, cx.site(node), _evaluate(cx, cx.site(node), node))
        except Refusal as refusal:
            cx.report(node, refusal)
            return INVALID


def evaluate_argument(cx: Context, node: ast.expr) -> Value:
    """For a function of NumPy's, to which a list comprehension is an array."""
    if isinstance(node, ast.ListComp):
        return comprehensions.listed(cx, cx.site(node), node, as_array=True)
    return evaluate(cx, node)


def evaluate_all(
    cx: Context,
    nodes: Sequence[ast.expr],
    earlier: Sequence[Value] = (),
    one: Callable[[Context, ast.expr], Value] = evaluate,
) -> list[Value]:
    """From left to right, after `earlier`: a value is saved before a later call writes to an array."""
    values = list(earlier)
    for node in nodes:
        site, start = cx.site(node), len(cx.code)
        value = one(cx, node)
        if storage.changes_older_array(cx.code[start:]):
            with cx.branch() as saving:
                values = [view_or_copy(cx, site, settle(cx, site, value)) for value in values]
            cx.code[start:start] = saving
        values.append(value)
    return values


def condition(cx: Context, node: ast.expr) -> Expr:
    """The truth of an expression whose value is not needed."""
    site = cx.site(node)
    match node:
        case ast.BoolOp(op, operands):
            with cx.visiting(node):
                result = condition(cx, operands[0])
                for operand in operands[1:]:
                    right = functools.partial(_as_boolean, cx, operand)
                    result = truth_of(
                        cx, site, _and_or(cx, site, isinstance(op, ast.And), boolean(result), right)
                    )
                return result
        case ast.UnaryOp(ast.Not(), operand):
            with cx.visiting(node):
                return build.negate(condition(cx, operand))
    try:
        return truth_of(cx, site, evaluate(cx, node))
    except Refusal as refusal:
        cx.report(node, refusal)
        return truth_of(cx, site, INVALID)


def _as_boolean(cx: Context, node: ast.expr) -> Scalar:
    return boolean(condition(cx, node))


def _evaluate(cx: Context, site: Site, node: ast.expr) -> Value:
    match node:
        case ast.Constant(thing):
            return objects.adopt(cx, thing, "constant")
        case ast.Name(name):
            return _read(cx, site, name)
        case ast.Tuple(items):
            return items_of(cx, items)
        case ast.List(items):
            listed = items_of(cx, items)
            return Items(list, listed) if isinstance(listed, tuple) else listed
        case ast.ListComp():
            return comprehensions.listed(cx, site, node, as_array=False)
        case ast.Lambda():
            return closure(cx, site, node)
        case ast.Attribute(ast.Call(ast.Name("super"), [], []), name) if not cx.frame.is_local("super"):
            return instances.inherited(cx, name)
        case ast.Attribute(owner, name):
            value = evaluate(cx, owner)
            if is_invalid(value):
                return INVALID
            return branches.for_each_option(cx, site, value, lambda one: _attribute(cx, site, one, name))
        case ast.Subscript(owner, key):
            values = evaluate_all(cx, [owner, key])
            return INVALID if is_invalid(*values) else access.read(cx, site, *values)
        case ast.Slice():
            return _slice(cx, site, node)
        case ast.BinOp():
            return _chain(cx, node)
        case ast.UnaryOp(ast.Not()):
            return _as_boolean(cx, node)
        case ast.UnaryOp(op, operand):
            value = evaluate(cx, operand)
            if is_invalid(value):
                return INVALID
            return branches.for_each_option(cx, site, value, functools.partial(_unary, cx, site, op))
        case ast.BoolOp(op, operands):
            return functools.reduce(
                functools.partial(_short_circuit, cx, site, op), operands[1:], evaluate(cx, operands[0])
            )
        case ast.Compare(left):
            return _comparisons(cx, site, evaluate(cx, left), node, 0)
        case ast.IfExp(test, then, otherwise):
            return branches.either(
                cx, site, condition(cx, test), lambda: evaluate(cx, then), lambda: evaluate(cx, otherwise)
            )
        case ast.Call():
            return _call(cx, site, node)
    what, hint = _UNSUPPORTED.get(type(node), ("this expression", ""))
    raise Refusal(f"{what} is not supported", hint)


def items_of(cx: Context, nodes: Sequence[ast.expr]) -> Value:
    values = evaluate_all(cx, [node.value if isinstance(node, ast.Starred) else node for node in nodes])
    return INVALID if is_invalid(*values) else tuple(_spread(nodes, values))


def _spread(nodes: Sequence[ast.expr], values: Sequence[Value]) -> list[Value]:
    """The values, with the items of the starred ones in their place."""
    spread: list[Value] = []
    for node, value in zip(nodes, values, strict=False):
        if isinstance(node, ast.Starred) and not isinstance(value, tuple):
            raise Refusal(f"`*` needs a tuple, not {describe(value)}")
        spread.extend(value if isinstance(node, ast.Starred) and isinstance(value, tuple) else [value])
    return spread


def closure(cx: Context, site: Site, node: ast.FunctionDef | ast.Lambda) -> Value:
    defaults = (settle(cx, site, evaluate(cx, default)) for default in inlining.defaults_of(node))
    return Closure(node, cx.frame.returns.label, tuple(defaults))


def _attribute(cx: Context, site: Site, owner: Value, name: str) -> Value:
    for read in (instances.attribute, access.attribute):
        if (found := read(cx, site, owner, name)) is not None:
            return found
    return objects.attribute(cx, site, owner, name)


def _read(cx: Context, site: Site, name: str) -> Value:
    if cx.frame.is_local(name):
        value = branches.usable(cx.bindings.get(name, UNBOUND), f"`{source_name(name)}`")
        return map_leaves(value, functools.partial(_bound, cx, site, name))
    thing = cx.surroundings.name(cx.frame.function, name)
    if thing is MISSING:
        raise Refusal(f"`{name}` is not defined", "define or import it before the first call")
    return objects.adopt(cx, thing, name)


def _bound(cx: Context, site: Site, name: str, value: Value) -> Value:
    message = f"local variable `{name}` is read before it is assigned"
    match value:
        case MaybeBound(number, flag):
            cx.check(site, build.apply(Op.NE, flag, 0), UnboundLocalError, message)
            return number
        case _ if value == UNBOUND and cx.diagnostics:
            return INVALID
        case _ if value == UNBOUND:
            cx.check(site, build.FALSE, UnboundLocalError, message)
    return value


def _chain(cx: Context, node: ast.BinOp) -> Value:
    """A long sum is deep on its left side: that is walked without recursion."""
    spine = [node]
    while isinstance(spine[-1].left, ast.BinOp):
        spine.append(spine[-1].left)
    value = evaluate(cx, spine[-1].left)
    for link in reversed(spine):
        left, right = evaluate_all(cx, [link.right], [value])
        value = binary(cx, link, left, right)
    return value


def _unary(cx: Context, site: Site, op: ast.unaryop, value: Value) -> Value:
    if isinstance(op, ast.UAdd):
        return calls.call(cx, site, Static(operator.pos), "+", [value], {})
    if isinstance(value, Complex):
        return compound.operate(cx, site, arithmetic.OPERATORS[type(op)][1], value)
    operand = value if elementwise.has_array([value]) else as_number(value)
    return elementwise.operate(cx, site, arithmetic.OPERATORS[type(op)][0], operand)


def _short_circuit(cx: Context, site: Site, op: ast.boolop, left: Value, right: ast.expr) -> Value:
    return _and_or(cx, site, isinstance(op, ast.And), left, lambda: evaluate(cx, right))


def _and_or(cx: Context, site: Site, is_and: bool, left: Value, right: Callable[[], Value]) -> Value:
    holds = truth_of(cx, site, left)
    if isinstance(left, Scalar) and left.kind.type is Type.BOOL:
        left = Scalar(boolean(not is_and).expr, left.kind)
    then, otherwise = (right, lambda: left) if is_and else (lambda: left, right)
    return bounded(cx, site, branches.either(cx, site, holds, then, otherwise))


def _comparisons(cx: Context, site: Site, left: Value, node: ast.Compare, link: int) -> Value:
    op, operand = node.ops[link], node.comparators[link]
    if isinstance(op, ast.In | ast.NotIn) and isinstance(operand, ast.List | ast.Set):
        operand = ast.copy_location(ast.Tuple(operand.elts), operand)
    left, right = evaluate_all(cx, [operand], [left])
    result = INVALID if is_invalid(left, right) else compare(cx, site, op, left, right)
    if link + 1 == len(node.ops):
        return result
    with cx.visiting(node):
        return _and_or(cx, site, True, result, lambda: _comparisons(cx, site, right, node, link + 1))


def _call(cx: Context, site: Site, node: ast.Call) -> Value:
    if any(keyword.arg is None for keyword in node.keywords):
        raise Refusal("`**` in a call is not supported", "name each argument")
    callee = instances.as_function(cx, site, evaluate(cx, node.func))
    spelling = ast.unparse(node.func) if isinstance(node.func, ast.Name | ast.Attribute) else "this"
    match node:
        case ast.Call(_, [ast.GeneratorExp() as items], []) if callee in (Static(tuple), Static(list)):
            return calls.call(cx, site, callee, spelling, [comprehensions.listed(cx, site, items, False)], {})
    if found := comprehensions.reduced(callee, node):
        terms, options = found
        given = evaluate_all(cx, list(options.values()))
        named = dict(zip(options, given, strict=True))
        return INVALID if is_invalid(*given) else comprehensions.reduce(cx, site, callee, terms, named)
    if not (is_invalid(callee) or isinstance(callee, Choice)):
        calls.require_supported(cx, callee, spelling)
    positional = [item.value if isinstance(item, ast.Starred) else item for item in node.args]
    nodes = [*positional, *(keyword.value for keyword in node.keywords)]
    callee, *values = evaluate_all(
        cx, nodes, [callee], evaluate_argument if calls.takes_data(callee) else evaluate
    )
    if is_invalid(callee, *values):
        return INVALID

    def call(callee: Value, *values: Value) -> Value:
        calls.require_supported(cx, callee, spelling)
        named = zip(node.keywords, values[len(positional) :], strict=True)
        keywords = {str(keyword.arg): value for keyword, value in named}
        return calls.call(cx, site, callee, spelling, _spread(node.args, values), keywords)

    return branches.with_each_option(cx, site, [callee, *values], call)


def _slice(cx: Context, site: Site, node: ast.Slice) -> Value:
    parts = [
        part or ast.copy_location(ast.Constant(None), node) for part in (node.lower, node.upper, node.step)
    ]
    values = evaluate_all(cx, parts)
    if is_invalid(*values):
        return INVALID
    start, stop, step = (
        None if value == NONE else as_index(site, as_number(value), "a slice's bound") for value in values
    )
    if step is not None:
        cx.check(site, build.apply(Op.NE, step, 0), ValueError, "slice step cannot be zero")
    return Slice(start, stop, step or views.ONE)
