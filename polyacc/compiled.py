"""A function compiled for some of its calls. Plain data: no closures, isl objects or addresses."""

from __future__ import annotations

from dataclasses import dataclass

from polyacc.ir import Expr, Program
from polyacc.ir.evaluate import Values, evaluate
from polyacc.report import Report


@dataclass(frozen=True, slots=True)
class Guard:
    """A condition on a call's scalars, extents and strides that the code relies on."""

    condition: Expr
    reason: str
    #: False if the condition is the opposite of `reason`, which the code could not assume.
    holds: bool = True


@dataclass(frozen=True, slots=True)
class Choice:
    """A decision that changes only the speed. The user may pin it, and the tuner tries its candidates."""

    name: str
    value: int | str
    candidates: tuple[int | str, ...]


@dataclass(frozen=True, slots=True)
class Transfer:
    """An array parameter that the program touches."""

    array: str
    #: A condition on the call's scalars. It fails where every element is written before any is read.
    needs_contents: Expr
    written: bool


@dataclass(frozen=True, slots=True)
class Variant:
    program: Program
    guards: tuple[Guard, ...]
    transfers: tuple[Transfer, ...]
    #: The program may stop on an error that follows from the sizes, or with REDO_IN_ORDER. The arrays
    #: must then be as they were before the call.
    needs_rollback: bool
    #: Set where the program has no kernels: why nothing runs in parallel. Ordered code takes the call.
    serial_reason: str | None
    report: Report
    choices: tuple[Choice, ...] = ()
    #: The compiler settled for less, which it might not on another try.
    ran_over_budget: bool = False

    def accepts(self, values: Values) -> bool:
        return all_hold(self.guards, values)


def all_hold(guards: tuple[Guard, ...], values: Values) -> bool:
    return all(evaluate(guard.condition, values) for guard in guards)
