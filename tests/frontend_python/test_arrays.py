"""Operations on whole arrays, against NumPy."""

import copy
import re

import numpy as np
import pytest

from polyacc import CompileError
from tests.frontend_python.helpers import define, ordered, translate

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.usefixtures("unoptimised")]


def same(got, want, what):
    if isinstance(want, tuple):
        for number, (mine, theirs) in enumerate(zip(got, want, strict=True)):
            same(mine, theirs, what[number] if isinstance(what, list) else what)
        return
    assert type(got) is type(want), what
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), what
    if want.dtype.kind == "f":
        tolerance = 16 * float(np.finfo(want.dtype).eps)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, err_msg=str(what))
    else:
        np.testing.assert_array_equal(got, want, err_msg=str(what))


def runs_alike(source, *calls, what=None):
    """Each call is a function that makes arguments."""
    function = define(source)
    compiled = ordered(function)
    for make in calls:
        ours, theirs = make(), make()
        same(compiled(*ours), function(*theirs), what or source)
        same(ours, theirs, source)


def give(expressions, *calls):
    """Each call is a dict of arguments. The expressions are separated by `;` or by lines."""
    listed = [one.strip() for one in re.split(r"[;\n]", expressions) if one.strip()]
    source = f"def kernel({', '.join(calls[0])}):\n    return ({', '.join(listed)},)"
    makers = (lambda call=call: tuple(copy.deepcopy(call).values()) for call in calls)
    runs_alike(source, *makers, what=listed)


def numbers(shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def test_new_arrays():
    give(
        """
        np.zeros((n, 2), bool); np.ones(n, dtype="int8"); np.full(n, 2); np.full((2, len(a)), a)
        np.full_like(a, 2.7); np.zeros_like(a, float); np.empty((0, n)); np.eye(n, 3, k=1)
        np.arange(n); np.arange(n, -3, -2); np.arange(0.1, n, 0.3); np.arange(n, dtype=np.float32)
        np.linspace(-1, 1, n); np.linspace(0, 7, n, endpoint=False, dtype=int); np.array([a, 2 * a])
        np.array([[n, 1.5], [a[0], True]]); np.array([1, 2], np.uint8); np.meshgrid(a, np.arange(n))
        np.concatenate([a, [0.5], a[::-1]]); np.column_stack((a, a)); np.vstack((a, np.eye(len(a))))
        """,
        *({"n": n, "a": numbers(3, np.int32)} for n in (0, 1, 5)),
    )


def test_slices_of_every_form():
    source = """
        def kernel(a, i, j):
            return (a[i:j], a[i:], a[:j], a[-i:-j], a[i:j:2], a[i:j:-1], a[:j:-3] + 0, a[1:-1], a[-3:2],
                    a[-2::-2], a[i : i + 2], a[3:][:-2][::-1] + 0, a[5:1:-1])
    """
    bounds = (-7, -2, 0, 1, 3, 6, 2**63 - 3)
    cases = [(n, i, j) for n in (0, 1, 2, 6) for i in bounds for j in bounds]
    runs_alike(source, *(lambda n=n, i=i, j=j: (np.arange(n), i, j) for n, i, j in cases))


def test_axes_of_length_one_are_stretched_when_called():
    shapes = [((3, 4), (3, 4)), ((1, 4), (3, 1)), ((3, 1), (1, 1)), ((0, 4), (1, 4)), ((1, 1), (0, 1))]
    give(
        "a + b * a - b; np.where(a > b, a, b[-1:]); a[:, None] * b[None]; np.maximum(a.T, b.T)",
        *({"a": numbers(a), "b": numbers(b, seed=1)} for a, b in shapes),
    )


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int32, np.float16, np.float32])
def test_result_types(dtype):
    give(
        """
        a + 1; a * 2.5; a / a.size; a + np.float32(1); a > 0.5; np.sqrt(a); np.where(a > 0, a, 0); abs(a)
        a.sum(); a.prod(0); a.mean(1); a.std(); a.max(); a.cumsum(1); a @ a.T; a[0] @ a[1]; np.diff(a)
        np.linalg.norm(a); a.trace(); np.clip(a, 1, 2); a.argmin(1); sum(a[0]); max(a[0]); a * (1, 2, 3)
        a ** 2; a[0, 0].item(); a[0, 0].astype(np.int16)
        """,
        {"a": numbers((2, 3), dtype)},
    )


def test_reductions_with_nan_ties_and_infinities():
    plain, awkward = numbers((2, 3, 4)), numbers((2, 3, 4), seed=1)
    awkward[0, 1, 1:3], awkward[1, 0], awkward[0, 1, 0], awkward[1, 2] = np.nan, np.inf, -np.inf, np.nan
    give(
        """
        a.sum((0, 2), keepdims=True); a.min(-1); np.max(a, axis=(0, 1)); a.argmin(); a.argmax(2); a.argmin(2)
        a.argmax(keepdims=True); a.var(1, ddof=1); a.any(0); np.all(a); np.count_nonzero(a, axis=1)
        np.nanmean(a, 2); np.nanmax(a, 2); np.nanstd(a, 0); np.linalg.norm(a, np.inf, axis=2); min(a[0, 1])
        a ** 0.5; np.isclose(a, a[0]); np.maximum.accumulate(a); a.cumsum(); max(a[1, :, 0])
        """,
        {"a": plain},
        {"a": awkward},
    )


