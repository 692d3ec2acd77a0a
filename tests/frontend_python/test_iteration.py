import numpy as np
import pytest

from polyacc import CompileError
from tests.frontend_python.helpers import agrees, define, ordered, translate

A, B = np.array([3.0, -1.0, 4.0, -1.0, 5.0]), np.array([2, 7, 1], np.int16)
GRID = np.arange(6.0).reshape(2, 3)


def test_iterators_give_their_items_in_order():
    kernel = define(
        """
        def kernel(a, b, grid, n):
            h = 0.0
            for i, (x, y) in enumerate(zip(a, reversed(b)), start=n):
                h = h / 2 + i * x + y
            for k, (i, j) in enumerate(itertools.product(range(1, n, 2), b)):
                h = h / 2 + k + i * j
            for (i, j), x in zip(np.ndindex(grid.shape), a):
                h = h / 2 + grid[i, j] * x
            for at, x in np.ndenumerate(grid.T):
                h = h / 2 + x * at[0]
            for x, y in itertools.combinations(a, 2):
                h = h / 2 + x - 2 * y
            for i, j, k in itertools.combinations_with_replacement(range(n), 3):
                h = h / 2 + i + j * k
            for i, row in reversed(list(enumerate(grid))):
                for x, (dx, dy) in zip(row, [(1, 0), (0, 2)]):
                    h = h / 2 + x * dx + i * dy
            for i, j in itertools.product(range(n), repeat=2):
                if j > 2:
                    continue
                if i * j == 6:
                    break
                h += 1
            else:
                h = -h
            return h
        """
    )
    agrees(kernel, (A, B, GRID, 5), (A[:0], B, GRID[:0], 0), (A, B[:1], GRID, 2), (A, B, GRID, -1))


def test_items_are_read_when_python_reads_them():
    kernel = define(
        """
        def kernel(a, n):
            for i, x in enumerate(a[:-1]):
                a[i + 1] += x
            for i, k in zip(range(n), range(n, 9)):
                n = 0
                a[i] += k
            for x, y in itertools.product(a, a[:2]):
                a[0] += x * y
        """
    )
    agrees(kernel, (A, 3))


def test_a_strict_zip_raises_unless_the_loop_is_left():
    kernel = define(
        """
        def kernel(a, b, limit):
            for x, y in zip(a, b, strict=True):
                if x > limit:
                    break
            return x
        """
    )
    compiled = agrees(kernel, (A, B, 3.5), (A[:3], B, 9.0))
    with pytest.raises(ValueError, match="different lengths"):
        compiled(A, B, 9.0)


def test_reductions_of_comprehensions():
    kernel = define(
        """
        def kernel(a, b):
            x = 2
            sums = sum(x * y for x in a if x > 0 for y in b if y != x), sum([y for y in b], x), sum(range(x))
            least = min((x for x in a if x < 0), default=9.0), min((abs(x), i) for i, x in enumerate(a))
            most = max(x / y for x, y in zip(a, b)), max(range(len(a)), key=lambda i: -a[i])
            found = any(a[i] > 3 for i in range(9)), all([x > -2 for x in a]), sum(a * a for a in a)
            return sums, least, most, found, math.prod(y + x for y in b), sum((x, 1.5)), x
        """
    )
    compiled = agrees(kernel, (A, B), (abs(A), B), (np.array([np.nan, 4, np.nan]), B), (A[:2], B))
    with pytest.raises(ValueError, match="no items"):
        compiled(A, B[:0])


def test_comprehensions_as_lists_and_arrays():
    kernel = define(
        """
        def kernel(a, n):
            k = 5
            x, y, z = [a[k] - k for k in range(3)]
            table = np.array([[i * x + j for j in range(n)] for i in range(2)])
            turns = np.array([(1j * v, v) for v in a])
            return k, tuple(v * y for v in (1, z)), table, turns, np.mean([v * k for k, v in enumerate(a)])
        """
    )
    agrees(kernel, (A, 3), (A, 1), exact=False)


def test_python_floats_are_summed_as_this_python_does():
    kernel = define("def kernel(a): return sum(float(x) for x in a)")
    terms = np.array([1e16, 1.0, -1e16])
    assert ordered(kernel, exact=True)(terms) == kernel(terms)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for x in reversed(zip(a, a)): pass", "`reversed` needs"),
        ("items = [x for x in a]", "constant length"),
        ("np.array([a[:i] for i in range(3)])", "shape that is known"),
        ("pairs = zip(a, a)", "directly in a `for`"),
        ("for x in zip(a, a, strict=len(a) > 1): pass", "must be a constant"),
        ("def f(i):\n        a[i] = 0\n        return i\n    min(f(i) for i in range(2))", "must not write"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(CompileError, match=message):
        translate(define(f"def kernel(a):\n    {body}"), A)
