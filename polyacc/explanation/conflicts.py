"""Two concrete iterations of a conflict, in words."""

from __future__ import annotations

from collections.abc import Mapping

import islpy as isl

from polyacc.explanation.spelling import spelled
from polyacc.ir import Cast, Expr, Load, Var, build, source_name, walk
from polyacc.ir.evaluate import Values, can_evaluate, evaluate
from polyacc.model.context import CONTEXT, DIM, PARAM, OutOfBudget, budget, number, parameter_names
from polyacc.report import Conflict, Touch

_LONGEST_SUBSCRIPT = 40


def in_words(conflict: Conflict, source_counters: Mapping[Var, Expr], values: Values) -> str:
    """The earliest pair in this call, or failing that in a call as like it as possible."""
    first, second = conflict.first, conflict.second
    try:
        with budget():
            counters, supposed = _sample(conflict, values)
    except OutOfBudget:
        ends = (f"{end.verb} at line {end.position.line}" for end in (first, second))
        return f"{conflict.subject} is {' and '.join(ends)}"
    known = {**values, **{each.name: value for each, value in supposed.items() if isinstance(each, Var)}}
    split = len(first.counters)
    at_first, at_second = (
        {**known, **{counter.name: value for counter, value in zip(end.counters, sample, strict=True)}}
        for end, sample in ((first, counters[:split]), (second, counters[split:]))
    )
    if isinstance(first.place, Var):
        subject, link = conflict.subject, "and"
    else:
        one, other = _filled_in(first.place, at_first), _filled_in(second.place, at_second)
        link = "and"
        if not conflict.is_certain and (one != other or not _is_numeric(one)):
            if _is_numeric(one) and _is_numeric(other):  # these two differ, but the model cannot tell
                one, other = (_in_source_terms(end.place, source_counters) for end in (first, second))
            link = f"and `{_element(other)}`, which may be the same element, is"
        subject = f"`{_element(one)}`"
    sentence = (
        f"{subject} is {_when(first, source_counters, at_first)} "
        f"{link} {_when(second, source_counters, at_second)}"
    )
    return _supposing(supposed, conflict, values) + sentence


def _sample(conflict: Conflict, values: Values) -> tuple[list[int], dict[Expr, int]]:
    """Both ends' counters, and the parameters that the call does not fix or that had to differ from it."""
    pairs = isl.Map(conflict.pairs, CONTEXT).wrap().flatten()
    meanings = [conflict.parameters[name] for name in parameter_names(pairs)]
    counters = pairs.dim(DIM)
    pairs = pairs.move_dims(DIM, counters, PARAM, 0, len(meanings))
    open_ones = dict(enumerate(meanings, counters))
    in_subscripts = walk.variables(conflict.first.place, conflict.second.place)
    place = conflict.first.place
    extents = walk.variables(*place.array.shape) if isinstance(place, Load) else set()

    def blame(at: int) -> tuple[bool, bool]:
        """The array's shape is kept first, then the loops' lengths, then the offsets."""
        variables = walk.variables(open_ones[at])
        return not variables <= extents, not variables.isdisjoint(in_subscripts)

    for at in sorted(open_ones, key=blame):
        if _is_known(open_ones[at], values):
            fixed = pairs.fix_val(DIM, at, number(evaluate(open_ones[at], values)))
            if not fixed.is_empty():
                pairs = fixed
                del open_ones[at]
    supposed = {}
    for at, meaning in open_ones.items():
        value = supposed[meaning.value if isinstance(meaning, Cast) else meaning] = _nearest_zero(pairs, at)
        pairs = pairs.fix_val(DIM, at, number(value))
    # One counter at a time: isl's lexmin fails on some sets with existential variables.
    earliest = []
    for at in range(counters):
        earliest.append(_least(pairs, at))
        pairs = pairs.fix_val(DIM, at, number(earliest[-1]))
    return earliest, supposed


def _nearest_zero(points: isl.Set, at: int) -> int:
    natural = points.lower_bound_val(DIM, at, number(0))
    return -_least(points.neg(), at) if natural.is_empty() else _least(natural, at)


def _least(points: isl.Set, at: int) -> int:
    """Piece by piece, since isl's minimum of a union is wrong where one piece is empty."""
    pieces = (piece.to_set() for piece in points.get_basic_sets() if not piece.is_empty())
    return min(piece.dim_min_val(at).to_python() for piece in pieces)


def _element(place: Expr) -> str:
    """A long subscript is the compiler's own, such as that which stands for `np.argmax(x)`."""
    indices = (
        each if len(spelled(each)) <= _LONGEST_SUBSCRIPT else Var("...", each.type)
        for each in walk.operands(place)
    )
    return spelled(walk.with_operands(place, tuple(indices)))


def _is_known(expr: Expr, values: Values) -> bool:
    return can_evaluate(expr) and all(variable.name in values for variable in walk.variables(expr))


def _is_numeric(place: Expr) -> bool:
    return not any(isinstance(part, Var | Load) for part in walk.subexpressions(*walk.operands(place)))


def _filled_in(expr: Expr, values: Values) -> Expr:
    def rule(node: Expr) -> Expr:
        return build.const(evaluate(node, values), node.type) if _is_known(node, values) else build.fold(node)

    return walk.rewrite(expr, rule)


def _in_source_terms(expr: Expr, source_counters: Mapping[Var, Expr]) -> Expr:
    counters = {value: counter for counter, value in source_counters.items()}
    return walk.rewrite(expr, lambda node: counters.get(node, node))


def _when(touch: Touch, source_counters: Mapping[Var, Expr], values: Values) -> str:
    def value_of(counter: Var) -> str:
        name, value = source_name(counter.name), _filled_in(source_counters.get(counter, counter), values)
        return f"{name}{' is ' if ' ' in name else '='}{spelled(value)}"

    iteration = map(value_of, touch.counters)
    return f"{touch.verb} at line {touch.position.line} when {', '.join(iteration)}"


def _supposing(supposed: Mapping[Expr, int], conflict: Conflict, values: Values) -> str:
    """Names the values that differ from the call's, and those of unknown offsets."""
    in_subscripts = walk.variables(conflict.first.place, conflict.second.place)
    differ = any(_is_known(each, values) for each in supposed)
    named = [
        f"{spelled(each)}={value}"
        for each, value in supposed.items()
        if _is_known(each, values) or each in in_subscripts
    ]
    return f"{'in a call with' if differ else 'if'} {', '.join(named)}, " if named else ""
