"""Removes the local arrays that only hold a formula's values.

    for i: t[i] = a[i + 1] - a[i]           becomes         for i: b[i] = 2 * (a[i + 1] - a[i])
    for i: b[i] = 2 * t[i]

No two arrays may overlap.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from polyacc.ir import (
    Allocate,
    Apply,
    Array,
    Assign,
    Body,
    Call,
    Expr,
    For,
    Load,
    Op,
    Select,
    Stmt,
    Var,
    While,
    build,
    walk,
)
from polyacc.model.context import renew_budget
from polyacc.model.scope import Scope
from polyacc.normalize.propagate import propagate

#: Of a statement into which a formula is copied more than once.
_MOST_ELEMENTS = 32
_MOST_OPERATIONS = 400
_DIVISIONS = (Op.DIV, Op.FLOOR_DIV, Op.FLOOR_MOD, Op.TRUNC_DIV, Op.TRUNC_MOD, Op.POW)


@dataclass(frozen=True)
class _Formula:
    """What a nest stores in each element of an array."""

    array: Array
    loops: tuple[For, ...]
    #: They write only variables.
    steps: Body
    value: Expr

    def code_for(self, read: Load) -> tuple[Body, Expr]:
        indices = {loop.counter: index for loop, index in zip(self.loops, read.indices, strict=True)}
        steps = walk.rewrite_statements(
            self.steps, lambda step: [walk.map_expressions(step, lambda e: build.substitute(e, indices))]
        )
        return steps, build.substitute(self.value, indices)


@dataclass(frozen=True)
class _Read:
    load: Load
    stmt: Stmt
    #: The statements around it, up to the body in which the formula stands.
    around: tuple[Stmt, ...]

    @property
    def is_repeated(self) -> bool:
        """Whether it may read an element several times."""
        loops = [stmt for stmt in (*self.around, self.stmt) if isinstance(stmt, For | While)]
        used = walk.variables(*self.load.indices)
        return len(loops) > len(self.load.indices) or any(
            isinstance(loop, While) or loop.counter not in used for loop in loops
        )


def remove_temporaries(body: Body, scope: Scope) -> Body:
    candidates = {s.array for s in walk.statements(body) if isinstance(s, Allocate) and s.is_written_whole}
    writers = Counter(walk.storage(place) for stmt in walk.statements(body) for place in walk.targets(stmt))
    candidates = {array for array in candidates if writers[array] == 1}
    if not candidates:
        return body
    body = propagate(body, scope.witness)
    body = propagate(body, scope.witness)
    confined = set(_confined(body, candidates, _reads_in(body)))
    removed: set[Array] = set()

    def visit(stmts: Body, scope: Scope, in_loop: bool) -> Body:
        done: list[Stmt] = []
        rest = [
            walk.map_bodies(stmt, lambda inner: visit(inner, *inside(stmt, scope, in_loop)))  # noqa: B023
            for stmt in stmts
        ]
        while rest:
            stmt, *rest = rest
            formula = _formula(stmt)
            if formula and formula.array in confined and (fused := _fused(formula, rest, scope, in_loop)):
                removed.add(formula.array)
                rest = fused
            else:
                done.append(stmt)
        return tuple(done)

    return walk.rewrite_statements(
        visit(body, scope, False),
        lambda stmt: [] if isinstance(stmt, Allocate) and stmt.array in removed else [stmt],
    )


def inside(stmt: Stmt, scope: Scope, in_loop: bool) -> tuple[Scope, bool]:
    """The scope of a statement's bodies, and whether a loop is around them."""
    inner = scope.inside(stmt) if isinstance(stmt, For) else None
    return inner or scope, in_loop or isinstance(stmt, For | While)


def _reads_in(body: Sequence[Stmt]) -> Counter[Array]:
    return Counter(expr.array for expr in walk.expressions(body) if isinstance(expr, Load))


