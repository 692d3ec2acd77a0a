"""Names: what they are bound to, and how the bindings of several paths become one.

A name that holds a number has a variable for each type that it takes. It is only ever bound to those
and to fixed expressions, so no assignment to another name can change it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from polyacc.frontend.python.arrays import storage
from polyacc.frontend.python.compound import pairs
from polyacc.frontend.python.context import Bindings, Context, Edge, PathEnds
from polyacc.frontend.python.conversions import TAG, cast, convert, narrowest
from polyacc.frontend.python.kinds import Kind, promote
from polyacc.frontend.python.mixed import carrier_of, cases_of, kinds_of, stays_held, survives, tag_of
from polyacc.frontend.python.values import (
    INVALID,
    UNBOUND,
    Case,
    Choice,
    Closure,
    Complex,
    Flat,
    Invalid,
    Lazy,
    Masked,
    MaybeBound,
    Mixed,
    Number,
    Record,
    Refusal,
    Scalar,
    Site,
    Slice,
    Static,
    Unbound,
    Value,
    View,
    alike,
    as_number,
    known,
    map_leaves,
    parts_of,
    with_parts,
)
from polyacc.frontend.python.views import map_view
from polyacc.ir import INDEX, Apply, Assign, Cast, Const, Expr, If, Op, Select, Stmt, Type, Var, build, walk

#: Of the combinations of arrays that names can be bound to at one point.
MAX_VERSIONS = 12
SELECTOR = Type.I32
_LONGEST_FORMULA = 48

Move = tuple[Var, Expr]


def map_exprs(value: Value, change: Callable[[Expr], Expr]) -> Value:
    match value:
        case Scalar(expr, kind):
            return Scalar(change(expr), kind)
        case Mixed():
            carrier = change(value.carrier)
            cases = []
            for case in value.cases:
                expr, kind = case.value.expr, case.value.kind
                follows = case.held and not isinstance(expr, Const)
                cases.append(
                    Case(Scalar(cast(carrier, kind.type) if follows else change(expr), kind), case.held)
                )
            return Mixed(value.kind, carrier, change(value.tag), tuple(cases))
        case MaybeBound(number, flag):
            return MaybeBound(as_number(map_exprs(number, change)), change(flag))
        case View():
            return map_view(value, change)
        case Slice(start, stop, step):
            return Slice(start and change(start), stop and change(stop), change(step))
        case Choice(selector, options):
            return Choice(selector, tuple(map_exprs(option, change) for option in options))
        case Closure(defaults=defaults):
            return replace(value, defaults=tuple(map_exprs(default, change) for default in defaults))
    parts = parts_of(value)
    return value if parts is None else with_parts(value, [map_exprs(part, change) for part in parts])


def exprs_of(value: Value) -> list[Expr]:
    found: list[Expr] = []

    def note(expr: Expr) -> Expr:
        found.append(expr)
        return expr

    map_exprs(value, note)
    return found


def leaves(value: Value) -> Iterator[Value]:
    parts = parts_of(value)
    if parts is None:
        yield value
    for part in parts or ():
        yield from leaves(part)


def settle(cx: Context, site: Site, value: Value, name: str = "value") -> Value:
    """A value that later statements cannot change."""
    if any(isinstance(leaf, Flat) for leaf in leaves(value)):
        raise Refusal("`.flat` can only be subscripted or looped over at once", "use .reshape(-1)")
    value = map_leaves(
        pairs.in_memory(cx, site, value, name),
        lambda leaf: storage.materialise(cx, site, leaf, name) if isinstance(leaf, Lazy | Masked) else leaf,
    )
    return map_exprs(value, lambda expr: expr if _is_stable(cx, expr) else cx.evaluate_now(site, expr, name))


def _is_stable(cx: Context, expr: Expr) -> bool:
    """Whether it is a short formula of fixed variables. Two views made the same way then compare equal."""
    parts = list(itertools.islice(walk.subexpressions(expr), _LONGEST_FORMULA + 1))
    return len(parts) <= _LONGEST_FORMULA and all(
        cx.is_fixed(part) or (isinstance(part, Apply | Cast | Select) and not part.type.is_float)
        for part in parts
    )


def discard(cx: Context, site: Site, value: Value) -> None:
    """Keeps the errors of a value that is not needed."""
    for leaf in leaves(value):
        if isinstance(leaf, Lazy | Masked):
            storage.keep_errors(cx, site, leaf if isinstance(leaf, Lazy) else leaf.mask)
        for expr in [carrier_of(leaf)] if isinstance(leaf, Scalar | Mixed) else exprs_of(leaf):
            if walk.can_fault(expr):
                cx.evaluate_now(site, expr, "unused")


def assign(cx: Context, site: Site, name: str, value: Value) -> None:
    cx.bindings[name] = _hold(cx, site, name, value)


def _hold(cx: Context, site: Site, name: str, value: Value) -> Value:
    match value:
        case Scalar(expr) if cx.is_fixed(narrowest(expr)):
            return value
        case Scalar() | Mixed():
            place = _place(cx, name, [value], carrier_of(value).type)
            cx.code.extend(_in_parallel(cx, site, _moves(cx, name, value, place)))
            return place
        case Complex(Scalar() | Mixed() as real, Scalar() | Mixed() as imag):
            parts = {f"{name}.real": real, f"{name}.imag": imag}
            if not all(cx.is_fixed(carrier_of(part)) for part in parts.values()):
                places = {key: _place(cx, key, [part], carrier_of(part).type) for key, part in parts.items()}
                moves = [move for key in parts for move in _moves(cx, key, parts[key], places[key])]
                cx.code.extend(_in_parallel(cx, site, moves))
                return Complex(*places.values())
    return view_or_copy(cx, site, settle(cx, site, value, name))


def view_or_copy(cx: Context, site: Site, value: Value) -> Value:
    """Makes each reshaped array a copy in the calls where NumPy does. Only a write could tell."""

    def decided(leaf: Value) -> Value:
        if not (isinstance(leaf, View) and leaf.through) or leaf.through.is_view == build.TRUE:
            return leaf
        selector, is_copy = new_selector(cx), build.negate(leaf.through.is_view)
        storage.emit(cx, site, selector, build.select(is_copy, build.const(1, SELECTOR), 0))
        with storage.only_if(cx, site, is_copy):
            copy = storage.copied(cx, site, leaf)
        return Choice(selector, (replace(leaf, through=replace(leaf.through, is_view=build.TRUE)), copy))

    return map_leaves(value, decided)


def _place(cx: Context, name: str, values: Sequence[Number], type: Type | None = None) -> Number:
    """The name's own variables, arranged to hold any of these values."""
    kinds = kinds_of(values)
    if len(kinds) == 1:
        return Scalar(cx.variable(name, kinds[0].type), kinds[0])
    kind = promote(value.kind for value in values)
    carrier = cx.variable(name, type or _carrier_type(values, kind))
    cases = []
    for wanted in kinds:
        found = [(value, case) for value in values for case in cases_of(value) if case.value.kind == wanted]
        held = all(stays_held(value, case, carrier.type, cx.exact) for value, case in found)
        expr = found[0][1].value.expr
        if not (isinstance(expr, Const) and all(case.value.expr == expr for _, case in found)):
            expr = cast(carrier, wanted.type) if held else _apart(cx, name, wanted)
        cases.append(Case(Scalar(expr, wanted), held))
    return Mixed(kind, carrier, _tag(cx, name, "kind"), tuple(cases))


