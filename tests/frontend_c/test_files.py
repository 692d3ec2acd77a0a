"""Files as people save them, broken ones, and the stated limits."""

import numpy as np
import pytest

import polyacc
from polyacc.frontend.c import limits, parse
from tests.frontend_c.support import load

DOUBLE = "/* Größe */\nvoid twice(int n, float *a) {\n\tfor (int i = 0; i < n; i++)\n\t\ta[i] *= 2; // é\n}\n"
SAVED = {
    "crlf": DOUBLE.replace("\n", "\r\n").encode(),
    "cr": DOUBLE.replace("\n", "\r").encode(),
    "bom": DOUBLE.encode("utf-8-sig"),
    "utf-16": DOUBLE.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": ("\ufeff" + DOUBLE).encode("utf-16-be"),
    "latin-1": DOUBLE.encode("latin-1"),
    "no-final-newline": DOUBLE.rstrip().encode(),
}


def refusal(folder, text):
    path = folder / "loops.c"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(polyacc.CompileError) as caught:
        unit = parse(path)
        unit.source(unit.default).function  # noqa: B018
    return str(caught.value).replace(f"{folder}/", "")


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("is_header", [False, True])
def test_every_saved_form_reads_the_same(tmp_path, form, is_header):
    folder = tmp_path / "my files"
    folder.mkdir()
    (folder / "twice it.h").write_bytes(SAVED[form])
    (folder / "main.c").write_text('#include "twice it.h"\n')
    twice = polyacc.load(folder / ("main.c" if is_header else "twice it.h"), _ordered=True).twice
    twice(2, a := np.ones(3, np.float32))
    assert a.tolist() == [2, 2, 1]
    assert twice.source.function.position.line == 2


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("", "loops.c:1:1: the file has no function and no loop"),
        ("// nothing\nint x;\n", "loops.c:1:1: the file has no function and no loop"),
        (b"int\nx\x00\x7fELF", "loops.c:2:2: the file is binary"),
        ("void f(int *a) {\n  a[0] = 1\n}", "loops.c:2:11: expected ';'"),
        ("void f(int *a) { /* ü */ a[0] = b; }", "loops.c:1:33: use of undeclared identifier 'b'"),
        ("void f(int *a) {\n for (int i = 0; i < 3; i++) {\n", "loops.c:3:1: expected '}'"),
        ("void f(int *a) {}\n/* open", "loops.c:2:1: unterminated /* comment"),
        ("void g(void) { int x = ; }\nvoid f(int *a) { a[0] = 1; }", "loops.c:1:24: expected expression"),
        ("#error no size\nvoid f(int *a) {}", "loops.c:1:2: no size"),
        ('#include "sizes.h"\nvoid f(int *a) {}', "loops.c:1:10: 'sizes.h' file not found"),
        (
            "float a[9];\nfor (int i = 0; i < 9; i++) a[i] = b;",
            "loops.c:2:36: use of undeclared identifier 'b'",
        ),
    ],
)
def test_broken_files_are_located(tmp_path, text, start):
    assert refusal(tmp_path, text).startswith(start)


def test_all_refusals_are_listed_at_once(tmp_path, golden):
    text = """#include <stdio.h>
#include <stdlib.h>
int factorial(int n) { return n ? n * factorial(n - 1) : 1; }
void kernel(int n, double *a, void *raw) {
  long double sum = 0;
  union { int i; float f; } pun;
again:
  while (rand() > 9) {
    sum += a[0];
    printf("%d\\n", n);
    a[1] = factorial(n) + *(long *)a;
    a[2] = *(long *)a;
    a[3] = elsewhere(n);
  }
  if (n--) goto again;
  double *old = a;
  for (int t = 0; t < n; t++) { double *fresh = malloc(80); fresh[0] = old[0]; old = fresh; }
}
"""
    golden(refusal(tmp_path, text))


def test_the_rest_of_the_file_does_no_harm(tmp_path):
    text = """#include <sys/time.h>
#include <gsl/gsl_rng.h>
static struct timeval started;
gsl_rng *generator;
typedef gsl_real real;
static double now(void) { gettimeofday(&started, 0); return started.tv_sec; }
void guessed(real *a) { a[0] = 1; }
void uses(double *a) { real r = 0.5; a[0] = r; }
void fill(int n, double *a) { for (int i = 0; i < n; i++) a[i] = i; }
int main(void) { gsl_vector *v = (gsl_vector *)0; printf("%f", now()); }
"""
    loaded = load(tmp_path, text)
    loaded.fill(2, a := np.zeros(2))
    assert a.tolist() == [0, 1]
    assert parse(tmp_path / "loops.c").default == "fill"
    for name in ("guessed", "uses"):
        with pytest.raises(polyacc.CompileError, match=r"(?s)'real'.*<gsl/gsl_rng.h>"):
            getattr(loaded, name)(a)


