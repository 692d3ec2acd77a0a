import contextlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import polyacc
from polyacc.cli import main
from polyacc.cli.reference import NoReference, find_compiler, find_polly

FILES = {
    "axpy.c": """#include <stdio.h>
#ifndef T
#define T float
#endif
double axpy(int n, T alpha, const T x[n], T *y) {
  double sum = 0;
  for (long i = 0; i < n; i++) { y[i + n] += alpha * x[i]; sum += x[i]; }
  return sum;
}
int main(void) { printf("%f", axpy(0, 0, elsewhere(), 0)); }
""",
    "fixed.c": """double A[40][30], B[30];
void rows(int n, int m, int radius) {
  for (int i = 0; i < n; i++) for (int j = radius; j < m; j++) A[i][j] += B[j - radius];
}
""",
    "bare.c": "int n; float a[n];\nfor (int i = 0; i < n; i++) a[i] = i;\n",
    "structs.c": """struct p { char tag; double x[2]; };
__int128 f(int n, struct p *ps, const int *at, __int128 *out) {
  for (int i = 0; i < n; i++) { ps[i].x[1] = ps[at[i]].tag; out[i] *= out[i]; }
  return -((__int128)1 << 70);
}
""",
    "two.c": "void a(int *x) { while (*x) --*x; }\nvoid b(int *x) { while (*x & 7) ++*x; }\n",
    "differs.c": "void f(int *x) {\n#ifdef __clang__\n*x = 1;\n#else\n*x = 2;\n#endif\n}\n",
    "broken.c": "void f(int *x) {\n  x[0] = ;\n}\n",
    "scale.py": "def scale(a, by=2):\n    for i in range(len(a)):\n        a[i] *= by\n",
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """`run("compile f.c")` requires the exit status, and gives what was printed."""
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)

    def command(line, status=0):
        code = main(line.split())
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed

    return command


def test_compile_writes_ptx_whose_parameters_keep_their_types(run):
    ptx = run("compile axpy.c --arch sm_80").out
    assert ".target sm_80" in ptx
    assert ".entry" in ptx
    assert run("compile axpy.c -o out.ptx --arch sm_80").out == ""
    assert Path("out.ptx").read_text() == ptx
    report = json.loads(run("explain axpy.c --json -D T=double").out)
    types = {item["name"]: item["type"] for kernel in report["kernels"] for item in kernel["params"]}
    assert {"n": "int32", "alpha": "float64", "y": "float64*"}.items() <= types.items()


@pytest.mark.parametrize(
    ("stage", "text"), [("llvm", "define "), ("ir", "def axpy("), ("model", "->"), ("schedule", "parallel")]
)
def test_compile_emits_each_stage(run, stage, text):
    assert text in run(f"compile axpy.c --emit {stage}").out


def test_the_sample_call_keeps_to_declared_extents(run):
    report = json.loads(run("explain fixed.c --json").out)
    assert report["kernels"]
    assert (report["call"]["n"], report["call"]["m"]) == (40, 30)
    assert report["call"]["radius"] <= 3
    assert "n=7 m=30" in run("explain fixed.c n=7").out


def test_a_sample_call_allocates_nothing(run):
    assert ".entry" in run("compile axpy.c n=1000000000 -DT=double").out
    assert ".entry" in run("compile structs.c").out


def test_no_kernels_is_a_warning_unless_strict(run):
    assert "warning: a has no kernels" in run("compile two.c --function a").err
    assert "no kernels" in run("compile two.c --function a --strict", status=1).err


def test_run_fills_checks_and_saves(run):
    np.save("x.npy", np.arange(100, dtype=np.float32))
    out = run("run axpy.c --target sim alpha=2 --check x=x.npy -o out.npz").out
    assert "returned 4950.0" in out
    assert "agrees with" in out
    run("run axpy.c --target cpu alpha=0 x=x.npy -o before.npz")
    with np.load("out.npz") as after, np.load("before.npz") as before:
        assert after["return"] == 4950
        assert after["y"].shape == (200,)
        np.testing.assert_allclose(after["y"][100:], before["y"][100:] + 2 * after["x"], rtol=1e-6)
    assert "returned 4950.0" in run("run axpy.c out.npz alpha=1 --target cpu").out


@pytest.mark.parametrize("line", ["fixed.c n=40 m=30 radius=2", "structs.c n=50"])
def test_check_passes_every_kind_of_argument_to_the_c_compiler(run, line):
    if not find_compiler():
        pytest.skip("needs a C compiler")
    assert f"agrees with {find_compiler()[0]}" in run(f"run {line} --check --target cpu -o out.npz").out


def test_check_falls_back_to_ordered_code(run, monkeypatch):
    assert "agrees with ordered code" in run("run bare.c n=100 --check --target cpu").out
    monkeypatch.setenv("CC", "no-such-compiler")
    printed = run("run axpy.c n=100 alpha=1 --check --target cpu")
    assert "agrees with ordered code" in printed.out
    assert "no C compiler" in printed.err


def test_a_failed_check_names_the_difference(run, monkeypatch):
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    monkeypatch.setenv("CC", "gcc")
    assert "x[0] is 1, not 2" in run("run differs.c --check --target cpu -o out.npz", status=1).err
    assert not Path("out.npz").exists()


