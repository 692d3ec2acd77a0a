"""The compiler's stages, in order."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from polyacc.compiled import Guard, Variant
from polyacc.errors import Unmodelled
from polyacc.explanation import why_serial
from polyacc.explanation.describe import describe, describe_ordered
from polyacc.ir import Array, Expr, Function, Program, Var
from polyacc.ir.evaluate import Values
from polyacc.ir.verify import verify_function, verify_program
from polyacc.lower import lower, with_unset_variables
from polyacc.lower.transfers import transfers
from polyacc.model import extents
from polyacc.model.affine import LARGEST_PARAMETER, Forms
from polyacc.model.allocations import outside_time_loops, with_steady_sizes
from polyacc.model.checks import may_stop_regardless_of_data, remove_checks_and_settle_sizes
from polyacc.model.context import OutOfBudget, budget
from polyacc.model.region import format_region
from polyacc.model.scope import Scope
from polyacc.model.temporaries import remove_temporaries
from polyacc.normalize import Loops, expose_indices, expose_scalars
from polyacc.normalize.invariants import hoist_invariants
from polyacc.normalize.layouts import specialize_layouts
from polyacc.normalize.short_loops import with_short_loops_fixed
from polyacc.normalize.witness import Witness
from polyacc.options import Options
from polyacc.schedule.outline import Outline, outline
from polyacc.schedule.strategies.persistent import with_persistent_loops
from polyacc.schedule.targets import planner_for
from polyacc.schedule.tree import format_tree

if TYPE_CHECKING:
    from polyacc.explanation.html.svg import Picture

_OVER_BUDGET = "its analysis ran over the budget"


def compile_variant(function: Function, values: Values, same: Mapping[str, str], options: Options) -> Variant:
    """Compiles for the call that has these `values` of `function.inputs`, and all that pass its guards.

    `same` maps an array parameter to an earlier one that is the very same view. Unless the options ask
    for ordered code, no other array that is written shares memory with itself or another.
    """
    verify_function(function)
    obstacle, ran_over_budget = None, False
    for _ in ("thorough", "cheaper"):
        witness = Witness(function, values, options.pins or ())
        try:
            with budget():
                variant = _compile(function, same, Scope(Forms(witness)), options, obstacle)
            break
        except (Unmodelled, OutOfBudget) as error:
            obstacle = str(error) or _OVER_BUDGET
            ran_over_budget |= isinstance(error, OutOfBudget)
            variant = _ordered(function, witness, obstacle)
    verify_program(variant.program)
    return replace(variant, ran_over_budget=ran_over_budget)


def _compile(
    function: Function, same: Mapping[str, str], scope: Scope, options: Options, obstacle: str | None
) -> Variant:
    """With an `obstacle`, which ended a thorough attempt, this one keeps to the source's own loops."""
    witness = scope.witness
    if options.general:
        return _ordered(function, witness, "the function is compiled for any call")
    loops = _without_checks(function, same, scope)
    if options.ordered:
        return _ordered(loops.function, witness, "the function is compiled in order")
    options = _with_block(options, witness)
    loops, scheduled = _schedule(loops, scope, options, is_thorough=obstacle is None)
    if not scheduled.is_parallel:
        report = describe(function, loops, scheduled, None, options)
        return replace(_ordered(function, witness, why_serial(report, witness.values)), report=report)
    lowered = lower(loops.function, scheduled, options)
    moved = transfers(function, loops.function.body, scheduled)
    report = describe(function, loops, scheduled, lowered, options)
    if obstacle:
        report = replace(report, notes=(f"It has a cheaper schedule, because {obstacle}.",))
    may_stop = may_stop_regardless_of_data(loops.function.body) or lowered.may_redo_in_order
    return Variant(
        lowered.program, witness.guards, moved, may_stop, None, report, tuple(witness.choices.values())
    )


def _with_block(options: Options, witness: Witness) -> Options:
    if options.target == "cpu":
        return options
    threads = witness.choose("block", 64 if options.tiny_tiles else options.block_threads, (128, 512, 64))
    return replace(options, block_threads=threads)