def test_masks_and_arrays_of_subscripts():
    give(
        """
        a[a > 0]; a[a > 0].sum(); a[m].mean(axis=0); a[m].sum(axis=1); a[m] - a[0]
        a[a < 9].argmax(); a[a > 0] * a[0 < a]; a[k, :, k]; a[:, k, k]; a[0, :, k]; a[..., k[:, None], k]
        a[[0, 2]]; a[:, m]; a[m, 1]; np.where(a > 2); np.flatnonzero(m); np.take(a, k); np.bincount(k + 3, k)
        a[k][1:]; np.linspace(-1, 1, len(a) + 8) > 0
        np.searchsorted(np.arange(3.0), a, "right"); len(a[a > 0]); np.interp(a / 3, (-1, 0, 1), a[0, 0, :3])
        """,
        {"a": numbers((3, 3, 4)), "m": np.array([True, False, True]), "k": np.array([2, -3, 2], np.int8)},
        {"a": numbers((3, 3, 4), seed=1), "m": np.zeros(3, bool), "k": np.zeros(1, np.int8)},
    )


def test_rearrangements_and_products():
    give(
        """
        a.reshape(-1, 4); a.reshape(4, 3, 2)[1:, 0]; a.T.ravel(); a.transpose(1, 0, 2).reshape(3, -1).sum(1)
        np.flip(a, (0, 2)); np.roll(a, 5); np.roll(a, (1, -7), (0, 2)); np.diff(a, 2, axis=1); np.tril(a, 1)
        a @ a[0].T; a[0, 0] @ a.swapaxes(1, 2); np.dot(a, a.swapaxes(1, 2)); np.inner(a, a[0]); np.dot(2, a)
        np.outer(a[0], a[1, 0]); np.einsum("ijk,ilk->jl", a, a); np.einsum("ii", a[0, :, :3])
        np.cross(a[..., :3], a[0, 0, 1:]); np.diagonal(a[0], -1); np.stack([a, a + 1], 2); np.vdot(a, a)
        """,
        {"a": numbers((2, 3, 4))},
    )


def test_functions_of_grids_and_samples():
    give(
        """
        np.pad(a, 2); np.pad(a, ((0, 1), (3, 4)), "wrap"); np.pad(a, (1, 2), mode="edge"); np.tile(x, (2, 2))
        np.gradient(a, 0.5, 2); a.repeat(2, 0); np.convolve(x, a[0]); np.convolve(x, a[0], "same"); np.sinc(x)
        np.convolve(a[0], x, "valid"); np.trapezoid(a); np.polyval((1, 2), x); np.polyval(x, 2); np.sort(a)
        np.nan_to_num(x / 0); np.array_equal(x, a[0]); np.histogram(x, 4); np.median(a); np.median(x / x)
        np.histogram(a, (-2, 0, 3), weights=a); np.histogram(x, 2, (0, 4)); np.round(x / 7, 2)
        """,
        {"a": numbers((2, 3), np.float32), "x": numbers(6, np.float32)},
        {"a": numbers((3, 5), np.float32, 1), "x": np.zeros(2, np.float32)},
    )


def test_the_right_side_is_read_before_the_left_is_written():
    source = """
        def kernel(a, b, p, M):
            a[1:] = b[:-1] + a[:-1]
            old = a * 2
            a[:] = a[::-1]
            a -= a[0]
            b += old
            a[b > 0] = -b[b > 0]
            a[a < 0] += 3
            a[p] += 1
            np.add.at(a, p, b[p])
            p[p] = p[::-1]
            M += M.T
            M[M[0] > 0] = M[1]
            M @= M
            M[0], M[1] = M[1], M[0]
            M[[0, 2]] = M[[2, 0]]
            np.subtract(a[:-1], a[1:], out=b[1:])
            return old
    """

    def call(first, second):
        memory = numbers(20)
        return memory[first : first + 8], memory[second : second + 8], np.array([1, 3, 1, 0]), numbers((3, 3))

    runs_alike(source, *(lambda at=at: call(*at) for at in ((0, 10), (0, 0), (0, 1), (2, 0))))


