"""What `profile` measures and reports."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

from polyacc.dispatch.routing import Route
from polyacc.options import Target
from polyacc.runtime.outcome import Outcome


@dataclass(slots=True)
class Profile:
    """One call. Where it was redone in order, the figures cover both runs."""

    function: str
    #: Where it really ran.
    target: Target = "cpu"
    #: Why ordered code took the call, if it did.
    fallback: str | None = None
    launches: int = 0
    #: Spent by this call in finding or making its code: microseconds once the code exists.
    compile_s: float = 0.0
    #: Between the host and the device, both ways.
    transfer_bytes: int = 0
    transfer_s: float = 0.0
    run_s: float = 0.0
    #: These three are known on `sim` only.
    max_threads: int | None = None
    global_sectors: int | None = None
    bank_conflicts: int | None = None
    #: What the function returned.
    result: Any = field(default=None, repr=False)

    def add(
        self, route: Route, outcome: Outcome, transfer_bytes: int, transfer_s: float, run_s: float
    ) -> None:
        self.target = route.build.options.target
        self.fallback = route.reason
        self.launches += outcome.launches
        self.transfer_bytes += transfer_bytes
        self.transfer_s += transfer_s
        self.run_s += run_s
        if outcome.counters:
            self.max_threads = outcome.max_threads
            self.global_sectors = outcome.counters.global_sectors
            self.bank_conflicts = outcome.counters.bank_conflicts

    def to_dict(self) -> dict[str, Any]:
        entries = ((item.name, getattr(self, item.name)) for item in fields(self) if item.repr)
        return {name: value for name, value in entries if value is not None}

    def __str__(self) -> str:
        simulated = " (the simulator's time, not a GPU's)" if self.target == "sim" else ""
        rows = {
            "compile": format_seconds(self.compile_s),
            "transfer": f"{format_seconds(self.transfer_s)}, {self.transfer_bytes:,} bytes",
            "run": format_seconds(self.run_s) + simulated,
            "launches": f"{self.launches:,}",
        }
        if self.max_threads is not None:
            rows["widest launch"] = f"{self.max_threads:,} threads"
            rows["global sectors"] = f"{self.global_sectors:,}"
            rows["bank conflicts"] = f"{self.bank_conflicts:,}"
        heading = f"{self.function} on {self.target}" + (
            f", in order: {self.fallback}" if self.fallback else ""
        )
        return "\n".join([heading, *(f"  {name:<15} {text}" for name, text in rows.items())])


def format_seconds(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.0009995 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}"
