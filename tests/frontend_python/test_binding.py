"""Arguments, and what a function reads from its surroundings."""

import dataclasses
import functools
import importlib
import os
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from polyacc import CompileError
from polyacc.frontend.python import PythonSource
from polyacc.ir import Type
from tests.frontend_python.helpers import agrees, define, ordered, translate


def bind(source, *args, **kwargs):
    return source.bind(args, kwargs)


def test_scalars_keep_their_types_and_names():
    kernel = define('def kernel(a, b, c: np.int32, d: "np.float32", e: "int128", f: float, g): pass')
    function = translate(kernel, np.int16(1), 1.5, 1, 1, 1, 1, np.True_)
    assert {p.name: p.type.value for p in function.parameters} == dict(
        zip("abcdefg", ["int16", "float64", "int32", "float32", "int128", "int64", "bool"], strict=True)
    )


def test_an_annotation_sets_the_width_but_not_the_arithmetic():
    kernel = ordered(define("def kernel(n: np.int16): return n * n"))
    assert kernel(30000) == 900_000_000
    with pytest.raises(OverflowError, match="`n` does not fit in int16"):
        kernel(40000)
    with pytest.raises(TypeError, match="`n` is declared as int16"):
        kernel(1.5)


def test_wide_integers():
    kernel = define(
        'def kernel(a: "int128", b: "uint128"): return a * 3 // 7, a % 1000, float(a), b >> 70, a < b'
    )
    for args in [(-(2**100) - 1, 2**127 + 5), (2**90, 3)]:
        assert ordered(kernel)(*args) == kernel(*args)


def test_a_python_int_has_64_bits():
    with pytest.raises(OverflowError, match="`n`"):
        ordered(define("def kernel(n): return n"))(2**63)


def test_one_translation_serves_all_sizes_layouts_and_values():
    source = PythonSource(define("def kernel(a, n): a[0, 0] = n"), False)
    first = bind(source, np.ones((2, 3)), 1).function
    view = np.ones((9, 9))[::2].T
    call = bind(source, view, n=77)
    assert (call.function is first, call.arrays["a"] is view, call.scalars) == (True, True, {"n": 77})
    assert bind(source, np.ones((2, 3), ">f8"), 1).function.arrays[0].type is Type.F64
    assert bind(source, np.ones((2, 3)), 1.0).function is not first


def test_arguments_are_matched_as_python_does():
    kernel = define("def kernel(a, /, b, c=3, *, d=4): return a * 1000 + b * 100 + c * 10 + d")
    compiled = ordered(kernel)
    assert [compiled(1, 2), compiled(1, c=5, b=6), compiled(1, 2, d=9)] == [1234, 1654, 1239]
    kernel.__defaults__, kernel.__kwdefaults__["d"] = (7,), 8
    assert compiled(1, 2) == 1278
    for args, kwargs in [
        ((1,), {}),
        ((1, 2, 3, 4), {}),
        ((1, 2), {"b": 2}),
        ((), {"a": 1, "b": 2}),
        ((1, 2), {"z": 0}),
    ]:
        with pytest.raises(TypeError, match="kernel"):
            compiled(*args, **kwargs)


def test_none_bools_and_strings_select_code():
    kernel = define(
        """
        def kernel(a, weights, flip, mode):
            total = a[1] if flip else a[0]
            if weights is not None:
                total *= weights[0]
            return total + len(mode) if mode in ("add", "sum") else total
        """
    )
    agrees(kernel, (np.arange(2.0), None, True, "add"), (np.arange(2.0), np.full(1, 3), True, "off"))
    assert [p.name for p in translate(kernel, np.ones(2), None, False, "").parameters] == ["a"]


@dataclasses.dataclass
class Grid:
    u: np.ndarray
    dt: float
    notes: list


