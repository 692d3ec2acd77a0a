"""The stated limits on C input, and room on Python's stack for all that is within them."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

FILE_BYTES = 8 << 20
PARSE_SECONDS = 30
#: In a file with its macros expanded, and in a function with its helpers inlined.
SYNTAX_NODES = 300_000
#: A chain such as `a + b + c` nests once for each term.
SYNTAX_DEPTH = 2000
#: Of loops, branches and calls.
STATEMENT_DEPTH = 128

_FRAMES = 20 * SYNTAX_DEPTH
_lock = threading.RLock()


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    with _lock:
        before = sys.getrecursionlimit()
        sys.setrecursionlimit(max(before, _FRAMES))
        try:
            yield
        finally:
            sys.setrecursionlimit(before)
