"""Finds the first broken rule in a trace. These loops are compiled by polyacc itself.

Races are found by logical time, which advances at each launch, block and barrier. An access comes before
a later one if a launch, a grid barrier or their block's barrier lies between them, if one thread made both,
or if warp barriers lead from the one lane to the other: `known[thread, lane]` is the time up to which
they do.
"""

from __future__ import annotations

from typing import Any

from polyacc.ir.program import WARP_SIZE
from polyacc.runtime.simulator import tables as t

# The entries of `state`: times, the launch, and what was found.
NOW, LAUNCH_TIME, BLOCK_TIME, BARRIER_TIME, HAS_FAULTED = range(5)
THREADS, BLOCK, SHARED_FLAGS, SHARED_FLAGS_END = range(5, 9)
PROBLEM, SITE, THREAD, OFFSET, OTHER_SITE, OTHER_THREAD, OTHER_BLOCK = range(9, 16)
# The grid barrier that threads last came to, and how many have.
GRID_SITE, ARRIVALS = range(16, 18)
STATE_ENTRIES = 18

NONE, OUT_OF_BOUNDS, MISALIGNED, UNINITIALISED, RACE, DIVERGENT, OUTSIDE_MASK, DIVERGENT_GRID = range(8)

# The columns of `waiting`.
WAITS_AT, MASK = range(2)
NOT_WAITING = -1

# A row of `history` has three accesses to an element: the last write, and two reads or atomic updates
# that no later one is known to follow. Each is a time, then its block, site and thread in one word.
LAST_WRITE, OLDEST_USE, LATEST_USE = 0, 2, 4
HISTORY_COLUMNS = 6
THREAD_RANGE, SITE_RANGE = 1 << 10, 1 << 16


def check_events(
    trace: Any, sites: Any, state: Any, written: Any, history: Any, known: Any, waiting: Any
) -> None:
    for at in range(trace.shape[0]):
        # After a fault threads are missing and data is unwritten, through no mistake of the kernel's.
        if state[PROBLEM] != NONE or state[HAS_FAULTED] != 0:
            break
        event, site = trace[at, t.EVENT], trace[at, t.SITE]
        thread, value = trace[at, t.THREAD], trace[at, t.VALUE]
        if event == t.AT_SITE:
            if sites[site, t.SIZE] > 0:
                _access(sites, state, written, history, known, site, thread, value)
            elif sites[site, t.ACTION] == t.ALLOCATE:
                first = sites[site, t.WRITTEN] + thread * sites[site, t.LENGTH]
                _forget(written, first, first + sites[site, t.LENGTH])
            elif sites[site, t.ACTION] == t.GRID_BARRIER:
                state[ARRIVALS] = state[ARRIVALS] + 1 if site == state[GRID_SITE] else 1
                state[GRID_SITE] = site
            else:
                waiting[thread, WAITS_AT] = site
                waiting[thread, MASK] = value
        elif event == t.OUT_OF_BOUNDS:
            _report(state, OUT_OF_BOUNDS, site, thread, value)
        elif event == t.FAULT:
            state[HAS_FAULTED] = 1
        elif event == t.BLOCK_BEGINS:
            state[NOW] += 1
            state[BLOCK_TIME] = state[NOW]
            state[BLOCK] = value
            _forget(written, state[SHARED_FLAGS], state[SHARED_FLAGS_END])
        elif event == t.LANES_RELEASED:
            _release_lanes(sites, state, known, waiting, thread, value)
        elif event == t.BLOCK_RELEASED:
            _release_block(sites, state, waiting)
        elif event == t.GRID_RELEASED:
            _release_grid(state, value)


def _release_grid(state: Any, threads: int) -> None:
    if state[ARRIVALS] != threads:
        _report(state, DIVERGENT_GRID, state[GRID_SITE], 0, 0)
    state[ARRIVALS] = 0
    state[NOW] += 1
    state[LAUNCH_TIME] = state[NOW]


def _forget(written: Any, first: int, end: int) -> None:
    for flag in range(first, end):
        written[flag] = 0


def _report(state: Any, problem: int, site: int, thread: int, offset: int) -> None:
    if state[PROBLEM] == NONE:
        state[PROBLEM] = problem
        state[SITE] = site
        state[THREAD] = thread
        state[OFFSET] = offset


def _report_other(state: Any, site: int, thread: int, block: int) -> None:
    """The other party of the problem that is about to be reported."""
    if state[PROBLEM] == NONE:
        state[OTHER_SITE] = site
        state[OTHER_THREAD] = thread
        state[OTHER_BLOCK] = block


def _writes(action: int) -> bool:
    """An asynchronous copy may land at any time from its start to its wait, so both count as writes."""
    return bool(action != t.READ and action != t.ATOMIC)


