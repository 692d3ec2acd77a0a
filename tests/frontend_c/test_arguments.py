"""What a call may pass, and what a file keeps between calls."""

import ml_dtypes
import numpy as np
import pytest

import polyacc
from polyacc.frontend.c import parse
from tests.frontend_c.support import load

TEXT = """
#include <assert.h>
#include <stdbool.h>
typedef struct { char tag; double mass; struct { float x, y; } at; short hits[2][2]; } body;
typedef struct { double x, y; } point;
struct range { int first, count; };
enum { N = 4 };
double grid[N][N], gain = 2;
int calls, i;
float *samples;

void scale(short n, unsigned char m, float by, bool on, float a[n][m]) {
  for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) a[i][j] *= on ? by : 1;
}
void move(int n, body *b) {
  for (int i = 0; i < n; i++) { b[i].at.x += b[i].mass * b[i].at.y; b[i].hits[1][i & 1] = b[i].tag; }
}
point centre(struct range r, const point p[]) {
  point sum = {0};
  for (int i = r.first; i < r.first + r.count; i++) sum.x += p[i].x, sum.y += p[i].y;
  return sum;
}
void rows(int n, int m, int **a) {
  for (int i = 0; i < n; i++) { int *row = a[i]; for (int j = 0; j < m; j++) row[j] = a[i][j] + i; }
}
void flat(int n, int m, int a[n][m]) { int *p = &a[0][0]; for (int k = 0; k < n * m; k++) p[k] = k; }
void diagonal(void) { for (i = 0; i < N; i++) grid[i][i] += gain; calls++; }
int counter(void) { static int count = 10; return count++; }
float first(void) { return samples[0]; }
void clear(const int *count, int *a) { for (int k = 0; k < *count; k++) a[k] = 0; }
int divide(int p, int q) { assert(p >= 0); return p / q; }
unsigned __int128 wide(__int128 by, unsigned __int128 *a) { return a[1] *= by; }
void brain(int n, __bf16 by, __bf16 *a) { for (int k = 0; k < n; k++) a[k] = a[k] * by + a[k]; }
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("arguments")


@pytest.fixture(scope="module")
def c(folder):
    return load(folder, TEXT)


def matrix():
    return np.ones((3, 4), np.float32)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"n": 2.0}, TypeError, "`n` must be an integer"),
        ({"n": 40_000}, OverflowError, "`n` is outside the range of int16"),
        ({"m": -1}, OverflowError, "`m` is outside"),
        ({"by": "2"}, TypeError, "`by` must be a number"),
        ({"by": 1e300}, OverflowError, "`by` is outside"),
        ({"on": 2}, OverflowError, "`on` is outside"),
        ({"a": np.ones((3, 4))}, TypeError, "`a` must be an array of float32, not of float64"),
        ({"a": [[1.0] * 4] * 3}, TypeError, "`a` must be a NumPy array"),
        ({"a": matrix().T}, ValueError, "`a` must be C-contiguous"),
        ({"a": np.ones((3, 5), np.float32)}, ValueError, r"`a` is declared with rows of \[4\]"),
        ({"a": np.ones(11, np.float32)}, IndexError, "`a`"),
        ({"b": 1}, TypeError, "has no argument `b`"),
    ],
)
def test_wrong_arguments_are_refused_by_name(c, change, error, message):
    with pytest.raises(error, match=message):
        c.scale(**{"n": 3, "m": 4, "by": 2, "on": True, "a": matrix(), **change})


def test_the_number_of_arguments(c):
    with pytest.raises(TypeError, match="missing the argument `q`"):
        c.divide(1)
    with pytest.raises(TypeError, match="takes 2 arguments, not 3"):
        c.divide(1, 2, 3)


def test_an_array_is_a_buffer_of_any_shape(c):
    c.scale(np.int64(2), 4, 3, np.True_, a := np.ones(9, np.float32))
    assert a.tolist() == [3] * 8 + [1]
    c.scale(3, 0, 3, True, a)
    c.scale(3, 4, 2, 1, on_device := polyacc.to_device(matrix()))
    assert (on_device.numpy() == 2).all()


@pytest.mark.parametrize("align", [True, False])
def test_arrays_of_structs(c, align):
    at = np.dtype([("x", "f4"), ("y", "f4")])
    b = np.zeros(
        2, np.dtype([("tag", "i1"), ("mass", "f8"), ("at", at), ("hits", "i2", (2, 2))], align=align)
    )
    b["tag"], b["mass"], b["at"]["y"] = [7, 8], 2, [1, 3]
    c.move(2, b)
    assert b["at"]["x"].tolist() == [2, 6]
    assert b["hits"][:, 1].tolist() == [[7, 0], [0, 8]]
    with pytest.raises(TypeError, match=r"`b\.mass`"):
        c.move(1, np.zeros(1, [("tag", "i1")]))


def test_structs_by_value(c):
    points = np.arange(8.0).reshape(4, 2)
    assert c.centre((1, 2), points) == c.centre({"first": 1, "count": 2}, points) == (6, 8)
    with pytest.raises(TypeError, match="`r` must be a record"):
        c.centre(1, points)


def test_rows_and_flat_walks(c):
    c.flat(2, 3, a := np.zeros((2, 3), np.int32))
    c.rows(2, 2, a)
    assert a.tolist() == [[0, 1, 2], [4, 5, 5]]
    assert [len(f.source.function.arrays[0].shape) for f in (c.flat, c.rows, c.scale)] == [1, 2, 2]


def test_file_scope_variables_persist(c):
    c.diagonal()
    c.gain = 5
    c.diagonal()
    assert (c.grid == 7 * np.eye(4)).all()
    assert (c.calls, c.i) == (2, 4)
    c.diagonal(own := np.zeros((4, 4)), gain=1, calls=0)
    assert (own == np.eye(4)).all()
    assert (c.grid[0, 0], c.calls) == (7, 2)
    assert [c.counter(), c.counter()] == [10, 11]
    assert c.first(np.float32([4])) == 4


def test_a_bound_that_the_loop_overwrites_through_another_argument(c):
    a = np.full(6, 5, np.int32)
    c.clear(a[2:], a)
    assert a.tolist() == [0, 0, 0, 5, 5, 5]
    c.clear(np.int32([5]), a)
    assert a.tolist() == [0, 0, 0, 0, 0, 5]


def test_faults_name_their_line(c):
    with pytest.raises(ZeroDivisionError, match=r"loops\.c:\d+"):
        c.divide(1, 0)
    with pytest.raises(AssertionError):
        c.divide(-1, 1)


def test_wide_and_narrow_types(c):
    a = np.array([[0, 0], [3, 1]], np.uint64)
    assert c.wide(1 << 40, a) == (2**64 + 3) << 40
    assert a[1].tolist() == [3 << 40, 1 << 40]
    with pytest.raises(TypeError, match="last axis of 2"):
        c.wide(1, np.zeros(3, np.uint64))
    values = np.linspace(1, 2, 50).astype(ml_dtypes.bfloat16)
    wide, by = values.astype(np.float32), np.float32(ml_dtypes.bfloat16(0.3))
    c.brain(50, 0.3, values)
    assert (values == (wide * by + wide).astype(values.dtype)).all()


def test_a_file_of_bare_loops(tmp_path):
    text = """#include <math.h>
