"""A statement's place in a nest: the numbers of its instances, and the code that runs one of them again."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from polyacc.ir import Array, Body, Expr, For, If, Load, Names, Op, Stmt, Type, Var, build, walk
from polyacc.model.context import symbol
from polyacc.model.ranges import static_extremes
from polyacc.model.scope import Scope
from polyacc.normalize.slices import fresh_copy, leading_to, outside_inputs
from polyacc.normalize.witness import ROUTINE

#: No affine loop has more iterations.
_LONGEST_LOOP = 1 << 42
_MOST_INSTANCES = 1 << 56


@dataclass(frozen=True)
class Rewrite:
    """What stands for some statements of a nest, and the code around the nest."""

    #: By the identity of each statement.
    inside: Mapping[int, Body]
    before: Body
    after: Body
    #: For `explain`: the loop's fate, and how it comes by it.
    fate: str
    reason: str


@dataclass(frozen=True)
class _Level:
    #: A loop, or a branch.
    control: For | If
    #: What comes first in its body, or in the arm taken.
    before: Body
    inside: Scope


@dataclass(frozen=True)
class Numbering:
    """Numbers the iterations of a nest from 0, in the source's order."""

    counters: tuple[Var, ...]
    starts: tuple[Expr, ...]
    extents: tuple[Expr, ...]

    @property
    def count(self) -> Expr:
        return build.mul(*self.extents)

    @property
    def number(self) -> Expr:
        number: Expr = build.const(0)
        for counter, start, extent in zip(self.counters, self.starts, self.extents, strict=True):
            number = build.add(build.mul(number, extent), build.sub(counter, start))
        return number

    def iteration(self, number: Expr) -> dict[Var, Expr]:
        values = {}
        for depth in reversed(range(len(self.counters))):
            offset = build.apply(Op.TRUNC_MOD, number, self.extents[depth]) if depth else number
            values[self.counters[depth]] = build.add(self.starts[depth], offset)
            number = build.apply(Op.TRUNC_DIV, number, self.extents[depth])
        return values


@dataclass(frozen=True)
class Nested:
    """A statement under affine loops and any conditions."""

    stmt: Stmt
    #: From the nest's own loop inwards.
    levels: tuple[_Level, ...]

    @property
    def scope(self) -> Scope:
        return self.levels[-1].inside

    @property
    def loops(self) -> tuple[For, ...]:
        return tuple(level.control for level in self.levels if isinstance(level.control, For))

    @property
    def depends_on_data(self) -> bool:
        """Whether the data decides if it runs."""
        branches = (level for level in self.levels if isinstance(level.control, If))
        return not all(level.inside.knows(walk.inputs(level.control)[0]) for level in branches)

    @property
    def changing(self) -> set[Var | Array]:
        return walk.written_by(self.loops[:1]) | {loop.counter for loop in self.loops}

    def numbering(self) -> Numbering | None:
        scope, counters = self.scope, tuple(loop.counter for loop in self.loops)
        starts, extents = [], []
        count: Expr = build.const(1, Type.I128)
        for loop in self.loops:
            if limits := static_extremes(scope, symbol(scope.symbols.name(loop.counter))):
                starts.append(limits[0])
                extents.append(build.add(build.sub(limits[1], limits[0]), 1))
            elif loop is self.loops[0]:
                starts.append(loop.start)
                extents.append(build.const(_LONGEST_LOOP))
            else:
                return None
            count = build.mul(count, build.cast(extents[-1], Type.I128))
            if not scope.witness.assume(build.apply(Op.LE, count, _MOST_INSTANCES), ROUTINE):
                return None
        return Numbering(counters, tuple(starts), tuple(extents))

    def again(
        self, stmt: Stmt, at: Mapping[Var, Expr], shared: Collection[Var | Array], names: Names
    ) -> Body | None:
        """Runs `stmt` after the nest, as in one iteration. It alone uses the `shared` scalars and arrays.

        None if it needs something that a later iteration changes, or that an earlier one passes on.
        """
        code: Body = (stmt,)
        for level in reversed(self.levels):
            wanted = set(map(id, code))
            code = leading_to((*level.before, *code), lambda each: id(each) in wanted)  # noqa: B023 (called at once)
            if isinstance(level.control, For):
                changed = outside_inputs(code) & walk.written_by([level.control])
                if not all(item in shared or self._stays_as_seen(item, code[:-1]) for item in changed):
                    return None
        return fresh_copy(code, names, at, shared)

    def _stays_as_seen(self, item: Var | Array, earlier: Body) -> bool:
        """Whether each iteration has an element of its own, and has finished with it by the statement."""
        nest = self.loops[:1]
        places = {place for place in walk.places(nest) if walk.storage(place) == item}
        before = [stmt for level in self.levels for stmt in level.before]
        return (
            len(places) == 1
            and isinstance(place := places.pop(), Load)
            and {loop.counter for loop in self.loops} <= set(place.indices)
            and all(map(self.scope.knows, place.indices))
            and item not in walk.read_by(earlier)
            and len(walk.writers(before, item)) == len(walk.writers(nest, item))
        )


def nested_statements(loop: For, around: Scope) -> Iterator[Nested]:
    def visit(stmt: Stmt, scope: Scope, levels: tuple[_Level, ...]) -> Iterator[Nested]:
        if not isinstance(stmt, For | If):
            return
        scopes = scope.branches(stmt.condition) if isinstance(stmt, If) else (scope.inside(stmt),)
        for body, inside in zip(walk.bodies(stmt), scopes, strict=True):
            for at, inner in enumerate(body if inside else ()):
                assert inside is not None
                path = (*levels, _Level(stmt, body[:at], inside))
                yield Nested(inner, path)
                yield from visit(inner, inside, path)

    return visit(loop, around, ())
