"""Fresh names."""

from __future__ import annotations

from collections import Counter

from polyacc.ir.expressions import Var, source_name
from polyacc.ir.types import INDEX, Type


class Names:
    """Makes `stem#1`, `stem#2` and so on. Stages use different tags, so their names cannot meet."""

    def __init__(self, tag: str = "") -> None:
        self._tag = tag
        self._used: Counter[str] = Counter()

    def fresh(self, like: str) -> str:
        stem = source_name(like)
        self._used[stem] += 1
        return f"{stem}#{self._tag}{self._used[stem]}"

    def variable(self, like: str, type: Type = INDEX) -> Var:
        return Var(self.fresh(like), type)
