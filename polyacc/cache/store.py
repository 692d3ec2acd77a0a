"""The cache's folder: a file for each key. Whatever goes wrong with it only costs a compile.

An entry is `_MAGIC`, the SHA-256 of its key and payload, and the payload, which zlib compressed. It is
written under another name and then renamed, so processes need no locks.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import stat
import zlib
from dataclasses import dataclass
from pathlib import Path

from polyacc import settings

FORMAT = 1
_MAGIC = b"polyacc cache %d\n" % FORMAT
_HEADER_BYTES = len(_MAGIC) + hashlib.sha256().digest_size
#: An entry, or one that is being written. No other file is ever removed.
_OWN_NAME = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{16})?\.polyacc")
_DEFAULT_MEGABYTES = 512
#: A trim leaves this share of the limit free, and a process trims again once it has written as much.
_SLACK = 1 / 8

#: For each folder and limit, what this process may write before it looks at the folder's size again.
_allowance: dict[tuple[Path, int], float] = {}


@dataclass(frozen=True, slots=True)
class Entry:
    path: str
    size: int
    used_at: float


def is_on() -> bool:
    return settings.is_on("POLYACC_CACHE", default=True)


def folder() -> Path:
    if named := os.environ.get("POLYACC_CACHE_DIR"):
        return Path(os.path.expanduser(named))
    import platformdirs

    # A container's user may have no home, which leaves a `~` in the path or raises.
    with contextlib.suppress(RuntimeError):
        if (usual := platformdirs.user_cache_path("polyacc")).is_absolute():
            return usual
    raise FileNotFoundError("there is no home folder for the cache: set POLYACC_CACHE_DIR")


def limit_bytes() -> int:
    text = os.environ.get("POLYACC_CACHE_MB", "").strip() or str(_DEFAULT_MEGABYTES)
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise ValueError(f"POLYACC_CACHE_MB must be a whole number of megabytes, not {text!r}")
    return int(text) << 20


def objection(status: os.stat_result) -> str | None:
    """Why a folder or file must not supply code to this user, if it must not."""
    if status.st_uid not in (os.geteuid(), 0):
        return "it belongs to another user"
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return "other users can write to it (`chmod go-w` mends that)"
    return None


def read(key: str) -> bytes | None:
    try:
        path = _private_folder() / f"{key}.polyacc"
        # Opening a pipe would otherwise wait for a writer.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            status = os.fstat(file.fileno())
            if objection(status) or not stat.S_ISREG(status.st_mode):
                return None
            contents = file.read()
    except OSError:
        return None
    payload = contents[_HEADER_BYTES:]
    if contents[:_HEADER_BYTES] != _header(key, payload):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return zlib.decompress(payload)


def write(key: str, data: bytes) -> None:
    payload, limit = zlib.compress(data, 1), limit_bytes()
    contents = _header(key, payload) + payload
    if len(contents) > limit * (1 - _SLACK):
        return
    with contextlib.suppress(OSError):
        folder().mkdir(0o700, parents=True, exist_ok=True)
        inside = _private_folder()
        draft = inside / f"{key}.{os.urandom(8).hex()}.polyacc"
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(contents)
            draft.replace(inside / f"{key}.polyacc")
        finally:
            draft.unlink(missing_ok=True)
        left = _allowance[inside, limit] = _allowance.get((inside, limit), 0) - len(contents)
        if left < 0:
            _allowance[inside, limit] = limit * _SLACK
            trim(int(limit * (1 - _SLACK)))


def entries() -> list[Entry]:
    """The least recently used first."""
    found = []
    with contextlib.suppress(FileNotFoundError), os.scandir(folder()) as listing:
        for each in listing:
            if _OWN_NAME.fullmatch(each.name) and not each.is_dir(follow_symlinks=False):
                with contextlib.suppress(FileNotFoundError):  # another process trims too
                    status = each.stat(follow_symlinks=False)
                    found.append(Entry(each.path, status.st_size, status.st_mtime))
    return sorted(found, key=lambda entry: entry.used_at)


def trim(size: int) -> list[Entry]:
    """Removes entries until the rest take less than `size` bytes, and gives those removed."""
    found, removed = entries(), []
    total = sum(entry.size for entry in found)
    for entry in found:
        if total < size:
            break
        Path(entry.path).unlink(missing_ok=True)
        removed.append(entry)
        total -= entry.size
    return removed


def _header(key: str, payload: bytes) -> bytes:
    return _MAGIC + hashlib.sha256(key.encode() + payload).digest()


def _private_folder() -> Path:
    path = folder()
    status = path.stat()
    if stat.S_ISDIR(status.st_mode) and (problem := objection(status)):
        _complain(f"polyacc does not use its cache in {path}, because {problem}")
        raise PermissionError(problem)
    return path


@functools.cache
def _complain(message: str) -> None:
    """Once, and not as a warning, which a filter could make the call's failure."""
    import logging

    logging.getLogger("polyacc").warning("%s", message)
