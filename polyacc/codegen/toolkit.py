"""Finds NVIDIA's files: in their wheel, or else in an installed CUDA toolkit."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

_WHEEL_FOLDERS = ("nvidia/cuda_nvcc", "nvidia/cu13")


def _find(relative: str) -> Path | None:
    wheels = [Path(entry, folder) for entry in sys.path if entry for folder in _WHEEL_FOLDERS]
    named = [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    on_path = [Path(tool).resolve().parent.parent for tool in [shutil.which("ptxas")] if tool]
    candidates = (root / relative for root in (*wheels, *named, *on_path, Path("/usr/local/cuda")))
    return next(filter(os.path.isfile, candidates), None)


def find_libdevice() -> Path | None:
    return _find("nvvm/libdevice/libdevice.10.bc")


def find_ptxas() -> Path | None:
    return _find("bin/ptxas")
