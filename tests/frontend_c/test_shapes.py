"""The forms of IR that later stages rely on to find parallelism."""

from polyacc.ir import For, If, Load, walk
from polyacc.ir.printer import format_function
from tests.frontend_c.support import load


def test_swapped_pointers_give_a_version_for_each_phase(tmp_path):
    text = """void f(int steps, int n, float *a, float *b) {
  for (int t = 0; t < steps; t++) {
    for (int i = 0; i < n; i++) b[i] = a[i + 1];
    float *old = a; a = b; b = old;
  }
  a[0] = 0;
}"""
    function = load(tmp_path, text).f.source.function
    time_loop = next(stmt for stmt in function.body if isinstance(stmt, For))
    (phases,) = time_loop.body
    read = [
        {e.array.name for e in walk.expressions(body) if isinstance(e, Load)} for body in walk.bodies(phases)
    ]
    assert read == [{"a"}, {"b"}]


def test_conditions_against_wrapping_depend_on_parameters_alone(tmp_path):
    text = """typedef unsigned long size_t;
void f(size_t n, unsigned m, float *a) {
  for (size_t i = 0; i < n; i++)
    for (size_t j = i + 1; j < n; j++) a[i * n + j] = 0;
  for (size_t t = 0; t < n; t += 8) {
    size_t end = t + 8 < n ? t + 8 : n;
    for (size_t i = t; i < end; i++) a[i] = 1;
  }
  for (unsigned i = 0; i < m; i++)
    for (unsigned j = 0; j <= i; j++) a[j] = 2;
}"""
    function = load(tmp_path, text).f.source.function
    conditions = [stmt.condition for stmt in walk.statements(function.body) if isinstance(stmt, If)]
    assert conditions
    assert walk.variables(*conditions) <= set(function.parameters)


def test_subscripts_do_not_overflow_int(tmp_path):
    text = "void f(int n, char *a) { for (int i = 0; i < n; i++) a[i * n + (n << 1)] = 0; }"
    assert "int64(i#1) * int64(n) + int64(n) * 2" in format_function(load(tmp_path, text).f.source.function)


def test_nested_divisions_do_not_double_in_size(tmp_path):
    function = load(tmp_path, f"int f(int n) {{ return {'n / (' * 30}n{')' * 30}; }}").f.source.function
    assert sum(1 for _ in walk.expressions(function.body)) < 10_000
