"""Loops, jumps, errors and helpers."""

import numpy as np
import pytest

import polyacc
from polyacc.ir import Block, For, If, Load, Op, Select, While, walk
from tests.frontend_python.helpers import agrees, define, ordered, translate


def count(function, node):
    return sum(isinstance(stmt, node) for stmt in walk.statements(function.body))


@pytest.mark.parametrize(
    "header",
    ["range(a, b, c)", "reversed(range(a, b, c))", "reversed(range(a, b))", "x[a:b:c]", "reversed(x[a:])"],
)
def test_what_a_loop_runs_over(header):
    kernel = define(
        f"""
        def kernel(x, a, b, c):
            digest = 1
            for item in {header}:
                digest = (digest * 31 + int(item)) % 1000003
            return digest
        """
    )
    bounds = (-20, -3, 0, 2, 7, 20)
    agrees(kernel, *[(np.arange(9), a, b, c) for a in bounds for b in bounds for c in (-2, -1, 0, 1, 3)])


def test_loops_over_tuples_and_rows():
    kernel = define(
        """
        def kernel(points, other):
            total = 0
            for x, y in points:
                for dx, dy in STEPS:
                    for weight in (1, 0.5, other[0]):
                        total += (x + dx) * (y - dy) * weight
            for array in (points[0], other):
                total += array[1]
            return total
        """,
        STEPS=[(0, 1), (1, 0), (-1, 2)],
    )
    agrees(kernel, (np.arange(8.0).reshape(4, 2), np.ones(2)), (np.ones((4, 3)), np.ones(2)))


def test_break_continue_else_and_early_return():
    kernel = define(
        """
        def kernel(a, wanted):
            for i in range(len(a)):
                if a[i, 0] < 0:
                    continue
                j = 0
                while j < a.shape[1]:
                    if a[i, j] == wanted:
                        break
                    j += 1
                else:
                    a[i, 0] = -1
                    continue
                if j == 2:
                    return i, a[i, j] * 0.5
                break
            else:
                return None
            return j
        """
    )
    agrees(kernel, *[(np.arange(-4, 12).reshape(4, 4), wanted) for wanted in (-3, 1, 6, 99)])


def test_plain_code_has_no_blocks_and_conditions_stay_expressions():
    kernel = define(
        """
        def kernel(a, n):
            for i in range(n):
                while 0 <= a[i] < n and not (a[i] == 3 or a[i] in (5, 7)):
                    a[i] += 1 if i else 2
            return n
        """
    )
    function = translate(kernel, np.zeros(3), 3)
    assert [count(function, node) for node in (Block, If, For, While)] == [0, 0, 1, 1]
    agrees(kernel, (np.array([0.0, 4, 6, 8, -1]), 5))


def test_assert_and_raise_keep_their_type_text_and_line():
    kernel = ordered(
        define(
            """
            def kernel(n):
                assert n != 1, "not one"
                assert n != 2
                if n == 3:
                    raise KeyError("three")
                if n == 4:
                    raise NotImplementedError
                return n
            """
        )
    )
    errors = [
        (AssertionError, ":2:.*not one"),
        (AssertionError, ":3:.*n != 2"),
        (KeyError, ":5:.*three"),
        (NotImplementedError, ":7:"),
    ]
    for n, (error, text) in enumerate(errors, 1):
        with pytest.raises(error, match=text):
            kernel(n)
    assert kernel(5) == 5


def test_an_unused_value_still_raises():
    kernel = define("def kernel(a, i, n):\n    a[i]\n    unused = 1 // n\n    return len(a[i - 1])")
    agrees(kernel, *[(np.ones((2, 2)), i, n) for i, n in [(0, 1), (2, 1), (-2, 1), (0, 0)]])


def test_helpers_take_defaults_keywords_and_tuples():
    kernel = define(
        """
        def spread(pair, scale=2, *, shift=0.5):
            low, high = pair
            if low > high:
                return high, low
            return low * scale + shift, high

        square = lambda v: v * v

        def kernel(a, function):
            for i in range(len(a)):
                low, high = spread((a[i], 2), shift=i)
                a[i] = function(low) - square(high) + max(*spread((i, 1), 3))
        """
    )
    agrees(
        kernel,
        (np.arange(5.0), abs),
        (np.arange(5.0), np.sign),
        (np.arange(5.0), kernel.__globals__["square"]),
    )


def test_a_compiled_helper_is_inlined():
    twice = polyacc.jit(define("def kernel(row, j): return 2 * row[j]"))
    kernel = define("def kernel(a): return twice(a[1], 0) + twice(a.T[1], 0)", twice=twice)
    assert ordered(kernel)(np.array([[1, 2], [3, 4]])) == 10