def test_tuples_and_objects_pass_their_parts():
    compiled = ordered(define("def kernel(grid, at): grid.u[at] += grid.dt"))
    grid = Grid(np.zeros((2, 2)), 0.5, [])
    compiled(grid, (0, 1))
    grid.dt = 2
    compiled(grid, (1, 1))
    assert grid.u.tolist() == [[0, 0.5], [0, 2]]
    with pytest.raises(CompileError, match="`grid` has no attribute `votes`"):
        translate(define("def kernel(grid): return grid.votes"), grid)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "make",
    [
        list,
        dict,
        set,
        lambda: np.ma.ones(2),
        lambda: np.matrix([[1]]),
        lambda: np.ones(2, np.clongdouble),
        lambda: np.ones(2, object),
        lambda: (np.ones(2, object),),
    ],
)
def test_unsupported_arguments_are_refused_by_name(make):
    with pytest.raises(TypeError, match="argument `thing"):
        translate(define("def kernel(thing): pass"), make())


def test_changes_in_the_surroundings_are_noticed():
    kernel = define(
        """
        def make():
            offset = 1
            def kernel():
                return helper() + offset + settings.gain + WEIGHTS[0] + OPTIONS["k"] + TABLE[0] + abs(-1)
            return kernel

        def helper(x=10):
            return x * SCALE

        def other(x=10):
            return -x

        kernel = make()
        """,
        SCALE=2,
        settings=types.SimpleNamespace(gain=100),
        WEIGHTS=[1000],
        OPTIONS={"k": 5},
        TABLE=np.zeros(1),
    )
    names, compiled = kernel.__globals__, ordered(kernel)
    changes = [
        lambda: None,
        lambda: names.update(SCALE=2.5),
        lambda: setattr(kernel.__closure__[0], "cell_contents", 7),
        lambda: setattr(names["settings"], "gain", 300),
        lambda: names["WEIGHTS"].insert(0, 4000),
        lambda: names["OPTIONS"].update(k=6),
        lambda: names["TABLE"].fill(0.25),
        lambda: names.update(TABLE=np.full(2, 9, np.int32)),
        lambda: setattr(names["helper"], "__defaults__", (20,)),
        lambda: setattr(names["helper"], "__code__", names["other"].__code__),
        lambda: names.update(abs=names["other"]),
        lambda: names.update(abs=float),
    ]
    for change in changes:
        change()
        assert compiled() == kernel()


def test_an_equal_constant_needs_no_new_translation():
    kernel = define("def kernel(x): return x * SCALE", SCALE=0.0)
    source = PythonSource(kernel, False)
    first = bind(source, 1.0).function
    kernel.__globals__["SCALE"] = -0.0
    assert bind(source, 1.0).function is not first
    kernel.__globals__["SCALE"] = float("0")
    assert bind(source, 1.0).function is first


def test_threads_share_one_translation():
    source = PythonSource(define("def kernel(a):\n    for i in range(9): a[i] += i"), False)
    with ThreadPoolExecutor(8) as pool:
        functions = list(pool.map(lambda _: bind(source, np.ones(9)).function, range(32)))
    assert len(set(map(id, functions))) == 1


def test_a_wrapper_is_not_mistaken_for_what_it_wraps():
    def inner(x):
        return x

    @functools.wraps(inner)
    def wrapper(x):
        return inner(x) + 1

    assert ordered(wrapper)(1) == 2


def test_a_file_edited_since_its_import_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "edited_module.py"
    path.write_text("def kernel(x):\n    return x + 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    module = importlib.import_module("edited_module")
    path.write_text("def kernel(x):\n    return x - 1  \n")
    with pytest.raises(CompileError, match="has changed since it was loaded"):
        translate(module.kernel, 1)
    assert ordered(importlib.reload(module).kernel)(1) == 0


def test_code_on_the_command_line():
    code = "import polyacc.frontend.python as p\ndef f(x): return x\n"
    code += "print(p.PythonSource(f, False).bind([1], {}).scalars)"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", code], text=True, env=environment) == "{'x': 1}\n"
