"""A function in loop IR: what a front end makes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from polyacc.ir.expressions import Array, Expr, Var
from polyacc.ir.source import Position
from polyacc.ir.statements import Body


@dataclass(frozen=True, slots=True)
class Returned:
    """A scalar that the caller gets: a result variable, as a Python or as a NumPy scalar."""

    variable: Var
    as_python: bool


@dataclass(frozen=True, slots=True)
class Named:
    """The very object that the call has under this name: an array parameter, or what the front end adds."""

    name: str


@dataclass(frozen=True, slots=True)
class ReturnedView:
    """A view of the array that `Named(array)` gives. Its expressions are constants and result variables."""

    array: str
    #: The array's indices of the view's first element.
    origin: tuple[Expr, ...]
    shape: tuple[Expr, ...]
    #: For each axis of the view, how far a step along it moves each of the array's indices.
    steps: tuple[tuple[Expr, ...], ...]


@dataclass(frozen=True, slots=True)
class Made:
    """What the call's object of this name, such as the class of a named tuple, makes of the parts."""

    maker: str
    parts: tuple[ReturnForm, ...]


#: Equal forms within one stand for the same object.
ReturnForm: TypeAlias = "Returned | Named | ReturnedView | Made | tuple[ReturnForm, ...] | None"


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
    #: The array parameters that no argument feeds. The call allocates them in C order, with unspecified
    #: contents. Their shapes are formulas of `inputs`.
    outputs: tuple[Array, ...] = ()
    #: The scalar parameters that stand for extents of outputs which only the run can tell. The call guesses
    #: them, and the code stops with `WRONG_SIZE` if it needs another value.
    sizes: tuple[Var, ...] = ()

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