def test_operands_are_read_before_a_later_helper_writes():
    kernel = define(
        """
        def bump(a):
            a[0] += 1
            return a[0]

        def kernel(a, out):
            out[0] = a[0] * 100 + bump(a)
            a[0] += bump(a)
            out[a[0] % 2 + 1] = bump(a)
            out[3] = a[0] < bump(a) < bump(a)
            out[4] = a[0] > 99 and bump(a)
            while bump(a) < 20:
                out[5] += 1
        """
    )
    agrees(kernel, (np.array([1]), np.zeros(6, np.int64)), (np.array([200]), np.zeros(6, np.int64)))


@pytest.mark.parametrize(
    "text",
    [
        "a[1][2]",
        "a.T[2, 1]",
        "a[::-1][1, ::2][1]",
        "a[1:][:, 1:-1].T[n][0]",
        "a[..., n][-1]",
        "a[n:].size",
        "a[:n, ::-3].shape",
        "a.shape[n]",
        "a[1:3][n, 0]",
        "a[np.uint8(n % 5), 0]",
    ],
)
def test_views(text):
    agrees(
        define(f"def kernel(a, n): return {text}"),
        *[(np.arange(20).reshape(4, 5), n) for n in (-5, -2, 0, 1, 2, 4)],
    )


def test_a_view_keeps_the_index_that_it_was_made_with():
    kernel = define("def kernel(a, i):\n    row = a[a[i, 0]]\n    a[i, 0] = 0\n    i = 0\n    row[1] = 7")
    agrees(kernel, (np.array([[0, 0], [2, 0], [0, 0]]), 1))


def test_a_huge_unsigned_subscript_does_not_count_from_the_end():
    with pytest.raises(IndexError):
        ordered(define("def kernel(a, i): return a[i]"))(np.ones(3), np.uint64(2**64 - 1))


SWEEP = """
def kernel(a, b, c, steps):
    t = 0
    {header}
        {before}
        for i in range(1, len(a)):
            b[i] = a[i - 1] + a[i] + t
        {after}
    return a[-1] - b[-1]
"""
ROTATIONS = {
    "swap": ("for t in range(steps):", "pass", "a, b = b, a"),
    "rotation": ("for t in range(1, 2 * steps, 2):", "pass", "a, b, c = b, c, a"),
    "temporary": ("for t in range(steps):", "pass", "held = a; a = b; b = held"),
    "while": ("while t < steps and a[1] < 9:", "t += 1", "a, b = b, a"),
    "by data": ("for t in range(steps):", "pass", "if b[2] % 2: a, b = b, a"),
    "break": ("for t in range(steps):", "if t == 3: break", "a, b = b, a"),
    "parity": ("for t in range(steps):", "a, b = (c, c[::-1]) if t % 2 else (c[::-1], c)", "pass"),
}


@pytest.mark.parametrize("name", ROTATIONS)
def test_buffers_that_change_places(name):
    header, before, after = ROTATIONS[name]
    kernel = define(SWEEP.format(header=header, before=before, after=after))
    agrees(kernel, *[(np.arange(5), np.arange(5) * 2, np.arange(5) * 3, steps) for steps in range(6)])


@pytest.mark.parametrize("name, period", [("swap", 2), ("rotation", 3), ("temporary", 2)])
def test_the_phase_of_a_counted_loop_is_an_expression_of_its_counter(name, period):
    header, before, after = ROTATIONS[name]
    function = translate(
        define(SWEEP.format(header=header, before=before, after=after)), *[np.ones(3)] * 3, 4
    )
    time_loop = next(stmt for stmt in function.body if isinstance(stmt, For))
    (phases,) = time_loop.body
    phase = phases.condition.operands[0]
    assert (phase.op, phase.operands[1].value) == (Op.FLOOR_MOD, period)
    assert walk.variables(phase) == {time_loop.counter}
    assert not any(isinstance(expr, Select) for expr in walk.expressions(time_loop.body))


def test_a_tuple_of_buffers():
    kernel = define(
        """
        def kernel(a, b, steps):
            buffers = a, b
            for t in range(steps):
                for i in range(len(buffers[t % 2])):
                    buffers[1 - t % 2][i] += buffers[t % 2][i]
        """
    )
    agrees(kernel, (np.arange(4), np.ones(4, np.int64), 3))


def test_every_statement_and_load_has_its_line():
    kernel = define("def kernel(a):\n    for i in range(3):\n        a[i] = (1 +\n            a[0])\n")
    (loop,) = translate(kernel, np.ones(3)).body
    (store,) = loop.body
    (load,) = [expr for expr in walk.subexpressions(store.value) if isinstance(expr, Load)]
    assert [(at.position.line, at.position.column) for at in (loop, store, load)] == [(2, 5), (3, 9), (4, 13)]
