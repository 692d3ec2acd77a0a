"""An explanation as HTML: one element with its own styles, and no scripts or links."""

from __future__ import annotations

import linecache
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib import resources

from polyacc.explanation import text
from polyacc.explanation.html.svg import Picture, figure
from polyacc.explanation.text import Facts
from polyacc.ir import Position

#: A longer stretch of lines that the report says nothing of is left out.
_LONGEST_GAP = 4
_IN_ORDER = {"serial": "serial", "removed": "removed", "partly parallel": "mixed", "tiled reduction": "mixed"}


def as_html(facts: Facts, positions: Iterable[Position], pictures: Sequence[Picture]) -> str:
    """`positions` have the lines of the source that must be shown."""
    heading, *notes = text.summary(facts)
    parts = [
        f"<style>{resources.files(__name__).joinpath('style.css').read_text(encoding='utf-8')}</style>",
        f"<h3>{_prose(heading)}</h3>",
        *(f"<p>{_prose(note)}</p>" for note in notes),
        _section(text.choice_of_target(facts), is_open=True),
        *_listings(facts, positions),
        *map(figure, pictures),
        *(_section(text.kernel(each), is_open=len(facts["kernels"]) <= 2) for each in facts["kernels"]),
        *(f"<p>{_prose(line)}</p>" for line in _unwrapped(text.liberties(facts))),
        *(_section(lines, is_open=False) for lines in text.guard_sections(facts)),
    ]
    return '<div class="polyacc">\n' + "\n".join(filter(None, parts)) + "\n</div>"


def as_page(title: str, element: str) -> str:
    """It is ASCII, so that it survives any encoding of standard output."""
    page = (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width">\n'
        '<meta name="color-scheme" content="light dark">\n'
        f"<title>{escape(title)}</title>\n{element}\n</html>\n"
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _prose(sentence: str) -> str:
    return re.sub(r"`([^`]*)`", r"<code>\1</code>", escape(sentence.strip()))


def _unwrapped(lines: Iterable[str]) -> list[str]:
    return "\n".join(lines).replace(f"\n{text.CONTINUATION}", " ").splitlines()


def _section(lines: Iterable[str], is_open: bool) -> str:
    title, *items = _unwrapped(lines) or [""]
    listed = "".join(f"<li>{_prose(item)}</li>" for item in items)
    return (
        title and f"<details{' open' * is_open}><summary>{_prose(title)}</summary><ul>{listed}</ul></details>"
    )


def _listings(facts: Facts, positions: Iterable[Position]) -> Iterator[str]:
    files: dict[str, dict[int, str]] = defaultdict(dict)
    for position in positions:
        if position.line and position.text.strip():
            files[position.file][position.line] = position.text
    for file, known in files.items():
        loops = [loop for loop in facts["loops"] if loop["file"] == file]
        lines = {number: line.expandtabs(4) for number, line in _with_gaps(file, known).items()}
        indent = min(len(line) - len(line.lstrip()) for line in lines.values() if line.strip())
        rows, first = [], min(lines)
        for number, line in lines.items():
            if number > first and number - 1 not in lines:
                rows.append('<tr><td class="number">&#8942;</td><td></td><td></td></tr>')
            fates = "".join(_fate(loop) for loop in loops if loop["line"] == number)
            code = f'<td class="code">{escape(line[indent:])}</td>'
            rows.append(f'<tr><td class="number">{number}</td>{code}<td>{fates}</td></tr>')
        caption = f"<caption>{escape(file)}</caption>" * (file != facts["file"])
        yield f"<table>{caption}\n" + "\n".join(rows) + "\n</table>"


def _with_gaps(file: str, known: dict[int, str]) -> dict[int, str]:
    """The lines between come from the file, if that still has those that were compiled."""
    text_of = dict(enumerate((line.rstrip("\r\n") for line in linecache.getlines(file)), 1))
    numbers = sorted(known)
    if any(text_of.get(number, "").strip() != known[number].strip() for number in numbers):
        return {number: known[number] for number in numbers}
    ends = [
        b if b - a <= _LONGEST_GAP + 1 else a + 1
        for a, b in zip(numbers, [*numbers[1:], numbers[-1] + 1], strict=True)
    ]
    return {
        number: text_of[number]
        for start, end in zip(numbers, ends, strict=True)
        for number in range(start, end)
    }


def _fate(loop: Facts) -> str:
    name = f"<code>{escape(loop['variable'])}</code> " if loop["variable"] else ""
    badge = (
        f'<span class="fate {_IN_ORDER.get(loop["fate"], "parallel")}">{name}{escape(loop["fate"])}</span>'
    )
    hint = loop["hint"] and f"<br>hint: {_prose(loop['hint'])}"
    return f'<div>{badge} <span class="reason">{_prose(loop["reason"])}{hint}</span></div>'