def test_python_files(run):
    assert ".entry" in run("compile scale.py a=float32[4096]").out
    assert "agrees with plain Python" in run("run scale.py a=int16[100] by=3 --check --target cpu").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compile broken.c", "broken.c:2:10: expected expression"),
        ("compile absent.c", "absent.c: No such file"),
        ("compile .", "Is a directory"),
        ("compile two.c", "choose one of a, b with --function"),
        ("compile two.c --function c", "has no function `c`"),
        ("compile axpy.c --arch sm_1", "--arch must be one of"),
        ("compile axpy.c m=3", "no argument `m`: the function takes n, alpha, x, y"),
        ("run axpy.c n=5", "needs a value for alpha"),
        ("run axpy.c n=5.5 alpha=1", "`n` must be an integer"),
        ("run axpy.c n=5000000000 alpha=1", "`n` is outside the range"),
        ("run axpy.c n=five", "`n` must be a number"),
        ("run axpy.c n=5 n=6", "`n` is given twice"),
        ("run axpy.c n=5 alpha=1 x=3", "`x` must be a NumPy array"),
        ("run axpy.c n=5 alpha=1 x=float64[5]", "`x` must be an array of float32"),
        ("run axpy.c n=5 alpha=1 y=float32[9]", "`y`"),
        ("run axpy.c n=5 alpha=1 x=junk.npy", "junk.npy is not a complete"),
    ],
)
def test_bad_input_leaves_the_output_as_it_was(run, line, message):
    Path("junk.npy").write_text("not an array")
    Path("out").write_text("earlier")
    before = set(Path().iterdir())
    printed = run(f"{line} -o out", status=1)
    assert message in printed.err
    assert (printed.out, Path("out").read_text(), set(Path().iterdir())) == ("", "earlier", before)


def test_a_python_function_says_how_to_give_its_arguments(run):
    Path("add.py").write_text("def add(a, b, by=1): a += by * b")
    assert "a value for a, b: add a=... b=..., each a number" in run("explain add.py", status=1).err


def test_a_path_that_libclang_cannot_take_is_refused_as_such(tmp_path):
    path = tmp_path / "caf\udce9.c"
    path.write_text("void f(void) {}")
    with pytest.raises(polyacc.CompileError, match="needs a path in UTF-8"):
        polyacc.load(path)


def test_outputs_that_cannot_be_written(run):
    assert "it is the source file" in run("compile axpy.c -o axpy.c", status=1).err
    assert "folder does not exist" in run("compile axpy.c -o absent/out.ptx", status=1).err


@pytest.mark.parametrize(
    "line", ["", "bake", "compile", "compile axpy.c --emit elf", "run axpy.c n", "run axpy.c -D 1x"]
)
def test_bad_usage(run, line):
    assert "usage: polyacc" in run(line, status=2).err


@pytest.mark.parametrize("command", ["", "compile", "explain", "run", "doctor"])
def test_help(run, command):
    assert "exit status" in run(f"{command} --help").out


def test_doctor_tries_each_target(run):
    report = run("doctor").out
    assert "target cpu     ok" in report
    assert "target sim     ok" in report
    assert "GPU " in report


def test_as_a_module(run):
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, "-m", "polyacc", "compile", Path("broken.c").resolve()],
        cwd=root,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert "Traceback" not in done.stderr
    assert "broken.c:2:10" in done.stderr


def test_bench_times_a_function_beside_the_c_compiler(run):
    text = run("bench axpy.c n=5000 alpha=2 --target cpu --seconds 0 --json out.json").out
    report = json.loads(Path("out.json").read_text())
    assert (report["version"], report["target"], report["least_bytes"]) == (1, "cpu", 3 * 5000 * 4)
    assert report["polyacc"]["time"]["runs"] == report["peer_time"]["runs"] == 3
    assert ("-O3" if find_compiler() else "ordered code") in report["peer"]
    assert all(word in text for word in ("floor", "compile", "times as fast", "agrees with"))


SCALE = "void scale(int n, double a[n]) { for (int i = 0; i < n; i++) a[i] *= K; }"


def test_bench_times_polly_or_says_that_it_is_missing(run, monkeypatch):
    Path("scale.c").write_text(SCALE)
    with contextlib.suppress(NoReference):
        find_polly(1)
        assert "with Polly: polyacc is" in run("bench scale.c n=500 -D K=2 --target cpu --seconds 0").out
    monkeypatch.setenv("PATH", "")
    assert "not timed: there is no clang" in run("bench scale.c n=500 -D K=2 --target cpu --seconds 0").out


@pytest.mark.skipif(not find_compiler(), reason="needs a C compiler")
def test_bench_does_not_time_a_peer_whose_results_differ(run, monkeypatch):
    monkeypatch.setattr("polyacc.cli.bench._OPTIMISED", ("-O3", "-UK", "-DK=3"))
    Path("scale.c").write_text(SCALE)
    text = run("bench scale.c n=500 -D K=2 --target cpu --seconds 0").out
    assert "differs from" in text and "times as fast" not in text


def test_bench_counts_on_the_simulator(run):
    text = run("bench scale.py a=float32[4096] --target sim").out
    assert "sectors         1,024" in text
    assert "time" not in text


def test_bench_times_ordered_code_where_the_c_compiler_cannot_build(run):
    assert "for ordered code" in run("bench bare.c n=100 --target cpu --seconds 0").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("broken.c", "broken.c:2:"),
        ("axpy.c n=9 alpha=1 y=float32[9]", "polyacc: IndexError: "),
        ("axpy.c n=9 alpha=1 --cap 0", "polyacc: stopped at its cap of 0 s"),
    ],
)
def test_bench_prints_no_time_after_a_failure(run, line, message):
    printed = run(f"bench {line} --target cpu --json out.json", status=1)
    assert message in printed.err
    assert not printed.out and not Path("out.json").exists()
