"""How far a function reaches along each array's first axis.

Where a subscript is not affine, the two answers err on opposite sides. `sufficient_extents` may say too much,
which suits making the arrays. `reached_extents` may say too little, which suits copying a caller's memory.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import islpy as isl

from polyacc.ir import INDEX, Apply, Array, Body, Const, Expr, Load, Op, Subscript, Var, build, walk
from polyacc.ir.evaluate import evaluate
from polyacc.model.accesses import accesses_in, unchecked
from polyacc.model.affine import LARGEST_PARAMETER
from polyacc.model.context import renew_budget, symbol, tuple_of, union
from polyacc.model.ranges import greatest_value, upper_limit
from polyacc.model.scope import Scope

#: Where the slopes of a polynomial subscript are taken: inside most loops, and past the 0 of a square.
_INSIDE = 2


def sufficient_extents(body: Body, scope: Scope) -> dict[Array, int | None]:
    """For the call being compiled. None where the data decides."""
    extents: dict[Array, int | None] = {}
    for access in accesses_in(body, scope, certain=False):
        if isinstance(place := access.place, Load) and place.indices:
            index, so_far = unchecked(place.indices[0]), extents.get(place.array, 0)
            if so_far is None or (isinstance(place.indices[0], Subscript) and not access.scope.knows(index)):
                extents[place.array] = None
            elif (last := greatest_value(access.scope, index)) is not None:
                extents[place.array] = max(so_far, last + 1)
    return extents


def reached_extents(body: Body, scope: Scope) -> dict[Array, Expr | None]:
    """As formulas of the call's scalars, or None. An access under a test of the data counts as made."""
    affine: dict[Array, list[isl.Set]] = defaultdict(list)
    found: dict[Array, list[Expr | None]] = defaultdict(list)
    for access in accesses_in(body, scope, certain=False):
        if isinstance(place := access.place, Load) and place.indices:
            renew_budget()
            index, inside = unchecked(place.indices[0]), access.scope
            if form := inside.form(index):
                affine[place.array].append(_values(inside, [form.value]))
            else:
                found[place.array].append(_past_the_last(inside, index) if inside.knows(index) else None)
    for array, sets in affine.items():
        renew_budget()
        taken = union(sets)
        last = scope.symbols.value(taken.dim_max(0).coalesce()) if taken.is_bounded() else None
        found[array].append(last and _if_reached(scope, taken, last))
    return {
        array: None if None in parts else build.maximum(*dict.fromkeys(filter(None, parts)))
        for array, parts in found.items()
    }


def _values(scope: Scope, forms: Sequence[isl.PwAff]) -> isl.Set:
    """Those that the forms take together, in terms of the call."""
    names, taken = [f"value{at}" for at in range(len(forms))], scope.domain
    for name, form in zip(names, forms, strict=True):
        taken = taken.intersect(symbol(name).eq_set(form))
    return scope.at_the_call(taken.unbind_params(tuple_of("", names))).coalesce()


def _if_reached(scope: Scope, taken: isl.Set, last: Expr) -> Expr:
    return build.select(scope.symbols.condition(taken.params()), build.add(last, 1), 0)


def _past_the_last(scope: Scope, index: Expr) -> Expr | None:
    """A polynomial is taken at a point that the loops do reach, so no memory beyond theirs is claimed."""
    counters = sorted(walk.variables(index) & scope.counters, key=lambda counter: counter.name)
    if not _is_polynomial(index, counters):
        limit = upper_limit(scope, index)
        is_sane = scope.witness.peek(limit) <= LARGEST_PARAMETER
        return _if_reached(scope, _values(scope, []), build.cast(limit, INDEX)) if is_sane else None
    here = {**scope.witness.values, **{counter.name: _INSIDE for counter in counters}}
    slopes = {c: evaluate(index, here | {c.name: _INSIDE + 1}) - evaluate(index, here) for c in counters}
    counters.sort(key=lambda counter: -abs(slopes[counter]))
    forms = (symbol(scope.symbols.name(counter)) for counter in counters)
    taken = _values(
        scope, [form if slopes[c] >= 0 else form.neg() for c, form in zip(counters, forms, strict=True)]
    )
    if not taken.is_bounded():
        return None
    corner, point = taken.lexmax_pw_multi_aff(), {}
    for at, counter in enumerate(counters):
        value = scope.symbols.value(corner.get_pw_aff(at).coalesce())
        point[counter] = value if slopes[counter] >= 0 else build.apply(Op.NEG, value)
    return _if_reached(scope, taken, build.substitute(index, point))


def _is_polynomial(expr: Expr, counters: Sequence[Var]) -> bool:
    match expr:
        case Apply(Op.ADD | Op.SUB | Op.MUL | Op.NEG, operands):
            return all(_is_polynomial(operand, counters) for operand in operands)
        case Apply(Op.TRUNC_DIV | Op.FLOOR_DIV | Op.SHR | Op.SHL, (dividend, Const())):
            return _is_polynomial(dividend, counters)
    return isinstance(expr, Var) or walk.variables(expr).isdisjoint(counters)
