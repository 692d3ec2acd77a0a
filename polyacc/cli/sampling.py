"""Chooses the scalars of a representative call: as large as the function's declared extents allow."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from polyacc.cli.probe import Integers, Probe
from polyacc.ir import Function, Var

LARGE = 1024
#: For what is not a size, such as a radius, a stride or an offset.
_SMALL = (3, 1)
#: Sizes to grow from, where the large ones do not fit.
_STARTS = (8, 4, 2, 1)


def _largest(is_fine: Callable[[int], bool], low: int, high: int) -> int:
    """By bisection. `low` is fine."""
    if is_fine(high):
        return high
    if not is_fine(low + 1):
        return low
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if is_fine(middle) else (low, middle)
    return low


def choose_integers(
    function: Function, given: Integers, limits: Callable[[Integers], Mapping[str, int]], large: int
) -> Integers:
    """A value for every integer parameter. `limits` gives the fixed first extents for such values."""
    scalars = [item for item in function.parameters if isinstance(item, Var) and not item.type.is_float]
    free = [scalar for scalar in scalars if scalar.name not in given]
    probe = Probe(function)
    verdicts: dict[object, tuple[int, int]] = {}

    def setting(base: Integers, which: Sequence[Var], value: int) -> Integers:
        return base | {scalar.name: min(value, scalar.type.max) for scalar in which}

    def judge(integers: Integers) -> tuple[int, int]:
        """Less is better."""
        if (key := frozenset(integers.items())) not in verdicts:
            seen = probe.run(integers, limits(integers))
            verdicts[key] = len(seen.faults), -seen.work
        return verdicts[key]

    def grown(base: Integers, which: Sequence[Var]) -> Integers:
        faults, low = judge(base)[0], min(base[scalar.name] for scalar in which)
        size = _largest(lambda value: judge(setting(base, which, value))[0] <= faults, low, large)
        return setting(base, which, size)

    best = setting(given, free, large)
    for scalar in free:  # one that gives more work, or fewer faults for the same, when it is small
        best = min(
            best, *(setting(best, [scalar], value) for value in _SMALL), key=lambda it: judge(it)[::-1]
        )
    sizes = [scalar for scalar in free if best[scalar.name] not in _SMALL]
    if sizes and judge(best)[0]:
        best = grown(min((setting(best, sizes, value) for value in _STARTS), key=judge), sizes)
        for scalar in sizes:
            best = grown(best, [scalar])
    for scalar in free if judge(best)[0] else ():
        best = min(best, *(setting(best, [scalar], value) for value in (*_SMALL, 0)), key=judge)
    return best
