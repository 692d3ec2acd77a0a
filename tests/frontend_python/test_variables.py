"""Variables whose type, or whose being bound, depends on the path taken."""

import numpy as np
import pytest

from polyacc.ir import Assign, For, Op, Type, Var, source_name, walk
from tests.frontend_python.helpers import agrees, define, ordered, translate

SUM = """
def kernel(x):
    s = {start}
    for i in range(len(x)):
        s += x[i]
    return {result}
"""


def assigned_in_loops(function):
    loops = [stmt for stmt in walk.statements(function.body) if isinstance(stmt, For)]
    return [stmt for loop in loops for stmt in loop.body if isinstance(stmt, Assign)]


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("result", ["s", "s / len(x)", "math.sqrt(s)", "s * 0.1"])
@pytest.mark.parametrize(
    "start, dtype, type",
    [
        ("0", "float32", Type.F32),
        ("0.0", "float16", Type.F16),
        ("0", "uint8", Type.U8),
        ("0.0", "int32", Type.F64),
    ],
)
def test_an_accumulator_is_one_variable_of_the_promoted_type(start, dtype, type, result, exact):
    function = translate(define(SUM.format(start=start, result=result)), np.ones(3, dtype), exact=exact)
    (step,) = assigned_in_loops(function)
    assert (source_name(step.target.name), step.target.type) == ("s", type)
    assert (step.value.op, step.value.operands[0]) == (Op.ADD, step.target)


@pytest.mark.parametrize("exact", [False, True])
def test_the_mean_of_nothing_divides_by_zero(exact):
    kernel = define(SUM.format(start="0.0", result="s / len(x)"))
    agrees(kernel, (np.ones(0, np.float32),), (np.ones(3, np.float32),), exact=exact)


def test_an_untouched_start_value_keeps_its_own_arithmetic():
    kernel = define(SUM.format(start="0", result="s - 1"))
    assert [ordered(kernel)(np.zeros(n, np.uint8)) for n in (0, 1)] == [-1, 255]


def test_a_start_value_that_the_promoted_type_cannot_hold_survives():
    kernel = define(
        """
        def kernel(x, start):
            best = start
            for i in range(len(x)):
                if x[i] < best:
                    best = x[i]
            return best
        """
    )
    for start in (1e300, 2**40 + 1):
        assert ordered(kernel)(np.full(3, np.inf, np.float32), start) == start
        assert ordered(kernel)(np.ones(3, np.float32), start) == 1


def test_a_conditional_sum_notes_its_type_with_a_reduction():
    kernel = define(
        """
        def kernel(x):
            s, count = 0.0, 0
            for i in range(len(x)):
                if x[i] > 0:
                    s += x[i]
                    count += 1
            return s / count
        """
    )
    body = translate(kernel, np.ones(3)).body
    (loop,) = [stmt for stmt in body if isinstance(stmt, For)]
    updates = [stmt for stmt in walk.statements(loop.body) if isinstance(stmt, Assign)]
    assert [stmt.value.op for stmt in updates] == [Op.ADD, Op.ADD, Op.MAX]
    assert all(stmt.value.operands[0] == stmt.target for stmt in updates)
    agrees(kernel, (np.ones(3),), (-np.ones(3),), exact=False)


@pytest.mark.parametrize(
    "step", ["best = max(best, x[i])", "best = min(x[i], best)", "if x[i] > best: best = x[i]"]
)
@pytest.mark.parametrize("start, dtype", [("start", "float32"), ("-1e308", "float32"), ("-1", "uint8")])
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_running_extreme_is_read_only_by_its_own_step(step, start, dtype):
    source = SUM.format(start=start, result="best").replace("(x):", "(x, start):")
    kernel = define(source.replace("s += x[i]", step).replace("s =", "best ="))
    (loop,) = [stmt for stmt in translate(kernel, np.ones(3, dtype), 0.1).body if isinstance(stmt, For)]
    best = {variable for variable in walk.written_by(loop.body) if source_name(variable.name) == "best"}
    assert [bool(best & walk.read_by([stmt])) for stmt in loop.body] == [False, True]
    compiled = ordered(kernel)
    for values in ([], [0, 0], [0, 2, 1], [3]):
        got, want = compiled(np.array(values, dtype), 0.1), kernel(np.array(values, dtype), 0.1)
        assert float(got) == float(want)


def test_an_integer_stays_exact_beside_a_float():
    kernel = define(
        """
        def kernel(out, n, flag):
            x = n
            if flag > 0:
                x = 0.5
            out[0] = x + 1
            out[1] = x // 2
        """
    )
    for exact in (False, True):
        agrees(kernel, *[(np.zeros(2, np.int64), 2**60 + 2, flag) for flag in (0, 1)], exact=exact)


def test_a_power_is_an_index_while_its_exponent_is_not_negative():
    kernel = define("def kernel(a, k): return a[2**k], 2**k")
    agrees(kernel, (np.arange(9), 3), (np.arange(9), 0), (np.arange(9), -1))


def test_a_name_can_be_reused_for_something_else():
    kernel = define(
        """
        def kernel(a, out):
            for i in range(len(a)):
                t = a[i]
                t = t[0] * 0.5
                t = (t, int(t))
                out[i] = t[0] + t[1]
        """
    )
    agrees(kernel, (np.arange(12).reshape(6, 2), np.zeros(6)))


@pytest.mark.parametrize("read", ["i", "last", "pair[1]", "row[0]"])
def test_reading_what_no_path_assigned_raises(read):
    kernel = define(
        f"""
        def kernel(a, n):
            for i in range(n):
                last = a[i]
                pair = (1, a[i])
                row = a
            return {read}
        """
    )
    compiled = agrees(kernel, (np.arange(4.0), 3), (np.arange(4.0), 0))
    with pytest.raises(UnboundLocalError, match=r">:6:"):
        compiled(np.arange(4.0), 0)


def test_a_value_from_the_previous_iteration():
    kernel = define(
        """
        def kernel(a, first):
            for i in range(len(a)):
                if i > first:
                    a[i] += previous
                previous = a[i]
        """
    )
    agrees(kernel, (np.arange(5), 0), (np.arange(5), -1))


def test_parameters_and_counters_are_never_assigned():
    kernel = define(
        """
        def kernel(out, n):
            for i in range(n):
                i, n = i + n, n - 1
                out[0] += i
            return i, n
        """
    )
    function = translate(kernel, np.zeros(1), 3)
    assert Var("n", Type.I64) not in walk.written_by(function.body)
    agrees(kernel, (np.zeros(1), 3))
