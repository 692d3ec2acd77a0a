"""Chooses a contraction's tile from its operands, the device and the size of the call.

Sizes fall into a few coarse classes, each a guard, so that ordinary changes of size compile nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from polyacc.devices import Device, device_of
from polyacc.ir import Cast, Expr, Load, Op, Select, Type, build, walk
from polyacc.ir.matrices import F64_M8K4, F64_M16K4, F64_M16K8, NARROW_SHAPES, SIDE, MatrixShape
from polyacc.ir.program import MAX_STATIC_SHARED_BYTES
from polyacc.model.ranges import static_extent, static_extremes
from polyacc.model.scope import Scope
from polyacc.options import Options
from polyacc.schedule.bands import Band
from polyacc.schedule.group import Axis
from polyacc.schedule.strategies.contraction.forms import Contraction, Operand, Sum, Term, Tile

#: For any operands that `has_general_tile` accepts.
GENERAL_TILE = Tile(64, 64, 8, own=(4, 4))
_SMALL = replace(GENERAL_TILE, depth=16)
_MEDIUM = Tile(128, 64, 16, own=(8, 8), stages=3, min_blocks=3)
_LARGE = Tile(128, 128, 8, own=(8, 8), min_blocks=2)

_MOST_OPERANDS = 4
#: Distinct nodes of a term: the most that is tiled at all, and the most that the larger tiles unroll.
_LARGEST_TERM, _LIGHT_TERM = 16, 4
#: A line of a tile for the tensor cores fills all the banks of shared memory once.
_LINE_BYTES = 128
#: Up to this many rows and columns, and twice as many terms, all calls share a tile.
_ORDINARY = 1024
#: Folded axes are told apart by 32-bit division.
_MOST_FOLDED = Type.I32.max


class _Tiles(NamedTuple):
    small: Tile
    medium: Tile
    large: Tile


@dataclass(frozen=True)
class Sizes:
    """The greatest extents, in terms of the call, and the questions about them that become guards."""

    scope: Scope
    rows: Expr
    columns: Expr
    terms: Expr
    batch: Expr

    @staticmethod
    def of(contraction: Contraction, scope: Scope) -> Sizes:
        parts = (*contraction.sides, contraction.summed, contraction.batch)
        extents = (build.mul(*(static_extent(scope, axis.low, axis.high) for axis in axes)) for axes in parts)
        return Sizes(scope, *extents)

    @property
    def results(self) -> Expr:
        return build.mul(self.rows, self.columns, self.batch)

    @property
    def blocks(self) -> Expr:
        return build.mul(
            build.ceil_div(self.rows, _SMALL.rows), build.ceil_div(self.columns, _SMALL.columns), self.batch
        )

    def exceed(self, reason: str, *limits: tuple[Expr | int, Expr | int]) -> bool:
        return self.scope.witness.assume(build.all_of(build.apply(Op.GT, *pair) for pair in limits), reason)

    def are_wasteful(self) -> bool:
        """A large stack of small matrices, or a long thin result: most of each tile would be padding."""
        padded = build.mul(self.blocks, _SMALL.rows * _SMALL.columns)
        limits = (padded, build.mul(self.results, 12)), (self.blocks, 2 * _ORDINARY // _SMALL.rows)
        return self.exceed("the result would leave its tiles nearly empty", *limits)

    def can_fold(self, contraction: Contraction) -> bool:
        folded = (axes for axes in (*contraction.sides, contraction.summed) if len(axes) > 1)
        return all(self.are_within(axes, _MOST_FOLDED, "32 bits number the tiled loops") for axes in folded)

    def are_within(self, axes: Sequence[Axis], limit: int, reason: str) -> bool:
        """Whether the product of some extents is known to stay under a limit."""
        scope = self.scope
        if not all(static_extremes(scope, axis.high.sub(axis.low)) for axis in axes):
            return False
        extents = (build.cast(static_extent(scope, axis.low, axis.high), Type.I128) for axis in axes)
        return scope.witness.assume(build.apply(Op.LE, build.mul(*extents), limit), reason)


def has_general_tile(total: Sum) -> bool:
    sizes = [each.type.size for each in (total.variable, *(operand.value for operand in total.operands))]
    return (
        all(len(term.operands) <= _MOST_OPERANDS and _size(term) <= _LARGEST_TERM for term in total.terms)
        and max(sizes) <= Type.F64.size
        and GENERAL_TILE.shared_bytes(total) <= MAX_STATIC_SHARED_BYTES
    )


def tiled_for_the_call(band: Band, contraction: Contraction, options: Options) -> Contraction | None:
    """None where another strategy does better."""
    device, sizes = device_of(options.arch), Sizes.of(contraction, band.group.region.scope)
    if not options.tiny_tiles and sizes.are_wasteful():
        return None
    if not sizes.can_fold(contraction):
        return None
    total, tiles = _for_tensor_cores(contraction, device, sizes) or (
        contraction.sum,
        _for_threads(contraction, device),
    )
    fitting = [tile for tile in tiles if tile.shared_bytes(total) <= device.shared_bytes]
    if not fitting:
        total, fitting = contraction.sum, [GENERAL_TILE]
    tiles = _Tiles(*fitting, *fitting[-1:] * (len(tiles) - len(fitting)))
    tile, is_split = _tiny_choice(tiles, sizes) if options.tiny_tiles else _choice(tiles, sizes, device)
    choose, by_name = sizes.scope.witness.choose, {str(each): each for each in (*tiles, tile)}
    tile = by_name[choose("contraction.tile", str(tile), by_name)]
    is_split = bool(choose("contraction.split", int(is_split), (0, 1)))
    return replace(contraction, sum=total, tile=tile, is_split=is_split)


def _choice(tiles: _Tiles, sizes: Sizes, device: Device) -> tuple[Tile, bool]:
    """A larger tile is faster only once there are enough of them to keep all multiprocessors busy."""
    narrowest, count = build.minimum(sizes.rows, sizes.columns), device.multiprocessors
    one_wave = max(count * _MEDIUM.rows * _MEDIUM.columns, _ORDINARY**2)
    if tiles.small != tiles.large and sizes.exceed(
        "the result has a large tile for each multiprocessor",
        (sizes.results, one_wave),
        (narrowest, _SMALL.rows),
    ):
        many_waves = 5 * count * _LARGE.rows * _LARGE.columns
        is_large = tiles.medium != tiles.large and sizes.exceed(
            "the result has many of the largest tiles", (sizes.results, many_waves), (narrowest, _ORDINARY)
        )
        return tiles.large if is_large else tiles.medium, False
    limits = (sizes.terms, 2 * _ORDINARY), (count, sizes.blocks)
    return tiles.small, sizes.exceed("a long sum has too few tiles to fill the device", *limits)


def _tiny_choice(tiles: _Tiles, sizes: Sizes) -> tuple[Tile, bool]:
    """Keeps all that tells the tiles apart, but their size."""
    is_large = tiles.medium != tiles.large and sizes.exceed(
        "the result has many tiny tiles", (sizes.results, 100)
    )
    tile = tiles.large if is_large else tiles.medium
    own, depth = ((2 * SIDE, 2 * SIDE), 2 * tile.instruction.depth) if tile.instruction else ((4, 4), 4)
    across = 1 if tile.instruction or tile.columns < tile.rows else 2
    tiny = replace(tile, rows=2 * own[0], columns=across * own[1], depth=depth, own=own, min_blocks=1)
    return tiny, sizes.exceed("a long sum has few tiny tiles", (sizes.terms, 2 * depth), (64, sizes.results))


def _size(term: Term) -> int:
    return len(set(walk.subexpressions(term.value)))


def _is_lean(operands: Iterable[Operand]) -> bool:
    """Whether staging needs few registers: a large tile's sums take most of them."""
    parts = [list(walk.subexpressions(operand.value)) for operand in operands]
    return all(
        sum(isinstance(part, Load) for part in each) == 1
        and not any(isinstance(part, Select) for part in each)
        for each in parts
    )


