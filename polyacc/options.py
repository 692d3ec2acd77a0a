"""The choices that change generated code."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Target = Literal["cuda", "sim", "cpu"]


@dataclass(frozen=True, slots=True)
class Options:
    target: Target
    #: The GPU that `cuda` and `sim` schedule for.
    arch: str = "sm_90"
    #: No reassociation and no fused multiply-add.
    exact: bool = False
    #: Flush float32 subnormals to zero in GPU kernels, real or simulated.
    ftz: bool = False
    #: The source's order, in one thread on the CPU. The arrays may then share memory.
    ordered: bool = False
    #: Very small tiles, blocks and grids, so that tests meet every edge with small arrays.
    tiny_tiles: bool = False
