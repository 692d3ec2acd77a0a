"""Python numbers to and from the packed buffers of `polyacc.ir.layout`."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from polyacc.ir import Array, Type, Var
from polyacc.ir.layout import parameter_layout

_FORMATS = {
    Type.I8: "b",
    Type.I16: "h",
    Type.I32: "i",
    Type.I64: "q",
    Type.F64: "d",
    Type.U8: "B",
    Type.U16: "H",
    Type.U32: "I",
    Type.U64: "Q",
    Type.BOOL: "?",
}


def _short_float(type: Type) -> Any:
    """NumPy's type. `struct` would raise where rounding overflows."""
    if type is Type.BF16:
        import ml_dtypes  # slow, and seldom needed

        return ml_dtypes.bfloat16
    return np.dtype(type.value)


def _encoder(type: Type) -> Callable[[Any], bytes]:
    if type.is_integer:
        return lambda value: int(value).to_bytes(type.size, "little", signed=type.is_signed)
    scalar = _short_float(type)

    def encode(value: Any) -> bytes:
        if type is Type.F32 and abs(float(value)) < 2.0**127:
            return struct.pack("<f", value)
        with np.errstate(over="ignore"):
            return np.array(value, scalar).tobytes()

    return encode


def _decode(data: bytes, type: Type) -> int | float:
    if type.is_integer:
        return int.from_bytes(data, "little", signed=type.is_signed)
    return float(np.frombuffer(data, _short_float(type))[0])


class Packing:
    """The buffer of these variables and of these arrays' addresses."""

    def __init__(self, items: Sequence[Var | Array]) -> None:
        self._names = [item.name for item in items]
        types = [Type.U64 if isinstance(item, Array) else item.type for item in items]
        spelling, end = "<", 0
        for type, offset in zip(types, parameter_layout(items).offsets, strict=True):
            spelling += f"{offset - end}x{_FORMATS.get(type, f'{type.size}s')}"
            end = offset + type.size
        self._struct = struct.Struct(spelling)
        self._as_bytes = [
            (place, type, _encoder(type)) for place, type in enumerate(types) if type not in _FORMATS
        ]
        self.size = self._struct.size

    def pack(self, values: Mapping[str, Any]) -> bytes:
        fields = [values[name] for name in self._names]
        for place, _, encode in self._as_bytes:
            fields[place] = encode(fields[place])
        return self._struct.pack(*fields)

    def unpack(self, buffer: Any) -> dict[str, Any]:
        fields = list(self._struct.unpack_from(buffer))
        for place, type, _ in self._as_bytes:
            fields[place] = _decode(fields[place], type)
        return dict(zip(self._names, fields, strict=True))
