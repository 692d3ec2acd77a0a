"""A contraction on the CPU: its tile comes from the processor's registers and caches."""

from __future__ import annotations

from polyacc.ir import build, lanes, walk
from polyacc.options import Options
from polyacc.processors import Processor
from polyacc.schedule.bands import Band
from polyacc.schedule.strategies.contraction.forms import Contraction, PackedContraction, Sum, Tile
from polyacc.schedule.strategies.contraction.recognize import find_contraction
from polyacc.schedule.strategies.contraction.tiles import Sizes

#: With no more terms than this for each result, or in all, packing costs more than it saves.
_FEW_TERMS, _LITTLE_WORK = 4, 1000
#: Enough rows to pay for packing the columns, and the most columns, which are then enough for the rows.
_MOST_ROWS, _MOST_COLUMNS = 384, 384
_DEPTHS = range(32, 385, 16)


def packed_contraction(band: Band, options: Options) -> PackedContraction | None:
    """None where another strategy does better."""
    found = find_contraction(band)
    if found is None or not _has_vector_form(found):
        return None
    sizes = Sizes.of(found, band.group.region.scope)
    extents = (sizes.rows, sizes.columns, sizes.terms)
    # Each factor is capped, so that the product cannot wrap.
    work = build.mul(*(build.minimum(extent, _LITTLE_WORK) for extent in extents))
    limits = (build.minimum(sizes.rows, sizes.columns), 1), (sizes.terms, _FEW_TERMS), (work, _LITTLE_WORK)
    if not options.tiny_tiles and not sizes.exceed(
        "the product is large enough to pack its operands", *limits
    ):
        return None
    if not sizes.can_fold(found):
        return None
    choose = sizes.scope.witness.choose
    if not choose("contraction.packed", 1, (0,)):
        return None
    width = _lanes(found.sum, options.processor)
    if options.tiny_tiles:
        width = min(width, 2)
        tile = Tile(6, 4 * width, 3, own=(3, 2 * width))
    else:
        own = _register_tile(found.sum, options.processor, width)
        usual = _depth(found.sum, options.processor, own)
        depth = choose("contraction.depth", usual, (usual // 2, usual * 2))
        tile = Tile(
            _MOST_ROWS // own[0] * own[0], _columns(found.sum, options.processor, depth, own[1]), depth, own
        )
    return PackedContraction(
        found.core,
        found.update,
        found.sum,
        found.sides,
        found.batch,
        found.summed,
        found.masks,
        tile,
        lanes=width,
    )


def _has_vector_form(contraction: Contraction) -> bool:
    total = contraction.sum
    varying = {total.variable, *(operand.variable for operand in total.operands)}
    steps = (build.apply(contraction.update.op, total.variable, term.value) for term in total.terms)
    return all(lanes.can_widen(step, varying) for step in steps)


def _lanes(total: Sum, processor: Processor) -> int:
    return min(processor.lanes(each.type) for each in (total.variable, *(o.value for o in total.operands)))


def _register_tile(total: Sum, processor: Processor, width: int) -> tuple[int, int]:
    """The sums take three quarters of the registers, or half if a term needs several for itself."""
    is_light = all(
        len(term.operands) == 2 and len(set(walk.subexpressions(term.value))) <= 3 for term in total.terms
    )
    vectors = 3 if processor.vector_registers >= 32 else 2
    rows = processor.vector_registers * 3 // 4 // vectors
    return rows if is_light else rows - 2, vectors * width


def _bytes(total: Sum, side: int) -> int:
    """Of one term's operands in one row or column."""
    return sum(operand.value.type.size for operand in total.operands if operand.side == side)


def _depth(total: Sum, processor: Processor, own: tuple[int, int]) -> int:
    """A panel of rows stays in the first cache while those of the columns stream through it."""
    each = sum(_bytes(total, side) * own[side] for side in range(2))
    return max((depth for depth in _DEPTHS if depth * each <= processor.l1_bytes // 2), default=_DEPTHS[0])


def _columns(total: Sum, processor: Processor, depth: int, panel: int) -> int:
    """The columns' panels fill half of the second cache."""
    fitting = min(processor.l2_bytes // 2 // (depth * _bytes(total, 1)), _MOST_COLUMNS)
    return max(fitting // panel, 1) * panel
