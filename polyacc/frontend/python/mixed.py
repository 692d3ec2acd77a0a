"""Operations on numbers whose kind depends on the path taken.

An operation is worked out for the promoted kinds and for every combination of actual ones. Only
where a combination gives something else does the result look at the tags.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from polyacc.frontend.python.conversions import TAG, cast, convert, first_of, has_kind
from polyacc.frontend.python.kinds import INTS, Kind, is_lossless, promote
from polyacc.frontend.python.values import Case, Mixed, Number, Refusal, Scalar, Site
from polyacc.ir import Checked, Const, Expr, Op, Type, build

#: Wider than the rounding of the narrowest float type, narrower than any overflow or underflow.
_ROUNDING = 2.0**-7


class Use(Enum):
    """What an operation does with its operands."""

    ARITHMETIC = auto()
    #: The step of a sum or product, which may be regrouped unless the function is exact.
    ACCUMULATION = auto()
    #: Only their values matter, not their kinds.
    BY_VALUE = auto()


def cases_of(value: Number) -> tuple[Case, ...]:
    return value.cases if isinstance(value, Mixed) else (Case(value, held=True),)


def carrier_of(value: Number) -> Expr:
    return value.carrier if isinstance(value, Mixed) else value.expr


def tag_of(value: Number) -> Expr:
    return value.tag if isinstance(value, Mixed) else build.const(value.kind.rank, TAG)


def survives(expr: Expr, type: Type, exact: bool) -> bool:
    """Whether a conversion keeps the value. Unless `exact`, a float constant may be rounded."""
    if not isinstance(expr, Const):
        return is_lossless(expr.type, type)
    converted = cast(expr, type)
    if not isinstance(converted, Const):
        return False
    if math.isnan(expr.value) or converted.value == expr.value:
        return type.is_float or not expr.type.is_float
    return not exact and expr.type.is_float and math.isclose(converted.value, expr.value, rel_tol=_ROUNDING)


def stays_held(value: Number, case: Case, type: Type, exact: bool) -> bool:
    """Whether a case of `value` is held by a carrier of `type`."""
    in_carrier = case.held and is_lossless(carrier_of(value).type, type)
    return in_carrier or survives(case.value.expr, type, exact)


def kinds_of(values: Sequence[Number]) -> list[Kind]:
    """The kinds that the values can have, by rank. Python ints of several widths count as the widest."""
    kinds = sorted({case.value.kind for value in values for case in cases_of(value)}, key=lambda k: k.rank)
    return kinds[-1:] if set(kinds) <= set(INTS) else kinds


def choose(options: Sequence[tuple[Expr, Number]], exact: bool, carrier: Expr | None = None) -> Number:
    """The value beside the first condition that holds, or else the last. Its carrier may be given."""
    values = [value for _, value in options]
    kinds = kinds_of(values)
    kind = kinds[0] if len(kinds) == 1 else promote(value.kind for value in values)
    if carrier is None:
        carrier = first_of([(condition, convert(value, kind.type)) for condition, value in options])
    if len(kinds) == 1:
        return Scalar(cast(carrier, kind.type), kind)
    cases = []
    for wanted in kinds:
        found = [
            (when, value, case)
            for when, value in options
            for case in cases_of(value)
            if case.value.kind == wanted
        ]
        held = all(stays_held(value, case, carrier.type, exact) for _, value, case in found)
        cases.append(_case(wanted, carrier, held, [(when, case.value.expr) for when, _, case in found]))
    tag = first_of([(condition, tag_of(value)) for condition, value in options])
    return Mixed(kind, carrier, tag, tuple(cases))


def _case(kind: Kind, carrier: Expr, held: bool, options: Sequence[tuple[Expr, Expr]]) -> Case:
    expr = first_of(options)
    return Case(
        Scalar(cast(carrier, kind.type) if held and not isinstance(expr, Const) else expr, kind), held
    )


@dataclass(frozen=True, slots=True)
class _Outcome:
    """An operation's result for one combination of kinds."""

    cases: tuple[Case, ...]
    when: Expr
    result: Number


def lift(
    site: Site, operation: Callable[..., Number], operands: Sequence[Number], use: Use = Use.ARITHMETIC
) -> Number:
    """Applies an operation on scalars to any numbers."""
    if all(isinstance(operand, Scalar) for operand in operands):
        return operation(*operands)
    outcomes, refused = [], []
    for cases in itertools.product(*map(cases_of, operands)):
        when = build.all_of(
            has_kind(value, case.value.kind) for value, case in zip(operands, cases, strict=True)
        )
        try:
            outcomes.append(_Outcome(cases, when, operation(*(case.value for case in cases))))
        except Refusal as refusal:
            refused.append((when, refusal))
    if not outcomes:
        raise refused[0][1]
    if not refused and all(isinstance(outcome.result, Scalar) for outcome in outcomes):
        result = _around_promoted(site, operation, operands, use, outcomes)
        if result is not None:
            return result
    result = choose([(outcome.when, outcome.result) for outcome in outcomes], site.exact)
    carrier = carrier_of(result)
    for when, reason in refused:
        carrier = site.checked(carrier, build.negate(when), TypeError, reason.message)
    return replace(result, carrier=carrier) if isinstance(result, Mixed) else Scalar(carrier, result.kind)