def _without_checks(function: Function, same: Mapping[str, str], scope: Scope) -> Loops:
    loops = expose_indices(specialize_layouts(function, same, scope.witness), scope.witness)
    return replace(
        loops,
        function=replace(loops.function, body=remove_checks_and_settle_sizes(loops.function.body, scope)),
    )


def _without_temporaries(loops: Loops, scope: Scope) -> Loops:
    body = remove_temporaries(hoist_invariants(loops.function.body, scope.witness), scope)
    body = outside_time_loops(with_steady_sizes(body, scope))
    return replace(loops, function=replace(loops.function, body=body))


def _schedule(
    loops: Loops, scope: Scope, options: Options, is_thorough: bool = True
) -> tuple[Loops, Outline]:
    loops = _without_temporaries(loops, scope)
    if options.target == "cpu":
        function = with_short_loops_fixed(loops.function, scope.witness, options.tiny_tiles)
        loops = replace(loops, function=function)
    loops = expose_scalars(loops, scope.witness, options.exact)
    scheduled = outline(loops, scope, planner_for(options, is_thorough), options)
    if is_thorough and options.target != "cpu":
        scheduled = with_persistent_loops(scheduled, options)
    return loops, scheduled


def _ordered(function: Function, witness: Witness, reason: str) -> Variant:
    body = function.body
    host = with_unset_variables(body, function.signature)
    program = Program(function.name, function.signature, host, (), function.results, may_overlap=True)
    moved, report = transfers(function, body, None), describe_ordered(function, reason)
    return Variant(program, witness.guards, moved, may_stop_regardless_of_data(body), reason, report)


def dump(function: Function, values: Values, options: Options, stage: str) -> str:
    """The "model" or the "schedule" of each region, as text."""
    scope = Scope(Forms(Witness(function, values)))
    try:
        with budget():
            regions = _schedule(_without_checks(function, {}, scope), scope, options)[1].regions.values()
            texts = [
                format_region(each.region) if stage == "model" else format_tree(each.tree) for each in regions
            ]
    except (Unmodelled, OutOfBudget) as error:
        return f"no {stage}: {str(error) or _OVER_BUDGET}"
    return "\n\n".join([*texts, scope.symbols.legend("\n".join(texts))])


def pictures(function: Function, values: Values, same: Mapping[str, str], options: Options) -> list[Picture]:
    """Of the schedule that `compile_variant` finds."""
    from polyacc.explanation import slices

    for is_thorough in () if options.ordered else (True, False):
        scope = Scope(Forms(Witness(function, values, options.pins or ())))
        with contextlib.suppress(Unmodelled, OutOfBudget), budget():
            loops, chosen = _without_checks(function, same, scope), _with_block(options, scope.witness)
            return slices.pictures(function, *_schedule(loops, scope, chosen, is_thorough), values)
    return []


def reached_extents(
    function: Function, values: Values, open_extents: Iterable[Var]
) -> tuple[dict[Array, Expr | None], tuple[Guard, ...]]:
    """Formulas for how far the loops reach into each array, and the guards under which they hold."""
    witness = Witness(function, {**values, **{extent.name: LARGEST_PARAMETER for extent in open_extents}})
    scope = Scope(Forms(witness))
    try:
        with budget():
            found = extents.reached_extents(_without_checks(function, {}, scope).function.body, scope)
    except (Unmodelled, OutOfBudget):
        return dict.fromkeys(function.arrays), ()
    return found, witness.guards


def required_sizes(function: Function, scalars: Values) -> dict[str, int | None]:
    """A first extent for each array that suffices with these scalars. None where the data decides."""
    unlimited = {variable.name: LARGEST_PARAMETER for variable in function.inputs}
    scope = Scope(Forms(Witness(function, {**unlimited, **scalars})))
    try:
        with budget():
            found = extents.sufficient_extents(_without_checks(function, {}, scope).function.body, scope)
    except (Unmodelled, OutOfBudget):
        found = dict.fromkeys(function.arrays)
    return {array.name: found.get(array, 0) for array in function.arrays}
