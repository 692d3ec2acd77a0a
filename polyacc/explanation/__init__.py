"""`explain`: what runs where in one call, and why."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from polyacc.compiled import Variant
from polyacc.explanation.conflicts import in_words
from polyacc.explanation.guards import readable_guards
from polyacc.explanation.text import as_text
from polyacc.ir import Array, Assign, For, Kernel, Launch, Position, Program, Var, build, source_name, walk
from polyacc.ir.evaluate import Values, can_evaluate, evaluate
from polyacc.ir.layout import shared_layout
from polyacc.report import KernelReport, LoopReport, Report, Verdict

if TYPE_CHECKING:
    from polyacc.explanation.html.svg import Picture

#: Stands in for a size that only the running code knows.
_UNKNOWN_SIZE = 1024


@dataclass(frozen=True)
class Explanation:
    _facts: dict[str, Any]
    _positions: tuple[Position, ...]
    #: It schedules the function again, so that no compile pays for pictures.
    _draw: Callable[[], Sequence[Picture]] = field(compare=False)

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._facts)

    def __str__(self) -> str:
        return as_text(self._facts)

    __repr__ = __str__

    def to_html(self) -> str:
        """A page that needs no other file."""
        from polyacc.explanation.html import as_page

        return as_page(self._facts["function"], self._repr_html_())

    def _repr_html_(self) -> str:
        from polyacc.explanation.html import as_html

        return as_html(self._facts, self._positions, self._draw())


def explain(
    variant: Variant,
    values: Values,
    reason: str | None = None,
    verdict: Verdict | None = None,
    draw: Callable[[], Sequence[Picture]] = tuple,
) -> Explanation:
    """`reason` says why a call takes this ordered variant instead of a parallel one."""
    report, program = variant.report, variant.program
    launches = _launch_shapes(program, values)
    # The variant may have been compiled for another call, whose iterations its own reason names.
    has_conflict = variant.serial_reason and any(loop.conflict for loop in report.loops)
    return Explanation(
        {
            "function": program.name,
            **_where(report.position),
            "target": report.target,
            "ordered_because": why_serial(report, values)
            if has_conflict
            else reason or variant.serial_reason,
            "auto": verdict and {**asdict(verdict), "guessed_lines": list(verdict.guessed_lines)},
            "notes": list(report.notes),
            "loops": [_loop(loop, reason or _reason(loop, report, values)) for loop in report.loops],
            "statements": [
                {**_where(each.position), "depth": each.depth, "parallel_dims": each.parallel_dims}
                for each in report.statements
            ],
            "kernels": [
                _kernel(kernel, about, program, *launches[kernel.name])
                for kernel, about in zip(program.kernels, report.kernels, strict=True)
            ],
            "privatized": list(report.privatized),
            "reassociated": list(report.reassociated),
            "atomic": list(report.atomic),
            "repeatable": report.is_repeatable,
            "choices": [
                {"name": each.name, "value": each.value, "candidates": list(each.candidates)}
                for each in variant.choices
            ],
            "guards": readable_guards(variant.guards),
        },
        (
            report.position,
            *(each.position for each in report.loops),
            *(each.position for each in report.statements),
        ),
        draw,
    )


def why_serial(report: Report, values: Values) -> str:
    """Of a function that has no kernels."""
    loops = [loop for loop in report.loops if loop.fate != "removed"]
    if not loops:
        return "it has no loop that does any work"
    loop = max(loops, key=lambda loop: loop.conflict is not None)
    return f"the loop at line {loop.position.line} is serial: {_reason(loop, report, values)}"


def _reason(loop: LoopReport, report: Report, values: Values) -> str:
    return in_words(loop.conflict, report.source_counters, values) if loop.conflict else loop.reason


def _where(position: Position) -> dict[str, Any]:
    return {"file": position.file, "line": position.line}


def _loop(loop: LoopReport, reason: str) -> dict[str, Any]:
    return {
        **_where(loop.position),
        "source": loop.position.text.strip(),
        "variable": loop.variable,
        "label": loop.label,
        "depth": loop.depth,
        "fate": loop.fate,
        "reason": reason,
        "hint": loop.hint,
    }


def _kernel(
    kernel: Kernel, about: KernelReport, program: Program, grid: list[int], block: list[int]
) -> dict[str, Any]:
    return {
        "name": kernel.name,
        "strategy": about.strategy,
        "lines": list(about.lines),
        "params": [
            {"name": _parameter_name(item, program), "type": f"{item.type}{'*' * isinstance(item, Array)}"}
            for item in kernel.parameters
        ],
        "grid": grid,
        "block": block,
        "shared_bytes": shared_layout(kernel.shared).size,
        "notes": list(about.notes),
    }


def _parameter_name(item: Var | Array, program: Program) -> str:
    """What the compiler derives from an argument must not pass for the argument."""
    name = source_name(item.name)
    is_taken = item not in program.parameters and any(source_name(p.name) == name for p in program.parameters)
    return f"{name}'" if is_taken and isinstance(item, Array) else name


def _launch_shapes(program: Program, values: Values) -> dict[str, tuple[list[int], list[int]]]:
    """Follows the host program's own arithmetic, at the middle of each of its loops."""
    known: dict[str, int | float] = defaultdict(lambda: _UNKNOWN_SIZE, values)
    shapes = {}
    for stmt in walk.statements(program.host):
        match stmt:
            case Assign(Var(name), value) if can_evaluate(value):
                known[name] = evaluate(value, known)
            case For(counter, start, stop) if can_evaluate(both := build.add(start, stop)):
                known[counter.name] = (evaluate(both, known) - 1) // 2
            case Launch(kernel, grid, block):
                shapes[kernel] = (
                    [max(evaluate(e, known), 0) for e in grid],
                    [evaluate(e, known) for e in block],
                )
    return shapes
