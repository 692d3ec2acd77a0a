import numpy as np
import pytest

from tests.frontend_python.helpers import agrees, define, translate


def test_identity_and_shared_memory_survive():
    kernel = define(
        """
        def kernel(a, b, n):
            out = np.zeros((len(a) + 1, n // 2))
            if n > 8:
                return a if n > 9 else b
            return a, a[1:, ::-2].T, out, out, out[:n, None], a + b
        """
    )
    a, b = np.arange(12.0).reshape(3, 4), np.ones(4)
    compiled = agrees(kernel, (a, b, 4), (a[:0], b, 0), (a, b, -2))
    assert compiled(a, b, 10) is a
    assert compiled(a, b, 9) is b
    same, view, out, again, top, _ = compiled(a, b, 2)
    assert same is a
    assert again is out
    assert out is not compiled(a, b, 2)[2]
    view[:], top[:] = -1, 5
    assert (a[2].tolist(), out.tolist()) == ([8, -1, 10, -1], [[5], [5], [0], [0]])
    assert not translate(kernel, a, b, 2).sizes


def test_a_reshaped_array_is_a_view_wherever_numpy_makes_one():
    kernel = define("def kernel(a): return a.ravel(), (a + 1).reshape(2, -1), a.reshape(-1)[1:]")
    a = np.arange(12.0).reshape(3, 4)
    compiled = agrees(kernel, (a,), (a.T,))
    assert [np.shares_memory(compiled(one)[0], a) for one in (a, a.T)] == [True, False]


def test_a_size_from_the_data_costs_another_run_but_changes_nothing_twice():
    kernel = define(
        """
        def kernel(labels, calls):
            calls[0] += 1
            counts = np.zeros((labels.max() + 1, 2), int)
            hits = np.empty(len(labels))
            found = 0
            for label in labels:
                counts[label, 1] += 1
                if label % 2:
                    hits[found] = label
                    found += 1
            return counts, hits[:found], labels[labels > 1]
        """
    )
    calls = np.zeros(1)
    compiled = agrees(
        kernel, *((np.array(labels), calls) for labels in ([3, 1, 40], [0], [0], [-5], [2, 2, 7]))
    )
    with pytest.raises(MemoryError):
        compiled(np.array([2**45]), calls)
    assert compiled(np.array([2]), calls)[0].flags.owndata
    assert calls[0] == 1


def test_arrays_that_loops_make():
    kernel = define(
        """
        def kernel(u, steps):
            for n in range(1, steps):
                part = np.arange(n) * 2
                if part.sum() > 10:
                    return part[::-1]
                u = u / 2 + 1
            return u
        """
    )
    agrees(kernel, *((np.arange(3.0), steps) for steps in (0, 2, 3, 9)))
