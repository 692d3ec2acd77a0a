"""Functions made of code that is not one: a file of bare loops, or the `#pragma scop` region of `main`."""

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
    declared = [node for group in statements if group.kind == "declarations" for node in group.children]
    variables = [node for node in declared if node.kind == "variable"]
    code = [node for node in statements if node.kind != "declarations"]
    modified = modified_variables(*code)
    loops = [node for node in descendants(*code) if node.kind in LOOPS]
    counters = modified_variables(*(loop.children[2] for loop in loops if loop.kind == "for"))
    mentioned = {node.key for node in descendants(*statements) if node.kind == "name"}
    scratch_in_loops = {
        key for key in modified if _is_set_first(key, [*code]) and _first_in(key, code) in loops
    }

    parameters, results = [], []
    for variable in variables:
        is_scalar = variable.declared is not None and variable.declared.kind == "scalar"
        is_local = _is_set_first(variable.key, statements) or (is_scalar and variable.key not in mentioned)
        if not variable.children and not is_local:
            parameters.append(replace(variable, flags=("object",)))
        if is_scalar and variable.key in modified - counters - scratch_in_loops:
            results.append(Node("name", (), variable.value, key=variable.key, position=variable.position))

    # An extent may use a variable that has an initializer, so those come first, as part of the interface.
    keys = {parameter.key for parameter in parameters}
    extents = {node.key for node in descendants(*parameters) if node.kind == "name"} - keys
    for variable in reversed(variables):
        if variable.key in extents:
            extents |= {node.key for node in descendants(variable) if node.kind == "name"} - keys
    constants = [replace(node, kind="extent", flags=()) for node in variables if node.key in extents]
    interface = sorted([*parameters, *constants], key=lambda node: [v.key for v in variables].index(node.key))
    body = [
        replace(node, children=tuple(child for child in node.children if child.key not in keys | extents))
        if node.kind == "declarations"
        else node
        for node in statements
    ]
    block = Node(
        "block", (*body, Node("results", tuple(results), position=like.position)), position=like.position
    )
    return replace(like, children=(*interface, block), declared=Node("void"))


def from_region(function: Node, lines: range) -> tuple[Node, set[int]]:
    """The statements on these lines, with the local variables that they use, and the lines of those."""
    blocks = (node for node in descendants(function) if node.kind == "block")
    inside = ([node for node in block.children if node.position.line in lines] for block in blocks)
    region = next(filter(None, inside), [])
    before = [
        node
        for node in descendants(function)
        if node.kind == "variable" and node.position.line < lines.start and "static" not in node.flags
    ]
    modified = modified_variables(
        *(
            node
            for node in descendants(function)
            if node.position.line < lines.start and node.kind in ("assign", "unary")
        )
    )
    needed = {node.key for node in descendants(*region)}
    used: list[Node] = []
    for variable in reversed(before):
        if variable.key in needed:
            is_fixed = variable.key not in modified and _is_constant(variable)
            used.insert(0, variable if is_fixed else replace(variable, children=()))
            needed |= {node.key for node in descendants(used[0])}
    made = from_statements(function, [Node("declarations", tuple(used)), *region])
    return made, {variable.position.line for variable in used}


def _is_constant(variable: Node) -> bool:
    """Whether the rest of `main` cannot have had a part in its initial value."""
    is_scalar = variable.declared is not None and variable.declared.kind == "scalar"
    is_closed = all(node.kind not in ("name", "call") for node in descendants(*variable.children))
    return is_closed and (is_scalar or "const" in variable.flags)


def _first_in(key: str, statements: Sequence[Node]) -> Node | None:
    """The first of the statements that mentions the variable."""
    mentions = (
        s for s in statements if any(node.kind == "name" and node.key == key for node in descendants(s))
    )
    return next(mentions, None)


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
