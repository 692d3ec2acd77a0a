"""The C front end: `parse` a file, and take a `CSource` for any of its functions.

libclang's tree (`reader`, `parsing`) becomes loop IR in one walk (`function`, `statements`, `expressions`)
that inlines calls, resolves pointers (`memory`, `pointers`) and finds the counted loops (`counted`).
"""

from polyacc.frontend.c.unit import CSource, TranslationUnit, parse

__all__ = ["CSource", "TranslationUnit", "parse"]
