"""The choices that change generated code."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from polyacc.processors import Processor, this_processor

Target = Literal["cuda", "sim", "cpu"]
#: Names of choices and their values, sorted.
Pins = tuple[tuple[str, int | str], ...]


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
    #: Ordered code that assumes nothing of the call, and so has no guards.
    general: bool = False
    #: Very small tiles, blocks and grids, so that tests meet every edge with small arrays.
    tiny_tiles: bool = False
    #: Values for choices that the compiler would otherwise make itself. None stands for the tuner's record.
    pins: Pins | None = None
    #: The threads of a block, in kernels that have no shape of their own.
    block_threads: int = 256
    #: The CPU that `cpu` schedules for, and that runs every host program.
    processor: Processor = field(default_factory=this_processor)


def as_pins(values: Mapping[str, int | str]) -> Pins:
    if not isinstance(values, Mapping) or not all(
        isinstance(name, str) and type(value) in (int, str) for name, value in values.items()
    ):
        raise TypeError('pin must map names to integers or strings, as in pin={"block": 128}')
    return tuple(sorted(values.items()))