def _around_promoted(
    site: Site,
    operation: Callable[..., Number],
    operands: Sequence[Number],
    use: Use,
    outcomes: Sequence[_Outcome],
) -> Number | None:
    """The result as that for the promoted kinds, with exceptions. None where there is no such result."""
    by_value = use is Use.BY_VALUE and all(case.held for value in operands for case in cases_of(value))
    promoted = [_promoted(value, by_value) for value in operands]
    try:
        main = operation(*promoted)
    except Refusal:
        return None
    if not isinstance(main, Scalar):
        return None
    type, carrier = main.kind.type, main.expr
    results: list[tuple[_Outcome, Case]] = []
    for outcome in outcomes:
        result = outcome.result
        assert isinstance(result, Scalar)
        value = result.expr.value if isinstance(result.expr, Checked) else result.expr
        converted = [
            Scalar(cast(case.value.expr, like.kind.type), like.kind)
            for case, like in zip(outcome.cases, promoted, strict=True)
        ]
        expected = carrier_of(operation(*converted))
        if by_value or cast(result.expr, type) == expected:
            held = survives(result.expr, type, site.exact)
        elif cast(value, type) == expected or _only_rounding_differs(
            site, use, outcome, promoted, main, expected
        ):
            held = not site.exact or survives(value, type, exact=True)
            if isinstance(result.expr, Checked) and not main.kind.weak:
                excused = build.any_of([result.expr.condition, build.negate(outcome.when)])
                carrier = build.fold(Checked(carrier, excused, result.expr.fault))
            if held and not result.kind.weak:
                result = Scalar(cast(result.expr, type), main.kind)
        else:
            held = survives(result.expr, type, site.exact)
            carrier = build.select(outcome.when, cast(result.expr, type), carrier)
        results.append((outcome, Case(result, held)))
    return _assemble(main.kind, carrier, operands, results)


def _promoted(value: Number, by_value: bool) -> Scalar:
    if isinstance(value, Scalar):
        return value
    if by_value and value.carrier.type is not value.kind.type:
        return Scalar(value.carrier, Kind(value.carrier.type))
    return Scalar(cast(value.carrier, value.kind.type), value.kind)


def _only_rounding_differs(
    site: Site, use: Use, outcome: _Outcome, promoted: Sequence[Scalar], main: Scalar, expected: Expr
) -> bool:
    """Whether the promoted kinds may stand in for those of `outcome`, although the code is not the same."""
    result = carrier_of(outcome.result)
    if site.exact:
        return False
    if isinstance(result, Const) and isinstance(expected, Const):
        return result.type.is_float and math.isclose(result.value, expected.value, rel_tol=_ROUNDING)
    if use is Use.ACCUMULATION:
        regrouped = main.kind.type.is_float and (result.type.is_float or outcome.result.kind.weak)
        return regrouped or outcome.result.kind == main.kind
    return all(
        case.held and (like.kind.type.is_float or case.value.kind.type is like.kind.type)
        for case, like in zip(outcome.cases, promoted, strict=True)
    ) and (result.type.is_float or any(case.value.kind.type.is_float for case in outcome.cases))


def _assemble(
    kind: Kind, carrier: Expr, operands: Sequence[Number], results: Sequence[tuple[_Outcome, Case]]
) -> Number:
    cases = []
    for wanted in sorted({case.value.kind for _, case in results}, key=lambda kind: kind.rank):
        found = [(outcome.when, case) for outcome, case in results if case.value.kind == wanted]
        held = all(case.held for _, case in found)
        cases.append(_case(wanted, carrier, held, [(when, case.value.expr) for when, case in found]))
    if len(cases) == 1:
        return Scalar(carrier, kind) if cases[0].value.kind == kind else cases[0].value
    return Mixed(kind, carrier, _tag(operands, results), tuple(cases))


def _tag(operands: Sequence[Number], results: Sequence[tuple[_Outcome, Case]]) -> Expr:
    ranks = [
        ([given.value.kind.rank for given in outcome.cases], case.value.kind.rank)
        for outcome, case in results
    ]
    for number, value in enumerate(operands):
        if all(given[number] == rank for given, rank in ranks):
            return tag_of(value)
    # As a maximum, the tag of a sum of such numbers is itself a reduction.
    if len(operands) == 2 and all(max(given) == rank for given, rank in ranks):
        return build.apply(Op.MAX, *map(tag_of, operands))
    return first_of([(outcome.when, tag_of(case.value)) for outcome, case in results])
