"""Counts the sectors and bank conflicts in a trace. These loops are compiled by polyacc itself.

A warp's access is its lanes' n-th execution of one site since the block's last barrier. Each has a row of
`accesses`, with the sectors or words that its lanes have touched so far. Rows are reused in rotation,
which bounds the memory: an access counts twice if its lanes drift apart by a whole rotation.
"""

from __future__ import annotations

from typing import Any

from polyacc.ir.program import WARP_SIZE
from polyacc.runtime.simulator import tables as t

SECTOR_BYTES = 32
BANK_BYTES = 4
#: What all the banks together serve in one pass. Wide accesses are served by half or quarter warps.
PASS_BYTES = 128
MAX_PHASES = 4

# The entries of `totals`. A turn is one warp's run from one block barrier to the next.
SECTORS, CONFLICTS, TURNS = range(3)
TOTALS = 3

# The columns of `accesses`. From WORST on are the conflicts of each phase, and from TOUCHED on a set.
TURN, KEY, COUNT, WORST = range(4)
TOUCHED = WORST + MAX_PHASES
ACCESS_COLUMNS = TOUCHED + WARP_SIZE
ACCESS_ROWS = 1 << 15


def count_events(trace: Any, sites: Any, executions: Any, accesses: Any, totals: Any) -> None:
    for at in range(trace.shape[0]):
        event, site = trace[at, t.EVENT], trace[at, t.SITE]
        if event == t.WARP_BEGINS:
            totals[TURNS] += 1
            for other in range(sites.shape[0]):
                for place in range(WARP_SIZE):
                    executions[other, place] = 0
        elif event == t.AT_SITE and _is_counted(sites, site):
            lane = trace[at, t.THREAD] % WARP_SIZE
            key = executions[site, lane] * sites.shape[0] + site
            executions[site, lane] += 1
            row = key % ACCESS_ROWS
            if accesses[row, TURN] != totals[TURNS] or accesses[row, KEY] != key:
                for column in range(TOUCHED):
                    accesses[row, column] = 0
                accesses[row, TURN] = totals[TURNS]
                accesses[row, KEY] = key
            address = sites[site, t.ADDRESS] + trace[at, t.VALUE]
            if sites[site, t.SPACE] == t.SHARED:
                totals[CONFLICTS] += _conflicts(accesses, row, address, sites[site, t.SIZE], lane)
            else:
                last = address + sites[site, t.SIZE] - 1
                for sector in range(address // SECTOR_BYTES, last // SECTOR_BYTES + 1):
                    totals[SECTORS] += _touch(accesses, row, sector)


def _is_counted(sites: Any, site: int) -> bool:
    """An asynchronous copy counts where it begins."""
    is_access = sites[site, t.SIZE] > 0 and sites[site, t.ACTION] != t.LAND_COPY
    return bool(is_access and sites[site, t.SPACE] != t.PRIVATE)


def _touch(accesses: Any, row: int, item: int) -> int:
    """Adds to the access's set, and gives 1 if the item is new."""
    count = accesses[row, COUNT]
    for place in range(count - 1, -1, -1):
        if accesses[row, TOUCHED + place] == item:
            return 0
    if count < WARP_SIZE:
        accesses[row, TOUCHED + count] = item
        accesses[row, COUNT] = count + 1
    return 1


def _conflicts(accesses: Any, row: int, address: int, size: int, lane: int) -> int:
    """Gives 1 if this lane makes its phase take one more pass."""
    width = max(size, BANK_BYTES)
    banks = PASS_BYTES // width
    phase = lane // banks
    item = address // width * MAX_PHASES + phase
    if _touch(accesses, row, item) == 0:
        return 0
    rivals = 0
    for place in range(accesses[row, COUNT] - 1):
        if (accesses[row, TOUCHED + place] ^ item) & (banks * MAX_PHASES - 1) == 0:
            rivals += 1
    if rivals <= accesses[row, WORST + phase]:
        return 0
    accesses[row, WORST + phase] = rivals
    return 1
