"""Proves that a function does the same on a window of one axis as on the whole, but near the window's ends.

It follows the loop IR with each integer as a function of the axis's length and of the position along it:

- A loop whose number of iterations depends on the length is a *sweep*. Its iterations must be independent,
  and touch the axis at bounded distances from their position.
- Whatever is stored, tested or counted must not change when an end of the axis moves, except within a margin.
- Outside sweeps the axis may be touched only near an end, and what is read there may be stored only there.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import islpy as isl

from polyacc.dask import forms, halos
from polyacc.dask.errors import Obstacle
from polyacc.dask.forms import N, Opaque, P, Side, Value
from polyacc.dask.halos import Effect, EndWrite, Halo, Repeat, Sweep
from polyacc.dask.states import State, joined
from polyacc.ir import (
    Allocate,
    Array,
    Assign,
    Block,
    Body,
    Check,
    Exit,
    Expr,
    For,
    Function,
    If,
    Load,
    Position,
    Stmt,
    Var,
    While,
    source_name,
    walk,
)
from polyacc.ir.evaluate import Values
from polyacc.model.context import budget, renew_budget
from polyacc.normalize.exits import free_exits

#: Shorter windows are not considered, so that slices' bounds are seldom clamped in them.
_SHORTEST = 8
#: What lies further from an end than this, and than half the axis, is not near it.
_NEAR = 16
_ABSOLUTE = "depends on the absolute position along it, or on its length"


@dataclass(frozen=True)
class Dimension:
    """A chunked axis, which several arrays may have."""

    length: int
    #: The function's inputs that follow the length, and by how much each exceeds it.
    members: Mapping[Var, int]

    @property
    def shortest(self) -> int:
        return min(self.length, _SHORTEST - min(0, *self.members.values()))


@dataclass(frozen=True)
class Reach:
    halo: Halo
    #: For each array that lies along the dimension: its axis, and by how much that is longer.
    axes: Mapping[Array, tuple[int, int]]


@dataclass(frozen=True)
class _Use:
    """A value that must be the same in a window as in the whole."""

    value: Value
    sweep: Sweep | None
    position: Position
    #: What the value is, in words.
    role: str
    #: The end at which it is stored, if it is.
    end: Side | None = None


def reach(
    function: Function,
    values: Values,
    along: Dimension,
    others: Sequence[Dimension],
    wanted: Collection[Array],
) -> Reach:
    """The halo is that of the `wanted` arrays. It holds for any window of the `others`. Raises Obstacle."""
    with budget():
        return _Walk(function, along).run(_at_the_call(function, values, along, others), wanted)


def _at_the_call(function: Function, values: Values, along: Dimension, others: Sequence[Dimension]) -> State:
    known: dict[Var, Value] = {
        each: forms.constant(int(values[each.name]))
        if each.name in values and not each.type.is_float
        else Opaque()
        for each in function.inputs
    }
    strides = walk.variables(*(stride for array in function.arrays for stride in array.strides))
    known |= {each: Opaque([N]) for each in strides if each.name not in values}
    where = N.ge_set(forms.constant(along.shortest))
    known |= {each: N.add(forms.constant(excess)) for each, excess in along.members.items()}
    for number, other in enumerate(others):
        length = forms.form(f"m{number}", f"m{number}")
        where &= length.ge_set(forms.constant(other.shortest)) & length.le_set(forms.constant(other.length))
        known |= {each: length.add(forms.constant(excess)) for each, excess in other.members.items()}
    return State(where, known, N.le_set(forms.constant(along.length)))


class _Walk:
    def __init__(self, function: Function, along: Dimension) -> None:
        self._function = function
        self._along = along
        self._axes: dict[Array, tuple[int, int]] = {}
        #: The contents of the other arrays, and the sweep in whose iterations each lives.
        self._contents: dict[Array, tuple[Opaque, Sweep | None]] = {}
        self._uses: list[_Use] = []
        self._effects: list[Effect] = []
        self._exits: dict[str, list[State]] = {}
        self._sweep: Sweep | None = None
        self._position = function.position
        self._loops = 0
        self._least_length: float = along.shortest
        #: How far from an end an element outside the sweeps may lie.
        self._end_reach: float = 0

    def run(self, state: State, wanted: Collection[Array]) -> Reach:
        for array in self._function.arrays:
            self._declare(array, state)
        if end := self._body(self._function.body, state):
            for result in self._function.results:
                self._use(end.value_of(result), end, "the result")
        for use in self._uses:
            self._settle(use)
        if left := next((array for array in wanted if array not in self._axes), None):
            raise Obstacle(self._function.position, f"`{source_name(left.name)}` does not lie along it")
        depths = halos.spread(self._effects, {array: excess for array, (_, excess) in self._axes.items()})
        before, after = (max([0, *(depths[array][side] for array in wanted)]) for side in (0, 1))
        if self._end_reach:  # What is read at a true end must be clear of the false one.
            self._require_length(self._end_reach + max(map(max, depths.values())))
        return Reach(Halo(int(before), int(after), int(self._least_length)), self._axes)

    def _refusal(self, reason: str) -> Obstacle:
        return Obstacle(self._position, reason)

    def _require_length(self, length: float) -> None:
        self._least_length = max(self._least_length, length)

    def _value(self, expr: Expr, state: State) -> Value:
        return state.evaluate(expr, self._load, lambda test, at: self._use(test, at, "a check"))

    def _use(self, value: Value, state: State, role: str, end: Side | None = None) -> None:
        self._uses.append(_Use(state.limited(value), self._sweep, self._position, role, end))

    def _settle(self, use: _Use) -> None:
        renew_budget()
        self._position = use.position
        for source in forms.sources(use.value):
            if isinstance(source, Opaque):
                if source.left_in:
                    name = source_name(source.left_in.name)
                    raise self._refusal(
                        f"`{name}` is passed from one position to the next, as in a reduction"
                    )
                if source.end and source.end != use.end:
                    raise self._refusal(
                        f"{use.role} comes from the {source.end} of the axis, but is not there"
                    )
            elif use.sweep:
                use.sweep.margins = forms.wider(use.sweep.margins, forms.margins(source))
                if math.inf in use.sweep.margins:
                    raise self._refusal(f"{use.role} {_ABSOLUTE}")
            else:
                self._require_length(forms.settled_length(source))
                if self._least_length == math.inf:
                    raise self._refusal(f"{use.role} {_ABSOLUTE}")

    def _declare(self, array: Array, state: State) -> None:
        for axis, extent in enumerate(self._value(each, state) for each in array.shape):
            excess = None if isinstance(extent, Opaque) else forms.only_value(extent.sub(N), state.where)
            if excess is None or self._sweep or self._axes.setdefault(array, (axis, excess))[0] != axis:
                self._use(extent, state, f"axis {axis} of `{source_name(array.name)}`")
        if array not in self._axes:
            self._contents[array] = Opaque(), self._sweep

    def _body(self, body: Body, state: State) -> State | None:
        """Gives None where no path reaches the end."""
        for stmt in body:
            renew_budget()
            self._position = stmt.position if stmt.position.line else self._position
            if state.where.is_empty() or not (after := self._statement(stmt, state)):
                return None
            state = after
        return state

    def _statement(self, stmt: Stmt, state: State) -> State | None:
        match stmt:
            case Assign(Var() as variable, value):
                return state.assigning({variable: self._value(value, state)})
            case Assign(Load() as element, value):
                self._store(element, self._value(value, state), state)
            case Allocate(array):
                self._declare(array, state)
            case Check(condition):
                self._use(self._value(condition, state), state, "a check")
            case If(condition, then, otherwise):
                self._use(self._value(condition, state), state, "a condition")
                arms = ((then, state.given(condition, True)), (otherwise, state.given(condition, False)))
                return joined([self._body(body, inside) for body, inside in arms], state)
            case Block(label, body):
                outer, self._exits = self._exits, {**self._exits, label: []}
                ends = [self._body(body, state), *self._exits[label]]
                self._exits = outer
                return joined(ends, state)
            case Exit(label):
                self._exits[label].append(state)
                return None
            case For():
                return self._for(stmt, state)
            case While():
                return self._repeat(stmt, state, state, math.inf)
            case _:
                raise self._refusal("this statement is beyond the analysis")
        return state

    def _for(self, loop: For, state: State) -> State:
        start, stop, step = (self._value(each, state) for each in (loop.start, loop.stop, loop.step))
        stride = forms.only_value(step, state.where)
        if isinstance(start, Opaque) or isinstance(stop, Opaque) or stride is None:
            counter = Opaque([state.limited(each) for each in (start, stop, step)])
            self._use(counter, state, "the length of this loop")
            return self._repeat(loop, state, state.assigning({loop.counter: counter}), math.inf)
        span = (stop.sub(start) if stride > 0 else start.sub(stop)).intersect_domain(state.where)
        if not self._sweep and forms.settled_length(span) == math.inf:
            return self._sweep_along(loop, state, start, stop, stride)
        self._use(span.max(forms.constant(0)), state, "the length of this loop")
        self._loops += 1
        number = forms.form(f"k{self._loops}", f"k{self._loops}")
        offset = number.mul(forms.constant(abs(stride)))
        inside = state.within(number.nonneg_set() & offset.lt_set(span))
        inside = inside.assigning({loop.counter: start.add(offset) if stride > 0 else start.sub(offset)})
        return self._repeat(loop, state, inside, forms.greatest(number, inside.where) + 1)

    def _repeat(self, loop: For | While, state: State, inside: State, times: float) -> State:
        """A variable that the loop changes has its value from before the loop, or from any iteration."""
        changed = (each for each in walk.written_by(loop.body) if isinstance(each, Var))
        carried = {each: Opaque([state.limited(state.value_of(each))]) for each in changed}
        inside = inside.assigning(carried)
        position, outer, self._effects = self._position, self._effects, []
        if isinstance(loop, While):
            self._use(self._value(loop.condition, inside), inside, "a condition")
        if end := self._body(loop.body, inside):
            for variable, value in carried.items():
                value.sources.append(end.limited(end.value_of(variable)))
        self._effects = [*outer, Repeat(position, times, self._effects)]
        return state.assigning(carried)

    def _sweep_along(self, loop: For, state: State, start: isl.PwAff, stop: isl.PwAff, stride: int) -> State:
        if abs(stride) != 1:
            raise self._refusal(f"which elements a loop with a step of {stride} takes {_ABSOLUTE}")
        if free_exits(loop.body):
            raise self._refusal("this loop along it can be left early")
        self._sweep = sweep = Sweep()
        position = self._position
        runs = P.ge_set(start) & P.lt_set(stop) if stride > 0 else P.le_set(start) & P.gt_set(stop)
        self._use(runs.indicator_function(), state, "the range of this loop")
        changed = (each for each in walk.written_by(loop.body) if isinstance(each, Var))
        state = state.assigning({each: Opaque(left_in=each) for each in changed})
        self._body(loop.body, state.within(runs).assigning({loop.counter: P}))
        for array, offset in sweep.writes.items():
            if sweep.reads.get(array, (offset, offset)) != (offset, offset):
                name = source_name(array.name)
                raise Obstacle(position, f"this loop reads `{name}` where other iterations write it")
        self._sweep = None
        self._effects.append(sweep)
        return state

    def _load(self, element: Load, state: State) -> Value:
        index = self._index(element, state)
        if index is None:
            return self._contents[element.array][0] if element.array in self._contents else Opaque()
        if not self._sweep:
            return Opaque(end=self._end(element, index)[0])
        low, high = self._offsets(element, index, state)
        known = self._sweep.reads.get(element.array, (low, high))
        self._sweep.reads[element.array] = min(low, known[0]), max(high, known[1])
        return Opaque()

    def _store(self, element: Load, value: Value, state: State) -> None:
        array, name = element.array, source_name(element.array.name)
        index, role = self._index(element, state), f"what is stored in `{name}`"
        if index is None:
            contents, owner = self._contents[array]
            if owner is not self._sweep:
                raise self._refusal(f"`{name}` is written at many of its positions, as in a reduction")
            contents.sources.append(state.limited(value))
        elif self._sweep:
            low, high = self._offsets(element, index, state)
            if low != high or self._sweep.writes.setdefault(array, int(low)) != low:
                raise self._refusal(f"an iteration writes `{name}` where others may")
            self._use(value, state, role)
        else:
            side, depth = self._end(element, index)
            self._effects.append(EndWrite(array, side, depth))
            self._use(value, state, role, side)

    def _index(self, element: Load, state: State) -> isl.PwAff | None:
        """The subscript along the axis, if the array has that."""
        indices = [state.limited(self._value(each, state)) for each in element.indices]
        found = indices.pop(self._axes[element.array][0]) if element.array in self._axes else None
        for index in indices:
            self._use(index, state, _subscript(element))
        if isinstance(found, Opaque):
            raise self._refusal(f"{_subscript(element)} is periodic, comes from data, or is not affine")
        return found

    def _offsets(self, element: Load, index: isl.PwAff, state: State) -> tuple[float, float]:
        offset = index.sub(P)
        low, high = forms.least(offset), forms.greatest(offset)
        if low == -math.inf or high == math.inf:
            reason = "wraps around, or is otherwise at no fixed distance from the loop's position"
            raise self._refusal(f"{_subscript(element)} {reason}")
        self._use(offset, state, _subscript(element))
        return low, high

    def _end(self, element: Load, index: isl.PwAff) -> tuple[Side, float]:
        """The end that an element outside the sweeps is near, and how many elements lie up to it."""
        distances: dict[Side, isl.PwAff] = {"start": index.add(forms.constant(1)), "end": N.sub(index)}
        for side, distance in distances.items():
            depth, length = forms.greatest(distance), forms.settled_length(distance)
            if length < math.inf and depth <= max(_NEAR, self._along.length // 2):
                self._require_length(length)
                self._end_reach = max(self._end_reach, depth, 1)
                return side, depth
        raise self._refusal(
            f"{_subscript(element)} is neither near an end nor in a loop over the axis's length"
        )


def _subscript(element: Load) -> str:
    return f"a subscript of `{source_name(element.array.name)}`"
