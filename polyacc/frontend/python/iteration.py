"""What a `for` runs over, as a nest of ranges and the item that their counters select."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from polyacc.frontend.python import branches, elements, views
from polyacc.frontend.python.arrays import sizes, storage
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.conversions import as_index, convert
from polyacc.frontend.python.expressions import evaluate, items_of
from polyacc.frontend.python.operators import is_invalid
from polyacc.frontend.python.powers import is_natural
from polyacc.frontend.python.values import (
    INVALID,
    Complex,
    Flat,
    Refusal,
    Scalar,
    Site,
    Static,
    Structured,
    Value,
    View,
    as_number,
    describe,
    integer,
    known,
    map_leaves,
)
from polyacc.frontend.python.variables import leaves, settle, view_or_copy
from polyacc.ir import Expr, Load, Op, Stmt, build

Counters = Sequence[Expr]
_Keywords = Mapping[str, ast.expr]

_DEEPEST_NEST = 16


@dataclass(frozen=True, slots=True)
class Level:
    start: Expr
    stop: Expr
    step: Expr = views.ONE
    #: It starts `start` past the counter of the level around it.
    follows: bool = False

    @property
    def trips(self) -> Expr:
        return sizes.trip_count(self.start, self.stop, self.step)


@dataclass(frozen=True, slots=True)
class Iteration:
    #: The outermost first. The bounds of all others do not change while the loop runs.
    levels: tuple[Level, ...]
    item: Callable[[Counters], Value]
    #: Fails where a strict `zip` raises once it is exhausted.
    ends_evenly: Expr = build.TRUE
    can_reverse: bool = False


def unknown(cx: Context) -> Iteration:
    """Stands in for a refused header, so that the faults in the body are reported too."""
    return Iteration(
        (Level(views.ZERO, cx.names.variable("unknown")),), lambda counters: INVALID, can_reverse=True
    )


def reader_of(cx: Context, node: ast.expr) -> Callable[..., Iteration] | None:
    """For a call of `range`, `zip` and the like."""
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute)):
        return None
    callee: Value = INVALID
    with cx.branch():
        callee = evaluate(cx, node.func)
    if not isinstance(callee, Static):
        return None
    is_prange = elements.is_from_numba(callee.value) and getattr(callee.value, "__name__", "") == "prange"
    return _range if is_prange else next((read for known, read in _READERS if known is callee.value), None)


def iteration_of(cx: Context, node: ast.expr) -> Iteration:
    site = cx.site(node)
    try:
        if (read := reader_of(cx, node)) and isinstance(node, ast.Call):
            return read(cx, site, node.args, {str(keyword.arg): keyword.value for keyword in node.keywords})
        return _over(cx, site, evaluate(cx, node))
    except Refusal as refusal:
        cx.report(node, refusal)
        return unknown(cx)


def check_ends_evenly(cx: Context, site: Site, iteration: Iteration) -> None:
    cx.check(site, iteration.ends_evenly, ValueError, "zip() arguments have different lengths")


def _over(cx: Context, site: Site, value: Value) -> Iteration:
    if is_invalid(value):
        return unknown(cx)
    value = settle(cx, site, value.view if isinstance(value, Flat) else value)
    if isinstance(value, tuple):
        level, items = (
            Level(views.ZERO, build.const(len(value))),
            [view_or_copy(cx, site, one) for one in value],
        )
        return Iteration((level,), lambda at: branches.item_at(cx, site, items, at[0]), can_reverse=True)
    if not (shape := _shape(value)):
        raise Refusal(
            f"a loop over {describe(value)} is not supported", "loop over a range, an array or a tuple"
        )
    return Iteration((Level(views.ZERO, shape[0]),), _parts(cx, site, value), can_reverse=True)


def _parts(cx: Context, site: Site, array: Value) -> Callable[[Counters], Value]:
    """Gives what the subscripts for the first axes select."""
    decided = view_or_copy(cx, site, array)
    return lambda at: branches.for_each_option(
        cx, site, decided, lambda one: functools.reduce(functools.partial(_row, site), at, one)
    )


def _shape(array: Value) -> list[Expr]:
    """Empty for all but arrays."""
    view = next((leaf for leaf in leaves(array) if isinstance(leaf, View)), None)
    extents = [axis.extent for axis in view.axes] if view and not isinstance(array, tuple) else []
    return extents[: array.rank] if isinstance(array, Structured) else extents


def _row(site: Site, array: Value, at: Expr, is_field: bool = False) -> Value:
    """The fields of a record stay views, since a record can be assigned through."""
    match array:
        case View():
            return views.moved(array, [at]) if is_field else views.item(site, array, at)
        case Complex(real, imag):
            return Complex(_row(site, real, at, is_field), _row(site, imag, at, is_field))
        case Structured(dtype, rank, fields):
            return Structured(dtype, rank - 1, tuple(_row(site, field, at, True) for field in fields))
    return array


def _require(
    name: str, arguments: Sequence[object], counts: range, keywords: _Keywords, *allowed: str
) -> None:
    if len(arguments) not in counts or not keywords.keys() <= set(allowed):
        raise Refusal(f"`{name}` with these arguments is not supported")


def _constant(cx: Context, node: ast.expr, what: str) -> int:
    value = known(evaluate(cx, node))
    if not isinstance(value, int | np.integer):
        raise Refusal(f"{what} must be a constant")
    return int(value)


def _from_zero(cx: Context, site: Site, iteration: Iteration) -> Iteration:
    """The same, with counters that go up by one from 0, to bounds that do not change."""
    if any(level.follows for level in iteration.levels):
        raise Refusal("`combinations` must be the whole of what a loop runs over", "write nested loops")
    levels = [_steady(cx, site, level) for level in iteration.levels]

    def item(counters: Counters) -> Value:
        pairs = zip(levels, counters, strict=True)
        return iteration.item([build.add(level.start, build.mul(level.step, at)) for level, at in pairs])

    counts = (
        level.stop if (level.start, level.step) == (views.ZERO, views.ONE) else level.trips
        for level in levels
    )
    return replace(iteration, levels=tuple(Level(views.ZERO, count) for count in counts), item=item)


def _steady(cx: Context, site: Site, level: Level) -> Level:
    bounds = (settle(cx, site, integer(bound), "bound") for bound in (level.start, level.stop, level.step))
    start, stop, step = (as_index(site, as_number(bound), "a bound") for bound in bounds)
    return Level(start, stop, step)


def flat(cx: Context, site: Site, iteration: Iteration) -> Iteration:
    """The same, with one counter that goes up by one from 0."""
    nest = _from_zero(cx, site, iteration)
    if len(nest.levels) == 1:
        return nest
    counts = [level.trips for level in nest.levels]

    def item(counters: Counters) -> Value:
        quotients = (
            build.apply(Op.FLOOR_DIV, counters[0], build.mul(*counts[at + 1 :])) for at in range(len(counts))
        )
        return nest.item(
            [build.apply(Op.FLOOR_MOD, one, count) for one, count in zip(quotients, counts, strict=True)]
        )

    return replace(nest, levels=(Level(views.ZERO, build.mul(*counts)),), item=item)


def _range(cx: Context, site: Site, nodes: Sequence[ast.expr], keywords: _Keywords) -> Iteration:
    arguments = items_of(cx, nodes)
    if not isinstance(arguments, tuple):
        return unknown(cx)
    if not 1 <= len(arguments) <= 3 or keywords:
        raise Refusal(
            f"`range` takes 1 to 3 arguments, not {len(arguments) + len(keywords)}, and no keywords"
        )
    bounds = [as_index(site, as_number(argument), "an argument of `range`") for argument in arguments]
    start, stop, step = (views.ZERO, *bounds, views.ONE) if len(bounds) == 1 else (*bounds, views.ONE)[:3]
    cx.check(site, build.apply(Op.NE, step, 0), ValueError, "range() arg 3 must not be zero")
    return Iteration((Level(start, stop, step),), lambda at: integer(at[0]), can_reverse=True)


def _reversed(cx: Context, site: Site, nodes: Sequence[ast.expr], keywords: _Keywords) -> Iteration:
    _require("reversed", nodes, range(1, 2), keywords)
    forward = iteration_of(cx, nodes[0])
    if not forward.can_reverse:
        raise Refusal(
            "`reversed` needs a range, an array or a tuple", "reverse each of the arguments instead"
        )
    (level,) = forward.levels
    start, step = level.start, level.step
    last = (
        build.sub(level.stop, 1)
        if step == views.ONE
        else build.add(start, build.mul(build.sub(level.trips, 1), step))
    )
    return Iteration((Level(last, build.sub(start, step), build.apply(Op.NEG, step)),), forward.item)


def _list(cx: Context, site: Site, nodes: Sequence[ast.expr], keywords: _Keywords) -> Iteration:
    """`reversed(list(enumerate(x)))` and the like."""
    _require("list", nodes, range(1, 2), keywords)
    return replace(flat(cx, site, _snapshot(cx, site, nodes[0])), can_reverse=True)


def _enumerate(cx: Context, site: Site, nodes: Sequence[ast.expr], keywords: _Keywords) -> Iteration:
    _require("enumerate", [*nodes, *keywords], range(1, 3) if nodes else range(0), keywords, "start")
    inner = _from_zero(cx, site, iteration_of(cx, nodes[0]))
    given = [settle(cx, site, evaluate(cx, node), "start") for node in (*nodes[1:], *keywords.values())]
    if is_invalid(*given):
        return unknown(cx)
    first = as_index(site, as_number(given[0]), "the start of `enumerate`") if given else views.ZERO

    def item(counters: Counters) -> Value:
        position: Expr = views.ZERO
        for level, counter in zip(inner.levels, counters, strict=True):
            position = build.add(build.mul(position, level.stop), counter)
        return integer(build.add(position, first)), inner.item(counters)

    return replace(inner, item=item, can_reverse=False)


def _sources(
    cx: Context, site: Site, nodes: Sequence[ast.expr], read: Callable[[ast.expr], Iteration]
) -> list[Iteration]:
    """Each from zero, before the next is evaluated. A starred tuple gives one for each of its items."""
    sources = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            items = items_of(cx, [node])
            found = [_over(cx, site, item) for item in items] if isinstance(items, tuple) else [unknown(cx)]
        else:
            found = [read(node)]
        sources += [_from_zero(cx, site, one) for one in found]
    return sources


def _zip(cx: Context, site: Site, nodes: Sequence[ast.expr], keywords: _Keywords) -> Iteration:
    sources = [flat(cx, site, one) for one in _sources(cx, site, nodes, functools.partial(iteration_of, cx))]
    _require("zip", sources, range(1, len(sources) + 1), keywords, "strict")
    if any(source.ends_evenly != build.TRUE for source in sources):
        raise Refusal("a strict `zip` within another is not supported", "make them one")
    stops = list(dict.fromkeys(source.levels[0].stop for source in sources))
    level, ends_evenly = Level(views.ZERO, build.minimum(*stops)), build.as_expr(build.TRUE)
    if keywords and _constant(cx, keywords["strict"], "`strict`"):
        lengths = [build.maximum(stop, 0) for stop in stops]
        ends_evenly = build.all_of(build.apply(Op.EQ, lengths[0], other) for other in lengths[1:])
    return Iteration((level,), lambda at: tuple(source.item(at) for source in sources), ends_evenly)


def _snapshot(cx: Context, site: Site, node: ast.expr) -> Iteration:
    """For what takes all the items before it gives the first."""
    iteration = _from_zero(cx, site, iteration_of(cx, node))
    check_ends_evenly(cx, site, iteration)
    sample: list[Value] = []
    with cx.branch() as code:
        sample += leaves(iteration.item([views.ZERO] * len(iteration.levels)))
    shape = tuple(level.trips for level in iteration.levels)
    copies = {
        number: storage.allocate(cx, site, "items", leaf.kind.type, shape)
        for number, leaf in enumerate(sample)
        if isinstance(leaf, Scalar) and _may_be_element(leaf, code)
    }
    for number, copy in copies.items():
        with storage.loops(cx, site, shape) as at:
            leaf = as_number(list(leaves(iteration.item(at)))[number])
            storage.emit(cx, site, views.place(site, copy, at), convert(leaf, copy.type))

    def item(counters: Counters) -> Value:
        numbers = itertools.count()
        return map_leaves(
            iteration.item(counters),
            lambda leaf: views.element(site, copy, counters) if (copy := copies.get(next(numbers))) else leaf,
        )

    return Iteration(iteration.levels, item)


def _may_be_element(item: Scalar, code: Sequence[Stmt]) -> bool:
    """Of an array that can be written. `code` leads to the item."""
    return (
        item.expr.array.contents is None if isinstance(item.expr, Load) else bool(code) and not item.kind.weak
    )


def _product(cx: Context, site: Site, nodes: Sequence[ast.expr], keywords: _Keywords) -> Iteration:
    sources = _sources(cx, site, nodes, functools.partial(_snapshot, cx, site))
    repeat = _constant(cx, keywords["repeat"], "`repeat`") if "repeat" in keywords else 1
    sources *= min(repeat, _DEEPEST_NEST + 1)
    _require("product", sources, range(1, _DEEPEST_NEST + 1), keywords, "repeat")

    def item(counters: Counters) -> Value:
        remaining = iter(counters)
        return tuple(source.item([next(remaining) for _ in source.levels]) for source in sources)

    return Iteration(tuple(level for source in sources for level in source.levels), item)


def _combinations(
    gap: int, cx: Context, site: Site, nodes: Sequence[ast.expr], keywords: _Keywords
) -> Iteration:
    _require("combinations", nodes, range(2, 3), keywords)
    source = flat(cx, site, _snapshot(cx, site, nodes[0]))
    count = _constant(cx, nodes[1], "the length of a combination")
    if not 1 <= count <= _DEEPEST_NEST:
        raise Refusal(f"combinations of {count} are not supported")
    (first,) = source.levels
    later = Level(build.const(gap), first.stop, follows=True)
    return Iteration(
        (first, *[later] * (count - 1)), lambda counters: tuple(source.item([at]) for at in counters)
    )


def _ndindex(cx: Context, site: Site, nodes: Sequence[ast.expr], keywords: _Keywords) -> Iteration:
    shape = settle(cx, site, items_of(cx, nodes), "extent")
    if not isinstance(shape, tuple):
        return unknown(cx)
    extents = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    _require("np.ndindex", extents, range(_DEEPEST_NEST + 1), keywords)
    stops = [as_index(site, as_number(extent), "an extent") for extent in extents]
    for stop in stops:
        cx.check(site, is_natural(site, stop), ValueError, "negative dimensions are not allowed")
    levels = tuple(Level(views.ZERO, stop) for stop in stops or [views.ONE])
    return Iteration(levels, lambda counters: tuple(map(integer, counters[: len(stops)])))


def _ndenumerate(cx: Context, site: Site, nodes: Sequence[ast.expr], keywords: _Keywords) -> Iteration:
    _require("np.ndenumerate", nodes, range(1, 2), keywords)
    array = settle(cx, site, evaluate(cx, nodes[0]))
    if is_invalid(array):
        return unknown(cx)
    if not (shape := _shape(array)):
        raise Refusal(f"`np.ndenumerate` needs an array, not {describe(array)}")

    levels, element = tuple(Level(views.ZERO, extent) for extent in shape), _parts(cx, site, array)
    return Iteration(levels, lambda at: (tuple(map(integer, at)), element(at)))


_READERS: tuple[tuple[object, Callable[..., Iteration]], ...] = (
    (range, _range),
    (reversed, _reversed),
    (list, _list),
    (enumerate, _enumerate),
    (zip, _zip),
    (itertools.product, _product),
    (itertools.combinations, functools.partial(_combinations, 1)),
    (itertools.combinations_with_replacement, functools.partial(_combinations, 0)),
    (np.ndindex, _ndindex),
    (np.ndenumerate, _ndenumerate),
)
