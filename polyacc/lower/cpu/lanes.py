"""Takes several iterations of a loop through its inner loops side by side.

for i in range(n):                      for first in range(0, n, lanes):
    s = 0                                   for each lane: s[lane] = 0
    for j in range(m):           ->         for j in range(m):
        s += A[j, i]                            for each lane: s[lane] += A[j, first + lane]
    y[i] = s                                for each lane: y[first + lane] = s[lane]
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from polyacc.ir import (
    INDEX,
    Allocate,
    Array,
    Assign,
    Body,
    Const,
    Expr,
    For,
    If,
    Load,
    Names,
    Op,
    Stmt,
    Type,
    Update,
    Var,
    build,
    walk,
)
from polyacc.lower.cpu.marks import MarkedFor, unmarked
from polyacc.lower.elements import always_evaluated
from polyacc.lower.launch import ONE
from polyacc.lower.loops import substituted
from polyacc.normalize.liveness import live_before
from polyacc.normalize.short_loops import SHORT_LOOP

_MOST_UNROLLED = 32
_ZERO = build.const(0)


def side_by_side(outer: MarkedFor, private: Collection[Var], names: Names) -> Body:
    """`private` has the variables of which each iteration has its own."""
    loop = outer.loop
    if (
        outer.step != ONE
        or not walk.has_loop(outer.body)
        or not (loop.is_parallel or _is_one_loop(outer.body))
    ):
        return (outer,)
    outer = replace(outer, body=walk.rewrite_statements(outer.body, _unrolled))
    if loop.is_vector:
        ahead: dict[Load, Var] = {}
        outer = replace(outer, body=_with_reads_ahead(outer, ahead, names))
        private = {*private, *ahead.values()}
    first, size = names.variable("first"), build.const(loop.lanes)
    count = build.minimum(build.sub(outer.stop, first), size) if loop.is_vector else size
    lanes = _Lanes(outer, first, count, names)
    kept = sorted(lanes.passed_on(outer.body).intersection(private), key=lambda variable: variable.name)
    arrays = {
        variable: build.dense_array(names.fresh(variable.name), variable.type, [size]) for variable in kept
    }
    strip = replace(lanes, arrays=arrays).together(outer.body, is_hot=False)
    if loop.is_vector:
        return (*map(Allocate, arrays.values()), For(first, outer.start, outer.stop, size, strip))
    rest = names.variable("rest")
    left = build.apply(Op.TRUNC_MOD, build.maximum(build.sub(outer.stop, outer.start), 0), size)
    return (
        *map(Allocate, arrays.values()),
        Assign(rest, build.sub(outer.stop, left)),
        For(first, outer.start, rest, size, strip, keep_rolled=True),
        replace(outer, start=rest, keep_rolled=True),
    )


def _unrolled(stmt: Stmt) -> Body:
    """A short loop, so that a lane takes all of it in one turn."""
    match stmt:
        case For(counter, Const(start), Const(stop), Const(step), body) if not walk.has_loop(body):
            values = range(int(start), int(stop), int(step))
            if len(values[: SHORT_LOOP + 1]) <= SHORT_LOOP and len(values) * len(body) <= _MOST_UNROLLED:
                return tuple(
                    each for value in values for each in substituted(body, {counter: build.const(value)})
                )
    return (stmt,)


def _with_reads_ahead(outer: For, ahead: dict[Load, Var], names: Names) -> Body:
    """What a lane would read again and again goes to a variable, and so to an array that is contiguous."""
    written = walk.written_by(outer.body)

    def rule(stmt: Stmt) -> Body:
        if not isinstance(stmt, For) or stmt.step != ONE or walk.has_loop(stmt.body):
            return (stmt,)
        if outer.counter in walk.variables(*walk.inputs(stmt)):
            return (stmt,)
        certain = (
            part for each in stmt.body for expr in walk.inputs(each) for part in always_evaluated(expr)
        )
        steady = {
            load: ahead.setdefault(load, names.variable(load.array.name, load.type))
            for load in certain
            if isinstance(load, Load)
            and outer.counter in walk.variables(load)
            and not walk.can_fault(load)
            and walk.storages(load).isdisjoint({stmt.counter, *written})
        }
        reads = tuple(Assign(variable, load) for load, variable in steady.items())
        loop = replace(stmt, body=walk.replace_expressions(stmt.body, steady))
        return (If(build.apply(Op.LT, stmt.start, stmt.stop), (*reads, loop)),) if steady else (stmt,)

    return walk.rewrite_statements(outer.body, rule)


def _is_one_loop(body: Body) -> bool:
    """isl may cut a loop into several, which lanes that wait for each other must not reach in turn."""
    match body:
        case (If(_, then, ()),):
            return _is_one_loop(then)
    return len(body) == 1 and isinstance(body[0], For)


@dataclass(frozen=True)
class _Lanes:
    outer: MarkedFor
    first: Var
    count: Expr
    names: Names
    #: For each variable whose value must outlast the other lanes' turns.
    arrays: dict[Var, Array] = field(default_factory=dict)

    @functools.cached_property
    def _changing(self) -> set[Var | Array]:
        return walk.written_by(self.outer.body)

    def _is_shared(self, stmt: Stmt) -> bool:
        """Whether the lanes can enter it together: at most their counters tell them apart."""
        if not isinstance(stmt, For | If) or not walk.has_loop([stmt]):
            return False
        header = walk.inputs(stmt)
        if not self._changing.isdisjoint(walk.storages(*header)) or walk.can_fault(*header):
            return False
        return not self._differs(stmt) or isinstance(stmt, If) or stmt.step == ONE

    def _differs(self, stmt: Stmt) -> bool:
        return self.outer.counter in walk.variables(*walk.inputs(stmt))

    def passed_on(self, body: Body) -> set[Var]:
        """The variables that a lane reads at the start of some turn."""
        found: set[Var] = set()
        for is_shared, run in itertools.groupby(body, self._is_shared):
            if is_shared:
                found.update(*(self.passed_on(inner) for stmt in run for inner in walk.bodies(stmt)))
            else:
                found |= live_before(run, frozenset(), {})
        return found

    def together(self, body: Body, is_hot: bool) -> Body:
        result: list[Stmt] = []
        for is_shared, run in itertools.groupby(body, self._is_shared):
            if is_shared:
                result += (new for stmt in run for new in self._shared(stmt, is_hot))
            else:
                result += self._in_turn(tuple(run), is_hot)
        return tuple(result)

    def _shared(self, stmt: Stmt, is_hot: bool) -> Iterator[Stmt]:
        if not self._differs(stmt):
            yield walk.map_bodies(stmt, lambda inner: self.together(inner, is_hot or isinstance(stmt, For)))
        elif isinstance(stmt, For):
            yield from self._ragged(stmt)
        elif isinstance(stmt, If):
            in_all = self.names.variable("in_all", Type.BOOL)
            yield Assign(in_all, build.TRUE)
            yield from self._in_turn((Update(in_all, Op.AND, stmt.condition),))
            yield If(in_all, self.together(stmt.then, is_hot), self._in_turn((stmt,)))

    def _ragged(self, inner: For) -> Iterator[Stmt]:
        """The lanes share the iterations that all of them have, and take those on either side in turn."""
        low, high = self.names.variable("low"), self.names.variable("high")
        yield from (Assign(low, build.const(INDEX.min)), Assign(high, build.const(INDEX.max)))
        yield from self._in_turn((Update(low, Op.MAX, inner.start), Update(high, Op.MIN, inner.stop)))
        yield Assign(high, build.maximum(low, high))
        yield from self._in_turn(self._edge(inner, inner.start, build.minimum(inner.stop, low)))
        yield replace(inner, start=low, stop=high, body=self.together(inner.body, is_hot=True))
        yield from self._in_turn(self._edge(inner, high, inner.stop))

    def _edge(self, inner: For, start: Expr, stop: Expr) -> Body:
        return unmarked((replace(inner, start=start, stop=stop, keep_rolled=True),))

    def _in_turn(self, body: Body, is_hot: bool = False) -> Body:
        def of_lane(lane: Expr) -> Body:
            own = {variable: Load(array, (lane,)) for variable, array in self.arrays.items()}
            return substituted(
                walk.replace_expressions(body, own), {self.outer.counter: build.add(self.first, lane)}
            )

        loop = self.outer.loop
        if is_hot and not loop.is_vector:
            return tuple(stmt for lane in range(loop.lanes) for stmt in of_lane(build.const(lane)))
        lane = self.names.variable("lane")
        keep_rolled = walk.has_loop(body)
        return (
            replace(
                self.outer,
                counter=lane,
                start=_ZERO,
                stop=self.count,
                body=of_lane(lane),
                keep_rolled=keep_rolled,
            ),
        )
