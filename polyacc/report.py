"""What the compiler decided, in the user's terms. Plain data, which `explain` fills in for a call."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from polyacc.ir import Expr, Place, Position, Var


@dataclass(frozen=True, slots=True)
class StatementReport:
    position: Position
    depth: int
    parallel_dims: int


@dataclass(frozen=True, slots=True)
class Touch:
    """One end of a conflict."""

    place: Place
    #: "read", "written" or "updated".
    verb: str
    position: Position
    #: The counters of the loops around it that `Conflict.pairs` has, outermost first.
    counters: tuple[Var, ...]


@dataclass(frozen=True, slots=True)
class Conflict:
    """Iterations of one loop that touch the same memory."""

    #: The array or variable, in words.
    subject: str
    first: Touch
    second: Touch
    #: An isl map from the first's counters to the second's, as text.
    pairs: str
    #: The expression behind each of its parameters.
    parameters: Mapping[str, Expr]
    #: False where a subscript is not affine, so that the model must assume the worst.
    is_certain: bool


@dataclass(frozen=True, slots=True)
class LoopReport:
    position: Position
    #: None for a `while`, and where the source has no name for the counter.
    variable: str | None
    depth: int
    #: Such as "parallel", "wavefront" or "serial". docs/explain.md lists them.
    fate: str
    #: Why it is not simply parallel, unless the conflict tells.
    reason: str = ""
    conflict: Conflict | None = None
    hint: str = ""
    #: What to call it, such as "for i" or "axis 0 of `x + y`".
    label: str = "loop"


@dataclass(frozen=True, slots=True)
class KernelReport:
    name: str
    strategy: str
    lines: tuple[int, ...]
    #: The mapping and the tiles, a sentence each.
    notes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Report:
    position: Position
    target: str
    statements: tuple[StatementReport, ...]
    loops: tuple[LoopReport, ...]
    kernels: tuple[KernelReport, ...] = ()
    privatized: tuple[str, ...] = ()
    reassociated: tuple[str, ...] = ()
    atomic: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    #: False if there are float scatter-adds.
    is_repeatable: bool = True
    #: The value of the source's loop variable, for each counter.
    source_counters: Mapping[Var, Expr] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Verdict:
    """The target that `auto` picks for a call, and the estimates behind that."""

    target: Literal["cpu", "cuda"]
    reason: str
    operations: int
    bytes: int
    #: What a GPU would need, both ways.
    transfer_bytes: int
    cpu_s: float
    #: None where no GPU can take the call.
    gpu_s: float | None
    #: The lines of the loops whose length depends on the data.
    guessed_lines: tuple[int, ...]
    #: Known once the kernels are compiled.
    launches: int | None = None

    @property
    def gpu_is_faster(self) -> bool:
        return self.gpu_s is not None and self.gpu_s < self.cpu_s
