"""Comprehensions, and `sum`, `min` and their like over one. Each is written out as a nested function."""

from __future__ import annotations

import ast
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from polyacc.frontend.python import inlining
from polyacc.frontend.python.arrays import storage
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.kinds import FLOAT
from polyacc.frontend.python.values import (
    INVALID,
    NONE,
    Mixed,
    Refusal,
    Scalar,
    Site,
    Static,
    Value,
    boolean,
    integer,
)

Comprehension = ast.GeneratorExp | ast.ListComp

#: The arguments that each takes besides the items.
_OPTIONS: tuple[tuple[object, tuple[str, ...]], ...] = (
    (sum, ("start",)),
    (math.prod, ("start",)),
    (min, ("key", "default")),
    (max, ("key", "default")),
    (any, ()),
    (all, ()),
)
_ITERATORS = frozenset({"range", "prange", "reversed", "zip", "enumerate"})


class Listing(ast.stmt):
    """Returns `[elt for target in iter]`. As a statement, it gets a frame of its own for its names."""

    _fields = ("target", "iter", "elt", "as_array")
    target: ast.expr
    iter: ast.expr
    elt: ast.expr
    as_array: bool


@dataclass(frozen=True, slots=True)
class _Template:
    #: What is done for each `ITEM`, and what follows the loops.
    step: str
    end: str


_SUM = _Template("total = total + ITEM", "return total")
#: From 3.12 on, CPython adds its own floats by Neumaier's method.
_COMPENSATED_SUM = _Template(
    "term = ITEM\n"
    "new = total + term\n"
    "error += (total - new) + term if abs(total) >= abs(term) else (term - new) + total\n"
    "total = new",
    "return total + error if error and error - error == 0 else total",
)
_PRODUCT = _Template("total = total * ITEM", "return total")
_SEARCH = _Template("if bool(ITEM) == wanted: return wanted", "return not wanted")
_WHOLE_SEARCH = _Template("if bool(ITEM) == wanted: found = wanted", "return found")
_FIRST = _Template("return ITEM", "raise ValueError('there are no items to choose from')")
_FIRST_OR_DEFAULT = _Template("return ITEM", "return default")
_EXTREME = _Template("best = extreme(best, ITEM)", "return best")
_LEAST_KEY = _Template(
    "item = ITEM\nmark = key(item)\nif mark < record:\n record = mark\n best = item", "return best"
)
_GREATEST_KEY = _Template(_LEAST_KEY.step.replace("<", ">"), _LEAST_KEY.end)


def reduced(callee: Value, node: ast.Call) -> tuple[Comprehension, dict[str, ast.expr]] | None:
    """The items and the other arguments, for a call that `reduce` translates."""
    names = next((names for function, names in _OPTIONS if callee == Static(function)), None)
    if names is None or not node.args:
        return None
    options = {str(keyword.arg): keyword.value for keyword in node.keywords}
    items, *rest = node.args
    if rest and "key" in options:
        items, rest = ast.copy_location(ast.Tuple(node.args, ast.Load()), node), []
    if len(rest) == 1 and callee == Static(sum):
        options["start"] = rest.pop()
    if rest or not options.keys() <= set(names):
        return None
    if isinstance(items, Comprehension):
        return items, options
    is_iterator = isinstance(items, ast.Call) and ast.unparse(items.func).rpartition(".")[2] in _ITERATORS
    return (_each_of(items), options) if is_iterator or "key" in options else None


def _each_of(items: ast.expr) -> Comprehension:
    target, item = (ast.copy_location(ast.Name("each#", use), items) for use in (ast.Store(), ast.Load()))
    return ast.copy_location(ast.GeneratorExp(item, [ast.comprehension(target, items, [], 0)]), items)


