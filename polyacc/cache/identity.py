"""Tells this compiler from any other: by polyacc's own files, and by the libraries that it compiles with."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator

from polyacc.settings import IMPORTED_AT_NS

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_LIBRARIES = ("islpy", "llvmlite", "sympy", "numpy", "ml_dtypes")


def compiler_identity(recheck: bool = False) -> str | None:
    """None if polyacc's files cannot be read, or have changed since they were imported.

    This process is then a mixture of two compilers, whose work neither may be credited with.
    """
    try:
        return None if recheck and _is_edited(_files(_PACKAGE)) else _identity()
    except OSError:
        return None


@functools.cache
def _identity() -> str | None:
    digest = hashlib.sha256(repr([sys.version, *map(_installed, _LIBRARIES)]).encode())
    files = list(_files(_PACKAGE))
    for entry in files:
        with open(entry.path, "rb", buffering=0) as file:
            contents = file.read()
        digest.update(repr((entry.path.removeprefix(_PACKAGE), len(contents))).encode())
        digest.update(contents)
    return None if _is_edited(files) else digest.hexdigest()


def _is_edited(files: Iterable[os.DirEntry[str]]) -> bool:
    return any(entry.stat().st_ctime_ns > IMPORTED_AT_NS for entry in files)


def _files(folder: str) -> Iterator[os.DirEntry[str]]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if not entry.name.startswith((".", "__pycache__")):
            yield from _files(entry.path) if entry.is_dir() else [entry]


def _installed(library: str) -> object:
    """Its version as its metadata's folder spells it, and when it was built. Importing it takes too long."""
    spec = None if sys.modules.get(library, True) is None else importlib.util.find_spec(library)
    if spec is None or spec.origin is None:
        return None
    neighbours = os.listdir(os.path.dirname(os.path.dirname(spec.origin)))
    return sorted(name for name in neighbours if name.startswith(f"{library}-")), os.stat(
        spec.origin
    ).st_mtime_ns
