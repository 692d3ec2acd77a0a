"""Loads LLVM IR into this process, and with it the runtime's own native code: the `.ll` files."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Protocol

from polyacc import cache
from polyacc.codegen import abi, llvm
from polyacc.codegen.text import complete, read_source
from polyacc.processors import this_processor

#: The records of `pool.ll`.
POOL = (
    *("taken", "gate", "generation", "workers", "worker_count"),
    *("job_call", "job_kernel", "job_blocks", "chunk", "next_block"),
)
WORKER = ("pool", "bell", "asleep")

_CONSTANTS = {
    "THREAD_WORDS": len(abi.THREAD),
    "WORKER_WORDS": len(WORKER),
    # Enough to even out a triangular loop, or a core that something else is using.
    "CHUNKS_PER_THREAD": 16,
}

#: The native functions behind `abi.TABLE`. The simulator's memory is the CPU's.
TABLES = {
    backend: {name: "poll_signals" if name == "poll" else f"{backend}_{name}" for name in abi.TABLE}
    for backend in ("cpu", "cuda")
}
CORE_EXPORTS = ("enter", "call_python", "start_worker", *TABLES["cpu"].values(), *TABLES["cuda"].values())
SCHEDULER_EXPORTS = tuple(name for name in abi.RUNTIME if name not in CORE_EXPORTS)

#: Hasty code is not optimised, and compiles four times as fast. Tuned code is unrolled and vectorised.
Effort = Literal["hasty", "plain", "tuned"]

_library_numbers = itertools.count()


class Library(Protocol):
    """Machine code, which is unloaded when this is dropped."""

    def __getitem__(self, name: str) -> int: ...


def structure(record: tuple[str, ...]) -> Any:
    """The ctypes class of one of the records of `abi`."""
    return type("Record", (ctypes.Structure,), {"_fields_": [(name, ctypes.c_int64) for name in record]})


@functools.cache
def _linker() -> Any:
    # Unlike MCJIT, which ends the process, this raises for a symbol that it cannot find.
    return llvm.binding().create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def load(text: str, exports: Iterable[str], imports: Mapping[str, int], effort: Effort = "plain") -> Library:
    image = cache.remembered(("object", text, effort, this_processor()), lambda: _object_code(text, effort))
    with llvm.lock:
        builder = llvm.binding().JITLibraryBuilder().add_object_img(image).add_current_process()
        for name in exports:
            builder.export_symbol(name)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        library: Library = builder.link(_linker(), f"library{next(_library_numbers)}")
        return library


def _object_code(text: str, effort: Effort) -> bytes:
    # Level 3 copies loops for each invariant check in them, at several times the compile time.
    level = 0 if effort == "hasty" else 2
    with llvm.parsed(text, llvm.this_cpu(level)) as unit:
        unit.optimise(level, unroll=effort == "tuned", vectorise=effort == "tuned")
        return unit.object_code()


def core_source() -> str:
    parts = (read_source("polyacc.runtime", name) for name in ("interpreter.ll", "tables.ll", "pool.ll"))
    return complete(parts, POOL, WORKER, constants=_CONSTANTS)


def scheduler_source() -> str:
    names = ("scheduler.ll", "copies.ll", "grid.ll")
    parts = (read_source("polyacc.runtime.simulator", name) for name in names)
    return complete(parts, constants=_CONSTANTS)


_loaded: dict[str, Library] = {}


def core() -> Library:
    with llvm.lock:  # two threads must not each load one: the loser's would be unloaded while in use
        if "core" not in _loaded:
            python = {
                name: ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
                for name in abi.PYTHON_API
            }
            _loaded["core"] = load(core_source(), CORE_EXPORTS, python)
        return _loaded["core"]


def simulator_symbols() -> dict[str, int]:
    """The addresses of `abi.RUNTIME`."""
    symbols = {"call_python": core()["call_python"]}
    with llvm.lock:
        if "scheduler" not in _loaded:
            _loaded["scheduler"] = load(scheduler_source(), SCHEDULER_EXPORTS, symbols)
    return symbols | {name: _loaded["scheduler"][name] for name in SCHEDULER_EXPORTS}
