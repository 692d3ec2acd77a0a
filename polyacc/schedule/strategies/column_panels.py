"""Several passes down each column of a matrix, such as a sum and the update that needs it, in one kernel.

A block keeps a panel of neighbouring columns in shared memory, so the matrix is read once.
"""

from __future__ import annotations

from dataclasses import replace

from polyacc.devices import device_of
from polyacc.ir import Op, build
from polyacc.model.ranges import static_extent
from polyacc.options import Options
from polyacc.schedule.bands import Band
from polyacc.schedule.fusion import matrices
from polyacc.schedule.strategies.rows import columns_of, find_rows
from polyacc.schedule.strides import SECTOR_BYTES, element_steps
from polyacc.schedule.tree import ColumnPanel, Parallel, Rows, nodes

#: A block has a multiprocessor to itself. So many threads still have registers enough for any pass.
_THREADS = 512
#: The part of the shared memory that the matrices get. The rest is for vectors and totals.
_SHARE = 0.6


def find_column_panels(band: Band, options: Options) -> Rows | None:
    if len(band.axes) != 1 or band.deferred or not band.has_inner_loops:
        return None
    passed = [matrix for statement in band.group.deepest for matrix in matrices(statement)]
    reused = {matrix for matrix in passed if passed.count(matrix) > 1}
    steps = element_steps(band.group, band.axes[0], band.axes)
    sizes = {step for (_, element), step in steps.items() if element.array in reused and step}
    if not sizes or any(SECTOR_BYTES % (2 * size) for size in sizes):
        return None
    rows = find_rows(band)
    if rows is None or rows.lanes_are_contiguous or not (columns := columns_of(band, rows)):
        return None
    scope = band.group.region.scope
    passes = sum(isinstance(node, Parallel) for node in nodes(rows.team))
    if passes < 2 or not scope.witness.choose("column_panels", 1, (0,)):
        return None
    panel = ColumnPanel(options.block_threads if options.tiny_tiles else _THREADS, SECTOR_BYTES // max(sizes))
    room = device_of(options.arch).shared_bytes * _SHARE / panel.threads
    most = max(int(room / sum(matrix.type.size for matrix in reused)), 1)
    each = 4 if options.tiny_tiles else 1 << most.bit_length() - 1
    tallest = each * (panel.threads // panel.teams_a_sector)
    fits = build.apply(Op.LE, static_extent(scope, columns.low, columns.high), tallest)
    if not scope.witness.assume(fits, "a panel of columns, a sector wide, fits in shared memory"):
        return None
    return replace(rows, columns=replace(columns, each=each, panel=panel))
