"""Host programs: control flow, faults, memory and interruption."""

import os
import pickle
import signal
import threading

import numpy as np
import pytest

from polyacc import ir
from polyacc.codegen import generate
from polyacc.ir import Op, Type, build
from polyacc.ir.verify import InvalidIR
from polyacc.options import Options
from polyacc.runtime.executable import Executable
from tests.codegen.programs import (
    INDEX_I,
    INDEX_J,
    N,
    assembled,
    at,
    call,
    compiled,
    fault,
    kernel,
    launch,
    launched,
    less,
    loop,
    ordered,
    put,
    run,
    vector,
)

A = vector("a")
X, Y, START, STOP, STEP = (ir.Var(name, Type.I64) for name in ("x", "y", "start", "stop", "step"))
LOW, HIGH = Type.I64.min, Type.I64.max
RANGES = [
    (0, 10),
    (10, 0),
    (3, 3),
    (-7, 8),
    (HIGH - 5, HIGH),
    (HIGH, HIGH - 5),
    (LOW + 5, LOW),
    (LOW, LOW + 5),
]


def increment(variable):
    return ir.Update(variable, Op.ADD, build.const(1))


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("step", [1, -1, 3, -4, 2**62, HIGH, LOW])
def test_a_loop_is_pythons_range(step, is_constant):
    body = loop(
        INDEX_I, STOP, put(at(A, X), INDEX_I), increment(X), start=START, step=step if is_constant else STEP
    )
    executable = compiled(ordered([A, START, STOP, STEP], put(X, 0), body, results=[X]))
    for start, stop in RANGES + ([(LOW, HIGH), (HIGH, LOW)] if abs(step) > 4 else []):
        a = np.zeros(16, np.int64)
        count = call(executable, {"a": a, "start": start, "stop": stop, "step": step}).results["x"]
        assert a[:count].tolist() == list(range(start, stop, step))


def test_a_long_loop_makes_every_trip():
    executable = compiled(
        ordered([N], put(X, 0), loop(INDEX_I, N, ir.Update(X, Op.ADD, INDEX_I), step=3), results=[X])
    )
    for n in (3 * 2**20, 3 * 2**20 + 1, 10**7):
        assert executable.run({"n": n}).results == {"x": sum(range(0, n, 3))}


def test_a_stride_or_an_argument_that_nothing_supplies_is_refused():
    strided = ir.Array("a", Type.I64, (N,), (STEP,))
    for parameters in ([strided], [strided, STEP]):
        program = ir.Program("p", (strided,), (launch(),), (kernel(parameters, put(at(strided, 1), 0)),))
        with pytest.raises(InvalidIR, match="nothing assigns step"):
            generate(program, Options("cpu"))


def test_a_program_of_many_loops_is_split_into_functions():
    odd, problem = ir.Var("odd", Type.BOOL), fault("IndexError")

    def nest(k):
        step = ir.Update(at(A, ir.Subscript(INDEX_J, N, False, problem)), Op.ADD, build.add(X, INDEX_I))
        return loop(INDEX_J, STOP, step, increment(X), put(odd, build.negate(odd)), start=k % 2)

    leave = loop(INDEX_J, STOP, ir.If(less(200, X), (ir.Exit("all"),)))
    host = (put(X, 0), put(odd, 0), ir.Block("all", (loop(INDEX_I, 9, *map(nest, range(21)), leave),)))
    executable = compiled(ordered([A, N, STOP], *host, results=[X, odd]))
    assert executable.code.host_llvm.count("call i32 @nest.") == 21

    wanted, x = [0] * 5, 0
    for i in range(3):
        for k in range(21):
            for j in range(k % 2, 5):
                wanted[j] += x + i
                x += 1
    a = np.zeros(5, np.int64)
    assert call(executable, {"a": a, "n": 5, "stop": 5}).results == {"x": x, "odd": x % 2 == 1}
    assert a.tolist() == wanted
    assert call(executable, {"a": a, "n": 4, "stop": 5}).raised.subscript == (4, 4)


def test_a_loops_bounds_are_evaluated_once():
    assert run(ordered([], put(X, 3), loop(INDEX_I, X, increment(X)), results=[X])).results == {"x": 6}


def test_an_exit_leaves_the_nearest_block_with_its_label():
    inner = ir.Block("b", (ir.If(less(X, 3), (ir.Exit("b"), increment(Y))), increment(Y)))
    outer = ir.Block("b", (ir.While(build.TRUE, (increment(X), inner, ir.If(less(4, X), (ir.Exit("b"),)))),))
    assert run(ordered([], put(X, 0), put(Y, 0), outer, results=[X, Y])).results == {"x": 5, "y": 3}


def test_a_select_evaluates_one_arm():
    problem = fault()
    executable = compiled(
        ordered([N], put(X, build.select(less(N, 0), ir.Checked(N, build.FALSE, problem), N)), results=[X])
    )
    assert executable.run({"n": 4})[:2] == ({"x": 4}, None)
    assert executable.run({"n": -4}).raised.fault == problem


@pytest.mark.parametrize("from_end", [False, True])
def test_subscripts(from_end):
    executable = compiled(
        ordered([N, Y], put(X, ir.Subscript(Y, N, from_end, fault("IndexError"))), results=[X])
    )
    for index in (LOW, -4, -3, -1, 0, 2, 3, HIGH):
        outcome = executable.run({"n": 3, "y": index})
        if (-3 if from_end else 0) <= index < 3:
            assert outcome[:2] == ({"x": index % 3}, None)
        else:
            assert outcome.raised.subscript == (index, 3)
    assert executable.run({"n": -1, "y": 0}).raised


