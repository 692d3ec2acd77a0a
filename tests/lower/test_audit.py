"""The check of isl's generated code finds code that is planted wrong."""

import islpy as isl
import pytest

import polyacc
from polyacc.errors import Unmodelled
from polyacc.lower import loops
from polyacc.lower.audit import audit_loops
from polyacc.model import symbols
from polyacc.model.context import CONTEXT, EVERYTHING, budget, constant
from tests.middle_end import floats

ORDERS = {
    "A": isl.Map("{ A[i, j] -> [i, 0, j] }", CONTEXT),
    "B": isl.Map("{ B[i] -> [i, 1, 0] }", CONTEXT),
}
A = "0 <= i < n and 0 <= j <= i and j < 9"
B = "2 <= i < n and i mod 3 = 2"
INTENDED = isl.Set(f"[n] -> {{ [i, 0, j] : {A}; [i, 1, 0] : {B} }}", CONTEXT)


def audit(a="[i, 0, j]", b="[i, 1, 0]", a_where=A, b_where=B):
    schedule = isl.UnionMap(f"[n] -> {{ A[i, j] -> {a} : {a_where}; B[i] -> {b} : {b_where} }}", CONTEXT)
    with budget():
        root = isl.AstBuild.from_context(EVERYTHING).node_from_schedule_map(schedule)
        audit_loops(root, ORDERS, INTENDED, EVERYTHING)


@pytest.mark.parametrize(
    "fault",
    [
        {"b": "[i, -1, 0]"},
        {"b": "[i + 1, 1, 0]"},
        {"a": "[i, 0, -j]"},
        {"a": "[j, 0, i]"},
        {"a_where": "0 <= i < n and 0 <= j <= i and j < 8"},
        {"b_where": "2 <= i <= n and i mod 3 = 2"},
        {"b_where": "2 <= i < n and i mod 2 = 0"},
    ],
    ids=["swapped", "shifted", "reversed", "interchanged", "too few", "too many", "wrong stride"],
)
def test_loops_must_run_the_intended_instances_in_order(fault):
    audit()
    with pytest.raises(Unmodelled, match="failed a check"):
        audit(**fault)


def test_a_bound_that_fails_its_check_leaves_the_call_to_ordered_code(monkeypatch):
    def double(a):
        for i in range(len(a)):
            a[i] *= 2

    meaning = symbols.value_of
    monkeypatch.setattr(symbols, "value_of", lambda expr: meaning(expr).add(constant(1)))
    with pytest.warns(polyacc.PerformanceWarning, match="in order.*failed a check"):
        assert polyacc.jit(double, target="sim").verify(floats(100))


@pytest.mark.filterwarnings("ignore::polyacc.PerformanceWarning")
@pytest.mark.parametrize("may_shift", [False, True])
def test_rotated_buffers_keep_their_order_beside_a_statement_of_one_step(may_shift, monkeypatch):
    """Left to itself, isl shifts the three phases onto one another, and runs the single steps too early."""

    def kernel(n, steps, a, b, c):
        for t in range(steps * 3):
            for i in range(2, n + 2):
                for j in range(2, n + 9):
                    for k in range(2, n + 9):
                        c[i, j, k] = b[i - 1, j, k] * 2
            for i in range(2, n + 2):
                for k in range(3, n + 9):
                    c[i, t + 1, k] = 1
            a, b, c = b, c, a

    if may_shift:
        monkeypatch.setattr(loops, "_without_shifts", lambda width: isl.UnionMap("{}", CONTEXT))
    function, args = polyacc.jit(kernel, target="sim"), (4, 1, *(floats(6, 13, 13) for _ in range(3)))
    assert function.verify(*args)
    assert ("failed a check" in str(function.explain(*args))) == may_shift
