"""`polyacc export`, as its users meet it: the C is built, linked and run."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

from polyacc.cli import main
from tests.export.support import STRICT, Workbench, call, cc, library, needs_a_compiler
from tests.middle_end import floats, integers

pytestmark = needs_a_compiler

LOOPS = r"""
#include <assert.h>
#include <math.h>
typedef float real;
struct body { char tag; double at[2]; int hits; };
double gain = 2, last;
static const short weights[3] = {1, -2, 3};

double step(int n, short m, real alpha, const real *x, real *a, const double w[n][3], struct body *bodies) {
  double total = 0;
  for (int i = 0; i < n; i++) {
    for (int j = 0; j < m; j++) a[(n - 1 - i) * m + j] = alpha * x[j + 1];
    for (int k = 0; k < 3; k++) total += w[i][k] * weights[k];
    bodies[i].at[1] += gain * bodies[i].tag;
  }
  last = total;
  return total / 2;
}

void spmv(int n, int m, const int *offsets, const int *columns, const double *values, const double x[m],
          double *y) {
  for (int i = 0; i < n; i++) {
    assert(offsets[i] <= offsets[i + 1]);
    y[i] = 0;
    for (int p = offsets[i]; p < offsets[i + 1]; p++) y[i] += values[p] * x[columns[p]];
  }
}

int relax(int n, int run, double *call, double *y1, double tolerance) {
  int rounds = 0;
  double change;
  do {
    change = 0;
    for (int t = 0; t < run; t++) {
      for (int i = 0; i < n; i++) y1[i] = (call[i] + call[n - 1 - i] + 1) / 4;
      for (int i = 0; i < n; i++) call[i] = y1[i] * 0.9;
    }
    for (int i = 0; i < n; i++) change = fmax(change, fabs(call[i] - call[n - 1 - i]));
  } while (++rounds < 9 && change > tolerance);
  return rounds;
}

