"""Runs the code of neighbouring points together, so that their elements move in one wide access."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from polyacc.ir import (
    Apply,
    Body,
    Expr,
    IsAligned,
    Load,
    LoadPack,
    Names,
    Op,
    Stmt,
    StorePack,
    Type,
    Update,
    Var,
    build,
    walk,
)
from polyacc.ir.evaluate import can_evaluate
from polyacc.ir.layout import PACK_BYTES
from polyacc.lower import elements
from polyacc.lower.loops import substituted

#: Nodes in the largest code that packing may make. Longer code is not waiting for memory.
_LARGEST_UNROLLED = 1200


def slope(expr: Expr, along: Var) -> Expr | None:
    """What `expr` gains when `along` gains 1, if that is always the same."""
    if along not in walk.variables(expr):
        return build.const(0)
    if expr == along:
        return build.const(1)
    if not isinstance(expr, Apply) or expr.op not in (Op.ADD, Op.SUB, Op.NEG, Op.MUL):
        return None
    slopes = [each for operand in expr.operands if (each := slope(operand, along)) is not None]
    if len(slopes) < len(expr.operands):
        return None
    if expr.op is not Op.MUL:
        return build.apply(expr.op, *slopes)
    for own, other in ((0, 1), (1, 0)):
        if along not in walk.variables(expr.operands[other]):
            return build.mul(slopes[own], expr.operands[other])
    return None


def address_slope(element: Load, along: Var) -> Expr | None:
    return slope(build.add(*map(build.mul, element.indices, element.array.strides)), along)


def is_contiguous(element: Load, along: Var) -> bool:
    is_plain = element.type is not Type.BOOL and element.array.contents is None
    return (
        is_plain
        and all(map(can_evaluate, element.indices))
        and address_slope(element, along) == build.const(1)
    )


def at(element: Load, values: dict[Var, Expr]) -> Load:
    return Load(
        element.array, tuple(build.substitute(index, values) for index in element.indices), element.position
    )


def is_aligned(first: Load, count: int) -> Expr:
    """Whether `count` elements from `first` on can move in packs."""
    return IsAligned(first.array, first.indices, min(count * first.type.size, PACK_BYTES))


def load_packs(targets: Sequence[Var], element: Load, along: Var, values: dict[Var, Expr]) -> Iterator[Stmt]:
    """Reads `element` at `values`, and at the values of `along` that follow."""
    size = PACK_BYTES // element.type.size
    for start in range(0, len(targets), size):
        first = at(element, values | {along: build.add(values[along], start)})
        yield LoadPack(tuple(targets[start : start + size]), first, position=element.position)


def store_packs(
    element: Load, sources: Sequence[Expr], along: Var, values: dict[Var, Expr]
) -> Iterator[Stmt]:
    size = PACK_BYTES // element.type.size
    for start in range(0, len(sources), size):
        first = at(element, values | {along: build.add(values[along], start)})
        yield StorePack(first, tuple(sources[start : start + size]), position=element.position)


@dataclass(frozen=True)
class Packing:
    """For the code of one point of a parallel axis."""

    body: Body
    along: Var
    #: The elements that every point touches, side by side with its neighbours'.
    elements: tuple[Load, ...]

    @property
    def width(self) -> int:
        return PACK_BYTES // max(element.type.size for element in self.elements)

    def is_aligned(self, first: Expr, width: int) -> Expr:
        return build.all_of(is_aligned(at(element, {self.along: first}), width) for element in self.elements)

    def code(self, first: Expr, each: Sequence[dict[Var, Expr]], names: Names) -> Body:
        """Runs a point for each entry of `each`, which has values for the body's other variables."""
        registers = {e: [names.variable(e.array.name, e.type) for _ in each] for e in self.elements}
        start = {self.along: first}
        written = elements.written(self.body)
        body = [
            s
            for e in self.elements
            if elements.needs_old_value(self.body, e)
            for s in load_packs(registers[e], e, self.along, start)
        ]
        for offset, values in enumerate(each):
            own = {element: held[offset] for element, held in registers.items()}
            point = walk.replace_expressions(self.body, own)
            body += substituted(point, values | {self.along: build.add(first, offset)})
        body += [
            s for e in self.elements if e in written for s in store_packs(e, registers[e], self.along, start)
        ]
        return tuple(body)


def find_packing(body: Body, along: Var) -> Packing | None:
    """None unless all that moves with `along` can be packed: the rest would no longer coalesce."""
    if walk.has_loop(body):
        return None
    touched, changed = elements.touched(body), walk.written_by(body)
    direct = (
        e for e in touched if not any(isinstance(part, Load) for part in walk.subexpressions(*e.indices))
    )
    moving = tuple(element for element in direct if along in walk.variables(*element.indices))
    if any(isinstance(s, Update) and s.atomic and s.target in moving for s in walk.statements(body)):
        return None
    for element in moving:
        others = [other for other in touched if other.array == element.array and other != element]
        if not is_contiguous(element, along) or not elements.is_steady(body, element):
            return None
        if element.array in changed and (others or not elements.always_writes(body, element)):
            return None
        if not elements.always_touches(body, element) or any(
            o.indices[-1] != element.indices[-1] for o in others
        ):
            return None
    if not moving:
        return None
    packing = Packing(body, along, moving)
    size = sum(1 for _ in walk.expressions(body)) * packing.width
    return packing if packing.width > 1 and size <= _LARGEST_UNROLLED else None
