"""What each statement reads and writes, as relations from its instances to elements."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum

import islpy as isl

from polyacc.ir import (
    INDEX,
    Allocate,
    Apply,
    Array,
    Assign,
    Block,
    Body,
    Const,
    Expr,
    For,
    If,
    Load,
    Op,
    Place,
    Position,
    Select,
    Subscript,
    Update,
    Var,
    While,
    build,
    source_name,
    walk,
)
from polyacc.model.affine import SHORTEST_CONSTANT_ROW
from polyacc.model.context import EVERYTHING, constant, eliminate, renew_budget, symbol, tuple_of
from polyacc.model.scope import Scope
from polyacc.model.statements import Statement
from polyacc.normalize.speculation import counted_from_start

Storage = Var | Array

#: With more different updates of one array than this, a statement's are treated as plain writes.
_MOST_UPDATES = 8
_ZERO = build.const(0)


class Mode(Enum):
    READ = "read"
    WRITE = "written"
    UPDATE = "updated"


@dataclass(frozen=True)
class Split:
    """How the parts of an element make up one subscript. There are several if it was flattened by hand."""

    origin: Expr = _ZERO
    strides: tuple[Expr, ...] = (Const(1, INDEX),)


@dataclass(frozen=True, eq=False)
class Access:
    place: Place
    mode: Mode
    position: Position
    scope: Scope
    #: Whether it happens at every point of its scope.
    certain: bool
    update: Update | None = None
    #: What identifies the element. A private scalar or local array is a different one in each iteration
    #: of its loop, so it has the counters in front. None stands for an unknown value.
    element: tuple[isl.PwAff | None, ...] = ()
    #: For each axis of an array.
    splits: tuple[Split, ...] = ()

    def subscripts(self, element: Sequence[Expr]) -> tuple[Expr, ...]:
        """Those of some element of the same array, which is not private."""
        parts = iter(element)
        return tuple(
            build.add(split.origin, *(build.mul(next(parts), stride) for stride in split.strides))
            for split in self.splits
        )

    @property
    def is_affine(self) -> bool:
        return all(part is not None for part in self.element)

    def relation(self, statement: Statement) -> isl.Map:
        names = [f"e{axis}" for axis in range(len(self.element))]
        touched = self.scope.domain
        for name, part in zip(names, self.element, strict=True):
            if part is not None:
                touched = touched.intersect(symbol(name).eq_set(part))
        inner = self.scope.counters - statement.scope.counters
        touched = eliminate(touched, sorted(map(self.scope.symbols.name, inner)))
        return touched.unbind_params(tuple_of("M", names)).unbind_params_insert_domain(statement.instance)


@dataclass(frozen=True, eq=False)
class Reference:
    """A statement's reads of one array or scalar, its writes, or its like updates of one place."""

    statement: Statement
    storage: Storage
    #: The counters that tell the copies of a private scalar or local array apart.
    copies: tuple[Var, ...]
    mode: Mode
    accesses: tuple[Access, ...]
    relation: isl.Map

    @property
    def update(self) -> Update | None:
        return self.accesses[0].update

    def commutes_with(self, other: Reference) -> bool:
        a, b = self.update, other.update
        return a is not None and b is not None and (a.op, a.flipped) == (b.op, b.flipped)


def references(statements: Sequence[Statement], owners: Mapping[Storage, Var]) -> list[Reference]:
    """Leaves out what nothing writes, and what lives and dies within one instance of a statement."""
    written = walk.written_by(stmt for statement in statements for stmt in statement.body)
    found: dict[Storage, list[tuple[Statement, Access]]] = defaultdict(list)
    for statement in statements:
        renew_budget()
        own = {stmt.array for stmt in walk.statements(statement.body) if isinstance(stmt, Allocate)}
        distinct = {
            (a.place, a.mode, a.scope, a.certain, id(a.update)): a
            for a in reversed(list(accesses_in(statement.body, statement.scope, certain=True)))
            if walk.storage(a.place) in written and walk.storage(a.place) not in own
        }
        for access in reversed(distinct.values()):
            found[walk.storage(access.place)].append((statement, access))
    result: list[Reference] = []
    for storage, uses in found.items():
        renew_budget()
        copies = _copies(storage, list(dict.fromkeys(statement for statement, _ in uses)), owners)
        if copies is not None:
            result += _grouped(storage, copies, _with_elements(storage, uses, copies))
    return result


