"""A block composes effects in order, a tile at a time: by shuffles within warps, then across them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from polyacc.ir import (
    Array,
    Assign,
    Barrier,
    Body,
    Expr,
    For,
    Geometry,
    If,
    Load,
    Op,
    Shuffle,
    Stmt,
    Var,
    build,
    walk,
)
from polyacc.ir.program import WARP_SIZE
from polyacc.lower.compositions import Algebra, Effect, assign
from polyacc.lower.launch import ONE
from polyacc.lower.loops import is_zero
from polyacc.lower.totals import WHOLE_WARP

_ZERO = build.const(0)
_LANE = build.apply(Op.AND, Geometry("thread", 0), WARP_SIZE - 1)
_WARP = build.apply(Op.TRUNC_DIV, Geometry("thread", 0), WARP_SIZE)


class BlockScan:
    """Composes the effects of a run of items in order, onto `carry`, which all of a block's threads hold."""

    def __init__(self, algebra: Algebra, threads: int, each: int) -> None:
        self._algebra, self._threads, self._each = algebra, threads, each
        self.carry = algebra.variables("carry")
        self.shared = tuple(
            build.dense_array(algebra.names.fresh("warps"), part.type, [threads // WARP_SIZE])
            for part in self.carry
        )
        step = algebra.transition
        self._wait = Barrier(ends_on_fault=walk.can_fault(*filter(None, (step.scale, step.offset))))

    def over(
        self,
        start: Expr,
        stop: Expr,
        load: Callable[[Expr, tuple[Var, ...]], Body],
        use: Callable[[Expr, Effect], Body] | None = None,
    ) -> Body:
        """`load` gets an item's effect. `use` is given the effect of all that comes before the item."""
        algebra, names = self._algebra, self._algebra.names
        tile, size = names.variable("tile"), self._threads * self._each
        first = build.add(tile, build.mul(_WARP, WARP_SIZE * self._each), _LANE)
        items = [build.add(first, WARP_SIZE * at) for at in range(self._each)]
        own = [algebra.variables("effect") for _ in items]

        def for_each(
            code: Callable[[Expr, tuple[Var, ...]], Body], effects: Sequence[tuple[Var, ...]]
        ) -> Body:
            pairs = zip(items, effects, strict=True)
            return tuple(If(build.apply(Op.LT, item, stop), code(item, effect)) for item, effect in pairs)

        loads = (*(stmt for effect in own for stmt in assign(effect, algebra.nothing)), *for_each(load, own))
        if use is None and algebra.commutes:  # then the lanes need to meet only once
            total = algebra.variables("total")
            sums = (stmt for effect in own for stmt in algebra.compose(total, total, effect))
            loop = For(tile, start, stop, build.const(size), (*loads, *sums), keep_rolled=True)
            return (*assign(total, algebra.nothing), loop, *self._scan([total])[0])
        scanned, before = self._scan(own)
        uses = for_each(use, before) if use else ()
        return (For(tile, start, stop, build.const(size), (*loads, *scanned, *uses), keep_rolled=True),)

    def _scan(self, own: Sequence[tuple[Var, ...]]) -> tuple[Body, list[tuple[Var, ...]]]:
        """Leaves what comes before each item in new variables, and moves `carry` past the tile."""
        algebra, names = self._algebra, self._algebra.names
        before = [algebra.variables("before") for _ in own]
        of_warp, before_warp = algebra.variables("warp"), algebra.variables("before")
        body: list[Stmt] = [stmt for effect in (*before, of_warp) for stmt in assign(effect, algebra.nothing)]
        bit, warp = names.variable("bit"), names.variable("warp")
        doubling = (stmt for pair in zip(own, before, strict=True) for stmt in self._double(*pair, bit))
        body.append(For(bit, _ZERO, build.const(WARP_SIZE.bit_length() - 1), ONE, tuple(doubling)))
        for total, earlier in zip(own, before, strict=True):
            body += (*algebra.compose(earlier, of_warp, earlier), *algebra.compose(of_warp, of_warp, total))
        across_warps = (
            If(build.apply(Op.EQ, warp, _WARP), assign(before_warp, self.carry)),
            *algebra.compose(self.carry, self.carry, stored(self.shared, warp)),
        )
        body += (
            If(is_zero(_LANE), store(self.shared, of_warp, _WARP)),
            self._wait,
            *assign(before_warp, self.carry),
            For(warp, _ZERO, build.const(self._threads // WARP_SIZE), ONE, across_warps, keep_rolled=True),
            Barrier(),
            *(stmt for earlier in before for stmt in algebra.compose(earlier, before_warp, earlier)),
        )
        return tuple(body), before

    def _double(self, total: tuple[Var, ...], before: tuple[Var, ...], bit: Var) -> Body:
        """Joins each group of lanes with its neighbour. All of a group's lanes hold its total."""
        algebra, distance = self._algebra, build.apply(Op.SHL, 1, bit)
        other, first, second = (algebra.variables(name) for name in ("other", "first", "second"))
        is_upper = build.apply(Op.NE, build.apply(Op.AND, _LANE, distance), 0)

        def pick(upper: Effect, lower: Effect) -> Effect:
            return tuple(build.select(is_upper, a, b) for a, b in zip(upper, lower, strict=True))

        return (
            *(Shuffle(theirs, ours, distance, WHOLE_WARP) for theirs, ours in zip(other, total, strict=True)),
            If(is_upper, algebra.compose(before, other, before)),
            *assign(first, pick(other, total)),
            *assign(second, pick(total, other)),
            *algebra.compose(total, first, second),
        )


def stored(arrays: Sequence[Array], *indices: Expr) -> Effect:
    return tuple(Load(array, indices) for array in arrays)


def store(arrays: Sequence[Array], effect: Effect, *indices: Expr) -> Body:
    return tuple(Assign(Load(array, indices), part) for array, part in zip(arrays, effect, strict=True))
