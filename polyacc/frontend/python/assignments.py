"""Assignment statements."""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence

from polyacc.frontend.python import branches, instances, subscripts
from polyacc.frontend.python.arrays import carried, elementwise
from polyacc.frontend.python.compound import access, pairs, records
from polyacc.frontend.python.context import Context
from polyacc.frontend.python.expressions import evaluate, evaluate_all
from polyacc.frontend.python.liveness import assigned_in, read_in
from polyacc.frontend.python.operators import binary, is_invalid
from polyacc.frontend.python.values import (
    ELLIPSIS,
    INVALID,
    ArrayValue,
    Complex,
    Items,
    Lazy,
    Masked,
    Refusal,
    Site,
    Structured,
    Value,
    View,
    describe,
    integer,
)
from polyacc.frontend.python.variables import assign, selectors_in, settle
from polyacc.ir import Op, build


def plain(cx: Context, targets: Sequence[ast.expr], source: ast.expr) -> None:
    _note_accumulation(cx, targets[0], source)
    cx.name_of_result = targets[0].id if isinstance(targets[0], ast.Name) else "value"
    value = evaluate(cx, source)
    cx.name_of_result = "value"
    match targets:
        case [ast.Name(name)] if carried.update_in_place(cx, cx.site(source), name, value):
            return
    if len(targets) > 1 or (isinstance(value, tuple) and not _is_independent(cx, targets[0], source)):
        value = settle(cx, cx.site(source), value)
    for target in targets:
        assign_to(cx, target, value)


def _is_independent(cx: Context, target: ast.expr, source: ast.expr) -> bool:
    """Whether a tuple can be assigned item by item, since no item reads what an earlier one assigns."""
    if not (
        isinstance(target, ast.Tuple)
        and isinstance(source, ast.Tuple)
        and len(target.elts) == len(source.elts)
    ):
        return False
    return all(
        isinstance(item, ast.Name)
        and item.id not in read_in(*source.elts[number + 1 :]) | cx.frame.liveness.in_closures
        for number, item in enumerate(target.elts)
    )


def _note_accumulation(cx: Context, target: ast.expr, source: ast.expr) -> None:
    """Marks the operators of `s = s + a + b`."""
    chain, operands = [], []
    while isinstance(source, ast.BinOp):
        chain.append(source)
        operands.append(source.right)
        source = source.left
    if chain and _is_carried(cx, target) and any(_same_place(target, one) for one in (source, *operands)):
        cx.accumulations.update(chain)


def _is_carried(cx: Context, target: ast.expr) -> bool:
    if isinstance(target, ast.Name):
        return bool(cx.frame.loops) and target.id in cx.frame.loops[-1].carried
    return True


def _same_place(target: ast.expr, operand: ast.expr) -> bool:
    match target, operand:
        case ast.Name(a), ast.Name(b):
            return a == b
        case ast.Subscript(a), ast.Subscript(b):
            return _same_place(a, b)
    return False


def assign_to(cx: Context, target: ast.expr, value: Value) -> None:
    site = cx.site(target)
    try:
        match target:
            case ast.Name(name):
                assign(cx, site, name, value)
            case ast.Subscript(owner, key):
                value, *place = evaluate_all(cx, [owner, key], [value])
                if not is_invalid(value, *place):
                    access.write(cx, site, place[0], place[1], value)
            case ast.Attribute(owner, name):
                value, holder = evaluate_all(cx, [owner], [value])
                if not is_invalid(value, holder):
                    access.assign_attribute(cx, site, holder, name, value)
            case ast.Tuple(items) | ast.List(items):
                for item, part in zip(items, _unpack(cx, site, value, items), strict=True):
                    assign_to(cx, item.value if isinstance(item, ast.Starred) else item, part)
            case _:
                raise Refusal("this cannot be assigned")
    except Refusal as refusal:
        cx.report(target, refusal)
        cx.bindings.update(dict.fromkeys(assigned_in(target), INVALID))


def _unpack(cx: Context, site: Site, value: Value, targets: Sequence[ast.expr]) -> tuple[Value, ...]:
    count = len(targets)
    for at in (at for at, target in enumerate(targets) if isinstance(target, ast.Starred)):
        if not isinstance(value, tuple) or len(value) < count - 1:
            raise Refusal(f"`*` here needs a tuple of at least {count - 1} items", "name each item")
        end = at + len(value) - count + 1
        return (*value[:at], Items(list, value[at:end]), *value[end:])
    if isinstance(value, Lazy | Masked | Complex):
        value = settle(cx, site, value)
    match value:
        case _ if value is INVALID:
            return (INVALID,) * count
        case tuple() if len(value) == count:
            return value
        case tuple():
            raise Refusal(f"{len(value)} values cannot be unpacked into {count} targets")
        case Structured(_, 0, fields):
            return _unpack(
                cx,
                site,
                settle(
                    cx, site, tuple(access.read(cx, site, value, integer(at)) for at in range(len(fields)))
                ),
                targets,
            )
        case View(_, _, (axis, *_)) | Complex(View(_, _, (axis, *_))):
            cx.check(
                site, build.apply(Op.EQ, axis.extent, count), ValueError, f"expected {count} values to unpack"
            )
            return tuple(settle(cx, site, access.read(cx, site, value, integer(at))) for at in range(count))
    raise Refusal(f"{describe(value)} cannot be unpacked")


def augmented(cx: Context, stmt: ast.AugAssign) -> None:
    target, site = stmt.target, cx.site(stmt)
    if _is_carried(cx, target):
        cx.accumulations.add(stmt)
    if isinstance(target, ast.Subscript):
        owner, key = evaluate_all(cx, [target.value, target.slice])
        old = INVALID if is_invalid(owner, key) else access.read(cx, site, owner, key)
        owner, key, old, change = evaluate_all(cx, [stmt.value], [owner, key, old])
        new = _updated(cx, stmt, old, change)
        if not is_invalid(new):
            access.write(cx, site, owner, key, new)
        return
    old, change = evaluate_all(cx, [target, stmt.value])
    if isinstance(target, ast.Attribute) and (isinstance(old, View) or pairs.is_complex_array(old)):
        _require_settable(cx, target)
    new = _updated(cx, stmt, old, change)
    if isinstance(old, View) and not is_invalid(new):
        subscripts.write(cx, site, old, ELLIPSIS, new)
    elif pairs.is_complex_array(old) and not is_invalid(new):
        records.store(cx, site, old, new)
    else:
        assign_to(cx, target, new)


def _require_settable(cx: Context, target: ast.Attribute) -> None:
    """After an update in place, Python assigns the array to the attribute again."""
    with cx.branch():
        if not instances.is_plain_attribute(cx, evaluate(cx, target.value), target.attr):
            hint = f"write `{ast.unparse(target)}[...]` to update its elements"
            raise Refusal(f"`.{target.attr}` is read-only, or assigning to it runs code", hint)


def _updated(cx: Context, stmt: ast.AugAssign, old: Value, change: Value) -> Value:
    if selectors_in([change]):
        return branches.for_each_option(cx, cx.site(stmt), change, functools.partial(_updated, cx, stmt, old))
    if not isinstance(old, ArrayValue) or is_invalid(change):
        return binary(cx, stmt, old, change)
    operate = functools.partial(binary, cx, stmt)
    is_product = isinstance(stmt.op, ast.MatMult)
    return operate(old, change) if is_product else elementwise.update(cx, cx.site(stmt), operate, old, change)
