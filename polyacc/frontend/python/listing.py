"""A comprehension whose items are kept: as a list if they are few, or else as an array."""

from __future__ import annotations

from polyacc.frontend.python import tidy, views
from polyacc.frontend.python.arrays import storage
from polyacc.frontend.python.arrays.lifetimes import formula_before
from polyacc.frontend.python.arrays.sizes import Shape
from polyacc.frontend.python.assignments import assign_to
from polyacc.frontend.python.compound import complexes
from polyacc.frontend.python.comprehensions import Listing
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.expressions import evaluate, evaluate_argument
from polyacc.frontend.python.iteration import Iteration, check_ends_evenly, flat, iteration_of
from polyacc.frontend.python.operators import is_invalid
from polyacc.frontend.python.values import INVALID, Complex, Items, Refusal, Site, Value, View
from polyacc.frontend.python.variables import settle
from polyacc.ir import Const, build, walk

_LONGEST_LIST = 32


def listed(cx: Context, site: Site, stmt: Listing) -> Value:
    iteration = flat(cx, site, iteration_of(cx, stmt.iter))
    check_ends_evenly(cx, site, iteration)
    try:
        return (_array if stmt.as_array else _list)(cx, site, stmt, iteration)
    except Refusal as refusal:
        cx.report(stmt, refusal)
        return INVALID


def _list(cx: Context, site: Site, stmt: Listing, iteration: Iteration) -> Value:
    count = iteration.levels[0].trips
    if not isinstance(count, Const) or count.value > _LONGEST_LIST:
        hint = "pass it straight to np.array, sum, min or the like"
        raise Refusal(f"a list needs a constant length of at most {_LONGEST_LIST}", hint)
    items = []
    for at in range(int(count.value)):
        assign_to(cx, stmt.target, iteration.item([build.const(at)]))
        items.append(settle(cx, site, evaluate(cx, stmt.elt), "item"))
    return Items(list, items)


def _steady_shape(cx: Context, shape: Shape, counters: Shape) -> Shape | None:
    """In terms of what is known before the loop whose body is being emitted."""
    body = tidy.drop_idle_exits(tidy.fill_edges(tuple(cx.code), cx.moves))
    found = tuple(formula for extent in shape if (formula := formula_before(extent, body)) is not None)
    return found if len(found) == len(shape) and walk.variables(*found).isdisjoint(counters) else None


def _array(cx: Context, site: Site, stmt: Listing, iteration: Iteration) -> Value:
    """An item shows the type and the shape, so the allocation is moved ahead of the loop afterwards."""
    (level,) = iteration.levels
    start, parts = len(cx.code), list[View]()
    with storage.loops(cx, site, (level.stop,)) as at:
        cx.fixed.update(walk.variables(*at))
        assign_to(cx, stmt.target, iteration.item(at))
        item = evaluate_argument(cx, stmt.elt)
        if is_invalid(item):
            return INVALID
        count = (
            2 if any(isinstance(one, Complex) for one in (item if isinstance(item, tuple) else [item])) else 1
        )
        rows = [
            storage.as_array(cx, site, complexes.part_of(cx, site, item, number)) for number in range(count)
        ]
        row_shape = _steady_shape(cx, rows[0].shape, at)
        if row_shape is None:
            raise Refusal(
                "the items of an array must have a shape that is known before the first", "write a loop"
            )
        with cx.branch() as allocation:
            shape = (level.trips, *row_shape)
            parts += [storage.allocate(cx, site, cx.name_of_result, row.type, shape) for row in rows]
        for part, row in zip(parts, rows, strict=True):
            storage.write(cx, site, views.moved(part, at), row)
    cx.code[start:start] = allocation
    return Complex(*parts) if len(parts) == 2 else parts[0]
