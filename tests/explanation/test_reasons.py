"""Each serial loop gets a true reason, in the user's terms."""

import re

import numpy as np
import pytest

import polyacc
from tests.frontend_python.helpers import define
from tests.middle_end import facts, floats, integers, load_c


def explained(*lines, k=1, **options):
    """Of a function whose first line here is its line 3."""
    source = "def kernel(a, p, k):\n    s = 0.0\n" + "".join(f"    {line}\n" for line in [*lines, "return s"])
    return facts(define(source), floats(50), integers(9, 50), k, **options)


CASES = {
    "flow": (
        ["for i in range(4, 49):", "    a[i] = np.sqrt(s + a[i - 1])"],
        "`a[4]` is written at line 4 when i=4 and read at line 4 when i=5",
        "",
    ),
    "downwards": (
        ["for i in range(40, 9, -3):", "    t = np.sqrt(a[i + 3])", "    a[i] = t"],
        "`a[40]` is written at line 5 when i=40 and read at line 4 when i=37",
        "",
    ),
    "scalar": (
        ["for i in range(50):", "    s = np.sqrt(s + a[i])"],
        "`s` is written at line 4 when i=0 and read at line 4 when i=1",
        "assigned it before reading it",
    ),
    "running total": (
        ["for i in range(50):", "    s += a[i]", "    a[i] = s"],
        "`s` is updated at line 4 when i=0 and read at line 5 when i=1",
        "did nothing with it but update it",
    ),
    "last match": (
        ["for i in range(50):", "    if p[i] > 3:", "        s = a[i]", "        a[i] = 0"],
        "`s` is written at line 5 when i=0 and written at line 5 when i=1",
        "only the last value of `s` counts",
    ),
    "indirect": (
        ["for i in range(50):", "    a[p[i]] = a[i]"],
        "`a[p[0]]` is written at line 4 when i=0 and `a[1]`, which may be the same element, is read",
        "not affine",
    ),
    "unknown offset": (
        ["d = p[0]", "for i in range(20):", "    a[i + d] = np.sqrt(a[i])"],
        "if d=1, `a[1]` is written at line 5 when i=0 and read at line 5 when i=1",
        "",
    ),
    "no counter": (["for x in a:", "    s = np.sqrt(s + x)"], "when iteration=0 and read", "before reading"),
    "break": (
        ["for i in range(50):", "    if a[i] > 0.5:", "        break", "    a[i - 1] = 0"],
        "line 5 can leave",
        "",
    ),
    "while": (["while s < 9:", "    s += a[0]"], "iterations is not known", ""),
}


@pytest.mark.parametrize("name", CASES)
def test_the_reason_and_the_hint(name):
    lines, reason, hint = CASES[name]
    found = explained(*lines)
    (loop,) = found["loops"]
    assert loop["fate"] == "serial"
    assert reason in loop["reason"] and reason in found["ordered_because"]
    assert hint in loop["hint"] and bool(hint) == bool(loop["hint"])


def test_exact_gets_the_blame_for_a_serial_sum():
    (loop,) = explained("for i in range(50):", "    s += a[i]", exact=True)["loops"]
    assert "without exact=True" in loop["hint"]


def test_a_false_dependence_suggests_a_second_array():
    (loop,) = explained("for i in range(49):", "    a[i] = a[i + 1]", target="cpu")["loops"]
    assert loop["reason"] == "`a[1]` is read at line 4 when i=0 and written at line 4 when i=1"
    assert "write to a second array" in loop["hint"]


def test_a_copy_of_an_argument_is_announced():
    copying, shifting = explained("for i in range(49):", "    a[i] = a[i + 1]")["kernels"]
    assert any(note.startswith("copies `a`") for note in copying["notes"])
    assert [each["name"] for each in shifting["params"]] == ["a", "a'"]


def test_a_loop_inside_a_serial_while_has_its_own_reason():
    found = explained("while s < 9:", "    for i in range(50):", "        s = np.sqrt(s + a[i]) + 9")
    assert "`s` is written at line 5 when i=0" in found["loops"][1]["reason"]


@pytest.mark.parametrize(("bounds", "reason"), [("p[i]", "read from an array"), ("i * i", "not affine")])
def test_a_loop_inside_a_thread(bounds, reason):
    outer, inner = explained("for i in range(50):", f"    for j in range({bounds}):", "        a[i] /= 2")[
        "loops"
    ]
    assert (outer["fate"], inner["fate"]) == ("parallel", "serial") and reason in inner["reason"]


def test_a_cycle_through_parallel_statements_is_blamed():
    found = explained(
        "for i in range(7):",
        "    s = 0.0",
        "    for j in range(50):",
        "        s += a[j]",
        "    a[i] = np.sqrt(s)",
    )
    outer = found["loops"][0]
    assert outer["fate"] == "serial"
    assert outer["reason"] == "`a[0]` is written at line 7 when i=0 and read at line 6 when i=1, j=0"


