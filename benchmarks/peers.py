"""The libraries that polyacc is timed beside."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from polyacc.options import Target


@dataclass(frozen=True)
class Peer:
    name: str
    xp: ModuleType
    to_host: Callable[[Any], Any]
    #: Returns once all queued work is done.
    wait: Callable[[], object]


def peer_for(target: Target) -> Peer | str:
    """The peer on the same hardware, or why there is none."""
    if target == "sim":
        return "the simulator is not timed"
    if target == "cpu":
        return Peer("NumPy", np, np.asarray, lambda: None)
    # TF32 keeps 10 bits of each operand, so it would be another computation.
    os.environ.update(CUPY_TF32="0", NVIDIA_TF32_OVERRIDE="0")
    try:
        import cupy
    except ImportError:
        return "CuPy is not installed, so cuBLAS was not timed"
    return Peer("cuBLAS (CuPy)", cupy, cupy.asnumpy, cupy.cuda.Device().synchronize)
