"""The boxes of array elements that one tile of instances touches.

A tile is a set of instances in terms of parameters, such as its corner. Each box has a constant shape, and
exact sets of the elements to load and to store: a box may overlap what other blocks are writing.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import islpy as isl

from polyacc.ir import Load, walk
from polyacc.lower import elements
from polyacc.model.accesses import Access, Mode, array_accesses
from polyacc.model.context import DIM, IN, between, project, renew_budget, tuple_of, union
from polyacc.model.dependences import runs_before
from polyacc.model.statements import Statement


@dataclass(frozen=True, eq=False)
class Use:
    """All that one statement does with one subscripted element."""

    statement: Statement
    place: Load
    accesses: tuple[Access, ...]
    #: The statement's instances in the tile.
    instances: isl.Set

    @property
    def element(self) -> list[isl.PwAff]:
        return [part for part in self.accesses[0].element if part is not None]

    @property
    def is_affine(self) -> bool:
        return not walk.can_fault(self.place) and all(
            access.is_affine and all(map(isl.PwAff.is_equal, self.element, filter(None, access.element)))
            for access in self.accesses
        )

    @property
    def writes(self) -> bool:
        return any(access.mode is not Mode.READ for access in self.accesses)

    @property
    def overwrites(self) -> bool:
        """Whether it is sure to write the element, and never sees its old value."""
        body = self.statement.body
        only_writes = all(access.mode is Mode.WRITE and access.certain for access in self.accesses)
        return only_writes or (self.writes and not elements.needs_old_value(body, self.place))

    @functools.cached_property
    def relation(self) -> isl.Map:
        relations = (access.relation(self.statement) for access in self.accesses)
        return functools.reduce(isl.Map.union, relations).coalesce()

    @functools.cached_property
    def touched(self) -> isl.Set:
        return self.instances.apply(self.relation)


@dataclass(frozen=True, eq=False)
class Box:
    corner: tuple[isl.PwAff, ...]
    shape: tuple[int, ...]

    @staticmethod
    def around(touched: isl.Set) -> Box | None:
        """None unless one shape does for all values of the parameters."""
        renew_budget()
        sides = [_narrowest(project(touched, [at]).remove_divs()) for at in range(touched.dim(DIM))]
        found = [side for side in sides if side]
        return Box(*zip(*found, strict=True)) if len(found) == len(sides) else None

    @property
    def volume(self) -> int:
        return math.prod(self.shape)

    @property
    def elements(self) -> isl.Set:
        names = [f"e{at}" for at in range(len(self.shape))]
        limits = zip(names, self.corner, self.shape, strict=True)
        spans = (between(name, low, low.add_constant_val(size - 1)) for name, low, size in limits)
        return functools.reduce(isl.Set.intersect, spans).unbind_params(tuple_of("M", names))


def _narrowest(values: isl.Set) -> tuple[isl.PwAff, int] | None:
    """The start and the constant length of an interval that has them all, and moves as one of their limits.

    isl has this as a fixed box hull, which islpy gives no way to read.
    """
    limits = (each.get_aff() for piece in values.get_basic_sets() for each in piece.get_constraints())
    distances = {
        str(distance): distance
        for limit in limits
        if (factor := limit.get_coefficient_val(IN, 0)).abs().is_one()
        for distance in [limit.scale_val(factor).set_constant_val(0)]
    }
    intervals = []
    for distance in distances.values():
        if (low := values.min_val(distance)).is_int() and (high := values.max_val(distance)).is_int():
            start = distance.neg().set_coefficient_val(IN, 0, 0).add_constant_val(low)
            intervals.append((start.project_domain_on_params().to_pw_aff(), high.sub(low).to_python() + 1))
    return min(intervals, key=lambda interval: interval[1], default=None)


@dataclass(frozen=True, eq=False)
class Footprint:
    box: Box
    #: The uses that lie wholly within the box. If the tile writes the array here, that is all its writes.
    inside: tuple[Use, ...]
    #: Reads that may see what the tile wrote, and may also lie outside the box.
    straddling: tuple[Use, ...] = ()

    @property
    def written(self) -> list[Use]:
        return [use for use in self.inside if use.writes]

    @property
    def nothing(self) -> isl.Set:
        return isl.Set.empty(self.inside[0].touched.get_space())

    @property
    def stored(self) -> isl.Set:
        return union([self.nothing, *(use.touched for use in self.written)])

    @functools.cached_property
    def needed(self) -> isl.Set:
        """The elements whose values from before the tile may be read, or stored again."""
        fresh = [use for use in self.inside if use.overwrites]
        unfed: dict[Statement, list[isl.Map]] = defaultdict(list)
        instances = {use.statement: use.instances for use in (*self.inside, *self.straddling)}
        for use in (use for use in (*self.inside, *self.straddling) if use not in fresh):
            unfed[use.statement].append(use.relation)
        parts = [self.nothing]
        for statement, relations in unfed.items():
            renew_budget()
            # Neighbouring reads often make one convex piece, but no longer once the tile has cut them.
            reads = functools.reduce(isl.Map.union, relations).coalesce()
            reads = reads.intersect_domain(instances[statement])
            for write in fresh:
                writes = write.relation.intersect_domain(write.instances)
                earlier = runs_before(write.statement, statement).reverse()
                earlier = earlier.intersect(reads.apply_range(writes.reverse()))
                reads = reads.subtract(earlier.apply_range(writes)).coalesce()
            parts.append(reads.range())
        return union(parts)


def footprints(tile: Mapping[Statement, isl.Set]) -> Iterator[Footprint]:
    """What is left out can be read and written in place, whichever of these are staged."""
    for found in array_accesses(list(tile)).values():
        places: dict[tuple[Statement, Load], list[Access]] = defaultdict(list)
        for statement, access in found:
            assert isinstance(access.place, Load)
            places[statement, access.place].append(access)
        uses = [Use(*key, tuple(accesses), tile[key[0]]) for key, accesses in places.items()]
        affine = [use for use in uses if use.is_affine]
        if uses[0].element and (len(affine) == len(uses) or not any(use.writes for use in uses)):
            yield from _clustered([use for use in affine if not use.touched.is_empty()])


def _box_of(uses: Sequence[Use]) -> Box | None:
    return Box.around(functools.reduce(isl.Set.union, (use.touched for use in uses)))


def _clustered(uses: Sequence[Use]) -> list[Footprint]:
    """The writes share the first box. A read joins a box that it hardly enlarges, or gets its own."""
    writes = tuple(use for use in uses if use.writes)
    found = []
    if writes:
        if (box := _box_of(writes)) is None:
            return []
        found.append(Footprint(box, writes))
    for use in (use for use in uses if not use.writes):
        own = _box_of([use])
        sees_writes = any(not use.touched.is_disjoint(write.touched) for write in writes)
        for at, known in enumerate(found[:1] if sees_writes else found):
            box = _box_of([*known.inside, use])
            if own and box and box.volume <= known.box.volume + own.volume:
                found[at] = Footprint(box, (*known.inside, use), known.straddling)
                break
        else:
            if sees_writes:
                found[0] = Footprint(found[0].box, found[0].inside, (*found[0].straddling, use))
            elif own and own.volume > 1:
                found.append(Footprint(own, (use,)))
    return found
