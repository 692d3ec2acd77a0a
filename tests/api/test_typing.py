"""What a type checker makes of a user's file."""

import subprocess
import sys
from pathlib import Path

import pytest

import polyacc

USER = """
from typing import assert_type

import polyacc

@polyacc.jit
def bare(n: int, scale: float = 1.0) -> float: ...

@polyacc.jit(target="cpu")
def configured(n: int) -> tuple[int, int]: ...

class Rod:
    @polyacc.jit
    def cool(self, steps: int) -> int: ...

assert_type(bare(1, scale=2.0), float)
assert_type(configured(1), tuple[int, int])
assert_type(polyacc.jit(len, exact=True)("text"), int)
assert_type(Rod().cool(steps=2), int)
assert_type(Rod.cool(Rod(), 2), int)
polyacc.load("loops.c").gemm(1, 2)
bare("one")  # wrong
bare.explain()  # wrong
configured(1, 2)  # wrong
Rod().cool(Rod(), 2)  # wrong
polyacc.jit(target="tpu")  # wrong
"""

# Following the rest of the package, and NumPy, would take twenty times as long.
CONFIGURATION = """
[mypy]
follow_imports = skip
disable_error_code = empty-body
[mypy-polyacc,polyacc.api,polyacc.dispatch,polyacc.dispatch.function,polyacc.options,polyacc.settings]
follow_imports = silent
[mypy-numpy.*]
follow_imports_for_stubs = true
"""


def test_a_compiled_function_keeps_its_signature(tmp_path, monkeypatch):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(USER)
    (tmp_path / "mypy.ini").write_text(CONFIGURATION)
    monkeypatch.setenv("MYPYPATH", str(Path(polyacc.__file__).parent.parent))
    command = [sys.executable, "-m", "mypy", "user.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300).stdout
    faulted = {int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line}
    assert faulted == {at for at, line in enumerate(USER.split("\n"), 1) if line.endswith("# wrong")}, report
