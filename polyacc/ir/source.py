"""Positions in the user's source, and the run-time errors that point at them."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Position:
    file: str
    line: int
    #: Counted in characters, from 1.
    column: int = 1
    #: The whole source line, so that a message needs no file.
    text: str = ""
    #: Of what starts here, in characters, where that is known and ends on this line.
    length: int = field(default=0, compare=False)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


#: The position of code that the compiler made up.
NOWHERE = Position("<generated>", 0)


@dataclass(frozen=True, slots=True)
class Fault:
    """An error that running code may raise."""

    #: The name of a built-in exception, or `REDO_IN_ORDER`.
    kind: str
    message: str
    position: Position


#: Not an error: the parallel code met data it cannot handle, and the ordered code must take the call.
REDO_IN_ORDER = "RedoInOrder"
#: Not an error: the call must be made again with another value of the one of `Function.sizes` that the
#: message names. This is the fault of a subscript, whose index is what must be added.
WRONG_SIZE = "WrongSize"
