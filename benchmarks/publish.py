"""Runs the benchmarks, and rewrites the tables and charts of the page on performance."""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.chart import draw
from benchmarks.report import as_text
from benchmarks.results import Run, read_run
from polyacc.cli.output import replacing
from polyacc.measuring.machine import choose_target
from polyacc.settings import Settings

_ROOT = Path(__file__).parents[1]
_PAGE = _ROOT / "docs" / "performance.md"
_ON_THE_CPU = "--target cpu --size large --peers numpy,numba,prange --peer-cap numpy=3"
#: By section. Without a GPU, that for `cuda` has `_COMPILE_ONLY`.
_COMMANDS = {
    "cuda": "--target cuda",
    "sim": "--target sim",
    "cpu": f"polybench {_ON_THE_CPU} --budget 480",
    "cpu-others": f"others {_ON_THE_CPU} --budget 150",
}
_COMPILE_ONLY = "--compile-only --size extralarge"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"of {', '.join(_COMMANDS)}; by default all"
    )
    sections = parser.parse_args(argv).sections or list(_COMMANDS)
    if not set(sections) <= set(_COMMANDS):
        parser.error(f"choose from {', '.join(_COMMANDS)}")
    commands = {name: command for name, command in _COMMANDS.items() if name in sections}
    if "cuda" in commands and choose_target(Settings()) != "cuda":
        commands["cuda"] = _COMPILE_ONLY
    # Only runs that time no kernel share the machine.
    untimed = {name: text for name, text in commands.items() if name == "sim" or text == _COMPILE_ONLY}
    for batch in [untimed, *({name: text} for name, text in commands.items() if name not in untimed)]:
        runs = _run_together(batch)
        if runs is None:
            return 1
        for name, run in runs.items():
            write_section(_PAGE, name, run)
    return 0


def _run_together(commands: Mapping[str, str]) -> dict[str, Run] | None:
    """None if a kernel or a whole run fails."""
    with tempfile.TemporaryDirectory() as folder:
        start = [sys.executable, "-m", "benchmarks"]
        processes = [
            subprocess.Popen([*start, *command.split(), "--json", Path(folder, name)], cwd=_ROOT)
            for name, command in commands.items()
        ]
        statuses = [process.wait() for process in processes]
        if any(statuses):
            return None
        return {
            name: replace(read_run(Path(folder, name)), command=f"python -m benchmarks {command}")
            for name, command in commands.items()
        }


def write_section(page: Path, name: str, run: Run) -> None:
    """Replaces what lies between `<!-- NAME -->` and `<!-- end -->`."""
    text = page.read_text(encoding="utf-8")
    section = re.search(f"(?s)<!-- {name} -->\n(.*?)<!-- end -->", text)
    if not section:
        raise ValueError(f"{page} has no section marked {name}")
    body = as_text(run) + "\n"
    if run.executed:
        chart = page.with_name(f"{page.stem}-{name}.svg")
        draw(run, chart)
        body = f"![A chart of the table below]({chart.name})\n\n{body}"
    with replacing(str(page)) as file:
        file.write((text[: section.start(1)] + body + text[section.end(1) :]).encode())


if __name__ == "__main__":
    sys.exit(main())
