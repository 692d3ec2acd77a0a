"""`explain`: what runs where in one call, and why."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from polyacc.compiled import Variant
from polyacc.explanation.conflicts import in_words
from polyacc.ir import Array, Assign, For, Launch, Program, Var, build, source_name, walk
from polyacc.ir.evaluate import Values, can_evaluate, evaluate
from polyacc.ir.layout import shared_layout
from polyacc.ir.printer import format_expr
from polyacc.ir.program import Kernel
from polyacc.model.context import OutOfBudget, budget
from polyacc.normalize.witness import ROUTINE
from polyacc.report import KernelReport, LoopReport, Report

#: Stands in for a size that only the running code knows.
_UNKNOWN_SIZE = 1024


@dataclass(frozen=True)
class Explanation:
    _facts: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._facts)

    def __str__(self) -> str:
        return "\n".join(_lines(self._facts))

    __repr__ = __str__


def explain(variant: Variant, values: Values, reason: str | None = None) -> Explanation:
    """`reason` says why a call takes this ordered variant instead of a parallel one."""
    report, program = variant.report, variant.program
    launches = _launch_shapes(program, values)
    guards = [guard for guard in variant.guards if ROUTINE not in guard.reason]
    return Explanation(
        {
            "function": program.name,
            "file": report.position.file,
            "line": report.position.line,
            "target": report.target,
            "ordered_because": reason or variant.serial_reason,
            "notes": list(report.notes),
            "loops": [_loop(loop, reason or loop_reason(loop, report, values)) for loop in report.loops],
            "statements": [
                {
                    "file": s.position.file,
                    "line": s.position.line,
                    "depth": s.depth,
                    "parallel_dims": s.parallel_dims,
                }
                for s in report.statements
            ],
            "kernels": [
                _kernel(kernel, about, *launches[kernel.name])
                for kernel, about in zip(program.kernels, report.kernels, strict=True)
            ],
            "privatized": list(report.privatized),
            "reassociated": list(report.reassociated),
            "atomic": list(report.atomic),
            "repeatable": report.is_repeatable,
            "guards": [
                {"condition": format_expr(g.condition, source_name), "reason": g.reason} for g in guards
            ],
        }
    )


def loop_reason(loop: LoopReport, report: Report, values: Values) -> str:
    if loop.conflict is None:
        return loop.reason
    try:
        with budget():
            return in_words(loop.conflict, report.source_counters, values)
    except OutOfBudget:
        first, second = loop.conflict.first, loop.conflict.second
        name = source_name(walk.storage(first.place).name)
        ends = (f"{end.verb} at line {end.position.line}" for end in (first, second))
        return f"`{name}` is {' and '.join(ends)}"


def _loop(loop: LoopReport, reason: str) -> dict[str, Any]:
    return {
        "file": loop.position.file,
        "line": loop.position.line,
        "source": loop.position.text.strip(),
        "variable": loop.variable,
        "depth": loop.depth,
        "fate": loop.fate,
        "reason": reason,
        "hint": loop.hint,
    }


def _kernel(kernel: Kernel, about: KernelReport, grid: list[int], block: list[int]) -> dict[str, Any]:
    return {
        "name": kernel.name,
        "strategy": about.strategy,
        "lines": list(about.lines),
        "params": [
            {"name": source_name(item.name), "type": f"{item.type}{'*' * isinstance(item, Array)}"}
            for item in kernel.parameters
        ],
        "grid": grid,
        "block": block,
        "shared_bytes": shared_layout(kernel.shared).size,
        "notes": list(about.notes),
    }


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


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    count = len(facts["kernels"])
    how = (
        "in order on the CPU"
        if facts["ordered_because"]
        else f"on {facts['target']} in {count} kernel{'s' * (count != 1)}"
    )
    yield f"{facts['function']} ({facts['file']}:{facts['line']}) runs {how}"
    if facts["ordered_because"]:
        yield f"because {facts['ordered_because']}"
    yield from facts["notes"]
    if facts["loops"]:
        yield from ("", "Loops")
    for loop in facts["loops"]:
        indent = "  " * loop["depth"]
        name = f"for {loop['variable']}" if loop["variable"] else "while"
        yield f"  line {loop['line']:<4} {indent}{name}: {loop['fate']}"
        details = [loop["reason"], loop["hint"] and f"hint: {loop['hint']}"]
        yield from (
            f"{'':12}{indent}  {text}" for text in details if text and text != facts["ordered_because"]
        )
    for kernel in facts["kernels"]:
        lines = ", ".join(map(str, kernel["lines"]))
        yield from (
            "",
            f"Kernel {kernel['name']}: {kernel['strategy']}, for line{'s' * (',' in lines)} {lines}",
        )
        yield from (f"  {note}" for note in kernel["notes"])
        grid, block = (" x ".join(map(str, kernel[key])) for key in ("grid", "block"))
        yield f"  grid {grid}, block {block}, {kernel['shared_bytes']} bytes of shared memory"
        yield "  parameters: " + ", ".join(f"{each['name']}: {each['type']}" for each in kernel["params"])
    lists = {"Private to each iteration": "privatized", "Reassociated": "reassociated", "Atomic": "atomic"}
    if any(facts[key] for key in lists.values()):
        yield ""
    yield from (f"{title}: {', '.join(facts[key])}" for title, key in lists.items() if facts[key])
    if not facts["repeatable"]:
        yield "Atomic float updates may round differently from one run to the next."
    if facts["guards"]:
        yield from ("", "Guards (a call that fails one is compiled anew)")
        yield from (f"  {guard['reason']}: {guard['condition']}" for guard in facts["guards"])
