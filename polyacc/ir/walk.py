"""Traversal and rewriting. Only this module knows which fields of a node are its children."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from polyacc.ir.expressions import (
    Apply,
    Array,
    Call,
    Cast,
    Checked,
    Const,
    Expr,
    IsAligned,
    Load,
    Place,
    Select,
    Subscript,
    Var,
)
from polyacc.ir.statements import (
    Allocate,
    Assign,
    Barrier,
    Block,
    Body,
    Check,
    CopyAsync,
    For,
    GridBarrier,
    If,
    Launch,
    LoadMatrices,
    LoadPack,
    MatrixMultiply,
    Shuffle,
    Stmt,
    StorePack,
    Update,
    While,
)

Rewrite = Callable[[Expr], Expr]


def operands(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case Apply() | Call():
            return expr.operands
        case Load() | IsAligned():
            return expr.indices
        case Cast():
            return (expr.value,)
        case Select():
            return expr.condition, expr.then, expr.otherwise
        case Subscript():
            return expr.index, expr.extent
        case Checked():
            return expr.value, expr.condition
    return ()


def with_operands(expr: Expr, new: tuple[Expr, ...]) -> Expr:
    match expr:
        case Apply():
            return Apply(expr.op, new, expr.type)
        case Call():
            return Call(expr.function, new, expr.type)
        case Load():
            return Load(expr.array, new, expr.position)
        case IsAligned():
            return IsAligned(expr.array, new, expr.size)
        case Cast():
            return Cast(new[0], expr.type)
        case Select():
            return Select(*new, is_about_sizes=expr.is_about_sizes)
        case Subscript():
            return Subscript(new[0], new[1], expr.from_end, expr.fault)
        case Checked():
            return Checked(new[0], new[1], expr.fault)
    return expr


def subexpressions(*roots: Expr) -> Iterator[Expr]:
    """The roots and all that they contain, parents first and left to right."""
    pending = list(reversed(roots))
    while pending:
        expr = pending.pop()
        yield expr
        pending.extend(reversed(operands(expr)))


def rewrite(expr: Expr, rule: Rewrite) -> Expr:
    """Applies `rule` to every node, children first."""
    old = operands(expr)
    new = tuple([rewrite(operand, rule) for operand in old])
    return rule(expr if all(a is b for a, b in zip(old, new, strict=True)) else with_operands(expr, new))


def targets(stmt: Stmt) -> tuple[Place, ...]:
    """What the statement itself writes, a loop's counter aside."""
    match stmt:
        case Assign() | Update() | Shuffle() | CopyAsync():
            return (stmt.target,)
        case LoadPack() | LoadMatrices():
            return stmt.targets
        case MatrixMultiply():
            return stmt.sums
        case StorePack():
            return (stmt.first,)
        case GridBarrier():
            return (stmt.arrivals,)
    return ()


def inputs(stmt: Stmt) -> tuple[Expr, ...]:
    """What the statement itself evaluates. Of an element that it only writes, that is the indices."""
    match stmt:
        case Assign():
            return stmt.value, *operands(stmt.target)
        case Update():
            return stmt.value, stmt.target
        case If() | While() | Check():
            return (stmt.condition,)
        case For():
            return stmt.start, stmt.stop, stmt.step
        case Allocate():
            return stmt.array.shape
        case LoadPack():
            return (stmt.first,)
        case StorePack():
            return *stmt.values, *stmt.first.indices
        case Barrier():
            return () if stmt.lanes is None else (stmt.lanes,)
        case Shuffle():
            return stmt.value, stmt.distance, stmt.lanes
        case CopyAsync():
            return stmt.source, stmt.condition, *stmt.target.indices
        case LoadMatrices():
            return (stmt.row,)
        case MatrixMultiply():
            return *stmt.a, *stmt.b, *stmt.sums
        case Launch():
            return *stmt.grid, *stmt.block
    return ()


def map_expressions(stmt: Stmt, change: Rewrite, target: Rewrite | None = None) -> Stmt:
    """Changes the statement's own expressions. What it writes goes through `target`, if that is given."""

    def place(written: Place) -> Place:
        return cast(Place, (target or change)(written))

    def registers() -> tuple[Var, ...]:
        return cast(tuple[Var, ...], tuple(map(place, targets(stmt))))

    match stmt:
        case Assign() | Update():
            return replace(stmt, value=change(stmt.value), target=place(stmt.target))
        case If() | While() | Check():
            return replace(stmt, condition=change(stmt.condition))
        case For():
            return replace(stmt, start=change(stmt.start), stop=change(stmt.stop), step=change(stmt.step))
        case LoadPack():
            return replace(stmt, targets=registers(), first=cast(Load, change(stmt.first)))
        case StorePack():
            return replace(stmt, values=tuple(map(change, stmt.values)), first=cast(Load, place(stmt.first)))
        case Barrier() if stmt.lanes is not None:
            return replace(stmt, lanes=change(stmt.lanes))
        case Shuffle():
            value, distance, lanes = map(change, inputs(stmt))
            return Shuffle(cast(Var, place(stmt.target)), value, distance, lanes, position=stmt.position)
        case CopyAsync():
            into, source = cast(Load, place(stmt.target)), cast(Load, change(stmt.source))
            return replace(stmt, target=into, source=source, condition=change(stmt.condition))
        case LoadMatrices():
            return replace(stmt, targets=registers(), row=cast(Load, change(stmt.row)))
        case MatrixMultiply():
            return replace(stmt, sums=registers(), a=tuple(map(change, stmt.a)), b=tuple(map(change, stmt.b)))
        case Launch():
            return replace(stmt, grid=tuple(map(change, stmt.grid)), block=tuple(map(change, stmt.block)))
    return stmt


