"""What checked mode remembers about one run: which memory exists, is written, and was used by whom."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from polyacc.codegen import KernelCode
from polyacc.codegen.code import Action, Region, Site
from polyacc.ir.program import MAX_BLOCK_THREADS, WARP_SIZE
from polyacc.runtime.outcome import Buffer, KernelError
from polyacc.runtime.simulator import checks, findings
from polyacc.runtime.simulator import tables as t
from polyacc.runtime.simulator.loops import run_compiled

Table = np.ndarray[Any, np.dtype[np.int64]]


class _Extent(NamedTuple):
    """The memory of a global array."""

    address: int
    start: int
    size: int
    flags: int


class Checker:
    def __init__(self, addresses: Mapping[str, Any], buffers: Mapping[str, Buffer]) -> None:
        self._addresses, self._buffers = addresses, buffers
        self._extents: dict[str, _Extent] = {}
        self._state = np.zeros(checks.STATE_ENTRIES, np.int64)
        self._written = np.zeros(0, np.uint8)
        self._spans: dict[Hashable, range] = {}
        self._flags_in_use = 0
        # Times only rise, so what earlier launches left here is harmless to later ones.
        self._history = np.zeros((0, checks.HISTORY_COLUMNS), np.int64)
        self._known = np.zeros((MAX_BLOCK_THREADS, WARP_SIZE), np.int64)
        self._waiting = np.full((MAX_BLOCK_THREADS, 2), checks.NOT_WAITING, np.int64)

    def _flags(self, owner: Hashable, count: int) -> int:
        """The first of `count` flags in `written`, all cleared. An owner reuses its old ones."""
        span = self._spans.get(owner)
        if span is None or len(span) < count:
            reserved = max(count, 2 * len(span or ()))
            span = self._spans[owner] = range(self._flags_in_use, self._flags_in_use + reserved)
            self._flags_in_use = span.stop
            if span.stop > len(self._written):
                self._written = np.concatenate([self._written, np.zeros(span.stop, np.uint8)])
        self._written[span.start : span.start + count] = 0
        return span.start

    def _extent(self, region: Region) -> _Extent:
        if region.name not in self._extents:
            if region.name not in self._buffers:
                raise TypeError(f"checked mode needs the buffer of `{region.name}`")
            buffer = self._buffers[region.name]
            count = buffer.size // region.type.size
            flags = t.UNTRACKED if buffer.initialised else self._flags(region.name, count)
            self._extents[region.name] = _Extent(
                self._addresses[region.name], buffer.start, buffer.size, flags
            )
        return self._extents[region.name]

    def host_site(self, site: Site, address: int, size: int) -> None:
        """The host program made an array, or is about to copy an element."""
        region = site.region
        assert region is not None
        if site.action is Action.ALLOCATE:
            flags = self._flags(region.name, size // region.type.size)
            self._extents[region.name] = _Extent(address, address, size, flags)
            return
        extent, problem = self._extent(region), checks.NONE
        flag = extent.flags + (address - extent.start) // region.type.size
        if not extent.start <= address <= extent.start + extent.size - size:
            problem = checks.OUT_OF_BOUNDS
        elif extent.flags != t.UNTRACKED and site.action is Action.WRITE:
            self._written[flag] = 1
        elif extent.flags != t.UNTRACKED and not self._written[flag] and not self._state[checks.HAS_FAULTED]:
            problem = checks.UNINITIALISED
        if problem != checks.NONE:
            raise KernelError(findings.describe_access(problem, "the host", site, address - extent.address))

    def begin_launch(self, kernel: KernelCode, block: tuple[int, ...], sites: Table, bounds: Table) -> None:
        """Fills in what the checks need to know of each site's array."""
        state, threads = self._state, math.prod(block)
        state[checks.NOW] += 1
        state[checks.LAUNCH_TIME], state[checks.THREADS] = state[checks.NOW], threads
        shared_flags = self._flags(("shared",), kernel.shared_bytes)
        state[checks.SHARED_FLAGS], state[checks.SHARED_FLAGS_END] = (
            shared_flags,
            shared_flags + kernel.shared_bytes,
        )

        changed = {site.region for site in kernel.sites if site.size and site.action is not Action.READ}
        columns: dict[Region, tuple[int, int, int, int]] = {}
        rows = 0
        for region in dict.fromkeys(site.region for site in kernel.sites if site.region):
            lowest, length, flags = 0, region.size // region.type.size, t.UNTRACKED
            if region.space == "global":
                extent = self._extent(region)
                lowest, length, flags = (
                    extent.start - extent.address,
                    extent.size // region.type.size,
                    extent.flags,
                )
            elif region.space == "shared":
                flags = shared_flags + region.offset
            elif region.space == "private":
                flags = self._flags(region, threads * length)
            can_race = region in changed and region.space != "private"
            columns[region] = (lowest, length, flags, rows if can_race else t.UNTRACKED)
            rows += length * can_race
        if rows > len(self._history):
            self._history = np.zeros((rows, checks.HISTORY_COLUMNS), np.int64)
        for number, site in enumerate(kernel.sites):
            if site.region:
                sites[number, t.LOWEST :] = columns[site.region]
        bounds[:, 0] = sites[:, t.LOWEST]
        bounds[:, 1] = sites[:, t.LOWEST] + sites[:, t.LENGTH] * sites[:, t.ITEM_SIZE] - sites[:, t.SIZE]

    def check(self, trace: Table, sites: Table) -> list[int] | None:
        """The entries of `checks`' state, if the trace shows a problem."""
        state = self._state
        run_compiled(
            checks.check_events, trace, sites, state, self._written, self._history, self._known, self._waiting
        )
        return None if state[checks.PROBLEM] == checks.NONE else list(state.tolist())
