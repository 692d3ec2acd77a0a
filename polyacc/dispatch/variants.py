"""The code that has been compiled for a function, and the one door to the compiler."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping

from polyacc import codegen
from polyacc.codegen import Code, Instrumentation
from polyacc.compiled import Variant
from polyacc.ir import Function
from polyacc.ir.evaluate import Values
from polyacc.options import Options
from polyacc.runtime.executable import Executable

#: For one set of argument types. The oldest goes first.
MAX_VARIANTS = 64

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

    def __init__(self, variant: Variant, options: Options, same: Mapping[str, str]) -> None:
        self.variant = variant
        self.options = options
        self.same = same
        self._codes: dict[Instrumentation, Code] = {}
        self._loaded: dict[Instrumentation, Executable] = {}

    def code(self, instrumentation: Instrumentation) -> Code:
        with compiler_lock:
            if instrumentation not in self._codes:
                self._codes[instrumentation] = codegen.generate(
                    self.variant.program, self.options, instrumentation
                )
            return self._codes[instrumentation]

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
        from polyacc import pipeline

        with compiler_lock:
            if build := self._find(values, same, options):
                return build
            build = Build(pipeline.compile_variant(self._function, values, same, options), options, same)
            self._builds = (*self._builds, build)[-MAX_VARIANTS:]
            return build

    def _find(self, values: Values, same: Mapping[str, str], options: Options) -> Build | None:
        for build in self._builds:
            if build.options == options and build.same == same and build.variant.accepts(values):
                return build
        return None
