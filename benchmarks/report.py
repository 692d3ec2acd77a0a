"""A run as text, and two runs side by side. The text is Markdown that also reads well in a terminal."""

from __future__ import annotations

import statistics
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

from benchmarks.results import PLAIN_PYTHON, Machine, PeerResult, Result, Run
from polyacc.dispatch.profiling import format_seconds
from polyacc.measuring.measurement import describe_measurement

_WIDTH = 116
_WORDS = ("kernel", "extents", "strategies", "verdict")
#: Two times differ if they are further apart than this and than their spreads.
_NOISE = 0.04
#: A load for each core that the run cannot have caused by itself.
_BUSY = 1.5


def as_text(run: Run) -> str:
    parts = [f"`{run.command}`", _wrap(_setting(run)), _table([_row(run, result) for result in run.results])]
    parts += [_wrap(_summary(run)), "\n".join(_wrap(f"- {note}", "  ") for note in _notes(run))]
    return "\n\n".join(filter(None, parts))


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(text, _WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def _table(rows: Sequence[Mapping[str, str]]) -> str:
    fullest_first = sorted(rows, key=len, reverse=True)
    headings = dict.fromkeys(heading for row in fullest_first for heading in row)
    widths = {name: max(len(name), *(len(row.get(name, "")) for row in rows)) for name in headings}

    def line(row: Mapping[str, str]) -> str:
        cells = (
            f"{row.get(name, ''):{'<' if name in _WORDS else '>'}{size}}" for name, size in widths.items()
        )
        return f"| {' | '.join(cells)} |"

    rule = {name: "-" * (size - 1) + ("-" if name in _WORDS else ":") for name, size in widths.items()}
    return "\n".join(map(line, [{name: name for name in headings}, rule, *rows]))


def _setting(run: Run) -> str:
    if run.target == "sim":
        return "Counted in the simulator, not on a GPU."
    caution = f" **The machine was busy ({run.load:.1f} jobs a core), so these times are unreliable.**"
    if run.executed:
        text = f"Measured on {run.machine.description}. {_ceilings(run.machine)}"
    else:
        text = f"Compiled for {run.machine.description}. Nothing ran on a GPU."
    return text + caution * (run.load > _BUSY)


def _ceilings(machine: Machine) -> str:
    rates = {"Copy bandwidth": machine.copy_bytes_per_s or 0, **machine.transfer_bytes_per_s}
    parts = [f"{name} {rate / 1e9:,.1f} GB/s" for name, rate in rates.items()]
    parts += [f"peak in {dtype} {rate / 1e9:,.0f} GFLOP/s" for dtype, rate in machine.peak_flops.items()]
    return "; ".join(parts) + ("." if machine.peak_flops else ". With no peak rate, floors count bytes only.")


def _row(run: Run, result: Result) -> dict[str, str]:
    row = {"kernel": result.kernel, "extents": ",".join(map(str, result.extents))}
    ours = describe_measurement(result.polyacc, result.least_bytes) if result.polyacc else {}
    if not run.executed:
        row |= {"strategies": ", ".join(result.polyacc.strategies) if result.polyacc else ""}
        return row | ours | {"time": "not measured"}
    if run.target != "sim":
        row["polyacc"] = ours.pop("time", "-")
        row["floor"] = format_seconds(result.floor_s) if result.floor_s else "-"
        row |= {name: _peer_cell(peer, result.speed_against(name)) for name, peer in result.peers.items()}
    return row | ours


def _peer_cell(peer: PeerResult, speed: float | None) -> str:
    if peer.time is None or peer.problem:
        return "-"
    return str(peer.time) + (f" ({speed:,.{2 if speed < 10 else 0}f}x)" if speed else "")


def _summary(run: Run) -> str:
    means, lowest = [], []
    for name in _peer_names(run.results):
        if found := [
            (speed, result.kernel) for result in run.results if (speed := result.speed_against(name))
        ]:
            mean = statistics.geometric_mean(speed for speed, _ in found)
            means.append(f"{mean:.2f}x against {name} ({len(found)} kernels)")
            lowest.append("{:.2f}x against {name} ({})".format(*min(found), name=name))
    if not means:
        return ""
    return f"polyacc's speed, as a geometric mean: {', '.join(means)}. At its lowest: {', '.join(lowest)}."


def _peer_names(results: Iterable[Result]) -> Iterable[str]:
    return dict.fromkeys(name for result in results for name in result.peers)


def _notes(run: Run) -> Iterator[str]:
    kernels: dict[str, list[str]] = {}
    for result in run.results:
        for note in _notes_on(result):
            kernels.setdefault(note, []).append(result.kernel)
    for note, names in sorted(kernels.items()):
        is_general = len(names) == len(run.results) > 1
        yield note if is_general else f"{note} [{', '.join(dict.fromkeys(names))}]"


def _notes_on(result: Result) -> Iterator[str]:
    if result.problem:
        yield f"polyacc{' FAILED' * result.failed}: {result.problem}"
    if result.polyacc and result.polyacc.fallback:
        yield f"polyacc ran in order: {result.polyacc.fallback}"
    if result.checked_against == PLAIN_PYTHON:
        yield f"No peer finished, so polyacc was checked against {result.checked_against}"
    for name, peer in result.peers.items():
        if peer.problem:
            yield f"{name}: {peer.problem}"
        if peer.time and peer.method.endswith("(another method)"):
            yield f"{name}: {peer.method}"


def compare(old: Run, new: Run) -> str:
    """Compares times, or sectors on `sim`, for the kernels that both ran with the same extents."""
    if old.target != new.target:
        raise ValueError(f"one run is on {old.target} and the other on {new.target}")
    earlier = {(result.kernel, result.extents): _cost(result) for result in old.results}
    rows, gains = [], []
    for result in new.results:
        key = result.kernel, result.extents
        if key not in earlier:
            continue
        (before, old_spread, old_text), (after, new_spread, new_text) = earlier[key], _cost(result)
        rows.append(
            {"kernel": key[0], "extents": ",".join(map(str, key[1])), "old": old_text, "new": new_text}
        )
        if before and after:
            gains.append(before / after)
            noise = max(old_spread + new_spread, _NOISE) if old.target != "sim" else 0
            is_same = max(before, after) <= (1 + noise) * min(before, after)
            verdict = "same" if is_same else "better" if after < before else "WORSE"
            rows[-1] |= {"gain": f"{gains[-1]:.2f}x", "verdict": verdict}
    if not gains:
        raise ValueError("the two runs measured no kernel with the same extents")
    parts = [_table(rows), f"Geometric mean of the gains: {statistics.geometric_mean(gains):.2f}x"]
    if old.machine.description != new.machine.description:
        parts.append(f"The machines differ: {old.machine.description}, then {new.machine.description}.")
    return "\n\n".join(parts)


def _cost(result: Result) -> tuple[float | None, float, str]:
    """With its spread and its text."""
    ours = result.polyacc
    if ours and ours.time:
        return ours.time.median_s, ours.time.spread, str(ours.time)
    if ours and ours.global_sectors:
        return ours.global_sectors, 0, f"{ours.global_sectors:,} sectors"
    return None, 0, "FAILED" if result.failed else "-"
