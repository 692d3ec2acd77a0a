"""The operations. Each is total: it has a value for all operands and never traps."""

from __future__ import annotations

from enum import Enum

from polyacc.ir.types import Type


class Op(Enum):
    """All operands have one type. `result_type` gives that of the result.

    Integer arithmetic wraps. Arithmetic on float16 and bfloat16 is done in float32 and rounded once.
    On bool there are only NOT, AND, OR, XOR and the comparisons.
    """

    NEG = "neg"
    ABS = "abs"
    NOT = "not"  # every bit of an integer, or a bool
    IS_NAN = "isnan"
    IS_INF = "isinf"
    SIGN_BIT = "signbit"
    BITS = "bits"  # floats only: the encoding as a signed integer

    ADD = "+"
    SUB = "-"
    MUL = "*"
    DIV = "/"  # floats only
    # C's integer division. A divisor of 0 gives 0, and MIN / -1 wraps.
    TRUNC_DIV = "trunc_div"
    TRUNC_MOD = "trunc_mod"
    # NumPy's floor_divide and remainder, on integers (a divisor of 0 gives 0) and on floats.
    FLOOR_DIV = "//"
    FLOOR_MOD = "%"
    POW = "**"  # integers only; a negative exponent counts as 0

    AND = "&"
    OR = "|"
    XOR = "^"
    # A count that is negative, or the width or more, shifts everything out.
    SHL = "<<"
    SHR = ">>"

    MIN = "min"  # Python's: b if b < a else a
    MAX = "max"  # Python's: b if b > a else a
    MINIMUM = "minimum"  # floats only: NaN if either is
    MAXIMUM = "maximum"
    FMIN = "fmin"  # floats only: NaN if both are
    FMAX = "fmax"

    EQ = "=="
    NE = "!="  # the only comparison that holds for NaN
    LT = "<"
    LE = "<="
    GT = ">"
    GE = ">="

    def __repr__(self) -> str:
        return self.name


UNARY = frozenset({Op.NEG, Op.ABS, Op.NOT, Op.IS_NAN, Op.IS_INF, Op.SIGN_BIT, Op.BITS})
COMPARISONS = frozenset({Op.EQ, Op.NE, Op.LT, Op.LE, Op.GT, Op.GE})
PREDICATES = COMPARISONS | {Op.IS_NAN, Op.IS_INF, Op.SIGN_BIT}
FLOAT_ONLY = frozenset(
    {Op.IS_NAN, Op.IS_INF, Op.SIGN_BIT, Op.BITS, Op.DIV, Op.MINIMUM, Op.MAXIMUM, Op.FMIN, Op.FMAX}
)
BITWISE = frozenset({Op.NOT, Op.AND, Op.OR, Op.XOR})
INTEGER_ONLY = BITWISE | {Op.TRUNC_DIV, Op.TRUNC_MOD, Op.POW, Op.SHL, Op.SHR}


def result_type(op: Op, operand: Type) -> Type:
    return Type.BOOL if op in PREDICATES else Type.I64 if op is Op.BITS else operand


#: The functions of C's math.h that `Call` may name, with their numbers of operands.
MATH_FUNCTIONS: dict[str, int] = {
    **dict.fromkeys(("sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"), 1),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan"), 1),
    **dict.fromkeys(("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"), 1),
    **dict.fromkeys(("erf", "erfc", "tgamma", "lgamma", "floor", "ceil", "trunc", "rint", "round"), 1),
    **dict.fromkeys(("pow", "atan2", "hypot", "fmod", "remainder", "copysign", "nextafter", "fdim"), 2),
    "fma": 3,
}
