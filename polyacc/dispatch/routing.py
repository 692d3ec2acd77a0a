"""Chooses the code that serves a call: parallel code for the target if it can, else ordered code."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from polyacc.compiled import Variant
from polyacc.dispatch.calls import Call
from polyacc.dispatch.variants import Build
from polyacc.errors import CompileError
from polyacc.ir.evaluate import Values
from polyacc.options import Options
from polyacc.runtime.cuda import CudaError
from polyacc.runtime.placement import Placement
from polyacc.runtime.staging import TransferPlan, plan_transfers
from polyacc.tuning.record import recorded_pins

#: After so many variants for one set of argument types, only a call with much work gets another.
MAX_RECOMPILES = 16
#: About what one core gets through while a variant compiles.
_OPERATIONS_WORTH_A_COMPILE = 1e9


@dataclass(frozen=True, slots=True)
class Route:
    build: Build
    placement: Placement
    transfers: TransferPlan
    #: Set where ordered code stands in for what was asked for: why it does.
    reason: str | None = None
    #: The variant for the target, if it was compiled and found to have nothing to run in parallel.
    serial: Variant | None = None
    #: Set where a GPU would run it in parallel, and `auto` preferred the CPU all the same.
    is_by_choice: bool = False

    def values(self, call: Call) -> Values:
        return {**call.scalars, **self.placement.values}


def choose(call: Call, debug: bool, finish: Callable[[Build], object] | None = None) -> Route:
    """`finish` takes parallel code further towards running, if the caller needs that.

    Ordered code covers for a failure of the compiler, there or before, unless `debug` is set.
    """
    geometry = call.geometry
    if call.options.ordered:
        return in_order(call, None)
    if reason := geometry.placement.overlap or geometry.failure:
        return in_order(call, reason)
    try:
        options = call.options
        if options.pins is None:
            options = replace(options, pins=recorded_pins(call.function, call.values, options))
        if _needs_one_compile_too_many(call, call.values, call.same, options):
            reason = (
                f"its calls keep breaking the assumptions of the {MAX_RECOMPILES} variants compiled so far"
            )
            return in_order(call, reason, is_general=True)
        build = call.signature.variants.select(call.values, call.same, options)
        if build.variant.serial_reason is None:
            if finish:
                finish(build)
            return _route(call, build, geometry.placement)
    except (CompileError, CudaError, MemoryError):
        raise
    except Exception as error:
        if debug:
            raise
        summary = f"{type(error).__name__}: {error}".splitlines()[0]
        geometry.failure = f"polyacc failed to compile it ({summary}); POLYACC_DEBUG=1 shows where"
        return in_order(call, geometry.failure)
    return in_order(call, build.variant.serial_reason, build.variant)


def in_order(
    call: Call, reason: str | None, serial: Variant | None = None, is_general: bool = False
) -> Route:
    placement = call.placement_on_host()
    values = {**call.scalars, **placement.values}
    options = Options(target="cpu", exact=call.options.exact, ordered=True)
    if is_general or _needs_one_compile_too_many(call, values, {}, options):
        options = replace(options, general=True)
    return _route(call, call.signature.variants.select(values, {}, options), placement, reason, serial)


def _needs_one_compile_too_many(
    call: Call, values: Values, same: Mapping[str, str], options: Options
) -> bool:
    signature = call.signature
    return (
        signature.may_stop_compiling
        and signature.variants.misses_after(MAX_RECOMPILES, values, same, options)
        and signature.work.count(values).operations < _OPERATIONS_WORTH_A_COMPILE
    )


def _route(
    call: Call, build: Build, placement: Placement, reason: str | None = None, serial: Variant | None = None
) -> Route:
    values = {**call.scalars, **placement.values}
    transfers = plan_transfers(build.variant, placement, call.signature.usage.written, values)
    return Route(build, placement, transfers, reason, serial)
