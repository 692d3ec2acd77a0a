"""Follows one run of instrumented code, and hands its trace to the counters and the checks."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import Any

import numpy as np

from polyacc.codegen import Code, Instrumentation, KernelCode, abi
from polyacc.codegen.abi import Request
from polyacc.ir.program import WARP_SIZE
from polyacc.runtime.outcome import Buffer, Counters
from polyacc.runtime.simulator import counters, findings
from polyacc.runtime.simulator import tables as t
from polyacc.runtime.simulator.checker import Checker, Table
from polyacc.runtime.simulator.loops import run_compiled

_UNBOUNDED = (-(2**63), 2**63 - 1)


def _site_table(kernel: KernelCode) -> Table:
    """With the columns that are the same for every launch."""
    table = np.zeros((len(kernel.sites), t.SITE_COLUMNS), np.int64)
    for row, site in zip(table, kernel.sites, strict=True):
        row[: t.SPACE] = site.action, site.size, site.alignment
        if region := site.region:
            row[t.SPACE : t.LOWEST] = t.SPACES[region.space], region.type.size, region.offset
    return table


class Watcher:
    def __init__(
        self, code: Code, call: Any, values: Mapping[str, Any], buffers: Mapping[str, Buffer]
    ) -> None:
        self._code, self._call = code, call
        self._checker = Checker(values, buffers) if code.instrumentation is Instrumentation.CHECKED else None
        self._sites = [_site_table(kernel) for kernel in code.kernels]
        most_sites = max(map(len, self._sites), default=0)
        self._trace = np.empty((abi.TRACE_EVENTS, t.VALUE + 1), np.int64)
        self._bounds = np.full((most_sites, 2), _UNBOUNDED, np.int64)
        self._executions = np.zeros((most_sites, WARP_SIZE), np.int64)
        self._accesses = np.zeros((counters.ACCESS_ROWS, counters.ACCESS_COLUMNS), np.int64)
        self._totals = np.zeros(counters.TOTALS, np.int64)
        call.trace, call.bounds = self._trace.ctypes.data, self._bounds.ctypes.data

    def counters(self) -> Counters:
        return Counters(int(self._totals[counters.SECTORS]), int(self._totals[counters.CONFLICTS]))

    def serve(self, request: int, site: int, address: int, size: int) -> None:
        """The call's handler."""
        match request:
            case Request.HOST_SITE if self._checker:
                self._checker.host_site(self._code.host_sites[site], address, size)
            case Request.BEGIN_LAUNCH:
                self._begin_launch()
            case Request.DRAIN_TRACE:
                self._drain()

    def _sizes(self, fields: tuple[str, ...]) -> tuple[int, ...]:
        return tuple(getattr(self._call, name) for name in fields)

    def _begin_launch(self) -> None:
        kernel, sites = self._code.kernels[self._call.kernel], self._sites[self._call.kernel]
        offsets = {
            item.name: offset for item, offset in zip(kernel.parameters, kernel.layout.offsets, strict=False)
        }
        for number, site in enumerate(kernel.sites):
            if site.region and site.region.space == "global":
                slot = self._call.parameters + offsets[site.region.name]
                sites[number, t.ADDRESS] = ctypes.c_int64.from_address(slot).value
        if self._checker:
            self._checker.begin_launch(kernel, self._sizes(abi.BLOCK), sites, self._bounds[: len(sites)])

    def _drain(self) -> None:
        call = self._call
        trace, sites = self._trace[: call.traced], self._sites[call.kernel]
        call.traced = 0
        if self._checker and (found := self._checker.check(trace, sites)):
            kernel = self._code.kernels[call.kernel]
            raise findings.kernel_error(kernel, self._sizes(abi.GRID), self._sizes(abi.BLOCK), found)
        run_compiled(counters.count_events, trace, sites, self._executions, self._accesses, self._totals)