def _for_threads(contraction: Contraction, device: Device) -> _Tiles:
    total = contraction.sum
    if total.variable.type in (Type.F16, Type.BF16):
        # Each operation is widened and rounded again, which is far too much code to unroll a larger tile.
        return _Tiles(GENERAL_TILE, GENERAL_TILE, GENERAL_TILE)
    widest = max(each.type.size for each in (total.variable, *(operand.value for operand in total.operands)))
    is_light = all(len(term.operands) == 2 and _size(term) <= _LIGHT_TERM for term in total.terms)
    if widest > Type.F32.size or not is_light or not _is_lean(total.operands):
        tile = _SMALL if _SMALL.shared_bytes(total) <= MAX_STATIC_SHARED_BYTES else GENERAL_TILE
        return _Tiles(tile, tile, tile)
    if not contraction.is_plain or sum(map(_size, total.terms)) >= _LIGHT_TERM:
        # Masks, folded axes and further arithmetic would spill under a cap on the registers.
        roomy = replace(_LARGE, columns=_MEDIUM.columns, min_blocks=1)
        return _Tiles(_SMALL, roomy, roomy)
    return _Tiles(_SMALL, _MEDIUM if device.copies_asynchronously else _LARGE, _LARGE)


def _for_tensor_cores(contraction: Contraction, device: Device, sizes: Sizes) -> tuple[Sum, _Tiles] | None:
    total = contraction.sum
    if not total.is_of_products:
        return None
    if total.variable.type is Type.F64 and device.has_fast_float64:
        shallow, deep = (F64_M16K4, F64_M16K8) if device.has(F64_M16K4) else (F64_M8K4, F64_M8K4)
    elif (shape := _narrow_shape(total)) and device.has(shape) and _fits(contraction, shape, sizes):
        total, shallow, deep = _narrowed(total, shape), shape, shape
    else:
        return None
    depth = _LINE_BYTES // shallow.element.size
    small = Tile(64, 64, depth, own=(32, 32), stages=3, instruction=shallow)
    if not all(map(small.can_copy, total.operands)):
        return total, _Tiles(small, small, small)
    large = replace(small, rows=128, columns=128, own=(64, 32))
    return total, _Tiles(small, replace(large, columns=64, instruction=deep), large)