def test_defines_and_include_folders(tmp_path):
    (tmp_path / "inc").mkdir()
    (tmp_path / "inc" / "real.h").write_text("typedef T real;")
    text = "#include <real.h>\n#include <tgmath.h>\n#ifdef ON\nreal f(real x) { return sqrt(x) * N; }\n#endif"
    loaded = load(tmp_path, text, defines={"T": "float", "N": 3, "ON": None}, include_dirs=[tmp_path / "inc"])
    assert loaded.f(2) == np.sqrt(np.float32(2)) * np.float32(3)
    with pytest.raises(ValueError, match="not the name of a macro"):
        load(tmp_path, text, defines={"a b": 1})


@pytest.mark.parametrize(
    ("text", "default"),
    [
        ("void a(int *x) { *x = 0; }", "a"),
        ("void a(int *x) { while (*x) --*x; }\nvoid b(int *x) { a(x); }\nint main() { b(0); }", "b"),
        (
            "void a(int *x) { while (*x); }\nvoid b(int *x) {\n#pragma scop\n*x = 1;\n#pragma endscop\n}",
            "b",
        ),
        ("void a(int *x) { while (*x) --*x; }\nvoid b(int *x) { while (*x) ++*x; }", None),
    ],
)
def test_the_default_function(tmp_path, text, default):
    (tmp_path / "f.c").write_text(text)
    assert parse(tmp_path / "f.c").default == default


def doubling_macros(count):
    return "#define M0 a[0]++;\n" + "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(count))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a[0] = " + "(" * 5000 + "1" + ")" * 5000 + ";", "nesting level exceeded"),
        ("a[0] = " + "+".join(["a[1]"] * 5000) + ";", "nests more than"),
        ("a[0] = " + "!" * 200_000 + "1;", "nests"),
        ("if (a[0]) " * 200 + "a[0]++;", "nest more than 128"),
    ],
    ids=["brackets", "terms", "operators", "branches"],
)
def test_deep_nesting_is_refused(tmp_path, body, message):
    text = refusal(tmp_path, f"void f(int *a) {{ {body} }}")
    assert message in text
    assert text.startswith("loops.c:1:")


def test_large_inputs_are_refused(tmp_path, monkeypatch):
    assert "larger than the limit" in refusal(tmp_path, " " * (limits.FILE_BYTES + 1))
    monkeypatch.setattr(limits, "SYNTAX_NODES", 1000)
    assert "more than 1,000" in refusal(tmp_path, doubling_macros(10) + "void f(int *a) { M10 }")
    helpers = "".join(f"void f{n + 1}(int *a) {{ f{n}(a); f{n}(a); }}\n" for n in range(30))
    assert "helpers inlined" in refusal(tmp_path, "void f0(int *a) { a[0]++; }\n" + helpers)
    monkeypatch.setattr(limits, "PARSE_SECONDS", 0.5)
    assert "took more than" in refusal(tmp_path, doubling_macros(60) + "void f(int *a) { M60 }")


def test_code_within_the_limits_runs(tmp_path):
    terms = " + ".join(f"a[{at % 2}]" for at in range(1500))
    ladder = " else ".join(f"if (a[1] == {at}) a[2] = {at};" for at in range(120))
    cases = " ".join(f"case {at}: a[3] = -{at}; break;" for at in range(300))
    f = load(tmp_path, f"void f(int *a) {{ a[0] = {terms}; {ladder} switch (a[1]) {{ {cases} }} }}").f
    f(a := np.array([1, 119, 0, 0], np.int32))
    assert a.tolist() == [750 * 120, 119, 119, -119]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("struct v { double a[3]; }; double f(struct v v) { return v.a[0]; }", "passed by value"),
        ("struct m { double *data; }; double f(struct m *m) { return m->data[0]; }", "stored in an argument"),
        ("struct b { int bits : 3; }; void f(struct b *b) { b->bits = 1; }", "bit-fields"),
        ("int t[3], *p = t; int f(void) { return *p++; }", "keeps its value between calls"),
        ("int *f(int *a) { return a; }", "can be returned"),
        ("long f(int *a) { return (long)a; }", "pointer to a number"),
        ("void f(int n) { int x, *p = &x; p[n] = 1; }", "cannot move"),
        ("void f(int **rows) { rows[0] = rows[1]; }", "cannot be reassigned"),
        ("const int t[1] = {1}; void f(void) { *(int *)t = 2; }", "writes to a constant"),
        ("void f(int n) { switch (n) { case 0: if (n) { case 1: n++; } } }", "inside another statement"),
        ("void f(int n) { switch (n) { case 0:; int t[1]; case 1: t[0] = 1; } }", "another case label"),
        ("void f(int *d, float a[d[0]][d[1]]) { a[0][0] = 1; }", "integer expressions of scalar parameters"),
        ("double f(double (*g)(double)) { return g(1); }", "through a pointer"),
    ],
)
def test_what_is_outside_the_subset(tmp_path, text, message):
    assert message in refusal(tmp_path, text)
