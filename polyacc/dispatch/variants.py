"""The code that has been compiled for a function, and the one door to the compiler."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Mapping

from polyacc import cache, codegen
from polyacc.cache.encoding import canonical
from polyacc.codegen import Code, Instrumentation
from polyacc.codegen.toolkit import find_libdevice
from polyacc.compiled import Variant
from polyacc.dispatch.shelf import Shelf
from polyacc.ir import Function
from polyacc.ir.evaluate import Values
from polyacc.options import Options
from polyacc.runtime.executable import Executable

#: For one set of argument types. The oldest goes first.
MAX_VARIANTS = 64
#: The unpickled functions whose code outlives them.
_MAX_SHARED = 256

#: Neither isl nor LLVM may be entered by two threads. A fork waits for it, so the child finds both at rest.
compiler_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiler_lock.acquire,
        after_in_parent=compiler_lock.release,
        after_in_child=compiler_lock.release,
    )


class Build:
    """A variant, and its native code once that is asked for."""

    def __init__(self, variant: Variant, options: Options, same: Mapping[str, str], key: str | None) -> None:
        """`key` is the variant's in the disk cache, if that is on."""
        self.variant = variant
        self.options = options
        self.same = same
        self._key = key
        self._codes: dict[Instrumentation, Code] = {}
        self._loaded: dict[Instrumentation, Executable] = {}

    def code(self, instrumentation: Instrumentation) -> Code:
        with compiler_lock:
            if instrumentation not in self._codes:
                self._codes[instrumentation] = self._generate(instrumentation)
            return self._codes[instrumentation]

    def _generate(self, instrumentation: Instrumentation) -> Code:
        def generate() -> Code:
            return codegen.generate(self.variant.program, self.options, instrumentation)

        if self._key is None:
            return generate()
        libdevice = find_libdevice() if self.options.target == "cuda" else None
        edition = libdevice and (str(libdevice), libdevice.stat().st_mtime_ns)
        return cache.remembered(("code", self._key, self.options, instrumentation, edition), generate)

    def load(self, instrumentation: Instrumentation) -> Executable:
        if self.options.target != "sim":
            instrumentation = Instrumentation.NONE
        if instrumentation not in self._loaded:
            with compiler_lock:
                if instrumentation not in self._loaded:
                    self._loaded[instrumentation] = Executable(self.code(instrumentation))
        return self._loaded[instrumentation]


class Variants:
    def __init__(self, function: Function) -> None:
        self._function = function
        #: Replaced and never changed, so a lookup needs no lock.
        self._builds: tuple[Build, ...] = ()

    def select(self, values: Values, same: Mapping[str, str], options: Options) -> Build:
        """The first build whose guards accept the call, or else a new one."""
        if build := self._find(values, same, options):
            return build
        with compiler_lock:
            if build := self._find(values, same, options):
                return build
            build = self._obtain(values, same, options)
            self._builds = (*self._builds, build)[-MAX_VARIANTS:]
            return build

    def misses_after(self, count: int, values: Values, same: Mapping[str, str], options: Options) -> bool:
        """Whether there are at least so many builds for these options, and none accepts the call."""
        has_many = sum(build.options == options for build in self._builds) >= count
        return has_many and self._find(values, same, options) is None

    def _obtain(self, values: Values, same: Mapping[str, str], options: Options) -> Build:
        shelf = Shelf(self._function, same, options)
        if found := shelf.find(values):
            return Build(found[0], options, same, found[1])
        from polyacc import pipeline

        variant = pipeline.compile_variant(self._function, values, same, options)
        return Build(variant, options, same, shelf.add(variant))

    def _find(self, values: Values, same: Mapping[str, str], options: Options) -> Build | None:
        for build in self._builds:
            if build.options == options and build.same == same and build.variant.accepts(values):
                return build
        return None


_shared: dict[bytes, Variants] = {}


def shared_variants(function: Function) -> Variants:
    """The same for all copies of a function that translate to the very same IR, and for no others."""
    key = hashlib.sha256(canonical(function)).digest()
    with compiler_lock:
        _shared[key] = found = _shared.pop(key, None) or Variants(function)
        if len(_shared) > _MAX_SHARED:
            del _shared[next(iter(_shared))]
        return found
