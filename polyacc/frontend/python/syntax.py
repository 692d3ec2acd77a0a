"""Finds the syntax tree of a function."""

from __future__ import annotations

import ast
import dis
import functools
import hashlib
import itertools
import linecache
import re
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any, TypeAlias, TypeGuard

from polyacc.frontend.python.liveness import assigned_in
from polyacc.frontend.python.values import Refusal
from polyacc.ir import Position

_FunctionNode: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_WITH_OPERAND = frozenset(
    {*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hascompare, dis.opmap["BINARY_OP"]}
)
#: The text of functions that were copied from another process, by their `identity`. The oldest goes first.
_supplied: dict[str, str] = {}
_MOST_SUPPLIED = 4096


@dataclass(frozen=True)
class Definition:
    #: For a nested function, that of the outermost.
    code: CodeType
    node: _FunctionNode
    lines: list[str]

    @functools.cached_property
    def body(self) -> list[ast.stmt]:
        if isinstance(self.node, ast.Lambda):
            return [ast.copy_location(ast.Return(self.node.body), self.node.body)]
        return self.node.body

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "<lambda>")

    @functools.cached_property
    def local_names(self) -> frozenset[str]:
        parameters = (node.arg for node in ast.iter_child_nodes(self.node.args) if isinstance(node, ast.arg))
        return assigned_in(*self.body).union(parameters)

    def position(self, node: ast.AST) -> Position:
        line = getattr(node, "lineno", self.node.lineno)
        text = self.lines[line - 1]
        last = getattr(node, "end_col_offset", 0) if getattr(node, "end_lineno", line) == line else 0
        start, end = (
            len(text.encode()[:offset].decode(errors="ignore"))
            for offset in (getattr(node, "col_offset", 0), last)
        )
        return Position(self.code.co_filename, line, start + 1, text, max(end - start, 0))


def find_definition(code: CodeType, namespace: dict[str, Any]) -> Definition:
    """Refuses text that does not compile to `code`: the file may have been edited since it was loaded."""
    found_text = False
    is_typed_in = code.co_filename == "<stdin>"
    supplied = filter(None, [_supplied.get(identity(code))])
    for text in itertools.chain(supplied, _typed_in(code) if is_typed_in else _texts(code, namespace)):
        found_text = not is_typed_in
        parsed = _parse(text)
        if parsed is None:
            continue
        tree, module = parsed
        twins = [
            twin
            for twin in nested(module)
            if (twin.co_name, twin.co_firstlineno) == (code.co_name, code.co_firstlineno)
        ]
        nodes = [node for node in ast.walk(tree) if _starts(node, code)]
        if len(nodes) > 1:
            raise Refusal("several functions start on this line", "give each a line of its own")
        # pytest rewrites the assertions in test modules.
        rewritten = "@pytest_ar" in code.co_names
        # An entry of the history may be another version, which differs only in its indentation.
        twins = [twin for twin in twins if not is_typed_in or twin.co_code == code.co_code]
        if nodes and twins and (rewritten or _fingerprint(twins[0]) == _fingerprint(code)):
            return Definition(code, nodes[0], re.split(r"\r\n|\r|\n", text))
    if found_text:
        raise Refusal(f"the source of `{code.co_name}` has changed since it was loaded", "reload its module")
    raise Refusal(
        f"the source of `{code.co_name}` is not available",
        "define it in a file, in a notebook cell without a cell magic, or at a prompt that keeps a history",
    )


def identity(code: CodeType) -> str:
    """The same in every process for one version of a function."""
    parts = [
        (
            each.co_code,
            _fingerprint(each),
            [sorted(map(repr, c)) for c in each.co_consts if type(c) is frozenset],
        )
        for each in (code, *nested(code))
    ]
    return hashlib.sha256(ascii((code.co_name, code.co_firstlineno, parts)).encode()).hexdigest()


def supply_text(identity: str, text: str) -> None:
    _supplied[identity] = text
    for oldest in list(_supplied)[:-_MOST_SUPPLIED]:
        _supplied.pop(oldest, None)


def _typed_in(code: CodeType) -> Iterator[str]:
    """Before 3.13 the prompt keeps no source. These are the statements in its history, the latest first."""
    readline = sys.modules.get("readline")
    statements = [""]
    for number in range(readline.get_current_history_length() if readline else 0):
        line = (readline and readline.get_history_item(number + 1)) or ""
        is_decorated = statements[-1].rstrip("\n").rpartition("\n")[2].startswith("@")
        if not (is_decorated or line.startswith((" ", "\t", ")", "]", "#"))):
            statements.append("")
        statements[-1] += f"{line}\n"
    return (text for text in reversed(statements) if code.co_name.strip("<>") in text)


def _texts(code: CodeType, namespace: dict[str, Any]) -> Iterator[str]:
    file = code.co_filename
    # From 3.13 on, this has what was typed at the prompt.
    if (read := getattr(linecache, "_getlines_from_code", None)) and (typed := read(code)):
        yield "".join(typed)
    if file == "<string>" and "-c" in sys.orig_argv[:-1] and namespace.get("__name__") == "__main__":
        yield sys.orig_argv[sys.orig_argv.index("-c") + 1]
    for _ in range(2):
        if lines := linecache.getlines(file, namespace):
            yield "".join(lines)
        linecache.checkcache(file)


@functools.lru_cache(maxsize=16)
def _parse(text: str) -> tuple[ast.AST, CodeType] | None:
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text), compile(text, "<source>", "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError):
        return None


def _starts(node: ast.AST, code: CodeType) -> TypeGuard[_FunctionNode]:
    if isinstance(node, ast.Lambda):
        return (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno)
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        first = min(part.lineno for part in (node, *node.decorator_list))
        return (code.co_name, code.co_firstlineno) == (node.name, first)
    return False


def nested(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from nested(inner)


def _fingerprint(code: CodeType) -> list[tuple[object, ...]]:
    """Names, constants and operators by line. Opcodes vary with what else was compiled along."""
    return [
        (instruction.positions and instruction.positions.lineno, repr(instruction.argval))
        for instruction in dis.get_instructions(code)
        if instruction.opcode in _WITH_OPERAND and not isinstance(instruction.argval, CodeType | frozenset)
    ]
