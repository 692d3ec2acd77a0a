"""A launch for each diagonal of tiles, and a task for each tile on it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import islpy as isl

from polyacc.ir import Assign, Body, Expr, For, Geometry, Op, Var, build
from polyacc.lower.cpu.interior import solved
from polyacc.lower.cpu.nests import run_nest
from polyacc.lower.cpu.work import is_vector_work, least_work, work
from polyacc.lower.launch import ONE, Design, HostCode, Launcher, unfold
from polyacc.lower.site import Site
from polyacc.lower.totals import Totals
from polyacc.model.context import CONTEXT, DIM, PARAM, parameter_names, project, renew_budget, tuple_of
from polyacc.model.statements import Statement
from polyacc.schedule.cpu.nest import Loop, Nest
from polyacc.schedule.group import Coordinate, as_map, stretch
from polyacc.schedule.tree import Parallel, Waves

#: Beyond any coordinate, yet far from overflow.
_FAR = 1 << 60


def lower_waves(node: Parallel, mapping: Waves, site: Site, launcher: Launcher) -> Body:
    axes = node.band.axes
    wave_name, wave = site.symbols.fresh("wave")
    to_tiles = _tiles_on(wave_name, mapping.sides)
    tiles = [
        points.apply(to_tiles) for points in _points(node.group.domains, [axis.coordinate for axis in axes])
    ]
    before = HostCode(site.names)
    waves = [each.params().unbind_params(tuple_of("", [wave_name])) for each in tiles]
    first, stop = _range(before, waves, site)
    each_wave = build.apply(Op.TRUNC_DIV, work(node.group, site), build.sub(stop, first))
    least = least_work(launcher.options, is_vector_work(node.group, mapping.nest))
    shares = before.let("shares", build.apply(Op.TRUNC_DIV, each_wave, least))

    host = HostCode(site.names)
    starts, counts = [], []
    for at in range(len(axes) - 1):
        start, end = _range(host, [project(each, [at]) for each in tiles], site)
        starts.append(start)
        counts.append(host.let("count", build.maximum(build.sub(end, start), 1)))
    tasks = host.let("tasks", build.mul(*counts))

    totals = Totals.of(node.band, site)
    task, places = site.names.variable("task"), [site.names.variable("tile") for _ in starts]
    tile = _tile(node, mapping, totals.site, [*places, build.sub(wave, build.add(*places))])
    body = (*unfold(task, places, starts, counts), *tile)
    each_task = For(task, Geometry("block", 0), tasks, Geometry("blocks", 0), body, keep_rolled=True)
    blocks = build.select(build.apply(Op.GT, shares, 1), tasks, 1)
    launch = totals.launch(launcher, host, node, Design("wavefront", (each_task,)), [blocks])
    return (*before.body, For(wave, first, stop, ONE, launch, keep_rolled=True))


def _points(domains: Mapping[Statement, isl.Set], coordinates: Sequence[Coordinate]) -> list[isl.Set]:
    renew_budget()
    return [
        domain.apply(as_map(coordinates, statement)).remove_divs() for statement, domain in domains.items()
    ]


def _tiles_on(wave: str, sides: Sequence[int]) -> isl.Map:
    """From a point to the numbers of its tile, if they add up to the parameter `wave`."""
    points, tiles = ([f"{stem}{at}" for at in range(len(sides))] for stem in "ct")
    inside = " and ".join(
        f"0 <= {c} - {side} * {t} < {side}" for c, t, side in zip(points, tiles, sides, strict=True)
    )
    pair = f"[{', '.join(points)}] -> [{', '.join(tiles)}]"
    return isl.Map(f"[{wave}] -> {{ {pair} : {inside} and {' + '.join(tiles)} = {wave} }}", CONTEXT)


def _range(code: HostCode, sets: Sequence[isl.Set], site: Site) -> tuple[Var, Var]:
    """A start and a stop that take in some sets of one dimension, and perhaps a little more.

    They are read off the constraints: isl's exact limits have a piece for each way in which those can meet.
    """
    renew_budget()
    starts, stops = [], []
    parts = (part for each in sets for part in each.remove_divs().gist_params(site.context).get_basic_sets())
    for lows, highs, conditions in dict.fromkeys(_bounds(part.remove_divs(), site) for part in parts):
        low, high = code.let("low", build.maximum(*lows)), code.let("high", build.minimum(*highs))
        exists = build.all_of([*conditions, build.apply(Op.LE, low, high)])
        starts.append(build.select(exists, low, _FAR))
        stops.append(build.select(exists, build.add(high, 1), -_FAR))
    stop = code.let("stop", build.maximum(-_FAR, *stops))
    start = code.let("start", build.minimum(_FAR, *starts))
    is_empty = build.apply(Op.GE, start, stop)
    return code.let("start", build.select(is_empty, 0, start)), code.let(
        "stop", build.select(is_empty, 0, stop)
    )


def _bounds(values: isl.BasicSet, site: Site) -> tuple[tuple[Expr, ...], ...]:
    """Its lower bounds, its upper bounds, and its conditions on the parameters alone."""
    meanings = [site.symbols.meanings[name] for name in parameter_names(values.to_set())]
    inequalities = []
    for constraint in values.get_constraints():
        for sign in (1, -1) if constraint.is_equality() else (1,):
            terms = (
                build.mul(meaning, sign * constraint.get_coefficient_val(PARAM, at).to_python())
                for at, meaning in enumerate(meanings)
            )
            rest = build.add(*terms, sign * constraint.get_constant_val().to_python())
            inequalities.append((sign * constraint.get_coefficient_val(DIM, 0).to_python(), rest))
    return solved(inequalities)


def _tile(node: Parallel, mapping: Waves, site: Site, numbers: Sequence[Expr]) -> Body:
    """The tile with these numbers along the band's axes."""
    domains, origins = dict(node.group.domains), []
    for axis, side, number in zip(node.band.axes, mapping.sides, numbers, strict=True):
        name, origin = site.symbols.fresh("first")
        origins.append(Assign(origin, build.mul(number, side)))
        domains = stretch(domains, axis.coordinate, name, side)
    return (*origins, *_steps(node, mapping.nest, domains, site))


def _steps(node: Parallel, nest: Nest, domains: Mapping[Statement, isl.Set], site: Site) -> Body:
    """isl would cut a loop over several sweeps wherever one of them starts or ends, and repeat their code."""
    outer = nest[0]
    if len(nest) > 1 or not isinstance(outer, Loop) or outer.is_parallel or outer.lanes > 1:
        return run_nest(node, nest, domains, site)
    name, step = site.symbols.fresh("step")
    code = HostCode(site.names)
    start, stop = _range(code, _points(domains, [outer.coordinate]), site)
    body = run_nest(node, outer.body, stretch(domains, outer.coordinate, name, 1), site)
    return (*code.body, For(step, start, stop, ONE, body, keep_rolled=True))
