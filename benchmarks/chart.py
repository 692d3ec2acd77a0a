"""A run as a chart: polyacc's speed against each peer, or on `sim` its memory traffic."""

from __future__ import annotations

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from benchmarks.peers import PEERS
from benchmarks.results import Result, Run
from polyacc.measuring.measurement import least_sectors

_MARKERS = "s^vo"


def _traffic(result: Result) -> float | None:
    sectors = result.polyacc and result.polyacc.global_sectors
    return sectors / least_sectors(result.least_bytes) if sectors else None


def draw(run: Run, path: Path) -> None:
    """The suffix of `path` gives the format."""
    if run.target == "sim":
        title, meaning = (
            "Simulated, not measured on a GPU",
            "sectors touched / least possible (left is better)",
        )
        series = {"polyacc": [_traffic(result) for result in run.results]}
    else:
        title, meaning = (
            run.machine.description,
            "peer's time / polyacc's time (right of 1, polyacc is faster)",
        )
        series = {name: [result.speed_against(name) for result in run.results] for name in PEERS}
    figure = Figure(figsize=(8, 1.8 + 0.2 * len(run.results)), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel=meaning, title=title)
    for (name, values), marker in zip(series.items(), _MARKERS, strict=False):
        if rows := [row for row, value in enumerate(values) if value]:
            axes.plot([values[row] or 0 for row in rows], rows, marker, label=name, alpha=0.85)
    if len(axes.lines) > 1:
        figure.legend(loc="outside lower center", ncols=len(series), frameon=False)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(run.results)), [result.kernel for result in run.results])
    axes.set_ylim(len(run.results) - 0.4, -0.6)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(color="0.9")
    # Text stays text, and an SVG of the same run has the same bytes.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "polyacc"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
