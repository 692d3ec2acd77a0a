"""Two concrete iterations of a conflict, in words."""

from __future__ import annotations

from collections.abc import Mapping

import islpy as isl

from polyacc.ir import Cast, Expr, Load, Subscript, Var, build, source_name, walk
from polyacc.ir.evaluate import Values, can_evaluate, evaluate
from polyacc.ir.printer import format_expr
from polyacc.model.context import CONTEXT, DIM, PARAM, number, parameter_names, renew_budget
from polyacc.report import Conflict, Touch

#: The range in which a value that only the running code knows is first looked for.
_PLAUSIBLE = (0, 1000)


def in_words(conflict: Conflict, source_counters: Mapping[Var, Expr], values: Values) -> str:
    """The earliest pair in this call, or failing that some pair in another call."""
    renew_budget()
    pairs = isl.Map(conflict.pairs, CONTEXT).wrap().flatten()
    meanings = [conflict.parameters[name] for name in parameter_names(pairs)]
    counters = pairs.dim(DIM)
    pairs = here = pairs.move_dims(DIM, counters, PARAM, 0, len(meanings))
    for at, meaning in enumerate(meanings, counters):
        is_known = all(variable.name in values for variable in walk.variables(meaning))
        low, high = [evaluate(meaning, values)] * 2 if is_known else _PLAUSIBLE
        here = here.lower_bound_val(DIM, at, number(low)).upper_bound_val(DIM, at, number(high))
    point = pairs.sample_point() if here.is_empty() else here.lexmin().sample_point()
    sample = [point.get_coordinate_val(DIM, at).to_python() for at in range(pairs.dim(DIM))]

    known = dict(values)
    for meaning, value in zip(meanings, sample[counters:], strict=True):
        variable = meaning.value if isinstance(meaning, Cast) else meaning
        if isinstance(variable, Var):
            known[variable.name] = value
    split = len(conflict.first.counters)
    first_place, first = _touch(conflict.first, sample[:split], source_counters, known)
    second_place, second = _touch(conflict.second, sample[split:counters], source_counters, known)
    link = "and" if conflict.is_certain else f"and, if that is the same element, `{second_place}` is"
    return (
        "with other arguments, " if here.is_empty() else ""
    ) + f"`{first_place}` is {first} {link} {second}"


def _touch(
    touch: Touch, sample: list[int], source_counters: Mapping[Var, Expr], values: Values
) -> tuple[str, str]:
    known = {**values, **{counter.name: value for counter, value in zip(touch.counters, sample, strict=True)}}

    def fill_in(expr: Expr) -> Expr:
        if isinstance(expr, Subscript):
            return expr.index
        if can_evaluate(expr) and all(variable.name in known for variable in walk.variables(expr)):
            return build.const(evaluate(expr, known), expr.type)
        return expr.value if isinstance(expr, Cast) else expr

    def spelled(expr: Expr) -> str:
        return format_expr(walk.rewrite(expr, fill_in), source_name)

    place = spelled(touch.place) if isinstance(touch.place, Load) else source_name(touch.place.name)
    when = ", ".join(f"{source_name(c.name)}={spelled(source_counters.get(c, c))}" for c in touch.counters)
    return place, f"{touch.verb} at line {touch.position.line} when {when}"