void shift(int n, int by, const int *in, int *out) {
  for (int i = 0; i < n; i++) out[i] = in[i + by] + 100 / (in[i + by] + 1);
}
"""
BODY = np.dtype([("tag", "i1"), ("at", "f8", 2), ("hits", "i4")], align=True)


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    (folder / "loops.c").write_text(LOOPS)
    return Workbench(folder)


@pytest.fixture(scope="module")
def original(bench):
    return library(bench.folder / "original.so", bench.folder / "loops.c")


@pytest.fixture(scope="module")
def shift(bench):
    return bench.export(bench.folder / "loops.c", "-f", "shift", "by=1", "n=200")


def agrees(bench, exported, original, name, *arguments, result=None, **trouble):
    copies = [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]
    expected = call(original[name], *copies, result=result)
    assert bench.run(exported[name], *arguments, result=result, **trouble) == pytest.approx(expected)
    for got, wanted in zip(arguments, copies, strict=True):
        for field in got.dtype.names or [...] if isinstance(got, np.ndarray) else ():
            np.testing.assert_allclose(got[field], wanted[field], rtol=1e-12)
    return bool(bench.launches)


def test_it_replaces_a_function_with_pointers_structs_and_globals(bench, original):
    out = bench.export(bench.folder / "loops.c", "-f", "step", "n=50", "m=40")
    # The caller's own prototype must agree with the header's.
    (out / "caller.c").write_text(
        '#include "step_gpu.h"\ndouble gain = 2, last;\n'
        "double step(int n, short m, float, const float *, float *, const double w[n][3], struct body *);\n"
    )
    exported = bench.build(out)
    for n, m in ((50, 40), (33, 70)):
        bodies = np.zeros(n, BODY)
        bodies["tag"], bodies["hits"] = integers(9, n), 7
        x, a, w = floats(m + 1, dtype="f"), floats(n * m, dtype="f"), floats(n, 3)
        arguments = n, np.int16(m), np.float32(1.5), x, a, w, bodies
        assert agrees(bench, exported, original, "step", *arguments, result=ctypes.c_double)
        assert ctypes.c_double.in_dll(exported, "last").value == pytest.approx((w @ [1, -2, 3]).sum())
        read, written = x.nbytes + w.nbytes, a.nbytes + bodies.nbytes + 8
        assert bench.bytes_moved[0] <= read + written + 64 and written <= bench.bytes_moved[1] <= written + 64
    assert bench.run(exported.step, 0, np.int16(0), np.float32(1), *[None] * 4, result=ctypes.c_double) == 0


def test_the_data_decides_extents_that_are_declared_or_stated(bench, original, capfd):
    path = bench.folder / "loops.c"
    assert main(["export", str(path), "-f", "spmv", "-o", str(bench.folder / "refused")]) == 1
    assert "--extent 'columns=n'" in capfd.readouterr().err and not (bench.folder / "refused").exists()
    stated = ("--extent", "columns=offsets[n]", "--extent", "values=offsets[n]")
    exported = bench.build(bench.export(path, "-f", "spmv", "n=40", "m=30", *stated))
    offsets, columns = np.arange(41, dtype="i") * 3, integers(30, 120, "i")
    arrays = offsets, columns, floats(120), floats(30), np.zeros(40)
    assert agrees(bench, exported, original, "spmv", 40, 30, *arrays)
    assert not capfd.readouterr().err
    # `x` is longer than it is declared: the kernel finds that out, and the CPU starts afresh.
    agrees(bench, exported, original, "spmv", 40, 20, *arrays)
    assert "IndexError: axis 0 of `x`. It ran in order" in capfd.readouterr().err
    offsets[7] = 99
    bench.run(exported.spmv, 40, 30, *arrays)
    assert "error: loops.c:23: AssertionError" in capfd.readouterr().err


def test_host_loops_read_the_device_and_launch_cooperative_grids(bench, original):
    out = bench.export(bench.folder / "loops.c", "-f", "relax", "n=2500", "run=2", "--pin", "steps=grid")
    arguments = 2500, 2, floats(2500), np.zeros(2500), np.float64(-1)
    assert agrees(bench, bench.build(out), original, "relax", *arguments, result=ctypes.c_int)
    assert bench.launches.count("persistent") == 9


def test_ordered_code_takes_every_call_that_the_gpu_cannot(bench, original, shift, capfd, monkeypatch):
    exported, data = bench.build(shift), integers(50, 300, "i")

    def runs_on_gpu(by=1, **trouble):
        return agrees(
            bench, exported, original, "shift", 200, by, data[5:].copy(), np.zeros(200, "i"), **trouble
        )

    assert runs_on_gpu() and runs_on_gpu(by=90) and not capfd.readouterr().err
    assert bench.bytes_moved[0] == 290 * 4 + 32, "`out` need not be copied in"

    expected, overlapping = data.copy(), data.copy()
    call(original.shift, 200, 0, expected, expected[1:])
    bench.run(exported.shift, 200, 0, overlapping, overlapping[1:])
    assert np.array_equal(overlapping, expected)
    assert "`in` and `out` overlap. It ran in order" in capfd.readouterr().err

    before = np.zeros(200, "i")
    bench.run(exported.shift, 200, -5, data[5:], before)
    assert np.array_equal(before, data[:200] + 100 // (data[:200] + 1)) and not bench.launches
    for request, successes in (("cuMemAlloc_v2", 1), ("cuMemcpyHtoD_v2", 0), ("cuLaunchKernel", 0)):
        assert not runs_on_gpu(failing=request, successes=successes)
    assert runs_on_gpu(failing="cuStreamSynchronize") and not capfd.readouterr().err, "it warns once"

    bench.run(exported.shift, 200, 1, data, before, failing="cuMemcpyDtoH_v2", successes=1)
    assert "error: polyacc: shift() lost its results" in capfd.readouterr().err
    monkeypatch.setenv("POLYACC_STRICT", "1")
    bench.run(exported.shift, 200, -5, data[5:], before)
    assert "error: polyacc: shift() cannot run on the GPU: it was not exported for" in capfd.readouterr().err
    for n in (0, -3):
        bench.run(exported.shift, n, -5, data, before)
    assert not capfd.readouterr().err, "empty loops need no GPU"


PYTHON = '''
import numpy as np

def statistics(é, int, errno, verbose=False):
    """*/ ??/"""
    squares, count = np.zeros(é.shape[1]), 0
    for i in range(é.shape[0]):
        for j in range(é.shape[1]):
            squares[j] += é[i, j] ** 2
    for j in range(len(int)):
        int[j] = squares[j] // errno
        count += int[j] % -7
    assert errno > 0, '"%s */ \\\\ ??/\\n'
    return count, squares, squares[-1]
'''


def test_a_python_function_takes_pointers_and_extents(bench, capfd):
    path = bench.folder / "statistics??.py"
    path.write_text(PYTHON, encoding="utf-8")
    out = bench.export(path, "é=float64[70,9]", "int=int64[9]", "errno=0.5")
    prototype = "void statistics(const double *v, int64_t shape_0, int64_t shape_1, int64_t *int_, "
    assert capfd.readouterr().out.startswith(prototype)
    header = (out / "statistics_gpu.h").read_text()
    assert "must have shape_1 elements" in header and "`verbose` is no parameter" in header
    exported, x, got, expected = bench.build(out), floats(50, 11), np.zeros(11, int), np.zeros(11, int)
    squares, count, last = np.zeros(11), np.zeros(1, int), np.zeros(1)
    scope = {}
    exec(PYTHON, scope)

    def run(length, divisor):
        sizes = np.int64(50), np.int64(11)
        bench.run(
            exported.statistics, x, *sizes, got, np.int64(length), np.float64(divisor), count, squares, last
        )

    run(11, 0.5)
    assert np.r_[count, squares, last] == pytest.approx(np.r_[scope["statistics"](x, expected, 0.5)])
    assert bench.launches and np.array_equal(got, expected)
    run(11, -1)
    assert '"%s */ \\ ??/\n' in capfd.readouterr().err
    run(12, 1)
    assert "IndexError: axis 0 of `squares`: index 11 is out of bounds for size 11" in capfd.readouterr().err


def test_results_are_passed_in_the_order_in_which_they_are_returned(tmp_path, capsys):
    (tmp_path / "f.py").write_text("def f(a):\n  x, y = a + 1, a - 1\n  return y, a, len(a), x, y")
    assert main(["export", str(tmp_path / "f.py"), "-o", str(tmp_path), "a=int8[999]"]) == 0
    assert "a_shape_0, int8_t *y, int64_t *result_2, int8_t *x);" in capsys.readouterr().out


def test_exports_link_into_one_program_that_runs_without_a_gpu(bench, shift, tmp_path):
    (tmp_path / "fill.c").write_text(
        "void fill(int n, int *a, const int *extra) { while (n-- > 0) a[n] = extra ? *extra : n; }"
    )
    fill = bench.export(tmp_path / "fill.c", "n=99")
    (tmp_path / "main.c").write_text("""#include <stdio.h>
        #include "fill_gpu.h"
        #include "shift_gpu.h"
        int main(int count, char **words) {
          int a[4], b[3];
          fill(4, a, count > 1 && words ? NULL : (int[]){9});
          shift(3, 1, a, b);
          printf("%d", b[2]);
        }""")
    sources = tmp_path / "main.c", fill / "fill_gpu.c", shift / "shift_gpu.c"
    program, absent = tmp_path / "program", f'-DPOLYACC_DRIVER="{tmp_path / "absent.so"}"'
    cc(
        *STRICT,
        "-std=c11",
        absent,
        "-I",
        fill,
        "-I",
        shift,
        *sources,
        "-o",
        program,
        "-lm",
        "-ldl",
        "-lpthread",
    )
    done = subprocess.run([program], capture_output=True, text=True, check=True)
    assert done.stdout == "19" and done.stderr.count("driver is not installed. It ran in order") == 2
    done = subprocess.run([program, "null"], capture_output=True, text=True, check=False, cwd=tmp_path)
    assert done.returncode and "exported for pointers that are not null, but `extra` is" in done.stderr


@pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
def test_cpp_can_include_the_header(tmp_path):
    (tmp_path / "f.c").write_text(
        "void f(int class, int m, const double old[class][m], double new[m][3], float *this)"
        "{ for (int i = 0; i < 999; i++) this[i] = 1; }"
    )
    assert main(["export", str(tmp_path / "f.c"), "-o", str(tmp_path)]) == 0
    caller = '#include "f_gpu.h"\nvoid g(double *a, double b[][3], float *c) { f(1, 2, a, b, c); }'
    command = ["c++", "-Wall", "-pedantic-errors", "-fsyntax-only", "-I", tmp_path, "-xc++", "-"]
    subprocess.run(command, input=caller, text=True, check=True)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("static int s[4]; void f(void) { s[1]++; }", "", "`s` cannot be reached from another file"),
        ("void f(double **a) { a[1][1] = 0; }", "", "`a` is a pointer to rows"),
        ("struct p { int x; }; int f(struct p v) { return v.x; }", "", "passed by value"),
        ("int f(int *a, int *b) { return a == b; }", "", "comparing pointers"),
        ("void f(int *a) { *a = 1; }", "--extent b=1", "`b`, which is no pointer"),
        ("void f(int *a) { *a = 1; }", "--extent a=exit(1)", "must be made of whole numbers"),
        ("void f(int *a) { *a = 1; }", "--strict", "f has no kernels"),
    ],
)
def test_a_refusal_says_why_and_writes_nothing(tmp_path, capsys, text, options, message):
    (tmp_path / "f.c").write_text(text)
    assert main(["export", str(tmp_path / "f.c"), "-o", str(tmp_path / "out"), *options.split()]) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_sizes_that_are_not_given_get_the_variants_that_they_need(bench, tmp_path):
    (tmp_path / "scale.c").write_text("""void scale(int m, int n, double *a) {
        for (int i = 0; i < m; i++) {
          double sum = 0;
          for (int j = 0; j < n; j++) sum += a[i * n + j];
          for (int j = 0; j < n; j++) a[i * n + j] /= sum;
        } }""")
    out = bench.export(tmp_path / "scale.c")
    exported, a = bench.build(out), floats(2, 9000)
    bench.run(exported.scale, 2, 9000, a)
    assert bench.launches and a.sum(axis=1) == pytest.approx(1) and len(list(out.glob("*.ptx"))) > 1


def test_only_its_own_files_are_replaced_or_removed(tmp_path, capsys):
    (tmp_path / "f.c").write_text("void f(int *a) { for (int i = 0; i < 999; i++) a[i] = 1; }")
    command = ["export", str(tmp_path / "f.c"), "-o", str(tmp_path)]
    (tmp_path / "f_gpu.c").write_text("mine")
    assert main(command) == 1 and "did not make it" in capsys.readouterr().err
    assert {path.name for path in tmp_path.iterdir()} == {"f.c", "f_gpu.c"}
    (tmp_path / "f_gpu.c").rename(tmp_path / "f_gpu.mine.ptx")
    assert main(command) == 0
    (tmp_path / "f_gpu.1.ptx").rename(tmp_path / "f_gpu.2.ptx")
    assert main(command) == 0
    assert {path.name for path in tmp_path.glob("*.ptx")} == {"f_gpu.1.ptx", "f_gpu.mine.ptx"}