def array_accesses(statements: Sequence[Statement]) -> dict[Array, list[tuple[Statement, Access]]]:
    """With the arrays that are only read, and as if none were private."""
    found: dict[Array, list[tuple[Statement, Access]]] = defaultdict(list)
    for statement in statements:
        renew_budget()
        own = {stmt.array for stmt in walk.statements(statement.body) if isinstance(stmt, Allocate)}
        for access in accesses_in(statement.body, statement.scope, certain=True):
            if isinstance(access.place, Load) and access.place.array not in own:
                found[access.place.array].append((statement, access))
    return {array: _with_elements(array, uses, ()) for array, uses in found.items()}


def _copies(
    storage: Storage, users: Sequence[Statement], owners: Mapping[Storage, Var]
) -> tuple[Var, ...] | None:
    """The counters that tell its copies apart. None for a scalar that no two instances share."""
    first, owner = users[0], owners.get(storage)
    if owner in first.counters:
        is_alone = len(users) == 1 and owner == first.counters[-1] and isinstance(storage, Var)
        return None if is_alone else first.counters[: first.counters.index(owner) + 1]
    inner = walk.counters(first.body)
    return None if owner in inner else ()


def accesses_in(body: Body, scope: Scope, certain: bool) -> Iterator[Access]:
    for stmt in body:
        reads = (stmt.value, *walk.operands(stmt.target)) if isinstance(stmt, Update) else walk.inputs(stmt)
        for expr in reads:
            yield from _reads(expr, scope, stmt.position)
        match stmt:
            case Assign(target):
                yield Access(target, Mode.WRITE, stmt.position, scope, certain)
            case Update(target):
                yield Access(target, Mode.UPDATE, stmt.position, scope, certain, stmt)
            case If(condition):
                is_affine = scope.condition(condition) is not None
                for arm, inside in zip(walk.bodies(stmt), scope.branches(condition), strict=True):
                    yield from accesses_in(arm, inside, certain and is_affine)
            case For():
                entered = scope.inside(stmt)
                yield from accesses_in(stmt.body, entered or scope, certain and entered is not None)
            case While() | Block():
                yield from accesses_in(stmt.body, scope, certain=False)


def _reads(expr: Expr, scope: Scope, position: Position) -> Iterator[Access]:
    if isinstance(expr, Select):
        yield from _reads(expr.condition, scope, position)
        for arm, inside in zip((expr.then, expr.otherwise), scope.branches(expr.condition), strict=True):
            yield from _reads(arm, inside, position)
        return
    for operand in walk.operands(expr):
        yield from _reads(operand, scope, position)
    if isinstance(expr, Var | Load):
        exact = expr.position if isinstance(expr, Load) and expr.position.line else position
        yield Access(expr, Mode.READ, exact, scope, certain=False)


def no_negative_writes(body: Body, scope: Scope) -> isl.Set:
    """The steady values with which no loop writes at a subscript that counts from the end.

    Without that, `a[i]` for `i in range(start, stop)` might come round to the same element twice.
    """
    granted = EVERYTHING
    if not scope.steady or not any(isinstance(e, Subscript) and e.from_end for e in walk.expressions(body)):
        return granted
    for access in accesses_in(body, scope, certain=False):
        counters = access.scope.counters - scope.counters
        for part in () if access.mode is Mode.READ else walk.operands(access.place):
            if not (isinstance(part, Subscript) and part.from_end and counters & walk.variables(part.index)):
                continue
            if form := access.scope.form(part.index):
                renew_budget()
                names, reached = sorted(map(scope.symbols.name, counters)), access.scope.domain
                negative = eliminate(reached.intersect(form.value.lt_set(constant(0))), names)
                never = granted.subtract(negative.gist(eliminate(reached, names))).coalesce()
                is_possible = scope.witness.peek(scope.symbols.condition(scope.at_the_call(never)))
                granted = never if is_possible and never.n_basic_set() == 1 else granted
    return granted


