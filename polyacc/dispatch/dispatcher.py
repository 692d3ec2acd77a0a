"""The course of a call: bind, route, run, and fall back where that is needed."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from polyacc.codegen import Instrumentation
from polyacc.compiled import Variant
from polyacc.dispatch import routing, targets
from polyacc.dispatch.borrowing import borrow_arguments
from polyacc.dispatch.calls import Call, Signatures, gpu_holding
from polyacc.dispatch.execution import execute
from polyacc.dispatch.learning import shortcut_for
from polyacc.dispatch.profiling import Profile
from polyacc.dispatch.results import exception_for, resized, returned_value, with_outputs
from polyacc.dispatch.routing import Route
from polyacc.dispatch.shortcuts import MISSED, Shortcuts
from polyacc.dispatch.survey import survey
from polyacc.errors import PerformanceWarning
from polyacc.frontend.protocol import BoundCall, Source
from polyacc.ir import REDO_IN_ORDER, WRONG_SIZE, source_name
from polyacc.options import Options, Target
from polyacc.runtime import cuda
from polyacc.runtime.arrays import DeviceArray, empty_on
from polyacc.runtime.cuda import Gpu
from polyacc.runtime.foreign import note_written
from polyacc.runtime.outcome import Outcome
from polyacc.runtime.placement import ReadOnlyError
from polyacc.settings import Settings


class Dispatcher:
    def __init__(self, source: Source, settings: Settings) -> None:
        self.source = source
        self.settings = settings
        self._signatures = Signatures(settings)
        self._shortcuts = Shortcuts()
        self._warned: set[str] = set()
        self._options: dict[tuple[Target, Gpu | None], Options] = {}

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        arguments = self.source.in_order(args, kwargs)
        surveyed = survey(arguments)
        if surveyed is None:
            return self.run(self.prepare(args, kwargs))
        key, values, loans = surveyed
        for shortcut in self._shortcuts.known.get(key, ()):
            if (value := shortcut.take(arguments, values, loans)) is not MISSED:
                return value
        call = self.prepare(args, kwargs)
        value = self.run(call)
        if self._shortcuts.wants_one(key) and self._instrumentation(call) is Instrumentation.NONE:
            route, names = self._route(call, Instrumentation.NONE), self.source.argument_names()
            if made := shortcut_for(call, route, names, arguments, surveyed):
                self._shortcuts.add(key, made)
        return value

    def forget_routes(self, call: Call) -> None:
        """Later calls with such arguments look for their code anew."""
        for geometry in list(call.signature.geometries.values()):
            geometry.latest = None
        self._shortcuts.clear()

    def options_for(self, target: Target, arch: str | None = None, gpu: Gpu | None = None) -> Options:
        """`arch` defaults to that of `gpu`, and that to the first."""
        settings = self.settings
        options = Options(
            target, exact=settings.exact, ftz=settings.ftz, tiny_tiles=settings.tiny_tiles, pins=settings.pins
        )
        if arch is None and target == "sim":
            arch = settings.arch
        if arch is None and target == "cuda" and (gpu := gpu or cuda.find_device()):
            arch = gpu.arch
        return options if arch is None else replace(options, arch=arch)

    def prepare(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        target: Target | None = None,
        arch: str | None = None,
    ) -> Call:
        """For the target of the settings, unless another is given."""
        if lenders := borrow_arguments(args, kwargs, self.source.argument_names):
            args, kwargs = lenders.args, lenders.kwargs
        bound = self.source.bind(args, kwargs)
        gpu = gpu_holding(bound.arrays)
        bound = _with_outputs(bound, gpu)
        try:
            if target:
                call = self._signatures.examine(bound, self.options_for(target, arch, gpu))
            else:
                call = self._call_for(bound, gpu)
        except ReadOnlyError as error:
            if lenders and lenders.has_jax_arrays:
                raise ReadOnlyError(f"{error}: JAX's arrays are immutable, so return a new array") from None
            raise
        call.lenders = lenders
        return call

    def run(self, call: Call, profile: Profile | None = None) -> Any:
        found: dict[str, int] = {}
        lenders = call.lenders
        if lenders:
            note_written(call.lent_and_written())
        while raised := (outcome := self._outcome(call, profile)).raised:
            if raised.fault.kind != WRONG_SIZE:
                raise exception_for(raised)
            bound = _with_outputs(resized(call.bound, raised, found), call.gpu)
            call = self._signatures.examine(bound, call.options)
        value = returned_value(call.bound, outcome.results)
        return lenders.give_back(value) if lenders else value

    def _call_for(self, bound: BoundCall, gpu: Gpu | None) -> Call:
        settings, examine = self.settings, self._signatures.examine
        call = examine(
            bound, self._usual_options("cpu" if settings.target == "auto" else settings.target, gpu)
        )
        if settings.target != "auto" or call.options.ordered:
            return call
        return targets.pick(call, lambda: examine(bound, self._usual_options("cuda", gpu)), settings.debug)

    def _usual_options(self, target: Target, gpu: Gpu | None) -> Options:
        """Found at a call, so that defining a function leaves the driver alone."""
        if (target, gpu) not in self._options:
            is_ordered = self.settings.ordered or self.settings.disabled
            options = self.options_for("cpu" if is_ordered else target, gpu=gpu)
            self._options[target, gpu] = replace(options, ordered=is_ordered)
        return self._options[target, gpu]

    def _instrumentation(self, call: Call, profile: Profile | None = None) -> Instrumentation:
        if call.options.target != "sim" or not (self.settings.checked or profile):
            return Instrumentation.NONE
        return Instrumentation.CHECKED if self.settings.checked else Instrumentation.COUNTERS

    def _outcome(self, call: Call, profile: Profile | None) -> Outcome:
        instrumentation = self._instrumentation(call, profile)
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
        if call.options.target == "cuda" and not call.gpu:
            cuda.open_device()
        route = routing.choose(call, self.settings.debug, lambda build: build.load(instrumentation))
        if not route.reason:
            self._warn_of_idle_pins(call, route.build.variant)
        elif route.serial and call.signature.has_loop and self._passed_over(call):
            route = replace(route, is_by_choice=True)
        call.geometry.latest = key, route
        return route

    def _passed_over(self, call: Call) -> Variant | None:
        """The GPU's parallel code, if there is any and `auto` preferred the CPU.

        That preference must cause no warning. Asking starts CUDA, so it is done only where one is due.
        """
        if call.verdict is None or call.options.target == "cuda" or not cuda.find_device():
            return None
        on_gpu = self._signatures.examine(call.bound, self._usual_options("cuda", call.gpu))
        route = routing.choose(on_gpu, self.settings.debug)
        return None if route.reason else route.build.variant

    def _warn_of_idle_pins(self, call: Call, variant: Variant) -> None:
        pins, made = self.settings.pins or (), {choice.name: choice for choice in variant.choices}
        if any(name not in made for name, _ in pins) and (other := self._passed_over(call)):
            made = {choice.name: choice for choice in other.choices} | made
        for name, value in pins:
            if name not in made:
                self.warn(call, f"ignores the pin {name!r}: its choices are {', '.join(made) or 'none'}")
            elif value not in (allowed := made[name].candidates):
                self.warn(
                    call,
                    f"ignores the pin {name}={value!r}: the candidates are {', '.join(map(repr, allowed))}",
                )

    def _warn_of_visits(self, call: Call, route: Route) -> None:
        is_for_gpu = route.build.options.target == "cuda"
        why = "has an array that is misaligned or not as declared" if is_for_gpu else "runs on the CPU"
        if name := next(iter(route.transfers.visitors(call.storages, is_for_gpu)), None):
            self.warn(call, f"{why}, so the device array `{source_name(name)}` moves to the host and back")

    def _attempt(
        self, call: Call, route: Route, instrumentation: Instrumentation, profile: Profile | None
    ) -> Outcome:
        if route.reason and call.signature.has_loop and not route.is_by_choice:
            self.warn(call, f"runs in order on one CPU core: {route.reason}")
        elif call.storages and not call.options.ordered:
            self._warn_of_visits(call, route)
        return execute(call, route, instrumentation, profile)


def _with_outputs(bound: BoundCall, gpu: Gpu | None) -> BoundCall:
    """They are device arrays if any argument is."""
    if not bound.function.outputs:
        return bound
    has_device_arrays = any(isinstance(array, DeviceArray) for array in bound.arrays.values())
    return with_outputs(bound, partial(empty_on, gpu) if has_device_arrays else np.empty)
