"""C files through `polyacc.load`."""

import numpy as np
import pytest

import polyacc

SOURCE = """
#include "step.h"
double table[N];
int offset = 1;

void tabulate(void) {
  for (int i = 0; i < N; i++) table[i] = STEP * i + offset;
}

long total(int n, int m, const int a[n][m]) {
  long sum = 0;
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++) sum += a[i][j] * (long)j;
  return sum;
}

struct particle { char kind; double x, v; };
void drift(int n, struct particle *p) {
  for (int i = 0; i < n; i++) p[i].x += p[i].v;
}
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "include" / "step.h").write_text("#define STEP 3\n")
    (tmp_path / "loops.c").write_text(SOURCE)
    return lambda **options: polyacc.load(tmp_path / "loops.c", {"N": 70}, [tmp_path / "include"], **options)


def test_functions_and_variables_are_attributes(load, target):
    loops = load(target=target)
    loops.offset = 5
    loops.tabulate()
    assert (loops.table == 3 * np.arange(70) + 5).all()
    assert loops.tabulate is loops.tabulate
    assert loops.tabulate.py_func is None
    assert dir(loops) == ["drift", "offset", "table", "tabulate", "total"]


def test_a_missing_name_lists_the_others(load):
    loops = load()
    with pytest.raises(AttributeError, match="has no function or variable 'totl': it has drift, offset"):
        loops.totl()
    with pytest.raises(AttributeError, match="no variable 'total'"):
        loops.total = 1


def test_results_and_device_arrays(load, target):
    a = np.arange(40 * 30, dtype=np.int32).reshape(40, 30)
    total = load(target=target).total
    assert total(40, 30, a) == total(40, 30, polyacc.to_device(a)) == (a * np.arange(30)).sum()
    assert str(total.verify(40, 30, a)).startswith("total agrees with ordered code")


@pytest.mark.parametrize("place", [np.array, polyacc.to_device], ids=["host", "device"])
def test_arrays_of_structures(load, target, place):
    particles = np.ones(100, np.dtype([("kind", "i1"), ("x", "f8"), ("v", "f8")], align=True))
    moved = place(particles)
    load(target=target, strict=True).drift(100, moved)
    particles["x"] = 2
    assert np.array_equal(moved, particles)


def test_verify_leaves_file_scope_variables_alone(load):
    loops = load(target="cpu")
    loops.tabulate.verify()
    assert not loops.table.any()


def test_disabled_it_runs_in_order(load, monkeypatch):
    monkeypatch.setenv("POLYACC_DISABLE", "1")
    profile = load(target="cuda", strict=True).total.profile(2, 2, np.ones((2, 2), np.int32))
    assert (profile.result, profile.target, profile.launches) == (2, "cpu", 0)


def test_a_missing_file_is_an_os_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        polyacc.load(tmp_path / "none.c")
