"""Code for iterations that the source may never reach, and which therefore must not raise."""

from __future__ import annotations

from polyacc.ir import Body, Checked, Expr, If, Load, Op, Select, Stmt, Subscript, build, walk


def without_faults(code: Body, instead: Stmt) -> Body:
    """Runs `instead` wherever an expression would raise, and goes on with a zero for its value."""

    def rule(stmt: Stmt) -> Body:
        if not walk.can_fault(*walk.inputs(stmt)):
            return (stmt,)
        fails = build.any_of(map(_fails, walk.inputs(stmt)))
        if any(isinstance(target, Load) for target in walk.targets(stmt)):
            return (If(fails, (instead,), (walk.map_expressions(stmt, unchecked),)),)

        def value(expr: Expr) -> Expr:
            return build.select(fails, build.const(0, expr.type), unchecked(expr))

        return If(fails, (instead,)), walk.map_expressions(stmt, value, lambda target: target)

    return walk.rewrite_statements(code, rule)


def unchecked(expr: Expr) -> Expr:
    """Its value wherever its checks pass."""

    def rule(node: Expr) -> Expr:
        match node:
            case Subscript():
                return counted_from_start(node)
            case Checked(value):
                return value
        return node

    return walk.rewrite(expr, rule)


def counted_from_start(subscript: Subscript) -> Expr:
    index = subscript.index
    if not subscript.from_end:
        return index
    return build.select(build.apply(Op.LT, index, 0), build.add(index, subscript.extent), index)


def _fails(expr: Expr) -> Expr:
    """Whether it would raise. Each check is tested only once those that it relies on have passed."""
    match expr:
        case _ if not walk.can_fault(expr):
            return build.FALSE
        case Select(condition, then, otherwise):
            tests = [_fails(condition), build.select(unchecked(condition), _fails(then), _fails(otherwise))]
        case Checked(value, condition):
            tests = [_fails(condition), build.negate(unchecked(condition)), _fails(value)]
        case Subscript(index, extent):
            at, stop = unchecked(expr), unchecked(extent)
            tests = [_fails(index), _fails(extent), build.apply(Op.LT, at, 0), build.apply(Op.GE, at, stop)]
        case _:
            tests = list(map(_fails, walk.operands(expr)))
    return build.any_of(test for test in tests if test != build.FALSE)
