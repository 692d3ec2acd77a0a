"""A tiled wavefront: a launch for each diagonal of tiles, and a block for each tile.

Within a tile, step n runs the points whose offsets from the corner add up to n, and ends with a barrier.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import starmap

import islpy as isl

from polyacc.ir import Array, Assign, Barrier, Body, Expr, For, Op, Var, build, walk
from polyacc.ir.program import MAX_STATIC_SHARED_BYTES
from polyacc.lower.buffers import Tile, allot_buffers
from polyacc.lower.launch import ONE, Design, HostCode, Launcher, unfold
from polyacc.lower.loops import only_if
from polyacc.lower.site import Site
from polyacc.lower.staging import THREAD, Stage
from polyacc.lower.tile_launch import launch_tiles
from polyacc.lower.totals import Totals
from polyacc.model.accesses import Mode
from polyacc.model.context import (
    CONTEXT,
    DIM,
    IN,
    between,
    number,
    renew_budget,
    symbol,
    tuple_of,
    union,
)
from polyacc.model.statements import Statement
from polyacc.options import Options
from polyacc.schedule.bands import Band
from polyacc.schedule.group import Coordinate, Group, combination, stretch
from polyacc.schedule.tree import Parallel, Wavefront

ZERO = build.const(0)
#: Beyond any tile's number.
_FAR = 1 << 60


@dataclass(frozen=True)
class _Tiling:
    band: Band
    sides: tuple[int, ...]
    #: Its least coordinates, as isl parameters and as variables.
    names: tuple[str, ...]
    corner: tuple[Var, ...]

    @functools.cached_property
    def diagonal(self) -> Coordinate:
        return combination([(number(1), axis.coordinate) for axis in self.band.axes])

    @functools.cached_property
    def domains(self) -> Mapping[Statement, isl.Set]:
        domains = self.band.group.domains
        for axis, name, side in zip(self.band.axes, self.names, self.sides, strict=True):
            domains = stretch(domains, axis.coordinate, name, side)
        return domains

    @functools.cached_property
    def occurs(self) -> isl.Set:
        """At least the corners of the tiles that have instances."""
        renew_budget()
        return union(domain.params().remove_divs() for domain in self.domains.values())


def lower_wavefront(node: Parallel, mapping: Wavefront, site: Site, launcher: Launcher) -> Body:
    names, corner = zip(*(site.symbols.fresh("corner") for _ in mapping.sides), strict=True)
    band = node.band if mapping.sums or node.band.totals else _housed(node.band, site)
    tile = _Tiling(band, mapping.sides, names, corner)
    wave_name, wave = site.symbols.fresh("wave")
    threads = max(math.prod(mapping.sides if mapping.sums else mapping.sides[:-1]), launcher.block_threads)
    totals = Totals.of(node.band, site)
    work, shared = _tile_code(tile, mapping, totals.site.knowing(tile.occurs), threads, launcher.options)

    tiles = _numbered(tile)
    host, block = HostCode(site.names), site.names.variable("tile")
    in_wave = tiles.intersect(isl.Set(f"[{wave_name}] -> {{ [{', '.join(names)}, {wave_name}] }}", CONTEXT))
    firsts, counts = [], []
    for at in range(len(corner) - 1):
        start, stop = _range(in_wave, at, site)
        firsts.append(host.let("first", start))
        counts.append(host.let("tiles", build.maximum(build.sub(stop, firsts[-1]), 0)))
    body = (
        *unfold(block, corner[:-1], firsts, counts),
        Assign(corner[-1], build.sub(wave, build.add(*corner[:-1]))),
        *(Assign(each, build.mul(each, side)) for each, side in zip(corner, mapping.sides, strict=True)),
        *only_if(site.condition(tile.occurs), work),
    )
    design = Design("wavefront", body, (build.const(threads), ONE, ONE), threads, shared)
    launch = launch_tiles(launcher, totals, node, design, block, host.let("tiles", build.mul(*counts)))
    return (For(wave, *_range(tiles, len(corner), site), ONE, (*host.body, *launch)),)


def _housed(band: Band, site: Site) -> Band:
    """A scalar that passes from point to point has an array for its home, which can then be staged."""
    housed = {
        s: replace(s, body=walk.rewrite_expressions(s.body, site.homes.place)) for s in band.group.statements
    }
    group = Group(band.group.region, {housed[s]: domain for s, domain in band.group.domains.items()}, ())
    axes = (replace(axis, coordinate={housed[s]: axis.coordinate[s] for s in housed}) for axis in band.axes)
    return Band(group, tuple(axes), (), ())


def _tile_code(
    tile: _Tiling, mapping: Wavefront, site: Site, threads: int, options: Options
) -> tuple[Body, tuple[Array, ...]]:
    *others, lane, last = (axis.coordinate for axis in tile.band.axes)
    moving, fixed = (last, [lane]) if mapping.sums else (lane, [tile.diagonal, *others])
    (buffers,) = allot_buffers([Tile(tile.domains, moving, fixed)], 1, MAX_STATIC_SHARED_BYTES, site)
    # Blocks must not each store the element that holds a total.
    totals = {each.storage for each in tile.band.totals}
    buffers = [each for each in buffers if each.footprint.inside[0].place.array not in totals]
    stage = Stage(buffers, site, threads, options)
    work = _with_sums(tile, mapping, stage) if mapping.sums else _walked(tile, stage)
    return (*stage.load(), Barrier(), *work, *stage.store(), Barrier()), tuple(each.array for each in buffers)


def _numbered(tile: _Tiling) -> isl.Set:
    """The tiles by their numbers along each axis, and then by their wave: the sum of those."""
    numbers = [f"t{at}" for at in range(len(tile.sides))]
    scaled = ", ".join(f"{side}{name}" for side, name in zip(tile.sides, numbers, strict=True))
    corners = isl.MultiAff(f"{{ [{', '.join(numbers)}, w] -> [{scaled}] }}", CONTEXT)
    summed = isl.Set(f"{{ [{', '.join(numbers)}, w] : w = {' + '.join(numbers)} }}", CONTEXT)
    return tile.occurs.unbind_params(tuple_of("", tile.names)).preimage_multi_aff(corners).intersect(summed)


def _range(values: isl.Set, at: int, site: Site) -> tuple[Expr, Expr]:
    """A start and a stop around one dimension, perhaps with a value to spare.

    They come from a rational projection, since the exact limits of a skewed tiling have very many cases.
    """
    renew_budget()
    line = values.remove_dims(DIM, at + 1, values.dim(DIM) - at - 1).remove_dims(DIM, 0, at).remove_divs()
    starts, stops = [], []
    for piece in line.get_basic_sets():
        lows, highs, holds = [], [], []
        for constraint in piece.remove_redundancies().get_constraints():
            for form in (constraint.get_aff(), constraint.get_aff().neg())[: 1 + constraint.is_equality()]:
                factor = form.get_coefficient_val(IN, 0).to_python()
                rest = site.symbols.value(
                    form.set_coefficient_val(IN, 0, 0).project_domain_on_params().to_pw_aff()
                )
                if factor > 0:
                    lows.append(build.apply(Op.NEG, build.apply(Op.FLOOR_DIV, rest, factor)))
                elif factor < 0:
                    highs.append(build.apply(Op.FLOOR_DIV, rest, -factor))
                else:
                    holds.append(build.apply(Op.GE, rest, 0))
        starts.append(build.select(build.all_of(holds), build.maximum(*lows), _FAR))
        stops.append(build.select(build.all_of(holds), build.add(build.minimum(*highs), 1), -_FAR))
    return (build.minimum(*starts), build.maximum(*stops)) if starts else (ZERO, ZERO)


def _offsets(tile: _Tiling, site: Site) -> list[Var]:
    return [site.names.variable("offset") for _ in tile.sides]


def _place(tile: _Tiling, offsets: Sequence[Var]) -> Body:
    """Gives each thread its offsets along the first few axes, the last of them fastest."""
    sides = [build.const(side) for side in tile.sides[: len(offsets)]]
    return unfold(THREAD, offsets[::-1], [ZERO] * len(sides), sides[::-1])


def _coordinates(tile: _Tiling, offsets: Sequence[Var]) -> dict[Var, Expr]:
    return dict(
        zip((axis.variable for axis in tile.band.axes), map(build.add, tile.corner, offsets), strict=True)
    )


def _steps(tile: _Tiling, step: Var, body: Body) -> For:
    count = build.const(sum(side - 1 for side in tile.sides) + 1)
    return For(step, ZERO, count, ONE, (*body, Barrier()), keep_rolled=True)


def _walked(tile: _Tiling, stage: Stage) -> Body:
    """Each thread walks along the last axis, a step behind its neighbours."""
    site = stage.site
    offsets, step = _offsets(tile, site), site.names.variable("step")
    *own, along = offsets
    values = _coordinates(tile, offsets)
    point = (*starmap(Assign, values.items()), *site.run(tile.band.group.domains_at(tile.band.axes)))
    has_a_line = build.apply(Op.LT, THREAD, math.prod(tile.sides[:-1]))
    is_busy = build.all_of([has_a_line, build.between(along, 0, tile.sides[-1] - 1)])
    once, work = stage.localised(only_if(is_busy, point), values, offsets)
    advance = Assign(along, build.sub(step, build.add(*own)))
    return *once, *_place(tile, own), _steps(tile, step, (advance, *work))


def _with_sums(tile: _Tiling, mapping: Wavefront, stage: Stage) -> Body:
    """A thread for each point, which takes each term of its sums as soon as the operands are there.

    Most terms need nothing from the tile, so all threads take those at once, before the first step.
    """
    band, point, staged = tile.band, tile.band.point, stage.site
    offsets = _offsets(tile, staged)
    values, delay = _coordinates(tile, offsets), build.add(*offsets)
    step_name, step = staged.symbols.fresh("step")
    early, late = {}, {}
    for statement in (each.statement for each in mapping.sums):
        ready = _ready(tile, statement)
        instances = point.domains[statement]
        early[statement] = instances.subtract(ready.domain()).coalesce()
        late[statement] = instances.intersect(ready.bind_range(tuple_of("", [step_name]))).coalesce()

    totals = Totals(point, mapping.sums, (), staged)
    limits = zip(band.axes, map(symbol, tile.names), tile.sides, strict=True)
    inside = totals.site.knowing(*(between(a.name, low, low.add_constant_val(n - 1)) for a, low, n in limits))
    rest, commits = dict(point.domains), dict[Statement, Body]()
    for statement, first, update in totals.commits():
        rest[statement], commits[statement] = first, (update,)
    has_point = build.apply(Op.LT, THREAD, math.prod(tile.sides))
    each_step: Body = (
        *only_if(build.apply(Op.LE, step, delay), inside.run(late)),
        *only_if(build.apply(Op.EQ, step, delay), inside.run(rest, commits)),
    )
    once, each_step = stage.localised(each_step, values, [*offsets, step])
    return (
        *_place(tile, offsets),
        *starmap(Assign, values.items()),
        *totals.start(),
        *only_if(has_point, replace(inside, staged={}).run(early)),
        *once,
        _steps(tile, step, only_if(has_point, each_step)),
    )


def _ready(tile: _Tiling, statement: Statement) -> isl.Map:
    """The step after the last that makes an operand, for the terms that have one in their own tile."""
    renew_budget()
    band = tile.band
    diagonal = tile.diagonal
    first_step = isl.PwAff(
        f"[{', '.join(tile.names)}] -> {{ [d] -> [d + 1 - {' - '.join(tile.names)}] }}", CONTEXT
    )
    waits = isl.Map.empty(isl.Map.from_aff(diagonal[statement]).get_space())
    for dependence in band.group.dependences:
        source = dependence.source.statement
        if dependence.sink.statement is statement and dependence.sink.mode is Mode.READ:
            pairs = dependence.relation.intersect_domain(tile.domains[source])
            pairs = pairs.intersect_range(band.point.domains[statement].intersect(tile.domains[statement]))
            waits = waits.union(pairs.reverse().apply_range(isl.Map.from_aff(diagonal[source])))
    return waits.coalesce().lexmax().apply_range(isl.Map.from_pw_aff(first_step)).coalesce()
