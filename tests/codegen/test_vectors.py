"""The description of the processor, and loops that are marked as independent."""

import re

import numpy as np
import pytest

from polyacc import ir
from polyacc.codegen import generate, llvm
from polyacc.ir import Op, Type, build
from polyacc.lower.totals import unless_nan
from polyacc.options import Options
from polyacc.processors import linux_caches, this_processor, vector_unit
from tests.codegen.programs import INDEX_I, N, at, call, compiled, kernel, launch, loop, put, vector

X, OUT = vector("x", Type.F64), vector("out", Type.F64)
TOTAL = ir.Var("total", Type.F64)


def in_one_thread(parameters, *body):
    return ir.Program("p", tuple(parameters), (launch(),), (kernel(parameters, *body),))


def optimised(program, **options):
    with llvm.parsed(generate(program, Options("cpu", **options)).device_llvm, llvm.this_cpu()) as unit:
        unit.optimise(2, unroll=True, vectorise=True)
        return str(unit.module)


def reduction(op, value, flipped=False):
    step = loop(INDEX_I, N, ir.Update(TOTAL, op, value, flipped), independent=True)
    return in_one_thread([X, OUT, N], put(TOTAL, at(OUT, 0)), step, put(at(OUT, 0), TOTAL))


def reduced(executable, start, values):
    out = np.array([start], np.float64)
    outcome = call(executable, {"x": np.array(values, np.float64), "out": out, "n": len(values)})
    return outcome.raised or out[0]


def test_vector_units_and_caches(tmp_path):
    assert vector_unit(["avx", "avx2", "avx512f"], is_arm=False) == (64, 32)
    assert vector_unit(["avx", "avx2"], is_arm=False) == (32, 16)
    assert vector_unit([], is_arm=True) == (16, 32)
    caches = [("Data", 1, "48K"), ("Instruction", 1, "32K"), ("Unified", 2, "2048K"), ("Unified", 3, "")]
    for number, facts in enumerate(caches):
        (tmp_path / f"index{number}").mkdir()
        for name, fact in zip(("type", "level", "size"), facts, strict=True):
            (tmp_path / f"index{number}" / name).write_text(f"{fact}\n")
    assert linux_caches(tmp_path) == {1: 48 << 10, 2: 2 << 20}
    assert linux_caches(tmp_path / "hidden") == {}
    assert Options("cpu").processor == this_processor()


def test_an_independent_loop_is_vectorised_without_a_test_for_overlap():
    shift = ir.Var("shift", ir.INDEX)
    move = put(at(X, INDEX_I), at(X, build.add(INDEX_I, shift)))
    doubled = put(move.target, build.add(move.value, move.value))
    text = optimised(in_one_thread([X, N, shift], loop(INDEX_I, N, doubled, independent=True)))
    assert re.search(r"fadd contract <\d+ x double>", text)
    assert "memcheck" not in text


@pytest.mark.parametrize(("op", "reference"), [(Op.ADD, np.sum), (Op.MIN, np.min), (Op.MAX, np.max)])
def test_totals_are_regrouped_unless_exact(op, reference):
    program, values = reduction(op, at(X, INDEX_I)), np.random.default_rng(0).integers(-99, 99, 103)
    assert "llvm.vector.reduce" in optimised(program)
    assert not re.search("reassoc|nnan", optimised(program, exact=True))
    assert reduced(compiled(program), 5, values) == reference([5, *values])


def test_a_regrouped_minimum_treats_nan_as_the_source_does():
    values = [np.nan, *range(70, 3, -1), np.nan]
    plain = compiled(reduction(Op.MIN, at(X, INDEX_I)))
    assert reduced(plain, 9, values) == 4
    assert np.isnan(reduced(plain, np.nan, values))
    program = reduction(Op.MIN, unless_nan(at(X, INDEX_I), at(X, INDEX_I), ir.NOWHERE), flipped=True)
    assert "llvm.vector.reduce.fmin" in optimised(program)
    flipped = compiled(program)
    assert reduced(flipped, 9, values[1:-1]) == 4
    assert reduced(flipped, 9, values[1:]).fault.kind == ir.REDO_IN_ORDER
