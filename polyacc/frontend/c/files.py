"""Source files as text, and positions in them."""

from __future__ import annotations

import codecs
import re

from polyacc.errors import CompileError, Diagnostic
from polyacc.frontend.c import limits
from polyacc.ir import Position

_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


def read_source(path: str) -> str:
    """The text with plain line ends. A byte that is not UTF-8, as in a Latin-1 comment, is replaced."""
    with open(path, "rb") as file:
        data = file.read(limits.FILE_BYTES + 1)
    if len(data) > limits.FILE_BYTES:
        message = f"the file is larger than the limit of {limits.FILE_BYTES >> 20} MiB"
        raise CompileError(Diagnostic(Position(path, 1), message))
    encoding = next((name for marks, name in _MARKS if data.startswith(marks)), "utf-8-sig")
    text = re.sub(r"\r\n?", "\n", data.decode(encoding, "replace"))
    if (at := text.find("\0")) >= 0:
        position = Position(path, text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at))
        hint = "save it as UTF-8, or as UTF-16 with a byte order mark"
        raise CompileError(Diagnostic(position, "the file is binary, not C source: it has a NUL byte", hint))
    return text


class Files:
    """The files of one translation unit, each read once."""

    def __init__(self, main: str) -> None:
        self.main = main
        self._lines: dict[str, list[str]] = {}

    def lines(self, path: str) -> list[str]:
        if path not in self._lines:
            self._lines[path] = read_source(path).split("\n")
        return self._lines[path]

    def position(self, path: str, line: int, byte_column: int) -> Position:
        """What lies in no file, such as a `-D` option, is put at the start of the main one."""
        if not path:
            return Position(self.main, 1)
        lines = self.lines(path)
        text = lines[line - 1] if 0 < line <= len(lines) else ""
        if text.isascii():
            return Position(path, line, byte_column, text)
        return Position(path, line, len(text.encode()[: byte_column - 1].decode(errors="ignore")) + 1, text)
