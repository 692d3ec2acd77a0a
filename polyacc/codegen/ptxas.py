"""Assembles PTX with NVIDIA's ptxas, which needs no GPU, to learn what its kernels use."""

from __future__ import annotations

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from polyacc.codegen.toolkit import find_ptxas

__all__ = ["AssemblyError", "Resources", "assemble", "find_ptxas"]

_TIMEOUT_S = 600


class AssemblyError(RuntimeError):
    """ptxas is missing, or refused the PTX."""


@dataclass(frozen=True, slots=True)
class Resources:
    registers: int
    stack_bytes: int
    #: Stores and loads together.
    spill_bytes: int
    shared_bytes: int


def assemble(ptx: str, arch: str, level: int = 3) -> dict[str, Resources]:
    """By kernel name. The driver optimises at level 3; level 0 is quicker, to see if the PTX is valid."""
    ptxas = find_ptxas()
    if ptxas is None:
        raise AssemblyError("ptxas was not found: pip install nvidia-cuda-nvcc-cu12, or set CUDA_HOME")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.ptx").write_text(ptx, encoding="utf-8")
        command = [
            str(ptxas.absolute()),
            "-v",
            f"-O{level}",
            f"-arch={arch}",
            "-o",
            "kernels.cubin",
            "kernels.ptx",
        ]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=_TIMEOUT_S)
    if done.returncode:
        raise AssemblyError(done.stderr.strip())
    names_and_reports = re.split(r"Compiling entry function '([^']+)'", done.stderr)[1:]
    return {
        name: Resources(
            _figure("registers", report),
            _figure("bytes stack frame", report),
            _figure("bytes spill stores", report) + _figure("bytes spill loads", report),
            _figure("bytes smem", report),
        )
        for name, report in zip(names_and_reports[::2], names_and_reports[1::2], strict=True)
    }


def _figure(unit: str, report: str) -> int:
    found = re.search(rf"(\d+) {unit}", report)
    return int(found[1]) if found else 0
