"""The disk cache: plain data under keys, for this very compiler. docs/cache.md describes it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

from polyacc import settings
from polyacc.cache import store
from polyacc.cache.encoding import canonical, decode, encode
from polyacc.cache.identity import compiler_identity

__all__ = ["get", "key_of", "put", "remembered"]

_Value = TypeVar("_Value")


def key_of(*parts: object) -> str | None:
    """Unlike `==` on the IR, this tells apart positions, faults and shapes.

    It is None where the cache is off. Nothing is found or kept under that.
    """
    identity = compiler_identity() if store.is_on() else None
    spelled = _if_plain(canonical, (identity, *parts)) if identity else None
    return hashlib.sha256(spelled).hexdigest() if spelled else None


def get(key: str | None) -> Any:
    """None where there is no sound entry."""
    stored = store.read(key) if key else None
    try:
        return decode(stored) if stored else None
    except ValueError:
        return None


def put(key: str | None, value: object) -> None:
    if key and compiler_identity(recheck=True) and (encoded := _if_plain(encode, value)):
        store.write(key, encoded)


def remembered(parts: tuple[object, ...], make: Callable[[], _Value]) -> _Value:
    """What `make` gives, which `parts` and the compiler must determine."""
    key = key_of(*parts)
    if (value := get(key)) is None:
        put(key, value := make())
    return cast(_Value, value)


def _if_plain(write: Callable[[object], bytes], value: object) -> bytes | None:
    """Anything else is a fault of polyacc's, for which the call should not pay with more than a compile."""
    try:
        return write(value)
    except TypeError:
        if settings.is_on("POLYACC_DEBUG"):
            raise
        return None
