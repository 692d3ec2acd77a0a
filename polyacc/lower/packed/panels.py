"""Copies an operand's values for a tile into panels, each as wide as the sums in registers."""

from __future__ import annotations

from polyacc.ir import Array, Assign, Body, Expr, For, Load, Op, Type, build
from polyacc.lower.contraction.frame import Frame
from polyacc.lower.launch import ONE
from polyacc.lower.packed.stretches import ZERO, Stretch
from polyacc.schedule.strategies.contraction.forms import Operand

#: Buffers start on lines of the cache, so that no vector straddles two.
_LINE_BYTES = 64


def buffer(name: str, type: Type, rows: int, length: int) -> Array:
    """Each row is padded to an odd number of lines, so that the rows spread over a cache."""
    line = _LINE_BYTES // type.size
    return build.dense_array(name, type, [rows, (-(-length // line) | 1) * line])


class PackedOperand:
    """A masked element is not read, and a zero stands for it. So it does beyond the edge of a side."""

    def __init__(self, frame: Frame, operand: Operand, own: Stretch, terms: Stretch) -> None:
        self.operand, self._frame, self._own, self._terms = operand, frame, own, terms
        names, tile, side, type = frame.names, frame.tile, operand.side, operand.value.type
        mask, self._zero = frame.mapping.masks[side], build.const(0, type)
        is_read = build.TRUE if mask is None else frame.site.condition(mask)
        self._value = build.select(is_read, frame.placed(operand.value), self._zero)
        self._width, size = tile.own[side], tile.sizes[side]
        #: A row's values are loaded one at a time, so those that lie along the sum can stay that way.
        self._keeps_rows = side == 0 and operand.along_sum
        shape = [size, tile.depth] if self._keeps_rows else [size // self._width, tile.depth * self._width]
        self._packed = buffer(names.fresh("panels"), type, *shape)
        self._line = buffer(names.fresh("line"), type, 1, size)
        self.buffers = (self._packed,) if operand.along_sum else (self._packed, self._line)

    def element(self, panel: Expr, term: Expr, within: Expr) -> Load:
        if self._keeps_rows:
            return Load(self._packed, (build.add(build.mul(panel, self._width), within), term))
        return Load(self._packed, (panel, build.add(build.mul(term, self._width), within)))

    def pack(self) -> Body:
        panels = build.ceil_div(self._own.count, self._width)
        return self._along_sum(panels) if self.operand.along_sum else self._along_side(panels)

    def _along_sum(self, panels: Expr) -> Body:
        frame, own = self._frame, self._own
        at, beyond, term = (frame.names.variable(name) for name in ("at", "beyond", "term"))

        def element(offset: Expr, term: Expr) -> Load:
            panel, within = (build.apply(op, offset, self._width) for op in (Op.TRUNC_DIV, Op.TRUNC_MOD))
            return self.element(panel, term, within)

        copy = self._terms.each(frame.summed, lambda term: (Assign(element(at, term), self._value),))
        there = frame.sides[self.operand.side].go_to(build.add(own.first, at))
        clear = For(
            term, ZERO, self._terms.count, ONE, (Assign(element(beyond, term), self._zero),), keep_rolled=True
        )
        return (
            For(at, ZERO, own.count, ONE, (*there, copy), keep_rolled=True),
            For(beyond, own.count, build.mul(panels, self._width), ONE, (clear,), keep_rolled=True),
        )

    def _along_side(self, panels: Expr) -> Body:
        """Each term's values are gathered into a line first: so both copies are plain loops."""
        frame, own, width = self._frame, self._own, self._width
        at, term, panel, within = (frame.names.variable(name) for name in ("at", "term", "panel", "within"))

        def in_line(offset: Expr) -> Load:
            return Load(self._line, (ZERO, offset))

        gather = own.each(frame.sides[self.operand.side], lambda to: (Assign(in_line(to), self._value),))
        move = Assign(self.element(panel, term, within), in_line(build.add(build.mul(panel, width), within)))
        spread = For(within, ZERO, build.const(width), ONE, (move,), independent=True)
        body = (
            *frame.summed.go_to(build.add(self._terms.first, term)),
            gather,
            For(panel, ZERO, panels, ONE, (spread,), keep_rolled=True),
        )
        return (
            For(
                at,
                own.count,
                build.mul(panels, width),
                ONE,
                (Assign(in_line(at), self._zero),),
                keep_rolled=True,
            ),
            For(term, ZERO, self._terms.count, ONE, body, keep_rolled=True),
        )
