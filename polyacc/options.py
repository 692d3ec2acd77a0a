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
    #: Values for the choices that the compiler would otherwise make itself, by name.
    pins: tuple[tuple[str, int | str], ...] = ()

    @property
    def block_threads(self) -> int:
        """The threads of a block, in kernels that have no shape of their own."""
        return 64 if self.tiny_tiles else 256
