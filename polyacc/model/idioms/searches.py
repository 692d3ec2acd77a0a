"""Loops that stop at their first hit, by `break` or `return`.

    for each strip of the loop, while there is no hit:
        for i in the strip:  if iteration i would leave, or raise in deciding that:  first min= i
        for i in the strip, below first:  all that an iteration does when it stays
    if there is a hit:  iteration `first`, as the source has it

The strips grow, so that an early hit saves most of the work, and a late one costs few launches.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from dataclasses import dataclass, replace

from polyacc.ir import (
    Array,
    Assign,
    Body,
    Exit,
    Expr,
    For,
    If,
    Names,
    Op,
    Stmt,
    Update,
    Var,
    While,
    build,
    walk,
)
from polyacc.model.ranges import static_extent
from polyacc.model.scope import Scope
from polyacc.normalize.exits import free_exits
from polyacc.normalize.slices import fresh_copy, leading_to, outside_inputs
from polyacc.normalize.speculation import without_faults

_GROWTH = 4
_LONGEST_STRIP = 1 << 36


@dataclass(frozen=True)
class Search:
    """`start; while goes_on: strips; finish`. It goes on if the hit, rounded otherwise, proves to be none."""

    start: Body
    goes_on: Expr
    #: Finds a hit, and runs the iterations before it.
    strips: Body
    finish: Body
    #: The loops over one strip.
    loops: tuple[For, For]


def as_search(loop: For, around: Scope, first_strip: int, names: Names) -> Search | None:
    """`first_strip` is in iterations of the innermost loops."""
    labels, first = free_exits(loop.body), names.variable("first")
    line = next(s for s in walk.statements(loop.body) if isinstance(s, Exit) and s.label in labels).position
    hit = Update(first, Op.MIN, loop.counter, position=line)
    staying = tuple(_exits_replaced(loop.body, labels, ()))
    marked = tuple(_exits_replaced(loop.body, labels, (hit,)))
    probe = leading_to(marked, lambda stmt: stmt is hit)
    if (inside := around.inside(loop)) is None or (trips := _most_trips(probe, inside)) is None:
        return None
    changed = outside_inputs(probe) & walk.written_by(staying)
    if not all(_is_seen_before_it_changes(item, hit, marked, inside) for item in changed):
        return None
    low, high, width, stop = map(names.variable, ("low", "high", "width", "stop"))

    def over_strip(body: Body, shared: Set[object]) -> For:
        kept = {item for item in walk.written_by(body) if item in shared}
        (copy,) = fresh_copy((replace(loop, start=low, stop=high, body=body),), names, {}, kept)
        assert isinstance(copy, For)
        return copy

    loops = over_strip(without_faults(probe, hit), {first}), over_strip(staying, walk.written_by(staying))
    strip = (
        Assign(high, build.minimum(build.add(low, width), first)),
        loops[0],
        Assign(high, build.minimum(high, first)),
        loops[1],
        Assign(low, high),
        Assign(width, build.minimum(build.mul(width, _GROWTH), _LONGEST_STRIP)),
    )
    start = (
        Assign(low, loop.start),
        Assign(stop, loop.stop),
        Assign(width, build.ceil_div(first_strip, build.maximum(trips, 1))),
    )
    strips = (Assign(first, stop), While(build.apply(Op.LT, low, first), strip))
    last = fresh_copy(loop.body, names, {loop.counter: first}, walk.written_by(loop.body))
    finish = (If(build.apply(Op.LT, first, stop), last), Assign(low, build.add(first, 1)))
    return Search(start, build.apply(Op.LT, low, stop), strips, finish, loops)


def _is_seen_before_it_changes(item: Var | Array, hit: Update, body: Body, scope: Scope) -> bool:
    """Whether each iteration has a slice of its own, and writes there only after its last chance to leave."""
    places = [place for place in walk.places(body) if walk.storage(place) == item]
    axes = zip(*map(walk.operands, places), strict=True)
    body = tuple(_in_turn(body))
    first_write = next((at for at, stmt in enumerate(body) if walk.writers([stmt], item)), 0)
    return any(
        len(set(axis)) == 1 and scope.moves_with(axis[0], hit.value) for axis in axes
    ) and hit not in walk.statements(body[first_write:])


def _in_turn(body: Body) -> Iterator[Stmt]:
    """With the arms of each branch in its place."""
    for stmt in body:
        yield from _in_turn(stmt.then + stmt.otherwise) if isinstance(stmt, If) else (stmt,)


def _exits_replaced(body: Body, labels: Set[str], instead: Body) -> Iterator[Stmt]:
    """Replaces each exit, together with any arm of a branch that is sure to end in it."""

    def leaves(arm: Body) -> bool:
        return bool(arm) and isinstance(arm[-1], Exit) and free_exits(arm) <= labels

    def visit(inner: Body) -> Iterator[Stmt]:
        return iter(instead) if leaves(inner) else _exits_replaced(inner, labels, instead)

    for stmt in body:
        if leaves((stmt,)):
            yield from instead
        elif not isinstance(stmt, If):
            yield walk.map_bodies(stmt, lambda inner: _exits_replaced(inner, labels, instead))
        elif not instead and (leaves(stmt.then) or leaves(stmt.otherwise)):
            yield from (*visit(stmt.then), *visit(stmt.otherwise))
        else:
            yield walk.map_bodies(stmt, visit)


def _most_trips(body: Body, scope: Scope) -> Expr | None:
    """Of the innermost loops. None where the data decides: past the hit, such a loop might never end."""
    most: list[Expr] = []
    for stmt in body:
        inside: Scope | None = scope.inside(stmt) if isinstance(stmt, For) else scope
        if inside is None or isinstance(stmt, While):
            return None
        for inner in walk.bodies(stmt):
            if (trips := _most_trips(inner, inside)) is None:
                return None
            if isinstance(stmt, For) and (low := scope.form(stmt.start)) and (high := scope.form(stmt.stop)):
                trips = build.mul(trips, static_extent(inside, low.value, high.value))
            most.append(trips)
    return build.maximum(1, *dict.fromkeys(most))
