"""Python numbers to and from the packed buffers of `polyacc.ir.layout`."""

from __future__ import annotations

import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from polyacc.ir import Array, Type, Var
from polyacc.ir.layout import parameter_layout
from polyacc.runtime.views import numpy_type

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


def _encoder(type: Type) -> Callable[[Any], bytes]:
    if type.is_integer:
        return lambda value: int(value).to_bytes(type.size, "little", signed=type.is_signed)
    scalar = numpy_type(type)  # `struct` would raise where rounding overflows

    def encode(value: Any) -> bytes:
        if type is Type.F32 and abs(float(value)) < 2.0**127:
            return struct.pack("<f", value)
        with np.errstate(over="ignore"):
            return np.array(value, scalar).tobytes()

    return encode


def _decode(data: bytes, type: Type) -> int | float:
    if type.is_integer:
        return int.from_bytes(data, "little", signed=type.is_signed)
    return float(np.frombuffer(data, numpy_type(type))[0])


def _struct(types: Sequence[Type], offsets: Sequence[int], formats: Sequence[str | None]) -> struct.Struct:
    """A value without a format is given as bytes."""
    spelling, end = "<", 0
    for type, offset, format in zip(types, offsets, formats, strict=True):
        spelling += f"{offset - end}x{format or f'{type.size}s'}"
        end = offset + type.size
    return struct.Struct(spelling)


class Template(NamedTuple):
    """`pack(*fields)` gives a buffer. Some of the fields may first be changed, in a copy."""

    pack: Callable[..., bytes]
    fields: list[Any]
    #: Of each field, by name.
    places: Mapping[str, int]


class Packing:
    """The buffer of these variables and of these arrays' addresses."""

    def __init__(self, items: Sequence[Var | Array]) -> None:
        self._names = [item.name for item in items]
        types = self._types = [Type.U64 if isinstance(item, Array) else item.type for item in items]
        self._offsets = parameter_layout(items).offsets
        self._struct = _struct(types, self._offsets, [_FORMATS.get(type) for type in types])
        self._as_bytes = [
            (place, type, _encoder(type)) for place, type in enumerate(types) if type not in _FORMATS
        ]
        self.size = self._struct.size

    def pack(self, values: Mapping[str, Any]) -> bytes:
        return self._struct.pack(*self._fields(values))

    def template(self, values: Mapping[str, Any], changing: Collection[str]) -> Template:
        """What changes must be an address, or a number of at most 64 bits but no 16-bit float, in range."""
        fields, formats = self._fields(values), [_FORMATS.get(type) for type in self._types]
        for place, name in enumerate(self._names):
            if name in changing and self._types[place] is Type.F32:
                fields[place], formats[place] = values[name], "f"
        places = {name: place for place, name in enumerate(self._names)}
        return Template(_struct(self._types, self._offsets, formats).pack, fields, places)

    def unpack(self, buffer: Any) -> dict[str, Any]:
        fields = list(self._struct.unpack_from(buffer))
        for place, type, _ in self._as_bytes:
            fields[place] = _decode(fields[place], type)
        return dict(zip(self._names, fields, strict=True))

    def _fields(self, values: Mapping[str, Any]) -> list[Any]:
        fields = [values[name] for name in self._names]
        for place, _, encode in self._as_bytes:
            fields[place] = encode(fields[place])
        return fields
