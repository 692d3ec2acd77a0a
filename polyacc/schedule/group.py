"""Statements being scheduled together, under the coordinates that the tree above them has fixed."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import islpy as isl

from polyacc.ir import Expr, Var, source_name, walk
from polyacc.model.accesses import Reference
from polyacc.model.context import (
    CONTEXT,
    DIM,
    IN,
    between,
    extremes,
    identifier,
    most_values,
    renew_budget,
    union,
)
from polyacc.model.dependences import Dependence
from polyacc.model.region import Region
from polyacc.model.statements import Statement
from polyacc.model.symbols import Symbols

#: One dimension of a schedule: an affine function of each statement's instances.
Coordinate = Mapping[Statement, isl.Aff]


@dataclass(frozen=True, eq=False)
class Axis:
    """A coordinate that has become a loop or a dimension of threads."""

    coordinate: Coordinate
    #: Holds its value in generated code. Below the axis it is also an isl parameter, `name`.
    variable: Var
    name: str
    #: Its limits, both included, wherever its group has instances. No other axis of its band is in them.
    low: isl.PwAff
    high: isl.PwAff

    @property
    def span(self) -> isl.Set:
        return between(self.name, self.low, self.high)

    def instances(self, statement: Statement) -> isl.Set:
        """Those whose coordinate is the parameter `name`."""
        return self.coordinate[statement].bind_id(identifier(self.name)).to_set()

    @functools.cached_property
    def constant_extent(self) -> int | None:
        return most_values(self.low, self.high)


@dataclass(frozen=True, eq=False)
class Group:
    region: Region
    #: In source order.
    domains: Mapping[Statement, isl.Set]
    #: Those between the group's instances.
    dependences: tuple[Dependence, ...]

    @staticmethod
    def of(region: Region) -> Group:
        return Group(
            region, {statement: statement.domain for statement in region.statements}, region.dependences
        )

    @property
    def statements(self) -> tuple[Statement, ...]:
        return tuple(self.domains)

    @property
    def symbols(self) -> Symbols:
        return self.region.scope.symbols

    @property
    def references(self) -> list[Reference]:
        return [reference for reference in self.region.references if reference.statement in self.domains]

    @functools.cached_property
    def occurs(self) -> isl.Set:
        """The parameters for which it has instances."""
        return union(domain.params() for domain in self.domains.values())

    @functools.cached_property
    def free_loops(self) -> Mapping[Statement, tuple[int, ...]]:
        """The depths of the loops whose counters the parameters and outer counters do not determine."""
        return {statement: _free_dimensions(domain) for statement, domain in self.domains.items()}

    def depth(self, statement: Statement) -> int:
        """How many long loops are left to run it: a rough logarithm of its work."""
        return sum(not statement.is_short(depth) for depth in self.free_loops[statement]) + walk.has_loop(
            statement.body
        )

    @property
    def deepest(self) -> list[Statement]:
        most = max(map(self.depth, self.statements))
        return [statement for statement in self.statements if self.depth(statement) == most]

    def only(self, statements: Collection[Statement]) -> Group:
        domains = {statement: domain for statement, domain in self.domains.items() if statement in statements}
        inside = tuple(d for d in self.dependences if all(end in domains for end in d.ends))
        return Group(self.region, domains, inside)

    def without(self, deferred: Collection[Reference]) -> Group:
        """Drops the dependences among updates that may happen in any order."""
        kept = tuple(d for d in self.dependences if d.source not in deferred or d.sink not in deferred)
        return replace(self, dependences=kept)

    def points(self, coordinates: Sequence[Coordinate]) -> isl.Set:
        return union(
            domain.apply(as_map(coordinates, statement)) for statement, domain in self.domains.items()
        )

    def axes(self, coordinates: Sequence[Coordinate], stem: str) -> tuple[Axis, ...]:
        renew_budget()
        axes = []
        for coordinate in coordinates:
            name, variable = self.symbols.fresh(_loop_name(coordinate) or stem)
            low, high = extremes(self.points([coordinate]).remove_divs())
            axes.append(Axis(coordinate, variable, name, low, high))
        return tuple(axes)

    def domains_at(self, axes: Iterable[Axis]) -> dict[Statement, isl.Set]:
        domains = dict(self.domains)
        for axis in axes:
            for statement, domain in domains.items():
                domains[statement] = domain.intersect(axis.instances(statement))
        return domains

    def at(self, axes: Sequence[Axis]) -> Group:
        """The instances at one value of each axis."""
        return self._within(self.domains_at(axes))

    def restricted(self, domains: Mapping[Statement, isl.Set]) -> Group:
        """Some of the instances. A statement that has none left is dropped."""
        left = {
            statement: domain.coalesce() for statement, domain in domains.items() if not domain.is_empty()
        }
        return self.only(left)._within(left)

    def _within(self, domains: Mapping[Statement, isl.Set]) -> Group:
        renew_budget()
        kept = []
        for dependence in self.dependences:
            source, sink = dependence.ends
            relation = dependence.relation.intersect_domain(domains[source]).intersect_range(domains[sink])
            if not relation.is_empty():
                kept.append(replace(dependence, relation=relation.coalesce()))
        return Group(self.region, domains, tuple(kept))


def _loop_name(coordinate: Coordinate) -> str | None:
    names = {
        source_name(c.name)
        for s in coordinate
        for c, f in zip(s.counters, coefficients(coordinate, s), strict=True)
        if f
    }
    return names.pop() if len(names) == 1 else None


def loop_coordinate(statements: Iterable[Statement], depth: int) -> Coordinate:
    """The counter of the source's loop at this depth."""
    spaces = {statement: isl.LocalSpace.from_space(statement.domain.get_space()) for statement in statements}
    return {statement: isl.Aff.var_on_domain(space, DIM, depth) for statement, space in spaces.items()}


