"""Plain stores that several iterations may make to one place, of which the last counts.

last[:] = none
for i:  last[index[i]] max= i
for each element:  if last[element] != none:  the value of that iteration
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from polyacc.ir import (
    INDEX,
    Allocate,
    Array,
    Assign,
    Body,
    Expr,
    If,
    Load,
    Names,
    Op,
    Place,
    Stmt,
    Type,
    Update,
    Var,
    build,
    source_name,
    walk,
)
from polyacc.model.idioms.nests import Nested, Rewrite
from polyacc.normalize.counters import over_box
from polyacc.normalize.privatize import local_arrays
from polyacc.normalize.slices import fresh_copy

#: One GPU thread makes a store in about the time in which the whole GPU passes over this many elements.
_ELEMENTS_A_STORE = 1024
_MOST_STORES = 8


def rewrite_last_writers(item: Var | Array, nest: Sequence[Nested], names: Names) -> Rewrite | None:
    """`nest` has all that stands under affine loops and conditions alone."""
    stores = [
        (each, each.stmt) for each in nest if isinstance(each.stmt, Assign) and _stores(each.stmt, item)
    ]
    if not 0 < len(stores) <= _MOST_STORES or not any(_is_irregular(*store) for store in stores):
        return None
    first = stores[0][0]
    loop, witness = first.loops[:1], first.scope.witness
    if item in walk.read_by(loop) | local_arrays(loop) or len(walk.writers(loop, item)) > len(stores):
        return None
    if any(each.loops != first.loops for each, _ in stores) or (numbering := first.numbering()) is None:
        return None
    shape = item.shape if isinstance(item, Array) else ()
    if not all(map(witness.is_static, shape)):
        return None
    count = build.mul(numbering.count, len(stores))
    is_dense = build.apply(Op.LE, build.ceil_div(build.mul(*shape), _ELEMENTS_A_STORE), count)
    if shape and not witness.assume(is_dense, f"a scatter reaches enough of `{source_name(item.name)}`"):
        return None
    are_few = witness.assume(build.apply(Op.LE, count, Type.I32.max), "32 bits number a loop's iterations")
    type, name = Type.I32 if are_few else INDEX, names.fresh(item.name)
    last = build.dense_array(name, type, shape) if isinstance(item, Array) else Var(name, type)
    element = tuple(names.variable("element") for _ in shape)
    winner = build.cast(_at(last, element), INDEX)
    iteration = numbering.iteration(build.apply(Op.TRUNC_DIV, winner, len(stores)))
    inside: dict[int, Body] = {}
    finish: list[Stmt] = []
    for at, (each, stmt) in enumerate(stores):
        again = each.again(replace(stmt, target=_at(item, element)), iteration, {item}, names)
        if again is None:
            return None
        finish.append(If(build.apply(Op.EQ, build.apply(Op.FLOOR_MOD, winner, len(stores)), at), again))
        number = build.cast(build.add(build.mul(numbering.number, len(stores)), at), type)
        claim = Update(_at(last, walk.operands(stmt.target)), Op.MAX, number, position=stmt.position)
        # A value that loses must still raise.
        inside[id(stmt)] = (replace(stmt, target=names.variable("value", item.type)), claim)
    box = [(build.const(0), extent) for extent in shape]
    clear = over_box(element, box, (Assign(_at(last, element), build.const(-1, type)),))
    collect = over_box(element, box, (If(build.apply(Op.GE, winner, 0), tuple(finish)),))
    return Rewrite(
        inside,
        (*[Allocate(array) for array in [last] if isinstance(array, Array)], *clear),
        fresh_copy(collect, names, {}, {item}),
        "parallel scatter" if shape else "parallel reduction",
        f"it finds the last iteration to set {'each element of ' * bool(shape)}`{source_name(item.name)}`",
    )


def _stores(stmt: Assign, item: Var | Array) -> bool:
    return walk.storage(stmt.target) == item


def _is_irregular(nested: Nested, stmt: Assign) -> bool:
    if isinstance(stmt.target, Var):
        return nested.depends_on_data
    return any(nested.scope.form(index) is None for index in stmt.target.indices)


def _at(item: Var | Array, indices: Sequence[Expr]) -> Place:
    return Load(item, tuple(indices)) if isinstance(item, Array) else item
