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
    Array,
    Assign,
    Body,
    Cast,
    Checked,
    Expr,
    Fault,
    For,
    Load,
    Names,
    Op,
    Stmt,
    Subscript,
    Type,
    build,
    walk,
)
from polyacc.ir.program import WARP_SIZE
from polyacc.normalize.counters import ONE
from polyacc.normalize.exits import free_exits
from polyacc.normalize.privatize import local_arrays
from polyacc.normalize.witness import Witness


def with_rows_checked(body: Body, witness: Witness, names: Names) -> Body:
    """No arrays may overlap."""

    def rule(stmt: Stmt) -> Body:
        if not isinstance(stmt, For) or not (rows := list(_rows(stmt))):
            return (stmt,)
        stored = {
            walk.storage(each.target) for each in walk.statements(stmt.body) if isinstance(each, Assign)
        }
        arrays = [item for item in stored - local_arrays(stmt.body) if isinstance(item, Array)]
        needed = [row for row in rows if any(_stays_within(row, stmt, array) for array in arrays)]
        checks = (
            Assign(names.variable("ordered", Type.BOOL), _check(row), position=row.position) for row in needed
        )
        is_worth_it = needed and _has_many_rows(stmt, witness)
        return (replace(stmt, body=(*checks, *stmt.body)) if is_worth_it else stmt,)

    return walk.rewrite_statements(body, rule)


def has_rows_apart(loop: For, array: Array) -> bool:
    """Whether the loop checks that no two of its iterations touch one element of the array."""
    checks = [s.value for s in loop.body if isinstance(s, Assign) and isinstance(s.value, Checked)]
    return bool(checks) and any(
        _check(row) in checks and _stays_within(row, loop, array) for row in _rows(loop)
    )


def _has_many_rows(loop: For, witness: Witness) -> bool:
    """A few long rows do better in turn, each on all threads."""
    are_many = build.apply(Op.GE, build.sub(loop.stop, loop.start), WARP_SIZE)
    reason = f"the loop at line {loop.position.line} has enough rows to share"
    return not witness.is_static(are_many) or witness.assume(are_many, reason)


def _check(row: For) -> Expr:
    is_ordered = build.between(row.start, 0, row.stop)
    fault = Fault(REDO_IN_ORDER, "a row ends before it starts, or starts below 0", row.position)
    return Checked(build.TRUE, is_ordered, fault)


def _rows(loop: For) -> Iterator[For]:
    """One inner loop for each pair of bounds that every iteration reads, and that the next one continues."""
    if loop.step != ONE:
        return
    seen = set()
    for row in walk.statements(loop.body):
        if isinstance(row, For) and _is_continued(row, loop) and (row.start, row.stop) not in seen:
            seen.add((row.start, row.stop))
            yield row


def _is_continued(row: For, loop: For) -> bool:
    following = build.substitute(row.start, {loop.counter: build.add(loop.counter, 1)})
    read = walk.storages(row.start)
    if following != row.stop or not any(isinstance(item, Array) for item in read):
        return False
    counters = {stmt.counter for stmt in walk.statements(loop.body) if isinstance(stmt, For)}
    return (
        read.isdisjoint(walk.written_by(loop.body) | counters)
        and not free_exits(loop.body)
        and _is_always_reached(row, loop)
    )


def _is_always_reached(row: For, loop: For) -> bool:
    """Its bounds' subscripts may be known to be in range only where the source reads them."""
    return any(isinstance(s, For) and (s.start, s.stop) == (row.start, row.stop) for s in loop.body)


def _stays_within(row: For, loop: For, array: Array) -> bool:
    """Whether along some axis, every subscript of the array is the counter of a loop with these bounds."""
    counters = {
        each.counter
        for each in walk.statements(loop.body)
        if isinstance(each, For) and (each.start, each.stop, each.step) == (row.start, row.stop, ONE)
    }
    places = (place for place in walk.places(loop.body) if isinstance(place, Load) and place.array == array)
    axes = zip(*(place.indices for place in places), strict=True)
    return any(all(_bare(index, row) in counters for index in axis) for axis in axes)


def _bare(index: Expr, row: For) -> Expr:
    """Without its check, and without a narrowing that the bounds' own type makes harmless."""
    match index:
        case Subscript(inner):
            return _bare(inner, row)
        case Cast(Cast(inner, narrow), type) if type is INDEX:
            bounds = (row.start, row.stop)
            if all(isinstance(bound, Cast) and narrow.holds(bound.value.type) for bound in bounds):
                return inner
    return index
