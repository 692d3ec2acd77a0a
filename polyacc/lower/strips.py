"""A task for each strip of a panel's lines. It copies them side by side, and runs them in lock step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import islpy as isl

from polyacc.ir import Array, Assign, Body, Expr, For, Geometry, If, Load, Stmt, Var, build, lanes, walk
from polyacc.lower.footprints import Footprint, footprints
from polyacc.lower.launch import ONE, Design, HostCode, Launcher, unfold
from polyacc.lower.loops import only_if, substituted
from polyacc.lower.packs import address_slope
from polyacc.lower.site import Site
from polyacc.model.context import tuple_of
from polyacc.model.statements import Statement
from polyacc.schedule.tree import Parallel

_ZERO = build.const(0)
#: Enough independent vectors to hide the latency of a multiply-add.
_VECTORS = 8
#: The most elements that a line may need of one array.
_LONGEST_LINE = 1024


def lower_strips(node: Parallel, site: Site, launcher: Launcher) -> Body:
    options, names, (axis, *others) = launcher.options, site.names, node.band.axes
    widest = max((each.storage.type for each in node.group.references), key=lambda type: type.size)
    width = 4 if options.tiny_tiles else _VECTORS * options.processor.lanes(widest)
    first, count, lane, task, number = map(names.variable, ("first", "count", "lane", "task", "strip"))
    strip = _Strip(site.within(node.band.axes), axis.variable, first, count, lane, width)
    work, buffers = strip.in_lockstep(node) or (strip.each_line(strip.site.run(node.band.point.domains)), ())

    counts = [build.ceil_div(site.extent(axis), width), *map(site.extent, others)]
    body = (
        *unfold(
            task, [number, *(each.variable for each in others)], [_ZERO, *map(site.start, others)], counts
        ),
        Assign(first, build.add(site.start(axis), build.mul(number, width))),
        Assign(count, build.minimum(build.sub(site.stop(axis), first), width)),
        *work,
    )
    tasks, host = build.mul(*counts), HostCode(names)
    loop = For(task, Geometry("block", 0), tasks, Geometry("blocks", 0), body, keep_rolled=True)
    design = Design("blocked", (loop,), shared=buffers)
    grid = launcher.grid(host, site, design, [tasks], few=False)
    return (*host.body, *launcher.launch(site, node, design, grid))


def _settled(statement: Statement, instances: isl.Set) -> Body:
    """Its body without the branches that these instances never take, such as one for the diagonal."""
    values = instances.bind(statement.instance)

    def rule(stmt: Stmt) -> Body:
        if isinstance(stmt, If) and (holds := statement.scope.condition(stmt.condition)) is not None:
            if values.is_subset(holds):
                return stmt.then
            if values.is_disjoint(holds):
                return stmt.otherwise
        return (stmt,)

    return walk.rewrite_statements(statement.body, rule)


@dataclass(frozen=True)
class _Strip:
    #: At one line, which `line` numbers.
    site: Site
    line: Var
    #: The first line, and how many there are. Any other lanes compute values that nothing uses.
    first: Var
    count: Var
    lane: Var
    width: int

    def each_line(self, body: Body, independent: bool = False) -> Body:
        there = substituted(body, {self.line: build.add(self.first, self.lane)})
        return (For(self.lane, _ZERO, self.count, ONE, there, not independent, independent),)

    def in_lockstep(self, node: Parallel) -> tuple[Body, tuple[Array, ...]] | None:
        """The code and its buffers. None unless all lines do the same, to elements that can be copied."""
        site = self.site
        # Scalars that live in arrays are copied like any other element.
        housed = {
            replace(s, body=walk.rewrite_expressions(_settled(s, domain), site.homes.place)): domain
            for s, domain in node.band.point.domains.items()
        }
        copies = [_Copy(self, each) for each in footprints(housed) if self._is_own(each)]
        staged: dict[Statement, dict[Load, Expr]] = defaultdict(dict)
        for copy in copies:
            if copy.footprint.straddling or copy.footprint.box.volume > _LONGEST_LINE:
                return None
            for use in copy.footprint.inside:
                staged[use.statement][use.place] = copy.slot(list(map(site.symbols.value, use.element)))
        body, buffers = replace(site, staged=staged).run(housed), tuple(copy.buffer for copy in copies)
        if self.line in walk.read_by(body) or not lanes.can_run(body, self.lane, buffers):
            return None
        work = (
            *(stmt for copy in copies for stmt in copy.load()),
            For(self.lane, _ZERO, build.const(self.width), ONE, body, in_lockstep=True),
            *(stmt for copy in copies for stmt in copy.store()),
        )
        return work, buffers

    def _is_own(self, footprint: Footprint) -> bool:
        corner = map(self.site.symbols.value, footprint.box.corner)
        return bool(footprint.written) or self.line in walk.variables(*corner)


class _Copy:
    """A buffer with a row for each element of a line's footprint, and a column for each lane."""

    def __init__(self, strip: _Strip, footprint: Footprint) -> None:
        self._strip, self.footprint, self._use = strip, footprint, footprint.inside[0]
        self._corner = list(map(strip.site.symbols.value, footprint.box.corner))
        shape = [*footprint.box.shape, strip.width]
        self.buffer = build.dense_array(strip.site.names.fresh("strip"), self._use.place.type, shape)

    def slot(self, element: Sequence[Expr]) -> Load:
        parts = zip(element, self._corner, self.footprint.box.shape, strict=True)
        offsets = (build.sub(at, low) if size > 1 else _ZERO for at, low, size in parts)
        return Load(self.buffer, (*offsets, self._strip.lane))

    def load(self) -> Body:
        return self._move(self.footprint.needed, Assign)

    def store(self) -> Body:
        return self._move(self.footprint.stored, lambda slot, place: Assign(place, slot))

    def _move(self, wanted: isl.Set, move: Callable[[Load, Load], Stmt]) -> Body:
        strip, site, box = self._strip, self._strip.site, self.footprint.box
        names, element = zip(*(site.symbols.fresh("element") for _ in box.shape), strict=True)
        inside = site.knowing(box.elements.bind(tuple_of("M", names)))
        is_wanted = inside.condition(wanted.bind(tuple_of("M", names)))
        offsets = [site.names.variable("offset") for _ in box.shape]
        place = replace(self._use.place, indices=self._use.accesses[0].subscripts(element))
        values = dict(zip(element, map(build.add, self._corner, offsets), strict=True))
        body = substituted(
            only_if(is_wanted, (move(Load(self.buffer, (*offsets, strip.lane)), place),)), values
        )
        there = build.substitute(place, values)
        lines_are_neighbours = isinstance(there, Load) and address_slope(there, strip.line) == ONE
        if lines_are_neighbours:
            body = strip.each_line(body, independent=True)
        for offset, size in zip(offsets[::-1], box.shape[::-1], strict=True):
            body = (For(offset, _ZERO, build.const(size), ONE, body, keep_rolled=True),)
        return body if lines_are_neighbours else strip.each_line(body)