def _carrier_type(values: Sequence[Number], kind: Kind) -> Type:
    """That of the promoted kind, which suits a sum, unless the integers plainly need more room."""
    exprs = [case.value.expr for value in values for case in cases_of(value)]
    if not all(INDEX.holds(type) for type in (kind.type, *(expr.type for expr in exprs))):
        return kind.type
    is_wide = any(isinstance(value, Mixed) and value.carrier.type is INDEX for value in values)
    has_outlier = any(isinstance(expr, Const) and not survives(expr, kind.type, exact=True) for expr in exprs)
    return INDEX if is_wide or has_outlier else kind.type


def _apart(cx: Context, name: str, kind: Kind) -> Var:
    return cx.variable(name, kind.type, str(kind))


def _tag(cx: Context, name: str, role: str) -> Var:
    tag = cx.variable(name, TAG, role)
    cx.tags.add(tag)
    return tag


def _moves(cx: Context, name: str, value: Value, place: Value) -> list[Move]:
    """The assignments after which `place` stands for `value`."""
    if isinstance(place, MaybeBound):
        flag = value.flag if isinstance(value, MaybeBound) else build.const(value != UNBOUND, TAG)
        inner = value.value if isinstance(value, MaybeBound) else value
        return [*_moves(cx, name, inner, place.value), (_tag(cx, name, "bound"), flag)]
    if not (isinstance(value, Scalar | Mixed) and isinstance(place, Scalar | Mixed)):
        return []
    carrier = cx.variable(name, carrier_of(place).type)
    moves = [(carrier, convert(value, carrier.type))]
    if isinstance(place, Mixed):
        moves.append((_tag(cx, name, "kind"), tag_of(value)))
        apart = {
            case.value.kind for case in place.cases if not (case.held or isinstance(case.value.expr, Const))
        }
        for scalar in (case.value for case in cases_of(value) if case.value.kind in apart):
            # Another case's value may be one that cannot be worked out.
            is_it = (
                build.apply(Op.EQ, tag_of(value), scalar.kind.rank)
                if walk.can_fault(scalar.expr)
                else build.TRUE
            )
            moves.append(
                (
                    _apart(cx, name, scalar.kind),
                    build.select(is_it, scalar.expr, build.const(0, scalar.kind.type)),
                )
            )
    return moves


