"""The C of each operation beside LLVM's code for it, and the extents that the model gives pointers."""

import itertools
import math
from dataclasses import dataclass, replace

import pytest

import polyacc
from polyacc import export, ir
from polyacc.cli.programs import sample_call
from polyacc.export import files
from polyacc.export.extents import extents_for
from polyacc.frontend.c import parse
from polyacc.ir import Op, Type, build, operations
from polyacc.ir.evaluate import evaluate
from polyacc.options import Options
from tests.codegen.programs import INDEX_I, N, aligned, at, line, loop, numbers, ordered, put, run, vector
from tests.export.support import STRICT, call, library, needs_a_compiler


def written(function):
    interface = export.of_python(function, [item.name for item in function.parameters])
    options = Options("cuda", exact=True)
    return {
        "f_gpu.h": files.header(interface, options),
        "f_gpu.c": files.source(interface, [], "f_gpu", options),
    }


def edges(type):
    if type.is_float:
        return [0.0, -0.0, 1.0, -7.5, 0.1, 3.0, 1e30, math.inf, -math.inf, math.nan]
    return [type.wrap(each) for each in (0, 1, -1, 3, -7, type.bits - 1, type.bits, type.min, type.max)]


def expressions(a, b):
    type = a.type
    banned = operations.INTEGER_ONLY if type.is_float else operations.FLOAT_ONLY
    constants = [ir.Const(value, type) for value in numbers(aligned(edges(type), type), type)]
    chosen = ir.Select(build.apply(Op.LT, a, b), constants[3], constants[4])
    for op in (op for op in Op if op not in banned):
        pairs = [(a,), (chosen,)] if op in operations.UNARY else [(a, b), (a, constants[3]), (chosen, chosen)]
        yield from (ir.Apply(op, operands, operations.result_type(op, type)) for operands in pairs)
    yield from constants
    yield ir.Apply(Op.SUB, (a, ir.Apply(Op.SUB, (b, ir.Apply(Op.MUL, (a, b), type)), type)), type)


@needs_a_compiler
def test_each_operation_agrees_with_native_code(tmp_path):
    types, values, body = (Type.I8, Type.U16, Type.I32, Type.U64, Type.I128, Type.F32, Type.F64), {}, []
    arrays = []
    for type in types:
        pairs = list(itertools.product(edges(type), repeat=2))
        a, b = (vector(f"{name}{type}", type, len(pairs)) for name in "ab")
        results = list(expressions(at(a, INDEX_I), at(b, INDEX_I)))
        out = build.dense_array(f"out{type}", type, [len(results), len(pairs)])
        stores = (put(at(out, row, INDEX_I), build.cast(each, type)) for row, each in enumerate(results))
        body.append(loop(INDEX_I, len(pairs), *stores))
        arrays += a, b, out
        values |= {a.name: aligned([x for x, _ in pairs], type), b.name: aligned([y for _, y in pairs], type)}
        values[out.name] = aligned([0] * len(results) * len(pairs), type)
    for name, text in written(ir.Function("f", line(1), tuple(arrays), tuple(body))).items():
        (tmp_path / name).write_text(text)
    checks = ("-fsanitize=undefined", "-fsanitize-undefined-trap-on-error")
    built = library(
        tmp_path / "f.so", *STRICT, "-O0", *checks, "-I", export.__path__[0], tmp_path / "f_gpu.c"
    )
    got = {name: aligned(value) for name, value in values.items()}
    call(built.f, *got.values())
    run(ordered(arrays, *body), **values)
    for array in arrays:
        actual, expected = (numbers(each[array.name], array.type) for each in (got, values))
        if array.type.is_float:  # LLVM fuses a multiplication and a subtraction
            expected = pytest.approx(expected, rel=1e-6, nan_ok=True)
        assert actual == expected, array.name


def test_a_node_that_it_does_not_know_is_refused_with_its_place():
    @dataclass(frozen=True)
    class Novel(ir.Barrier):
        pass

    function = ir.Function("f", line(1), (N,), (Novel(position=line(7)),))
    with pytest.raises(polyacc.CompileError, match=r"kernel.py:7.*`Novel` cannot be exported"):
        written(function)
    with pytest.raises(polyacc.CompileError, match="`Geometry` cannot be exported"):
        written(replace(function, body=(put(INDEX_I, ir.Geometry("thread", 0)),)))


def test_extents_end_at_the_last_element_that_the_loops_reach(tmp_path):
    subscripts = {
        "a": "2 * i + j + 1",
        "b": "(n - 1 - i) * ld + j",
        "c": "i * (i + 1) / 2 + j",
        "d": "j * n - j * (j - 1) / 2 + i - j",
        "e": "(i + 1) % n",
        "g": "j * ld + (i - j)",
    }
    (tmp_path / "f.c").write_text(
        f"double f(int n, int ld, {', '.join(f'double *{name}' for name in subscripts)}) {{ double s = 0;"
        "for (int i = 0; i < n; i++) for (int j = 0; j <= i; j++)"
        f"s += {' + '.join(f'{name}[{index}]' for name, index in subscripts.items())}; return s; }}"
    )
    source = parse(tmp_path / "f.c").source("f")
    formulas, _ = extents_for(export.of_c(source), sample_call(source, ["n=100", "ld=200"]).values, {})
    for n, ld in ((0, 5), (1, 1), (7, 9), (12, 40)):
        points = [{"n": n, "ld": ld, "i": i, "j": j} for i in range(n) for j in range(i + 1)]
        reached = [
            max((eval(index.replace("/", "//"), point) + 1 for point in points), default=0)
            for index in subscripts.values()
        ]
        assert [evaluate(formula, {"n": n, "ld": ld}) for formula in formulas.values()] == reached