def bodies(stmt: Stmt) -> tuple[Body, ...]:
    match stmt:
        case If():
            return stmt.then, stmt.otherwise
        case For() | While() | Block():
            return (stmt.body,)
    return ()


def map_bodies(stmt: Stmt, change: Callable[[Body], Iterable[Stmt]]) -> Stmt:
    match stmt:
        case If():
            return replace(stmt, then=tuple(change(stmt.then)), otherwise=tuple(change(stmt.otherwise)))
        case For() | While() | Block():
            return replace(stmt, body=tuple(change(stmt.body)))
    return stmt


def statements(body: Iterable[Stmt]) -> Iterator[Stmt]:
    """Every statement at any depth, in source order."""
    for stmt in body:
        yield stmt
        for inner in bodies(stmt):
            yield from statements(inner)


def expressions(body: Iterable[Stmt]) -> Iterator[Expr]:
    """Every expression that `body` evaluates, at any depth."""
    for stmt in statements(body):
        yield from subexpressions(*inputs(stmt))


def rewrite_statements(body: Body, rule: Callable[[Stmt], Iterable[Stmt]]) -> Body:
    """Replaces every statement, innermost first, by those that `rule` gives."""
    return tuple(
        new for stmt in body for new in rule(map_bodies(stmt, lambda inner: rewrite_statements(inner, rule)))
    )


def rewrite_expressions(body: Body, rule: Rewrite) -> Body:
    """Applies `rule` to every expression node, written places included."""
    return rewrite_statements(body, lambda stmt: [map_expressions(stmt, lambda expr: rewrite(expr, rule))])


def replace_expressions(body: Body, new: Mapping[Any, Expr]) -> Body:
    """Replaces variables or elements where they are read and where they are written."""
    return rewrite_expressions(
        body, lambda expr: new.get(expr, expr) if isinstance(expr, Var | Load) else expr
    )


def replace_arrays(stmt: Stmt, new: Mapping[Array, Array]) -> Stmt:
    """Replaces arrays in the statement itself, not in its bodies."""

    def rule(expr: Expr) -> Expr:
        if isinstance(expr, Load | IsAligned) and expr.array in new:
            return replace(expr, array=new[expr.array])
        return expr

    if isinstance(stmt, Allocate):
        return replace(stmt, array=new.get(stmt.array, stmt.array))
    return map_expressions(stmt, lambda expr: rewrite(expr, rule))


def variables(*roots: Expr) -> set[Var]:
    return {expr for expr in subexpressions(*roots) if isinstance(expr, Var)}


def storage(place: Place) -> Var | Array:
    return place.array if isinstance(place, Load) else place


def storages(*roots: Expr) -> set[Var | Array]:
    return {storage(expr) for expr in subexpressions(*roots) if isinstance(expr, Var | Load)}


def places(body: Iterable[Stmt]) -> Iterator[Place]:
    """Every mention of a variable or an element, whether it is read or written."""
    for stmt in statements(body):
        yield from (e for e in subexpressions(*inputs(stmt), *targets(stmt)) if isinstance(e, Var | Load))


def read_by(body: Iterable[Stmt]) -> set[Var | Array]:
    return {storage(expr) for expr in expressions(body) if isinstance(expr, Var | Load)}


def written_by(body: Iterable[Stmt]) -> set[Var | Array]:
    return {storage(place) for stmt in statements(body) for place in targets(stmt)}


def changed_by(body: Sequence[Stmt]) -> set[Var | Array]:
    """With the counters of its loops."""
    return written_by(body) | counters(body)


def writers(body: Iterable[Stmt], item: Var | Array) -> list[Stmt]:
    return [stmt for stmt in statements(body) if item in map(storage, targets(stmt))]


def can_fault(*roots: Expr) -> bool:
    return any(isinstance(expr, Subscript | Checked) for expr in subexpressions(*roots))


def decides_on_floats(expr: Expr) -> bool:
    """Whether the top node makes a truth value or an integer of floats, so that one rounding may flip it."""
    return isinstance(expr, Apply | Cast) and operands(expr)[0].type.is_float and not expr.type.is_float


def counters(body: Iterable[Stmt]) -> set[Var]:
    return {stmt.counter for stmt in statements(body) if isinstance(stmt, For)}


def is_long_loop(stmt: Stmt) -> bool:
    """Whether it is a loop whose length is not a constant."""
    if isinstance(stmt, For):
        return not all(isinstance(bound, Const) for bound in inputs(stmt))
    return isinstance(stmt, While)


def has_loop(body: Iterable[Stmt]) -> bool:
    return any(isinstance(stmt, For | While) for stmt in statements(body))
