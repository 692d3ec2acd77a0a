"""Cuts a run of loop nests into the statements that are scheduled.

A statement is any piece of IR under affine loops and conditions. What is not affine (a `while`, a loop
with a `break` or with bounds read from memory) stays whole inside one statement.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import islpy as isl

from polyacc.ir import (
    Allocate,
    Array,
    Assign,
    Body,
    Const,
    Expr,
    For,
    If,
    Names,
    Stmt,
    Type,
    Var,
    build,
    walk,
)
from polyacc.model.context import tuple_of
from polyacc.model.independent import independent_parts
from polyacc.model.scope import Scope
from polyacc.normalize.exits import free_exits
from polyacc.normalize.short_loops import SHORT_LOOP

#: Dependences and scheduling cost at least the square of this.
MOST_STATEMENTS = 40


@dataclass(frozen=True, eq=False)
class Statement:
    #: Its place in source order.
    number: int
    body: Body
    loops: tuple[For, ...]
    scope: Scope

    @property
    def name(self) -> str:
        return f"S{self.number}"

    @property
    def counters(self) -> tuple[Var, ...]:
        return tuple(loop.counter for loop in self.loops)

    @property
    def instance(self) -> isl.MultiId:
        return tuple_of(self.name, [self.scope.symbols.name(counter) for counter in self.counters])

    @property
    def domain(self) -> isl.Set:
        return self.scope.domain.unbind_params(self.instance)

    def is_short(self, depth: int) -> bool:
        """Whether a loop has a few iterations in every call, as one over three coordinates has."""
        start, stop = self.loops[depth].start, self.loops[depth].stop
        return isinstance(start, Const) and isinstance(stop, Const) and stop.value - start.value <= SHORT_LOOP

    def __repr__(self) -> str:
        return self.name


def common_depth(statements: Iterable[Statement]) -> int:
    """How many loops they all share."""
    levels = zip(*(statement.counters for statement in statements), strict=False)
    return sum(1 for _ in itertools.takewhile(lambda counters: len(set(counters)) == 1, levels))


@dataclass
class Cut:
    statements: list[Statement] = field(default_factory=list)
    #: For each private scalar and local array, the counter of the loop in whose iterations it lives.
    owners: dict[Var | Array, Var] = field(default_factory=dict)


def cut(body: Body, scope: Scope, owners: Mapping[Var, Var], names: Names, finely: bool) -> Cut:
    """As finely as the limit on statements allows. `body` has no `Allocate` or exit outside its loops."""
    depth = _depth(body)
    for fine, open_depth in [(finely, depth), *((False, d) for d in range(depth, 0, -1))]:
        cutter = _Cutter(body, owners, names, fine, open_depth)
        cutter.visit(body, (), scope, build.TRUE)
        if len(cutter.result.statements) <= MOST_STATEMENTS:
            break
    return cutter.result


def _depth(body: Body) -> int:
    inner = (isinstance(stmt, For) + _depth(nested) for stmt in body for nested in walk.bodies(stmt))
    return max(inner, default=0)


def _mentions(body: Iterable[Stmt]) -> Counter[Var]:
    return Counter(place for place in walk.places(body) if isinstance(place, Var))


class _Cutter:
    def __init__(
        self, body: Body, owners: Mapping[Var, Var], names: Names, fine: bool, open_depth: int
    ) -> None:
        self._mentions = _mentions(body)
        self._names = names
        self._fine = fine
        #: The body of a loop this deep is one statement.
        self._open_depth = open_depth
        self.result = Cut(owners={item: owners[item] for item in self._mentions if item in owners})

    def visit(self, body: Body, loops: tuple[For, ...], scope: Scope, predicate: Expr) -> None:
        if not self._fine and len(loops) >= self._open_depth > 0:
            self._add(body, loops, scope, predicate)
            return
        for is_plain, group in itertools.groupby(body, lambda stmt: not walk.has_loop([stmt])):
            if not is_plain:
                for stmt in group:
                    self._visit_nest(stmt, loops, scope, predicate)
                continue
            run = tuple(stmt for stmt in group if not self._claim_array(stmt, loops))
            for piece in self._pieces(run, loops[-1].counter) if self._fine and loops else [run]:
                self._visit_plain(piece, loops, scope, predicate)

    def _claim_array(self, stmt: Stmt, loops: tuple[For, ...]) -> bool:
        if isinstance(stmt, Allocate):
            self.result.owners[stmt.array] = loops[-1].counter
        return isinstance(stmt, Allocate)

    def _pieces(self, run: Body, counter: Var) -> Iterable[Body]:
        """Cuts wherever no temporary of this run alone is still needed."""
        each = [_mentions([stmt]) for stmt in run]
        own = self._temporaries(sum(each, Counter[Var]()))
        last_use = {item: at for at, mentions in enumerate(each) for item in mentions if item in own}
        start = end = 0
        for at, mentions in enumerate(each):
            end = max([end, at, *(last_use[item] for item in mentions if item in own)])
            if at == end:
                yield from self._parts(run[start : at + 1], counter)
                start = at + 1

    def _temporaries(self, mentions: Counter[Var]) -> set[Var]:
        return {v for v, count in mentions.items() if v in self.result.owners and count == self._mentions[v]}

    def _parts(self, piece: Body, counter: Var) -> list[Body]:
        own = {each for each in self._temporaries(_mentions(piece)) if self.result.owners[each] == counter}
        parts = independent_parts(piece, own, self._names)
        if len(parts) > 1:
            copies = walk.written_by(itertools.chain(*parts)) - walk.written_by(piece)
            self.result.owners |= dict.fromkeys(sorted(copies, key=lambda copy: copy.name), counter)
        return parts

    def _visit_plain(self, piece: Body, loops: tuple[For, ...], scope: Scope, predicate: Expr) -> None:
        match piece:
            # A condition with several cases would multiply the generated loops; it does as well in place.
            case (If(condition, then, ()),) if loops:
                holds = scope.condition(condition)
                if holds is not None and holds.n_basic_set() <= 1:
                    self.visit(then, loops, scope.restricted(holds), predicate)
                    return
        self._add(piece, loops, scope, predicate)

    def _visit_nest(self, stmt: Stmt, loops: tuple[For, ...], scope: Scope, predicate: Expr) -> None:
        if isinstance(stmt, For) and not free_exits(stmt.body) and (inside := scope.inside(stmt)):
            self.visit(stmt.body, (*loops, stmt), inside, predicate)
        elif isinstance(stmt, If) and loops:
            holds, fails = scope.branches(stmt.condition)
            if scope.condition(stmt.condition) is not None:
                predicates = [predicate, predicate]
            else:
                test = self._lasting_test(stmt, loops, scope, predicate)
                predicates = [build.all_of([predicate, each]) for each in (test, build.negate(test))]
            self.visit(stmt.then, loops, holds, predicates[0])
            self.visit(stmt.otherwise, loops, fails, predicates[1])
        else:
            self._add((stmt,), loops, scope, predicate)

    def _lasting_test(self, branch: If, loops: tuple[For, ...], scope: Scope, predicate: Expr) -> Expr:
        """The branch's condition, in a form that each statement under it can evaluate again."""
        reads = walk.read_by([If(branch.condition, ())])
        if not walk.can_fault(branch.condition) and reads.isdisjoint(walk.written_by([branch])):
            return branch.condition
        flag = self._names.variable("taken", Type.BOOL)
        self.result.owners[flag] = loops[-1].counter
        self._add((Assign(flag, branch.condition, position=branch.position),), loops, scope, predicate)
        return flag

    def _add(self, body: Body, loops: tuple[For, ...], scope: Scope, predicate: Expr) -> None:
        if body and not scope.domain.is_empty():
            guarded = body if predicate == build.TRUE else (If(predicate, body, position=body[0].position),)
            self.result.statements.append(Statement(len(self.result.statements), guarded, loops, scope))
