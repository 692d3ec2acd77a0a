"""Pointer variables.

Each may point at a few targets. It becomes a tag that says which, and a variable for each index that is not
the same throughout a call. A loop can read a pointer before the assignment that adds a target, so a function
is translated again until no pointer gains one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from polyacc.frontend.c.datatypes import CType
from polyacc.frontend.c.emitter import Emitter
from polyacc.frontend.c.memory import Cell, Location, Motion, Pointer, Reference, Store
from polyacc.frontend.c.syntax import Unsupported
from polyacc.ir import INDEX, Expr, Op, Type, Var, build

#: Begins the key of a store that `malloc` made.
HEAP = "heap:"
#: More fixed places than this in one array are not worth a version of the code each.
_MOST_PLACES = 3


@dataclass(frozen=True)
class Target:
    #: None for the null pointer.
    store: str | None
    motion: Motion
    #: None where it varies.
    indices: tuple[Expr | None, ...]

    def is_like(self, other: Target) -> bool:
        return (self.store, self.motion, len(self.indices)) == (other.store, other.motion, len(other.indices))

    def covers(self, other: Target) -> bool:
        pairs = zip(self.indices, other.indices, strict=False)
        return self.is_like(other) and all(mine is None or mine == theirs for mine, theirs in pairs)


#: By the key of the pointer. It outlasts one translation.
Targets = defaultdict[str, list[Target]]


class Pointers:
    def __init__(self, code: Emitter, targets: Targets, is_invariant: Callable[[Expr], bool]) -> None:
        self._code, self._targets, self._is_invariant = code, targets, is_invariant
        self._stores: dict[str, Store] = {}
        self._loop_depths: dict[str, int] = {}
        self._variables: dict[tuple[str, int | None], Var] = {}
        self._used: set[str] = set()
        #: The target that a pointer was last given, which holds until the next junction.
        self._latest: dict[str, tuple[int, int]] = {}
        #: Whether code was emitted for too few targets.
        self.is_stale = False

    @property
    def tags(self) -> list[Var]:
        return [variable for (_, axis), variable in self._variables.items() if axis is None]

    def register(self, store: Store) -> None:
        self._stores[store.key] = store
        self._loop_depths[store.key] = self._code.loop_depth

    def declare(self, cell: Cell) -> None:
        self._loop_depths[cell.key] = self._code.loop_depth
        targets = self._targets[cell.key]
        varying = {axis for target in targets for axis, index in enumerate(target.indices) if index is None}
        for axis in [*sorted(varying), *[None] * (len(targets) > 1)]:
            variable = self._variable(cell, axis)
            self._code.assign(variable, build.const(0, variable.type))

    def _variable(self, cell: Cell, axis: int | None) -> Var:
        """An index, or with None the tag."""
        if (cell.key, axis) not in self._variables:
            self._variables[cell.key, axis] = self._code.names.variable(
                cell.name, Type.I32 if axis is None else INDEX
            )
        return self._variables[cell.key, axis]

    def read(self, cell: Cell, type: CType) -> Pointer:
        self._used.add(cell.key)
        targets = dict(enumerate(self._targets[cell.key]))
        junction, latest = self._latest.get(cell.key, (-1, 0))
        if junction == self._code.junctions:
            targets = {latest: targets[latest]}
        found: list[tuple[int, Reference | None]] = []
        for number, target in targets.items():
            if target.store is None:
                found.append((number, None))
            elif (store := self._stores.get(target.store)) and not self._code.expired.intersection(
                store.arrays()
            ):
                indices = (index or self._variable(cell, axis) for axis, index in enumerate(target.indices))
                found.append((number, Reference(store, tuple(indices), target.motion)))
            elif target.store.startswith(HEAP):
                raise _outlives(cell)
        choices = [
            (build.apply(Op.EQ, self._variable(cell, None), number), ref) for number, ref in found[:-1]
        ]
        return Pointer(Location(type, (*choices, (build.TRUE, found[-1][1] if found else None))))

    def write(
        self, cell: Cell, pointer: Pointer, is_moving: bool = False, is_new_memory: bool = False
    ) -> None:
        choices = pointer.to.choices
        self._latest.pop(cell.key, None)
        wanted = [self._target(ref, is_moving) for _, ref in choices]
        for target in wanted:
            self._admit(cell, target)
            # The next iteration's allocation is the same array in the IR, so none may outlive its own.
            store = target.store or ""
            is_shared_heap = store.startswith(HEAP) and not is_new_memory
            if is_shared_heap and self._loop_depths[store] > self._loop_depths[cell.key]:
                raise _outlives(cell)
        self._used.add(cell.key)
        targets = self._targets[cell.key]
        numbers = [next(at for at, known in enumerate(targets) if known.covers(target)) for target in wanted]

        changes: dict[int | None, list[tuple[Expr, Expr]]] = defaultdict(list)
        for (when, ref), number in zip(choices, numbers, strict=True):
            for axis, index in enumerate(ref.indices if ref else ()):
                if targets[number].indices[axis] is None:
                    changes[axis].append((when, index))
            if len(targets) > 1:
                changes[None].append((when, build.const(number, Type.I32)))
        values = {axis: _whichever(options) for axis, options in changes.items()}
        if len(values) > 1:  # each may depend on the old values of the others
            values |= {
                axis: self._code.snapshot(values[axis], cell.name) for axis in values if axis is not None
            }
        for part in sorted(values, key=lambda axis: axis is not None):
            self._code.assign(self._variable(cell, part), values[part])
        if len(numbers) == 1:
            self._latest[cell.key] = (self._code.junctions, numbers[0])

    def _target(self, ref: Reference | None, is_moving: bool) -> Target:
        if ref is None:
            return Target(None, Motion.NONE, ())
        indices = [index if self._is_invariant(index) else None for index in ref.indices]
        return Target(ref.store.key, ref.motion, (*indices[:-1], None) if is_moving else tuple(indices))

    def _admit(self, cell: Cell, target: Target) -> None:
        targets = self._targets[cell.key]
        if any(known.covers(target) for known in targets):
            return
        alike = [*(known for known in targets if known.is_like(target)), target]
        if len(alike) > _MOST_PLACES or any(index is None for each in alike for index in each.indices):
            columns = zip(*(each.indices for each in alike), strict=True)
            indices = tuple(column[0] if len(set(column)) == 1 else None for column in columns)
            target = Target(target.store, target.motion, indices)
            targets[:] = [known for known in targets if not known.is_like(target)]
        targets.append(target)
        # Without an earlier use, only the declaration's zeroes are missing, and this assignment may not run.
        self.is_stale |= cell.key in self._used or len(targets) > 1 or None in target.indices


def _whichever(options: list[tuple[Expr, Expr]]) -> Expr:
    result = options[-1][1]
    for when, value in reversed(options[:-1]):
        result = value if value == result else build.select(when, value, result)
    return result


def _outlives(cell: Cell) -> Unsupported:
    message = f"`{cell.name}` may point at memory that was allocated in a branch or loop that has ended"
    return Unsupported(message, "allocate it before the branch or loop, or declare the pointer inside")
