"""How much a launch has to do, which decides whether other threads are worth waking."""

from __future__ import annotations

from polyacc.ir import Expr, build
from polyacc.lower.site import Site
from polyacc.model.context import extremes, project
from polyacc.options import Options
from polyacc.schedule.cpu.costs import operations
from polyacc.schedule.group import Group


def least_work(options: Options) -> int:
    """The operations of the smallest task."""
    return 4 if options.tiny_tiles else 1 << 17


def work(group: Group, site: Site) -> Expr:
    """The operations of the heaviest statements, each counted over the box around its instances."""
    each = []
    for statement in group.deepest:
        counters = (project(group.domains[statement], [depth]) for depth in group.free_loops[statement])
        limits = (extremes(values.remove_divs()) for values in counters)
        trips = (site.value(high.sub(low).add_constant_val(1)) for low, high in limits)
        each.append(build.mul(*trips, operations(statement)))
    return build.add(*each)
