import ctypes
import shutil
import subprocess

import pytest

import polyacc
from polyacc.ir import If, While, walk


def load(folder, text, **options):
    path = folder / "loops.c"
    path.write_text(text, encoding="utf-8")
    return polyacc.load(path, **{"target": "cpu", "_ordered": True, **options})


def uncounted_loops(body):
    """The `While` loops, but for those that stand in for a `For` where its bounds wrap."""
    for stmt in body:
        if isinstance(stmt, While):
            yield stmt
        for inner in walk.bodies(stmt)[: 1 if isinstance(stmt, If) and walk.has_loop(stmt.then) else None]:
            yield from uncounted_loops(inner)


def build_with_gcc(folder, *sources, flags=()):
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    library = folder / "reference.so"
    exact = ["-ffp-contract=off", "-fexcess-precision=standard"]
    subprocess.run(
        ["gcc", "-w", *exact, *flags, "-shared", "-fPIC", *sources, "-lm", "-o", library], check=True
    )
    return ctypes.CDLL(str(library))
