"""Finds the syntax tree of a function."""

from __future__ import annotations

import ast
import dis
import functools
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
        before = text.encode()[: getattr(node, "col_offset", 0)].decode(errors="ignore")
        return Position(self.code.co_filename, line, len(before) + 1, text)


def find_definition(code: CodeType, namespace: dict[str, Any]) -> Definition:
    """Refuses text that does not compile to `code`: the file may have been edited since it was loaded."""
    found_text = False
    for text in _texts(code.co_filename, namespace):
        found_text = True
        parsed = _parse(text)
        if parsed is None:
            continue
        tree, module = parsed
        twins = [
            twin
            for twin in _nested(module)
            if (twin.co_name, twin.co_firstlineno) == (code.co_name, code.co_firstlineno)
        ]
        nodes = [node for node in ast.walk(tree) if _starts(node, code)]
        if len(nodes) > 1:
            raise Refusal("several functions start on this line", "give each a line of its own")
        # pytest rewrites the assertions in test modules.
        rewritten = "@pytest_ar" in code.co_names
        if nodes and twins and (rewritten or _fingerprint(twins[0]) == _fingerprint(code)):
            return Definition(code, nodes[0], re.split(r"\r\n|\r|\n", text))
    if found_text:
        raise Refusal(f"the source of `{code.co_name}` has changed since it was loaded", "reload its module")
    raise Refusal(
        f"the source of `{code.co_name}` is not available", "define it in a file or a notebook cell"
    )


def _texts(file: str, namespace: dict[str, Any]) -> Iterator[str]:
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


def _nested(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from _nested(inner)


def _fingerprint(code: CodeType) -> list[tuple[object, ...]]:
    """Names, constants and operators by line. Opcodes vary with what else was compiled along."""
    return [
        (instruction.positions and instruction.positions.lineno, repr(instruction.argval))
        for instruction in dis.get_instructions(code)
        if instruction.opcode in _WITH_OPERAND and not isinstance(instruction.argval, CodeType | frozenset)
    ]
