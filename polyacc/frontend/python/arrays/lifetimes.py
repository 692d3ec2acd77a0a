"""Python's arrays outlive the block that made them. Those of the IR do not, so are allocated earlier."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from polyacc.errors import CompileError, Diagnostic
from polyacc.ir import (
    Allocate,
    Array,
    Assign,
    Body,
    Checked,
    Expr,
    For,
    Load,
    Names,
    Stmt,
    Var,
    While,
    build,
    source_name,
    walk,
)
from polyacc.ir.evaluate import can_evaluate

_LONGEST_FORMULA = 4000


def formula_before(expr: Expr, code: Sequence[Stmt]) -> Expr | None:
    """The value that `expr` has after `code`, in terms of the variables before it, if no data decides it."""
    for stmt in reversed(code):
        if walk.variables(expr).isdisjoint(walk.written_by([stmt])):
            continue
        if not (isinstance(stmt, Assign) and isinstance(stmt.target, Var)):
            return None
        value = walk.rewrite(stmt.value, lambda part: part.value if isinstance(part, Checked) else part)
        expr = build.substitute(expr, {stmt.target: value})
        if not can_evaluate(expr) or sum(1 for _ in walk.subexpressions(expr)) > _LONGEST_FORMULA:
            return None
    return expr


def _uses(body: Iterable[Stmt]) -> Counter[Array]:
    roots = (expr for stmt in walk.statements(body) for expr in (*walk.inputs(stmt), *walk.targets(stmt)))
    return Counter(expr.array for expr in walk.subexpressions(*roots) if isinstance(expr, Load))


def hoist_allocations(body: Body, names: Names) -> Body:
    """Moves each allocation out to a body that holds all uses of its array."""
    if not any(isinstance(stmt, Allocate) for stmt in walk.statements(body)):
        return body
    everywhere = _uses(body)
    hoisted: dict[Array, Array] = {}

    def visit(stmts: Body) -> Iterable[Stmt]:
        for stmt in stmts:
            before: list[Stmt] = []
            # The function is called at once.
            stmt = walk.map_bodies(stmt, lambda inner: pruned(tuple(visit(inner)), stmt, before))  # noqa: B023
            yield from (*before, stmt)

    def pruned(stmts: Body, around: Stmt, before: list[Stmt]) -> Iterable[Stmt]:
        here = _uses(stmts) if any(isinstance(stmt, Allocate) for stmt in stmts) else everywhere
        for number, stmt in enumerate(stmts):
            if not isinstance(stmt, Allocate) or here[stmt.array] == everywhere[stmt.array]:
                yield stmt
                continue
            shape = [names.variable("size") for _ in stmt.array.shape]
            for size, formula in zip(shape, _shape_outside(stmt, stmts[:number], around), strict=True):
                before.append(Assign(size, formula, position=stmt.position))
            array = hoisted[stmt.array] = build.dense_array(stmt.array.name, stmt.array.type, shape)
            before.append(replace(stmt, array=array))

    body = tuple(visit(body))
    return walk.rewrite_statements(body, lambda stmt: [walk.replace_arrays(stmt, hoisted)])


def _shape_outside(allocation: Allocate, earlier: Body, around: Stmt) -> Iterable[Expr]:
    varying = walk.written_by([around]) if isinstance(around, For | While) else set()
    varying.update([around.counter] if isinstance(around, For) else [])
    for extent in allocation.array.shape:
        formula = formula_before(extent, earlier)
        if formula is None or not varying.isdisjoint(walk.variables(formula)):
            name = source_name(allocation.array.name)
            message = f"`{name}` is used after the branch or loop that makes it, which also finds its size"
            hint = "use it there, or make it large enough beforehand and take a slice"
            raise CompileError(Diagnostic(allocation.position, message, hint))
        yield formula