def _access(
    sites: Any, state: Any, written: Any, history: Any, known: Any, site: int, thread: int, offset: int
) -> None:
    if (sites[site, t.ADDRESS] + offset) & (sites[site, t.ALIGNMENT] - 1) != 0:
        _report(state, MISALIGNED, site, thread, offset)
    flags, rows, item_size = sites[site, t.WRITTEN], sites[site, t.HISTORY], sites[site, t.ITEM_SIZE]
    if flags == t.UNTRACKED and rows == t.UNTRACKED:
        return
    if sites[site, t.SPACE] == t.PRIVATE:
        flags += thread * sites[site, t.LENGTH]
    element, byte = (offset - sites[site, t.LOWEST]) // item_size, offset
    while byte < offset + sites[site, t.SIZE]:
        if rows != t.UNTRACKED:
            _compare_with_history(sites, state, history, known, rows + element, site, thread, byte)
        if flags != t.UNTRACKED:
            if _writes(sites[site, t.ACTION]):
                written[flags + element] = int(sites[site, t.ACTION] != t.BEGIN_COPY)
            elif written[flags + element] == 0:
                _report(state, UNINITIALISED, site, thread, byte)
        element += 1
        byte += item_size


def _is_concurrent(state: Any, known: Any, since: int, time: int, other: int, thread: int) -> bool:
    """Whether an access that thread `other` made at `time` is unordered with one that `thread` makes now."""
    if time < since:
        return False
    if time < state[BLOCK_TIME]:
        return True
    if time < state[BARRIER_TIME] or other == thread:
        return False
    return bool(other // WARP_SIZE != thread // WARP_SIZE or time >= known[thread, other % WARP_SIZE])


def _compare_with_history(
    sites: Any, state: Any, history: Any, known: Any, row: int, site: int, thread: int, offset: int
) -> None:
    action = sites[site, t.ACTION]
    since = state[BLOCK_TIME] if sites[site, t.SPACE] == t.SHARED else state[LAUNCH_TIME]
    replaced = LAST_WRITE if _writes(action) else OLDEST_USE
    for slot in range(0, HISTORY_COLUMNS, 2):
        who = history[row, slot + 1]
        other, other_site = who % THREAD_RANGE, who // THREAD_RANGE % SITE_RANGE
        if _is_concurrent(state, known, since, history[row, slot], other, thread):
            if _writes(action) or action != sites[other_site, t.ACTION]:
                _report_other(state, other_site, other, who // (THREAD_RANGE * SITE_RANGE))
                _report(state, RACE, site, thread, offset)
            elif slot == OLDEST_USE:
                replaced = LATEST_USE
    history[row, replaced] = state[NOW]
    history[row, replaced + 1] = (state[BLOCK] * SITE_RANGE + site) * THREAD_RANGE + thread


def _require_together(state: Any, waiting: Any, thread: int, other: int) -> None:
    if waiting[other, WAITS_AT] != waiting[thread, WAITS_AT]:
        _report_other(state, waiting[other, WAITS_AT], other, state[BLOCK])
        _report(state, DIVERGENT, waiting[thread, WAITS_AT], thread, 0)


def _release_lanes(sites: Any, state: Any, known: Any, waiting: Any, first: int, lanes: int) -> None:
    leader = first
    while (lanes >> (leader - first)) & 1 == 0:
        leader += 1
    site, mask = waiting[leader, WAITS_AT], waiting[leader, MASK]
    for lane in range(min(WARP_SIZE, state[THREADS] - first)):
        if (mask >> lane) & 1 != 0:
            _require_together(state, waiting, leader, first + lane)
        if (lanes >> lane) & 1 != 0:
            partner = waiting[first + lane, MASK] >> WARP_SIZE & (WARP_SIZE - 1)
            if (mask >> lane) & 1 == 0 or (lanes >> partner) & 1 == 0:
                _report_other(
                    state, site, first + (partner if (mask >> lane) & 1 != 0 else lane), state[BLOCK]
                )
                _report(state, OUTSIDE_MASK, site, first + lane, 0)
    if sites[site, t.ACTION] == t.WARP_BARRIER:
        _share_knowledge(state, known, first, lanes)
    for lane in range(WARP_SIZE):
        if (lanes >> lane) & 1 != 0:
            waiting[first + lane, WAITS_AT] = NOT_WAITING


def _share_knowledge(state: Any, known: Any, first: int, lanes: int) -> None:
    state[NOW] += 1
    for about in range(WARP_SIZE):
        latest = state[NOW] * ((lanes >> about) & 1)
        for lane in range(WARP_SIZE):
            if (lanes >> lane) & 1 != 0:
                latest = max(latest, known[first + lane, about])
        for lane in range(WARP_SIZE):
            if (lanes >> lane) & 1 != 0:
                known[first + lane, about] = latest


def _release_block(sites: Any, state: Any, waiting: Any) -> None:
    leader = 0
    while waiting[leader, WAITS_AT] == NOT_WAITING:
        leader += 1
    for thread in range(state[THREADS]):
        _require_together(state, waiting, leader, thread)
    if sites[waiting[leader, WAITS_AT], t.ACTION] != t.BLOCK_BARRIER:  # lanes whose masks disagree
        _report_other(state, waiting[leader, WAITS_AT], leader, state[BLOCK])
        _report(state, DIVERGENT, waiting[leader, WAITS_AT], leader, 0)
    for thread in range(state[THREADS]):
        waiting[thread, WAITS_AT] = NOT_WAITING
    state[NOW] += 1
    state[BARRIER_TIME] = state[NOW]