def test_a_reshaped_array_is_a_view_exactly_where_numpys_is():
    source = """
        def kernel(a):
            flat, rows = a.ravel(), a.reshape(-1, 2)
            flat[0] += 100
            rows[-1] *= 3
            a.reshape(len(a), 2, 2)[0, 1] = 7
            a.flatten()[1] = 9
            return flat + 0, rows + 0
    """
    layouts = (
        lambda a: a[:, :4].copy(),
        lambda a: a[:, :4],
        lambda a: a[:, ::2],
        lambda a: a[:1, :4],
        np.transpose,
    )
    runs_alike(source, *(lambda layout=layout: (layout(numbers((4, 8))),) for layout in layouts))


def test_names_that_are_rebound_keep_their_aliases():
    source = """
        def scaled(x, by):
            if by == 0:
                return x
            size = len(x) + 0
            return np.full(size, by) * x

        def kernel(u, steps):
            first = x = np.ones(len(u))
            older, newer = np.zeros(len(u), np.float32), u * 2
            total = np.zeros(len(u))
            for t in range(steps):
                u[0] += 1
                u = u + np.roll(u, 1)
                x = x + t
                x[0] = 5
                older, newer = newer, older + newer
                total = total + scaled(u, t % 2)
                if total[0] > 99:
                    break
            return u, first, x, older, newer, total
    """
    runs_alike(source, *(lambda steps=steps: (numbers(5), steps) for steps in (0, 1, 2, 3, 9)))


def test_an_array_that_a_loop_or_a_caller_holds_is_not_reused():
    source = """
        def grown(x, steps):
            while steps > 0:
                x, steps = x + 1, steps - 1
                if steps == 1:
                    continue
                x = x * 2
            return x

        def kernel(a):
            x = a + 1
            total = 0.0
            for value in x:
                x = x + value
                total += value
            y = a * 3
            return total, x, grown(y, 3), y
    """
    runs_alike(source, lambda: (numbers(4),))


def test_an_array_that_depends_on_the_path_is_an_operand_like_any_other():
    source = """
        def either(a, b):
            if a[0] > 0:
                return a
            return b

        def kernel(a, b, n):
            total = 0
            for i in range(n):
                total += a * i
            b[:] = -either(a, b) * (a if n else 2.0)
            a += either(b, a)
            return total, np.sum(either(a, b) > 0), either(a, b).max(), a[either(a > 0, b > 0)]
    """
    runs_alike(source, *(lambda n=n: (numbers(4, seed=n), numbers(4, seed=9), n) for n in range(3)))


def test_errors_are_numpys_and_those_of_sizes_come_before_any_write():
    cases = [
        (ValueError, "a + b"),
        (ValueError, "a[:] = b"),
        (ValueError, "a[:1] += a"),
        (ValueError, "a @ b"),
        (ValueError, "a[:0].max()"),
        (ValueError, "a.reshape(2, -1)"),
        (ValueError, "np.zeros(len(a) - 9)"),
        (TypeError, "a += 0.5"),
        (TypeError, "np.divide(a, 2, out=a)"),
        (IndexError, "a[b > 0]"),
        (OverflowError, "a + 300"),
    ]
    from_sizes = len(cases)
    cases += [
        (ValueError, "a[a > -9] = b"),
        (IndexError, "np.where(False, a[a + 9], 0)"),
        (IndexError, "a[a + 9][:0]"),
    ]
    arms = (f"    if case == {number}:\n        {line}\n" for number, (_, line) in enumerate(cases))
    function = define("def kernel(a, b, case):\n    b[0] = 1\n" + "".join(arms))
    compiled = ordered(function)
    for number, (error, _) in enumerate(cases):
        a, b = np.zeros(3, np.int8), np.zeros(2, np.int8)
        with pytest.raises(error):
            function(a.copy(), b.copy(), number)
        with pytest.raises(error, match=f":{2 * number + 4}"):
            compiled(a, b, number)
        assert number >= from_sizes or not b.any()


def test_a_shape_that_changes_between_iterations_is_refused():
    compiled = ordered(define("def kernel(a):\n    for t in range(2):\n        a = a[a > t]\n    return a"))
    with pytest.raises(NotImplementedError, match="`a` changes its shape"):
        compiled(np.arange(4))


@pytest.mark.parametrize(
    "body, message",
    [
        ("return np.zeros(3, order='F')", "with these arguments"),
        ("return a.sum(axis=1)", "has no axis 1"),
        ("for t in range(3): a = np.concatenate((a, [t]))", "`a` changes its shape"),
        ("for t in range(3): a = a[1:] + a[:-1]", "`a` changes its shape"),
        ("a.T += 1", "read-only"),
        ("np.diag(a[None])[0] = 1", "read-only"),
        ("b = a.flat", "subscripted or looped over"),
        ("return min(range(3), key=lambda i: (a.fill(i), i)[1])", "must not write"),
        ("return np.linalg.norm(a, 3)", "this norm"),
        ("return (a > 0) - (a > 1)", "not defined"),
        ("if a[0]:\n        a = np.ones(int(a[1]))\n    a[0] = 1", "used after the branch"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(CompileError, match=message):
        translate(define(f"def kernel(a):\n    {body}"), np.ones(3))