def _confined(body: Body, candidates: set[Array], everywhere: Counter[Array]) -> Iterator[Array]:
    """The arrays that are read only by the statements that follow their formula in its own body."""
    later: Counter[Array] = Counter()
    for stmt in reversed(body):
        formula = _formula(stmt)
        if formula and formula.array in candidates and later[formula.array] == everywhere[formula.array]:
            yield formula.array
        later += _reads_in([stmt])
        for inner in walk.bodies(stmt):
            yield from _confined(inner, candidates, everywhere)


def _nest(stmt: Stmt) -> tuple[tuple[For, ...], Body]:
    """The perfectly nested loops, and what they hold."""
    loops = []
    body: Body = (stmt,)
    while len(body) == 1 and isinstance(body[0], For):
        loops.append(body[0])
        body = body[0].body
    return tuple(loops), body


def _formula(stmt: Stmt) -> _Formula | None:
    loops, body = _nest(stmt)
    match body:
        case (*steps, Assign(Load(array, indices), value)) if indices == tuple(n.counter for n in loops):
            if all(isinstance(written, Var) for written in walk.written_by(steps)):
                return _Formula(array, loops, tuple(steps), value)
    return None


def _reads_of(array: Array, stmt: Stmt, around: tuple[Stmt, ...] = ()) -> Iterator[_Read]:
    for expr in dict.fromkeys(walk.subexpressions(*walk.inputs(stmt))):
        if isinstance(expr, Load) and expr.array == array:
            yield _Read(expr, stmt, around)
    for body in walk.bodies(stmt):
        for inner in body:
            yield from _reads_of(array, inner, (*around, stmt))


def _fused(formula: _Formula, following: list[Stmt], scope: Scope, in_loop: bool) -> list[Stmt] | None:
    """The statements with the formula in place of its array, if that is right and worth while."""
    found = {number: list(_reads_of(formula.array, stmt)) for number, stmt in enumerate(following)}
    readers = [number for number, reads in found.items() if reads]
    reads = [read for number in readers for read in found[number]]
    if not reads or not _pays(formula, reads, len(readers), in_loop):
        return None
    code = (*formula.steps, Assign(Var("", formula.value.type), formula.value))
    operands, last = walk.read_by(code), readers[-1]
    if not operands.isdisjoint(walk.written_by(following[:last])):
        return None
    if _overwrites(following[last], formula, found[last], operands, scope):
        return None

    def replaced(expr: Expr) -> Expr:
        return formula.code_for(expr)[1] if isinstance(expr, Load) and expr.array == formula.array else expr

    def rule(stmt: Stmt) -> Body:
        is_reader = any(not read.around for read in _reads_of(formula.array, stmt))
        steps = formula.code_for(reads[0].load)[0] if is_reader else ()
        return (*steps, walk.map_expressions(stmt, lambda expr: walk.rewrite(expr, replaced)))

    if len(reads) > 1 and not all(_is_moderate(*rule(read.stmt)) for read in reads):
        return None
    return [
        new
        for number, stmt in enumerate(following)
        for new in (walk.rewrite_statements((stmt,), rule) if found[number] else (stmt,))
    ]


def _is_moderate(stmt: Stmt) -> bool:
    operations = list(_operations(*walk.inputs(stmt)))
    elements = {expr for expr in operations if isinstance(expr, Load)}
    return len(operations) <= _MOST_OPERATIONS and len(elements) <= _MOST_ELEMENTS


def _operations(*roots: Expr) -> Iterator[Expr]:
    """All but the arithmetic of subscripts."""
    for expr in roots:
        yield expr
        yield from _operations(*(() if isinstance(expr, Load) else walk.operands(expr)))


