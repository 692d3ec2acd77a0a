"""Functions made of code that is not one: a file of bare loops, or a `#pragma scop` region."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from polyacc.frontend.c.syntax import LOOPS, Node, descendants, modified_variables

#: The name of the function that a file of bare loops gives.
NAME = "kernel"


def from_statements(like: Node, statements: Sequence[Node]) -> Node:
    """The declarations without an initializer become parameters, unless the code only uses them as scratch.

    The function returns the scalars that it computes for later use.
    """
    groups = [node for node in statements if node.kind == "declarations"]
    variables = [node for group in groups for node in group.children if node.kind == "variable"]
    inputs = {node.key for node in variables if _is_input(node, statements)}
    # An extent may use a variable that has an initializer, so that joins the parameters, as an `extent`.
    extents: set[str] = set()
    for variable in reversed(variables):
        if variable.key in inputs | extents:
            extents |= _names_in(variable) - inputs
    interface = [
        replace(node, flags=("object",)) if node.key in inputs else replace(node, kind="extent", flags=())
        for node in variables
        if node.key in inputs | extents
    ]
    body = [
        replace(node, children=tuple(child for child in node.children if child.key not in inputs | extents))
        if node in groups
        else node
        for node in statements
    ]
    code = [node for node in statements if node not in groups]
    results = Node(
        "results", tuple(replace(node, kind="name") for node in variables if _is_result(node, code))
    )
    block = Node("block", (*body, results), position=like.position)
    return replace(like, children=(*interface, block), declared=Node("void"), flags=("fragment",))


def from_region(function: Node, lines: range) -> tuple[Node, set[int]]:
    """The statements on these lines, with the local variables that they use, and the lines of those."""
    blocks = (node for node in descendants(function) if node.kind == "block")
    inside = ([node for node in block.children if node.position.line in lines] for block in blocks)
    region: list[Node] = next(filter(None, inside), [])
    earlier = [node for node in descendants(function) if node.position.line < lines.start]
    modified = modified_variables(*(node for node in earlier if node.kind in ("assign", "unary")))
    needed = _names_in(*region)
    used: list[Node] = []
    for variable in reversed(earlier):
        if variable.kind == "variable" and variable.key in needed and "static" not in variable.flags:
            is_fixed = variable.key not in modified and _is_constant(variable)
            used.insert(0, variable if is_fixed else replace(variable, children=()))
            needed |= _names_in(used[0])
    like = replace(function, value=f"{function.value}_scop")
    made = from_statements(like, [Node("declarations", tuple(used)), *region])
    return made, {variable.position.line for variable in used}


def _names_in(*roots: Node) -> set[str]:
    return {node.key for node in descendants(*roots) if node.kind == "name"}


def _is_scalar(variable: Node) -> bool:
    return variable.declared is not None and variable.declared.kind == "scalar"


def _is_constant(variable: Node) -> bool:
    """Whether the code before the region cannot have had a part in its initial value."""
    is_closed = all(node.kind not in ("name", "call") for node in descendants(*variable.children))
    return is_closed and (_is_scalar(variable) or "const" in variable.flags)


def _is_input(variable: Node, statements: Sequence[Node]) -> bool:
    is_unused = _is_scalar(variable) and _first_in(variable.key, statements) is None
    return not (variable.children or is_unused or _is_set_first(variable.key, statements))


def _is_result(variable: Node, code: Sequence[Node]) -> bool:
    """Whether it is a scalar that the code changes, other than a counter or a loop's temporary."""
    key, first = variable.key, _first_in(variable.key, code)
    counters = modified_variables(*(node.children[2] for node in descendants(*code) if node.kind == "for"))
    is_temporary = first is not None and first.kind in LOOPS and _is_set_first(key, code)
    return _is_scalar(variable) and key in modified_variables(*code) - counters and not is_temporary


def _first_in(key: str, statements: Sequence[Node]) -> Node | None:
    """The first of the statements that mentions the variable."""
    return next((statement for statement in statements if key in _names_in(statement)), None)


def _is_set_first(key: str, statements: Sequence[Node]) -> bool:
    """Whether the first mention of the variable assigns it, under no `if` that another mention is outside."""
    first = _first_in(key, statements)
    if first is None:
        return False
    if first.kind == "assign" and first.value == "=" and first.children[0].key == key:
        return _first_in(key, first.children[1:]) is None
    if first.kind == "if" and _first_in(key, statements[statements.index(first) + 1 :]):
        return len(first.children) == 3 and all(_is_set_first(key, [arm]) for arm in first.children[1:])
    return _is_set_first(key, first.children)
