"""`polyacc cache`: describes or empties the disk cache."""

from __future__ import annotations

import argparse

from polyacc.cache import store
from polyacc.cache.identity import compiler_identity


def cache(options: argparse.Namespace) -> int:
    if options.action == "clear":
        print(f"removed {_amount(store.trim(0))} from {store.folder()}")
        return 0
    rows = {
        "folder": store.folder(),
        "state": _state(),
        "holds": _amount(store.entries()),
        "limit": f"{store.limit_bytes() >> 20} MB",
    }
    print(*(f"{name:<7} {value}" for name, value in rows.items()), sep="\n")
    return 0


def _state() -> str:
    if not store.is_on():
        return "off, by POLYACC_CACHE"
    if compiler_identity() is None:
        return "not used, because polyacc's own files cannot be read, or are dated in the future"
    problem = store.folder().exists() and store.objection(store.folder().stat())
    return f"not used, because {problem}" if problem else "on"


def _amount(entries: list[store.Entry]) -> str:
    megabytes = sum(entry.size for entry in entries) / (1 << 20)
    return f"{len(entries):,} {'entry' if len(entries) == 1 else 'entries'} ({megabytes:.1f} MB)"
