"""Fixtures for all tests, and the check of every program that a test compiles."""

import gc
import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

import polyacc
from polyacc import codegen
from polyacc.codegen.ptxas import assemble
from polyacc.ir.verify import verify_program
from polyacc.runtime.cuda import Gpu, find_device

_generate = codegen.generate
_compiled = []
_assembled = set()


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the golden files")
    parser.addoption("--thorough", action="store_true", help="run every case of the tests marked `sampled`")
    parser.addoption(
        "--ptxas",
        action="store_true",
        default=bool(os.environ.get("CI")),
        help="assemble every GPU program that the tests compile (the default where CI is set)",
    )


def pytest_configure(config):
    for name in [name for name in os.environ if name.startswith("POLYACC_") and "FUZZ" not in name]:
        del os.environ[name]
    os.environ["POLYACC_DEBUG"] = "1"
    os.environ["POLYACC_TUNING_DIR"] = os.devnull  # so that the developer's own records change nothing
    # A test that patches the compiler must not be served from a cache. Those of the cache bring their own.
    os.environ["POLYACC_CACHE"], os.environ["POLYACC_CACHE_DIR"] = "0", os.devnull
    _record_generated_programs()
    # Compiles make many objects and few cycles, and each full collection walks all that is imported.
    gc.set_threshold(50_000, 20, 20)
    config.addinivalue_line("markers", "sampled(n): without --thorough, only every nth case runs")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--thorough"):
        return
    seen, kept, dropped = Counter(), [], []
    for item in items:
        mark = item.get_closest_marker("sampled")
        every = mark.args[0] if mark else 1
        (dropped if seen[item.function, every] % every else kept).append(item)
        seen[item.function, every] += 1
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


def _record_generated_programs():
    """Runs before the test modules are imported, so that they too get the recording `generate`."""

    def recording(program, options, *args, **kwargs):
        code = _generate(program, options, *args, **kwargs)
        _compiled.append((program, options, code.ptx))
        return code

    codegen.generate = recording


@pytest.fixture(autouse=True)
def _check_compiled_programs(request):
    yield
    programs, _compiled[:] = list(_compiled), []
    for program, options, ptx in programs:
        verify_program(program)
        if program.kernels and options.target != "cpu" and request.config.getoption("--ptxas"):
            _assemble_once(program, replace(options, target="cuda"), ptx)


def _assemble_once(program, options, ptx):
    key = hash((repr(program), options))
    if key not in _assembled:
        _assembled.add(key)
        assemble(ptx or _generate(program, options).ptx, options.arch, level=0)


@pytest.fixture(params=["sim", "cpu", *(["cuda"] if find_device() else [])])
def target(request, monkeypatch):
    """Each target in turn, `cuda` only where there is a GPU. The simulator runs in checked mode."""
    monkeypatch.setenv("POLYACC_CHECKED", "1")
    return request.param


@pytest.fixture
def stand_in(monkeypatch):
    """Makes the stand-in the process's GPU."""
    from tests.runtime.stand_in import StandInDriver  # It skips the test where the bindings are missing.

    recorded = StandInDriver()
    monkeypatch.setattr("polyacc.runtime.cuda._found", Gpu(recorded))
    monkeypatch.setattr("polyacc.runtime.cuda._others", {})
    return recorded


@pytest.fixture
def check(target):
    """`check(function, *args, **options)` compares a function with CPython, on copies of the arguments.

    It gives the compiled function, and takes that in place of a plain one for further calls.
    """

    def compare(function, *args, **options):
        if not hasattr(function, "verify"):
            function = polyacc.jit(function, target=target, **options)
        function.verify(*args)
        return function

    return compare


@pytest.fixture
def golden(request):
    """`golden(text)` compares with golden/MODULE.TEST.txt beside the test. --update-golden rewrites that."""

    def compare(text, suffix=".txt"):
        module = request.path.stem.removeprefix("test_")
        test = re.sub(r"[^\w.-]+", "-", request.node.name.removeprefix("test_")).strip("-")
        path = request.path.parent / "golden" / f"{module}.{test}{suffix}"
        text = text.replace(f"{Path(request.config.rootpath)}{os.sep}", "").rstrip("\n") + "\n"
        if request.config.getoption("--update-golden"):
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, encoding="utf-8")
        assert path.exists(), f"{path} is missing: run pytest with --update-golden"
        assert text == path.read_text(encoding="utf-8"), f"{path} differs: --update-golden accepts the change"

    return compare
