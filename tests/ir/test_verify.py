import pytest

from polyacc.ir import (
    NOWHERE,
    Allocate,
    Apply,
    Assign,
    Barrier,
    Block,
    Call,
    Const,
    Exit,
    For,
    Function,
    Geometry,
    If,
    Kernel,
    Launch,
    Load,
    LoadPack,
    Op,
    Program,
    Type,
    Update,
    Var,
    build,
)
from polyacc.ir.verify import InvalidIR, verify_function, verify_program

N, K, X = Var("n", Type.I64), Var("k", Type.I64), Var("x", Type.F32)
A = build.dense_array("a", Type.F32, [N])
ZERO, ONE, HALF = build.const(0), build.const(1), build.const(0.5, Type.F32)
FIRST = Load(A, (ZERO,))
LOCAL = build.dense_array("t", Type.F32, [4])


def loop(*body):
    return For(K, ZERO, N, ONE, body)


def function(*body):
    return Function("f", NOWHERE, (A, N), body)


def test_accepts_a_well_formed_function():
    body = Block("out", (loop(Assign(X, Load(A, (K,))), If(build.apply(Op.GT, X, HALF), (Exit("out"),))),))
    assert verify_function(function(body)) is None


FAULTY = {
    "mixed assignment": ("wrong types", [Assign(X, ONE)]),
    "mixed operands": ("wrong types in", [Assign(X, Apply(Op.ADD, (HALF, ONE), Type.F32))]),
    "bits of a float": ("wrong types in", [Assign(X, Apply(Op.AND, (HALF, HALF), Type.F32))]),
    "true division of integers": ("wrong types in", [Assign(K, Apply(Op.DIV, (N, N), Type.I64))]),
    "constant out of range": ("wrong types in", [Assign(Var("b", Type.U8), Const(256, Type.U8))]),
    "missing operand": ("wrong types in", [Assign(X, Call("pow", (HALF,), Type.F32))]),
    "too many indices": ("wrong types in", [Assign(X, Load(A, (ZERO, ZERO)))]),
    "integer condition": ("wrong types", [If(N, ())]),
    "atomic scalar": ("wrong types", [Update(X, Op.ADD, HALF, atomic=True)]),
    "unassigned variable": ("x is unknown", [Assign(FIRST, X)]),
    "counter after its loop": ("k is unknown", [loop(), Assign(Load(A, (K,)), HALF)]),
    "array after its body": ("t is unknown", [loop(Allocate(LOCAL)), Assign(Load(LOCAL, (ZERO,)), HALF)]),
    "one name twice": ("two x", [Assign(X, HALF), Assign(Var("x", Type.I64), ONE)]),
    "assigned parameter": ("a parameter or counter is assigned", [Assign(N, ONE)]),
    "nested counter": ("a counter in use", [loop(loop())]),
    "stray exit": ("an exit outside its block", [Block("a", ()), Exit("a")]),
    "barrier": ("a statement that does not belong", [Barrier()]),
    "thread index": ("an expression that does not belong", [Assign(K, Geometry("thread", 0))]),
}


@pytest.mark.parametrize("name", FAULTY)
def test_rejects_a_function_with(name):
    message, body = FAULTY[name]
    with pytest.raises(InvalidIR, match=message):
        verify_function(function(*body))


@pytest.mark.parametrize(
    ("message", "kernel"),
    [
        ("an unknown kernel", Kernel("other", "map", (), ())),
        ("a is unknown", Kernel("k", "map", (), (Assign(FIRST, HALF),))),
        ("shared memory", Kernel("k", "map", (), (), 32, (build.dense_array("s", Type.F64, [1 << 20]),))),
        ("not constant", Kernel("k", "map", (N,), (Allocate(build.dense_array("t", Type.F32, [N])),))),
        ("wrong types", Kernel("k", "map", (A,), (LoadPack((X, X, X), FIRST),))),
    ],
)
def test_rejects_a_program(message, kernel):
    with pytest.raises(InvalidIR, match=message):
        verify_program(Program("f", (A, N), (Launch("k", (ONE,) * 3, (ONE,) * 3),), (kernel,)))
