"""A count that starts at 0 and only grows never subscripts from the end."""

from __future__ import annotations

from dataclasses import replace

from polyacc.ir import INDEX, Apply, Assign, Body, Const, Expr, Op, Subscript, Var, walk

#: No run is long enough to overflow by steps of this size.
_LARGEST_STEP = 1 << 8


def with_natural_subscripts(body: Body) -> Body:
    stores = [(place, stmt) for stmt in walk.statements(body) for place in walk.targets(stmt)]
    naturals = {place for place, _ in stores if isinstance(place, Var) and place.type is INDEX}

    def is_natural(value: Expr) -> bool:
        match value:
            case Const(number):
                return 0 <= number <= _LARGEST_STEP
            case Apply(Op.ADD, (left, Const() as step)):
                return is_natural(left) and is_natural(step)
        return value in naturals

    while others := naturals & {p for p, s in stores if not (isinstance(s, Assign) and is_natural(s.value))}:
        naturals -= others

    def rule(expr: Expr) -> Expr:
        return (
            replace(expr, from_end=False) if isinstance(expr, Subscript) and expr.index in naturals else expr
        )

    return walk.rewrite_expressions(body, rule) if naturals else body
