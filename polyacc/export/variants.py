"""Compiles a function for each sample call that none of its earlier variants takes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from polyacc import codegen, pipeline
from polyacc.codegen import Code
from polyacc.compiled import Guard, Variant, all_hold
from polyacc.export.extents import extents_for
from polyacc.export.interface import Interface
from polyacc.ir import Expr, Var
from polyacc.ir.evaluate import Values, can_evaluate, evaluate
from polyacc.options import Options
from polyacc.tuning.record import recorded_pins

#: No GPU holds the arrays of a larger sample.
_MOST_BYTES = 1 << 37
#: For the likely calls.
_MOST_VARIANTS = 12


@dataclass(frozen=True)
class Samples:
    """Calls, as values of the function's inputs. Each that was asked for gets code."""

    asked: Sequence[Values]
    likely: Sequence[Values] = ()


@dataclass(frozen=True)
class Exported:
    variant: Variant
    #: None where nothing runs in parallel.
    code: Code | None
    #: A formula for each extent that the caller does not pass.
    extents: Mapping[Var, Expr]
    #: The variant's, after those that the formulas need.
    guards: tuple[Guard, ...]
    #: The sample that it was compiled for.
    values: Values


def compile_variants(
    interface: Interface, samples: Samples, stated: Mapping[str, Expr], options: Options
) -> Iterator[Exported]:
    function, made = interface.function, list[Exported]()
    for at, sample in enumerate((*samples.asked, *samples.likely)):
        if at >= len(samples.asked) and (
            len(made) >= len(samples.asked) + _MOST_VARIANTS
            or _bytes(interface, _completed(interface, made[0].extents, sample)) > _MOST_BYTES
        ):
            continue
        if any(all_hold(each.guards, _completed(interface, each.extents, sample)) for each in made):
            continue
        extents, guards = extents_for(interface, _completed(interface, {}, sample), stated)
        values = _completed(interface, extents, sample)
        pins = recorded_pins(function, values, options) if options.pins is None else options.pins
        variant = pipeline.compile_variant(function, values, {}, replace(options, pins=pins))
        code = None if variant.serial_reason else codegen.generate(variant.program, options)
        made.append(
            Exported(variant, code, extents, tuple(dict.fromkeys([*guards, *variant.guards])), values)
        )
        yield made[-1]


def _completed(interface: Interface, extents: Mapping[Var, Expr], sample: Values) -> Values:
    """The values that exported code would see. An extent that is read from memory stays the sample's."""
    formulas = {**extents, **interface.derived}
    known = {
        item.name: evaluate(formula, sample) for item, formula in formulas.items() if can_evaluate(formula)
    }
    return {
        **sample,
        **known,
        **{item.name: max(known.get(item.name, sample[item.name]), 0) for item in extents},
    }


def _bytes(interface: Interface, values: Values) -> int:
    return sum(
        buffer.item_bytes * math.prod(evaluate(extent, values) for extent in buffer.shape)
        for buffer in interface.buffers
    )
