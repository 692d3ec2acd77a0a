"""Plain data to bytes and back: polyacc's frozen dataclasses and enums, and Python's values and containers.

The form is a JSON list with a row for each object, after those that it holds. A row is `[kind, ...]`: for
a container or a dataclass, the numbers of its members' rows follow. Reading one builds nothing but those.
"""

from __future__ import annotations

import binascii
import dataclasses
import functools
import importlib
import json
import struct
from collections.abc import Callable
from enum import Enum
from typing import Any

_Row = tuple[Any, ...]

_DOUBLE = struct.Struct("<d")
_WRITERS: dict[type, Callable[[Any], object]] = {
    type(None): lambda _: None,
    bool: bool,
    int: hex,
    str: str,
    # By their bits, so that NaNs and zeros keep their signs.
    float: lambda value: _DOUBLE.pack(value).hex(),
    bytes: lambda value: binascii.b2a_base64(value, newline=False).decode(),
}
_READERS: dict[str, Callable[[Any], object]] = {
    "NoneType": lambda _: None,
    "bool": bool,
    "int": lambda text: int(text, 16),
    "str": str,
    "float": lambda text: _DOUBLE.unpack(bytes.fromhex(text))[0],
    "bytes": binascii.a2b_base64,
}
_CONTAINERS: dict[str, Callable[[list[Any]], object]] = {
    **{kind.__name__: kind for kind in (tuple, list, set, frozenset)},
    "dict": lambda members: dict(zip(members[::2], members[1::2], strict=True)),
}


def encode(value: object) -> bytes:
    """Raises TypeError for what is not plain data."""
    return _table(value, merge=False)


def canonical(value: object) -> bytes:
    """The same for two values whose every field is the same, whichever parts of them are one object."""
    return _table(value, merge=True)


def decode(data: bytes) -> Any:
    """Raises ValueError for bytes that `encode` did not make."""
    made: list[Any] = []
    try:
        for kind, *rest in json.loads(data):
            if kind in _READERS:
                made.append(_READERS[kind](*rest))
            else:
                made.append(_builder(kind)([made[at] for at in rest]))
        return made[-1]
    except (TypeError, LookupError, AttributeError, ImportError, RecursionError, struct.error) as error:
        raise ValueError(f"not an encoded value: {error}") from None


def _table(root: object, merge: bool) -> bytes:
    """Without recursion, since a long sum is a deep tree."""
    rows: list[_Row] = []
    by_row: dict[_Row, int] = {}
    #: The root keeps every object alive, so none shares an id.
    by_id: dict[int, int] = {}
    pending: list[tuple[Any, list[Any] | None]] = [(root, None)]
    while pending:
        value, members = pending.pop()
        if id(value) in by_id:
            continue
        kind: Any = type(value)
        if is_leaf := kind in _WRITERS:
            row: _Row = kind.__name__, _WRITERS[kind](value)
        elif members is None:
            members = _members(value)
            pending.append((value, members))
            pending += [(member, None) for member in members if id(member) not in by_id]
            continue
        else:
            row = _name(kind), *[by_id[id(member)] for member in members]
        number = by_row.setdefault(row, len(rows)) if merge or is_leaf else len(rows)
        if number == len(rows):
            rows.append(row)
        by_id[id(value)] = number
    return json.dumps(rows, separators=(",", ":")).encode()


def _members(value: Any) -> list[Any]:
    kind: Any = type(value)
    if kind in (tuple, list):
        return list(value)
    if kind in (set, frozenset):
        return sorted(value, key=canonical)
    if kind is dict:
        return [member for pair in value.items() for member in pair]
    if isinstance(value, Enum):
        return [value.name]
    return [getattr(value, name) for name in _field_names(kind)]


@functools.cache
def _name(kind: type) -> str:
    return kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__}:{kind.__qualname__}"


@functools.cache
def _field_names(kind: Any) -> tuple[str, ...]:
    is_ours = kind.__module__.startswith("polyacc.")
    if not (is_ours and dataclasses.is_dataclass(kind) and vars(kind)["__dataclass_params__"].frozen):
        raise TypeError(f"{kind.__name__} is not plain data")
    return tuple(field.name for field in dataclasses.fields(kind) if field.init)


@functools.cache
def _builder(name: str) -> Callable[[list[Any]], object]:
    if name in _CONTAINERS:
        return _CONTAINERS[name]
    module, _, attribute = name.partition(":")
    if not module.startswith("polyacc.") or "__" in module:
        raise TypeError(f"{name} is not a class of polyacc")
    kind = getattr(importlib.import_module(module), attribute)
    if issubclass(kind, Enum):
        return lambda members: kind[members[0]]
    names = _field_names(kind)
    return lambda members: kind(**dict(zip(names, members, strict=True)))
