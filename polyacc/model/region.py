"""The polyhedral model of a run of loop nests."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import islpy as isl

from polyacc.ir import Body, Expr, Names, Var, walk
from polyacc.ir.printer import format_body
from polyacc.model.accesses import Reference, Storage, no_negative_writes, references
from polyacc.model.context import DIM, extremes, most_values, project, renew_budget
from polyacc.model.dependences import Dependence, dependences
from polyacc.model.scope import Scope
from polyacc.model.statements import Statement, cut
from polyacc.model.symbols import opposite


@dataclass(frozen=True, eq=False)
class Region:
    body: Body
    scope: Scope
    statements: tuple[Statement, ...]
    #: For each private scalar and local array, the counter of the loop in whose iterations it lives.
    owners: Mapping[Storage, Var]
    references: tuple[Reference, ...]
    dependences: tuple[Dependence, ...]
    #: What the model assumes of values that only the running host knows, which must test it.
    premise: Expr


def region_scope(body: Body, around: Scope) -> Scope:
    """Every integer that the region only reads is a parameter of it."""
    counters = walk.counters(body)
    only_read = walk.read_by(body) - walk.written_by(body) - counters - around.witness.inputs
    return replace(around, steady=frozenset(item for item in only_read if isinstance(item, Var)))


def model_region(body: Body, around: Scope, owners: Mapping[Var, Var], names: Names, finely: bool) -> Region:
    scope = region_scope(body, around)
    granted = no_negative_writes(body, scope)
    scope = scope.restricted(granted)
    pieces = cut(body, scope, owners, names, finely)
    found = tuple(references(pieces.statements, pieces.owners))
    premise = scope.symbols.condition(granted)
    return Region(
        body, scope, tuple(pieces.statements), pieces.owners, found, tuple(dependences(found)), premise
    )


def avoidable_dependences(region: Region) -> dict[Dependence, Expr]:
    """Those that some calls with long loops do not have, such as that of `a[i + k] = a[i]` with a large `k`.

    Each comes with the condition on the call that rules it out.
    """
    scope, found = region.scope, {}
    for dependence in region.dependences:
        renew_budget()
        calls = scope.at_the_call(dependence.relation.params()).coalesce()
        source, sink = (end.domain for end in dependence.ends)
        without = source.intersect_params(sink.params().subtract(calls)).coalesce()
        if not without.is_empty() and _longest_loops(without) == _longest_loops(source):
            found[dependence] = opposite(scope.symbols.condition(calls))
    return found


def _longest_loops(instances: isl.Set) -> list[int | None]:
    counters = (project(instances, [depth]).remove_divs() for depth in range(instances.dim(DIM)))
    return [most_values(*extremes(values)) for values in counters]


def format_region(region: Region) -> str:
    lines = []
    for statement in region.statements:
        lines += [f"{statement.name}: {statement.domain}"]
        lines += [f"    {line}" for line in format_body(statement.body).splitlines()]
        own = (reference for reference in region.references if reference.statement is statement)
        lines += [
            f"  {reference.storage.name} {reference.mode.value}: {reference.relation}" for reference in own
        ]
    lines += [f"{d.kind.value} on {d.source.storage.name}: {d.relation}" for d in region.dependences]
    return "\n".join(lines)
