"""Stores at a count that grows with each of them, `out[k] = x; k += 1`, which never meet."""

from __future__ import annotations

from polyacc.ir import (
    Array,
    Assign,
    Body,
    Cast,
    Const,
    Expr,
    For,
    Load,
    Op,
    Subscript,
    Type,
    Update,
    Var,
    walk,
)


def only_appends(loop: For, array: Array) -> bool:
    """Whether no two iterations of a loop without loops or exits store to the same element."""
    stores = walk.writers(loop.body, array)
    for body in (arm for stmt in walk.statements([loop]) for arm in walk.bodies(stmt)):
        places = [at for at, stmt in enumerate(body) if any(stmt is store for store in stores)]
        if len(places) == len(stores) and all(isinstance(store, Assign) for store in stores):
            targets = [
                target for store in stores for target in walk.targets(store) if isinstance(target, Load)
            ]
            axes = zip(*(target.indices for target in targets), strict=True)
            return any(len(set(axis)) == 1 and _grows(axis[0], loop, body, places) for axis in axes)
    return False


def _grows(index: Expr, loop: For, body: Body, places: list[int]) -> bool:
    """Between one run of `body` and the next, but not between the statements at these places of it."""
    count = index.index if isinstance(index, Subscript) and not index.from_end else index
    count = count.value if isinstance(count, Cast) else count
    # A signed count turns negative, and so out of range, before it can come round again.
    if not isinstance(count, Var) or count.type not in (Type.I32, Type.I64, Type.U64):
        return False
    match walk.writers(loop.body, count):
        case [Assign(_, Var() as original) as copy] if copy in body[: places[0]]:  # C's `out[k++]`
            count, places = original, []
    match walk.writers(loop.body, count):
        case [Update(_, Op.ADD, Const(step)) as update] if update in body and 0 < step <= Type.I16.max:
            return len({at < body.index(update) for at in places}) <= 1
    return False
