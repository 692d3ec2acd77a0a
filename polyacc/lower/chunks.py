"""The CPU's kernels: a task for each stretch of one axis."""

from __future__ import annotations

from polyacc.ir import Assign, Body, Expr, For, Geometry, Op, build, walk
from polyacc.lower.launch import Design, HostCode, Launcher
from polyacc.lower.site import Site
from polyacc.lower.totals import Totals
from polyacc.model.context import between, eliminate, symbol
from polyacc.model.ranges import static_extremes
from polyacc.schedule.group import Group
from polyacc.schedule.tree import Parallel

#: The sizes alone decide the stretches, so a total does not depend on the number of threads.
_MOST_CHUNKS = 64
#: Fewer statement instances than this are not worth waking a thread for.
_LEAST_WORK = 1 << 15
#: A guess at the trip count of a loop that the model cannot see.
_UNKNOWN_TRIPS = 64


def lower_chunks(node: Parallel, site: Site, launcher: Launcher) -> Body:
    totals = Totals.of(node.band, site)
    (axis,) = node.band.axes
    (low_name, low), (high_name, high) = site.symbols.fresh("first"), site.symbols.fresh("last")
    stretch = between(axis.name, symbol(low_name), symbol(high_name))
    domains = {
        statement: eliminate(domain.intersect_params(stretch), [axis.name])
        for statement, domain in node.group.domains_at([axis]).items()
    }
    inside = totals.site.knowing(
        between(low_name, axis.low, axis.high), between(high_name, axis.low, axis.high)
    )
    size = build.ceil_div(site.extent(axis), Geometry("blocks", 0))
    last = build.sub(build.minimum(build.add(low, size), site.stop(axis)), 1)
    first = build.add(site.start(axis), build.mul(Geometry("block", 0), size))
    # At most one trip: none for a task that the rounding of `size` left without work.
    body = (For(low, first, site.stop(axis), site.extent(axis), (Assign(high, last), *inside.run(domains))),)

    host = HostCode(site.names)
    least_work = 4 if launcher.options.tiny_tiles else _LEAST_WORK
    most = node.group.region.scope.witness.choose("chunks", _MOST_CHUNKS, (16, 256, 4))
    worthwhile = build.maximum(build.apply(Op.TRUNC_DIV, _work(node.group), least_work), 1)
    return totals.launch(
        launcher,
        host,
        node,
        Design("map", body),
        [build.minimum(worthwhile, site.extent(axis), most)],
    )


def _work(group: Group) -> Expr:
    """Roughly how many instances the heaviest statement has."""
    statement = group.deepest[0]
    factors: list[Expr | int] = [_UNKNOWN_TRIPS if walk.has_loop(statement.body) else 1]
    for depth in group.free_loops[statement]:
        limits = static_extremes(statement.scope, symbol(group.symbols.name(statement.counters[depth])))
        factors.append(build.add(build.sub(limits[1], limits[0]), 1) if limits else _UNKNOWN_TRIPS)
    return build.mul(*factors)