def _pays(formula: _Formula, reads: Sequence[_Read], nests: int, in_loop: bool) -> bool:
    if formula.steps or walk.can_fault(formula.value):
        return len(reads) == 1 and _can_take_steps(formula, reads[0])
    if len(reads) == 1 and not reads[0].is_repeated:
        return True
    operations = list(_operations(formula.value))
    if any(isinstance(e, Call) or (isinstance(e, Apply) and e.op in _DIVISIONS) for e in operations):
        return False
    loads = {expr for expr in walk.subexpressions(formula.value) if isinstance(expr, Load)}
    # A short vector in a loop would be private memory of each thread.
    most_loads = 2 if in_loop and len(formula.loops) == 1 else 1
    if len(loads) > most_loads and any(read.is_repeated for read in reads):
        return False
    # Two copies may fuse their multiplications differently, and `x == x.max()` must hold somewhere.
    has_product = any(isinstance(e, Apply) and e.op is Op.MUL and e.type.is_float for e in operations)
    if nests > 1 and has_product and not all(map(_is_store, (read.stmt for read in reads))):
        return False
    streams = len({load.array for load in loads})
    return nests * streams <= streams + 1 + nests


def _is_store(stmt: Stmt) -> bool:
    return isinstance(stmt, Assign) and isinstance(stmt.target, Load)


def _can_take_steps(formula: _Formula, read: _Read) -> bool:
    """Whether the read is made once for each element that the formula's code could raise an error for."""
    if not read.around or not isinstance(read.stmt, Assign):
        return False
    loops, body = _nest(read.around[0])
    arms = (e for e in walk.subexpressions(*walk.inputs(read.stmt)) if isinstance(e, Select))
    is_conditional = any(read.load in walk.subexpressions(e.then, e.otherwise) for e in arms)
    if (
        is_conditional
        or len(loops) != len(read.around)
        or read.load.indices != tuple(n.counter for n in loops)
    ):
        return False
    if walk.has_loop(formula.steps) and len(loops) > 1 and isinstance(read.stmt.target, Var):
        return False  # a matrix product within a sum would be tiled no longer
    is_total = all(
        isinstance(s, Assign | For) and not walk.can_fault(*walk.inputs(s))
        for s in walk.statements(formula.steps)
    )
    if is_total and not walk.can_fault(formula.value):
        return True
    same_bounds = all(
        (a.start, a.stop, a.step) == (b.start, b.stop, b.step)
        for a, b in zip(loops, formula.loops, strict=True)
    )
    return same_bounds and all(isinstance(stmt, Assign) for stmt in body)


def _overwrites(
    reader: Stmt, formula: _Formula, reads: Sequence[_Read], operands: set[Var | Array], scope: Scope
) -> bool:
    """Whether the reader may change an operand of the formula that another of its iterations needs."""
    clashes = [
        (stmt, place)
        for stmt in walk.statements([reader])
        for place in walk.targets(stmt)
        if walk.storage(place) in operands
    ]
    if not clashes:
        return False
    loops, body = _nest(reader)
    stmt, written = clashes[0]
    in_inner_loop = any(stmt in walk.statements([each]) for each in body if walk.has_loop([each]))
    if stmt is not list(walk.statements(body))[-1] or in_inner_loop or not isinstance(written, Load):
        return True
    twins = {loop.counter: Var(f"{loop.counter.name}'", loop.counter.type) for loop in loops}
    both: Scope | None = scope
    for loop in loops:
        start, stop = (build.substitute(bound, twins) for bound in (loop.start, loop.stop))
        for each in (loop, For(twins[loop.counter], start, stop, loop.step, ())):
            both = both and both.inside(each)
    written_there = [build.substitute(index, twins) for index in written.indices]
    elsewhere = build.any_of(build.apply(Op.NE, counter, twin) for counter, twin in twins.items())
    for read in reads:
        steps, value = formula.code_for(read.load)
        for load in {*walk.expressions(steps), *walk.subexpressions(value)}:
            if isinstance(load, Load) and load.array == written.array:
                renew_budget()
                same = (build.apply(Op.EQ, a, b) for a, b in zip(load.indices, written_there, strict=True))
                if both is None or not both.branches(build.all_of([elsewhere, *same]))[0].domain.is_empty():
                    return True
    return False
