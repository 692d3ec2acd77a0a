"""Output files that are complete or absent."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

_numbers = itertools.count()


def require_writable(path: str, source: str) -> None:
    """Fails before the work is done, not after it."""
    target = Path(path)
    if target.is_dir() or not target.resolve().parent.is_dir():
        raise ValueError(
            f"cannot write {path}: " + ("it is a folder" if target.is_dir() else "its folder does not exist")
        )
    if target.exists() and Path(source).exists() and target.samefile(source):
        raise ValueError(f"cannot write {path}: it is the source file")


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """An existing file keeps its contents unless all goes well."""
    if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe
        with open(path, "wb") as file:
            yield file
        return
    target = Path(path).resolve()
    partial = target.with_name(f".polyacc-{os.getpid()}-{next(_numbers)}.partial")
    try:
        with open(partial, "xb") as file:
            yield file
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        partial.unlink(missing_ok=True)


def save_arrays(path: str, arrays: Mapping[str, Any]) -> None:
    """`np.savez` would take an array named `file` for its own parameter."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)
