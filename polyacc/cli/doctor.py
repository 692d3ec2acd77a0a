"""`polyacc doctor`."""

from __future__ import annotations

import argparse
import platform
import tempfile
from pathlib import Path

import numpy as np

from polyacc import api
from polyacc.cli.reference import find_compiler
from polyacc.cli.usage import version_of
from polyacc.codegen.toolkit import find_libdevice, find_ptxas
from polyacc.options import Target
from polyacc.runtime import cuda, pool

_LIBRARIES = ("polyacc", "numpy", "islpy", "llvmlite", "libclang", "sympy", "ml_dtypes", "cuda-bindings")
_TRIAL = """#include <math.h>
void grow(int n, double *x) { for (int i = 0; i < n; i++) x[i] = exp(x[i]); }
"""


def _row(name: str, text: object) -> None:
    print(f"{name:<14} {text}", flush=True)


def _works(path: Path, target: Target | None) -> bool:
    """Without a target, it only makes PTX."""
    x = np.linspace(0, 1, 1000)
    expected = np.exp(x)
    try:
        grow = api.load(path, target=target or "sim", strict=True).grow
        if target:
            grow(x.size, x)
        is_right = np.allclose(x, expected) if target else ".entry" in grow.compile(x.size, x).ptx
        verdict = "ok" if is_right else "FAILED: wrong result"
    except Exception as error:
        verdict = f"FAILED: {type(error).__name__}: {error}"
    _row(f"target {target}" if target else "making PTX", verdict)
    return verdict == "ok"


def doctor(options: argparse.Namespace) -> int:
    """The lack of a GPU is no failure."""
    _row("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    for library in _LIBRARIES:
        _row(library, version_of(library) or "not installed")
    _row("libdevice", find_libdevice() or "not found: GPU kernels cannot call math functions")
    _row("ptxas", find_ptxas() or "not found: only the tests need it")
    _row("C compiler", " ".join(find_compiler() or ["not found: `run --check` compares with ordered code"]))
    _row("CPU threads", pool.thread_count())
    targets: list[Target | None] = ["cpu", "sim", *[None] * bool(find_libdevice())]
    try:
        gpu = cuda.open_device()
        _row("GPU", f"{gpu.name}, {gpu.arch}, {gpu.total_bytes / 2**30:.0f} GiB, driver {gpu.driver_version}")
        targets.append("cuda")
    except cuda.CudaUnavailable as reason:
        _row("GPU", f"none, so `auto` runs on the CPU: {reason}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trial.c")
        path.write_text(_TRIAL)
        verdicts = [_works(path, target) for target in targets]
    return 0 if all(verdicts) else 1
