"""How many elements lie behind each pointer of a C function: from the model, a declaration, or the user."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from polyacc import pipeline
from polyacc.compiled import Guard
from polyacc.export.interface import Interface
from polyacc.ir import INDEX, Expr, Load, Op, Var, build, walk
from polyacc.ir.evaluate import Values

_OPERATORS = {ast.Add: Op.ADD, ast.Sub: Op.SUB, ast.Mult: Op.MUL, ast.Div: Op.TRUNC_DIV}


def stated_extent(interface: Interface, name: str, text: str) -> Expr:
    """Reads a formula such as `offsets[n]` or `n * m + 1`."""
    items = {item.name: item for item in interface.function.parameters if not item.type.is_float}

    def read(node: ast.expr) -> Expr:
        match node:
            case ast.Constant(int(value)) if value <= INDEX.max:
                return build.const(value)
            case ast.Name(known) if isinstance(scalar := items.get(known), Var):
                return build.cast(scalar, INDEX)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return build.apply(_OPERATORS[type(op)], read(left), read(right))
            case ast.Subscript(ast.Name(known), index):
                array = items.get(known)
                if array is not None and not isinstance(array, Var) and len(array.shape) == 1:
                    return build.cast(Load(array, (read(index),)), INDEX)
        raise SyntaxError

    try:
        return read(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError(
            f"the extent of `{name}` must be made of whole numbers, + - * /, and the integer parameters of "
            f"`{interface.function.name}` and their elements, not {text!r}"
        ) from None


def extents_for(
    interface: Interface, values: Values, stated: Mapping[str, Expr]
) -> tuple[dict[Var, Expr], tuple[Guard, ...]]:
    """A formula for each open extent, and the conditions under which the formulas are right.

    One that is too small costs only speed: the code is checked against it, and then runs in order.
    """
    if not interface.open_extents:
        return {}, ()
    reached, guards = pipeline.reached_extents(interface.function, values, interface.open_extents)
    found: dict[Var, Expr] = {}
    for buffer in interface.buffers:
        extent = buffer.shape[0]
        assert isinstance(extent, Var)
        parts = [reached[array] for array in buffer.arrays if array in reached]
        if buffer.name in stated:
            found[extent] = stated[buffer.name]
        elif None not in parts:
            found[extent] = build.maximum(*dict.fromkeys(filter(None, parts)) or [0])
        elif declared := interface.open_extents[extent]:
            found[extent] = declared
        else:
            interface.refuse(
                f"how far it reaches into `{buffer.name}` depends on the data",
                f"declare the length, as in `{buffer.name}[n]`, or give it with --extent '{buffer.name}=n'",
            )
    return found, tuple(guard for guard in guards if walk.variables(guard.condition).isdisjoint(found))
