"""The share of the cores that Linux's control groups leave this process, as in a container."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

#: The files that hold the quota and its period, in the second version of control groups and in the first.
_LAYOUTS = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


@functools.cache
def allowed_cores(root: Path = Path("/")) -> int | None:
    """The tightest quota of the process's groups and their parents, rounded up. None if there is none."""
    return min(_quotas(root), default=None)


def _quotas(root: Path) -> Iterator[int]:
    for membership in _text(root / "proc/self/cgroup").splitlines():
        controllers, _, path = membership.partition(":")[2].partition(":")
        group = PurePosixPath(path.lstrip("/"))
        for controller in _LAYOUTS.keys() & controllers.split(","):
            # A container sees its own group at the top, whatever its path is.
            for folder in (group, *group.parents):
                files = (root / "sys/fs/cgroup" / controller / folder / name for name in _LAYOUTS[controller])
                numbers = [int(word) for file in files for word in _text(file).split() if word.isdecimal()]
                if len(numbers) == 2 and all(numbers):  # "max" and -1 mean no limit
                    yield -(-numbers[0] // numbers[1])


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
