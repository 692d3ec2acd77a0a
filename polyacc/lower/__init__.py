"""Schedule trees to kernels and a host program."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from polyacc.ir import (
    REDO_IN_ORDER,
    Allocate,
    Array,
    Assign,
    Block,
    Body,
    Checked,
    Function,
    If,
    Launch,
    Load,
    Names,
    Program,
    Stmt,
    Var,
    build,
    walk,
)
from polyacc.lower.column_panels import lower_column_panels
from polyacc.lower.contraction import lower_contraction
from polyacc.lower.cpu.chunks import lower_chunks
from polyacc.lower.cpu.pivots import lower_pivot_rows
from polyacc.lower.cpu.waves import lower_waves
from polyacc.lower.graphs import with_graphs
from polyacc.lower.homes import Homes
from polyacc.lower.launch import Design, Launcher, private_arrays
from polyacc.lower.packed import lower_packed
from polyacc.lower.panels import lower_panels
from polyacc.lower.persistent import lower_persistent, lower_small_run
from polyacc.lower.pivots import lower_pivots
from polyacc.lower.recurrences import lower_recurrences
from polyacc.lower.rows import lower_rows
from polyacc.lower.scan import lower_scan
from polyacc.lower.site import Site
from polyacc.lower.sparse_rows import lower_sparse_rows
from polyacc.lower.stencil import lower_time_tiles
from polyacc.lower.strips import lower_strips
from polyacc.lower.sweep import lower_sweep
from polyacc.lower.threads import lower_threads
from polyacc.lower.transpose import lower_transpose
from polyacc.lower.wavefront import lower_wavefront
from polyacc.model.context import EVERYTHING
from polyacc.options import Options
from polyacc.schedule.outline import Outline, ScheduledRegion
from polyacc.schedule.stencils import TimeTiles
from polyacc.schedule.strategies.contraction.forms import PackedContraction
from polyacc.schedule.tree import (
    Chunks,
    ColumnPanel,
    Columns,
    Contraction,
    Node,
    Panels,
    Parallel,
    Persistence,
    Pivots,
    Recurrences,
    Rows,
    Scan,
    Sequential,
    Serial,
    Steps,
    Strips,
    Threads,
    Wavefront,
    Waves,
    is_parallel,
)


@dataclass(frozen=True)
class Lowered:
    program: Program
    #: The part of the schedule that each kernel runs, by name.
    nodes: Mapping[str, Node]

    @property
    def may_redo_in_order(self) -> bool:
        bodies = (self.program.host, *(kernel.body for kernel in self.program.kernels))
        checks = (expr for body in bodies for expr in walk.expressions(body) if isinstance(expr, Checked))
        return any(check.fault.kind == REDO_IN_ORDER for check in checks)


def lower(function: Function, outline: Outline, options: Options) -> Lowered:
    launcher = Launcher(function, options)
    names = Names("l")

    def rule(stmt: Stmt) -> Iterable[Stmt]:
        if isinstance(stmt, Block) and stmt.label in outline.regions:
            return [Block(stmt.label, _region(outline.regions[stmt.label], names, launcher))]
        return [stmt]

    host = walk.rewrite_statements(outline.body, rule)
    parameters = function.signature
    launched = {stmt.kernel for stmt in walk.statements(host) if isinstance(stmt, Launch)}
    kernels = tuple(kernel for kernel in launcher.kernels if kernel.name in launched)
    passed = {item for kernel in kernels for item in kernel.parameters}
    host = with_unset_variables(_without_unused_arrays(host, passed), parameters, passed)
    if options.target != "cpu":
        host = with_graphs(host, launcher)
    return Lowered(Program(function.name, parameters, host, kernels, function.results), launcher.nodes)


def _without_unused_arrays(host: Body, passed: Iterable[Var | Array]) -> Body:
    """Those whose elements all found a home in registers."""
    used = {*passed, *map(walk.storage, walk.places(host))}
    return walk.rewrite_statements(
        host, lambda stmt: [] if isinstance(stmt, Allocate) and stmt.array not in used else [stmt]
    )


def with_unset_variables(
    host: Body, parameters: Iterable[Var | Array], passed: Iterable[Var | Array] = ()
) -> Body:
    """Zeroes the variables whose every assignment proved unreachable. So then is every use."""
    counters = walk.counters(host)
    unset = {*walk.read_by(host), *passed} - walk.written_by(host) - counters - set(parameters)
    variables = sorted((item for item in unset if isinstance(item, Var)), key=lambda variable: variable.name)
    return (*(Assign(variable, build.const(0, variable.type)) for variable in variables), *host)


def _region(scheduled: ScheduledRegion, names: Names, launcher: Launcher) -> Body:
    region = scheduled.region
    if launcher.options.target == "cpu" and not is_parallel(scheduled.tree):
        return region.body
    homes = Homes(scheduled, launcher.block_threads)
    site = Site(region.scope.symbols, homes, names, EVERYTHING).knowing(region.scope.domain)
    cells = {
        v: cell
        for v in (*scheduled.incoming, *scheduled.outgoing)
        if isinstance(cell := homes.place(v), Load)
    }
    body = (
        *map(Allocate, homes.in_memory),
        *(Assign(cells[variable], variable) for variable in scheduled.incoming if variable in cells),
        *_node(scheduled.tree, site, launcher),
        *(Assign(variable, cells[variable]) for variable in scheduled.outgoing if variable in cells),
    )
    is_modelled = build.all_of([region.scope.steady_values_are_moderate(), region.premise])
    return body if is_modelled == build.TRUE else (If(is_modelled, body, region.body),)


def _node(node: Node, site: Site, launcher: Launcher) -> Body:
    match node:
        case Serial(group) if launcher.options.target == "cpu":
            body = site.run(group.domains)
            return (Block(site.names.fresh("serial"), (*private_arrays(body, site), *body)),)
        case Serial(group):
            return site.if_it_occurs(
                group, lambda at: launcher.launch(at, node, Design("serial", at.run(group.domains)))
            )
        case Steps(at_once=True):
            return site.if_it_occurs(node.group, lambda at: lower_panels(node, node.children, at, launcher))
        case Sequential(tiles=TimeTiles() as tiles):
            return site.if_it_occurs(node.group, lambda at: lower_time_tiles(node, tiles, at, launcher))
        case Sequential(persistence=Persistence() as form):
            return site.if_it_occurs(node.group, lambda at: lower_persistent(node, form, at, launcher))
        case Steps(persistence=Persistence() as form):
            return lower_small_run(node, form, site, launcher)
        case Steps():
            return tuple(stmt for child in node.children for stmt in _node(child, site, launcher))
        case Sequential():
            return site.loop(node, lambda inside: _node(node.child, inside, launcher))
        case Parallel():
            return site.if_it_occurs(node.group, lambda inside: _kernel(node, inside, launcher))


def _kernel(node: Parallel, site: Site, launcher: Launcher) -> Body:
    match node.mapping:
        case Threads() if node.mapping.sparse_rows:
            return lower_sparse_rows(node, node.mapping, site, launcher)
        case Threads():
            tiled = lower_transpose(node, node.mapping, site, launcher) if node.mapping.transposes else None
            return tiled or lower_threads(node, node.mapping, site, launcher)
        case Rows(columns=Columns(panel=ColumnPanel()) as columns):
            return lower_column_panels(node, node.mapping, columns, site, launcher)
        case Rows(columns=Columns() as columns):
            return lower_sweep(node, node.mapping, columns, site, launcher)
        case Rows():
            return lower_rows(node, node.mapping, site, launcher)
        case PackedContraction():
            return lower_packed(node, node.mapping, site, launcher)
        case Contraction():
            return lower_contraction(node, node.mapping, site, launcher)
        case Pivots() if launcher.options.target == "cpu":
            return lower_pivot_rows(node, node.mapping, site, launcher)
        case Pivots():
            return lower_pivots(node, node.mapping, site, launcher)
        case Panels():
            return lower_panels(node, [node], site, launcher)
        case Wavefront():
            return lower_wavefront(node, node.mapping, site, launcher)
        case Recurrences():
            return lower_recurrences(node, node.mapping, site, launcher)
        case Scan():
            return lower_scan(node, node.mapping, site, launcher)
        case Strips():
            return lower_strips(node, site, launcher)
        case Chunks():
            return lower_chunks(node, node.mapping, site, launcher)
        case Waves():
            return lower_waves(node, node.mapping, site, launcher)