def on_instances(statement: Statement, expr: Expr) -> isl.PwAff | None:
    """An expression of the counters as a function of the instances, if it is affine."""
    form = statement.scope.form(expr)
    return (
        isl.MultiPwAff.from_pw_aff(form.value).unbind_params_insert_domain(statement.instance).get_at(0)
        if form
        else None
    )


def stretch(
    domains: Mapping[Statement, isl.Set], coordinate: Coordinate, first: str, count: int
) -> dict[Statement, isl.Set]:
    """The instances at `count` values of a coordinate, from the parameter `first` on."""
    values = isl.Set(f"[{first}] -> {{ [at] : {first} <= at < {first} + {count} }}", CONTEXT)
    return {
        statement: as_map([coordinate], statement).intersect_range(values).domain().intersect(domain)
        for statement, domain in domains.items()
    }


def combination(terms: Sequence[tuple[isl.Val, Coordinate]]) -> Coordinate:
    def combined(statement: Statement) -> isl.Aff:
        return functools.reduce(isl.Aff.add, (each[statement].scale_val(factor) for factor, each in terms))

    return {statement: combined(statement) for statement in terms[0][1]}


def as_map(coordinates: Sequence[Coordinate], statement: Statement) -> isl.Map:
    parts = (isl.Map.from_aff(coordinate[statement]) for coordinate in coordinates)
    return functools.reduce(isl.Map.flat_range_product, parts)


def coefficients(coordinate: Coordinate, statement: Statement) -> list[float]:
    values = (coordinate[statement].get_coefficient_val(IN, depth) for depth in range(len(statement.loops)))
    return [value.get_d() for value in values]


def crosses(dependence: Dependence, coordinate: Coordinate) -> bool:
    """Whether some source and its sink differ in this coordinate."""
    return not dependence.relation.is_subset(level_pairs(dependence, coordinate))


def never_goes_back(coordinate: Coordinate, dependence: Dependence, pairs: isl.Map) -> bool:
    before, after = (isl.Map.from_aff(coordinate[end]) for end in dependence.ends)
    return pairs.is_subset(before.lex_le_map(after))


def level_pairs(dependence: Dependence, coordinate: Coordinate) -> isl.Map:
    source, sink = (isl.Map.from_aff(coordinate[end]) for end in dependence.ends)
    return source.apply_range(sink.reverse())


def _free_dimensions(domain: isl.Set) -> tuple[int, ...]:
    dimensions = range(domain.dim(DIM))
    determined = set()
    # isl keeps equalities in echelon form, so each determines the last dimension that it names.
    for equality in domain.affine_hull().remove_divs().get_constraints():
        named = [at for at in dimensions if not equality.get_coefficient_val(DIM, at).is_zero()]
        if equality.is_equality():
            determined.update(named[-1:])
    return tuple(at for at in dimensions if at not in determined)
