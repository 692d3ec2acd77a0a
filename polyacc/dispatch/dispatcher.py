"""The course of a call: bind, route, run, and fall back where that is needed."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from polyacc.codegen import Instrumentation
from polyacc.compiled import Choice
from polyacc.dispatch import routing, targets
from polyacc.dispatch.calls import Call, Signatures
from polyacc.dispatch.execution import execute
from polyacc.dispatch.profiling import Profile
from polyacc.dispatch.results import exception_for, resized, returned_value, with_outputs
from polyacc.dispatch.routing import Route
from polyacc.errors import PerformanceWarning
from polyacc.frontend.protocol import Source
from polyacc.ir import REDO_IN_ORDER, source_name
from polyacc.ir.source import WRONG_SIZE
from polyacc.options import Options, Target
from polyacc.runtime import cuda
from polyacc.runtime.outcome import Outcome
from polyacc.settings import Settings


class Dispatcher:
    def __init__(self, source: Source, settings: Settings) -> None:
        self.source = source
        self.settings = settings
        self._signatures = Signatures()
        self._warned: set[str] = set()

    @cached_property
    def options(self) -> Options:
        """Found at the first call, so that defining a function leaves the driver alone."""
        settings = self.settings
        if settings.ordered or settings.disabled:
            return replace(self.options_for("cpu"), ordered=True)
        return self.options_for("cpu" if settings.target == "auto" else settings.target)

    def options_for(self, target: Target, arch: str | None = None) -> Options:
        settings = self.settings
        options = Options(
            target, exact=settings.exact, ftz=settings.ftz, tiny_tiles=settings.tiny_tiles, pins=settings.pins
        )
        if arch is None and target == "sim":
            arch = settings.arch
        if arch is None and target == "cuda" and (gpu := cuda.find_device()):
            arch = gpu.arch
        return options if arch is None else replace(options, arch=arch)

    def prepare(self, args: Sequence[Any], kwargs: Mapping[str, Any], options: Options | None = None) -> Call:
        bound, examine = with_outputs(self.source.bind(args, kwargs)), self._signatures.examine
        call = examine(bound, options or self.options)
        if options or self.settings.target != "auto" or call.options.ordered:
            return call
        return targets.pick(call, lambda: examine(bound, self.options_for("cuda")), self.settings.debug)

    def run(self, call: Call, profile: Profile | None = None) -> Any:
        found: dict[str, int] = {}
        while raised := (outcome := self._outcome(call, profile)).raised:
            if raised.fault.kind != WRONG_SIZE:
                raise exception_for(raised)
            call = self._signatures.examine(with_outputs(resized(call.bound, raised, found)), call.options)
        return returned_value(call.bound, outcome.results)

    def _outcome(self, call: Call, profile: Profile | None) -> Outcome:
        instrumentation = Instrumentation.NONE
        if call.options.target == "sim" and (self.settings.checked or profile):
            instrumentation = Instrumentation.CHECKED if self.settings.checked else Instrumentation.COUNTERS
        outcome = self._attempt(call, self._route(call, instrumentation), instrumentation, profile)
        if outcome.raised and (fault := outcome.raised.fault).kind == REDO_IN_ORDER:
            route = routing.in_order(call, f"{fault.message} ({fault.position})")
            outcome = self._attempt(call, route, instrumentation, profile)
        return outcome

    def warn(self, call: Call, text: str) -> None:
        """Once for each text; under `strict`, an error every time."""
        position = call.function.position
        message = f"{self.source.name}() {text}"
        if self.settings.strict:
            raise PerformanceWarning(f"{position}: {message}")
        if text not in self._warned and not self.settings.quiet:
            self._warned.add(text)
            try:
                warnings.warn_explicit(message, PerformanceWarning, position.file, position.line)
            except PerformanceWarning:  # A filter made it an error, which the next call deserves too.
                self._warned.discard(text)
                raise

    def _route(self, call: Call, instrumentation: Instrumentation) -> Route:
        key = (instrumentation, *map(call.scalars.__getitem__, call.signature.integers))
        latest = call.geometry.latest
        if latest and latest[0] == key:
            return latest[1]
        if call.options.target == "cuda":
            cuda.open_device()
        route = routing.choose(call, lambda build: build.load(instrumentation), self.settings.debug)
        if not route.reason:
            self._warn_of_idle_pins(call, route.build.variant.choices)
        call.geometry.latest = key, route
        return route

    def _warn_of_idle_pins(self, call: Call, choices: Sequence[Choice]) -> None:
        made = {choice.name: choice for choice in choices}
        for name, value in self.settings.pins or ():
            if name not in made:
                self.warn(call, f"ignores the pin {name!r}: its choices are {', '.join(made) or 'none'}")
            elif value not in (allowed := made[name].candidates):
                self.warn(
                    call,
                    f"ignores the pin {name}={value!r}: the candidates are {', '.join(map(repr, allowed))}",
                )

    def _attempt(
        self, call: Call, route: Route, instrumentation: Instrumentation, profile: Profile | None
    ) -> Outcome:
        if route.reason and call.signature.has_loop:
            self.warn(call, f"runs in order on one CPU core: {route.reason}")
        elif call.storages and route.build.options.target != "cuda" and not call.options.ordered:
            touched = (name for name in call.signature.usage.touched if name in call.storages)
            if name := next((source_name(name) for name in touched if call.storages[name].on_gpu), None):
                self.warn(call, f"runs on the CPU, so the device array `{name}` moves to the host")
        return execute(call, route, instrumentation, profile)