const int M = 2;
int n, i, j, unused;
double a[n][M], t, total;
for (i = 0; i < n; i++)
  for (j = 0; j < M; j++) { t = sqrt(a[i][j]); a[i][j] = t; total += t; }
"""
    kernel = load(tmp_path, text).kernel
    assert [parameter.name for parameter in kernel.source.parameters] == ["n", "a", "total"]
    assert kernel(2, a := np.full((2, 2), 9.0), 0.5) == 12.5
    assert (a == 3).all()


@pytest.mark.parametrize("name", ["main", "timed"])
def test_a_marked_region_among_code_that_prints(tmp_path, name):
    text = f"""#include <stdio.h>
double b[4];
int {name}(int argc, char **argv) {{
  int i, n = atoi(argv[1]), shift = 1;
  double *a = malloc(n * sizeof *a);
#pragma scop
  for (i = 0; i < n; i++) b[i] = a[i] + shift;
#pragma endscop
  printf("%f", b[0]);
}}
"""
    loaded = load(tmp_path, text)
    assert parse(tmp_path / "loops.c").default == f"{name}_scop"
    getattr(loaded, f"{name}_scop")(2, np.ones(2))
    assert loaded.b.tolist() == [2, 2, 0, 0]


def test_bare_loops_may_leave_sizes_open(tmp_path):
    kernel = load(
        tmp_path, "float a[], b[][2]; int n;\nfor (long j = 0; j < n; j++) a[j + n] += b[j][1];"
    ).kernel
    kernel(a := np.zeros(4, np.float32), np.float32([[1, 2], [3, 4]]), 2)
    assert a.tolist() == [0, 0, 2, 4]
