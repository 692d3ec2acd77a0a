"""Argmin and argmax: `if key < best: best = key; at = i`, with any further values taken along.

rank = none
for i:  rank min= (the key's order, the iteration's number)
if rank != none:  the source's own test and assignments, in that iteration
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass, replace

from polyacc.ir import (
    INDEX,
    REDO_IN_ORDER,
    Apply,
    Array,
    Assign,
    Body,
    Cast,
    Checked,
    Const,
    Expr,
    Fault,
    If,
    Load,
    Names,
    Op,
    Select,
    Stmt,
    Type,
    Update,
    Var,
    build,
    source_name,
    walk,
)
from polyacc.model.checks import simplified
from polyacc.model.idioms.nests import Nested, Rewrite
from polyacc.model.idioms.spellings import changes_its_test
from polyacc.model.scope import Scope
from polyacc.normalize.updates import unless_nan

_ORDERS = {Op.LT: operator.lt, Op.LE: operator.le, Op.GT: operator.gt, Op.GE: operator.ge}
_RELATIONS: dict[Op, Callable[[float, float], bool]] = {**_ORDERS, Op.EQ: operator.eq, Op.NE: operator.ne}
#: A rank's two halves, and the whole.
_NARROW, _WIDE = (Type.I32, Type.I64), (Type.I64, Type.I128)


class _Unsuitable(Exception):
    pass


@dataclass(frozen=True)
class _Contest:
    key: Expr
    #: The conditions under which an iteration takes part.
    entry: Expr
    #: The rest of the source's condition.
    test: Expr
    least_wins: bool
    last_wins: bool
    #: Whether a NaN beats all numbers or loses to them. None where that depends on the order.
    nan_wins: bool | None


def rewrite_extreme(nested: Nested, names: Names) -> Rewrite | None:
    branch = nested.stmt
    if not isinstance(branch, If) or branch.otherwise or not changes_its_test(branch):
        return None
    if (taken := _taken(nested, branch)) is None:
        return None
    kept = set(map(walk.storage, taken))
    try:
        contest = _contest(nested, branch, taken, kept)
    except _Unsuitable:
        return None
    if (numbering := nested.numbering()) is None:
        return None
    witness = nested.scope.witness
    half, whole = _WIDE
    if contest.key.type.bits <= _NARROW[0].bits and witness.is_static(numbering.count):
        are_few = build.apply(Op.LE, numbering.count, _NARROW[0].max)
        half, whole = _NARROW if witness.assume(are_few, "32 bits number a loop's iterations") else _WIDE
    name = min(source_name(item.name) for item in kept & walk.storages(branch.condition))
    rank, none = names.variable(name, whole), build.const(whole.max, whole)

    def turned(number: Expr) -> Expr:
        return build.sub(half.max, number) if contest.last_wins else number

    winner = Assign(number := names.variable("winner"), turned(build.cast(build.cast(rank, half), INDEX)))
    # The entry is not tested again: rounded otherwise, it might turn the winner away.
    final = replace(branch, condition=contest.test)
    if (again := nested.again(final, numbering.iteration(number), kept, names)) is None:
        return None
    order = build.cast(build.cast(_order(contest, half, branch), half), whole)
    own = build.apply(
        Op.OR, build.apply(Op.SHL, order, half.bits), build.cast(turned(numbering.number), whole)
    )
    update: Body = (Update(rank, Op.MIN, own, position=branch.position),)
    if contest.entry != build.TRUE:
        update = (If(contest.entry, update, position=branch.position),)
    which = f"{'last' if contest.last_wins else 'first'} {'least' if contest.least_wins else 'greatest'}"
    return Rewrite(
        {id(branch): update},
        (*_flags_are_below(branch), Assign(rank, none)),
        (If(build.apply(Op.NE, rank, none), (winner, *again)),),
        "parallel reduction",
        f"it finds the {which} value at line {branch.position.line}, and that iteration then sets `{name}`",
    )


def _taken(nested: Nested, branch: If) -> dict[Var | Load, Expr] | None:
    """What the branch leaves in each place, if that owes nothing to what they held, and is all their use."""
    taken: dict[Var | Load, Expr] = {}
    kept = walk.written_by(branch.then)
    for stmt in branch.then:
        is_plain = isinstance(stmt, Assign) or _raises_a_flag(stmt)
        if not isinstance(stmt, Assign | Update) or not is_plain or walk.can_fault(*walk.inputs(stmt)):
            return None
        value = _after(stmt.value, taken)
        if kept & walk.storages(value) or nested.changing & walk.storages(*walk.operands(stmt.target)):
            return None
        if any(place != stmt.target and _may_be_same(place, stmt.target) for place in taken):
            return None
        taken[stmt.target] = value
    uses = (
        [p for p in walk.places(code) if walk.storage(p) in kept] for code in (nested.loops[:1], [branch])
    )
    return taken if len(next(uses)) == len(next(uses)) else None


def _raises_a_flag(stmt: Stmt) -> bool:
    """As the Python front end does to note that a variable is set, or which type it has."""
    match stmt:
        case Update(Var() as flag, Op.MAX, Const() as level):
            return flag.type is level.type and flag.type.is_integer
    return False


def _flags_are_below(branch: If) -> Iterator[Stmt]:
    """A flag that the test reads is taken to reach the very level to which it is raised."""
    for stmt in branch.then:
        if isinstance(stmt, Update) and stmt.target in walk.variables(branch.condition):
            fault = Fault(REDO_IN_ORDER, "the best value starts with another type", stmt.position)
            is_below = build.apply(Op.LE, stmt.target, stmt.value)
            yield Assign(stmt.target, Checked(stmt.target, is_below, fault))


def _may_be_same(a: Var | Load, b: Var | Load) -> bool:
    pairs = zip(walk.operands(a), walk.operands(b), strict=False)
    return walk.storage(a) == walk.storage(b) and not any(
        isinstance(x, Const) and isinstance(y, Const) and x != y for x, y in pairs
    )


def _after(expr: Expr, taken: Mapping[Var | Load, Expr]) -> Expr:
    def rule(node: Expr) -> Expr:
        match node:
            case Var() | Load():
                return taken.get(node, node)
            case Cast(Cast(value, Type.F64), type) if type is value.type and type.bits <= Type.I32.bits:
                return value
        return build.fold(node)

    return walk.rewrite(expr, rule)


def _contest(
    nested: Nested, branch: If, taken: Mapping[Var | Load, Expr], kept: Set[Var | Array]
) -> _Contest:
    def follows_the_best(expr: Expr) -> bool:
        return not kept.isdisjoint(walk.storages(expr))

    def settled(expr: Expr) -> Expr:
        """Its value once this iteration has won."""
        if (walk.storages(expr) - kept) & nested.changing:
            raise _Unsuitable
        return simplified(_after(expr, taken), nested.scope)

    conditions = list(build.conjuncts(branch.condition))
    entry = [each for each in conditions if not follows_the_best(each)]
    whole = build.all_of(filter(follows_the_best, conditions))
    if conditions[: len(entry)] != entry and walk.can_fault(branch.condition):
        raise _Unsuitable
    test, has_sentinel, opening = whole, False, None
    if isinstance(whole, Select) and not _has_floats_or_loads(whole.condition):
        state = settled(whole.condition)
        if state == build.TRUE:  # from `best = math.inf`, integers compare as floats until one has won
            test, opening = whole.then, whole.otherwise
        elif whole.then == build.TRUE and _never_holds(state, nested.scope):  # `at < 0 or key < best`
            test, has_sentinel = whole.otherwise, True
    sides = (
        part.operands for part in walk.subexpressions(test) if isinstance(part, Apply) and part.op in _ORDERS
    )
    key, best = sorted(next(sides, (test, test)), key=follows_the_best)
    if follows_the_best(key) or settled(best) != key or key.type.bits > INDEX.bits:
        raise _Unsuitable
    if walk.can_fault(key) and (has_sentinel or key not in walk.operands(test)):
        raise _Unsuitable

    def wins(new: float, old: float) -> bool:
        return _outcome(test, {key: new, best: old})

    if wins(0, 1) == wins(1, 0):
        raise _Unsuitable
    if opening and not _opens_alike(opening, key, wins(0, 1), nested.changing - kept):
        raise _Unsuitable
    with_nan = (wins(math.nan, 0), wins(0, math.nan), wins(math.nan, math.nan))
    known = {(False, False, False): False, (True, False, wins(0, 0)): True}
    nan_wins = known.get(with_nan)
    if has_sentinel and not nan_wins:
        nan_wins = None
    return _Contest(key, build.all_of(entry), whole, wins(0, 1), wins(0, 0), nan_wins)


def _opens_alike(test: Expr, key: Expr, least_wins: bool, changing: Set[Var | Array]) -> bool:
    """Whether the test for the first winner passes every integer key that is better than one it passes."""
    new = build.cast(key, Type.F64)
    others = [each for each in walk.operands(test) if each != new]
    if key.type.is_float or len(others) != 1 or not isinstance(old := others[0], Var) or old in changing:
        return False
    return [_outcome(test, {new: value, old: 1}) for value in (0, 2)] == [least_wins, not least_wins]


def _never_holds(condition: Expr, scope: Scope) -> bool:
    holds = scope.condition(condition)
    return holds is not None and scope.never(holds, "no iteration is taken for none")


def _has_floats_or_loads(expr: Expr) -> bool:
    return any(isinstance(part, Load) or part.type.is_float for part in walk.subexpressions(expr))


def _outcome(test: Expr, values: Mapping[Expr, float]) -> bool:
    match test:
        case Const(value):
            return bool(value)
        case Apply(op, (left, right)) if op in _RELATIONS and left in values and right in values:
            return _RELATIONS[op](values[left], values[right])
        case Apply(Op.IS_NAN, (value,)) if value in values:
            return math.isnan(values[value])
        case Apply(Op.IS_NAN, (Cast(value),)):
            return _outcome(Apply(Op.IS_NAN, (value,), Type.BOOL), values)
        case Apply(Op.NOT, (inner,)):
            return not _outcome(inner, values)
        case Apply(Op.AND | Op.OR as op, operands):
            return (all if op is Op.AND else any)([_outcome(each, values) for each in operands])
        case Select(condition, then, otherwise):
            return _outcome(then if _outcome(condition, values) else otherwise, values)
    raise _Unsuitable


def _order(contest: _Contest, half: Type, branch: If) -> Expr:
    """A signed integer that is less for a better key. The two zeros tie."""
    key = contest.key
    if key.type.is_float:
        size = build.apply(Op.BITS, build.apply(Op.ABS, key))
        order = build.select(build.apply(Op.SIGN_BIT, key), build.apply(Op.NEG, size), size)
    elif half.holds(key.type):
        order = build.cast(key, INDEX)
    else:
        order = build.cast(build.cast(build.apply(Op.XOR, key, half.min), half), INDEX)
    order = order if contest.least_wins else build.apply(Op.NOT, order)
    if not key.type.is_float:
        return order
    if contest.nan_wins is None:
        return unless_nan(order, key, branch.position)
    return build.select(build.apply(Op.IS_NAN, key), half.min if contest.nan_wins else half.max, order)
