"""The variants of a function in the disk cache.

An index for each function and set of options lists the guards of its variants, so that a call reads only
the variant that it takes. Two processes that add to an index at once may lose a line, which costs a compile.
"""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass

from polyacc import cache
from polyacc.compiled import Guard, Variant, all_hold
from polyacc.ir import Function
from polyacc.ir.evaluate import Values
from polyacc.options import Options

#: In one index. The oldest goes first.
_MOST_LINES = 64
#: How long a variant is kept that a less busy machine might have bettered.
_PROVISIONAL_S = 3600


@dataclass(frozen=True, slots=True)
class _Line:
    guards: tuple[Guard, ...]
    key: str
    expires_at: float


class Shelf:
    def __init__(self, function: Function, same: Mapping[str, str], options: Options) -> None:
        self._key = cache.key_of("index", function, sorted(same.items()), options)

    def find(self, values: Values) -> tuple[Variant, str] | None:
        """The first variant whose guards accept the call, and its key."""
        for line in self._lines():
            if all_hold(line.guards, values) and (variant := cache.get(line.key)):
                return variant, line.key
        return None

    def add(self, variant: Variant) -> str | None:
        """Gives its key, if the cache is on."""
        key = self._key and cache.key_of("variant", variant)
        if not key:
            return None
        cache.put(key, variant)
        expires_at = time.time() + _PROVISIONAL_S if variant.ran_over_budget else math.inf
        others = [line for line in self._lines() if line.guards != variant.guards]
        cache.put(self._key, [*others, _Line(variant.guards, key, expires_at)][-_MOST_LINES:])
        return key

    def _lines(self) -> list[_Line]:
        return [line for line in cache.get(self._key) or () if time.time() < line.expires_at]
