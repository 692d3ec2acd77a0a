"""Removes false dependences by giving an array more storage.

Each rewrite is a proposal, which the scheduler takes only if it gains parallelism by it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import islpy as isl

from polyacc.ir import (
    Allocate,
    Array,
    Assign,
    Body,
    Expr,
    For,
    If,
    Load,
    Names,
    Stmt,
    Var,
    build,
    source_name,
    walk,
)
from polyacc.ir.layout import constant_bytes
from polyacc.model.accesses import Mode, Reference
from polyacc.model.context import DIM, IN, bounding_box, extremes, project, renew_budget, tuple_of, union
from polyacc.model.dataflow import certain_writes, in_range, unfed_reads
from polyacc.model.dependences import Kind, first_difference_at
from polyacc.model.region import Region
from polyacc.model.scope import Scope
from polyacc.model.statements import common_depth
from polyacc.normalize.counters import over_box

#: The start and stop of each axis.
_Box = list[tuple[Expr, Expr]]


def with_private_scratch(region: Region, names: Names, temporaries: Collection[Array]) -> Body | None:
    """An array that each iteration of a loop fills before reading it becomes local to the iteration.

    The last iteration copies its own back, unless the array is one of the `temporaries`, which nothing
    after the region reads.
    """
    body = region.body
    for outermost in dict.fromkeys(each.counters[0] for each in region.statements if each.loops):
        nest, depths = _nest(region, outermost), {}
        for array, references in _arrays_with_false_dependences(nest):
            shared = common_depth(reference.statement for reference in references)
            if depth := next((at for at in range(shared, 0, -1) if _is_refilled(nest, array, at)), 0):
                depths[array] = depth, references
        for array, (depth, references) in depths.items():
            if _frees_a_loop(nest, array, references[0], depth, depths):
                readers = (r for r in region.references if r.storage == array and r.mode is not Mode.WRITE)
                is_dead = array in temporaries and all(each in references for each in readers)
                body = _privatized(body, nest, references, depth, is_dead, names)
    return None if body is region.body else body


def _nest(region: Region, outermost: Var) -> Region:
    inside = tuple(each for each in region.statements if outermost in each.counters)
    return replace(
        region,
        statements=inside,
        references=tuple(each for each in region.references if each.statement in inside),
        dependences=tuple(d for d in region.dependences if all(end in inside for end in d.ends)),
    )


def _is_refilled(nest: Region, array: Array, depth: int) -> bool:
    reason = f"each iteration fills `{source_name(array.name)}` before reading it"
    return _never(nest.scope, unfed_reads(nest, array, depth), reason)


def _never(scope: Scope, event: isl.Set, reason: str) -> bool:
    """With a guard only where the answer is yes: the array is then left as it is, which suits any call."""
    happens = scope.witness.peek(scope.symbols.condition(scope.at_the_call(event)))
    return not happens and scope.never(event, reason)


def with_snapshots(region: Region, names: Names) -> Body | None:
    """A read that only ever sees what an array held before the region reads a copy made beforehand."""
    copies: list[Stmt] = []
    changes: dict[int, dict[Expr, Expr]] = {}
    for array, references in _arrays_with_false_dependences(region):
        if not all(a.is_affine and not walk.can_fault(a.place) for each in references for a in each.accesses):
            continue
        early = [
            each for each in references if each.mode is Mode.READ and _sees_only_old_values(region, each)
        ]
        if not early or (box := _box(region, union(each.relation.range() for each in early))) is None:
            continue
        snapshot = _like(array, box, names)
        copies += [Allocate(snapshot), *_copy(snapshot, array, box, names)]
        for reference in early:
            places = (access.place for access in reference.accesses)
            reads = {place: replace(place, array=snapshot) for place in places if isinstance(place, Load)}
            for stmt in walk.statements(reference.statement.body):
                changes.setdefault(id(stmt), {}).update(reads.items())

    def rule(stmt: Stmt) -> Iterable[Stmt]:
        reads = changes.get(id(stmt))
        return walk.replace_expressions((stmt,), reads) if reads and not walk.bodies(stmt) else [stmt]

    return (*copies, *walk.rewrite_statements(region.body, rule)) if copies else None


def _arrays_with_false_dependences(region: Region) -> Iterator[tuple[Array, list[Reference]]]:
    """Only those whose axes the model has as they are written."""
    for array in dict.fromkeys(d.source.storage for d in region.dependences if d.kind is Kind.FALSE):
        renew_budget()
        references = [reference for reference in region.references if reference.storage == array]
        accesses = (access for reference in references for access in reference.accesses)
        if (
            isinstance(array, Array)
            and array not in region.owners
            and all(len(access.element) == len(array.shape) for access in accesses)
        ):
            yield array, references


def _sees_only_old_values(region: Region, read: Reference) -> bool:
    places = {access.place for access in read.accesses}
    own = (each for each in region.references if each.statement is read.statement and each is not read)
    return (
        any(d.source is read for d in region.dependences)
        and not any(d.sink is read for d in region.dependences)
        and all(
            read.relation.is_disjoint(write.relation) and places.isdisjoint(a.place for a in write.accesses)
            for write in own
            if write.storage == read.storage
        )
    )


def _frees_a_loop(
    region: Region, array: Array, user: Reference, depth: int, scratch: Collection[Array]
) -> bool:
    """Whether one of the outer loops carries dependences on this array, and no values in any but scratch."""
    for level, counter in enumerate(user.statement.counters[:depth]):
        inside = (d for d in region.dependences if all(counter in end.counters for end in d.ends))
        carried = [d for d in inside if not d.relation.is_disjoint(first_difference_at(*d.ends, level))]
        if any(d.source.storage == array for d in carried) and all(
            d.kind is not Kind.FLOW or d.source.storage in scratch for d in carried
        ):
            return True
    return False


def _privatized(
    body: Body, nest: Region, references: Sequence[Reference], depth: int, is_dead: bool, names: Names
) -> Body:
    """Unchanged if the array lives on, unless the last iteration overwrites a box of all that any touches."""

    def by_iteration(relation: isl.Map) -> isl.Map:
        outer = relation.project_out(IN, depth, relation.dim(IN) - depth)
        return outer.reset_tuple_id(IN) if outer.has_tuple_id(IN) else outer

    renew_budget()
    array, scope = references[0].storage, nest.scope
    assert isinstance(array, Array)
    elements = union(in_range(reference, scope).range() for reference in references)
    last = union(by_iteration(reference.relation).domain() for reference in references).lexmax()
    final = [last.apply(by_iteration(writes)) for each in references for writes in certain_writes(each)]
    if not final or (box := _box(nest, elements)) is None:
        return body
    counters, own = references[0].statement.counters[:depth], _like(array, box, names)
    copy_back: Body = ()
    if not is_dead:
        stale = bounding_box(elements).subtract(union(final).reset_tuple_id()).params()
        if not _never(scope, stale, f"the last iteration fills `{source_name(array.name)}`"):
            return body
        is_last = last.bind(tuple_of("", [scope.symbols.name(counter) for counter in counters]))
        copy_back = (If(scope.symbols.condition(is_last), _copy(array, own, box, names)),)

    def rule(stmt: Stmt) -> Iterable[Stmt]:
        if not isinstance(stmt, For) or stmt.counter != counters[-1]:
            return [stmt]
        work = walk.rewrite_statements(stmt.body, lambda inner: [walk.replace_arrays(inner, {array: own})])
        return [replace(stmt, body=(Allocate(own), *work, *copy_back))]

    return walk.rewrite_statements(body, rule)


def _box(region: Region, elements: isl.Set) -> _Box | None:
    """Empty in a call that touches no element. None unless the call alone decides it."""
    symbols = region.scope.symbols
    exists = symbols.condition(elements.params())
    box = []
    for axis in range(elements.dim(DIM)):
        if not (values := project(elements, [axis]).remove_divs()).is_bounded():
            return None
        low, high = extremes(values)
        start, stop = (
            build.select(exists, symbols.value(limit), 0) for limit in (low, high.add_constant_val(1))
        )
        if not all(map(region.scope.witness.is_static, (start, stop))):
            return None
        box.append((start, stop))
    return box


def _like(array: Array, box: _Box, names: Names) -> Array:
    shape = [stop for _, stop in box] if constant_bytes(array) is None else array.shape
    return build.dense_array(names.fresh(array.name), array.type, shape)


def _copy(target: Array, source: Array, box: _Box, names: Names) -> Body:
    counters = tuple(names.variable("element") for _ in box)
    return over_box(counters, box, (Assign(Load(target, counters), Load(source, counters)),))
