"""What all parts of a contraction's kernel share: its dimensions, and the block's place in them."""

from __future__ import annotations

from collections.abc import Iterator

import islpy as isl

from polyacc.ir import Assign, Expr, Stmt, Var, build, walk
from polyacc.lower.contraction.dimensions import Dimension
from polyacc.lower.launch import unfold
from polyacc.lower.site import Site
from polyacc.model.context import IN, extremes, project, symbol, tuple_of
from polyacc.schedule.bands import Band
from polyacc.schedule.strategies.contraction.domain import instances
from polyacc.schedule.strategies.contraction.forms import Contraction


class Frame:
    """Pairs are (rows, columns) throughout."""

    def __init__(self, band: Band, mapping: Contraction, site: Site) -> None:
        self.band, self.mapping, self.tile, self.names = band, mapping, mapping.tile, site.names
        self.site = site.within(mapping.batch)
        self.sides = [Dimension.of(axes, site) for axes in mapping.sides]
        self.summed = Dimension.of(mapping.summed, site)
        self.batch = Dimension.of(mapping.batch, site)
        self.instances = instances(band, mapping.core, mapping.summed)
        self._origins = [site.symbols.fresh(name) for name in ("row", "column")]
        #: The numbers of the tile's first row and column.
        self.origins = [variable for _, variable in self._origins]
        tiles = [
            build.ceil_div(side.extent, size) for side, size in zip(self.sides, self.tile.sizes, strict=True)
        ]
        self._counts = [*reversed(tiles), *(span.extent for span in self.batch.spans)]
        self.blocks = build.mul(*self._counts)
        self._counters = dict(self._unsummed_counters())

    def _unsummed_counters(self) -> Iterator[tuple[Var, Expr]]:
        core, value = self.mapping.core, self.site.value
        for depth, counter in enumerate(core.counters):
            axis = next((a for a in self.band.axes if a.coordinate[core].involves_dims(IN, depth, 1)), None)
            if axis:
                shift = axis.coordinate[core].drop_dims(IN, 0, len(core.counters)).project_domain_on_params()
                yield counter, build.sub(axis.variable, value(shift.to_pw_aff()))
            elif all(counter != summed.variable for summed in self.mapping.summed):
                yield counter, value(extremes(project(self.band.group.domains[core], [depth]))[0])

    def placed(self, expr: Expr) -> Expr:
        """An expression of the core's, in the variables of the axes."""
        return build.substitute(walk.rewrite(expr, self.site.homes.place), self._counters)

    def enter(self, block: Expr) -> Iterator[Stmt]:
        """Goes to the tile with this number. Columns change fastest, then rows, then the batch."""
        tiles = [self.names.variable("tile") for _ in self.sides]
        variables = [*reversed(tiles), *(span.variable for span in self.batch.spans)]
        starts = [build.const(0), build.const(0), *(span.start for span in self.batch.spans)]
        yield from unfold(block, variables, starts, self._counts)
        yield from map(Assign, self.origins, map(build.mul, tiles, self.tile.sizes))

    def numbers(self, terms: isl.Set) -> tuple[Expr, Expr]:
        """The numbers of the first of some terms, and of the one after the last, where there are any."""
        (axis,) = self.mapping.summed
        low, high = extremes(terms.unbind_params(tuple_of("", [axis.name])))
        return self.site.value(low.sub(axis.low)), self.site.value(high.sub(axis.low).add_constant_val(1))

    def limits(self, side: int) -> tuple[isl.PwAff, isl.PwAff]:
        """The tile's first and last value of a side that is one axis, even if they are past its end."""
        (axis,) = self.mapping.sides[side]
        first = axis.low.add(symbol(self._origins[side][0]))
        return first, first.add_constant_val(self.tile.sizes[side] - 1)
