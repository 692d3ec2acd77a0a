"""Which values share memory, and so see later writes, against CPython and NumPy."""

import dataclasses
import functools
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

from polyacc import CompileError
from tests.frontend_python.helpers import define, ordered
from tests.frontend_python.test_arrays import numbers, runs_alike

pytestmark = pytest.mark.usefixtures("unoptimised")


def layouts(dtype=np.float64):
    """Makers of one argument: a matrix without gaps, a transposed one, and one of every other column."""
    return (
        lambda: (numbers((4, 4), dtype),),
        lambda: (numbers((4, 4), dtype).T,),
        lambda: (numbers((4, 8), dtype)[:, ::2],),
    )


@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
def test_a_write_reaches_the_array_only_through_a_view(dtype):
    source = """
        def kernel(A):
            A.ravel()[0] = 10
            np.ascontiguousarray(A)[0, 1] = 11
            A.reshape(2, 8).ravel()[2] = 12
            np.add.at(A.ravel(), [3, 3], 1)
    """
    runs_alike(source, *layouts(dtype))


def test_a_copy_by_ravel_does_not_see_later_writes():
    source = """
        def kernel(A):
            def bump():
                A[3, 3] += 1
                return 0

            total = 0.0
            for value in A.ravel():
                total += value + bump()
            for value in list(A.ravel()):
                total += value + bump()
            return total, A.ravel() + bump()
    """
    runs_alike(source, *layouts())


def test_a_returned_array_shares_memory_where_numpys_does():
    function = define("def kernel(A): return A.ravel(), np.ascontiguousarray(A), A.reshape(-1)")
    compiled = ordered(function)
    for make in layouts():
        (A,) = make()
        for got, want in zip(compiled(A), function(A), strict=True):
            np.testing.assert_array_equal(got, want)
            assert np.shares_memory(got, A) == np.shares_memory(want, A)


def test_other_views_and_flat():
    source = """
        def kernel(A):
            diagonal, above, first = np.diag(A), A.diagonal(1), A.flat[:2]
            A.conj()[0, 0] = 10
            np.float64(A)[1, 2] = 11
            A.flat[::5] += 1
            total = 0.0
            for number, value in enumerate(A.flat):
                A.flat[-1] = number
                total += number * value
            return diagonal[::-1] + 0, above, first, total
    """
    runs_alike(source, *layouts())


def test_a_nested_function_holds_on_to_values():
    source = """
        def kernel(A):
            def both():
                return n, x

            def row():
                return x

            n, x, total = len(A) + int(A[0, 0]), A[0] * 2, 0.0
            n, old = n + 1, both()[0]
            for value in row():
                x = x + 1
                total += value
            return n, old, total
    """
    runs_alike(source, layouts()[0])


def test_lists_and_tuples_keep_their_sort_and_the_types_of_their_items():
    source = """
        def kernel(A):
            rows = [2, 0, 1]
            return (A[rows[:2]], rows == (2, 0, 1), A * sum([A.ndim, 0.5]), math.prod(A.shape),
                    sum((A, A[0])), np.clip(A.astype(np.int8), -300, None))
    """
    runs_alike(source, layouts(np.float32)[0])


def test_an_attribute_is_updated_in_place_only_if_it_can_be_assigned():
    compiled = ordered(define("def kernel(state):\n    state.u += 1"))
    u = np.zeros(3)
    compiled(SimpleNamespace(u=u))
    frozen = dataclasses.make_dataclass("Frozen", ["u"], frozen=True)
    with_property = type("WithProperty", (), {"u": property(lambda self: u)})
    for state in frozen(u), namedtuple("Named", "u")(u), with_property():
        with pytest.raises(CompileError, match=r"state\.u\[\.\.\.\]"):
            compiled(state)
    assert u.tolist() == [1, 1, 1]


def test_a_partial_is_inlined_with_the_arguments_that_it_has_now():
    def line(slope, x, offset=0.0, scale=1.0):
        return (slope * x + offset) * scale

    shifted = functools.partial(line, np.arange(3.0), offset=2.0, scale=5.0)
    function = define("def kernel(x, limit): return limit(shifted(x, scale=3.0))", shifted=shifted)
    compiled = ordered(function)
    for offset, top in (2.0, 10.0), (-1.0, 10.0), (-1.0, 1.0):
        shifted.keywords["offset"] = offset
        arguments = np.ones(3), functools.partial(np.minimum, top)
        np.testing.assert_array_equal(compiled(*arguments), function(*arguments))
