"""The refusal of `map_blocks`."""

from __future__ import annotations

from polyacc.errors import Diagnostic
from polyacc.ir import Position


class NotSplittable(ValueError):
    """Calls on chunks would not give what one call on the whole arrays gives."""


class Obstacle(Exception):
    """Why one axis cannot be split, before it is known what the user calls that axis."""

    def __init__(self, position: Position, reason: str) -> None:
        self.position, self.reason = position, reason

    def refusal(self, function: str, axis: str) -> NotSplittable:
        message = f"{function} cannot be split along {axis}: {self.reason}"
        return NotSplittable(
            str(Diagnostic(self.position, message, "give that axis one chunk, with `rechunk`"))
        )
