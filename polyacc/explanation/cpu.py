"""The CPU's mappings, in words."""

from __future__ import annotations

from collections.abc import Iterator

from polyacc.explanation.spelling import spelled_coordinate
from polyacc.ir import Const
from polyacc.schedule.cpu.nest import Nest, loops_around
from polyacc.schedule.group import Axis, Group
from polyacc.schedule.tree import Chunks, Parallel, Waves


def describe_tasks(node: Parallel, mapping: Chunks | Waves) -> Iterator[str]:
    def spelled(*axes: Axis) -> str:
        return ", ".join(spelled_coordinate(axis.coordinate, node.group.deepest[0]) for axis in axes)

    axes = node.band.axes
    if isinstance(mapping, Waves):
        yield f"a task for each tile of {' x '.join(map(str, mapping.sides))} over {spelled(*axes)}"
        yield "launched for each diagonal of tiles"
    else:
        yield f"stretches of {spelled(*axes)} on threads"
        if mapping.strip is not None:
            size = mapping.strip.value if isinstance(mapping.strip, Const) else "as many as fit the cache"
            yield f"{spelled(axes[-1])} goes in strips of {size}"
    yield from dict.fromkeys(_orders(node.group, mapping.nest))


def _orders(group: Group, nest: Nest) -> Iterator[str]:
    for statement in group.deepest:
        loops = [loop for loop in loops_around(nest, statement) if statement in loop.steps]
        words, vectors = [], []
        for loop in loops:
            name = spelled_coordinate(loop.coordinate, statement)
            words.append(f"{name} ({loop.lanes} at a time)" if loop.lanes > 1 else name)
            vectors += [name] * loop.is_vector
        if loops:
            free = f"; {vectors[0]} is innermost and free to be vectorised" if vectors else ""
            yield f"line {statement.body[0].position.line}: loops over {', '.join(words)}{free}"
