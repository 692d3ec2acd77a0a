import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import polyacc
from polyacc import pipeline
from polyacc.ir import Type

cloudpickle = pytest.importorskip("cloudpickle")


def increment(a):
    for i in range(len(a)):
        a[i] += 1


def adder(amount):
    @polyacc.jit(_ordered=True)
    def add(a):
        for i in range(len(a)):
            a[i] += amount

    return add


def after(function):
    a = np.zeros(3)
    function(a)
    return a[0]


def test_copies_share_code_only_while_they_mean_the_same(monkeypatch):
    compiles, compile_variant = [], pipeline.compile_variant
    monkeypatch.setattr(
        pipeline, "compile_variant", lambda *args: compiles.append(1) or compile_variant(*args)
    )
    copies = [pickle.loads(cloudpickle.dumps(adder(amount))) for amount in (5, 5, 7, 5)]
    assert list(map(after, copies)) == [5, 5, 7, 5] and len(compiles) == 2


def test_a_function_that_was_not_decorated_keeps_its_options():
    found = pickle.loads(pickle.dumps(polyacc.jit(increment, target="sim", exact=True)))
    assert found.py_func is increment
    options = found.prepare([np.zeros(3)], {}).options
    assert (options.target, options.exact) == ("sim", True)


def test_a_copy_of_c_needs_no_file_and_has_variables_of_its_own(tmp_path):
    path = tmp_path / "count.c"
    path.write_text(
        "long total = 1; long count(long n) { total += n" + " + 0" * 300 + "; return total * K; }"
    )
    loaded = polyacc.load(path, {"K": 10}, _ordered=True)
    loaded.total = 4
    path.unlink()
    assert copy.deepcopy(loaded.count) is copy.copy(loaded.count) is loaded.count
    file, function = (pickle.loads(pickle.dumps(each)) for each in (loaded, loaded.count))
    assert (file.count(1), function(2), file.total, loaded.total) == (50, 60, 5, 4)


_SENDER = """
from __future__ import annotations
import pickle, sys
import cloudpickle, numpy as xp, polyacc

def square(x):
    return x * x

HELPERS = {"first": (square,)}

class Offset:
    @staticmethod
    def of(x):
        return x + 1

@polyacc.jit(_ordered=True)
def f(n: xp.int8):
    return Offset.of(HELPERS["first"][0](n))

assert pickle.loads(pickle.dumps(f)) is f
sys.stdout.buffer.write(cloudpickle.dumps(f))
"""


def test_a_function_of_a_script_runs_without_the_script(tmp_path, monkeypatch):
    script = tmp_path / "script.py"
    script.write_text(_SENDER)
    monkeypatch.setenv("PYTHONPATH", str(Path(polyacc.__file__).parents[1]))
    sent = subprocess.check_output([sys.executable, script])
    script.unlink()
    received = pickle.loads(sent)
    assert received.explain(3).to_dict()["file"] == str(script)
    assert received(3) == 10 and received.prepare([3], {}).function.parameters[0].type is Type.I8
