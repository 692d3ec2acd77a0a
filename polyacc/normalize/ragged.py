"""Rows that follow one another in an array: `for i: for k in range(starts[i], starts[i + 1]): a[k] = ...`.

If no row ends before it starts, no two rows share an element. Each row checks that of itself, and hands
the call to ordered code otherwise. The model then leaves out the dependences between rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from polyacc.ir import (
    INDEX,
    REDO_IN_ORDER,
    Apply,
    Array,
    Assign,
    Body,
    Cast,
    Checked,
    Const,
    Expr,
    Fault,
    For,
    If,
    Load,
    Names,
    Op,
    Select,
    Stmt,
    Subscript,
    Type,
    Var,
    build,
    walk,
)
from polyacc.ir.program import WARP_SIZE
from polyacc.normalize.counters import ONE
from polyacc.normalize.exits import free_exits
from polyacc.normalize.privatize import local_arrays
from polyacc.normalize.witness import Witness

#: A start and a stop.
_Row = tuple[Expr, Expr]


def with_rows_checked(body: Body, witness: Witness, names: Names) -> Body:
    """No arrays may overlap."""

    def rule(stmt: Stmt) -> Body:
        if not isinstance(stmt, For) or stmt.step != ONE or free_exits(stmt.body):
            return (stmt,)
        uncut = _uncut_slices(stmt)
        loop = _with_slices_as_rows(stmt, uncut) if uncut else stmt
        stores = (each for each in walk.statements(loop.body) if isinstance(each, Assign))
        stored = {each.target.array for each in stores if isinstance(each.target, Load)}
        rows = [
            row
            for row in _rows(loop)
            if any(_stays_within(row, loop, array) for array in stored - local_arrays(loop.body))
        ]
        if not rows or not _has_many_rows(loop, witness):
            return (stmt,)
        fault = Fault(REDO_IN_ORDER, "a row ends before it starts, or lies outside its array", loop.position)
        checks = (
            Assign(names.variable("ordered", Type.BOOL), Checked(build.TRUE, condition, fault))
            for condition in (*map(_is_ordered, rows), *map(_safely, uncut))
        )
        return (replace(loop, body=(*checks, *loop.body)),)

    return walk.rewrite_statements(body, rule)


def has_rows_apart(loop: For, array: Array) -> bool:
    """Whether the loop checks that no two of its iterations touch one element of the array."""
    checked = [s.value.condition for s in loop.body if isinstance(s, Assign) and isinstance(s.value, Checked)]
    return bool(checked) and any(
        _is_ordered(row) in checked and _stays_within(row, loop, array) for row in _rows(loop)
    )


def _has_many_rows(loop: For, witness: Witness) -> bool:
    """A few long rows do better in turn, each on all threads."""
    are_many = build.apply(Op.GE, build.sub(loop.stop, loop.start), WARP_SIZE)
    reason = f"the loop at line {loop.position.line} has enough rows to share"
    return not witness.is_static(are_many) or witness.assume(are_many, reason)


def _is_ordered(row: _Row) -> Expr:
    return _safely(build.between(row[0], 0, row[1]))


def _safely(condition: Expr) -> Expr:
    """False where it would read outside an array, as it might where the source skips a row."""
    loads = [each for each in walk.subexpressions(condition) if isinstance(each, Load)]
    in_range = (
        build.between(index, 0, build.sub(extent, 1))
        for load in dict.fromkeys(reversed(loads))
        for index, extent in zip(load.indices, load.array.shape, strict=True)
    )
    return build.all_of([*in_range, condition])


def _inner_loops(loop: For) -> Iterator[For]:
    return (stmt for stmt in walk.statements(loop.body) if isinstance(stmt, For))


def _rows(loop: For) -> list[_Row]:
    bounds = dict.fromkeys((inner.start, inner.stop) for inner in _inner_loops(loop))
    return [row for row in bounds if _is_continued(row, loop)]


def _is_continued(row: _Row, loop: For) -> bool:
    """Whether it is read from an array, and stops where that of the next iteration starts."""
    start, stop = row
    return (
        any(isinstance(item, Array) for item in walk.storages(start))
        and stop == build.substitute(start, {loop.counter: build.add(loop.counter, 1)})
        and _can_go_first(start, loop)
    )


def _can_go_first(expr: Expr, loop: For) -> bool:
    changing = walk.written_by(loop.body) | walk.counters(loop.body)
    return changing.isdisjoint(walk.storages(expr)) and not walk.can_fault(expr)


def _stays_within(row: _Row, loop: For, array: Array) -> bool:
    """Whether along some axis, every subscript of the array is the counter of a loop over the row."""
    counters = {
        each.counter for each in _inner_loops(loop) if (each.start, each.stop, each.step) == (*row, ONE)
    }
    places = (place for place in walk.places(loop.body) if isinstance(place, Load) and place.array == array)
    axes = zip(*(place.indices for place in places), strict=True)
    return any(all(_bare(index, row) in counters for index in axis) for axis in axes)


def _bare(index: Expr, row: _Row) -> Expr:
    """Without its check, and without a narrowing that the bounds' own type makes harmless."""
    match index:
        case Subscript(inner):
            return _bare(inner, row)
        case Cast(Cast(inner, narrow), type) if type is INDEX:
            if all(isinstance(bound, Cast) and narrow.holds(bound.value.type) for bound in row):
                return inner
    return index


def _uncut_slices(loop: For) -> dict[Expr, _Row]:
    """For each `a[starts[i] : starts[i + 1]]`, the condition under which it has just those bounds."""
    found = {}
    for inner in _inner_loops(loop):
        match inner.stop:
            case Select(condition, Apply(Op.SUB, (stop, start))):
                if _is_continued((start, stop), loop) and _can_go_first(condition, loop):
                    found[condition] = start, stop
    return found


def _with_slices_as_rows(loop: For, uncut: dict[Expr, _Row]) -> For:
    """Takes those conditions to hold. A loop over such a slice then counts from its start."""
    rows = {build.sub(stop, start): (start, stop) for start, stop in uncut.values()}

    def settled(expr: Expr) -> Expr:
        return expr.then if isinstance(expr, Select) and expr.condition in uncut else expr

    def shifted(stmt: Stmt) -> Body:
        match stmt:
            case For(counter, Const(0), length, Const(1)) if length in rows:
                start, stop = rows[length]
                return (replace(stmt, start=start, stop=stop, body=_counted_from(start, counter, stmt.body)),)
        return (stmt,)

    body = walk.rewrite_statements(walk.rewrite_expressions(loop.body, settled), shifted)
    # The schedule may run the check elsewhere, and nothing else keeps these subscripts in range.
    return replace(loop, body=(If(build.all_of(map(_safely, uncut)), body, position=loop.position),))


def _counted_from(start: Expr, counter: Var, body: Body) -> Body:
    offset = build.sub(counter, start)
    simpler: dict[Expr, Expr] = {counter: offset, build.add(offset, start): counter}
    return walk.rewrite_expressions(body, lambda expr: simpler.get(expr, expr))
