"""Words for what the checks find."""

from __future__ import annotations

from collections.abc import Sequence

from polyacc.codegen import KernelCode
from polyacc.codegen.code import Action, Site
from polyacc.runtime.outcome import KernelError
from polyacc.runtime.simulator import checks

_VERBS = {
    Action.READ: "reads",
    Action.WRITE: "writes",
    Action.ATOMIC: "atomically updates",
    Action.BEGIN_COPY: "starts a copy to",
    Action.LAND_COPY: "awaits a copy to",
}
_MEETINGS = {
    Action.BLOCK_BARRIER: "barrier",
    Action.WARP_BARRIER: "warp barrier",
    Action.SHUFFLE: "shuffle",
    Action.MATRIX: "matrix instruction",
}
_HEADINGS = {
    checks.OUT_OF_BOUNDS: "out-of-bounds access",
    checks.MISALIGNED: "misaligned access",
    checks.UNINITIALISED: "uninitialised read",
    checks.RACE: "race",
}


def describe_access(problem: int, who: str, site: Site, offset: int) -> str:
    assert site.region is not None
    region = site.region
    element = f"element {offset // region.type.size} of {region.space} array `{region.name}`"
    return f"{_HEADINGS[problem]}: {who} {_VERBS[site.action]} {element} at {site.position}"


def _place(number: int, sizes: Sequence[int]) -> tuple[int, int, int]:
    return number % sizes[0], number // sizes[0] % sizes[1], number // (sizes[0] * sizes[1])


def kernel_error(
    kernel: KernelCode, grid: Sequence[int], block: Sequence[int], state: list[int]
) -> KernelError:
    def who(thread: int, in_block: int) -> str:
        return f"thread {_place(state[thread], block)} of block {_place(state[in_block], grid)}"

    problem, site = state[checks.PROBLEM], kernel.sites[state[checks.SITE]]
    this, other = who(checks.THREAD, checks.BLOCK), who(checks.OTHER_THREAD, checks.OTHER_BLOCK)
    other_site = kernel.sites[state[checks.OTHER_SITE]]
    if problem in _HEADINGS:
        text = describe_access(problem, this, site, state[checks.OFFSET])
        if problem == checks.MISALIGNED:
            text += f", and the address is not a multiple of {site.alignment}"
        elif problem == checks.RACE:
            text += (
                f", and {other} {_VERBS[other_site.action]} it at {other_site.position} with nothing between"
            )
    elif problem == checks.DIVERGENT_GRID:
        text = f"divergent grid barrier: only some blocks wait at {site.position}"
    else:
        meeting = _MEETINGS[site.action]
        text = f"divergent {meeting}: {this} waits at {site.position}, but "
        if problem == checks.OUTSIDE_MASK:
            text += f"it needs {other}, which is not among the lanes that take part"
        elif state[checks.OTHER_SITE] == checks.NOT_WAITING:
            text += f"{other} has ended"
        elif state[checks.OTHER_THREAD] == state[checks.THREAD]:
            text += "its lanes give different masks"
        else:
            text += f"{other} waits at another {_MEETINGS[other_site.action]}, at {other_site.position}"
    source = f"\n    {site.position.text.strip()}" if site.position.text.strip() else ""
    return KernelError(f"kernel {kernel.name}: {text}{source}")
