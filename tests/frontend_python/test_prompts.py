"""Functions that were typed in, and have no file."""

import sys
from types import SimpleNamespace

import pytest

from polyacc import CompileError
from tests.frontend_python.helpers import ordered, translate


def test_ipython_cells(tmp_path, monkeypatch):
    shells = pytest.importorskip("IPython.core.interactiveshell")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = shells.InteractiveShell(user_ns={"ordered": ordered})
    cells = (
        "import math\n%xmode Plain\ndef root(x):\n    return math.sqrt(x)\n",
        "  @ordered\n  def f(x):\n      return root(x) + 1\n  first = f(4.0)",
        "def root(x):\n    return x / 4\nsecond = f(4.0)",
        "%%time\n@ordered\ndef timed(x):\n    return x",
    )
    for cell in cells:
        shell.run_cell(cell).raise_error()
    assert (shell.user_ns["first"], shell.user_ns["second"]) == (3, 2)
    with pytest.raises(CompileError, match=r"(?s)not available.*cell magic"):
        shell.user_ns["timed"](1)


def test_the_plain_prompt_gives_its_history(monkeypatch):
    early = ["def f(n):", "    for i in range(3):", "        n += 1", "    n *= 2", "    return n"]
    late = [*early[:3], "        n *= 2", early[4]]
    functions = []
    for lines in (early, late):
        exec(compile("\n".join(lines) + "\n", "<stdin>", "single"), namespace := {})
        functions.append(namespace["f"])
    history = []
    readline = SimpleNamespace(
        get_current_history_length=history.__len__, get_history_item=lambda at: history[at - 1]
    )
    monkeypatch.setitem(sys.modules, "readline", readline)
    with pytest.raises(CompileError, match="source of `f` is not available"):
        translate(functions[0], 1)
    history += ["import polyacc", *early, "f(1)", *late, "f(1)"]
    assert [ordered(f)(1) for f in functions] == [8, 22]
