"""The syntax tree that `reader` makes of libclang's, with every implicit conversion spelt out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from polyacc.errors import Diagnostic
from polyacc.ir import NOWHERE, Position, Type

LOOPS = ("for", "while", "do")


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """A declaration, statement, expression or type. An absent clause is an empty `declarations`."""

    kind: str
    children: tuple[Node, ...] = ()
    #: A constant, an operator or a name.
    value: Any = None
    #: Of an expression that is a number.
    type: Type | None = None
    #: The type that a declaration or cast spells, or the one that a type is made of.
    declared: Node | None = None
    #: Tells variables of one name apart.
    key: str = ""
    #: Of a variable: `static`, `file` (at file scope), `const`, `extern`, `internal` (to its file).
    #: `fragments` adds `fragment` to its functions, and `object` to their parameters, since arrays among
    #: them are no pointers.
    flags: tuple[str, ...] = ()
    position: Position = NOWHERE
    #: A variable's type, or a function's result's, as C with its typedefs resolved.
    spelling: str = ""


@dataclass(frozen=True)
class Definitions:
    """What a file defines."""

    functions: Mapping[str, Node]
    #: The variables with static storage, by key.
    statics: Mapping[str, Node]
    #: By function. They matter only once it is compiled.
    errors: Mapping[str, tuple[Diagnostic, ...]]


class Unsupported(Exception):
    """A construct that has no translation. The statement around it supplies a missing position."""

    def __init__(self, message: str, hint: str = "", position: Position | None = None) -> None:
        super().__init__(message)
        self.message, self.hint, self.position = message, hint, position


def descendants(*roots: Node) -> Iterator[Node]:
    """The roots and all that they contain, in source order."""
    pending = list(reversed(roots))
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(node.children))
        if node.declared:
            pending.append(node.declared)


def reachable(function: Node, definitions: Definitions) -> list[Node]:
    """The function, and all that it calls."""
    found = [function]
    for caller in found:
        for node in descendants(caller):
            callee = definitions.functions.get(node.value) if node.kind == "function_name" else None
            if callee and callee not in found:
                found.append(callee)
    return found


def modified_variables(*roots: Node) -> set[str]:
    """The keys of the variables that are assigned after their declaration, or have their address taken."""
    found = set()
    for node in descendants(*roots):
        if node.kind == "assign" or (node.kind == "unary" and node.value in ("++", "--", "x++", "x--", "&")):
            found.add(node.children[0].key)
    return found
