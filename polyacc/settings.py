"""What the user asks of a function, by keyword or through the environment."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass, replace
from typing import Literal, cast, get_args

from polyacc.options import Pins, Target

Request = Literal["auto"] | Target
TARGETS: tuple[str, ...] = ("auto", *get_args(Target))
#: This module is among the first that `import polyacc` loads.
IMPORTED_AT_NS = time.time_ns()


@dataclass(frozen=True, slots=True)
class Settings:
    target: Request = "auto"
    exact: bool = False
    #: Raise where a PerformanceWarning would be given.
    strict: bool = False
    ftz: bool = False
    pins: Pins | None = None
    #: Give no PerformanceWarning.
    quiet: bool = False
    #: Run the source as plain Python, or in order where it is not Python.
    disabled: bool = False
    #: Run in the source's order on the CPU, with no warning.
    ordered: bool = False
    #: The simulator checks every access and barrier.
    checked: bool = False
    tiny_tiles: bool = False
    #: The GPU that the simulator stands for, if not the default.
    arch: str | None = None
    #: Raise the compiler's own failures, which ordered code otherwise covers for.
    debug: bool = False
    #: It was unpickled, as a worker's tasks each are, and so shares its code with other such functions.
    is_copy: bool = False

    def __post_init__(self) -> None:
        _require_target(self.target, "target")


def with_environment(settings: Settings) -> Settings:
    target = settings.target
    if target == "auto":
        target = _require_target(os.environ.get("POLYACC_TARGET") or target, "POLYACC_TARGET")
    checked = settings.checked or is_on("POLYACC_CHECKED")
    return replace(
        settings,
        target=target,
        disabled=settings.disabled or is_on("POLYACC_DISABLE"),
        checked=checked,
        tiny_tiles=settings.tiny_tiles or is_on("POLYACC_TINY_TILES"),
        debug=settings.debug or checked or is_on("POLYACC_DEBUG"),
    )


def for_a_copy(settings: Settings) -> Settings:
    return replace(with_environment(settings), is_copy=True)


def _require_target(name: str, where: str) -> Request:
    if name not in TARGETS:
        raise ValueError(f"{where} must be one of {', '.join(TARGETS)}, not {name!r}")
    return cast(Request, name)


def is_on(variable: str, default: bool = False) -> bool:
    text = os.environ.get(variable, "").strip().lower()
    return text not in ("0", "false", "no", "off") if text else default
