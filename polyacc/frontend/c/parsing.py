"""From a path to its definitions: runs `reader`, and decides which of libclang's errors matter."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from polyacc.errors import CompileError, Diagnostic
from polyacc.frontend.c import fragments, limits
from polyacc.frontend.c.files import Files
from polyacc.frontend.c.syntax import LOOPS, Definitions, Node, descendants
from polyacc.ir import NOWHERE, Position, Type

_HERE = Path(__file__).parent
_FLAGS = (
    *("-x", "c", "-std=gnu17", "--target=x86_64-linux-gnu", "-nostdinc", "-isystem", str(_HERE / "include")),
    *(
        "-ferror-limit=0",
        "-fno-spell-checking",
        "-Wno-everything",
        f"-fbracket-depth={2 * limits.STATEMENT_DEPTH}",
    ),
)
_MOST_ERRORS_SHOWN = 20
#: Stands in for the file that wraps a function around bare loops.
_WRAPPER = "<loops>"


@dataclass(frozen=True)
class _Item:
    """A declaration at file scope."""

    node: Node
    start: Position
    end: Position

    def covers(self, at: Position) -> bool:
        inside = (
            (self.start.line, self.start.column) <= (at.line, at.column) <= (self.end.line, self.end.column)
        )
        return inside and at.file == self.start.file


@dataclass(frozen=True)
class _Reading:
    items: list[_Item]
    errors: list[Diagnostic]
    #: Those of `errors` that are about the grammar.
    malformed: list[Diagnostic]
    #: The names in `#include <...>` that were not found.
    missing: list[str]

    @property
    def functions(self) -> list[_Item]:
        return [item for item in self.items if item.node.kind == "function"]

    def errors_in(self, item: _Item) -> list[Diagnostic]:
        return [error for error in self.errors if item.covers(error.position)]

    @property
    def stray_errors(self) -> list[Diagnostic]:
        """Those outside all functions."""
        functions = self.functions
        return [error for error in self.errors if not any(item.covers(error.position) for item in functions)]

    def explained(self, errors: Sequence[Diagnostic]) -> tuple[Diagnostic, ...]:
        shown = list(errors[:_MOST_ERRORS_SHOWN])
        if shown and self.missing:
            names = ", ".join(f"<{name}>" for name in self.missing)
            hint = f"not found: {names}; if this code needs one, give its folder with -I or include_dirs"
            shown[0] = replace(shown[0], hint=hint)
        return tuple(shown)


class _Parser:
    def __init__(self, path: str, flags: Sequence[str]) -> None:
        self.files = Files(path)
        self._flags = [*_FLAGS, *flags]
        #: What libclang reads in place of the files on disk.
        self._texts = {path: list(self.files.lines(path))}

    def read(self, wrapped: bool = False) -> _Reading:
        main = self.files.main
        texts = {path: "\n".join(lines) + "\n" for path, lines in self._texts.items()}
        if wrapped:
            texts[_WRAPPER] = f'void {fragments.NAME}(void) {{\n#include "{main}"\n}}\n'
        answer = self._run({"path": _WRAPPER if wrapped else main, "texts": texts})
        if refusal := answer.get("refusal"):
            raise CompileError(Diagnostic(self._position(refusal["at"]), refusal["message"]))
        reading = _Reading([], [], [], [])
        for error in answer["errors"]:
            found = Diagnostic(self._position(error["at"]), error["message"])
            header = re.search(r"byte order mark detected in '(.*)', but", found.message)
            if header and header[1] not in self._texts:
                self._texts[header[1]] = list(self.files.lines(header[1]))
                return self.read(wrapped)
            if header := re.fullmatch(r"'(.*)' file not found", found.message):
                if f'"{header[1]}"' not in found.position.text:
                    reading.missing.append(header[1])
                    continue
                raise CompileError(replace(found, hint="give its folder with -I or include_dirs"))
            reading.errors.append(found)
            if error["category"] == "Parse Issue":
                reading.malformed.append(found)
        for item in answer["items"]:
            reading.items.append(_Item(self._node(item["node"]), *map(self._position, item["extent"])))
        return reading

    def _run(self, request: dict[str, Any]) -> Any:
        request |= {"flags": self._flags, "max_depth": limits.SYNTAX_DEPTH, "max_nodes": limits.SYNTAX_NODES}
        search_path = os.pathsep.join(filter(os.path.isabs, sys.path))
        start = Position(self.files.main, 1)
        try:
            done = subprocess.run(
                [sys.executable, "-P", "-S", str(_HERE / "reader.py")],
                input=json.dumps(request).encode(),
                capture_output=True,
                timeout=limits.PARSE_SECONDS,
                env={name: value for name, value in os.environ.items() if name not in _SEARCH_VARIABLES}
                | {"PYTHONPATH": search_path},
                check=False,
            )
        except subprocess.TimeoutExpired:
            message = f"reading the file took more than the limit of {limits.PARSE_SECONDS} seconds"
            raise CompileError(
                Diagnostic(start, message, "look for a macro that expands without end")
            ) from None
        if done.returncode:
            message = (
                "libclang cannot read the file: it is too large or nests too deeply once macros are expanded"
            )
            detail = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise CompileError(Diagnostic(start, message, detail))
        return json.loads(done.stdout)

    def _position(self, at: Sequence[Any]) -> Position:
        if at[0] == _WRAPPER:
            return Position(self.files.main, 1 if at[1] == 1 else len(self.files.lines(self.files.main)))
        return self.files.position(
            re.sub(r"^\./(?=.)", "", at[0]) if at[0] != self.files.main else at[0], *at[1:]
        )

    def _node(self, fields: dict[str, Any]) -> Node:
        return Node(
            fields["kind"],
            tuple([self._node(child) for child in fields.get("children", ())]),
            fields.get("value"),
            Type(fields["type"]) if fields.get("type") else None,
            self._node(fields["declared"]) if "declared" in fields else None,
            fields.get("key", ""),
            tuple(fields.get("flags", ())),
            self._position(fields["at"]) if "at" in fields else NOWHERE,
        )

    def drop_broken_declarations(self, reading: _Reading) -> _Reading:
        """Blanks out what needs a missing header. libclang would guess its type and let code use it."""
        while reading.missing and (stray := reading.stray_errors):
            broken = [item for item in reading.items if any(item.covers(error.position) for error in stray)]
            if not [item for item in broken if self._blank(item)]:
                break
            reading = self.read()
        return reading

    def _blank(self, item: _Item) -> bool:
        """Whether that changed anything."""
        start, end = item.start, item.end
        lines = self._texts.setdefault(start.file, list(self.files.lines(start.file)))
        before = list(lines)
        for number in range(start.line, min(end.line, len(lines)) + 1):
            line = lines[number - 1]
            first = start.column - 1 if number == start.line else 0
            last = end.column - 1 if number == end.line else len(line)
            if not line.lstrip().startswith("#"):
                lines[number - 1] = line[:first] + " " * len(line[first:last].encode()) + line[last:]
        return lines != before


#: They would add the system's headers to the search.
_SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH")


def _pragma_lines(files: Files, word: str) -> list[int]:
    pattern = re.compile(rf"\s*#\s*pragma\s+{word}\b")
    return [number for number, line in enumerate(files.lines(files.main), 1) if pattern.match(line)]


def _bare_loops(parser: _Parser, reading: _Reading) -> Definitions:
    """The definitions of a file that has no function: its loops make one, or else it is an error."""
    wrapped = parser.read(wrapped=True)
    nodes = list(descendants(*(item.node for item in wrapped.functions)))
    has_function = any("function definition" in error.message for error in wrapped.errors)
    if has_function or not any(node.kind in LOOPS for node in nodes):
        nothing = Diagnostic(Position(parser.files.main, 1), "the file has no function and no loop")
        raise CompileError(*reading.explained(reading.errors or [nothing]))
    if wrapped.errors:
        raise CompileError(*wrapped.explained(wrapped.errors))
    function = fragments.from_statements(nodes[0], nodes[0].children[-1].children)
    return Definitions({fragments.NAME: function}, _statics([function]), {})


def _statics(roots: Sequence[Node]) -> dict[str, Node]:
    found: dict[str, Node] = {}
    for node in descendants(*roots):
        # Of several declarations, the one with the initializer counts.
        if "static" in node.flags and (node.key not in found or not found[node.key].children):
            if node.key not in found or "extern" not in node.flags:
                found[node.key] = node
    return found


def read_definitions(path: str, flags: Sequence[str]) -> tuple[Definitions, list[str]]:
    """Also gives the names of the functions that have a `#pragma scop`."""
    parser = _Parser(path, flags)
    reading = parser.read()
    if not reading.functions:
        return _bare_loops(parser, reading), []
    reading = parser.drop_broken_declarations(reading)
    errors = {item.node.value: reading.errors_in(item) for item in reading.functions}
    is_malformed = not reading.missing and any(
        found[0] in reading.malformed for found in errors.values() if found
    )
    if reading.stray_errors or is_malformed or all(errors.values()):
        raise CompileError(*reading.explained(reading.errors))

    functions = {item.node.value: item.node for item in reading.functions}
    starts, ends = _pragma_lines(parser.files, "scop"), _pragma_lines(parser.files, "endscop")
    marked = []
    for item in reading.functions:
        inside = [line for line in starts if item.covers(Position(path, line))]
        if inside:
            marked.append(item.node.value)
        if inside and item.node.value == "main":
            lines = range(inside[0], next((end for end in ends if end > inside[0]), item.end.line))
            functions["main"], used = fragments.from_region(item.node, lines)
            errors["main"] = [error for error in errors["main"] if error.position.line in {*lines, *used}]
    explained = {name: reading.explained(found) for name, found in errors.items()}
    return Definitions(functions, _statics([item.node for item in reading.items]), explained), marked
