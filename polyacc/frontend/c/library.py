"""The functions of C's library that have a translation."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from polyacc.frontend.c import memory, objects, statics
from polyacc.frontend.c.arithmetic import convert, evaluation_type, widen
from polyacc.frontend.c.context import Context
from polyacc.frontend.c.datatypes import ArrayType, CType, OpaqueType, size_of
from polyacc.frontend.c.linear import exact_quotient
from polyacc.frontend.c.memory import Allocation, Location, Pointer, Value
from polyacc.frontend.c.objects import as_number
from polyacc.frontend.c.syntax import Node, Unsupported
from polyacc.ir import Call, Check, Const, Expr, Fault, Op, Type, build
from polyacc.ir.operations import MATH_FUNCTIONS

Translation = Callable[[Context, Node, Sequence[Value]], Value]

_OUTPUT = re.compile(r"f?printf|f?puts|f?putc(har)?|perror|fflush|f?scanf|fopen|fread|fwrite")
_RANDOM = re.compile(r"s?rand(om|_r)?|[dls]rand48")


def _call(function: str, *operands: Expr) -> Expr:
    return Call(function, operands, operands[0].type)


def _to_long(rounding: str) -> Callable[..., Expr]:
    return lambda x: convert(_call(rounding, x), Type.I64)


def _infinity_sign(x: Expr) -> Expr:
    sign = build.select(build.apply(Op.SIGN_BIT, x), build.const(-1, Type.I32), 1)
    return build.select(build.apply(Op.IS_INF, x), sign, 0)


#: By the name for doubles: the number of operands, and the translation.
_ON_FLOATS: dict[str, tuple[int, Callable[..., Expr]]] = {
    **{name: (count, lambda *xs, name=name: _call(name, *xs)) for name, count in MATH_FUNCTIONS.items()},
    "nearbyint": (1, lambda x: _call("rint", x)),
    "fabs": (1, lambda x: build.apply(Op.ABS, x)),
    "fmin": (2, lambda x, y: build.apply(Op.FMIN, x, y)),
    "fmax": (2, lambda x, y: build.apply(Op.FMAX, x, y)),
    **dict.fromkeys(("lrint", "llrint"), (1, _to_long("rint"))),
    **dict.fromkeys(("lround", "llround"), (1, _to_long("round"))),
}
_CLASSIFICATIONS: dict[str, Callable[[Expr], Expr]] = {
    "isnan": lambda x: build.apply(Op.IS_NAN, x),
    "isinf": _infinity_sign,
    "isinf_sign": _infinity_sign,
    "isfinite": lambda x: build.apply(Op.LT, build.apply(Op.ABS, x), build.const(math.inf, x.type)),
    "signbit": lambda x: build.apply(Op.SIGN_BIT, x),
}
#: They are known without a look at their arguments.
CONSTANTS = {
    f"__builtin_{name}{suffix}": build.const(value, type)
    for name, value in (("inf", math.inf), ("huge_val", math.inf), ("nan", math.nan))
    for suffix, type in (("", Type.F64), ("f", Type.F32))
}


def _scale(x: Expr, exponent: Expr) -> Expr:
    """`ldexp`: three powers of two that are each in range, the last of which does any rounding."""

    def power(count: Expr) -> Expr:
        return _call("exp2", convert(count, Type.F64))

    limit = 2 * 1023 + 1022
    total = build.apply(Op.MAX, build.apply(Op.MIN, exponent, limit), -limit)
    last = build.apply(Op.MAX, build.apply(Op.MIN, total, 1023), -1022)
    half = build.apply(Op.TRUNC_DIV, build.sub(total, last), 2)
    factors = (power(half), power(build.sub(build.sub(total, last), half)), power(last))
    return convert(build.mul(convert(x, Type.F64), *factors), x.type)


def _split(cx: Context, x: Expr, whole: Value) -> Expr:
    """`modf`."""
    x = cx.code.snapshot(x)
    objects.write(cx, objects.as_pointer(cx, whole, x.type).to, _call("trunc", x), cx.code.position)
    fraction = build.select(build.apply(Op.IS_INF, x), 0, build.sub(x, _call("trunc", x)))
    return _call("copysign", fraction, x)


def _count_ones(x: Expr) -> Expr:
    def repeated(byte: int) -> Expr:
        return build.const(x.type.max // 0xFF * byte, x.type)

    for width, mask in ((1, 0x55), (2, 0x33), (4, 0x0F)):
        x = build.add(
            *(build.apply(Op.AND, part, repeated(mask)) for part in (x, build.apply(Op.SHR, x, width)))
        )
    return convert(build.apply(Op.SHR, build.mul(x, repeated(1)), x.type.bits - 8), Type.I32)


def _region(cx: Context, size: Value, *pointers: Value) -> tuple[Expr, list[Pointer]]:
    """`size` bytes as a number of whole rows or elements, and the pointers to the first of each."""
    starts = [pointer for pointer in pointers if isinstance(pointer, Pointer)]
    if len(starts) < len(pointers) or isinstance(starts[0].to.type, OpaqueType):
        raise Unsupported(
            "the type of the memory is unknown here", "pass a pointer to the elements themselves"
        )
    length = widen(as_number(size))
    unit: CType = starts[0].to.type
    is_one_type = all(start.to.type == unit for start in starts)
    while isinstance(unit, ArrayType) and not (is_one_type and exact_quotient(length, size_of(unit))):
        unit = unit.element
    count = exact_quotient(length, size_of(unit))
    if count is None:
        whole = build.apply(Op.EQ, build.apply(Op.FLOOR_MOD, length, size_of(unit)), 0)
        _check(cx, whole, "ValueError", "the size in bytes is not a whole number of elements")
        count = build.apply(Op.FLOOR_DIV, length, size_of(unit))
    count = count if cx.is_invariant(count) else cx.code.snapshot(count, "count")
    return count, [
        Pointer(objects.pinned(cx, memory.retype(start, unit).to, everything=True)) for start in starts
    ]


def _fill(cx: Context, node: Node, arguments: Sequence[Value]) -> Value:
    to, byte, size = arguments
    if not isinstance(byte, Const):
        raise Unsupported("`memset` with a byte that is not a constant is not supported", "write a loop")
    count, (start,) = _region(cx, size, to)

    def store(part: Location) -> None:
        value: Value = convert(byte, Type.U8)
        if isinstance(part.type, Type):
            pattern = np.full(part.type.size, int(byte.value) & 0xFF, np.uint8).view(
                statics.numpy_type(part.type).base
            )
            value = build.const(statics.number_in(pattern.squeeze(), part.type), part.type)
        objects.write(cx, part, value, node.position)

    objects.repeat(cx, count, lambda at: objects.each_scalar(cx, store, memory.advance(start, at).to))
    return to


def _copy_elements(cx: Context, count: Expr, to: Pointer, source: Pointer) -> None:
    position = cx.code.position
    objects.repeat(
        cx,
        count,
        lambda at: objects.copy(cx, memory.advance(to, at).to, memory.advance(source, at).to, position),
    )


def _copy(cx: Context, node: Node, arguments: Sequence[Value]) -> Value:
    count, (to, source) = _region(cx, arguments[2], *arguments[:2])
    _copy_elements(cx, count, to, source)
    return arguments[0]


def _move(cx: Context, node: Node, arguments: Sequence[Value]) -> Value:
    count, (to, source) = _region(cx, arguments[2], *arguments[:2])
    buffer = memory.first_element(objects.local(cx, cx.key(node), "moved", ArrayType(to.to.type, count)))
    _copy_elements(cx, count, buffer, source)
    _copy_elements(cx, count, to, buffer)
    return arguments[0]


def _allocation(is_zeroed: bool, first: int = 0) -> Translation:
    def translate(cx: Context, node: Node, arguments: Sequence[Value]) -> Value:
        size = build.mul(*(widen(as_number(factor)) for factor in arguments[first:]))
        return Allocation(cx.key(node), size, is_zeroed)

    return translate


def _check(cx: Context, condition: Expr, kind: str, message: str) -> None:
    if condition != build.TRUE:
        cx.code.emit(Check(condition, Fault(kind, message, cx.code.position)))


def _assert(cx: Context, node: Node, arguments: Sequence[Value]) -> None:
    _check(cx, as_number(arguments[0], Type.BOOL), "AssertionError", "an assertion failed")


def _stop(cx: Context, node: Node, arguments: Sequence[Value]) -> None:
    _check(cx, build.FALSE, "RuntimeError", f"the function called `{node.children[0].value}`")


def _magnitude(type: Type) -> Translation:
    return lambda cx, node, arguments: build.apply(Op.ABS, as_number(arguments[0], type))


def _population(type: Type) -> Translation:
    return lambda cx, node, arguments: _count_ones(cx.code.snapshot(as_number(arguments[0], type)))


def _first(cx: Context, node: Node, arguments: Sequence[Value]) -> Value:
    return arguments[0]


#: With their numbers of arguments.
_OTHERS: dict[str, tuple[int, Translation]] = {
    "abs": (1, _magnitude(Type.I32)),
    **dict.fromkeys(("labs", "llabs"), (1, _magnitude(Type.I64))),
    "popcount": (1, _population(Type.U32)),
    **dict.fromkeys(("popcountl", "popcountll"), (1, _population(Type.U64))),
    "memset": (3, _fill),
    "memcpy": (3, _copy),
    "memmove": (3, _move),
    **dict.fromkeys(("malloc", "alloca"), (1, _allocation(is_zeroed=False))),
    "calloc": (2, _allocation(is_zeroed=True)),
    "aligned_alloc": (2, _allocation(is_zeroed=False, first=1)),
    "__polyacc_assert": (1, _assert),
    "exit": (1, _stop),
    "abort": (0, _stop),
    **dict.fromkeys(("expect", "assume_aligned"), (2, _first)),
}
#: Calls that change no value. Local arrays are freed where their scope ends.
IGNORED = frozenset({"free", "__builtin_prefetch", "__builtin_unreachable", "__builtin_assume"})


def _on_floats(name: str, type: Type) -> tuple[int, Translation] | None:
    if name in _ON_FLOATS:
        count, function = _ON_FLOATS[name]
        return count, lambda cx, node, arguments: function(*(as_number(x, type) for x in arguments))
    if name in ("ldexp", "scalbn"):
        return 2, lambda cx, node, arguments: _scale(
            as_number(arguments[0], type), cx.code.snapshot(as_number(arguments[1], Type.I32))
        )
    if name == "modf":
        return 2, lambda cx, node, arguments: _split(cx, as_number(arguments[0], type), arguments[1])
    return None


def _classification(name: str) -> tuple[int, Translation] | None:
    def translate(cx: Context, node: Node, arguments: Sequence[Value]) -> Value:
        x = as_number(arguments[0])
        return _CLASSIFICATIONS[name](convert(x, evaluation_type(x.type) if x.type.is_float else Type.F64))

    return (1, translate) if name in _CLASSIFICATIONS else None


def _lookup(name: str) -> tuple[int, Translation] | None:
    stem = name.removeprefix("__builtin_")
    found = _OTHERS.get(stem) or _classification(stem) or _on_floats(stem, Type.F64)
    return found or _on_floats(stem.removesuffix("f"), Type.F32)


def is_known(name: str) -> bool:
    return name in IGNORED or name in CONSTANTS or _lookup(name) is not None


def find(name: str, argument_count: int) -> Translation:
    found = _lookup(name)
    if found and found[0] == argument_count:
        return found[1]
    if _OUTPUT.fullmatch(name):
        raise Unsupported(
            f"input and output (`{name}`) are not supported", "move the call out of this function"
        )
    if _RANDOM.fullmatch(name):
        raise Unsupported(f"`{name}` is not supported", "pass the random numbers in an array")
    raise Unsupported(f"`{name}` has no definition", "define it in this file or in a header that it includes")
