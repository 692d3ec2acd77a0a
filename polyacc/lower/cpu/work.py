"""How much a launch has to do, which decides whether other threads are worth waking."""

from __future__ import annotations

from polyacc.ir import Expr, Op, build
from polyacc.lower.site import Site
from polyacc.model.context import extremes, project
from polyacc.options import Options
from polyacc.schedule.cpu.costs import operations
from polyacc.schedule.cpu.nest import Nest, innermost
from polyacc.schedule.group import Group

#: The operations of the smallest task: some tens of microseconds.
_LEAST_WORK, _LEAST_VECTOR_WORK = 1 << 17, 1 << 19
#: So many even out triangular and irregular work, since threads take them as they become free.
_MOST_TASKS = 256


def least_work(options: Options, is_vector: bool) -> int:
    if options.tiny_tiles:
        return 4
    return _LEAST_VECTOR_WORK if is_vector else _LEAST_WORK


def is_vector_work(group: Group, nest: Nest) -> bool:
    loop = innermost(nest, group.deepest[0])
    return loop is not None and loop.is_vector


def task_count(group: Group, work: Expr, least: Expr, *limits: Expr) -> Expr:
    """As many as the work pays for."""
    most = group.region.scope.witness.choose("chunks", _MOST_TASKS, (4, 16, 64))
    return build.maximum(build.minimum(build.apply(Op.TRUNC_DIV, work, least), most, *limits), 1)


def work(group: Group, site: Site) -> Expr:
    """The operations of the heaviest statements, each counted over the box around its instances."""
    each = []
    for statement in group.deepest:
        counters = (project(group.domains[statement], [depth]) for depth in group.free_loops[statement])
        limits = (extremes(values.remove_divs()) for values in counters)
        trips = (site.value(high.sub(low).add_constant_val(1)) for low, high in limits)
        each.append(build.mul(*trips, operations(statement)))
    return build.add(*each)
