"""The effects of runs of iterations, held in variables: how they compose, and apply to a value."""

from __future__ import annotations

import math
from dataclasses import dataclass

from polyacc.ir import (
    REDO_IN_ORDER,
    Assign,
    Body,
    Checked,
    Expr,
    Fault,
    Names,
    Op,
    Position,
    Type,
    Var,
    build,
)
from polyacc.normalize.updates import identity, unless_nan
from polyacc.schedule.transitions import Transition

#: Beyond this growth, a result that is as many times smaller than its terms has lost too many digits.
_GROWTH = 1024.0
#: The least normal number, and the inverse of the precision.
_LIMITS = {Type.F32: (2.0**-126, 2.0**24), Type.F64: (2.0**-1022, 2.0**53)}

#: The scale and the offset, but for one that the transition leaves out.
Effect = tuple[Expr, ...]


@dataclass(frozen=True)
class Algebra:
    transition: Transition
    names: Names
    position: Position

    @property
    def commutes(self) -> bool:
        return self.transition.scale is None

    def _effect(self, scale: Expr | None, offset: Expr | None) -> Effect:
        pairs = ((self.transition.scale, scale), (self.transition.offset, offset))
        return tuple(part for wanted, part in pairs if wanted and part)

    def _parts(self, effect: Effect) -> tuple[Expr | None, Expr | None]:
        return self.transition.scale and effect[0], self.transition.offset and effect[-1]

    @property
    def nothing(self) -> Effect:
        type = self.transition.type
        return self._effect(build.const(1, type), identity(self.transition.op, type))

    def variables(self, name: str) -> tuple[Var, ...]:
        return tuple(self.names.variable(name, part.type) for part in self.nothing)

    @property
    def of_an_iteration(self) -> Effect:
        step, offset = self.transition, self.transition.offset
        if offset and step.flipped:
            offset = self._unless_nan(offset)
        elif offset and step.op in (Op.MIN, Op.MAX):  # drops a NaN, as the source's operation does
            offset = build.apply(step.op, identity(step.op, step.type), offset)
        return self._effect(step.scale, offset)

    def compose(self, target: tuple[Var, ...], first: Effect, second: Effect) -> Body:
        """A float scale becomes NaN where the composed effect cannot be trusted."""
        (scale, offset), (later_scale, _) = self._parts(first), self._parts(second)
        result = self.variables("composed")
        doubts: list[Expr] = []
        if offset:
            doubts += self._doubts(second, offset, result[-1])
        body = [Assign(result[-1], self._applied(second, offset))] if offset else []
        if scale and later_scale:
            product = build.mul(later_scale, scale)
            if scale.type.is_float:
                has_underflowed = _less(build.add(*map(_size, first)), _LIMITS[scale.type][0])
                doubts.append(build.all_of([_greater(later_scale, 1.0), has_underflowed]))
                product = _nan_if(doubts, product)
            body.append(Assign(result[0], product))
        return (*body, *assign(target, result))

    def apply(self, target: Var, effect: Effect, start: Expr) -> Body:
        """Stops the call, to be redone in order, if the result may not be the source's."""
        value, result = (
            build.cast(start, self.transition.type),
            self.names.variable("value", self.transition.type),
        )
        body = [Assign(result, self._applied(effect, value))]
        if self.commutes or not result.type.is_float:
            state = self._unless_nan(result) if self.transition.flipped else result
            return (*body, Assign(target, build.cast(state, target.type)))
        body.append(
            Assign(target, build.cast(_nan_if(self._doubts(effect, value, result), result), target.type))
        )
        fault = Fault(REDO_IN_ORDER, "this recurrence is not finite, or is unstable", self.position)
        return (*body, Assign(target, Checked(target, _less(target, math.inf), fault)))

    def _applied(self, effect: Effect, value: Expr) -> Expr:
        scale, offset = self._parts(effect)
        scaled = build.mul(scale, value) if scale else value
        return build.apply(self.transition.op, scaled, offset) if offset else scaled

    def _doubts(self, effect: Effect, value: Expr, result: Expr) -> list[Expr]:
        """Large terms have cancelled, or a scale that has underflowed meets a value that would have shown."""
        scale, _ = self._parts(effect)
        if not scale or not scale.type.is_float:
            return []
        least, digits = _LIMITS[scale.type]
        cancels = _less(result, _times(build.mul(scale, value), 1 / _GROWTH))
        would_show = _less(result, _times(value, least * digits))
        return [
            build.all_of([_greater(scale, _GROWTH), cancels]),
            build.all_of([_greater(value, digits), _less(scale, least), would_show]),
        ]

    def _unless_nan(self, value: Expr) -> Expr:
        return unless_nan(value, value, self.position)


def assign(targets: tuple[Var, ...], effect: Effect) -> Body:
    return tuple(Assign(target, part) for target, part in zip(targets, effect, strict=True))


def _size(value: Expr) -> Expr:
    return build.apply(Op.ABS, value)


def _times(value: Expr, factor: float) -> Expr:
    return build.mul(_size(value), build.const(factor, value.type))


def _less(value: Expr, limit: Expr | float) -> Expr:
    """In magnitude."""
    return build.apply(
        Op.LT, _size(value), build.const(limit, value.type) if isinstance(limit, float) else limit
    )


def _greater(value: Expr, limit: float) -> Expr:
    return build.apply(Op.GT, _size(value), build.const(limit, value.type))


def _nan_if(doubts: list[Expr], value: Expr) -> Expr:
    return build.select(build.any_of(doubts), build.const(math.nan, value.type), value)
