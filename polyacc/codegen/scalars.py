"""Constants, operations, conversions and math functions, for every type."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from polyacc.codegen import abi
from polyacc.codegen.text import Builder
from polyacc.ir import Const, Op, Type
from polyacc.ir.operations import COMPARISONS, PREDICATES
from polyacc.options import Options

_NARROW = {Type.F16: "half", Type.BF16: "bfloat"}
_FLOAT_NAMES = {**_NARROW, Type.F32: "float", Type.F64: "double"}
_PRECISION = {Type.F32: 24, Type.F64: 53}

_RELATIONS = {Op.EQ: "eq", Op.NE: "ne", Op.LT: "lt", Op.LE: "le", Op.GT: "gt", Op.GE: "ge"}
_INSTRUCTIONS = {
    Op.ADD: "add",
    Op.SUB: "sub",
    Op.MUL: "mul",
    Op.AND: "and",
    Op.OR: "or",
    Op.XOR: "xor",
}
_FLOAT_INTRINSICS = {
    Op.ABS: "fabs",
    Op.MINIMUM: "minimum",
    Op.MAXIMUM: "maximum",
    Op.FMIN: "minnum",
    Op.FMAX: "maxnum",
}


def narrow_float_bits(value: float, type: Type) -> int:
    """The bits of a value that float16 or bfloat16 holds exactly."""
    data = struct.pack("<e", value) if type is Type.F16 else struct.pack("<f", value)[2:]
    return int.from_bytes(data, "little")


class Scalars:
    """Emits arithmetic into a function. `in_kernel` code follows the options' GPU, real or simulated."""

    def __init__(self, builder: Builder, options: Options, in_kernel: bool) -> None:
        self._value = builder.value
        self._call = builder.call
        self._on_gpu = in_kernel and options.target == "cuda"
        #: Whether a multiplication and an addition may share one rounding.
        self.may_fuse = not options.exact
        self._stays_wide = self._on_gpu and options.ftz
        # A CPU's own flushing mode would take float64 too.
        self._flushes = in_kernel and options.ftz and options.target == "sim"

    def type(self, type: Type) -> str:
        is_bits = not type.is_float or (type in _NARROW and not self._on_gpu)
        return f"i{type.bits}" if is_bits else _FLOAT_NAMES[type]

    def stored_type(self, type: Type) -> str:
        return "i8" if type is Type.BOOL else self.type(type)

    def to_stored(self, value: str, type: Type) -> str:
        return self._value(f"zext i1 {value} to i8") if type is Type.BOOL else value

    def from_stored(self, value: str, type: Type) -> str:
        return self._value(f"icmp ne i8 {value}, zeroinitializer") if type is Type.BOOL else value

    def to_bits(self, value: str, type: Type) -> str:
        """The value as an integer of its size in memory."""
        return self._value(
            f"bitcast {self.stored_type(type)} {self.to_stored(value, type)} to i{8 * type.size}"
        )

    def from_bits(self, bits: str, type: Type) -> str:
        stored = self._value(f"bitcast i{8 * type.size} {bits} to {self.stored_type(type)}")
        return self.from_stored(stored, type)

    def constant(self, constant: Const) -> str:
        value, type = constant.value, constant.type
        if not type.is_float:
            return str(int(value))
        if type not in _NARROW:
            return f"0x{struct.pack('>d', value).hex()}"
        bits = narrow_float_bits(value, type)
        return f"0x{'H' if type is Type.F16 else 'R'}{bits:04X}" if self._on_gpu else str(bits)

    def apply(self, op: Op, type: Type, operands: Sequence[str]) -> str:
        """`type` is that of the operands."""
        if not type.is_float:
            return self._apply_to_integers(op, type, *operands)
        if op is Op.SIGN_BIT:
            return self._value(f"icmp slt i{type.bits} {self.to_bits(operands[0], type)}, 0")
        if op is Op.BITS:
            return self.cast(self.to_bits(operands[0], type), Type(f"int{type.bits}"), Type.I64)
        if type in _NARROW and op in (Op.NEG, Op.ABS) and not self._stays_wide:
            # A conversion could lose the sign of a NaN.
            bits = self.to_bits(operands[0], type)
            changed = f"xor i16 {bits}, -32768" if op is Op.NEG else f"and i16 {bits}, 32767"
            return self.from_bits(self._value(changed), type)
        result = self._apply_to_floats(op, type, *[self._widen(operand, type) for operand in operands])
        return result if op in PREDICATES else self._round(result, type)

    def regrouped(self, op: Op, type: Type, total: str, value: str) -> str:
        """A step of a float total that LLVM may reorder. A minimum or maximum must meet no NaN."""
        name = _working_type(type)
        if op in _INSTRUCTIONS:
            return self._value(f"f{_INSTRUCTIONS[op]} reassoc contract {name} {total}, {value}")
        return self._value(f"call nnan nsz {name} @llvm.{op.value}num({name} {total}, {name} {value})")

    def math(self, function: str, type: Type, operands: Sequence[str]) -> str:
        wide = [self._widen(operand, type) for operand in operands]
        if function == "nextafter" and type in _NARROW:
            start, toward = (self.to_bits(operand, type) for operand in operands)
            arguments = f"i16 {start}, i16 {toward}, float {wide[0]}, float {wide[1]}"
            return self.from_bits(self._value(f"call i16 @next_after.i16({arguments})"), type)
        return self._round(self._math(function, _working_type(type), *wide), type)

    def by_function(self, name: str, type: Type, operands: Sequence[str]) -> str:
        """Calls a function on floats of the working type."""
        wide = [self._widen(operand, type) for operand in operands]
        return self._round(self._function(name, _working_type(type), *wide), type)

    def cast(self, value: str, source: Type, target: Type) -> str:
        if source is target:
            return value
        if target is Type.BOOL:
            return self.apply(Op.NE, source, (value, self.constant(Const(0, source))))
        if source.is_float:
            wide = self._widen(value, source)
            source = Type.F64 if source is Type.F64 else Type.F32
            convert = self._float_to_float if target.is_float else self._float_to_integer
            return convert(wide, source, target)
        if target.is_float:
            return self._integer_to_float(value, source, target)
        if source.bits == target.bits:
            return value
        change = "trunc" if target.bits < source.bits else "sext" if source.is_signed else "zext"
        return self._value(f"{change} i{source.bits} {value} to i{target.bits}")

    def _function(self, name: str, type: str, *operands: str) -> str:
        return self._value(f"call {type} @{name}({', '.join(f'{type} {operand}' for operand in operands)})")

    def _select(self, condition: str, type: str, then: object, otherwise: object) -> str:
        return self._value(f"select i1 {condition}, {type} {then}, {type} {otherwise}")

    # Integers

    def _apply_to_integers(self, op: Op, type: Type, a: str, b: str = "") -> str:
        name, sign = f"i{type.bits}", "s" if type.is_signed else "u"
        if op in _INSTRUCTIONS:
            return self._value(f"{_INSTRUCTIONS[op]} {name} {a}, {b}")
        if op in COMPARISONS:
            return self._value(f"icmp {'' if op in (Op.EQ, Op.NE) else sign}{_RELATIONS[op]} {name} {a}, {b}")
        match op:
            case Op.NEG:
                return self._value(f"sub {name} zeroinitializer, {a}")
            case Op.NOT:
                return self._value(f"xor {name} {a}, -1")
            case Op.ABS:
                return self._value(f"call {name} @llvm.abs({name} {a}, i1 false)") if type.is_signed else a
            case Op.MIN | Op.MAX:
                return self._function(f"llvm.{sign}{op.value}", name, a, b)
            case Op.POW:
                exponent = self._function(f"llvm.{sign}max", name, b, "0")
                return self._function(f"power.{name}", name, a, exponent)
            case Op.SHR if type.is_signed:
                return self._value(
                    f"ashr {name} {a}, {self._function('llvm.umin', name, b, f'{type.bits - 1}')}"
                )
            case Op.SHL | Op.SHR:
                shifted = self._value(f"{'shl' if op is Op.SHL else 'lshr'} {name} {a}, {b}")
                return self._select(self._value(f"icmp ult {name} {b}, {type.bits}"), name, shifted, 0)
        return self._divide(op, type, a, b)

    def _divide(self, op: Op, type: Type, a: str, b: str) -> str:
        name, sign = f"i{type.bits}", "s" if type.is_signed else "u"
        floors = type.is_signed and op in (Op.FLOOR_DIV, Op.FLOOR_MOD)
        wants_quotient = op in (Op.FLOOR_DIV, Op.TRUNC_DIV)
        if floors and b.isdigit() and int(b).bit_count() == 1:
            shift, mask = int(b).bit_length() - 1, int(b) - 1
            return self._value(f"ashr {name} {a}, {shift}" if wants_quotient else f"and {name} {a}, {mask}")
        # The divisors that can trap, 0 and -1, leave no remainder and have the quotient a * b.
        traps = self._value(f"icmp eq {name} {b}, 0")
        if type.is_signed:
            traps = self._value(f"or i1 {traps}, {self._value(f'icmp eq {name} {b}, -1')}")
        divisor = self._select(traps, name, 1, b)
        result = self._function(f"{sign}{'div' if wants_quotient else 'rem'}.{name}", name, a, divisor)
        if floors:
            remainder = self._function(f"srem.{name}", name, a, divisor) if wants_quotient else result
            signs_differ = self._value(f"icmp slt {name} {self._value(f'xor {name} {remainder}, {b}')}, 0")
            rounded_up = self._value(
                f"and i1 {signs_differ}, {self._value(f'icmp ne {name} {remainder}, 0')}"
            )
            correction = self._select(rounded_up, name, -1 if wants_quotient else b, 0)
            result = self._value(f"add {name} {result}, {correction}")
        return (
            self._select(traps, name, self._value(f"mul {name} {a}, {b}"), result)
            if wants_quotient
            else result
        )

    # Floats

    def _flush(self, value: str) -> str:
        return self._function("flush", "float", value) if self._flushes else value

    def _keep_wide(self, value: str) -> str:
        """Under `ftz`, LLVM would narrow to 16-bit instructions that flush too, or that do not exist."""
        return self._function("llvm.arithmetic.fence", "float", value) if self._stays_wide else value

    def _widen(self, value: str, type: Type) -> str:
        """A float as an operand, in its working type."""
        if type in _NARROW:
            native = f"fpext {_NARROW[type]} {value} to float"
            value = self._value(native if self._on_gpu else f"call float @widen_{type}(i16 {value})")
            value = self._keep_wide(value)
        return value if type is Type.F64 else self._flush(value)

    def _round(self, value: str, type: Type) -> str:
        """The inverse of `_widen`, for a result."""
        value = value if type is Type.F64 else self._flush(value)
        if type not in _NARROW:
            return value
        value = self._keep_wide(value)
        native = f"fptrunc float {value} to {_NARROW[type]}"
        return self._value(native if self._on_gpu else f"call i16 @round_to_{type}(float {value})")

    def _math(self, function: str, type: str, *operands: str) -> str:
        if function in abi.INTRINSIC_MATH:
            return self._function(f"llvm.{function}", type, *operands)
        return self._call(abi.math_symbol(function, type, self._on_gpu), *operands)

    def _apply_to_floats(self, op: Op, type: Type, a: str, b: str = "") -> str:
        name = _working_type(type)
        if op in _INSTRUCTIONS:
            # LLVM narrows such arithmetic back to 16 bits, where fusing would skip a rounding.
            flags = "contract " if self.may_fuse and type not in _NARROW else ""
            return self._value(f"f{_INSTRUCTIONS[op]} {flags}{name} {a}, {b}")
        if op in COMPARISONS:
            return self._value(f"fcmp {'u' if op is Op.NE else 'o'}{_RELATIONS[op]} {name} {a}, {b}")
        match op:
            case Op.NEG:
                return self._value(f"fneg {name} {a}")
            case Op.DIV:
                return self._value(f"fdiv {name} {a}, {b}")
            case Op.IS_NAN:
                return self._value(f"fcmp uno {name} {a}, 0.0")
            case Op.IS_INF:
                size = self._function("llvm.fabs", name, a)
                return self._value(f"fcmp oeq {name} {size}, 0x7FF0000000000000")
            case Op.MIN | Op.MAX:
                wins = self._value(f"fcmp {'olt' if op is Op.MIN else 'ogt'} {name} {b}, {a}")
                return self._select(wins, name, b, a)
            case Op.FLOOR_DIV | Op.FLOOR_MOD:
                return self._function(f"{op.name.lower()}.{name}", name, a, b, self._math("fmod", name, a, b))
        return self._function(f"llvm.{_FLOAT_INTRINSICS[op]}", name, *([a, b] if b else [a]))

    # Conversions, from float32, float64 or an integer

    def _float_to_float(self, value: str, source: Type, target: Type) -> str:
        if source is Type.F32 and target is Type.F64:
            value = self._value(f"fpext float {value} to double")
        elif source is Type.F64 and target is Type.F32:
            value = self._value(f"fptrunc double {value} to float")
        elif source is Type.F64 and target in _NARROW:
            value = self._value(f"call float @to_odd_float.double(double {value})")
        return self._round(value, target)

    def _float_to_integer(self, value: str, source: Type, target: Type) -> str:
        if target.bits == 128:
            conversion = f"call i128 @to_i128.double(double {self._float_to_float(value, source, Type.F64)})"
        else:
            conversion = (
                f"fpto{'s' if target.is_signed else 'u'}i {self.type(source)} {value} to i{target.bits}"
            )
        return self._value(f"freeze i{target.bits} {self._value(conversion)}")  # out of range is poison

    def _integer_to_float(self, value: str, source: Type, target: Type) -> str:
        # Whatever float32 must round is infinite in float16, but bfloat16 must not be rounded twice.
        by_double = target is Type.F64 or (target is Type.BF16 and source.bits > _PRECISION[Type.F32])
        if source.bits == 128 or (target is Type.BF16 and source.bits > _PRECISION[Type.F64]):
            helper, wide = (
                ("to_double.i128", Type.I128) if source.is_signed else ("to_double.u128", Type.U128)
            )
            keep = 64 if target is Type.F64 else _PRECISION[Type.F64]
            value = self._value(f"call double @{helper}(i128 {self.cast(value, source, wide)}, i32 {keep})")
            return self._float_to_float(value, Type.F64, target)
        middle = Type.F64 if by_double else Type.F32
        value = self._value(
            f"{'s' if source.is_signed else 'u'}itofp i{source.bits} {value} to {self.type(middle)}"
        )
        return self._float_to_float(value, middle, target)


def _working_type(type: Type) -> str:
    return "double" if type is Type.F64 else "float"
