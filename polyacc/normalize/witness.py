"""Assumptions about a call, and the guards that they leave behind."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from polyacc.compiled import Choice, Guard
from polyacc.ir import Apply, Const, Expr, Function, Op, Select, Var, build, walk
from polyacc.ir.evaluate import Values, can_evaluate, evaluate

#: The reason of a guard that hardly any call fails, and that reports leave out.
ROUTINE = "the sizes are far from overflow"
USUAL_SIZES = "no slice is cut short, and no axis is stretched"

_Value = TypeVar("_Value", bound=int | str)


class Witness:
    """The call that is being compiled for.

    The compiler assumes what is true of this call, and each question that it asks becomes a guard. A "no"
    is guarded too, so that code compiled for an awkward call never captures the easy ones.
    """

    def __init__(
        self, function: Function, values: Values, pins: Iterable[tuple[str, int | str]] = ()
    ) -> None:
        self.inputs = frozenset(function.inputs)
        #: The inputs that are an array's extents, and so not negative.
        self.extents = {
            e for array in function.arrays for e in array.shape if e not in function.parameters
        } & self.inputs
        self.values = values
        self._pins = dict(pins)
        self.choices: dict[str, Choice] = {}
        self._guards: dict[Expr, Guard] = {}
        #: Extents that the guards tie to other inputs.
        self._tied: dict[Var, Expr] = {}

    @property
    def guards(self) -> tuple[Guard, ...]:
        return tuple(self._guards.values())

    def is_static(self, expr: Expr) -> bool:
        """Whether `expr` can be evaluated at the call, before anything runs."""
        return can_evaluate(expr) and walk.variables(expr) <= self.inputs

    def choose(self, name: str, default: _Value, candidates: Iterable[_Value]) -> _Value:
        """A choice that only affects speed: the pinned value if that is a candidate, else the default."""
        allowed = tuple(dict.fromkeys([default, *candidates]))
        value = next((each for each in allowed if each == self._pins.get(name)), default)
        known = self.choices[name].candidates if name in self.choices else ()
        self.choices[name] = Choice(name, value, tuple(dict.fromkeys([*known, *allowed])))
        return value

    def peek(self, expr: Expr) -> int:
        """The value of a static expression, unguarded: for choices that are right for any value."""
        return evaluate(expr, self.values)

    def unified(self, expr: Expr) -> Expr:
        """With one name for extents that are known to be equal, which spares isl parameters."""
        return build.substitute(expr, self._tied) if self._tied else expr

    def assume_and_unify(self, condition: Expr, reason: str) -> bool:
        holds = self.assume(condition, reason)
        if holds:
            self._tie(condition)
        return holds

    def _tie(self, condition: Expr) -> None:
        match self.unified(condition):
            case Select(first, second, build.FALSE):
                self._tie(first)
                self._tie(second)
            case Apply(Op.EQ, (left, right)):
                for one, other in ((right, left), (left, right)):
                    match one:
                        case Apply(Op.ADD | Op.SUB as op, (inner, Const() as offset)):
                            one, other = inner, build.apply(Op.SUB if op is Op.ADD else Op.ADD, other, offset)
                    if (
                        isinstance(one, Var)
                        and one in self.extents - walk.variables(other)
                        and _is_shift(other)
                    ):
                        tied = {known: build.substitute(to, {one: other}) for known, to in self._tied.items()}
                        self._tied = tied | {one: other}
                        return

    def assume(self, condition: Expr, reason: str) -> bool:
        """Whether a static condition holds, in this and in every call that will pass the guards."""
        holds = bool(self.peek(condition))
        if not isinstance(condition, Const):
            guard = Guard(condition if holds else build.negate(condition), reason, holds)
            self._guards.setdefault(guard.condition, guard)
        return holds


def _is_shift(expr: Expr) -> bool:
    match expr:
        case Apply(Op.ADD | Op.SUB, (Var(), Const())):
            return True
    return isinstance(expr, Var | Const)
