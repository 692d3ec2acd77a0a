"""An explanation's facts, laid out for reading."""

from __future__ import annotations

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from polyacc.cost.work import GUESSED_ITERATIONS

Facts = dict[str, Any]

_WIDTH = 110
#: Starts a line that carries on the one before.
CONTINUATION = "    "
#: A longer guard says less than its reason does.
_LONGEST_CONDITION = 70
_LISTS = {"privatized": "Private to each iteration", "reassociated": "Reassociated", "atomic": "Atomic"}
_GUARD_TITLES = {True: "Assumed, and tested at each call", False: "Not true of this call"}


def as_text(facts: Facts) -> str:
    sections = [
        summary(facts),
        choice_of_target(facts),
        _loops(facts),
        *map(kernel, facts["kernels"]),
        liberties(facts),
        *guard_sections(facts),
    ]
    return "\n\n".join(filter(None, map("\n".join, sections)))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _listing(title: str, items: Iterable[str]) -> list[str]:
    """Lines break between the items alone."""
    unbroken = ", ".join(item.replace(" ", "\0") for item in items)
    lines = textwrap.wrap(
        f"{title}: {unbroken}" if unbroken else title,
        _WIDTH,
        subsequent_indent=CONTINUATION,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace("\0", " ") for line in lines]


def summary(facts: Facts) -> Iterator[str]:
    subject = f"{facts['function']} ({facts['file']}:{facts['line']}) runs"
    if facts["ordered_because"]:
        yield from (f"{subject} in order on the CPU", f"because {facts['ordered_because']}")
    else:
        yield f"{subject} on {facts['target']} in {_counted(len(facts['kernels']), 'kernel')}"
    yield from facts["notes"]


def choice_of_target(facts: Facts) -> Iterator[str]:
    if not (auto := facts["auto"]) or facts["ordered_because"]:
        return
    yield f"`auto` picks {auto['target']}, because {auto['reason']}"
    yield f"  estimated work: {auto['operations']:.2g} operations on {auto['bytes']:,} bytes"
    times = f"  estimated time: {auto['cpu_s']:.1g} s on the CPU"
    if auto["gpu_s"] is not None:
        launches = "" if auto["launches"] is None else f", launches: {auto['launches']:,}"
        times += f", {auto['gpu_s']:.1g} s on a GPU (bytes moved: {auto['transfer_bytes']:,}{launches})"
    yield times
    if lines := ", ".join(map(str, auto["guessed_lines"])):
        yield f"  guessed: {GUESSED_ITERATIONS} iterations where the data decide, at line {lines}"


def _loops(facts: Facts) -> Iterator[str]:
    if facts["loops"]:
        yield "Loops"
    for loop in facts["loops"]:
        indent = "  " * loop["depth"]
        elsewhere = f" (in {loop['file']})" if loop["file"] != facts["file"] else ""
        yield f"  line {loop['line']:<4} {indent}{loop['label']}{elsewhere}: {loop['fate']}"
        for detail in (loop["reason"], loop["hint"] and f"hint: {loop['hint']}"):
            if detail and detail != facts["ordered_because"]:
                yield f"{'':14}{indent}{detail}"


def kernel(entry: Facts) -> Iterator[str]:
    lines = entry["lines"]
    source = f", for line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}" if lines else ""
    yield f"Kernel {entry['name']}: {entry['strategy']}{source}"
    yield from (f"  {note}" for note in entry["notes"])
    grid, block = (" x ".join(map(str, entry[key])) for key in ("grid", "block"))
    shared = f", {entry['shared_bytes']} bytes of shared memory" if entry["shared_bytes"] else ""
    yield f"  grid {grid}, block {block}{shared}"
    named = [each for each in entry["params"] if not re.search(r"\.(shape|strides)\[", each["name"])]
    alike = Counter(f"{each['name']}: {each['type']}" for each in named)
    items = [item if count == 1 else f"{item} ({count} of them)" for item, count in alike.items()]
    if count := len(entry["params"]) - len(named):
        items.append(f"{count} of the arrays' extents and strides")
    yield from _listing("  parameters", items)


def liberties(facts: Facts) -> Iterator[str]:
    for key, title in _LISTS.items():
        if facts[key]:
            yield from _listing(title, facts[key])
    if facts["choices"]:
        yield from _listing("Choices", [f"{each['name']}={each['value']}" for each in facts["choices"]])
    if not facts["repeatable"]:
        yield "Atomic float updates may round differently from one run to the next."


def guard_sections(facts: Facts) -> Iterator[Iterator[str]]:
    yield _guards([] if facts["ordered_because"] else facts["guards"], holds=True)
    yield _guards(facts["guards"], holds=False)


def _guards(guards: list[Facts], holds: bool) -> Iterator[str]:
    by_reason: dict[str, list[str]] = defaultdict(list)
    for guard in guards:
        if guard["holds"] is holds:
            by_reason[guard["reason"]].append(guard["condition"])
    if by_reason:
        yield _GUARD_TITLES[holds]
    for reason, conditions in by_reason.items():
        brief = [each for each in conditions if len(each) <= _LONGEST_CONDITION]
        if brief and len(brief) < len(conditions):
            brief.append("...")
        yield from _listing(f"  {reason}", brief)