def test_a_check_stops_the_program_and_names_its_fault():
    first, second = fault(message="first"), fault("AssertionError")
    program = ordered(
        [A, N], ir.Check(less(0, N), first), put(at(A, 0), 1), ir.Check(less(1, N), second), put(at(A, 0), 2)
    )
    for n, problem in enumerate([first, second]):
        a = np.zeros(1, np.int64)
        raised = run(program, a=a, n=n).raised
        assert (raised.fault, raised.subscript, a[0]) == (problem, None, n)


def test_an_update_is_done_in_the_values_type():
    small = vector("a", Type.I8)
    a = np.array([100, 7], np.int8)
    scale = ir.Update(at(small, 0), Op.MUL, build.const(0.5, Type.F64))
    run(ordered([small], scale, ir.Update(at(small, 1), Op.SUB, build.const(300), flipped=True)), a=a)
    assert a.tolist() == [50, Type.I8.wrap(293)]


def test_arrays_that_may_overlap_are_updated_in_order():
    b, a = vector("b"), np.zeros(100, np.int64)
    run(
        ordered([A, b, N], loop(INDEX_I, N, put(at(b, INDEX_I), build.add(at(A, INDEX_I), 1)))),
        a=a,
        b=a[1:],
        n=99,
    )
    assert a.tolist() == list(range(100))


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_tables_of_constants(target):
    contents = b'@free"; $T %a->b\0\\\n  '
    table = build.dense_array("t", Type.U8, [len(contents)], contents)
    copy = put(at(A, INDEX_I), build.cast(at(table, INDEX_I), Type.I64))
    for program in (ordered([A, N], loop(INDEX_I, N, copy)), launched([A, N], loop(INDEX_I, N, copy))):
        a = np.zeros(len(contents), np.int64)
        run(program, target, a=a, n=len(a))
        assert bytes(a.tolist()) == contents
    assert ".global .align 16" in assembled(program)


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_names_are_only_text(target):
    names = [
        "",
        "0",
        "call",
        "entry.",
        "t.1",
        "é",
        "è",
        'a"\n; ret',
        "@free",
        "%x->fault",
        "$Status",
        "x#1",
        "x#2",
        "next",
    ]
    variables, array = [ir.Var(name, Type.I64) for name in names], vector("} ☃\0")
    program = launched([*variables, array], loop(INDEX_I, 1, put(at(array, 0), build.add(*variables))))
    a = np.zeros(1, np.int64)
    call(compiled(program, target), {name: 1 << place for place, name in enumerate(names)} | {array.name: a})
    assert a[0] == (1 << len(names)) - 1
    assert assembled(program).isascii()


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_arrays_of_changing_size_in_a_loop(target):
    first, second = (vector(name, length=build.mul(INDEX_I, 1000)) for name in ("first", "second"))
    last = build.sub(first.shape[0], 1)
    fill = (put(at(first, last), INDEX_I), put(at(second, last), 100))
    total = ir.Update(X, Op.ADD, build.add(at(first, last), at(second, last)))
    body = loop(INDEX_I, 6, ir.Allocate(first), ir.Allocate(second), *fill, total, start=1)
    assert run(ordered([], put(X, 0), body, results=[X]), target).results == {"x": 515}


def test_sizes_that_are_negative_or_too_large():
    matrix = build.dense_array("m#1", Type.F64, [X, Y])
    keep = ir.If(build.all_of([less(0, X), less(0, Y)]), (put(at(matrix, 0, 0), 0),))
    executable = compiled(ordered([X, Y], ir.Allocate(matrix), keep))
    for x, y in [(-1, 5), (-3, -3), (0, HIGH), (HIGH, 0), (3, 3)]:
        assert executable.run({"x": x, "y": y}).raised is None
    for x, y in [(2**32, 2**32), (2**61, 1), (HIGH, HIGH), (2**29, 2**29)]:
        problem = executable.run({"x": x, "y": y}).raised.fault
        assert (problem.kind, problem.message) == ("MemoryError", "not enough memory for `m`")


def test_only_small_arrays_are_on_the_stack():
    def host(length):
        return generate(ordered([], ir.Allocate(vector("v", length=length))), Options("cpu")).host_llvm

    assert "@reserve" not in host(100)
    assert "@reserve" in host(10**6)


def test_code_is_plain_data():
    program = launched([A, N], put(at(A, 0), N))
    code = pickle.loads(pickle.dumps(generate(program, Options("sim"))))
    assert code == generate(program, Options("sim"))
    a = np.zeros(1, np.int64)
    call(Executable(code), {"a": a, "n": 5})
    assert a[0] == 5


ENDLESS = {
    "while": ir.While(build.TRUE, ()),
    "single loop": loop(INDEX_I, HIGH, put(at(A, 0), build.mul(at(A, 0), build.add(at(A, 0), INDEX_I)))),
    "nest": loop(INDEX_I, HIGH, loop(INDEX_J, N, put(at(A, 0), build.mul(at(A, 1), at(A, 0), 3)))),
    "launches": loop(INDEX_I, HIGH, launch(grid=2)),
}


@pytest.mark.parametrize("kind", ENDLESS)
def test_ctrl_c_ends_a_run_that_has_given_up_the_gil(kind):
    a = np.zeros(3, np.int64)
    host = (ir.If(less(0, N), (ENDLESS[kind],)),)
    executable = compiled(ir.Program("p", (A, N), host, (kernel([A]),)))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            call(executable, {"a": a, "n": 1000})
    finally:
        timer.join()
        signal.signal(signal.SIGINT, handler)
    assert call(executable, {"a": a, "n": 0}).raised is None
