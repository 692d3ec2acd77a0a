"""Every operation, conversion and math function, for every type, on edge values."""

import itertools
import math
import re
from fractions import Fraction

import ml_dtypes
import mpmath
import numpy as np
import pytest

from polyacc import ir
from polyacc.ir import Op, Type, build
from polyacc.ir import operations as ops
from polyacc.ir.evaluate import evaluate
from tests.codegen.programs import (
    INDEX_I,
    N,
    aligned,
    assembled,
    at,
    call,
    compiled,
    dtype,
    launched,
    loop,
    numbers,
    ordered,
    put,
    run,
    vector,
)

FLOATS = [type for type in Type if type.is_float]
every_type = pytest.mark.parametrize("type", Type, ids=str)
both_targets = pytest.mark.parametrize("target", ["cpu", "sim"])

FLOAT_OPS = {
    Op.NEG: np.negative,
    Op.ABS: np.abs,
    Op.IS_NAN: np.isnan,
    Op.IS_INF: np.isinf,
    Op.SIGN_BIT: np.signbit,
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: np.divide,
    Op.FLOOR_DIV: np.floor_divide,
    Op.FLOOR_MOD: np.remainder,
    Op.MIN: lambda a, b: np.where(b < a, b, a),
    Op.MAX: lambda a, b: np.where(b > a, b, a),
    Op.MINIMUM: np.minimum,
    Op.MAXIMUM: np.maximum,
    Op.FMIN: np.fmin,
    Op.FMAX: np.fmax,
    Op.EQ: np.equal,
    Op.NE: np.not_equal,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.GT: np.greater,
    Op.GE: np.greater_equal,
}
PICK_EITHER_ZERO = {Op.MINIMUM, Op.MAXIMUM, Op.FMIN, Op.FMAX}


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def nearest(value, type):
    """The float of this type that is nearest to a number, with ties to even."""
    if value == 0 or (isinstance(value, float) and not math.isfinite(value)):
        return float(value)
    info = ml_dtypes.finfo(dtype(type))
    exponent = (abs(value).bit_length() if isinstance(value, int) else math.frexp(value)[1]) - 1
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    size = round(abs(Fraction(value)) / unit) * unit
    return math.copysign(math.inf if size > float(info.max) else float(size), value)


