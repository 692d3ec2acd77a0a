"""Python statements to IR statements."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Sequence

from polyacc.frontend.python import listing, loops
from polyacc.frontend.python.assignments import augmented, plain
from polyacc.frontend.python.branches import portable
from polyacc.frontend.python.comprehensions import Listing
from polyacc.frontend.python.context import Context, Edge, PathEnds
from polyacc.frontend.python.expressions import closure, condition, evaluate
from polyacc.frontend.python.inlining import RESULT
from polyacc.frontend.python.liveness import Live, assigned_in, inner_blocks, read_in
from polyacc.frontend.python.operators import is_invalid
from polyacc.frontend.python.values import INVALID, NONE, Refusal, Site, Static
from polyacc.frontend.python.variables import assign, discard, meet, narrowed, selectors_in, switch
from polyacc.ir import Const, If, Stmt, build

_UNSUPPORTED: dict[type[ast.stmt], tuple[str, str]] = {
    ast.Try: ("`try`", "test the condition with `if` beforehand"),
    ast.With: ("`with`", "put it around the call"),
    ast.Match: ("`match`", "use `if` and `elif`"),
    ast.Delete: ("`del`", "leave it out"),
    ast.Global: ("`global`", "return the value, or store it in an array"),
    ast.Nonlocal: ("`nonlocal`", "return the value, or store it in an array"),
    ast.Import: ("`import` inside the function", "import at the top of the module"),
    ast.ImportFrom: ("`import` inside the function", "import at the top of the module"),
    ast.FunctionDef: ("a decorator on a nested function", "define the helper outside"),
    ast.ClassDef: ("`class`", "define it outside"),
}


def translate_block(cx: Context, body: Sequence[ast.stmt]) -> None:
    for stmt in body:
        with cx.visiting(stmt):
            try:
                _in_versions(cx, cx.site(stmt), stmt)
            except Refusal as refusal:
                cx.report(stmt, refusal)
                cx.bindings.update(dict.fromkeys(assigned_in(stmt), INVALID))


def _in_versions(cx: Context, site: Site, stmt: ast.stmt) -> None:
    """A statement that reads a choice is translated once for each option."""
    read = read_in(stmt) if selectors_in(cx.bindings.values()) else ()
    selectors = selectors_in(cx.bindings[name] for name in sorted(read) if name in cx.bindings)
    if not selectors:
        _translate(cx, site, stmt)
        return
    selector, count = next(iter(selectors.items()))
    arms, edges = [], []
    for option in range(count):
        with cx.branch(
            {name: narrowed(value, selector, option) for name, value in cx.bindings.items()}
        ) as code:
            arms.append(code)
            _in_versions(cx, site, stmt)
            edges.append(cx.edge())
    cx.code.extend(switch(site, selector, arms))
    changed = assigned_in(stmt)
    # Names that were chosen together stay together, or there would be a version for every combination.
    chosen = {name for name, value in cx.bindings.items() if selector in selectors_in([value])}
    _continue_after(cx, site, stmt, edges, changed | chosen if changed & chosen else changed)


def _continue_after(cx: Context, site: Site, stmt: ast.stmt, edges: Sequence[Edge], changed: Live) -> None:
    cx.bindings.update(meet(cx, site, edges, changed & cx.frame.liveness.after[stmt]))


def _translate(cx: Context, site: Site, stmt: ast.stmt) -> None:
    match stmt:
        case ast.Pass() | ast.AnnAssign(value=None):
            pass
        case ast.Expr(value):
            discard(cx, site, evaluate(cx, value))
        case ast.Assign(targets, value):
            plain(cx, targets, value)
        case ast.AnnAssign(target, _, ast.expr() as value):
            plain(cx, [target], value)
        case ast.AugAssign():
            augmented(cx, stmt)
        case ast.FunctionDef(name, decorator_list=[]):
            assign(cx, site, name, closure(cx, site, stmt))
        case ast.If():
            _if(cx, site, stmt)
        case ast.For():
            loops.for_loop(cx, site, stmt)
        case ast.While():
            loops.while_loop(cx, site, stmt)
        case ast.Break():
            cx.jump(site, cx.frame.loops[-1].breaks)
        case ast.Continue():
            cx.jump(site, cx.frame.loops[-1].continues)
        case ast.Return(value):
            result = portable(cx, site, evaluate(cx, value)) if value else NONE
            cx.jump(site, cx.frame.returns, {RESULT: result})
        case Listing():
            cx.jump(site, cx.frame.returns, {RESULT: listing.listed(cx, site, stmt)})
        case ast.Assert(test, message):
            if __debug__:
                cx.check(site, condition(cx, test), AssertionError, _message(message or test))
        case ast.Raise():
            _raise(cx, site, stmt)
        case _:
            for block in inner_blocks(stmt):
                with cx.branch({**cx.bindings, **dict.fromkeys(assigned_in(stmt), INVALID)}):
                    translate_block(cx, block)
            what, hint = _UNSUPPORTED.get(type(stmt), ("this statement", ""))
            raise Refusal(f"{what} is not supported", hint)


def _if(cx: Context, site: Site, stmt: ast.If) -> None:
    holds = condition(cx, stmt.test)
    if isinstance(holds, Const):
        translate_block(cx, stmt.body if holds.value else stmt.orelse)
        return
    arms: list[list[Stmt]] = []
    edges = []
    for block in (stmt.body, stmt.orelse):
        with cx.branch() as code:
            arms.append(code)
            translate_block(cx, block)
            edges.append(cx.edge())
    cx.code.append(If(holds, tuple(arms[0]), tuple(arms[1]), position=site.position))
    _continue_after(cx, site, stmt, edges, assigned_in(stmt))


def _message(node: ast.expr) -> str:
    """The text of a literal, or else the source of the expression, which is not evaluated."""
    return str(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)


def _raise(cx: Context, site: Site, stmt: ast.Raise) -> None:
    if stmt.exc is None:
        raise Refusal("`raise` needs an exception here")
    node, arguments = (stmt.exc.func, stmt.exc.args) if isinstance(stmt.exc, ast.Call) else (stmt.exc, [])
    error = evaluate(cx, node)
    if is_invalid(error):
        raise PathEnds
    cls = error.value if isinstance(error, Static) else None
    if not (isinstance(cls, type) and issubclass(cls, Exception) and _is_plain_builtin(cls)):
        hint = "raise ValueError, say, and convert it in the caller"
        raise Refusal("only plain built-in exceptions can be raised", hint)
    cx.check(site, build.FALSE, cls, ", ".join(map(_message, arguments)) or cls.__name__)


def _is_plain_builtin(error: type[Exception]) -> bool:
    """A fault names its exception, which is made from one message."""
    return getattr(builtins, error.__name__, None) is error and not issubclass(
        error, UnicodeError | ExceptionGroup
    )
