"""Names and expressions as the user would write them."""

from __future__ import annotations

import re
from dataclasses import replace

from polyacc.ir import (
    INDEX,
    Apply,
    Array,
    Assign,
    Cast,
    Checked,
    Expr,
    Function,
    Op,
    Position,
    Subscript,
    Var,
    source_name,
    walk,
)
from polyacc.ir.printer import format_expr
from polyacc.model.statements import Statement
from polyacc.schedule.group import Coordinate, coefficients

#: An identifier that is not called.
_NAME = re.compile(r"\b[^\W\d]\w*\b(?!\s*\()")
_LONGEST_EXCERPT = 60
_PLAINER = {Op.TRUNC_DIV: Op.FLOOR_DIV, Op.TRUNC_MOD: Op.FLOOR_MOD}


class UserNames:
    """Tells the user's variables from those that the compiler made up."""

    def __init__(self, function: Function) -> None:
        lines = {stmt.position.text for stmt in walk.statements(function.body)}
        self._words = {word for line in lines for word in _NAME.findall(line)}
        self._words |= {source_name(item.name).partition(".")[0] for item in function.parameters}
        assignments = [stmt for stmt in walk.statements(function.body) if isinstance(stmt, Assign)]
        kept_as = {s.value: s.target for s in assignments if isinstance(s.value, Var) and _is_spelt(s)}
        #: For each scalar of an array operation, such as the total of `x.sum()`: who takes it, if anyone.
        self._results = {
            (s.position, source_name(s.target.name)): kept_as.get(s.target)
            for s in assignments
            if isinstance(s.target, Var) and s.position.length and not _is_spelt(s)
        }

    def of(self, name: str) -> str | None:
        """Of `p.x`, or of what the compiler keeps beside `p`, as much as the source spells."""
        parts = source_name(name).split(".")
        known = next((at for at, part in enumerate(parts) if part not in self._words), len(parts))
        return ".".join(parts[:known]) or None

    def is_made_up(self, item: Var | Array, at: Position) -> bool:
        return (at, source_name(item.name)) in self._results or self.of(item.name) is None

    def in_words(self, item: Var | Array, at: Position) -> str:
        """Of what the code at a position writes."""
        if not self.is_made_up(item, at):
            return f"`{self.of(item.name)}`"
        if isinstance(taker := self._results.get((at, source_name(item.name))), Var):
            return f"`{source_name(taker.name)}`"
        return f"`{excerpt(at)}`" if at.length else "an intermediate value"


def _is_spelt(stmt: Assign) -> bool:
    """Whether its own text has the name of the variable that it assigns."""
    stem = source_name(walk.storage(stmt.target).name).partition(".")[0]
    return isinstance(stmt.target, Var) and stem in _NAME.findall(_construct(stmt.position))


def _construct(position: Position) -> str:
    """The source's text from there on, to the end of the construct or of the line."""
    text = position.text[position.column - 1 :]
    return (text[: position.length] if position.length else text).strip()


def excerpt(position: Position) -> str:
    text = _construct(position)
    return text if len(text) <= _LONGEST_EXCERPT else f"{text[: _LONGEST_EXCERPT - 3]}..."


def spelled(expr: Expr) -> str:
    """Leaves out checks and the widening of integers."""

    def rule(node: Expr) -> Expr:
        match node:
            case Subscript(inner) | Checked(inner):
                return inner
            case Cast(inner, type) if (
                type.is_integer and inner.type.is_integer and (type.bits >= min(inner.type.bits, INDEX.bits))
            ):
                return inner
            case Apply(op) if op in _PLAINER:
                return replace(node, op=_PLAINER[op])
        return node

    return format_expr(walk.rewrite(expr, rule), source_name)


def spelled_coordinate(coordinate: Coordinate, statement: Statement) -> str:
    """In the counters of one statement."""
    terms = [
        {1.0: "", -1.0: "-"}.get(factor, f"{factor:g}*") + source_name(counter.name)
        for factor, counter in zip(coefficients(coordinate, statement), statement.counters, strict=True)
        if factor
    ]
    return " + ".join(terms).replace("+ -", "- ") or "0"
