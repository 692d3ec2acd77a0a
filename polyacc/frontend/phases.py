"""Resolves names that are rebound among a few arrays, such as buffers swapped in a time loop.

A front end gives each such name an integer variable, its tag, and branches on that at every use. A tag is
assigned only constants, other tags and selections of those. That code is right as it stands, but hides which
array a loop touches. This pass moves the branches outwards, until each version of a nest names its arrays:

    for t in range(steps):
        if t % 2 == 0: sweep(a, b)
        else:          sweep(b, a)
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from polyacc.ir import (
    Allocate,
    Assign,
    Block,
    Body,
    Check,
    Const,
    Exit,
    Expr,
    For,
    If,
    Names,
    Op,
    Select,
    Stmt,
    Var,
    While,
    build,
    walk,
)

_MOST_STATES = 64
_LONGEST_PERIOD = 6
_MOST_PEELED = 2
#: Each loop around a swap multiplies the visits to the statements in it.
_MOST_VISITS = 20_000

#: A value for each tag.
_State = tuple[int, ...]
_States = frozenset[_State]


class _TooComplex(Exception):
    pass


def specialise(body: Body, tags: Collection[Var]) -> Body:
    if not tags:
        return body
    try:
        return _Specialiser(tags).body(body, frozenset({(0,) * len(tags)}))[0]
    except _TooComplex:
        return body


def _chain(conditions: Sequence[Expr], versions: Sequence[Body], like: Stmt) -> Body:
    """The first version whose condition holds, or else the last."""
    result = versions[-1]
    for condition, version in zip(conditions[-2::-1], versions[-2::-1], strict=True):
        result = (If(condition, version, result, position=like.position),)
    return result


class _Specialiser:
    def __init__(self, tags: Collection[Var]) -> None:
        self._slots = {tag: slot for slot, tag in enumerate(sorted(tags, key=lambda tag: tag.name))}
        self._names = Names("phase")
        self._visits = 0
        self._at_exit: dict[str, _States] = defaultdict(frozenset)

    def body(self, body: Body, states: _States) -> tuple[Body, _States]:
        """The code for these states on entry, and the states at its end."""
        result: list[Stmt] = []
        for stmt in body:
            new, states = self._versions(stmt, states) if states else ((stmt,), states)
            self._visits += 1
            if len(states) > _MOST_STATES or self._visits > _MOST_VISITS:
                raise _TooComplex
            result += new
        return tuple(result), states

    def _read_first(self, body: Body) -> list[Var]:
        """The tags whose values on entry matter."""
        read: set[Var] = set()
        assigned: set[object] = set()
        for stmt in body:
            inner = (tag for part in walk.bodies(stmt) for tag in self._read_first(part))
            read |= {*walk.variables(*walk.inputs(stmt)), *inner} - assigned
            assigned.update(walk.targets(stmt))
        return [tag for tag in self._slots if tag in read]

    def _groups(self, states: _States, tags: Sequence[Var]) -> dict[_State, _States]:
        groups: dict[_State, _States] = defaultdict(frozenset)
        for state in sorted(states):
            groups[tuple(state[self._slots[tag]] for tag in tags)] |= {state}
        return groups

    def _simplify(self, expr: Expr, states: _States) -> Expr:
        values = {tag: {state[slot] for state in states} for tag, slot in self._slots.items()}
        known = {tag: build.const(min(seen), tag.type) for tag, seen in values.items() if len(seen) == 1}
        return build.substitute(expr, known)

    def _versions(self, stmt: Stmt, states: _States) -> tuple[Body, _States]:
        if isinstance(stmt, Assign) and isinstance(stmt.target, Var) and stmt.target in self._slots:
            slot = self._slots[stmt.target]
            after = frozenset(
                (*state[:slot], value, *state[slot + 1 :])
                for state in states
                for value in _outcomes(self._simplify(stmt.value, frozenset({state})))
            )
            return (replace(stmt, value=self._simplify(stmt.value, states)),), after
        tags = self._read_first((stmt,))
        groups = self._groups(states, tags)
        telling = self._telling(states, tags)
        conditions = [
            build.all_of(build.apply(Op.EQ, tag, values[tags.index(tag)]) for tag in telling)
            for values in groups
        ]
        versions, ends = zip(*(self._statement(stmt, group) for group in groups.values()), strict=True)
        return _chain(conditions, versions, stmt), frozenset().union(*ends)

    def _telling(self, states: _States, tags: Sequence[Var]) -> list[Var]:
        """Those of the tags that are enough to tell all their values."""
        chosen: list[Var] = []
        for tag in tags:
            if len(self._groups(states, [*chosen, tag])) > len(self._groups(states, chosen)):
                chosen.append(tag)
        return chosen

    def _statement(self, stmt: Stmt, states: _States) -> tuple[Body, _States]:
        """`states` agree on the tags that the statement reads first."""
        if isinstance(stmt, While):
            body, states = self._repeat(stmt.body, states)
            return (replace(stmt, condition=self._simplify(stmt.condition, states), body=body),), states
        stmt = walk.map_expressions(stmt, lambda expr: self._simplify(expr, states))
        match stmt:
            case If(Const(value), then, otherwise):
                return self.body(then if value else otherwise, states)
            case If(_, then, otherwise):
                (then, left), (otherwise, right) = self.body(then, states), self.body(otherwise, states)
                return (replace(stmt, then=then, otherwise=otherwise),), left | right
            case Block(label, body):
                outer = self._at_exit.pop(label, frozenset())
                body, states = self.body(body, states)
                states, self._at_exit[label] = states | self._at_exit[label], outer
                return (replace(stmt, body=body),), states
            case Exit(label):
                self._at_exit[label] |= states
                return (stmt,), frozenset()
            case For():
                body, after = self._repeat(stmt.body, states)
                return self._by_phase(stmt, states) or self._peeled(stmt, states) or (
                    replace(stmt, body=body),
                ), after
            case Check(Const(True)):
                return (), states
        return (stmt,), states

    def _repeat(self, body: Body, states: _States) -> tuple[Body, _States]:
        while True:
            result, after = self.body(body, states)
            if after <= states:
                return result, states
            states |= after

    def _by_phase(self, loop: For, states: _States) -> Body | None:
        """The loop with a body for each phase, if its tags go round a cycle."""
        tags = [tag for tag in self._read_first(loop.body) if tag in walk.written_by(loop.body)]
        cycle: list[_State] = []
        versions: list[Body] = []
        while tags and len(groups := self._groups(states, tags)) == 1 and len(cycle) <= _LONGEST_PERIOD:
            (values,) = groups
            if cycle and values == cycle[0]:
                return self._phased(loop, tags, cycle, versions)
            version, states = self.body(loop.body, states)
            cycle.append(values)
            versions.append(version)
        return None

    def _peeled(self, loop: For, states: _States, most: int = _MOST_PEELED) -> Body | None:
        """The first iterations apart, if the tags go round a cycle, or stay as they are, only after them."""
        tags = [tag for tag in self._read_first(loop.body) if tag in walk.written_by(loop.body)]
        if not (most and tags) or len(self._groups(states, tags)) > 1 or loop.step != build.const(1):
            return None
        first, states = self.body(loop.body, states)
        start, stop = (self._names.variable(name) for name in ("start", "stop"))
        second = build.add(start, 1)
        later = replace(loop, start=second, stop=stop)
        rest = self._by_phase(later, states) or self._peeled(later, states, most - 1)
        if rest is None:
            return None
        counter = self._names.variable(loop.counter.name)
        once = _renamed(first, {loop.counter: counter})
        both = (For(counter, start, second, loop.step, once, position=loop.position), *rest)
        return (
            Assign(start, loop.start, position=loop.position),
            Assign(stop, loop.stop, position=loop.position),
            If(build.apply(Op.LT, start, stop), both, position=loop.position),
        )

    def _phased(self, loop: For, tags: list[Var], cycle: list[_State], versions: list[Body]) -> Body:
        def phases(iteration: Expr) -> list[Expr]:
            phase = build.apply(Op.FLOOR_MOD, iteration, len(cycle))
            return [build.apply(Op.EQ, phase, number) for number in range(len(cycle))]

        start, step, trips = (self._names.variable(name) for name in ("start", "step", "trips"))
        count = build.apply(Op.NEG, build.apply(Op.FLOOR_DIV, build.sub(loop.start, loop.stop), loop.step))
        before = [(start, loop.start), (step, loop.step), (trips, build.apply(Op.MAX, count, 0))]
        iteration = build.apply(Op.FLOOR_DIV, build.sub(loop.counter, start), step)
        iteration = build.substitute(
            iteration, {name: value for name, value in before if isinstance(value, Const)}
        )
        after = []
        for number, tag in enumerate(tags):
            value: Expr = build.const(cycle[-1][number], tag.type)
            for condition, values in zip(phases(trips)[:-1], cycle, strict=False):
                value = build.select(condition, build.const(values[number], tag.type), value)
            after.append(Assign(tag, value, position=loop.position))
        return (
            *(Assign(name, value, position=loop.position) for name, value in before),
            replace(loop, body=_chain(phases(iteration), versions, loop)),
            *after,
        )


def _renamed(body: Body, new: Mapping[Var, Expr]) -> Body:
    """The shapes of the arrays that it allocates follow too."""
    allocated = (stmt.array for stmt in walk.statements(body) if isinstance(stmt, Allocate))
    arrays = {
        array: build.dense_array(
            array.name, array.type, [build.substitute(extent, new) for extent in array.shape]
        )
        for array in allocated
    }
    return walk.rewrite_statements(
        walk.replace_expressions(body, new), lambda stmt: [walk.replace_arrays(stmt, arrays)]
    )


def _outcomes(value: Expr) -> set[int]:
    if isinstance(value, Select):
        return _outcomes(value.then) | _outcomes(value.otherwise)
    assert isinstance(value, Const), "a tag is assigned only constants, tags and selections of them"
    return {int(value.value)}