def unchecked(index: Expr) -> Expr:
    """The index wherever its check passes."""
    return counted_from_start(index) if isinstance(index, Subscript) else index


def may_be_flattened(index: Expr, scope: Scope) -> bool:
    """Whether a subscript multiplies something that varies by a size, or by a constant as large as one."""
    match index:
        case Apply(Op.MUL, (left, right)):
            for size, other in ((left, right), (right, left)):
                is_step = isinstance(size, Const) and abs(size.value) < SHORTEST_CONSTANT_ROW
                if scope.witness.is_static(size) and not is_step and not scope.witness.is_static(other):
                    return True
    is_ring = isinstance(index, Apply) and index.op in (Op.ADD, Op.SUB, Op.MUL, Op.NEG)
    return is_ring and any(may_be_flattened(operand, scope) for operand in walk.operands(index))


def _with_elements(
    storage: Storage, uses: Sequence[tuple[Statement, Access]], copies: tuple[Var, ...]
) -> list[tuple[Statement, Access]]:
    rows: list[list[Expr]] = [list(copies) for _ in uses]
    splits = []
    for axis in range(len(storage.shape) if isinstance(storage, Array) else 0):
        subscripts = [(unchecked(walk.operands(access.place)[axis]), access.scope) for _, access in uses]
        split = None
        if any(may_be_flattened(index, scope) for index, scope in subscripts):
            from polyacc.model.delinearize import delinearize  # sympy is slow to import

            split = delinearize(subscripts, source_name(storage.name))
        splits.append(Split(split[1], split[2]) if split else Split())
        for row, parts in zip(rows, split[0] if split else [(i,) for i, _ in subscripts], strict=True):
            row += parts
    result = []
    for (statement, access), row in zip(uses, rows, strict=True):
        forms = (access.scope.form(part) for part in row)
        element = tuple(form.value if form else None for form in forms)
        result.append((statement, replace(access, element=element, splits=tuple(splits))))
    return result


def _grouped(
    storage: Storage, copies: tuple[Var, ...], uses: Sequence[tuple[Statement, Access]]
) -> Iterator[Reference]:
    def reference(statement: Statement, accesses: Sequence[Access]) -> Reference:
        relation = functools.reduce(isl.Map.union, (access.relation(statement) for access in accesses))
        return Reference(statement, storage, copies, accesses[0].mode, tuple(accesses), relation.coalesce())

    by_statement: dict[Statement, dict[object, list[Access]]] = defaultdict(lambda: defaultdict(list))
    for statement, access in uses:
        update = access.update
        key = (update.target, update.op, update.flipped, update.value.type) if update else access.mode
        by_statement[statement][key].append(access)
    for statement, groups in by_statement.items():
        found = [reference(statement, accesses) for accesses in groups.values()]
        updates = [each for each in found if each.mode is Mode.UPDATE]
        # An update can be deferred only if nothing else in the same instance sees its element.
        if len(updates) > _MOST_UPDATES or any(
            not update.commutes_with(other) and not update.relation.is_disjoint(other.relation)
            for update in updates
            for other in found
        ):
            accesses = [access for group in groups.values() for access in group]
            found = [
                reference(
                    statement,
                    [replace(a, mode=mode, update=None) for a in accesses if a.mode in (mode, Mode.UPDATE)],
                )
                for mode in (Mode.READ, Mode.WRITE)
            ]
        yield from found