def edges(type):
    if type.is_float:
        info = ml_dtypes.finfo(dtype(type))
        sizes = [
            0,
            info.smallest_subnormal,
            info.tiny,
            0.1,
            0.5,
            1,
            1.5,
            2.5,
            3,
            7,
            1e4,
            1e22,
            info.max,
            math.inf,
        ]
        return [math.nan, *(sign * nearest(float(size), type) for size in sizes for sign in (1.0, -1.0))]
    half = 1 << type.bits // 2
    values = [0, 1, -1, 2, 3, -7, 8, type.bits - 1, type.bits, half - 1, half, half + 3, -half, type.max // 3]
    return sorted({type.wrap(value) for value in (*values, type.min, type.min + 1, type.max - 1, type.max)})


def near_ties(type):
    """Values on and beside the midpoints of each float type, where rounding twice goes wrong."""
    values = [
        sign * ((1 << top) + (odd << top - precision) + nudge)
        for precision in (8, 11, 24, 53)
        for top in (14, 30, 52, 62, 63, 100, 127)
        for odd, nudge, sign in itertools.product((1, 3), (-1, 0, 1), (1, -1))
        if top >= precision
    ]
    if type.is_float:
        return [
            nearest(value * scale, type) for value in values for scale in (1.0, 2.0**-50, 2.0**-76, 2.0**-180)
        ]
    return [value for value in values if type.min <= value <= type.max]


def elementwise(type, arity, make):
    """A kernel that stores each of `make(operands)` in an array of its own."""
    inputs = [vector(f"in{place}", type) for place in range(arity)]
    exprs = make([at(array, INDEX_I) for array in inputs])
    outputs = [vector(f"out{place}", expr.type) for place, expr in enumerate(exprs)]
    stores = [put(at(array, INDEX_I), expr) for array, expr in zip(outputs, exprs, strict=True)]
    return launched([*inputs, *outputs, N], loop(INDEX_I, N, *stores, keep_rolled=True))


def results(program, target, columns, **options):
    """128-bit arrays are only 8-byte aligned here, as NumPy's may be."""
    count, arrays = len(columns[0]), program.parameters[:-1]
    contents = [*columns, *[[0] * count] * (len(arrays) - len(columns))]
    values = {a.name: aligned(column, a.type, offset=8) for a, column in zip(arrays, contents, strict=True)}
    call(compiled(program, target, **options), values | {"n": count})
    return [numbers(values[array.name], array.type) for array in arrays[len(columns) :]]


def mismatches(operands, got, wanted, spell=repr):
    return [row for row in zip(operands, got, wanted, strict=True) if spell(row[1]) != spell(row[2])][:5]


def operations_of(type):
    if type is Type.BOOL:
        return [op for op in Op if op in ops.BITWISE | ops.COMPARISONS]
    return [op for op in Op if op not in (ops.INTEGER_ONLY if type.is_float else ops.FLOAT_ONLY)]


def all_operations(operands):
    return [
        build.apply(op, *operands[: 1 if op in ops.UNARY else 2]) for op in operations_of(operands[0].type)
    ]


def all_casts(operands):
    return [ir.Cast(operands[0], type) for type in Type]


def all_math(operands):
    return [
        ir.Call(name, tuple(operands[:arity]), operands[0].type) for name, arity in ops.MATH_FUNCTIONS.items()
    ]


def working(values, type):
    return np.array(values, np.float64 if type is Type.F64 else np.float32)


@both_targets
@every_type
def test_operations(type, target):
    pairs = list(itertools.product(edges(type), repeat=2))
    columns = list(zip(*pairs, strict=True))
    found = results(elementwise(type, 2, all_operations), target, columns)
    for op, got in zip(operations_of(type), found, strict=True):
        arity = 1 if op in ops.UNARY else 2
        if op is Op.BITS:
            wanted, spell = np.array(columns[0], dtype(type)).view(f"i{type.size}").tolist(), int
        elif type.is_float:
            wanted = FLOAT_OPS[op](*[working(column, type) for column in columns[:arity]])
            wanted = wanted.tolist() if op in ops.PREDICATES else numbers(wanted.astype(dtype(type)), type)
            spell = (lambda value: repr(value + 0.0)) if op in PICK_EITHER_ZERO else repr
        else:
            expr = build.apply(op, *[ir.Var(name, type) for name in "ab"[:arity]])
            wanted, spell = [evaluate(expr, {"a": a, "b": b}) for a, b in pairs], int
        assert not mismatches(pairs, got, wanted, spell), op


@pytest.mark.parametrize("type", [Type.I8, Type.I64, Type.U64, Type.I128, Type.U128], ids=str)
def test_division_by_constants_and_of_random_numbers(type):
    divisions = (Op.FLOOR_DIV, Op.FLOOR_MOD, Op.TRUNC_DIV, Op.TRUNC_MOD)
    constants = [build.const(value, type) for value in (0, -1, 1, 3, 8, -8, type.min, type.max)]

    def divide(operands):
        return [ir.Apply(op, (operands[0], by), type) for by in (operands[1], *constants) for op in divisions]

    random = np.random.default_rng(0)
    columns = [
        edges(type) + [type.wrap(int.from_bytes(random.bytes(16)) >> shift % 128) for shift in shifts]
        for shifts in (range(0, 900, 3), range(0, 2100, 7))
    ]
    found = results(elementwise(type, 2, divide), "cpu", columns)
    for expr, got in zip(divide([ir.Var(name, type) for name in "ab"]), found, strict=True):
        assert got == [evaluate(expr, {"a": a, "b": b}) for a, b in zip(*columns, strict=True)], expr


def converted(value, source, type):
    """None where any value will do."""
    if type is Type.BOOL:
        return value != 0
    if type.is_float:
        return nearest(value, type)
    if not source.is_float:
        return type.wrap(value)
    return int(value) if math.isfinite(value) and type.min <= int(value) <= type.max else None


@both_targets
@every_type
def test_casts(type, target):
    values = edges(type) + near_ties(type)
    for into, got in zip(Type, results(elementwise(type, 1, all_casts), target, [values]), strict=True):
        wanted = [converted(value, type, into) for value in values]
        wanted = [found if value is None else value for value, found in zip(wanted, got, strict=True)]
        assert not mismatches(values, got, wanted), into


@pytest.mark.parametrize("type", [Type.F16, Type.BF16], ids=str)
def test_every_16_bit_float_and_every_midpoint_converts(type):
    values = np.arange(1 << 16, dtype=np.uint16).view(dtype(type))
    (wide,) = results(
        elementwise(type, 1, lambda operands: [ir.Cast(operands[0], Type.F32)]), "cpu", [values]
    )
    np.testing.assert_array_equal(wide, values.astype(np.float32))
    wide = values.astype(np.float32)
    middles = wide[:-1] / 2 + wide[1:] / 2
    given = np.concatenate([wide, middles, np.nextafter(middles, 0), np.nextafter(middles, 2 * middles)])
    (narrow,) = results(
        elementwise(Type.F32, 1, lambda operands: [ir.Cast(operands[0], type)]), "cpu", [given]
    )
    np.testing.assert_array_equal(narrow, given.astype(dtype(type)).astype(np.float32))


def by_python(function, at_poles=math.nan):
    def total(*operands):
        try:
            return function(*operands)
        except (ValueError, OverflowError):
            return at_poles

    return np.vectorize(total, otypes=[float])


MATH = {
    **{name: getattr(np, name.replace("a", "arc", 1), None) for name in ops.MATH_FUNCTIONS if name[0] == "a"},
    "erf": by_python(math.erf),
    "erfc": by_python(math.erfc),
    "tgamma": by_python(math.gamma),
    "lgamma": by_python(math.lgamma, math.inf),
    "round": lambda x: np.copysign(np.trunc(x) + np.sign(x) * (np.abs(x - np.trunc(x)) >= 0.5), x),
    "remainder": by_python(math.remainder),
    "fdim": lambda a, b: np.where(a <= b, 0, a - b),
    "fma": by_python(lambda a, b, c: float(mpmath.fadd(mpmath.fmul(a, b, exact=True), c))),
}


@both_targets
@pytest.mark.parametrize("type", FLOATS, ids=str)
def test_math_functions(type, target):
    rows = [(a, b, -1.5) for a, b in itertools.product(edges(type), repeat=2)]
    columns = [np.array(column) for column in zip(*rows, strict=True)]
    found = results(elementwise(type, 3, all_math), target, columns)
    info = ml_dtypes.finfo(dtype(type))
    for (name, arity), got in zip(ops.MATH_FUNCTIONS.items(), found, strict=True):
        if name == "nextafter":
            wanted = np.nextafter(*[column.astype(dtype(type)) for column in columns[:2]]).astype(float)
            np.testing.assert_array_equal(got, wanted)
            continue
        wanted = (MATH.get(name) or getattr(np, name))(*columns[:arity])
        known = ~np.isnan(wanted) if name == "tgamma" else slice(None)  # Python raises at its poles
        np.testing.assert_allclose(
            np.array(got)[known],
            wanted.astype(dtype(type)).astype(float)[known],
            rtol=(1 if type.size == 2 else 64) * float(info.eps),
            atol=float(info.smallest_subnormal),
            err_msg=name,
        )


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize(
    ("type", "ftz"), [*((t, False) for t in Type), *((t, True) for t in FLOATS)], ids=str
)
@pytest.mark.sampled(3)
def test_everything_assembles(type, ftz, arch):
    def everything(operands):
        constants = [ir.Const(value, type) for value in edges(type)[:4]]
        return (
            all_operations(operands)
            + all_casts(operands)
            + constants
            + (all_math(operands) if type.is_float else [])
        )

    ptx = assembled(elementwise(type, 3, everything), arch, ftz=ftz)
    assert ".extern .func" not in ptx
    assert not re.search(r"\.ftz\.b?f16\s", ptx)


@every_type
def test_constants_parameters_and_results_keep_every_value(type):
    values = [bool(value) if type is Type.BOOL else value for value in edges(type)]
    padding, given = ir.Var("padding", Type.I8), ir.Var("given", type)
    outputs = [ir.Var(f"r{place}", type) for place in range(len(values) + 1)]
    copies = map(put, outputs, [given, *(ir.Const(value, type) for value in values)])
    executable = compiled(ordered([padding, given], *copies, results=outputs))
    for value in values:
        assert repr(list(executable.run({"padding": -1, "given": value}).results.values())) == repr(
            [value, *values]
        )


def test_any_byte_but_zero_is_true():
    flags, total = vector("flags", Type.BOOL), ir.Var("total", Type.I64)
    both = build.cast(build.apply(Op.AND, at(flags, INDEX_I), at(flags, 0)), Type.I64)
    program = ordered(
        [flags, N], put(total, 0), loop(INDEX_I, N, ir.Update(total, Op.ADD, both)), results=[total]
    )
    assert run(program, flags=np.array([2, 1, 0, 255, 128], np.uint8), n=5).results == {"total": 4}


def multiply_add(operands):
    return [build.add(build.mul(operands[0], operands[1]), operands[2])]


@both_targets
def test_exact_code_does_not_fuse(target):
    columns = [[1 + 2.0**-30], [1 - 2.0**-30], [-1.0]]
    assert results(elementwise(Type.F64, 3, multiply_add), target, columns, exact=True) == [[0.0]]


def test_ptx_fuses_unless_it_is_exact_or_would_skip_a_narrow_rounding():
    assert "fma.rn.f32" in assembled(elementwise(Type.F32, 3, multiply_add))
    assert "fma" not in assembled(elementwise(Type.F32, 3, multiply_add), exact=True)
    assert "fma" not in assembled(elementwise(Type.F16, 3, multiply_add))
    assert "fma" not in assembled(elementwise(Type.BF16, 3, multiply_add))


def test_ftz_flushes_float32_in_gpu_kernels_only():
    tiny = 2.0**-130
    columns = [[tiny, 2.0**-100, -tiny], [2.0**20, 2.0**-30, 1.0], [0.0, 0.0, -0.0]]
    single, double = (elementwise(type, 3, multiply_add) for type in (Type.F32, Type.F64))
    kept = [[2.0**-110, tiny, -tiny]]
    assert repr(results(single, "sim", columns, ftz=True)) == "[[0.0, 0.0, -0.0]]"
    assert results(single, "sim", columns) == results(single, "cpu", columns, ftz=True) == kept
    assert results(double, "sim", [[5e-324], [1.0], [0.0]], ftz=True) == [[5e-324]]
    assert ".ftz" not in assembled(single)
    assert "fma.rn.ftz.f32" in assembled(single, ftz=True)


def test_square_roots_and_quotients_are_correctly_rounded_on_a_gpu():
    def make(operands):
        roots = [ir.Call("sqrt", (operands[0],), Type.F32), ir.Call("hypot", tuple(operands), Type.F32)]
        return [*roots, build.apply(Op.DIV, *operands)]

    assert "approx" not in assembled(elementwise(Type.F32, 2, make))
