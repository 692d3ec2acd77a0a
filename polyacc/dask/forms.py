"""Integers as functions of a chunked axis: of its length `n`, and of a position `p` along it.

The other chunked axes' lengths, and the iteration numbers of the other loops, are isl parameters.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, cast

import islpy as isl

from polyacc.ir import Op, Var
from polyacc.model.context import CONTEXT, number

Side = Literal["start", "end"]


@dataclass(eq=False)
class Opaque:
    """Data, or an integer without a form. It is the same in a window and in the whole if its sources are."""

    sources: list[Value] = field(default_factory=list)
    #: Set for an element that lies at a fixed distance from one end of the axis.
    end: Side | None = None
    #: Set for what an earlier position left in a variable.
    left_in: Var | None = None


Value: TypeAlias = isl.PwAff | Opaque


def form(text: str, parameter: str = "") -> isl.PwAff:
    return isl.PwAff(f"[{parameter}] -> {{ [n, p] -> [({text})] }}", CONTEXT)


N, P = form("n"), form("p")
EVERYWHERE = N.domain()
#: What happens to a window when its end moves away by one, and when its start does.
_LONGER = isl.MultiAff("{ [n, p] -> [n + 1, p] }", CONTEXT)
_SHIFTED = isl.MultiAff("{ [n, p] -> [n + 1, p + 1] }", CONTEXT)

_ARITHMETIC = {Op.ADD: "add", Op.SUB: "sub", Op.NEG: "neg", Op.MIN: "min", Op.MAX: "max"}
_COMPARISONS = {
    Op.EQ: "eq_set",
    Op.NE: "ne_set",
    Op.LT: "lt_set",
    Op.LE: "le_set",
    Op.GT: "gt_set",
    Op.GE: "ge_set",
}
#: Forms with more pieces are given up, since each operation may multiply them.
MOST_PIECES = 24


def constant(value: int) -> isl.PwAff:
    return isl.PwAff.val_on_domain(EVERYWHERE, number(value))


def greatest(value: isl.PwAff, where: isl.Set = EVERYWHERE) -> float:
    """It is infinite where there is no bound, and minus infinity where there is no value."""
    most = -math.inf
    for domain, piece in value.intersect_domain(where).get_pieces():
        # isl's extreme of a union is wrong where one part is empty.
        for part in (each.to_set() for each in domain.get_basic_sets() if not each.is_empty()):
            scale = piece.get_denominator_val()
            found = part.max_val(piece.scale_val(scale))
            most = max(most, found.div(scale).floor().to_python() if found.is_int() else math.inf)
    return most


def least(value: isl.PwAff, where: isl.Set = EVERYWHERE) -> float:
    return -greatest(value.neg(), where)


def only_value(value: Value, where: isl.Set = EVERYWHERE) -> int | None:
    if isinstance(value, Opaque) or (most := greatest(value, where)) != least(value, where):
        return None
    return int(most)


def holds(condition: isl.PwAff, truth: bool = True) -> isl.Set:
    return condition.non_zero_set() if truth else condition.zero_set()


def applied(op: Op, operands: list[isl.PwAff], is_bool: bool) -> isl.PwAff | None:
    """On unbounded integers. A bool is 0 or 1."""
    first, last = operands[0], operands[-1]
    if name := _ARITHMETIC.get(op) or (is_bool and {Op.AND: "min", Op.OR: "max"}.get(op)):
        return cast(isl.PwAff, getattr(first, name)(*operands[1:]))
    if op in _COMPARISONS:
        return cast(isl.Set, getattr(first, _COMPARISONS[op])(last)).indicator_function()
    match op, only_value(first), only_value(last):
        case Op.NOT, _, _ if is_bool:
            return constant(1).sub(first)
        case Op.ABS, _, _:
            return first.max(first.neg())
        case Op.MUL, int(factor), _:
            return last.scale_val(number(factor))
        case Op.MUL, _, int(factor):
            return first.scale_val(number(factor))
        case Op.FLOOR_DIV, _, int(divisor) if divisor > 0:
            return first.scale_down_val(number(divisor)).floor()
        case Op.FLOOR_MOD, _, int(divisor) if divisor > 0:
            return first.mod_val(number(divisor))
        case Op.TRUNC_DIV, _, int(divisor) if divisor > 0:
            return first.tdiv_q(constant(divisor))
        case Op.TRUNC_MOD, _, int(divisor) if divisor > 0:
            return first.tdiv_r(constant(divisor))
    return None


def settled_length(value: isl.PwAff) -> float:
    """The least length from which on the value does not depend on the length."""
    return greatest(N, _changes(value, _LONGER)) + 1


def margins(value: isl.PwAff) -> tuple[float, float]:
    """How many positions at the start, and at the end, have a value that depends on where that end is."""
    return greatest(P, _changes(value, _SHIFTED)) + 1, greatest(N.sub(P), _changes(value, _LONGER))


def _changes(value: isl.PwAff, move: isl.MultiAff) -> isl.Set:
    return value.pullback_multi_aff(move).ne_set(value)


def wider(first: tuple[float, float], second: tuple[float, float]) -> tuple[float, float]:
    return max(first[0], second[0]), max(first[1], second[1])


def sources(value: Value) -> Iterator[Value]:
    """The value, and all that it comes from."""
    pending, seen = [value], set()
    while pending:
        if id(value := pending.pop()) not in seen:
            seen.add(id(value))
            yield value
            pending += value.sources if isinstance(value, Opaque) else ()
