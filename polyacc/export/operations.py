"""C functions for the operations that C's operators lack, or leave undefined for some operands."""

from __future__ import annotations

from polyacc.export.spelling import c_type
from polyacc.ir import Op, Type
from polyacc.ir.operations import UNARY, result_type

# In each body T is the type, U an unsigned one at least as wide as it and as `int`, and {f} the suffix of
# the math functions.
_ORDERED = {Op.MIN: "return b < a ? b : a;", Op.MAX: "return b > a ? b : a;"}
_UNSIGNED = {
    **_ORDERED,
    **{op: f"return ({{U}})a {op.value} ({{U}})b;" for op in (Op.ADD, Op.SUB, Op.MUL)},
    **dict.fromkeys((Op.TRUNC_DIV, Op.FLOOR_DIV), "return b ? a / b : 0;"),
    **dict.fromkeys((Op.TRUNC_MOD, Op.FLOOR_MOD), "return b ? a % b : 0;"),
    Op.NEG: "return -({U})a;",
    Op.NOT: "return ~a;",
    Op.ABS: "return a;",
    Op.SHL: "return ({U})b < {bits} ? ({U})a << b : 0;",
    Op.SHR: "return ({U})b < {bits} ? a >> b : 0;",
    Op.POW: """{U} power = 1;
  for ({U} square = a; b > 0; b >>= 1, square *= square) power *= b & 1 ? square : 1;
  return power;""",
}
_SIGNED = {
    **_UNSIGNED,
    Op.ABS: "return a < 0 ? -({U})a : ({U})a;",
    Op.SHR: "return a >> (({U})b < {bits} ? b : {bits} - 1);",
    Op.TRUNC_DIV: "return b == -1 ? ({T})-({U})a : b ? a / b : 0;",
    Op.TRUNC_MOD: "return b == -1 || !b ? 0 : a % b;",
    Op.FLOOR_DIV: "return b == -1 ? ({T})-({U})a : b ? a / b - (a % b && (a < 0) != (b < 0)) : 0;",
    Op.FLOOR_MOD: "return b == -1 || !b ? 0 : a % b + (a % b && (a < 0) != (b < 0) ? b : 0);",
}
_FLOAT = {
    **_ORDERED,
    Op.MINIMUM: "return isnan(a) || a < b || (a == b && signbit(a)) ? a : b;",
    Op.MAXIMUM: "return isnan(a) || a > b || (a == b && !signbit(a)) ? a : b;",
    Op.BITS: "return (union {{ {T} value; int{bits}_t bits; }}){{a}}.bits;",
    Op.FLOOR_MOD: """{T} rest = fmod{f}(a, b);
  return rest == 0 ? copysign{f}(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;""",
    Op.FLOOR_DIV: """if (b == 0) return a / b;
  {T} rest = fmod{f}(a, b), near = (a - rest) / b;
  if (rest != 0 && (rest < 0) != (b < 0)) near -= 1;
  if (near == 0) return copysign{f}(0, a / b);
  return near - floor{f}(near) > 0.5f ? floor{f}(near) + 1 : floor{f}(near);""",
}


def function_for(op: Op, type: Type) -> tuple[str, str] | None:
    """The function's name and its definition."""
    bodies = _FLOAT if type.is_float else _SIGNED if type.is_signed else _UNSIGNED
    if op not in bodies:
        return None
    name, own = f"polyacc_{op.name.lower()}_{type.name.lower()}", c_type(type)
    unsigned = c_type(Type(f"uint{max(type.bits, 32)}"))
    body = bodies[op].format(T=own, U=unsigned, bits=type.bits, f="f" * (type is Type.F32))
    parameters = f"{own} a" if op in UNARY else f"{own} a, {own} b"
    return name, f"static inline {c_type(result_type(op, type))} {name}({parameters}) {{\n  {body}\n}}"


def transfer_for(direction: str, type: Type) -> tuple[str, str]:
    """The same for a function that can "read" or "write" one element in the GPU's memory."""
    name, own = f"polyacc_{direction}_{type.name.lower()}", c_type(type)
    if direction == "write":
        header = f"void {name}(polyacc_run *run, {own} *element, {own} value)"
        return name, f"static inline {header} {{\n  polyacc_write(run, element, &value, sizeof value);\n}}"
    body = f"{own} value;\n  polyacc_read(run, &value, element, sizeof value);\n  return value;"
    return name, f"static inline {own} {name}(polyacc_run *run, {own} *element) {{\n  {body}\n}}"