def test_a_loop_of_which_nothing_is_left_is_listed():
    found = explained("for i in range(50):", "    k += 2", "for i in range(50):", "    a[i] = k")
    assert [loop["fate"] for loop in found["loops"]] == ["removed", "parallel"]


def test_the_iterations_are_those_of_the_call_that_is_explained():
    @polyacc.jit(target="sim")
    def kernel(a, k):
        for i in range(20):
            a[i + k] = np.sqrt(a[i])

    for k in (1, 3):
        assert re.search(rf"`a\[{k}\]` .* i=0 .* i={k}$", facts(kernel, floats(50), k)["ordered_because"])


def test_the_compiler_s_own_names_stay_out_of_sight(tmp_path):
    text = """
    static double halved(double x) { if (x < 0) return 0; return x / 2; }
    void kernel(int n, double a[n][n]) {
        for (int i = 0; i < n; i++)
            for (int j = 1; j < n; j++) {
                double t = halved(a[i][j - 1]);
                if (t > 0.4) continue;
                a[i][j] = t * t;
            }
    }"""
    explanation = load_c(tmp_path, text, "sim").explain(9, floats(9, 9))
    assert "#" not in repr(explanation.to_dict())
    assert set(explanation.to_dict()["privatized"]) <= {"t", "x"}


def test_statements_are_the_source_s_own_lines(tmp_path):
    text = """void kernel(unsigned long n, double a[n][n], double out[n]) {
        double scale = 1.0 / n;
        for (unsigned long i = n; i-- > 0;) {
            double sum = 0;
            for (int j = 0; j < n; j += 2) {
                double t = a[i][j] * scale;
                sum = sum * sum + t;
            }
            out[i] = sum;
        }
        for (int i = 0; i < n; i++) a[0][i] = 0;
    }"""
    found = facts(load_c(tmp_path, text, "sim"), 9, floats(9, 9), floats(9))["statements"]
    rows = [(each["line"], each["depth"], each["parallel_dims"]) for each in found]
    assert rows == [(2, 0, 0), (4, 1, 1), (6, 2, 1), (7, 2, 1), (9, 1, 1), (11, 1, 1)]


def test_guards_leave_out_overflow_and_what_others_imply():
    guards = explained("for i in range(k):", "    a[i] = p[0] + p[1] + p[2]")["guards"]
    in_range = {each["condition"] for each in guards if "in range" in each["reason"]}
    assert in_range == {"p.shape[0] >= 3", "k <= a.shape[0]"}


def test_an_assumption_that_fails_is_marked():
    guards = explained("for i in range(k):", "    a[i] = 0", k=99)["guards"]
    assert [each["reason"] for each in guards if not each["holds"]] == [
        "the subscripts at line 4 are in range"
    ]


def test_a_conflict_is_sampled_where_a_subscript_has_a_stride():
    def kernel(a, counts, n):
        for i in range(1, n):
            for j in range(counts[i]):
                for k in range(n):
                    a[i, j] += a[i, k + k] * a[k, 2 * j]

    args = np.ones((16, 31), np.int32), np.full(16, 3), 16
    outer = polyacc.jit(kernel, target="sim").explain(*args).to_dict()["loops"][0]
    assert "when i=1" in outer["reason"] and "when i=2" in outer["reason"]


def test_whole_array_operations_are_named_in_the_users_terms():
    def kernel(x, y):
        total = 2.0
        residual = x @ x
        y += x / (x @ y) * total
        return residual

    found = facts(kernel, np.ones(50), np.ones(50))
    assert [(loop["label"], loop["reason"]) for loop in found["loops"]] == [
        ("reduced axis 0 of `x @ x`", "into `residual`"),
        ("reduced axis 0 of `x @ y`", "into `x @ y`"),
        ("axis 0 of `y += x / (x @ y) * total`", ""),
    ]


def test_an_argmin_within_each_thread_needs_no_hint_and_no_empty_guard():
    def nearest(points, index):
        for i in range(len(points)):
            best = np.inf
            for j in range(len(points)):
                distance = np.sum((points[i] - points[j]) ** 2)
                if j != i and distance < best:
                    best, index[i] = distance, j

    found = polyacc.jit(nearest, target="cpu").explain(np.ones((500, 3)), np.ones(500, int)).to_dict()
    assert "keeps the best value" in found["loops"][1]["reason"] and not found["loops"][1]["hint"]
    assert [each["condition"] for each in found["guards"] if "short" in each["reason"]] == [
        "points.shape[1] == 3",
        "points.strides[0] == 3",
    ]
