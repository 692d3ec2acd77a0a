"""What the tuner found, kept for later calls: a JSON file for each function and device."""

from __future__ import annotations

import hashlib
import itertools
import json
import math
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from polyacc.ir import For, Function, walk
from polyacc.ir.evaluate import Values
from polyacc.options import Options, Pins, as_pins
from polyacc.runtime import cuda
from polyacc.runtime.pool import thread_count

FORMAT = 1
#: An entry serves the calls none of whose sizes is further than this factor from its own.
_REACH = 4


@dataclass(frozen=True)
class Entry:
    sizes: Mapping[str, int]
    pins: Pins

    def distance(self, sizes: Mapping[str, int]) -> float:
        if not self.sizes.keys() <= sizes.keys():
            return math.inf
        ratios = (max(abs(size), 1) / max(abs(sizes[name]), 1) for name, size in self.sizes.items())
        return max((max(ratio, 1 / ratio) for ratio in ratios), default=1)


def folder() -> Path:
    return Path(os.environ.get("POLYACC_TUNING_DIR") or platformdirs.user_data_path("polyacc") / "tuning")


def device_name(options: Options, within_quota: bool = True) -> str:
    if options.target == "cpu":
        return f"cpu, {thread_count(within_quota)} threads"
    gpu = cuda.find_device() if options.target == "cuda" else None
    return gpu.name if gpu and gpu.arch == options.arch else f"{options.target}, {options.arch}"


def recorded_pins(function: Function, values: Values, options: Options) -> Pins:
    """Those of the nearest entry. A record that cannot be read counts as none."""
    if not folder().is_dir():
        return ()
    try:
        entries = next(filter(None, map(_read, _paths(function, options))), [])
    except (OSError, ValueError):
        return ()
    sizes = _sizes(function, values)
    nearest = min(entries, key=lambda entry: entry.distance(sizes), default=None)
    return nearest.pins if nearest and nearest.distance(sizes) <= _REACH else ()


def save(function: Function, values: Values, options: Options, pins: Pins) -> Path:
    """Keeps the entries for other sizes. Raises ValueError, and changes nothing, if it cannot read them."""
    path, sizes = next(_paths(function, options)), _sizes(function, values)
    entries = [*(entry for entry in _read(path) if entry.sizes != sizes), Entry(sizes, pins)]
    record = {
        "format": FORMAT,
        "function": function.name,
        "device": device_name(options),
        "entries": [{"sizes": dict(entry.sizes), "pins": dict(entry.pins)} for entry in entries],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        draft.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
        draft.replace(path)
    return path


def _paths(function: Function, options: Options) -> Iterator[Path]:
    """Named for the source and the types, not the IR, which a later release may spell otherwise.

    The first is the one to write. The others are those of earlier releases, which knew of no quota of cores,
    and left out the fields of a named tuple that the source does not name.
    """
    lines = sorted({stmt.position.text.strip() for stmt in walk.statements(function.body)} - {""})
    words = set(re.findall(r"\w+", " ".join(lines)))
    named = [item for item in function.parameters if words >= set(re.findall(r"\.(\w+)", item.name))]
    for within_quota, parameters in itertools.product((True, False), (function.parameters, named)):
        types = [f"{item.name} {item.type} {len(getattr(item, 'shape', ()))}" for item in parameters]
        digest = hashlib.sha256(json.dumps([lines, types, options.exact]).encode()).hexdigest()[:16]
        device = _file_name(device_name(options, within_quota))
        yield folder() / device / f"{_file_name(function.name)}-{digest}.json"


def _file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text)[:60].strip("-") or "_"


def _sizes(function: Function, values: Values) -> dict[str, int]:
    extents = walk.variables(*(extent for array in function.arrays for extent in array.shape))
    bounds = walk.variables(
        *(e for stmt in walk.statements(function.body) if isinstance(stmt, For) for e in walk.inputs(stmt))
    )
    return {
        v.name: int(values[v.name]) for v in function.inputs if v.type.is_integer and v in extents | bounds
    }


def _read(path: Path) -> list[Entry]:
    try:
        record: Any = json.loads(path.read_text(encoding="utf-8-sig"))
        version = record["format"]
        entries = [_entry(each) for each in record["entries"]] if version == FORMAT else None
    except FileNotFoundError:
        return []
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        raise ValueError(f"the tuning record {path} is damaged: delete it, and tune again") from None
    if entries is None:
        raise ValueError(f"the tuning record {path} has format {version!r}, and this polyacc writes {FORMAT}")
    return entries


def _entry(stored: Any) -> Entry:
    sizes = {name: _size(size) for name, size in stored["sizes"].items()}
    return Entry(sizes, as_pins(stored["pins"]))


def _size(stored: Any) -> int:
    if type(stored) is not int or abs(stored) >> 128:
        raise TypeError("not a size")
    return stored
