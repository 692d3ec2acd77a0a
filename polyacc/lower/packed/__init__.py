"""Contractions on the CPU. A task takes a tile of the result, whose sums it keeps in a buffer.

    for each stretch of the sum
        pack the operands of the tile's rows and columns into panels
        for each panel of rows
            for each panel of columns: add the stretch to a few rows and vectors of sums, in registers
            after the last stretch: the prologue, the update and the epilogue of these rows

The sizes alone decide the tiles and stretches, so results do not depend on the number of threads.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from polyacc.ir import Array, Assign, Body, Expr, For, Geometry, If, Load, Op, Stmt, Update, Var, build
from polyacc.ir.program import MAX_GRID
from polyacc.lower.contraction.frame import Frame
from polyacc.lower.launch import ONE, Design, HostCode, Launcher, unfold
from polyacc.lower.loops import is_zero, only_if
from polyacc.lower.packed.panels import PackedOperand, buffer
from polyacc.lower.packed.results import finished_row
from polyacc.lower.packed.stretches import ZERO, Stretch, has_points, terms_of
from polyacc.lower.site import Site
from polyacc.normalize.updates import identity
from polyacc.schedule.strategies.contraction.forms import PackedContraction
from polyacc.schedule.tree import Parallel

#: Tiles get fewer rows until there are this many of them, but keep a quarter of the most.
_WANTED_TILES = 24
#: A small result with more terms than this is worth packing the columns again, for up to four tiles.
_LONG_SUM = 1024
#: Fewer terms than this are not worth waking a thread for.
_LEAST_WORK = 1 << 18


def lower_packed(node: Parallel, mapping: PackedContraction, site: Site, launcher: Launcher) -> Body:
    frame, host, names = Frame(node.band, mapping, site), HostCode(site.names), site.names
    height, width = _tile_sizes(frame, host)
    rows, columns = frame.sides
    counts = [
        host.let("across", build.ceil_div(columns.extent, width)),
        host.let("down", build.ceil_div(rows.extent, height)),
        *(span.extent for span in frame.batch.spans),
    ]
    tiles = host.let("tiles", build.mul(*counts))
    each = build.mul(height, width, build.maximum(frame.summed.extent, 1))
    least_work = 1 if launcher.options.tiny_tiles else _LEAST_WORK
    share = host.let(
        "share",
        build.maximum(*(build.ceil_div(*pair) for pair in ((least_work, each), (tiles, MAX_GRID[0])))),
    )

    number, across, down = (names.variable(name) for name in ("tile", "across", "down"))
    variables = [across, down, *(span.variable for span in frame.batch.spans)]
    starts = [ZERO, ZERO, *(span.start for span in frame.batch.spans)]
    task = _Task(frame, mapping)
    body = (
        *unfold(number, variables, starts, counts),
        *task.rows.set(build.mul(down, height), height, rows.extent),
        *task.columns.set(build.mul(across, width), width, columns.extent),
        *only_if(has_points(frame, task.rows, task.columns), task.code()),
    )
    first = build.mul(Geometry("block", 0), share)
    loop = For(number, first, build.minimum(build.add(first, share), tiles), ONE, body, keep_rolled=True)
    design = Design("contraction", (loop,), shared=task.buffers)
    return (*host.body, *launcher.launch(site, node, design, (build.ceil_div(tiles, share), ONE, ONE)))


def _tile_sizes(frame: Frame, host: HostCode) -> tuple[Expr, Expr]:
    """Whole panels, and as even as they can be."""
    tile, (rows, columns) = frame.tile, frame.sides

    def even(extent: Expr, parts: Expr, panel: int) -> Expr:
        return build.mul(build.ceil_div(extent, build.mul(parts, panel)), panel)

    across = build.ceil_div(columns.extent, tile.columns)
    wanted = build.ceil_div(_WANTED_TILES, build.mul(across, frame.batch.extent))
    tall, low = (build.apply(Op.TRUNC_DIV, rows.extent, max(tile.rows // share, 1)) for share in (4, 16))
    is_long = build.apply(Op.GT, frame.summed.extent, _LONG_SUM)
    most = build.select(is_long, build.maximum(tall, build.minimum(low, 4)), tall)
    down = build.maximum(build.ceil_div(rows.extent, tile.rows), build.minimum(wanted, most))
    return (
        host.let("height", even(rows.extent, down, tile.own[0])),
        host.let("width", even(columns.extent, across, tile.own[1])),
    )


class _Task:
    """The code of one tile."""

    def __init__(self, frame: Frame, mapping: PackedContraction) -> None:
        self._frame, self._mapping, self._names = frame, mapping, frame.names
        self.rows, self.columns, self._terms = (
            Stretch(frame.site, name) for name in ("row", "column", "term")
        )
        self._operands = {
            operand: PackedOperand(frame, operand, (self.rows, self.columns)[operand.side], self._terms)
            for operand in mapping.sum.operands
        }
        self._sums = buffer(frame.names.fresh("sums"), mapping.sum.variable.type, *frame.tile.sizes)
        self._stretch, self._stretches = frame.names.variable("stretch"), frame.names.variable("stretches")

    @property
    def buffers(self) -> tuple[Array, ...]:
        return (self._sums, *(array for each in self._operands.values() for array in each.buffers))

    def code(self) -> Body:
        code, frame = HostCode(self._names), self._frame
        first, end = (code.let("term", limit) for limit in terms_of(frame, self.rows, self.columns))
        count = build.maximum(build.sub(end, first), 1)
        code.body.append(Assign(self._stretches, build.ceil_div(count, frame.tile.depth)))
        depth = code.let("depth", build.ceil_div(count, self._stretches))
        # The columns are packed last, since they are to stay in the second cache.
        operands = sorted(self._operands.values(), key=lambda each: each.operand.side)
        body = (
            *self._terms.set(build.add(first, build.mul(self._stretch, depth)), depth, end),
            *(stmt for operand in operands for stmt in operand.pack()),
            self._over_panels(),
        )
        return (*code.body, For(self._stretch, ZERO, self._stretches, ONE, body, keep_rolled=True))

    def _over_panels(self) -> Stmt:
        frame, (height, width) = self._frame, self._frame.tile.own
        down, across, row, base = (self._names.variable(name) for name in ("down", "across", "row", "base"))
        rows, columns = Stretch(frame.site, "row"), Stretch(frame.site, "column")
        limits = HostCode(self._names)
        first, end = (build.sub(limit, self._terms.first) for limit in terms_of(frame, rows, columns))
        first = limits.let("first", build.maximum(first, 0))
        end = limits.let("end", build.minimum(end, self._terms.count))
        one = (
            *columns.set(build.add(self.columns.first, build.mul(across, width)), width, self.columns.end),
            *limits.body,
            self._in_registers((down, across), base, first, end),
        )
        sums = Load(self._sums, (build.add(base, row), ZERO))
        finish = finished_row(frame, build.add(rows.first, row), self.columns, sums)
        body = (
            *rows.set(build.add(self.rows.first, build.mul(down, height)), height, self.rows.end),
            # Sums that no later stretch needs reuse the first rows, which stay in the cache.
            Assign(base, build.select(build.apply(Op.EQ, self._stretches, 1), 0, build.mul(down, height))),
            For(across, ZERO, build.ceil_div(self.columns.count, width), ONE, one, keep_rolled=True),
            If(
                build.apply(Op.EQ, build.add(self._stretch, 1), self._stretches),
                (For(row, ZERO, rows.count, ONE, finish, keep_rolled=True),),
            ),
        )
        return For(down, ZERO, build.ceil_div(self.rows.count, height), ONE, body, keep_rolled=True)

    def _in_registers(self, panels: Sequence[Expr], base: Expr, first: Expr, end: Expr) -> Stmt:
        """Adds the packed terms from `first` to `end` for a panel of rows and one of columns."""
        names, mapping, (height, width) = self._names, self._mapping, self._frame.tile.own
        op, type, lane = mapping.update.op, self._sums.type, names.variable("lane")
        sums = {
            (build.const(row), build.add(lane, column)): names.variable("sum", type)
            for row in range(height)
            for column in range(0, width, mapping.lanes)
        }

        def passes() -> Iterator[Stmt]:
            for term in mapping.sum.terms:
                at, value, steps = names.variable("term"), self._frame.placed(term.value), []
                for place, total in sums.items():
                    loads: dict[Var, Expr] = {
                        each.variable: self._operands[each].element(panels[each.side], at, place[each.side])
                        for each in term.operands
                    }
                    steps.append(Update(total, op, build.substitute(value, loads)))
                yield For(at, first, end, ONE, tuple(steps), keep_rolled=True)

        left = build.mul(panels[1], width)
        kept = [
            Update(Load(self._sums, (build.add(base, row), build.add(left, column))), op, total)
            for (row, column), total in sums.items()
        ]
        body = (
            *(Assign(total, identity(op, type)) for total in sums.values()),
            *passes(),
            If(is_zero(self._stretch), tuple(Assign(each.target, each.value) for each in kept), tuple(kept)),
        )
        return For(lane, ZERO, build.const(mapping.lanes), ONE, body, in_lockstep=True)
