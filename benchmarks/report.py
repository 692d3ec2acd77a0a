"""Measurements as a table and as JSON."""

from __future__ import annotations

import json
import os
import platform
from collections.abc import Sequence
from dataclasses import asdict

from benchmarks.measure import Measurement, Timing
from polyacc.dispatch.profiling import format_seconds
from polyacc.options import Target
from polyacc.runtime.cuda import open_device

FORMAT_VERSION = 1


def hardware(target: Target) -> str:
    if target == "cuda":
        gpu = open_device()
        return f"{gpu.name}, {gpu.arch}, CUDA {gpu.driver_version}"
    return f"{platform.machine()} CPU, {os.cpu_count()} cores"


def as_json(target: Target, measurements: Sequence[Measurement]) -> str:
    results = [asdict(measurement) for measurement in measurements]
    report = {"version": FORMAT_VERSION, "target": target, "hardware": hardware(target), "results": results}
    return json.dumps(report, indent=2) + "\n"


def as_table(measurements: Sequence[Measurement]) -> str:
    rows = [_cells(measurement) for measurement in measurements]
    rows.insert(0, {heading: heading for row in rows for heading in row})
    widths = {heading: max(len(row.get(heading, "")) for row in rows) for heading in rows[0]}
    lines = (
        "  ".join(row.get(heading, "").ljust(width) for heading, width in widths.items()) for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)


def _cells(measurement: Measurement) -> dict[str, str]:
    cells = {
        "kernel": measurement.kernel,
        "n": str(measurement.extent),
        "cold compile": format_seconds(measurement.compile_s),
        "launches": f"{measurement.launches:,}",
    }
    cells |= {name.replace("_", " "): f"{count:,}" for name, count in (measurement.counters or {}).items()}
    if ours := measurement.time:
        cells["polyacc"] = _timing(ours, measurement.flops)
        if measurement.peer and (theirs := measurement.peer_time):
            cells[measurement.peer] = _timing(theirs, measurement.flops)
            cells["speed against it"] = f"{theirs.median_s / ours.median_s:.2f}x"
    return cells


def _timing(timing: Timing, flops: int) -> str:
    return f"{format_seconds(timing.median_s)} ({flops / timing.median_s / 1e9:,.1f} GFLOP/s)"
