"""The dependence that keeps a loop in order, and what the user might do about it."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import islpy as isl

from polyacc.explanation.spelling import UserNames
from polyacc.ir import INDEX, Cast, For, Position, Var, walk
from polyacc.model.accesses import Access, Mode, Storage
from polyacc.model.context import between, constant, parameter_names, renew_budget
from polyacc.model.dataflow import unfed_reads
from polyacc.model.dependences import Dependence, Kind, first_difference_at
from polyacc.model.idioms.spellings import changes_its_test
from polyacc.model.region import Region
from polyacc.model.scope import Scope
from polyacc.model.statements import Statement
from polyacc.normalize.updates import reduced_in
from polyacc.options import Options
from polyacc.report import Conflict, Touch


def carried(region: Region, statements: Sequence[Statement], loop: For, names: UserNames) -> list[Dependence]:
    """The dependences between two iterations of a loop, the most telling first."""
    found: dict[Dependence, isl.Map] = {}
    for d in region.dependences:
        if all(end in statements for end in d.ends):
            renew_budget()
            depth = d.ends[0].counters.index(loop.counter)
            if not (pairs := d.relation.intersect(first_difference_at(*d.ends, depth))).is_empty():
                found[d] = pairs
    edges = {d.ends for d in region.dependences}

    @functools.cache
    def is_refilled(storage: Storage) -> bool:
        """Whether each iteration reads only what it wrote itself, so that no value passes between them."""
        users = [each.statement for each in region.references if each.storage == storage]
        if not all(loop.counter in user.counters for user in users):
            return False
        return unfed_reads(region, storage, users[0].counters.index(loop.counter) + 1).is_empty()

    def rank(d: Dependence) -> tuple[bool, ...]:
        renew_budget()
        return (
            d.kind is Kind.REDUCTION,
            d.ends[::-1] not in edges,
            _within(found[d], region.scope, this_call=True).is_empty(),
            _within(found[d], region.scope, this_call=False).is_empty(),
            names.of(d.source.storage.name) is None,
            d.kind is not Kind.FLOW,
            is_refilled(d.source.storage),
        )

    return sorted(found, key=rank)


def _within(pairs: isl.Map, scope: Scope, this_call: bool) -> isl.Map:
    """The pairs in the call being compiled, or in any that the parameters' types allow."""
    for name in parameter_names(pairs):
        meaning = scope.symbols.meanings[name]
        type = meaning.value.type if isinstance(meaning, Cast) else meaning.type
        low, high = 0 if meaning in scope.witness.extents else type.min, type.max
        if this_call and scope.witness.is_static(meaning):
            low = high = scope.witness.peek(meaning)
        if type.bits < INDEX.bits or low >= 0 or low == high:
            pairs = pairs.intersect_params(between(name, constant(low), constant(high)))
    return pairs


def subject(dependence: Dependence, names: UserNames) -> str:
    return names.in_words(*_written(dependence))


def _written(dependence: Dependence) -> tuple[Storage, Position]:
    writer = dependence.sink if dependence.source.mode is Mode.READ else dependence.source
    return writer.storage, writer.accesses[0].position


def keeps_the_best(loop: For, dependence: Dependence) -> bool:
    """Whether the value is one that a branch tests and then replaces, as in an argmin."""
    branches = filter(changes_its_test, walk.statements(loop.body))
    return any(
        dependence.source.storage in walk.written_by([each]) and not walk.has_loop([each])
        for each in branches
    ) and isinstance(dependence.source.storage, Var)


def conflict(loop: For, dependence: Dependence, names: UserNames) -> Conflict:
    renew_budget()
    source, sink = dependence.ends
    across = first_difference_at(source, sink, source.counters.index(loop.counter))
    accesses = ((a, b) for a in dependence.source.accesses for b in dependence.sink.accesses)
    candidates = (
        (a, b, a.relation(source).apply_range(b.relation(sink).reverse()).intersect(across))
        for a, b in sorted(accesses, key=lambda pair: not all(access.is_affine for access in pair))
    )
    first, second, pairs = next(candidate for candidate in candidates if not candidate[2].is_empty())
    if not (possible := _within(pairs, source.scope, this_call=False)).is_empty():
        pairs = possible

    def touch(access: Access, statement: Statement) -> Touch:
        return Touch(access.place, access.mode.value, access.position, statement.counters)

    return Conflict(
        subject(dependence, names),
        touch(first, source),
        touch(second, sink),
        str(pairs.coalesce()),
        {name: source.scope.symbols.meanings[name] for name in parameter_names(pairs)},
        first.is_affine and second.is_affine,
    )


def hint(loop: For, dependence: Dependence, found: Conflict, names: UserNames, options: Options) -> str:
    it, place = found.subject, found.first.place
    modes = {dependence.source.mode, dependence.sink.mode}
    if dependence.kind is Kind.REDUCTION:
        means = "a copy of it for each task" if options.target == "cpu" else "atomics"
        return f"the updates of {it} could run in any order, but that takes {means}"
    if options.exact and place.type.is_float and place in reduced_in(loop):
        return (
            f"{it} would be a parallel reduction without exact=True, which keeps the order of its roundings"
        )
    if names.is_made_up(*_written(dependence)) or keeps_the_best(loop, dependence):
        return ""
    if modes == {Mode.UPDATE}:
        return f"{it} would be a reduction if all its updates were of one kind"
    if isinstance(place, Var):
        if Mode.UPDATE in modes:
            return f"{it} would be a reduction if the loop did nothing with it but update it"
        if place not in walk.read_by(loop.body):
            return f"only the last value of {it} counts: assign it in every iteration, or reduce with `max`"
        return f"{it} would be private to each iteration if each assigned it before reading it"
    if not found.is_certain:
        return f"a subscript of {it} is not affine, so only updates such as `+=` could run in parallel"
    if dependence.kind is Kind.FALSE:
        return f"no value passes between the two: write to a second array, or give {it} an axis for this loop"
    return ""