def _narrow_shape(total: Sum) -> MatrixShape | None:
    """For operands of one narrow type, all widened before they are multiplied."""
    types = {each.value.value.type if isinstance(each.value, Cast) else None for each in total.operands}
    return next((shape for type, shape in NARROW_SHAPES.items() if types == {type}), None)


def _fits(contraction: Contraction, shape: MatrixShape, sizes: Sizes) -> bool:
    """Whether the instruction's sums are the source's: of its type, or integers that lose nothing."""
    total, narrow = contraction.sum, shape.accumulator
    if narrow.is_float or not total.variable.type.is_integer:
        return total.variable.type is narrow
    if min(total.variable.type.bits, contraction.update.target.type.bits) <= narrow.bits:
        return contraction.update.target.type.is_integer
    longest = narrow.max // (len(total.terms) * shape.element.min**2)
    return sizes.are_within(contraction.summed, longest, "32 bits hold the sum of the products")


def _narrowed(total: Sum, shape: MatrixShape) -> Sum:
    def raw(operand: Operand) -> Operand:
        (value,) = walk.operands(operand.value)
        return replace(operand, value=value)

    variable = replace(total.variable, name=f"{total.variable.name}.narrow", type=shape.accumulator)
    result = build.substitute(total.result, {total.variable: build.cast(variable, total.variable.type)})
    terms = tuple(replace(term, operands=tuple(map(raw, term.operands))) for term in total.terms)
    return replace(total, terms=terms, variable=variable, result=result)
