"""A function in loop IR: what a front end makes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from polyacc.ir.expressions import Array, Var
from polyacc.ir.source import Position
from polyacc.ir.statements import Body


@dataclass(frozen=True, slots=True)
class Returned:
    """A scalar that the caller gets: a result variable, as a Python or as a NumPy scalar."""

    variable: Var
    as_python: bool


ReturnForm: TypeAlias = "Returned | tuple[ReturnForm, ...] | None"


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    position: Position
    #: Nothing assigns a scalar parameter. Any other variable that is a whole entry of an array
    #: parameter's shape or strides takes its value from the argument: see `inputs`.
    parameters: tuple[Var | Array, ...]
    body: Body
    #: The variables whose last values go back to the caller. Those that the chosen form does not
    #: name may be unassigned.
    results: tuple[Var, ...] = ()
    #: The forms that the returned value can take. Of several, `results[0]` holds the number of the one.
    returns: tuple[ReturnForm, ...] = (None,)

    @property
    def arrays(self) -> tuple[Array, ...]:
        return tuple(parameter for parameter in self.parameters if isinstance(parameter, Array))

    @property
    def signature(self) -> tuple[Var | Array, ...]:
        """All that a call supplies."""
        return (*self.arrays, *self.inputs)

    @property
    def inputs(self) -> tuple[Var, ...]:
        """The scalars that a call supplies: parameters, extents and strides."""
        entries = (entry for array in self.arrays for entry in (*array.shape, *array.strides))
        return tuple(dict.fromkeys(item for item in (*self.parameters, *entries) if isinstance(item, Var)))
