"""Each function is compared with its own plain Python on the whole arrays."""

import numpy as np
import pytest

import polyacc

da = pytest.importorskip("dask.array")

from polyacc.dask import NotSplittable, map_blocks  # noqa: E402
from polyacc.dask.plans import Form, plan  # noqa: E402

#: Some are shorter than any halo.
CHUNKS = (1, 2, 17, 0, 19, 1, 18, 2)
N = sum(CHUNKS)
RADIUS = 1
TABLE = np.zeros(N)


def numbers(*shape):
    return np.random.default_rng(shape).integers(1, 100, shape).astype(float)


def agrees(function, *args, chunks, halo=None, compiled=False):
    """`chunks` is for each array in turn, and None leaves one as it is. The blocks run as plain Python."""
    whole = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]
    returned, chunks = function(*whole), iter(chunks)
    lazy = [da.from_array(a, c) if isinstance(a, np.ndarray) and (c := next(chunks)) else a for a in args]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POLYACC_DISABLE", str(int(not compiled)))
        jitted = polyacc.jit(function, target="cpu")
    found = map_blocks(jitted, *lazy)
    found = found if isinstance(found, tuple) else (found,)
    changed = [new for new, old in zip(whole, args, strict=True) if not np.array_equal(new, old)]
    expected = changed if returned is None else returned if isinstance(returned, tuple) else [returned]
    for got, want in zip(found, expected, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got.compute(scheduler="sync"), want)
    if halo:
        names = jitted.source.argument_names()
        middle = plan(jitted, Form(tuple(names)), dict(zip(names, lazy, strict=True))).windows[0][3]
        assert (middle.kept.start, middle.stop - middle.start - middle.kept.stop) == halo


def pointwise(a, b):
    for i in range(len(a) - 1, -1, -1):
        b[i] += 2 * a[i]


def lopsided(a, b):
    for i in range(2, len(a) - 1):
        b[i] = a[i - 2] - a[i + 1]


def clamped(a, b):
    for i in range(len(a)):
        b[i] = 0
        for k in range(-3, 4):
            b[i] += a[min(max(i + k, 0), len(a) - 1)]


def mirror(i, n):
    if i < 0:
        return -i
    return 2 * n - 2 - i if i >= n else i


def mirrored(a, b):
    for i in range(len(a)):
        b[i] = a[mirror(i - 2, len(a))] + 3 * a[mirror(i + 1, len(a))]


def cut_off(a, b):
    for i in range(len(a)):
        low, high, total = max(i - 2, 0), min(i + 3, len(a)), 0.0
        for k in range(low, high):
            total += a[k]
        b[i] = total / (high - low)


def guarded(a, b):
    for i in range(len(a)):
        if i > 0 and a[i - 1] > 50:
            b[i] = a[i - 1]
        elif i == len(a) - 3:
            b[i] = -1


def ends(a, b):
    for i in range(1, len(a) - 1):
        b[i] = a[i - 1] + a[i + 1]
    first = b[1]
    b[0], b[-1] = first, 7


def sliced(a, b):
    b[1:-1] = a[:-2] + 2 * a[2:]


@pytest.mark.parametrize(
    ("function", "halo"),
    [
        (pointwise, (0, 0)),
        (lopsided, (2, 1)),
        (clamped, (3, 3)),
        (mirrored, (2, 2)),
        (cut_off, (2, 2)),
        (guarded, (1, 3)),
        (ends, (1, 1)),
        (sliced, (1, 1)),
    ],
)
def test_boundaries_and_short_chunks(function, halo):
    agrees(function, numbers(N), -numbers(N), chunks=[(CHUNKS,), 25], halo=halo)


def test_the_halo_grows_with_the_steps():
    def diffuse(a, b, steps):
        for _ in range(steps):
            for i in range(1, len(a) - 1):
                b[i] = a[i - 1] + a[i] + a[i + 1]
            b[0] = b[1]
            a, b = b, a

    agrees(diffuse, numbers(N), numbers(N), 4, chunks=[(CHUNKS,), None])
    agrees(diffuse, numbers(N), numbers(N), 70, chunks=[(CHUNKS,), None])


def test_two_axes_a_transpose_and_whole_arguments():
    def correlate(image, weights, out):
        for i in range(out.shape[1]):
            for j in range(out.shape[0]):
                for u in range(weights.shape[0]):
                    for v in range(weights.shape[1]):
                        out[j, i] += weights[u, v] * image[i + u, j + v]

    def rows(matrix, x, y):
        for j in range(len(x)):
            for i in range(len(y)):
                y[i] += matrix[i, j] * x[j]

    agrees(
        correlate, numbers(24, 24), numbers(3, 2), numbers(23, 22), chunks=[(11, 9), None, 7], compiled=True
    )
    agrees(rows, numbers(20, 20), numbers(20), numbers(20), chunks=[(6, -1), None, None])


def test_returned_arrays():
    def differences(a):
        steps = a[1:] - a[:-1]
        return steps, (steps[1:] > steps[:-1])

    agrees(differences, numbers(N), chunks=[(CHUNKS,)])
    agrees(differences, numbers(N), chunks=[-1])


