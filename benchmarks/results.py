"""What a run of the benchmarks finds, and its form in JSON."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from polyacc.measuring.measurement import Measurement
from polyacc.measuring.timing import Timing
from polyacc.options import Target

FORMAT_VERSION = 1
#: What polyacc is checked against where no peer finishes.
PLAIN_PYTHON = "plain Python at the size mini"


@dataclass(frozen=True)
class Machine:
    description: str
    #: Read and written together.
    copy_bytes_per_s: float | None = None
    #: By element type.
    peak_flops: dict[str, float] = field(default_factory=dict)
    #: Between the host and a GPU, by direction and method.
    transfer_bytes_per_s: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class PeerResult:
    method: str
    time: Timing | None = None
    #: Why it has no time, or only that of its first call.
    problem: str | None = None


@dataclass(frozen=True)
class Result:
    kernel: str
    extents: tuple[int, ...]
    flops: int
    least_bytes: int
    #: The time that the machine's bandwidth or its peak rate needs, whichever is longer.
    floor_s: float | None = None
    polyacc: Measurement | None = None
    #: What polyacc's outputs were found to equal.
    checked_against: str | None = None
    problem: str | None = None
    #: Whether polyacc gave an error or a wrong result. Running out of time is no failure.
    failed: bool = False
    peers: dict[str, PeerResult] = field(default_factory=dict)

    def speed_against(self, peer: str) -> float | None:
        """Above 1 where polyacc is faster. A first call may include a compile, so it does not count."""
        theirs = self.peers.get(peer)
        if self.polyacc and self.polyacc.time and theirs and theirs.time and not theirs.problem:
            return theirs.time.median_s / self.polyacc.time.median_s
        return None


@dataclass(frozen=True)
class Run:
    command: str
    target: Target
    #: False where the kernels were only compiled.
    executed: bool
    machine: Machine
    results: list[Result]
    #: The system's load average for each core, as the run ended.
    load: float = 0.0


def as_json(run: Run) -> str:
    return json.dumps({"version": FORMAT_VERSION, **asdict(run)}, indent=1) + "\n"


def read_run(path: Path) -> Run:
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
        version = stored.pop("version")
        if version == FORMAT_VERSION:
            results = [_result(result) for result in stored["results"]]
            return Run(**stored | {"machine": Machine(**stored["machine"]), "results": results})
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ValueError(f"{path} does not hold benchmark results") from None
    raise ValueError(f"{path} has format version {version}, and only {FORMAT_VERSION} can be read")


def _result(stored: dict[str, Any]) -> Result:
    stored["extents"] = tuple(stored["extents"])
    stored["peers"] = {name: PeerResult(**_timed(peer)) for name, peer in stored["peers"].items()}
    if ours := stored["polyacc"]:
        ours["strategies"] = tuple(ours["strategies"])
        stored["polyacc"] = Measurement(**_timed(ours))
    return Result(**stored)


def _timed(stored: dict[str, Any]) -> dict[str, Any]:
    return stored | {"time": stored["time"] and Timing(**stored["time"])}
