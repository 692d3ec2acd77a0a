"""Names and expressions as the user would write them."""

from __future__ import annotations

import re
from dataclasses import replace

from polyacc.ir import INDEX, Apply, Cast, Checked, Expr, Function, Op, Subscript, source_name, walk
from polyacc.ir.printer import format_expr
from polyacc.model.statements import Statement
from polyacc.schedule.group import Coordinate, coefficients

#: An identifier that is not called.
_NAME = re.compile(r"\b[^\W\d]\w*\b(?!\s*\()")
_PLAINER = {Op.TRUNC_DIV: Op.FLOOR_DIV, Op.TRUNC_MOD: Op.FLOOR_MOD}


class UserNames:
    """Tells the user's variables from those that the compiler made up."""

    def __init__(self, function: Function) -> None:
        lines = {stmt.position.text for stmt in walk.statements(function.body)}
        self._words = {word for line in lines for word in _NAME.findall(line)}
        self._words |= {source_name(item.name).partition(".")[0] for item in function.parameters}

    def of(self, name: str) -> str | None:
        """Of `p.x`, or of what the compiler keeps beside `p`, as much as the source spells."""
        parts = source_name(name).split(".")
        known = next((at for at, part in enumerate(parts) if part not in self._words), len(parts))
        return ".".join(parts[:known]) or None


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
