"""What the compiler knows of each GPU architecture."""

from __future__ import annotations

from dataclasses import dataclass

from polyacc.ir.matrices import INTRODUCED, MatrixShape

_KB = 1024


@dataclass(frozen=True, slots=True)
class Device:
    number: int
    #: Of a typical large chip. It steers choices of speed alone.
    multiprocessors: int
    #: The most that one block may have.
    shared_bytes: int
    #: Whether its tensor cores do float64 faster than its other units.
    has_fast_float64: bool = False

    @property
    def copies_asynchronously(self) -> bool:
        return self.number >= 80

    def has(self, shape: MatrixShape) -> bool:
        return self.number >= INTRODUCED[shape]


DEVICES = {
    f"sm_{device.number}": device
    for device in (
        Device(75, 40, 64 * _KB),
        Device(80, 108, 163 * _KB, has_fast_float64=True),
        Device(86, 84, 99 * _KB),
        Device(87, 16, 163 * _KB),
        Device(89, 128, 99 * _KB),
        Device(90, 132, 227 * _KB, has_fast_float64=True),
        Device(100, 148, 227 * _KB, has_fast_float64=True),
        Device(103, 148, 227 * _KB),
        Device(120, 170, 99 * _KB),
        Device(121, 48, 99 * _KB),
    )
}


def device_of(arch: str) -> Device:
    if arch not in DEVICES:
        raise ValueError(f"unknown GPU architecture {arch!r}: choose from {', '.join(DEVICES)}")
    return DEVICES[arch]
