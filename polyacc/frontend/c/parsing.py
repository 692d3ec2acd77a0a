"""From a path to its definitions: runs `reader`, and decides which of libclang's errors matter."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from polyacc.errors import CompileError, Diagnostic
from polyacc.frontend.c import fragments, library, limits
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
#: They would add the system's headers to the search.
_SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH")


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
        #: Whether a function is put around the file's text, from a line before its first.
        self.wraps = False
        self._main = os.path.abspath(path)
        if re.search(r"[\ud800-\udfff]", self._main):
            hint = "rename the file or its folder, or use a UTF-8 locale"
            raise CompileError(Diagnostic(Position(path, 1), "libclang needs a path in UTF-8", hint))
        self._flags = [*_FLAGS, *flags]
        #: What libclang reads in place of the files on disk.
        self._texts = {path: list(self.files.lines(path))}

    def read(self) -> _Reading:
        texts = {os.path.abspath(path): "\n".join(lines) + "\n" for path, lines in self._texts.items()}
        if self.wraps:
            texts[self._main] = f"void {fragments.NAME}(void) {{\n{texts[self._main]}}}\n"
        answer = self._run({"path": self._main, "texts": texts})
        if refusal := answer.get("refusal"):
            raise CompileError(Diagnostic(self._position(refusal["at"]), refusal["message"]))
        reading = _Reading([], [], [], [])
        for error in answer["errors"]:
            found = Diagnostic(self._position(error["at"]), error["message"])
            header = re.search(r"byte order mark detected in '(.*)', but", found.message)
            if header and header[1] not in self._texts:
                self._texts[header[1]] = list(self.files.lines(header[1]))
                return self.read()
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
        path, line, column = at
        if path == self._main:
            path, line = self.files.main, max(line - self.wraps, 1)
        return self.files.position(path, line, column)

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
            fields.get("spelling", ""),
        )

    def drop_broken_declarations(self, reading: _Reading) -> _Reading:
        """Blanks out what needs a missing header. libclang would guess its type and let code use it."""
        while reading.missing and (stray := reading.stray_errors):
            broken = [item for item in reading.items if any(item.covers(error.position) for error in stray)]
            if not [item for item in broken if self._blank(item)]:
                break
            reading = self.read()
        return reading

    def make_pointers(self, names: Sequence[Position]) -> None:
        """Turns `a[]` into `(*a)`, as C does for a parameter."""
        lines = self._texts[self.files.main]
        for at in reversed([at for at in names if at.file == self.files.main]):
            before, rest = lines[at.line - 1][: at.column - 1], lines[at.line - 1][at.column - 1 :]
            lines[at.line - 1] = before + re.sub(r"^(\w+)\s*\[\s*\]", r"(*\1)", rest)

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


def _marked_lines(files: Files, function: _Item) -> range:
    """From a function's first `#pragma scop` to its last `#pragma endscop`."""
    lines = files.lines(function.start.file)[function.start.line : function.end.line]

    def find(word: str) -> list[int]:
        numbered = enumerate(lines, function.start.line + 1)
        return [number for number, line in numbered if re.match(rf"\s*#\s*pragma\s+{word}\b", line)]

    starts = find("scop")
    return range(starts[0], max(find("endscop"), default=function.end.line)) if starts else range(0)


def _is_harness(function: Node, lines: range, defined: Container[str], errors: Sequence[Diagnostic]) -> bool:
    """Whether the code around the marked lines does what cannot be compiled, such as timing or printing."""
    outside = [node for node in descendants(function) if node.position.line not in lines]
    names = [node.value for node in outside if node.kind == "function_name"]
    has_error = any(error.position.line not in lines for error in errors)
    return has_error or any(name not in defined and not library.is_known(name) for name in names)


def _bare_loops(parser: _Parser, reading: _Reading) -> Definitions:
    """The definitions of a file that has no function: its loops make one, or else it is an error."""
    parser.wraps = True
    wrapped = parser.read()
    if unsized := [error.position for error in wrapped.errors if "needs an explicit size" in error.message]:
        parser.make_pointers(unsized)
        wrapped = parser.read()
    nodes = list(descendants(*(item.node for item in wrapped.functions)))
    has_function = any("function definition" in error.message for error in wrapped.errors)
    # libclang drops a loop that has an error in it.
    first_words = (
        re.split(r"\W", at.text[at.column - 1 :])[0] for at in (e.position for e in reading.errors)
    )
    if has_function or not {*first_words, *(node.kind for node in nodes)} & set(LOOPS):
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
        earlier = found.get(node.key)
        if "static" in node.flags and not (earlier and (earlier.children or "extern" in node.flags)):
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
    marked = []
    for item in reading.functions:
        name, lines = item.node.value, _marked_lines(parser.files, item)
        if lines and (name == "main" or _is_harness(item.node, lines, functions, errors[name])):
            region, used = fragments.from_region(item.node, lines)
            errors[region.value] = [error for error in errors[name] if error.position.line in {*lines, *used}]
            name = functions.setdefault(region.value, region).value
        marked += [name] * bool(lines)
    explained = {name: reading.explained(found) for name, found in errors.items()}
    return Definitions(functions, _statics([item.node for item in reading.items]), explained), marked
