"""The `NAME=VALUE` words of a command line, and seeded data."""

from __future__ import annotations

import contextlib
import re
import zipfile
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyacc.frontend.c.statics import numpy_type
from polyacc.ir import Type

_LARGEST_INTEGER = 100


@dataclass(frozen=True)
class Blank:
    """An array that has no contents yet."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def filled(self, name: str, seed: int, integers_below: int = _LARGEST_INTEGER) -> NDArray[Any]:
        """Floats in [0.5, 1.5), and small integers. They depend on the name, not on the other arrays."""
        array = np.zeros(self.shape, self.dtype)
        generator = np.random.default_rng([abs(seed), zlib.crc32(name.encode())])
        _fill(array, generator, max(min(integers_below, _LARGEST_INTEGER), 1))
        return array


def _fill(array: NDArray[Any], generator: np.random.Generator, integers_below: int) -> None:
    if array.dtype.names:
        for field in array.dtype.names:
            _fill(array[field], generator, integers_below)
    elif array.dtype.kind in "iub":
        array[...] = generator.integers(2 if array.dtype.kind == "b" else integers_below, size=array.shape)
    else:
        array[...] = generator.uniform(0.5, 1.5, array.shape)


def _load(path: str) -> Any:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise ValueError(f"{path} is not a complete .npy or .npz file of numbers") from None


def _parse(name: str, text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for number in (int, lambda text: int(text, 0), float):
        with contextlib.suppress(ValueError):
            return number(text)
    if (shaped := re.fullmatch(r"(\w+)\[(\d+(?:, *\d+)*)\]", text)) and shaped[1] in {
        type.value for type in Type
    }:
        dtype = numpy_type(Type(shaped[1]))
        return Blank(dtype.base, (*map(int, shaped[2].split(",")), *dtype.shape))
    if not text.endswith((".npy", ".npz")):
        kinds = "a number, a .npy or .npz file, or a type and shape such as float32[8,8]"
        raise ValueError(f"argument `{name}` must be {kinds}, not {text!r}")
    loaded = _load(text)
    if isinstance(loaded, dict) and name not in loaded and len(loaded) != 1:
        raise ValueError(f"{text} has no entry `{name}`: it has {', '.join(loaded) or 'none'}")
    return loaded.get(name, next(iter(loaded.values()))) if isinstance(loaded, dict) else loaded


def read_values(words: Sequence[str], names: Collection[str]) -> dict[str, Any]:
    """A value given by name takes the place of an archive's entry."""
    archived: dict[str, Any] = {}
    named: dict[str, Any] = {}
    expected = f"the function takes {', '.join(names) or 'none'}"
    for word in words:
        name, has_name, text = word.partition("=")
        if not has_name:
            entries = _load(word)
            if not isinstance(entries, dict) or not entries.keys() & names:
                raise ValueError(f"{word} has no entry with the name of an argument: {expected}")
            archived |= {name: value for name, value in entries.items() if name in names}
        elif name not in names:
            raise ValueError(f"there is no argument `{name}`: {expected}")
        elif name in named:
            raise ValueError(f"argument `{name}` is given twice")
        else:
            named[name] = _parse(name, text)
    return archived | named
