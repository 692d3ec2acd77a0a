"""What polyacc tells the user when it cannot, or should not silently, do as asked."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from polyacc.ir.source import Position

_WIDEST_QUOTE = 160


@dataclass(frozen=True)
class Diagnostic:
    position: Position
    message: str
    hint: str = ""

    def __str__(self) -> str:
        lines = [f"{self.position}:{self.position.column}: {self.message}", *_quote(self.position)]
        return "\n".join([*lines, f"  hint: {self.hint}"] if self.hint else lines)


def _quote(position: Position) -> list[str]:
    """The source line with a caret under the column."""
    start = max(position.column - _WIDEST_QUOTE // 2, 0) if len(position.text) > _WIDEST_QUOTE else 0
    shown = "".join(c if c.isprintable() else " " for c in position.text[start : start + _WIDEST_QUOTE])
    if not shown.strip():
        return []
    indent = len(shown) - len(shown.lstrip())
    return [f"    {shown.strip()}", f"    {' ' * (position.column - 1 - start - indent)}^"]


class CompileError(Exception):
    """The source cannot be compiled. It lists every reason found, each with its place."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class Unmodelled(Exception):
    """Raised and caught inside the compiler: the function can only run in order, for the reason given."""


class PerformanceWarning(UserWarning):
    """A call gave the right result, but not on the target or with the parallelism that was asked for."""
