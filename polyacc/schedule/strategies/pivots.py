"""Recognises steps that update a whole matrix, in place, from one of its rows and one of its columns.

    for k, i, j:    a[i, j] = f(a[i, j], a[i, k], a[k, j])

Floyd-Warshall and transitive closure are of this kind. Nothing is assumed of `f`, which may have branches
and may keep several matrices.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import islpy as isl

from polyacc.devices import device_of
from polyacc.ir import Assign, If, Load, Update, Var, build, walk
from polyacc.model.accesses import Access, Mode
from polyacc.model.context import bounding_box, project, renew_budget, tuple_of, union
from polyacc.model.ranges import within
from polyacc.options import Options
from polyacc.schedule.bands import Band
from polyacc.schedule.fusion import Cluster
from polyacc.schedule.group import Axis, Group, loop_coordinate
from polyacc.schedule.planner import Planner
from polyacc.schedule.tree import Line, Node, Parallel, Pivots

#: A thread repeats the body for each of its elements.
_LARGEST_BODY = 120
#: No tile has more elements of a line than this in shared memory for each step.
_LONGEST_LINE = 128


def save_pivots(options: Options, cluster: Cluster, planner: Planner) -> Node | None:
    group = cluster.group
    if cluster.band or not _is_one_box(group) or not (lines := _lines(group)):
        return None
    depths = group.free_loops[group.statements[0]]
    step, rows, columns = group.axes([loop_coordinate(group.statements, depth) for depth in depths], "at")
    if not _is_in_range(group, lines, step, (rows, columns)):
        return None
    default, *others = (*_block_sizes(options, lines), 0)
    steps = group.region.scope.witness.choose("pivots.steps", default, others)
    return Parallel(Band(group, (rows, columns), (), ()), Pivots(step, steps, lines)) if steps else None


def _block_sizes(options: Options, lines: Mapping[Load, Line]) -> Sequence[int]:
    """The default first."""
    if options.target == "cpu":
        return (5, 2) if options.tiny_tiles else (16, 8, 32)
    saved = {(place.array, line) for place, line in lines.items() if line != "own"}
    room = device_of(options.arch).shared_bytes // (_LONGEST_LINE * sum(a.type.size for a, _ in saved))
    return [each for each in ((4, 2) if options.tiny_tiles else (32, 16, 8)) if each <= room]


def _is_one_box(group: Group) -> bool:
    """Whether the statements are the body of three rectangular loops, small and unable to fail."""
    first = group.statements[0]
    if len(group.free_loops[first]) != 3 or any(s.counters != first.counters for s in group.statements):
        return False
    body = [stmt for statement in group.statements for stmt in statement.body]
    parts = [*walk.expressions(body), *(place for s in walk.statements(body) for place in walk.targets(s))]
    if len(parts) > _LARGEST_BODY or walk.can_fault(*parts):
        return False
    if not all(isinstance(stmt, Assign | Update | If) for stmt in walk.statements(body)):
        return False
    renew_budget()
    domains = [project(domain, range(len(first.loops))) for domain in group.domains.values()]
    return all(domain.is_equal(domains[0]) for domain in domains) and domains[0].is_equal(
        bounding_box(domains[0])
    )


def _lines(group: Group) -> dict[Load, Line] | None:
    """Where each element lies that the group may write. None unless rows and columns are both read."""
    first = group.statements[0]
    step, row, column = (first.counters[depth] for depth in group.free_loops[first])
    writes = {each.storage: each for each in group.references if each.mode is not Mode.READ}
    lines: dict[Load, Line] = {}
    for reference in (each for each in group.references if each.storage in writes):
        own = writes[reference.storage].accesses[0]
        if reference.copies or not _names_the_point(own, step, row, column):
            return None
        moves: dict[Line, Var | None] = {"own": None}
        if reference.mode is Mode.READ:
            moves |= {"row": row, "column": column}
        for access in reference.accesses:
            found = (line for line, moved in moves.items() if _is_at(access, own, moved, step))
            if (line := next(found, None)) is None or not isinstance(access.place, Load):
                return None
            lines[access.place] = line
    return lines if {"row", "column"} <= set(lines.values()) else None


def _elements(access: Access, counters: Sequence[Var]) -> isl.Map:
    """From any values of these counters, within their loops or not."""
    names = tuple_of("", [access.scope.symbols.name(counter) for counter in counters])
    parts = (isl.Set.from_pw_aff(part) for part in filter(None, access.element))
    return functools.reduce(isl.Set.flat_product, parts).unbind_params_insert_domain(names)


def _names_the_point(own: Access, step: Var, row: Var, column: Var) -> bool:
    """Whether each point has an element of its own, the same in every step."""
    if not own.element or not own.is_affine or step in walk.variables(own.place):
        return False
    return bool(_elements(own, [row, column]).is_injective())


def _is_at(access: Access, own: Access, moved: Var | None, step: Var) -> bool:
    """Whether the access is to `own` element of the point whose `moved` coordinate is the step."""
    if not access.is_affine:
        return False
    if moved is None:
        return bool(_elements(access, [step]).is_equal(_elements(own, [step])))
    return bool(_elements(access, [step]).is_equal(_elements(own, [moved])))


def _is_in_range(group: Group, lines: Mapping[Load, Line], step: Axis, axes: Sequence[Axis]) -> bool:
    """Whether each step has its row and column, and each point its elements even where it skips them."""
    outside = union(axis.low.gt_set(step.low).union(axis.high.lt_set(step.high)) for axis in axes)
    scope = group.statements[0].scope
    return group.region.scope.never(
        outside.intersect(group.occurs), "each step's row and column are among those that it updates"
    ) and all(
        within(scope, index, build.const(0), build.sub(extent, 1), "every point has its element")
        for place, line in lines.items()
        if line == "own"
        for index, extent in zip(place.indices, place.array.shape, strict=True)
    )
