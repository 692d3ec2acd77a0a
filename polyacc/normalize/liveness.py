"""Which scalars' values may still be read, and the removal of code whose values are not."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from polyacc.ir import Allocate, Assign, Block, Body, Exit, For, If, Load, Stmt, Update, Var, While, walk

Live = frozenset[Var]
#: What is live at the end of each enclosing block.
LiveAtExits = Mapping[str, Live]


def live_before(body: Iterable[Stmt], after: Live, exits: LiveAtExits) -> Live:
    live = after
    for stmt in reversed(list(body)):
        match stmt:
            case Exit(label):
                live = exits.get(label, frozenset())
            case Block(label, inner):
                live = live_before(inner, live, {**exits, label: live})
            case If(_, then, otherwise):
                live = live_before(then, live, exits) | live_before(otherwise, live, exits)
            case For(counter):
                live |= live_before(stmt.body, frozenset(), exits) - {counter}
            case While():
                live |= live_before(stmt.body, frozenset(), exits)
            case Assign(Var() as target):
                live -= {target}
        live |= walk.variables(*walk.inputs(stmt))
    return live


def live_inside(stmt: Stmt, after: Live, exits: LiveAtExits) -> tuple[Live, LiveAtExits]:
    """What is live at the end of the statement's bodies, and at the exits from them."""
    match stmt:
        case Block(label):
            return after, {**exits, label: after}
        case For():
            return after | live_before(stmt.body, frozenset(), exits), exits
        case While():
            return live_before([stmt], after, exits), exits
    return after, exits


def remove_dead_code(body: Body, results: Iterable[Var], exits: LiveAtExits | None = None) -> Body:
    """Keeps all that can raise, and every `while`, which may never end."""
    live, exits = frozenset(results), exits or {}
    while True:
        pruned = _pruned(
            _without_unread_arrays(body), live, exits, _useful(body, live.union(*exits.values()))
        )
        if sum(1 for _ in walk.statements(pruned)) == sum(1 for _ in walk.statements(body)):
            return pruned
        body = pruned


def _without_unread_arrays(body: Body) -> Body:
    unread = {stmt.array for stmt in walk.statements(body) if isinstance(stmt, Allocate)} - walk.read_by(body)

    def rule(stmt: Stmt) -> Iterable[Stmt]:
        match stmt:
            case Assign(Load(array) as target, value) if array in unread and not walk.can_fault(
                target, value
            ):
                return []
        return [stmt]

    return walk.rewrite_statements(body, rule) if unread else body


def _only_sets_variable(stmt: Stmt) -> Var | None:
    if isinstance(stmt, Assign | Update) and isinstance(stmt.target, Var) and not walk.can_fault(stmt.value):
        return stmt.target
    return None


def _useful(body: Body, results: Live) -> Live:
    """Leaves out variables that only feed one another, which liveness alone would keep."""
    sources: dict[Var | None, set[Var]] = {None: set(results)}
    for stmt in walk.statements(body):
        sources.setdefault(_only_sets_variable(stmt), set()).update(walk.variables(*walk.inputs(stmt)))
    useful: set[Var] = set()
    pending = list(sources[None])
    while pending:
        if (variable := pending.pop()) not in useful:
            useful.add(variable)
            pending += sources.get(variable, ())
    return frozenset(useful)


def _pruned(body: Body, live: Live, exits: LiveAtExits, useful: Live) -> Body:
    kept: list[Stmt] = []
    for stmt in reversed(body):
        target = _only_sets_variable(stmt)
        if target is not None and (target not in live or target not in useful):
            continue
        if isinstance(stmt, If):
            then, otherwise = (_pruned(arm, live, exits, useful) for arm in walk.bodies(stmt))
            stmt = replace(stmt, then=then, otherwise=otherwise)
        elif isinstance(stmt, For | While | Block):
            stmt = replace(stmt, body=_pruned(stmt.body, *live_inside(stmt, live, exits), useful))
        is_hollow = isinstance(stmt, If | For | Block) and not any(walk.bodies(stmt))
        if not is_hollow or walk.can_fault(*walk.inputs(stmt)):
            kept.append(stmt)
            live = live_before([stmt], live, exits)
    return tuple(reversed(kept))
