"""Folding, evaluating and printing, each checked against the others and against Python."""

import math

from hypothesis import given, settings
from hypothesis import strategies as st

from polyacc.ir import NOWHERE, Apply, Checked, Const, Fault, Op, Type, Var, build, walk
from polyacc.ir.evaluate import evaluate
from polyacc.ir.printer import format_expr

A, B = Var("a", Type.I64), Var("b", Type.I64)


def trees(operations, constants):
    return st.recursive(
        st.sampled_from([A, B]) | constants.map(build.const),
        lambda inner: st.builds(
            Apply, st.sampled_from(operations), st.tuples(inner, inner), st.just(Type.I64)
        ),
        max_leaves=6,
    )


EDGES = st.sampled_from([0, 1, -1, 2, 63, 64, Type.I64.min, Type.I64.max])
SMALL = st.integers(-9, 9)
IN_PYTHON = [Op.ADD, Op.SUB, Op.MUL, Op.AND, Op.OR, Op.XOR, Op.MIN, Op.MAX]


@settings(deadline=None, derandomize=True, max_examples=200)
@given(trees([*IN_PYTHON, Op.FLOOR_DIV, Op.TRUNC_DIV, Op.TRUNC_MOD, Op.SHL, Op.SHR], EDGES), EDGES, EDGES)
def test_folding_keeps_the_value(expr, a, b):
    values = {"a": a, "b": b}
    assert evaluate(walk.rewrite(expr, build.fold), values) == evaluate(expr, values)


@settings(deadline=None, derandomize=True, max_examples=200)
@given(trees(IN_PYTHON, SMALL), SMALL, SMALL)
def test_printed_text_means_the_same_to_python(expr, a, b):
    values = {"a": a, "b": b}
    assert eval(format_expr(expr), dict(values)) == evaluate(expr, values)


def test_each_language_has_its_own_division():
    operations = (Op.FLOOR_DIV, Op.FLOOR_MOD, Op.TRUNC_DIV, Op.TRUNC_MOD)
    assert [build.apply(op, -7, 2).value for op in operations] == [-4, 1, -3, -1]
    assert [build.apply(op, -7, 0).value for op in operations] == [0, 0, 0, 0]


def test_folding_keeps_faults_and_float_arithmetic():
    checked = Checked(A, build.apply(Op.NE, B, 0), Fault("ZeroDivisionError", "", NOWHERE))
    assert walk.can_fault(build.mul(checked, 0))
    assert isinstance(build.add(Var("x", Type.F64), build.const(0, Type.F64)), Apply)


def test_constants_are_equal_by_spelling():
    assert Const(0.0, Type.F64) != Const(-0.0, Type.F64)
    assert Const(math.nan, Type.F64) == Const(math.nan, Type.F64)
    assert Const(1, Type.I32) != Const(1, Type.I64)
