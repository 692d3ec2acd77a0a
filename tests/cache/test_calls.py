"""A new `jit` of a function knows nothing of the last one, so it stands for a new process."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import polyacc
from polyacc import pipeline
from polyacc.cache import store
from polyacc.model.context import OutOfBudget
from polyacc.tuning import record

FACTOR = 2.0


def helper(value):
    return FACTOR * value


def scale(x, y):
    for i in range(len(x)):
        y[i] = helper(x[i])


def run(size=50, step=1, target="cpu", **options):
    y = np.zeros(size * step)[::step]
    polyacc.jit(scale, target=target, **options)(np.ones(size), y)
    return set(y)


def test_variants_serve_the_calls_that_pass_their_guards(work):
    assert run() == run(step=2) == {2}
    assert work.count("compile_variant") == 2
    work.clear()
    assert run(size=70) == run(size=70, step=3) == {2} and not work
    with pytest.raises(IndexError, match=r"test_calls\.py"):
        polyacc.jit(scale, target="cpu")(np.ones(9), np.ones(8))


def test_ptx_and_reports_are_kept(work):
    args = np.ones(9), np.ones(9)
    first, again = (polyacc.jit(scale, target="cuda") for _ in range(2))
    ptx, report = first.compile(*args).ptx, first.explain(*args).to_dict()
    work.clear()
    assert (again.compile(*args).ptx, again.explain(*args).to_dict()) == (ptx, report) and not work
    assert ".target sm_75" in again.compile(*args, arch="sm_75").ptx


def test_an_edited_constant_or_helper_is_never_stale(monkeypatch):
    assert run(_ordered=True) == {2}
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    assert run(_ordered=True) == {3}
    monkeypatch.setitem(globals(), "helper", lambda value: value - 8)
    assert run(_ordered=True) == {-7}


def test_an_edited_header_or_moved_line_is_never_stale(tmp_path):
    source, header = tmp_path / "f.c", tmp_path / "f.h"
    for blank_lines, value in ((0, 1), (0, 2), (3, 2)):
        header.write_text(f"#define VALUE {value}\n")
        source.write_text('#include "f.h"\n' + "\n" * blank_lines + "int f(int n) { return 6 * VALUE / n; }")
        f = polyacc.load(source, target="cpu", exact=True).f
        assert f(2) == 3 * value
        with pytest.raises(ZeroDivisionError, match=f"f.c:{2 + blank_lines}"):
            f(0)


def test_a_tuning_record_is_not_hidden(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYACC_TUNING_DIR", str(tmp_path / "tuning"))
    args = np.ones(999), np.ones(999)

    def block():
        choices = polyacc.jit(scale, target="sim").explain(*args).to_dict()["choices"]
        return next(each["value"] for each in choices if each["name"] == "block")

    assert block() == 256
    call = polyacc.jit(scale, target="sim").prepare(args, {})
    record.save(call.function, call.values, call.options, (("block", 64),))
    assert block() == 64


def test_damaged_entries_are_rebuilt(folder, work):
    run(_ordered=True)
    for entry in store.entries():
        Path(entry.path).write_bytes(b"damaged")
        assert run(_ordered=True) == {2}
    work.clear()
    assert run(_ordered=True) == {2} and not work


def test_it_can_be_turned_off(folder, monkeypatch):
    monkeypatch.setenv("POLYACC_CACHE", "off")
    assert run(_ordered=True) == {2} and not folder.exists()


def test_what_ran_over_its_budget_expires(monkeypatch):
    def give_up(*_, **__):
        raise OutOfBudget

    def reason():
        return polyacc.jit(scale, target="cpu").explain(np.ones(9), np.ones(9)).to_dict()["ordered_because"]

    with monkeypatch.context() as busy:
        busy.setattr(pipeline, "_schedule", give_up)
        assert "over the budget" in reason()
    assert "over the budget" in reason()
    tomorrow = time.time() + 86_400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert reason() is None


_SCRIPT = """
import sys
import numpy as np
import polyacc
assert not {"polyacc.ir", "llvmlite", "islpy", "sympy", "clang", "cuda"} & sys.modules.keys()

@polyacc.jit
def total(a):
    s = 0.0
    for i in range(len(a)):
        for j in range(i):
            s += a[i, j]
    return s

result = total(np.ones((int(sys.argv[1]),) * 2))
print(result, *sorted({"islpy", "sympy", "polyacc.codegen.emitter"} & sys.modules.keys()))
"""


def test_a_warm_start_loads_neither_isl_nor_sympy(tmp_path, monkeypatch):
    script = tmp_path / "script.py"
    script.write_text(_SCRIPT)
    monkeypatch.setenv("PYTHONPATH", str(Path(polyacc.__file__).parents[1]))
    cold, warm = (subprocess.check_output([sys.executable, script, size], text=True) for size in ("10", "11"))
    assert cold.startswith("45.0 islpy") and warm == "55.0\n"