def _in_parallel(cx: Context, site: Site, moves: Sequence[Move]) -> list[Stmt]:
    """Assignments that each read the values from before any of them."""
    pending = {target: value for target, value in moves if target != value}
    ordered: list[Move] = []
    while pending:
        read = {name for target, value in pending.items() for name in walk.variables(value) - {target}}
        if free := next((target for target in pending if target not in read), None):
            ordered.append((free, pending.pop(free)))
            continue
        # The first is a carrier, whose assignment must keep its form to be seen as a reduction.
        target = next(
            target
            for target in reversed(pending)
            if walk.variables(pending[target]) & pending.keys() - {target}
        )
        spare = cx.names.variable(target.name, target.type)
        ordered.append((spare, pending[target]))
        pending[target] = spare
    return [Assign(target, value, position=site.position) for target, value in ordered]


def selectors_in(values: Iterable[Value]) -> dict[Var, int]:
    """The selectors that the values depend on, with their numbers of options."""
    return {
        leaf.selector: len(leaf.options)
        for value in values
        for leaf in leaves(value)
        if isinstance(leaf, Choice)
    }


def narrowed(value: Value, selector: Var, option: int) -> Value:
    return map_leaves(
        value,
        lambda leaf: leaf.options[option] if isinstance(leaf, Choice) and leaf.selector == selector else leaf,
    )


def switch(site: Site, selector: Var, bodies: Sequence[Sequence[Stmt]]) -> list[Stmt]:
    code = tuple(bodies[-1])
    for option in reversed(range(len(bodies) - 1)):
        code = (
            If(build.apply(Op.EQ, selector, option), tuple(bodies[option]), code, position=site.position),
        )
    return list(code)


def new_selector(cx: Context) -> Var:
    selector = cx.names.variable("version", SELECTOR)
    cx.selectors.add(selector)
    return selector