def test_c_is_told_the_length_of_its_window(tmp_path):
    path = tmp_path / "blur.c"
    path.write_text(
        "void blur(int n, int m, const double a[n][m], double b[n][m]) {"
        "  for (int i = 1; i < n; i++) for (int j = 0; j < m - 1; j++) b[i][j] = a[i - 1][j + 1]; }"
        "void fixed(double a[40]) { for (int i = 0; i < 40; i++) a[i] = 1; }"
    )
    loaded, a, b = polyacc.load(path, _ordered=True), numbers(20, 20), np.zeros((20, 20))
    found = map_blocks(loaded.blur, 20, 20, da.from_array(a, 9), b=b).compute(scheduler="sync")
    assert not b.any()
    b[1:, :-1] = a[:-1, 1:]
    np.testing.assert_array_equal(found, b)
    with pytest.raises(NotSplittable, match="neither near an end nor in a loop over the axis's length"):
        map_blocks(loaded.fixed, da.zeros(40, chunks=9))


REFUSED = {
    "s = 0.0\nfor i in range(n): s += a[i]\nreturn s": "`s` is passed from one position to the next",
    "s = 0.0\nfor i in range(n):\n    b[i] = s\n    s = a[i]": "`s` is passed from one position",
    "for i in range(n): w[0] += a[i]": "`w` is written at many of its positions",
    "for i in range(1, n): a[i] += a[i - 1]": "reads `a` where other iterations write it",
    "for i in range(n - 1): b[i], b[i + 1] = a[i], 0": "writes `b` where others may",
    "for i in range(n): b[i] = i": "stored in `b` depends on the absolute position",
    "for i in range(n): b[i] = a[i] / n": "stored in `b` depends on the absolute position",
    "for i in range(n): b[i] = w[i % 3]": "a subscript of `w` depends on the absolute position",
    "for i in range(n): b[i] = TABLE[i]": "a subscript of `TABLE` depends on the absolute position",
    "for i in range(n):\n    if i % 2: b[i] = 0": "a condition depends on the absolute position",
    "for i in range(n): b[i] = a[np.uint8(i) // 2]": "a subscript of `a` wraps around",
    "for i in range(0, n, 2): b[i] = 0": "a step of 2",
    "for i in range(n // 2): b[i] = 0": "the range of this loop depends",
    "for i in range(n): b[i] = a[i - 1]": "a subscript of `a` wraps around",
    "for i in range(n): b[i] = a[n - 1 - i]": "no fixed distance",
    "for i in range(n): b[i] = a[0]": "no fixed distance",
    "for i in range(n): b[i] = a[(i + 1) % n]": "periodic, comes from data",
    "for i in range(n): b[i] = a[int(a[i])]": "periodic, comes from data",
    "for i in range(n):\n    for k in range(i): b[i] += 1": "the length of this loop depends",
    "for i in range(n):\n    if a[i] < 0: break\n    b[i] = 0": "can be left early",
    "b[:] = a\nb[0] = a[-1]": "comes from the end of the axis",
    "b[n // 2] = 0": "neither near an end",
    "w2 = np.zeros(1)\nw2[0] = a[0]\nfor i in range(n): b[i] = w2[0]": "comes from the start of the axis",
    "while w[0] > 0:\n    b[1:] = a[:-1]\n    a[:] = b": "the halo grows with this loop's iterations",
    "b[:] = a\nw[0] = 1": "`w` does not lie along it",
    "b[:] = a\nreturn 1": "must return nothing, or whole arrays",
    "pass": "neither writes nor returns",
}


@pytest.mark.parametrize("body", REFUSED)
def test_refusals_say_why_and_where(body, tmp_path):
    path = tmp_path / "refused.py"
    path.write_text(
        "def f(a, b, w):\n    n = len(a)\n" + "".join(f"    {line}\n" for line in body.split("\n"))
    )
    names = {"np": np, "TABLE": TABLE}
    exec(compile(path.read_text(), path, "exec"), names)
    with pytest.raises(NotSplittable, match=r"refused\.py:\d+") as refusal:
        map_blocks(names["f"], da.ones(N, chunks=20), da.ones(N, chunks=20), np.ones(3))
    assert REFUSED[body] in str(refusal.value)


def test_a_halo_is_not_used_for_a_function_that_has_changed(monkeypatch):
    def shift(a, b):
        b[RADIUS:] = a[:-RADIUS]

    lazy = map_blocks(shift, da.ones(N, chunks=20), da.zeros(N, chunks=20))
    monkeypatch.setitem(globals(), "RADIUS", 2)
    with pytest.raises(RuntimeError, match="not the function that map_blocks analysed"):
        lazy.compute(scheduler="sync")


@pytest.mark.parametrize("change", [{"steps": 3}, {"weights": np.ones(5)}])
def test_a_halo_is_not_used_once_an_attribute_has_changed(change):
    class Filter:
        steps, weights = 1, np.ones(3)

    def smooth(by, a, b):
        for _ in range(by.steps):
            for i in range(len(a) - len(by.weights)):
                for k in range(len(by.weights)):
                    b[i] += by.weights[k] * a[i + k]

    by = Filter()
    lazy = map_blocks(smooth, by, da.ones(N, chunks=20), da.zeros(N, chunks=20))
    vars(by).update(change)
    with pytest.raises(RuntimeError, match="not the function that map_blocks analysed"):
        lazy.compute(scheduler="sync")


def test_bad_arguments():
    a = da.ones(N, chunks=20)
    with pytest.raises(ValueError, match="the sizes of the chunks of `a` are unknown"):
        map_blocks(pointwise, a[a > 0], a)
    with pytest.raises(TypeError, match="missing a required argument: 'b'"):
        map_blocks(pointwise, a)