def reduce(
    cx: Context, site: Site, callee: Value, items: Comprehension, options: Mapping[str, Value]
) -> Value:
    if callee in (Static(min), Static(max)):
        return _extreme(cx, site, callee, items, options)
    if callee in (Static(any), Static(all)):
        wanted = callee == Static(any)
        template = _SEARCH if isinstance(items, ast.GeneratorExp) else _WHOLE_SEARCH
        return _run(cx, site, template, items, {"wanted": boolean(wanted), "found": boolean(not wanted)})
    if callee == Static(math.prod):
        return _run(cx, site, _PRODUCT, items, {"total": options.get("start", integer(1))})
    start = options.get("start", integer(0))
    if site.exact and sys.version_info >= (3, 12) and _adds_python_floats(cx, site, items, start):
        return _run(cx, site, _COMPENSATED_SUM, items, {"total": start, "error": integer(0)})
    return _run(cx, site, _SUM, items, {"total": start})


def listed(cx: Context, site: Site, items: Comprehension, as_array: bool) -> Value:
    first, *others = items.generators
    if others or first.ifs:
        raise Refusal(
            "a list with `if` or several `for` is not supported", "pass it straight to sum, min or the like"
        )
    stmt = ast.copy_location(Listing(), items)
    stmt.target, stmt.iter, stmt.elt, stmt.as_array = first.target, first.iter, items.elt, as_array
    return inlining.inline_comprehension(cx, site, _function([stmt], items), {})


def _function(body: list[ast.stmt], at: ast.expr) -> ast.FunctionDef:
    function = ast.parse("def comprehension(): pass").body[0]
    assert isinstance(function, ast.FunctionDef)
    function.body = body
    return ast.copy_location(function, at)


def _adds_python_floats(cx: Context, site: Site, items: Comprehension, start: Value) -> bool:
    item: Value = INVALID
    with cx.branch():
        item = _run(cx, site, _FIRST, items, {})
    kinds = [value.kind for value in (item, start) if isinstance(value, Scalar | Mixed)]
    return len(kinds) == 2 and kinds[0] == FLOAT and kinds[1].weak


def _extreme(
    cx: Context, site: Site, extreme: Value, items: Comprehension, options: Mapping[str, Value]
) -> Value:
    start = len(cx.code)
    best = _best(cx, site, extreme, items, options)
    if storage.changes_older_array(cx.code[start:]):
        raise Refusal("the items and keys of `min` and `max` must not write to arrays", "write it as a loop")
    return best


def _best(
    cx: Context, site: Site, extreme: Value, items: Comprehension, options: Mapping[str, Value]
) -> Value:
    """The first item is also found by itself, so that the loops over all of them are a plain reduction."""
    first = _run(cx, site, _FIRST_OR_DEFAULT if "default" in options else _FIRST, items, options)
    if first is INVALID:
        return first
    key = options.get("key", NONE)
    if key == NONE:
        return _run(cx, site, _EXTREME, items, {"best": first, "extreme": extreme})
    if "default" in options:
        raise Refusal("`key` together with `default` is not supported", "test for no items beforehand")
    template = _LEAST_KEY if extreme == Static(min) else _GREATEST_KEY
    return _run(cx, site, template, items, {"best": first, "key": key}, "record = key(best)")


def _run(
    cx: Context,
    site: Site,
    template: _Template,
    items: Comprehension,
    given: Mapping[str, Value],
    first: str = "",
) -> Value:
    def parsed(text: str) -> list[ast.stmt]:
        return list(_Filler(items).visit(ast.parse(text)).body)

    body = [*parsed(first), *_nest(items.generators, parsed(template.step), items), *parsed(template.end)]
    built_in = {one.__name__: Static(one) for one in (abs, bool, ValueError)}
    values = {f"{name}#": value for name, value in {**built_in, **given}.items()}
    return inlining.inline_comprehension(cx, site, _function(body, items), values)


def _nest(generators: Sequence[ast.comprehension], body: list[ast.stmt], at: ast.expr) -> list[ast.stmt]:
    for generator in reversed(generators):
        for test in reversed(generator.ifs):
            body = [ast.copy_location(ast.If(test, body, []), at)]
        body = [ast.copy_location(ast.For(generator.target, generator.iter, body, []), at)]
    return body


class _Filler(ast.NodeTransformer):
    """Puts a template at the comprehension's position, and gives it names that no user's code can have."""

    def __init__(self, items: Comprehension) -> None:
        self._items = items

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Name):
            if node.id == "ITEM":
                return self._items.elt
            node.id += "#"
        return ast.copy_location(self.generic_visit(node), self._items)
