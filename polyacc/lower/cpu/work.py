"""How much a launch has to do, which decides whether other threads are worth waking."""

from __future__ import annotations

from polyacc.ir import Expr, build
from polyacc.lower.site import Site
from polyacc.model.context import extremes, project
from polyacc.options import Options
from polyacc.schedule.cpu.costs import operations
from polyacc.schedule.cpu.nest import Nest, innermost
from polyacc.schedule.group import Group

#: The operations of the smallest task: some tens of microseconds.
_LEAST_WORK, _LEAST_VECTOR_WORK = 1 << 17, 1 << 19


def least_work(group: Group, nest: Nest, options: Options) -> int:
    if options.tiny_tiles:
        return 4
    loop = innermost(nest, group.deepest[0])
    return _LEAST_VECTOR_WORK if loop and loop.is_vector else _LEAST_WORK


def work(group: Group, site: Site) -> Expr:
    """The operations of the heaviest statements, each counted over the box around its instances."""
    each = []
    for statement in group.deepest:
        counters = (project(group.domains[statement], [depth]) for depth in group.free_loops[statement])
        limits = (extremes(values.remove_divs()) for values in counters)
        trips = (site.value(high.sub(low).add_constant_val(1)) for low, high in limits)
        each.append(build.mul(*trips, operations(statement)))
    return build.add(*each)