class _Meeting:
    """Works out bindings that serve several edges, and what each edge must assign for that."""

    def __init__(self, cx: Context, edges: Sequence[Edge], selector: Var) -> None:
        self._cx, self._selector = cx, selector
        self.moves: list[list[Move]] = [[] for _ in edges]
        #: For each name or item that no variable can hold, its value on each edge.
        self.differing: dict[str, Sequence[Value]] = {}

    def unite(self, name: str, values: Sequence[Value]) -> Value:
        """Where the result is left to the selector, it is a choice without options, for now."""
        cx, first = self._cx, values[0]
        if (
            all(value == first for value in values)
            and not walk.variables(*exprs_of(first)) & cx.ended_counters
        ):
            return first
        bound = [
            value.value if isinstance(value, MaybeBound) else value for value in values if value != UNBOUND
        ]
        if invalid := [value for value in bound if isinstance(value, Invalid)]:
            return INVALID if INVALID in invalid else invalid[0]
        if wholes := alike(bound):
            return self._unite_parts(name, values, wholes)
        numbers = [value for value in bound if isinstance(value, Scalar | Mixed)]
        if len(numbers) == len(bound):
            number = _place(cx, name, numbers)
            place: Value = number
            if any(isinstance(value, MaybeBound | Unbound) for value in values):
                place = MaybeBound(number, _tag(cx, name, "bound"))
            for moves, value in zip(self.moves, values, strict=True):
                moves.extend(_moves(cx, name, value, place))
            return place
        # A sum of arrays may start as a plain 0.
        starts_as_number = any(isinstance(value, View | Choice) for value in bound)
        options = [value for value in bound if not (starts_as_number and known(value) is not None)]
        if not all(isinstance(value, View | Static | Choice | Record | Closure) for value in options):
            return Invalid("it is a number, an array, a tuple or None depending on the path taken")
        if walk.variables(*exprs_of(tuple(bound))) & cx.ended_counters:
            return Invalid("it is a view that was made in a loop that has ended")
        self.differing[name] = values
        return Choice(self._selector, (Static(name),))

    def _unite_parts(self, name: str, values: Sequence[Value], wholes: Sequence[Value]) -> Value:
        """`wholes` stand for those of `values` that are bound."""
        first, bound = wholes[0], iter(wholes)
        count = len(parts_of(first) or ())
        rows = [(UNBOUND,) * count if value == UNBOUND else parts_of(next(bound)) or () for value in values]
        labels = (".real", ".imag") if isinstance(first, Complex) else [f"[{at}]" for at in range(count)]
        columns = zip(labels, zip(*rows, strict=True), strict=True)
        return with_parts(first, [self.unite(name + label, column) for label, column in columns])


def meet(
    cx: Context, site: Site, edges: Sequence[Edge], names: Iterable[str], selector: Var | None = None
) -> Bindings:
    """The bindings of `names` after any of the edges, whose assignments this fills in."""
    if not edges:
        raise PathEnds
    selector = selector or new_selector(cx)
    meeting = _Meeting(cx, edges, selector)
    united = {
        name: meeting.unite(name, [edge.bindings.get(name, UNBOUND) for edge in edges])
        for name in sorted(names)
    }
    versions: list[Value] = []
    for number, edge in enumerate(edges):
        arriving = tuple(values[number] for values in meeting.differing.values())
        selection = _select_version(site, selector, arriving, versions) if arriving else []
        cx.moves[edge.label] = (*_in_parallel(cx, site, meeting.moves[number]), *selection)
    if len(versions) > MAX_VERSIONS:
        listed = ", ".join(f"`{name}`" for name in meeting.differing)
        raise Refusal(
            f"too many arrays or views can be bound to {listed} here",
            "keep an index in a variable, and make the view where it is used",
        )
    options = dict(zip(meeting.differing, zip(*versions, strict=True), strict=True))

    def completed(value: Value) -> Value:
        match value:
            case Choice(_, (Static(name),)):
                return Choice(selector, options[name])
        return value

    return {name: map_leaves(value, completed) for name, value in united.items() if value != UNBOUND}


def _select_version(site: Site, selector: Var, arriving: Value, versions: list[Value]) -> list[Stmt]:
    """Sets the selector to the number that these values have among `versions`, which grows as needed."""
    for earlier, count in itertools.islice(selectors_in([arriving]).items(), 1):
        arms = [
            _select_version(site, selector, narrowed(arriving, earlier, option), versions)
            for option in range(count)
        ]
        return switch(site, earlier, arms)
    if arriving not in versions:
        versions.append(arriving)
    return [Assign(selector, build.const(versions.index(arriving), SELECTOR), position=site.position)]
