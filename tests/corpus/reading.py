"""Reads a case, and builds its reference. README.md has the format."""

import ctypes
import re
import runpy
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest

import polyacc

C_TYPES = {
    "boolean": (np.bool_, "_Bool"),
    "f16": (np.float16, "_Float16"),
    "f32": (np.float32, "float"),
    "f64": (np.float64, "double"),
    **{f"i{bits}": (np.dtype(f"int{bits}").type, f"__INT{bits}_TYPE__") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": (np.dtype(f"uint{bits}").type, f"__UINT{bits}_TYPE__") for bits in (8, 16, 32, 64)},
}
_SPELLING = {int: "__int128", **dict(C_TYPES.values())}


@dataclass(frozen=True)
class Case:
    expect: str
    exact: bool
    #: Takes the keywords of `jit`.
    compile: Callable
    reference: Callable
    calls: Callable

    def arguments(self):
        """The same values every time, in fresh arrays."""
        return list(self.calls(np.random.default_rng(7)))


@cache
def read_case(path: Path, scratch: Path) -> Case:
    if path.suffix == ".c":
        return _c_case(path, scratch)
    names = runpy.run_path(str(path))
    kernel = names["kernel"]
    return Case(
        names["EXPECT"], names.get("EXACT", False), partial(polyacc.jit, kernel), kernel, names["calls"]
    )


def _c_case(path, scratch):
    entries = re.findall(
        r"^// (expect|call|returns|exact): *(.*\S)", path.read_text("utf-8-sig"), re.MULTILINE
    )
    header = dict(entries)

    def calls(rng):
        types = {name: type for name, (type, _) in C_TYPES.items()}
        names = {"np": np, "rng": rng, "rand": partial(_random, rng), "i128": int, **types}
        return [eval(f"({text},)", names) for key, text in entries if key == "call"]

    returned = C_TYPES[header["returns"]][0] if "returns" in header else None
    reference = _native(path, calls(np.random.default_rng())[0], returned, scratch)
    return Case(
        header["expect"],
        header.get("exact") == "yes",
        lambda **options: polyacc.load(path, **options).kernel,
        reference,
        calls,
    )


def _random(rng, type, *shape, lo=None, hi=None):
    if type is np.bool_:
        return rng.integers(0, 2, shape).astype(bool)
    is_integer = np.issubdtype(type, np.integer)
    least, most = (np.iinfo(type).min, np.iinfo(type).max) if is_integer else (-1, 1)
    bounds = least if lo is None else lo, most if hi is None else hi
    return (
        rng.integers(*bounds, shape, type, True) if is_integer else rng.uniform(*bounds, shape).astype(type)
    )


def _native(path, example, returned, scratch):
    """The case's kernel behind a function that takes every argument by address."""
    compiler = shutil.which("gcc") or pytest.skip("no C compiler")
    passed = ", ".join(
        f"slots[{at}]" if isinstance(value, np.ndarray) else f"*({_SPELLING[type(value)]} *)slots[{at}]"
        for at, value in enumerate(example)
    )
    store = f"*({_SPELLING[returned]} *)result = " if returned else ""
    shim = f'#include "{path}"\nvoid by_address(void **slots, void *result) {{ {store}kernel({passed}); }}\n'
    library = scratch / f"{path.stem}.so"
    strict_floats = ["-ffp-contract=off", "-fexcess-precision=standard"]
    command = [compiler, "-w", "-shared", "-fPIC", *strict_floats, "-o", library, "-xc", "-", "-lm"]
    subprocess.run(command, input=shim, text=True, check=True)
    by_address = ctypes.CDLL(str(library)).by_address

    def call(*args):
        held = [_in_memory(value) for value in args]
        result = np.zeros((), returned)
        by_address(np.array([value.ctypes.data for value in held], np.uintp).ctypes, result.ctypes)
        return result[()] if returned else None

    return call


def _in_memory(value):
    if type(value) is int:
        return np.frombuffer(value.to_bytes(16, "little", signed=True), np.uint8).copy()
    return np.asarray(value)
