"""Plain stores that several iterations may make to one place, of which the last counts.

    last[:] = none
    for i:  last[index[i]] max= i
    for each element:  if last[element] != none:  the value of that iteration

The value is worked out again if it can be, and otherwise saved by every iteration.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from polyacc.ir import (
    INDEX,
    Allocate,
    Array,
    Assign,
    Body,
    Expr,
    For,
    If,
    Load,
    Names,
    Op,
    Place,
    Stmt,
    Type,
    Update,
    Var,
    While,
    build,
    source_name,
    walk,
)
from polyacc.model.idioms.nests import Nested, Numbering, Rewrite
from polyacc.normalize.counters import over_box
from polyacc.normalize.privatize import local_arrays
from polyacc.normalize.slices import fresh_copy

#: One GPU thread makes a store in about the time in which the whole GPU passes over this many elements.
_ELEMENTS_A_STORE = 1024
_MOST_STORES = 8

_Store = tuple[Nested, Assign]


def rewrite_last_writers(item: Var | Array, nest: Sequence[Nested], names: Names) -> Rewrite | None:
    """`nest` has all that stands under affine loops and conditions alone. None of it reads `item`."""
    stores = [(n, n.stmt) for n in nest if isinstance(n.stmt, Assign) and walk.storage(n.stmt.target) == item]
    stores = stores or list(_fills(item, nest))[:1]
    if not 0 < len(stores) <= _MOST_STORES or not any(_is_irregular(*store) for store in stores):
        return None
    first = stores[0][0]
    loop, witness = first.loops[:1], first.scope.witness
    if item in local_arrays(loop) or len(walk.writers(loop, item)) > len(stores):
        return None
    if any(each.loops != first.loops for each, _ in stores) or (numbering := first.numbering()) is None:
        return None
    count = build.mul(numbering.count, len(stores))
    if isinstance(item, Array):
        is_dense = build.apply(Op.LE, build.ceil_div(build.mul(*item.shape), _ELEMENTS_A_STORE), count)
        reason = f"a scatter reaches enough of `{source_name(item.name)}`"
        if not witness.is_static(is_dense) or not witness.assume(is_dense, reason):
            return None
    are_few = witness.assume(build.apply(Op.LE, count, Type.I32.max), "32 bits number a loop's iterations")
    return _rewrite(item, stores, numbering, Type.I32 if are_few else INDEX, names)


def _fills(item: Var | Array, nest: Sequence[Nested]) -> Iterator[_Store]:
    """Stores of one value throughout a loop that the data steers. Their order does not matter."""
    for each in nest:
        if isinstance(loop := each.stmt, While) or (isinstance(loop, For) and not each.scope.inside(loop)):
            counters = walk.counters([loop])
            match walk.writers([loop], item):
                case [Assign(Load(), value) as store]:
                    if walk.storages(value).isdisjoint(walk.written_by([loop]) | counters):
                        yield each, store


def _rewrite(
    item: Var | Array, stores: Sequence[_Store], numbering: Numbering, type: Type, names: Names
) -> Rewrite | None:
    shape, name = item.shape if isinstance(item, Array) else (), source_name(item.name)
    last = build.dense_array(names.fresh(name), type, shape) if shape else names.variable(name, type)
    element = tuple(names.variable("element") for _ in shape)
    winner = build.cast(_at(last, element), INDEX)
    turn, which = (build.apply(op, winner, len(stores)) for op in (Op.TRUNC_DIV, Op.FLOOR_MOD))
    arrays = [last] if isinstance(last, Array) else []
    inside: dict[int, Body] = {}
    finish: list[Stmt] = []
    for at, (nested, stmt) in enumerate(stores):
        final = replace(stmt, target=_at(item, element))
        # A value that loses must still raise.
        kept: Place = names.variable("value", item.type)
        if (again := nested.again(final, numbering.iteration(turn), {item}, names)) is None:
            if not shape or len(nested.loops) > 1 or type is INDEX:
                return None
            arrays.append(saved := build.dense_array(names.fresh("saved"), item.type, [numbering.count]))
            kept, again = Load(saved, (numbering.number,)), (replace(final, value=Load(saved, (turn,))),)
        finish += again if len(stores) == 1 else [If(build.apply(Op.EQ, which, at), again)]
        number = build.cast(build.add(build.mul(numbering.number, len(stores)), at), type)
        claim = Update(_at(last, walk.operands(stmt.target)), Op.MAX, number, position=stmt.position)
        inside[id(stmt)] = (replace(stmt, target=kept), claim)
    box = [(build.const(0), extent) for extent in shape]
    clear = over_box(element, box, (Assign(_at(last, element), build.const(-1, type)),))
    collect = over_box(element, box, (If(build.apply(Op.GE, winner, 0), tuple(finish)),))
    return Rewrite(
        inside,
        (*map(Allocate, arrays), *clear),
        fresh_copy(collect, names, {}, {item}),
        "parallel scatter" if shape else "parallel reduction",
        f"it finds the last iteration to set {'each element of ' * bool(shape)}`{name}`",
    )


def _is_irregular(nested: Nested, stmt: Assign) -> bool:
    if isinstance(stmt.target, Var):
        return nested.depends_on_data
    return any(nested.scope.form(index) is None for index in stmt.target.indices)


def _at(item: Var | Array, indices: Sequence[Expr]) -> Place:
    return Load(item, tuple(indices)) if isinstance(item, Array) else item
